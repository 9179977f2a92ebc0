//! The way from the file's inputs to the graph's, and from the graph's outputs to the file's.

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};
use tfport_ir::{Graph, Value};
use tfport_tensor::{DType, Tensor};

use super::{form, guards};
use crate::net::{Form, Net, Wire};
use crate::ports::{FROM_NCHW, TO_NCHW, sizes_as_nchw};
use crate::preprocess::Link;
use crate::{Options, Preprocess};

pub struct Ports<'a> {
    pub graph: &'a Graph,
    pub options: &'a Options,
}

impl Ports<'_> {
    fn fed(&self) -> impl Iterator<Item = &(String, Value)> {
        self.graph.inputs().iter().filter(|(name, _)| self.options.is_fed(name))
    }

    fn form(&self, (name, value): &(String, Value), nchw: &[String]) -> Form {
        match self.graph.ty(*value) {
            ty if nchw.contains(name) => Form::tensor(ty.dtype, ty.shape.as_deref().map(sizes_as_nchw)),
            ty => form(ty),
        }
    }

    /// Those of the file's inputs.
    pub fn input_forms(&self) -> Vec<Form> {
        self.fed().map(|input| self.form(input, &self.options.inputs.nchw)).collect()
    }

    /// The graph's inputs, from the file's.
    pub fn inputs<'n>(&self, net: &'n Net, of_file: &[Wire<'n>]) -> Vec<Wire<'n>> {
        let mut wires = FxHashMap::default();
        for ((name, _), &wire) in self.fed().zip(of_file) {
            wires.insert(
                &**name,
                if self.options.inputs.nchw.contains(name) { wire.transpose(&FROM_NCHW) } else { wire },
            );
        }
        if let Some(preprocess) = &self.options.preprocess {
            let computed = self.preprocess(net, preprocess, &wires);
            wires.extend(preprocess.outputs.iter().map(|link| &*link.input).zip(computed));
        }
        let inputs = self.graph.inputs().iter().map(|(name, _)| wires[&**name]).collect_vec();
        guards::input_sizes(net, self.graph, &inputs, &|name| self.options.is_fed(name));
        inputs
    }

    fn preprocess<'n>(&self, net: &'n Net, preprocess: &Preprocess, fed: &FxHashMap<&str, Wire<'n>>) -> Vec<Wire<'n>> {
        let types: FxHashMap<_, _> =
            self.graph.inputs().iter().map(|(name, value)| (name, self.graph.ty(*value))).collect();
        let mut forms = preprocess.outputs.iter().map(|link| form(types[&link.input])).collect_vec();
        forms.extend(preprocess.checks.iter().map(|_| Form::ranked(DType::Bool, 0)));
        let names = |links: &[Link], more: Option<&String>| {
            let names = links.iter().map(|link| &link.tensor).chain(more).collect_vec();
            Tensor::strings(&[names.len()], names).expect("they fill a vector")
        };

        net.set_origin(&"preprocess".into());
        let call = preprocess
            .inputs
            .iter()
            .fold(net.call(Preprocess::op_type(), DType::Bool), |call, link| call.with(fed[&*link.input]));
        let call = call.set(Preprocess::GRAPH, preprocess.graph_def.clone());
        let call = call.set(Preprocess::INPUTS, names(&preprocess.inputs, None));
        let call = call.set(Preprocess::OUTPUTS, names(&preprocess.outputs, preprocess.checks.as_ref()));
        let results = call.gives_all(&forms.iter().map(|form| form.dtype).collect_vec());
        results.iter().zip(forms).for_each(|(&wire, form)| net.state_form(wire, form));
        // The node must run even if the layers need nothing from it.
        if let Some(&passed) = results.get(preprocess.outputs.len()) {
            net.fail_if(!passed, "a check of the preprocessing failed");
        }
        results
    }

    /// The file's outputs, from the graph's.
    pub fn outputs<'n>(&self, results: impl Iterator<Item = Wire<'n>>) -> Vec<(Wire<'n>, Form)> {
        let inputs = self.graph.inputs().iter().flat_map(|(_, value)| self.graph.ty(*value).shape.iter().flatten());
        let given: FxHashSet<_> = inputs.collect();
        let output = |(output @ (name, value), mut wire): (&(String, Value), Wire<'n>)| {
            let mut dims = self.graph.ty(*value).shape.iter().flatten();
            if self.options.hides_computed_sizes && dims.any(|dim| dim.known().is_none() && !given.contains(dim)) {
                // Shape inference does not see through `Abs`.
                wire = wire.reshape(wire.shape().apply("Abs"));
            }
            if self.options.outputs.nchw.contains(name) {
                wire = wire.transpose(&TO_NCHW);
            }
            (wire, self.form(output, &self.options.outputs.nchw))
        };
        self.graph.outputs().iter().zip(results).map(output).collect()
    }
}
