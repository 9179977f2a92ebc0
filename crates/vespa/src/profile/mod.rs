//! The text of a rank profile, and what its callers need to know.

mod binding;
mod check;
mod cost;
mod expression;
mod outline;
mod translate;

use std::fmt::Write;

use itertools::Itertools;
use rustc_hash::FxHashSet;
use tfport_ir::{Diagnostic, Graph, Label, Op, Result, Setting, Value, ensure, phrase};
use tfport_ordered_type::{CellType, Dimension, OrderedType};
use tfport_tensor::DType;

use crate::constant::{ConstantFile, ConstantFormat, Data, cell_type};
use crate::feature::{Encoding, Form};
use crate::lower::{Lowered, Source, is_marked_when_stored};
use crate::plan::{Id, Kind, Term};
use crate::{OnnxModel, Options};
pub use binding::argument_of;
pub use cost::Cost;
use cost::TYPICAL_LIST;
use expression::Expr;
use outline::Outline;
use translate::{Translator, renamed, type_of};

/// Vespa's backend refuses features that depend on each other more deeply.
const MAX_DEPTH: usize = 256;
/// Longer names would run into the limits of file systems.
const MAX_NAME: usize = 96;

/// A rank profile and its files.
#[derive(Default)]
pub struct Profile {
    /// The content of the `.profile` file.
    pub text: String,
    pub constants: Vec<ConstantFile>,
    pub inputs: Vec<Input>,
    /// In the order of the graph's outputs, or of the ONNX model's.
    pub outputs: Vec<Function>,
    /// The functions that equal a tensor of the user's model.
    pub traces: Vec<(Label, Function)>,
    pub notes: Vec<String>,
    pub cost: Cost,
}

/// One feature that the profile reads. A value may need several.
pub struct Input {
    /// Such as `query(m_user)` or `attribute(price)`.
    pub feature: String,
    /// The function through which the profile reads it, and which an heir may redefine.
    pub function: String,
    pub value: Value,
    pub encoding: Encoding,
    /// For an attribute, its name and the type that the schema must give it.
    pub field: Option<(String, String)>,
}

/// A function of the profile.
pub struct Function {
    pub name: String,
    /// The dimension of each of TensorFlow's axes; `None` where it is dropped.
    pub dimensions: Vec<Option<String>>,
}

/// `text` as a name that Vespa takes: letters, digits and single underscores.
pub fn identifier(text: &str) -> String {
    let name: String = text.chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '_' }).take(MAX_NAME).collect();
    if name.starts_with(|c: char| !c.is_ascii_digit()) { name } else { format!("_{name}") }
}

pub(crate) fn write(graph: &Graph, lowered: &Lowered, options: &Options) -> Result<Profile> {
    let plan = &lowered.plan;
    let outputs = lowered.outputs.iter().chain(&lowered.poison).map(|term| term.node).collect_vec();
    let outline = Outline::of(plan, &outputs);
    let elements = |source: usize| {
        let dims = graph.ty(lowered.sources[source].value).shape.iter().flatten();
        dims.map(|dim| dim.size().unwrap_or(TYPICAL_LIST)).product()
    };
    let cost = cost::of(plan, &outline, &elements);
    let mut writer = Writer {
        graph,
        lowered,
        options,
        translator: Translator { plan, outline: &outline, references: vec![None; plan.nodes.len()] },
        profile: Profile { notes: lowered.notes.iter().map(ToString::to_string).collect(), cost, ..Profile::default() },
        taken: FxHashSet::default(),
        scope: check::Scope::default(),
        declarations: Vec::new(),
        functions: String::new(),
    };
    let keys =
        graph.outputs().iter().map(|(key, _)| if options.onnx.is_some() { format!("onnx_{key}") } else { key.clone() });
    let names = keys.map(|key| writer.fresh(&key)).collect_vec();
    let mut depths = vec![0; plan.nodes.len()];
    for &id in &outline.live {
        let output = outputs.iter().position(|&output| output == id).filter(|_| options.onnx.is_none());
        writer.node(id, output.map(|output| names[output].clone())).map_err(|error| error.at(&plan.nodes[id.0].1))?;
        let deepest = plan.node(id).operands.iter().map(|operand| depths[operand.node.0]).max();
        depths[id.0] = deepest.unwrap_or(1) + usize::from(outline.is_function[id.0]);
        if depths[id.0] >= MAX_DEPTH {
            let problem =
                Diagnostic::new(format_args!("the model is deeper than the {MAX_DEPTH} functions that Vespa allows"));
            return Err(problem.at(&plan.nodes[id.0].1).with_help(phrase!("use {}", Setting::Engine.with(["onnx"]))));
        }
    }
    let model = match &options.onnx {
        Some(model) => writer.onnx(model, names)?,
        None => writer.outputs(names).map(|()| String::new())?,
    };
    Ok(writer.finish(&model))
}

struct Writer<'a> {
    graph: &'a Graph,
    lowered: &'a Lowered,
    options: &'a Options,
    translator: Translator<'a>,
    profile: Profile,
    /// In lower case, since some names are also those of files.
    taken: FxHashSet<String>,
    scope: check::Scope,
    declarations: Vec<String>,
    functions: String,
}

impl Writer<'_> {
    /// A name with the profile's prefix that nothing else has.
    fn fresh(&mut self, hint: &str) -> String {
        let words = identifier(&format!("_{}", hint.strip_suffix(":0").unwrap_or(hint)));
        let base = format!("{}_{}", self.options.name, words.split('_').filter(|word| !word.is_empty()).join("_"));
        let mut names = (1..).map(|number| if number == 1 { base.clone() } else { format!("{base}_{number}") });
        names.find(|name| self.taken.insert(name.to_lowercase())).expect("the numbers do not end")
    }

    fn define(&mut self, name: &str, expression: &dyn std::fmt::Display, ty: OrderedType) {
        let _ = write!(self.functions, "\n    function {name}() {{\n        expression: {expression}\n    }}\n");
        self.scope.insert(name.into(), ty);
    }

    fn define_checked(&mut self, name: &str, expression: &Expr) -> Result<()> {
        let ty = check::check(expression, &self.scope)
            .map_err(|error| error.context("Vespa would refuse the expression"))?;
        self.define(name, expression, ty);
        Ok(())
    }

    fn node(&mut self, id: Id, output: Option<String>) -> Result<()> {
        let (node, origin) = &self.lowered.plan.nodes[id.0];
        let (ty, layer) = (type_of(node, &self.translator.outline.names(id)), outline::layer(origin));
        let own = origin.name.rsplit('/').next().unwrap_or_default();
        self.translator.references[id.0] = match node.kind {
            Kind::Feature(source, form) => Some(self.feature(&self.lowered.sources[source], form, ty)?),
            Kind::Constant(index) => {
                let data = self.lowered.plan.constants[index].clone();
                Some(self.constant(data, &format!("{layer}_{}", role(node, &self.lowered.plan)), ty))
            }
            _ if self.translator.outline.is_function[id.0] => {
                let name = output.unwrap_or_else(|| self.fresh(if layer.is_empty() { own } else { layer }));
                self.define_checked(&name, &self.translator.body(id))?;
                Some(name)
            }
            _ => None,
        };
        Ok(())
    }

    fn constant(&mut self, data: Data, hint: &str, ty: OrderedType) -> String {
        let name = self.fresh(hint);
        let mut format = self.options.format;
        if format == ConstantFormat::Json && !data.fits_json() {
            self.profile.notes.push(format!("`{name}` is binary, since Vespa cannot load its empty labels from JSON."));
            format = ConstantFormat::Binary;
        }
        let extension = if format == ConstantFormat::Json { "json" } else { "tbf" };
        let path = format!("tfport/{}/{name}.{extension}", self.options.name);
        let reference = format!("constant({name})");
        self.scope.insert(reference.clone(), ty.clone());
        self.profile.constants.push(ConstantFile { name, path, ty, data, format });
        reference
    }

    fn binding(&self, value: Value) -> Option<&str> {
        self.options.bindings.iter().find(|(bound, _)| *bound == value).map(|(_, expression)| expression.as_str())
    }

    fn feature(&mut self, source: &Source, form: Form, ty: OrderedType) -> Result<String> {
        let value = source.value;
        let port = match self.graph.node(value.node).op.as_input() {
            Some(index) => self.graph.inputs()[index].0.clone(),
            None => self
                .graph
                .label(value)
                .map_or_else(String::new, |label| label.node.rsplit('/').take(2).collect_vec().iter().rev().join("_")),
        };
        let earlier = self.profile.inputs.iter().filter(|input| input.value == value).collect_vec();
        let shares_field = binding::is_plain(form, &ty)
            && earlier.iter().all(|input| input.encoding.dimensions.iter().all(Option::is_none));
        let suffix = match form {
            _ if earlier.is_empty() => "",
            Form::Numbers => "_numbers",
            Form::Labels => "_labels",
            Form::Bag => "_bag",
            Form::Positions(_) => "_positions",
        };
        let alike = earlier.iter().skip(1).filter(|input| input.encoding.form == form).count();
        let suffix = &if alike == 0 { suffix.to_owned() } else { format!("{suffix}_{}", alike + 1) };
        let (bound, function) = (
            self.binding(value).map(str::to_owned),
            self.fresh(&format!("in_{}{suffix}", port.trim_end_matches(":0"))),
        );
        let named = |kind| bound.as_ref().and_then(|expression| binding::argument_of(kind, expression));
        let is_vector = is_marked_when_stored(self.graph, value) || self.options.vectors.contains(&value);
        let marks_zeros = named("attribute").is_some() && form == Form::Numbers && is_vector;
        let collection = self.options.collections.iter().find(|(own, _)| *own == value).map(|(_, declared)| declared);
        let (feature, field) = match (&bound, named("attribute"), named("query")) {
            (_, Some(field), _) if let Some(declared) = collection => {
                let dims = self.graph.ty(value).dims()?;
                let expression = binding::collection(field, declared, form, &ty, dims).map_err(|e| e.context(&port))?;
                self.define(&function, &expression, ty.clone());
                // The one field gives each form.
                let key = if suffix.is_empty() { format!("attribute({field})") } else { function.clone() };
                (key, Some((field.to_owned(), declared.clone())))
            }
            (_, Some(field), _) => {
                let field = format!("{field}{}", if shares_field { "" } else { suffix });
                let dtype = self.graph.ty(value).dtype;
                let is_string = dtype == DType::String && binding::is_plain(form, &ty);
                let empty = is_string.then(|| self.constant(Data::empty_label(), "empty_string", ty.clone()));
                let read = binding::attribute(field, form, &ty, dtype, empty);
                let when_unset = if marks_zeros { "scores NaN" } else { read.when_unset };
                self.profile.notes.push(format!("A document without `{}` {when_unset}.", read.field));
                self.define(&function, &read.expression, ty.clone());
                (format!("attribute({})", read.field), Some((read.field, read.field_type)))
            }
            (Some(expression), _, None) => {
                ensure!(suffix.is_empty(), "`{port}` is needed in several forms, so one expression cannot give it");
                self.profile
                    .notes
                    .push(format!("The expression that gives `{port}` must have the type {}.", ty.sorted()));
                self.define(&function, expression, ty.clone());
                (expression.clone(), None)
            }
            (.., name) => {
                let own =
                    || function.replacen(&format!("{}_in_", self.options.name), &format!("{}_", self.options.name), 1);
                let feature = format!("query({})", name.map_or_else(own, |name| format!("{name}{suffix}")));
                let declared = if ty.rank() == 0 { "double".into() } else { ty.sorted().to_string() };
                self.declarations.push(format!("{feature} {declared}"));
                self.define(&function, &feature, ty.clone());
                (feature, None)
            }
        };
        let limits = self.lowered.limits.get(&value).map(|limit| [limit.low as i64, limit.high as i64]);
        let encoding = Encoding {
            limits,
            steps: source.steps.clone(),
            marks_zeros,
            ..encoding(self.graph.ty(value).dims()?, form, &ty)
        };
        self.profile.inputs.push(Input { feature, function: function.clone(), value, encoding, field });
        Ok(function)
    }

    fn function(&self, name: String, term: &Term) -> Function {
        let names = self.translator.outline.names(term.node);
        Function { name, dimensions: term.axes.iter().map(|axis| axis.dim.map(|dim| names[dim].clone())).collect() }
    }

    fn outputs(&mut self, names: Vec<String>) -> Result<()> {
        for (name, term) in names.into_iter().zip(&self.lowered.outputs) {
            if !self.scope.contains_key(&name) {
                self.define_checked(&name, &self.translator.reference(term.node))?;
            }
            self.profile.outputs.push(self.function(name, term));
        }
        Ok(())
    }

    /// Vespa matches an ONNX input's axes to its dimensions in sorted order, so every axis needs one.
    fn onnx(&mut self, model: &OnnxModel, names: Vec<String>) -> Result<String> {
        let model_name = self.fresh("onnx");
        let mut text = format!("\n    onnx-model {model_name} {{\n        file: {}\n", model.file);
        for (((name, term), input), (_, value)) in
            names.iter().zip(&self.lowered.outputs).zip(&model.inputs).zip(self.graph.outputs())
        {
            let is_feature = |expression: &&str| {
                ["query", "attribute"].iter().any(|kind| binding::argument_of(kind, expression).is_some())
            };
            let node = self.graph.node(value.node);
            let given = if matches!(node.op, Op::Cast(_)) { node.inputs[0] } else { *value };
            match self.binding(given).filter(|expression| !is_feature(expression)).map(str::to_owned) {
                Some(expression) => {
                    self.profile.notes.retain(|note| !note.starts_with("The expression that gives"));
                    self.define(name, &expression, OrderedType::default());
                }
                None => {
                    self.define_checked(name, &self.with_every_axis(term, cell_type(self.graph.ty(*value).dtype)))?
                }
            }
            let _ = writeln!(text, "        input \"{input}\": {name}");
        }
        let mut poisons = self.lowered.poison.iter().map(|term| self.translator.reference(term.node)).collect_vec();
        if let Some(finished) = &model.finished {
            let _ = writeln!(text, "        output \"{finished}\": finished");
            poisons
                .push(Expr::Name(format!("if(sum(onnx({model_name}).finished) == 1, 0, {})", Expr::Number(f64::NAN))));
        }
        for (index, (key, output, rank)) in model.outputs.iter().enumerate() {
            let _ = writeln!(text, "        output \"{output}\": out{index}");
            let name = self.fresh(key);
            let port = Expr::Name(format!("onnx({model_name}).out{index}"));
            let result = if *rank == 0 { Expr::Reduce(port.into(), "sum", Vec::new()) } else { port };
            let result = poisons.iter().fold(result, |sum, poison| Expr::Apply("+", vec![sum, poison.clone()]));
            self.define(&name, &result, OrderedType::default());
            self.profile
                .outputs
                .push(Function { name, dimensions: (0..*rank).map(|axis| Some(format!("d{axis}"))).collect() });
        }
        Ok(text + "    }\n")
    }

    fn with_every_axis(&self, term: &Term, cell: CellType) -> Expr {
        let (names, name) = (self.translator.outline.names(term.node), |axis: usize| format!("d{axis}"));
        let (old, new): (Vec<_>, Vec<_>) =
            term.axes.iter().enumerate().filter_map(|(i, axis)| Some((names[axis.dim?].clone(), name(i)))).unzip();
        // C++ loads no port without an axis.
        let units = (0..term.rank().max(1)).filter(|&axis| term.axes.get(axis).is_none_or(|axis| axis.dim.is_none()));
        let units = units.map(|axis| Dimension::indexed(name(axis), 1));
        let units = OrderedType::new(units).expect("the names differ").with_cell_type(cell);
        let mut x = renamed(self.translator.reference(term.node), &old, &new);
        if !term.is_scalar() && self.lowered.plan.node(term.node).cell != cell {
            x = Expr::CellCast(x.into(), cell);
        }
        if units.rank() == 0 { x } else { Expr::Apply("*", vec![x, Expr::Lambda(units, Expr::Number(1.0).into())]) }
    }

    fn finish(mut self, onnx_model: &str) -> Profile {
        let constants = self
            .profile
            .constants
            .iter()
            .map(|file| format!("{} {}: file: {}", file.name, file.ty.sorted(), file.path));
        let mut text = format!(
            "rank-profile {} {{\n    # Written by tfport. Converting again replaces this file: inherit the profile to add to it.\n",
            self.options.name
        );
        for (title, lines) in
            [("inputs", self.declarations.iter().unique().cloned().collect_vec()), ("constants", constants.collect())]
        {
            if !lines.is_empty() {
                let _ = write!(text, "\n    {title} {{\n        {}\n    }}\n", lines.join("\n        "));
            }
        }
        for (label, term) in &self.lowered.labelled {
            let is_whole =
                term.axes.iter().all(|axis| axis.extent.length().is_some_and(|n| n == 1 || axis.dim.is_some()));
            if let Some(name) =
                self.translator.references[term.node.0].clone().filter(|name| is_whole && !name.contains('('))
            {
                self.profile.traces.push((label.clone(), self.function(name, term)));
            }
        }
        let ranked = self.options.first_phase.map(|output| &self.profile.outputs[output].name);
        let phase = ranked
            .map_or_else(String::new, |name| format!("\n    first-phase {{\n        expression: {name}\n    }}\n"));
        Profile {
            text: [&text, onnx_model, &self.functions, &phase, "}\n"].concat(),
            notes: self.profile.notes.into_iter().unique().collect(),
            ..self.profile
        }
    }
}

/// What a constant is called, after its layer.
fn role(node: &crate::plan::Node, plan: &crate::plan::Plan) -> &'static str {
    match (&node.kind, node.dims.len()) {
        (Kind::Constant(index), _) if plan.constants[*index].keys.is_some() => "table",
        (_, 1) => "vector",
        _ => "weights",
    }
}

fn encoding(dims: &[tfport_ir::Dim], form: Form, ty: &OrderedType) -> Encoding {
    let mut names = ty.dimensions().iter().map(|dimension| dimension.name().to_owned());
    let has_dimension = |axis: usize| match form {
        Form::Numbers | Form::Labels => dims[axis].known() != Some(1),
        Form::Bag => false,
        Form::Positions(own) => axis == own,
    };
    let dimensions = (0..dims.len()).map(|axis| has_dimension(axis).then(|| names.next()).flatten()).collect();
    Encoding {
        form,
        vespa_type: ty.sorted().to_string(),
        dimensions,
        labels: names.next(),
        limits: None,
        steps: Vec::new(),
        marks_zeros: false,
    }
}
