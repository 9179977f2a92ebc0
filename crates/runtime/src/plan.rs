//! Compiles a graph into flat steps over numbered slots.

use std::sync::{Arc, OnceLock};

use smallvec::SmallVec;
use tfport_ir::{Diagnostic, Graph, Node, NodeId, Op, Origin, Port, Table};

use crate::Limits;
use crate::error::Result;
use crate::fusion::{Fusion, Fusions};
use crate::kernels::Cache;
use crate::table::TableVersion;
use crate::weight::Weight;

/// A graph that is ready to run. Weights are packed, and tables built, when a run first needs them.
pub struct Plan {
    pub(crate) program: Program,
    pub(crate) inputs: Vec<Port>,
    pub(crate) slots: usize,
    pub(crate) steps: usize,
    pub(crate) limits: Limits,
    pub(crate) may_skip_padding: bool,
}

/// A graph or a body. Its slots are its own, and empty while it is not running.
pub(crate) struct Program {
    /// The slot of each input that is used.
    pub(crate) inputs: Vec<Option<usize>>,
    pub(crate) steps: Vec<Step>,
    pub(crate) outputs: Vec<Operand>,
}

pub(crate) struct Step {
    pub(crate) op: Op,
    pub(crate) fusion: Fusion,
    pub(crate) operands: SmallVec<[Operand; 3]>,
    /// The slot of each result that is used.
    pub(crate) results: SmallVec<[Option<usize>; 1]>,
    pub(crate) bodies: Vec<Program>,
    pub(crate) cache: Cache,
    pub(crate) origin: Origin,
    /// Counts through the whole plan.
    pub(crate) number: usize,
}

#[derive(Clone)]
pub(crate) enum Operand {
    /// `last` marks the one use after which the slot is emptied.
    Slot {
        index: usize,
        last: bool,
    },
    Constant(Arc<Weight>),
    Table(Arc<LazyTable>),
}

pub(crate) struct LazyTable {
    contents: Arc<Table>,
    built: OnceLock<Result<TableVersion>>,
}

impl LazyTable {
    pub(crate) fn get(&self) -> Result<&TableVersion> {
        self.built.get_or_init(|| TableVersion::build(&self.contents)).as_ref().map_err(Clone::clone)
    }
}

impl Plan {
    /// Takes time in proportion to the nodes, and reads no weights.
    pub fn new(graph: &Graph, limits: Limits) -> Result<Self, Diagnostic> {
        if let Some((name, value)) = graph.outputs().iter().find(|(_, value)| !graph.ty(*value).is_tensor()) {
            return Err(Diagnostic::new(format_args!("output `{name}` is {}, not a tensor", graph.ty(*value))));
        }
        let mut compiler = Compiler::default();
        let program = compiler.compile(graph);
        let Compiler { slots, steps, .. } = compiler;
        let may_skip_padding = crate::padding::may_skip(&program);
        Ok(Self { program, inputs: graph.input_ports(), slots, steps, limits, may_skip_padding })
    }

    /// A plan of one control-flow node with `inputs` operands.
    pub(crate) fn of_node(op: &Op, inputs: usize, limits: Limits) -> Self {
        let results = op.bodies().last().map_or(0, |body| body.outputs().len());
        let mut compiler = Compiler { slots: inputs + results, ..Compiler::default() };
        let slot = |index| Operand::Slot { index, last: true };
        let mut step = compiler.step(op, &Origin::default(), (0..inputs).map(slot).collect());
        step.results = (inputs..inputs + results).map(Some).collect();
        let outputs = (inputs..inputs + results).map(slot).collect();
        let program = Program { inputs: (0..inputs).map(Some).collect(), steps: vec![step], outputs };
        Self {
            program,
            inputs: Vec::new(),
            slots: compiler.slots,
            steps: compiler.steps,
            limits,
            may_skip_padding: false,
        }
    }
}

impl Operand {
    pub(crate) fn slot(&self) -> Option<usize> {
        if let Self::Slot { index, .. } = self { Some(*index) } else { None }
    }
}

#[derive(Default)]
struct Compiler {
    slots: usize,
    steps: usize,
    /// Bodies repeat the tables that they use, which must still be built only once.
    tables: std::collections::HashMap<*const Table, Arc<LazyTable>>,
}

impl Compiler {
    fn step(&mut self, op: &Op, origin: &Origin, operands: SmallVec<[Operand; 3]>) -> Step {
        let bodies = op.bodies().into_iter().map(|body| self.compile(body)).collect();
        self.steps += 1;
        let (fusion, results, cache) = Default::default();
        Step {
            op: op.clone(),
            fusion,
            operands,
            results,
            bodies,
            cache,
            origin: origin.clone(),
            number: self.steps - 1,
        }
    }

    /// The result of `node`, which runs as `op`, if it is the same in every run and so needs no step.
    fn fixed(&mut self, op: &Op, node: &Node, operands: &[Operand]) -> Option<Operand> {
        Some(if let Op::Const(constant) = op {
            Operand::Constant(Weight::stored(constant.clone()).into())
        } else if let Op::Table(table) = op {
            let lazy = || LazyTable { contents: table.0.clone(), built: OnceLock::new() }.into();
            Operand::Table(self.tables.entry(Arc::as_ptr(&table.0)).or_insert_with(lazy).clone())
        } else {
            Operand::Constant(Weight::derived(op, node, operands)?.into())
        })
    }

    fn compile(&mut self, graph: &Graph) -> Program {
        let first_slot = self.slots;
        self.slots += graph.nodes().map(|(_, node)| node.types.len()).sum::<usize>();
        let mut read = vec![false; self.slots - first_slot];
        let (mut firsts, mut steps, mut next_slot) = (Vec::with_capacity(graph.len()), Vec::new(), first_slot);
        let operand = |firsts: &[Operand], value: tfport_ir::Value| match &firsts[value.node.index()] {
            Operand::Slot { index, .. } => Operand::Slot { index: index + value.port(), last: false },
            fixed => fixed.clone(),
        };
        let mut fusions = Fusions::find(graph);
        for (id, node) in graph.nodes() {
            let slots = next_slot..next_slot + node.types.len();
            next_slot = slots.end;
            let fused = fusions.fused.remove(&id);
            let (op, inputs) = fused.as_ref().map_or((&node.op, &node.inputs), |fused| (&fused.op, &fused.operands));
            let operands: SmallVec<_> = inputs.iter().map(|&value| operand(&firsts, value)).collect();
            // A weight's recipe knows only plain primitives.
            let is_plain = fused.as_ref().is_none_or(|fused| matches!(fused.fusion, Fusion::None));
            let fixed = is_plain.then(|| self.fixed(op, node, &operands)).flatten();
            if fixed.is_none() && !matches!(op, Op::Input(_)) && !fusions.absorbed.contains(&id) {
                let step = self.step(op, &node.origin, operands);
                let fusion = fused.map(|fused| fused.fusion).unwrap_or_default();
                let slot_of = |node: &NodeId| firsts.get(node.index()).map_or(Some(slots.start), Operand::slot);
                let results = match &fusion {
                    Fusion::Formula { results, .. } => results.iter().map(slot_of).collect(),
                    _ => slots.clone().map(Some).collect(),
                };
                steps.push(Step { fusion, results, ..step });
            }
            firsts.push(fixed.unwrap_or(Operand::Slot { index: slots.start, last: false }));
        }
        let mut outputs: Vec<_> = graph.outputs().iter().map(|(_, value)| operand(&firsts, *value)).collect();
        let uses = steps.iter_mut().flat_map(|step| &mut step.operands).chain(&mut outputs);
        for operand in uses.rev() {
            if let Operand::Slot { index, last } = operand {
                *last = !std::mem::replace(&mut read[*index - first_slot], true);
            }
        }
        let if_read = |slot: Option<usize>| slot.filter(|slot| read[slot - first_slot]);
        steps.iter_mut().flat_map(|step| &mut step.results).for_each(|slot| *slot = if_read(*slot));
        let inputs = graph.inputs().iter().map(|(_, value)| if_read(operand(&firsts, *value).slot())).collect();
        Program { inputs, steps, outputs }
    }
}
