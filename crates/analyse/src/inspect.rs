//! What there is to say about a model, even about one that does not import.

use std::path::Path;

use itertools::Itertools;
use serde::Serialize;
use tfport_convert::{Target, Verdict};
use tfport_ir::{Graph, Op, Origin, Wording};
use tfport_model::pipeline::Pipeline;
use tfport_model::{Error, Model, Options, Port, Result, Size};
use tfport_source::{Declared, Outline, Source};
use tfport_tensor::Constant;

/// A description of a model.
#[derive(Debug, Default, Serialize)]
#[allow(missing_docs)]
pub struct Inspection {
    pub kind: &'static str,
    pub tensorflow_version: Option<String>,
    pub tags: Vec<Vec<String>>,
    pub signatures: Vec<SignatureSummary>,
    /// The signature that the rest describes.
    pub signature: Option<String>,
    pub inputs: Vec<PortSummary>,
    pub outputs: Vec<PortSummary>,
    /// What the model parses from Examples, as the inputs that [`Options::parsed`] gives it.
    pub features: Vec<PortSummary>,
    /// Largest first.
    pub weights: Vec<WeightSummary>,
    pub tables: Vec<TableSummary>,
    /// Most frequent first.
    pub ops: Vec<OpSummary>,
    pub targets: Vec<TargetSummary>,
    /// Why the model does not import.
    pub problems: Vec<Problem>,
    #[serde(skip)]
    pub outline: Outline,
    #[serde(skip)]
    pub model: Option<Model>,
}

#[derive(Debug, Serialize)]
#[allow(missing_docs)]
pub struct SignatureSummary {
    pub name: String,
    pub inputs: Vec<PortSummary>,
    pub outputs: Vec<PortSummary>,
}

#[derive(Debug, Clone, Serialize)]
#[allow(missing_docs)]
pub struct PortSummary {
    pub name: String,
    pub tensor: String,
    pub dtype: Option<&'static str>,
    pub shape: Option<Vec<Size>>,
}

#[derive(Debug, Serialize)]
#[allow(missing_docs)]
pub struct WeightSummary {
    pub name: String,
    pub dtype: &'static str,
    pub shape: Vec<usize>,
    pub bytes: usize,
}

#[derive(Debug, Serialize)]
#[allow(missing_docs)]
pub struct TableSummary {
    pub name: String,
    pub key: String,
    pub value: String,
    pub entries: usize,
    pub shards: usize,
}

#[derive(Debug, Serialize)]
#[allow(missing_docs)]
pub struct OpSummary {
    pub op: String,
    pub count: usize,
    pub supported: bool,
}

#[derive(Debug, Serialize)]
#[allow(missing_docs)]
pub struct TargetSummary {
    pub target: Target,
    /// `whole`, `blocked`, or `needs` and the option that cuts.
    pub verdict: String,
    pub reasons: Vec<Problem>,
}

/// An error as reports show it.
#[derive(Debug, Clone, Serialize)]
#[allow(missing_docs)]
pub struct Problem {
    pub message: String,
    pub node: Option<String>,
    pub op: Option<String>,
    pub help: Option<String>,
}

impl Problem {
    /// Each problem that `error` carries.
    pub fn all_of(error: &Error, wording: Wording) -> Vec<Self> {
        let problem = |error: Error| Self {
            message: error.message().into(),
            node: error.node().map(|origin| origin.name.to_string()),
            op: error.node().map(|origin| origin.op.to_string()),
            help: error.help().map(Into::into),
        };
        error.clone().worded(wording).split().into_iter().map(problem).collect()
    }
}

impl PortSummary {
    /// Such as `float32[batch, 4]`.
    pub fn describe_type(&self) -> String {
        let shape = self.shape.as_ref().map_or("…".into(), |sizes| sizes.iter().join(", "));
        format!("{}[{shape}]", self.dtype.unwrap_or("?"))
    }

    fn declared(port: &Declared) -> Self {
        let size = |&size: &i64| size.try_into().map_or(Size::Unknown, Size::Fixed);
        let shape = port.shape.as_ref().map(|sizes| sizes.iter().map(size).collect());
        Self { name: port.key.clone(), tensor: port.tensor.clone(), dtype: port.dtype.map(|dtype| dtype.name()), shape }
    }

    fn typed(port: &Port, tensor: &str) -> Self {
        let (dtype, shape) = (Some(port.dtype().name()), port.shape().map(<[Size]>::to_vec));
        Self { name: port.name().into(), tensor: tensor.into(), dtype, shape }
    }
}

/// Fails only if the files cannot be read, or if `options` ask for something that the model lacks.
pub fn inspect(path: &Path, options: &Options, wording: Wording) -> Result<Inspection> {
    let pipeline = Pipeline::open(path, options)?;
    let mut inspection = Inspection::of_source(&*pipeline.source);
    let mut importer = pipeline.importer()?;
    let mut interface = match pipeline.interface(&mut *importer) {
        Ok(interface) => interface,
        Err(problem) if options.chooses_nothing() => {
            return Ok(Inspection { problems: Problem::all_of(&problem, wording), ..inspection });
        }
        Err(problem) => return Err(problem),
    };
    let (imported, outline) = importer.import_with_outline(&mut interface);
    let parses = |graph: &Graph| graph.nodes().any(|(_, node)| matches!(node.op, Op::ParseExample(_)));
    if imported.as_ref().map_or(true, parses) {
        let features = importer.parsed_features(&interface).inputs;
        inspection.features = features.iter().map(|x| PortSummary::typed(&Port::of(&x.port), &x.tensor)).collect();
    }
    drop(importer);
    let counts = outline.nodes.iter().counts_by(|node| (node.origin.op.clone(), node.supported));
    let ops = counts.into_iter().map(|((op, supported), count)| OpSummary { op: op.to_string(), count, supported });
    inspection.ops = ops.sorted_by(|a, b| (b.count, &a.op).cmp(&(a.count, &b.op))).collect();
    inspection.outline = outline;
    inspection.signature = interface.signature.clone();

    let loaded = Model::assemble(pipeline, interface.clone(), imported);
    let inputs = interface.inputs.iter().filter(|input| input.fixed.is_none()).filter_map(|input| match &loaded {
        Ok(model) => {
            Some(PortSummary::typed(model.inputs().iter().find(|port| port.name() == input.port.name)?, &input.tensor))
        }
        Err(_) => Some(PortSummary::typed(&Port::of(&input.port), &input.tensor)),
    });
    inspection.inputs = inputs.collect();
    let declared = inspection.signatures.iter().find(|signature| Some(&signature.name) == interface.signature.as_ref());
    let outputs = interface.outputs.iter().enumerate().map(|(index, output)| {
        let inferred = loaded.as_ref().ok().and_then(|model| model.outputs().get(index));
        let declared = || declared?.outputs.iter().find(|port| port.name == output.name).cloned();
        let untyped =
            PortSummary { name: output.name.clone(), tensor: output.tensor.clone(), dtype: None, shape: None };
        inferred.map(|port| PortSummary::typed(port, &output.tensor)).or_else(declared).unwrap_or(untyped)
    });
    inspection.outputs = outputs.collect();
    inspection.targets = Target::ALL.iter().map(|&target| summarise(target, loaded.as_ref().ok(), wording)).collect();
    match loaded.and_then(|model| inspection.add_contents(&model).map(|()| model)) {
        Ok(model) => inspection.model = Some(model),
        Err(problems) => inspection.problems = Problem::all_of(&problems, wording),
    }
    Ok(inspection)
}

fn summarise(target: Target, model: Option<&Model>, wording: Wording) -> TargetSummary {
    let verdict = model.map(|model| tfport_convert::verdict(model, target));
    let reasons = verdict.iter().filter_map(Verdict::reasons).flat_map(|why| Problem::all_of(why, wording)).collect();
    let verdict = verdict.as_ref().map_or("blocked".into(), |verdict| verdict.summary(wording));
    TargetSummary { target, verdict, reasons }
}

/// The constants of `graph` that are trained values, rather than axes, sizes and thresholds.
pub(crate) fn weights<'g>(model: &Model, graph: &'g Graph) -> impl Iterator<Item = (&'g Origin, &'g Constant)> {
    let has_varied_floats =
        |constant: &Constant| constant.dtype().is_float() && constant.len() > 1 && constant.uniform().is_none();
    let constants = graph.constants().into_iter();
    constants
        .filter(move |(origin, constant)| model.pipeline().source.is_variable(origin) || has_varied_floats(constant))
}

impl Inspection {
    fn of_source(source: &dyn Source) -> Self {
        let signatures = source.signatures().into_iter().map(|signature| SignatureSummary {
            name: signature.name,
            inputs: signature.inputs.iter().map(PortSummary::declared).collect(),
            outputs: signature.outputs.iter().map(PortSummary::declared).collect(),
        });
        let description = source.description();
        Self {
            kind: description.kind,
            tensorflow_version: description.saved_by,
            tags: description.tag_sets,
            signatures: signatures.collect(),
            ..Self::default()
        }
    }

    fn add_contents(&mut self, model: &Model) -> Result<()> {
        let Ok(graph) = model.graph() else { return Ok(()) };
        let summaries = weights(model, graph).map(|(origin, constant)| WeightSummary {
            name: origin.name.to_string(),
            dtype: constant.dtype().name(),
            shape: constant.shape().to_vec(),
            bytes: constant.byte_len(),
        });
        self.weights = summaries.sorted_by_key(|weight| std::cmp::Reverse(weight.bytes)).collect();
        let describe =
            |dtype, shape: &[usize]| if shape.is_empty() { format!("{dtype}") } else { format!("{dtype}{shape:?}") };
        for table in model.lifted()?.tables() {
            self.tables.push(TableSummary {
                name: table.origin.name.to_string(),
                key: describe(table.spec.key, &table.spec.key_shape),
                value: describe(table.spec.value, &table.spec.value_shape),
                entries: table.entries()?.rows.len(),
                shards: table.shards.len(),
            });
        }
        Ok(())
    }
}
