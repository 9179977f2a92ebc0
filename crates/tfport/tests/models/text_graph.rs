//! Writes small GraphDefs as text.

use std::path::PathBuf;

use tfport::{Model, Options, Result};

pub const FLOAT: &str = "type: DT_FLOAT";

pub fn node(name: &str, op: &str, inputs: &[&str], attrs: &[(&str, &str)]) -> String {
    let attrs: String =
        attrs.iter().map(|(key, value)| format!("attr {{ key: {key:?} value {{ {value} }} }} ")).collect();
    format!("name: {name:?} op: {op:?} input: {inputs:?} {attrs}")
}

pub fn dims(sizes: &[i64]) -> String {
    sizes.iter().map(|size| format!("dim {{ size: {size} }} ")).collect()
}

pub fn placeholder(name: &str, dtype: &str, sizes: &[i64]) -> String {
    node(name, "Placeholder", &[], &[("dtype", dtype), ("shape", &format!("shape {{ {} }}", dims(sizes)))])
}

pub fn floats(name: &str, sizes: &[i64], values: &[f32]) -> String {
    let tensor = format!("tensor {{ dtype: DT_FLOAT tensor_shape {{ {} }} float_val: {values:?} }}", dims(sizes));
    node(name, "Const", &[], &[("value", &tensor)])
}

pub fn ints(name: &str, sizes: &[i64], values: &[i64]) -> String {
    let tensor = format!("tensor {{ dtype: DT_INT64 tensor_shape {{ {} }} int64_val: {values:?} }}", dims(sizes));
    node(name, "Const", &[], &[("value", &tensor)])
}

/// A function from the float tensor `x` to `result`.
pub fn function(name: &str, nodes: &[String], result: &str) -> String {
    let ports = format!("input_arg {{ name: 'x' {FLOAT} }} output_arg {{ name: 'y' {FLOAT} }}");
    let nodes: String = nodes.iter().map(|node| format!("node_def {{ {node} }} ")).collect();
    format!("function {{ signature {{ name: {name:?} {ports} }} {nodes} ret {{ key: 'y' value: {result:?} }} }}\n")
}

pub fn call(name: &str, callee: &str, input: &str) -> String {
    node(name, "PartitionedCall", &[input], &[("f", &format!("func {{ name: {callee:?} }}"))])
}

pub struct GraphFile {
    pub folder: tempfile::TempDir,
    pub path: PathBuf,
}

impl GraphFile {
    pub fn new(nodes: &[String], functions: &[String]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("graph.pbtxt");
        let nodes: String = nodes.iter().map(|node| format!("node {{ {node} }}\n")).collect();
        std::fs::write(&path, format!("{nodes} library {{ {} }} versions {{ producer: 1645 }}", functions.concat()))
            .unwrap();
        Self { folder, path }
    }

    pub fn load(&self, options: &Options) -> Result<Model> {
        Model::load_with(&self.path, options)
    }
}
