use serde::{Deserialize, Serialize};
use tfport_vespa::{Cost, Encoding};

use super::{Guards, Retrieval, Rows};

/// The keys that only a Vespa package's manifest has.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct VespaKeys {
    /// Those of the checks that need no document, if some do need one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub query_guards: Option<Guards>,
    /// How documents are found, if the model was converted for that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retrieval: Option<Retrieval>,
    /// The type of the cells of tables and stored vectors, if it is narrower than the model's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cells: Option<String>,
    /// Whether an update stores a document that is missing, as it must in a package that nothing else feeds.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub create_documents: bool,
    /// Whether the features of the original's Examples were its inputs.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub parsed: bool,
    /// The work of ranking.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cost: Option<Cost>,
}

/// What a Vespa package's manifest says of an input or an output.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct VespaEntry {
    /// How one of the original's inputs is divided among the examples that Vespa scores.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rows: Option<Rows>,
    /// Whether the entries of these sparse indices are put into row-major order, as the model itself would.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub sorted: bool,
    /// The original's tensor that gives the value, which is stored with each document.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stored: Option<String>,
    /// The Vespa function that reads an input, or gives an output.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub function: Option<String>,
    /// For a Vespa output, the dimension of each of TensorFlow's axes; `None` where it is dropped.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dimensions: Option<Vec<Option<String>>>,
    /// How the value becomes that of a Vespa feature.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub encoding: Option<Encoding>,
    /// The name and the type of the field that a Vespa schema needs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub field: Option<(String, String)>,
}
