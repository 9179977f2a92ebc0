use itertools::Itertools;
use tfport_ir::ensure;
use tfport_model::{Error, Result};
use tfport_vespa::identifier;

/// How a model is converted to a Vespa rank profile.
#[derive(Debug, Clone)]
#[must_use]
pub struct VespaOptions {
    pub(super) name: String,
    pub(super) schema: String,
    pub(super) cut: bool,
    pub(super) bindings: Vec<(String, String)>,
    pub(super) precompute: bool,
    pub(super) onnx_engine: bool,
    pub(super) json_constants: bool,
    pub(super) bfloat16: bool,
    pub(super) retrieve: Option<String>,
}

impl VespaOptions {
    /// The whole model as native expressions over query inputs, in the profile `name` of `schema`.
    pub fn new(name: impl Into<String>, schema: impl Into<String>) -> Self {
        let (name, schema) = (name.into(), schema.into());
        Self {
            name,
            schema,
            cut: false,
            bindings: Vec::new(),
            precompute: false,
            onnx_engine: false,
            json_constants: false,
            bfloat16: false,
            retrieve: None,
        }
    }

    /// Keeps feature preprocessing that Vespa cannot express out of the profile, and writes it as a GraphDef.
    pub fn cut(mut self, cut: bool) -> Self {
        self.cut = cut;
        self
    }

    /// Reads an input from `attribute(FIELD)`, from `query(NAME)`, or from any other expression, which is used as given.
    pub fn bind(mut self, input: impl Into<String>, feature: impl Into<String>) -> Self {
        self.bindings.push((input.into(), feature.into()));
        self
    }

    /// Stores what depends only on attributes in fields of its own, which
    /// [`Manifest::encode_documents`](crate::Manifest::encode_documents) fills.
    pub fn precompute(mut self, precompute: bool) -> Self {
        self.precompute = precompute;
        self
    }

    /// Leaves all but tables and bags to an ONNX file of fixed sizes, which the profile binds.
    pub fn onnx_engine(mut self, onnx: bool) -> Self {
        self.onnx_engine = onnx;
        self
    }

    /// Writes constants as JSON, which Vespa documents, and not in its smaller and faster binary format.
    pub fn json_constants(mut self, json: bool) -> Self {
        self.json_constants = json;
        self
    }

    /// Stores tables of vectors, and the vectors that are precomputed, as bfloat16: half the size, and 8 bits of each.
    pub fn bfloat16_cells(mut self, bfloat16: bool) -> Self {
        self.bfloat16 = bfloat16;
        self
    }

    /// Lets Vespa find the documents with the best `output`, which is a dot product or a cosine of a query side and a
    /// document side. The document side is precomputed, into a field with an HNSW index. If the output is that of a
    /// brute-force index inside the model, its candidates are written as a feed of documents.
    pub fn retrieve(mut self, output: impl Into<String>) -> Self {
        self.retrieve = Some(output.into());
        self
    }

    /// The options that decide which values are stored with the documents, and in what form.
    pub(super) fn describe_division(&self) -> String {
        // A new option must be sorted in here or left out on purpose.
        let Self {
            name: _,
            schema: _,
            json_constants: _,
            cut: _,
            bindings,
            precompute,
            onnx_engine,
            bfloat16,
            retrieve,
        } = self;
        let stored = bindings.iter().filter(|(_, feature)| tfport_vespa::argument_of("attribute", feature).is_some());
        let inputs = stored.map(|(input, _)| input.strip_suffix(":0").unwrap_or(input)).sorted().collect_vec();
        let narrow = bfloat16.then_some("bfloat16");
        [format!("{inputs:?} {precompute} {onnx_engine}").as_str()]
            .into_iter()
            .chain(narrow)
            .chain(retrieve.as_deref())
            .join(" ")
    }

    pub(super) fn check(&self) -> Result<()> {
        for (what, name) in [("profile", &self.name), ("schema", &self.schema)] {
            if identifier(name) != *name || name.starts_with('_') {
                return Err(Error::new(format_args!("`{name}` cannot name a {what}"))
                    .with_help("use letters, digits and underscores, and start with a letter"));
            }
        }
        ensure!(
            !matches!(&self.name[..], "default" | "unranked"),
            "Vespa has a profile of its own named `{}`",
            self.name
        );
        ensure!(
            self.retrieve.is_none() || !self.onnx_engine,
            "a score that documents are retrieved by needs no ONNX engine"
        );
        for (input, feature) in &self.bindings {
            let is_one_line = !feature.trim().is_empty() && !feature.contains(char::is_control);
            ensure!(is_one_line, "the feature for `{input}` must be one line of text");
        }
        Ok(())
    }
}
