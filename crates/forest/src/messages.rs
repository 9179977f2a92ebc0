//! The fields of Yggdrasil's protocol buffers that inference needs.

use prost::{Message, Oneof};

pub mod task {
    pub const CLASSIFICATION: i32 = 1;
    pub const CATEGORICAL_UPLIFT: i32 = 4;
    pub const NUMERICAL_UPLIFT: i32 = 5;
}

pub mod loss {
    pub const BINOMIAL: i32 = 1;
    pub const SQUARED_ERROR: i32 = 2;
    pub const MULTINOMIAL: i32 = 3;
    pub const LAMBDA_MART_5: i32 = 4;
    pub const XE_NDCG: i32 = 5;
    pub const BINARY_FOCAL: i32 = 6;
    pub const POISSON: i32 = 7;
    pub const ABSOLUTE_ERROR: i32 = 8;
    pub const LAMBDA_MART: i32 = 9;
    pub const COX: i32 = 10;
}

pub mod column_type {
    pub const NUMERICAL: i32 = 1;
    pub const CATEGORICAL: i32 = 4;
    pub const CATEGORICAL_SET: i32 = 5;
    pub const BOOLEAN: i32 = 7;
    pub const DISCRETISED: i32 = 9;
}

/// `header.pb`
#[derive(Message)]
pub struct Header {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(int32, tag = "2")]
    pub task: i32,
    #[prost(int32, tag = "3")]
    pub label_column: i32,
    #[prost(int32, repeated, tag = "5")]
    pub input_features: Vec<i32>,
    #[prost(bool, optional, tag = "8", default = "true")]
    pub gives_probabilities: Option<bool>,
}

/// `gradient_boosted_trees_header.pb`
#[derive(Message)]
pub struct BoostedHeader {
    #[prost(uint32, tag = "1")]
    pub shards: u32,
    #[prost(uint64, tag = "2")]
    pub trees: u64,
    #[prost(int32, tag = "3")]
    pub loss: i32,
    #[prost(float, repeated, tag = "4")]
    pub initial_predictions: Vec<f32>,
    #[prost(uint32, optional, tag = "5", default = "1")]
    pub trees_per_round: Option<u32>,
    #[prost(string, optional, tag = "7", default = "TFE_RECORDIO")]
    pub node_format: Option<String>,
    #[prost(bool, tag = "9")]
    pub gives_logits: bool,
}

/// `random_forest_header.pb`
#[derive(Message)]
pub struct RandomHeader {
    #[prost(uint32, tag = "1")]
    pub shards: u32,
    #[prost(uint64, tag = "2")]
    pub trees: u64,
    #[prost(bool, optional, tag = "3", default = "true")]
    pub winner_takes_all: Option<bool>,
    #[prost(string, optional, tag = "7", default = "TFE_RECORDIO")]
    pub node_format: Option<String>,
}

/// `isolation_forest_header.pb`
#[derive(Message)]
pub struct IsolationHeader {
    #[prost(uint32, tag = "1")]
    pub shards: u32,
    #[prost(uint64, tag = "2")]
    pub trees: u64,
    #[prost(string, optional, tag = "3", default = "TFE_RECORDIO")]
    pub node_format: Option<String>,
    #[prost(uint64, tag = "4")]
    pub examples_per_tree: u64,
}

/// `data_spec.pb`
#[derive(Message)]
pub struct DataSpec {
    #[prost(message, repeated, tag = "1")]
    pub columns: Vec<Column>,
}

#[derive(Message)]
pub struct Column {
    #[prost(int32, tag = "1")]
    pub kind: i32,
    #[prost(bytes, tag = "2")]
    pub name: Vec<u8>,
    #[prost(message, optional, tag = "6")]
    pub categorical: Option<Categorical>,
    #[prost(message, optional, tag = "8")]
    pub discretised: Option<Discretised>,
}

#[derive(Message)]
pub struct Categorical {
    #[prost(uint64, tag = "2")]
    pub count: u64,
    #[prost(bool, tag = "5")]
    pub is_integers: bool,
    #[prost(message, repeated, tag = "7")]
    pub items: Vec<Item>,
}

#[derive(Message)]
pub struct Item {
    #[prost(bytes, tag = "1")]
    pub name: Vec<u8>,
    #[prost(message, optional, tag = "2")]
    pub value: Option<Count>,
}

#[derive(Message)]
pub struct Discretised {
    #[prost(float, repeated, tag = "1")]
    pub boundaries: Vec<f32>,
}

/// Any message of which only a first, integer field matters.
#[derive(Message)]
pub struct Count {
    #[prost(int64, tag = "1")]
    pub number: i64,
}

/// Any message of which only a first, float field matters.
#[derive(Message)]
pub struct Number {
    #[prost(float, tag = "1")]
    pub value: f32,
}

/// A record of a file of nodes.
#[derive(Message)]
pub struct Node {
    #[prost(message, optional, tag = "1")]
    pub classifier: Option<Classifier>,
    #[prost(message, optional, tag = "2")]
    pub regressor: Option<Number>,
    #[prost(message, optional, tag = "3")]
    pub split: Option<Split>,
    #[prost(message, optional, tag = "5")]
    pub uplift: Option<Uplift>,
    #[prost(message, optional, tag = "6")]
    pub isolated: Option<Count>,
}

#[derive(Message)]
pub struct Classifier {
    #[prost(int32, tag = "1")]
    pub winner: i32,
    #[prost(message, optional, tag = "2")]
    pub distribution: Option<Distribution>,
}

#[derive(Message)]
pub struct Distribution {
    #[prost(double, repeated, tag = "1")]
    pub counts: Vec<f64>,
    #[prost(double, tag = "2")]
    pub sum: f64,
}

#[derive(Message)]
pub struct Uplift {
    #[prost(float, repeated, tag = "4")]
    pub effects: Vec<f32>,
}

#[derive(Message)]
pub struct Split {
    #[prost(bool, tag = "1")]
    pub if_missing: bool,
    #[prost(int32, tag = "2")]
    pub column: i32,
    #[prost(message, optional, tag = "3")]
    pub condition: Option<AnyCondition>,
}

#[derive(Message)]
pub struct AnyCondition {
    #[prost(oneof = "Condition", tags = "1, 2, 3, 4, 5, 6, 7")]
    pub known: Option<Condition>,
}

#[derive(Oneof)]
pub enum Condition {
    #[prost(message, tag = "1")]
    IsMissing(()),
    #[prost(message, tag = "2")]
    Higher(Number),
    #[prost(message, tag = "3")]
    IsTrue(()),
    #[prost(message, tag = "4")]
    Contains(Elements),
    #[prost(message, tag = "5")]
    ContainsBit(Bitmap),
    #[prost(message, tag = "6")]
    HigherBin(Count),
    #[prost(message, tag = "7")]
    Oblique(Oblique),
}

#[derive(Message)]
pub struct Elements {
    #[prost(uint32, repeated, tag = "1")]
    pub categories: Vec<u32>,
}

#[derive(Message)]
pub struct Bitmap {
    #[prost(bytes, tag = "1")]
    pub bits: Vec<u8>,
}

#[derive(Message)]
pub struct Oblique {
    #[prost(int32, repeated, tag = "1")]
    pub columns: Vec<i32>,
    #[prost(float, repeated, tag = "2")]
    pub weights: Vec<f32>,
    #[prost(float, tag = "3")]
    pub threshold: f32,
    #[prost(float, repeated, tag = "4")]
    pub stand_ins: Vec<f32>,
}
