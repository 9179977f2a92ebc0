//! Walks the regions of a module, and keeps what each of its values stands for.

use std::ops::{Deref, DerefMut};
use std::rc::Rc;
use std::sync::LazyLock;

use rustc_hash::FxHashMap;
use tfport_ir::{Builder, Diagnostic, Dim, Result, Value, bail, ensure};
use tfport_stablehlo::{MAX_NESTING, MAX_OPERATIONS, Module, Operation, Region, Slot, TensorType, Type, ValueId};

use super::array::Array;
use super::loops::{Counter, Rows};
use super::{
    control, custom, elementwise, gather, layout, loops, products, reductions, scatter, slices, sorting, windows,
};

pub(super) type Items = Vec<Item>;
type Rule = fn(&mut Interpreter<'_>, &Operation) -> Result<Items>;
/// Names of ops, separated by spaces, and their rule.
pub(super) type Rules = &'static [(&'static str, Rule)];

const FAMILIES: &[Rules] = &[
    control::RULES,
    custom::RULES,
    elementwise::RULES,
    gather::RULES,
    layout::RULES,
    loops::RULES,
    products::RULES,
    reductions::RULES,
    scatter::RULES,
    slices::RULES,
    sorting::RULES,
    windows::RULES,
];

fn members(family: Rules) -> impl Iterator<Item = (&'static str, Rule)> {
    family.iter().flat_map(|(names, rule)| names.split(' ').map(|name| (name, *rule)))
}

static REGISTRY: LazyLock<FxHashMap<&str, Rule>> =
    LazyLock::new(|| FAMILIES.iter().copied().flat_map(members).collect());

/// What a value of the module stands for.
#[derive(Clone)]
pub(super) enum Item {
    Array(Array),
    Tuple(Rc<[Array]>),
    Token,
    Rows(Rows),
}

impl Item {
    pub fn array(&self) -> Result<&Array> {
        let Self::Array(array) = self else { bail!("expected a tensor, not a tuple or a token") };
        Ok(array)
    }
}

/// It derefs to the [`Builder`].
pub(super) struct Interpreter<'a> {
    builder: &'a mut Builder,
    pub module: &'a Module,
    /// Whether the module checks that the sizes of its inputs agree.
    pub has_assertions: bool,
    /// The open sizes of the inputs.
    pub input_sizes: FxHashMap<Dim, Value>,
    /// Those of the loops that are open.
    pub counters: Vec<Counter>,
    /// By [`ValueId`]. No function is recursive, so each value needs one place.
    items: Items,
    /// Whether a region that is written for scalars is being applied to whole arrays.
    is_mapping: bool,
    nesting: usize,
    /// How many ops were lowered. The body of a loop may be lowered more than once.
    steps: usize,
}

impl Deref for Interpreter<'_> {
    type Target = Builder;

    fn deref(&self) -> &Builder {
        self.builder
    }
}

impl DerefMut for Interpreter<'_> {
    fn deref_mut(&mut self) -> &mut Builder {
        self.builder
    }
}

impl<'a> Interpreter<'a> {
    pub fn new(builder: &'a mut Builder, module: &'a Module, has_assertions: bool) -> Self {
        Self {
            builder,
            module,
            has_assertions,
            input_sizes: FxHashMap::default(),
            counters: Vec::new(),
            items: vec![Item::Token; module.value_count()],
            is_mapping: false,
            nesting: 0,
            steps: 0,
        }
    }

    /// Lowers a region, and gives what it returns.
    pub fn run(&mut self, region: &Region, arguments: Items) -> Result<Items> {
        ensure!(self.nesting <= MAX_NESTING, "calls and regions are nested more than {MAX_NESTING} deep");
        let wanted = region.arguments.len();
        ensure!(arguments.len() == wanted, "a region takes {wanted} values, not {}", arguments.len());
        for (slot, argument) in region.arguments.iter().zip(arguments) {
            self.bind(slot.id, argument);
        }
        self.nesting += 1;
        let outcome = region.operations.iter().try_for_each(|op| self.apply(op).map_err(|error| naming(op, error)));
        self.nesting -= 1;
        outcome.map(|()| self.items(&region.returned))
    }

    /// Applies a region that is written for scalars to each element of `arguments`. The results broadcast to those.
    pub fn map(&mut self, region: &Region, arguments: &[Array]) -> Result<Vec<Array>> {
        let was_mapping = std::mem::replace(&mut self.is_mapping, true);
        let results = self.run(region, arguments.iter().cloned().map(Item::Array).collect());
        self.is_mapping = was_mapping;
        results?.iter().map(|result| result.array().cloned()).collect()
    }

    /// Whether the op at hand is directly inside `main`.
    pub fn is_in_main(&self) -> bool {
        self.nesting == 1
    }

    fn apply(&mut self, op: &Operation) -> Result<()> {
        self.steps += 1;
        if self.steps > MAX_OPERATIONS {
            return Err(tfport_stablehlo::too_large());
        }
        let rule = *REGISTRY.get(&*op.name).ok_or_else(|| unsupported("this op is"))?;
        for result in &op.results {
            if let Type::Unsupported(what) = result.ty {
                return Err(unsupported(format_args!("{what} are")));
            }
        }
        let results = if self.is_mapping { self.apply_to_each(op, rule)? } else { rule(self, op)? };
        ensure!(results.len() == op.results.len(), "it gives {} results, not {}", results.len(), op.results.len());
        for (slot, result) in op.results.iter().zip(results) {
            let item = match (result, &slot.ty) {
                (Item::Array(array), Type::Tensor(ty)) if !self.is_mapping => Item::Array(self.as_stated(array, ty)?),
                (other, _) => other,
            };
            self.bind(slot.id, item);
        }
        Ok(())
    }

    fn apply_to_each(&mut self, op: &Operation, rule: Rule) -> Result<Items> {
        let is_scalar = result_type(op).is_ok_and(|ty| ty.sizes.is_empty());
        let is_elementwise = members(elementwise::RULES).any(|(name, _)| name == &*op.name);
        match &*op.name {
            "broadcast_in_dim" | "reshape" if is_scalar => Ok(self.items(&op.operands)),
            name if is_scalar && (is_elementwise || matches!(name, "constant" | "call")) => rule(self, op),
            _ => Err(unsupported("inside a reduction, a scatter or a comparator, this op is")),
        }
    }

    pub fn bind(&mut self, id: ValueId, item: Item) {
        self.items[id] = item;
    }

    pub fn items(&self, ids: &[ValueId]) -> Items {
        ids.iter().map(|&id| self.items[id].clone()).collect()
    }

    pub fn array(&self, id: ValueId) -> Result<Array> {
        self.items[id].array().cloned()
    }

    pub fn all_arrays(&self, op: &Operation) -> Result<Vec<Array>> {
        op.operands.iter().map(|&id| self.array(id)).collect()
    }

    /// All the operands, of which there must be `N`.
    pub fn arrays<const N: usize>(&self, op: &Operation) -> Result<[Array; N]> {
        let miscounted = |_| Diagnostic::new(format_args!("expected {N} operands, not {}", op.operands.len()));
        self.all_arrays(op)?.try_into().map_err(miscounted)
    }

    /// The function that an op names.
    pub fn callee(&self, op: &Operation) -> Result<&'a Region> {
        let Some(name) = op.callees().next() else { bail!("it names no function") };
        self.module.function(name)
    }

    /// An item for each of `slots`, of which those that are no tokens take `values` in turn.
    pub fn with_tokens(&self, slots: &[Slot], values: &[Value]) -> Result<Items> {
        let mut values = values.iter();
        let item = |slot: &Slot| {
            if matches!(slot.ty, Type::Token) {
                return Ok(Item::Token);
            }
            let Some(&value) = values.next() else { bail!("there are too few values") };
            self.whole(value).map(Item::Array)
        };
        slots.iter().map(item).collect()
    }

    pub fn without_tokens(&mut self, items: &[Item]) -> Result<Vec<Value>> {
        items.iter().filter(|item| !matches!(item, Item::Token)).map(|item| self.solid(item.array()?)).collect()
    }
}

/// The stated type of an op's first result.
pub(super) fn result_type(op: &Operation) -> Result<&TensorType> {
    let Some(Slot { ty: Type::Tensor(ty), .. }) = op.results.first() else { bail!("its result is no tensor") };
    Ok(ty)
}

pub(super) fn only_region(op: &Operation) -> Result<&Region> {
    let [region] = &op.regions[..] else { bail!("expected one region, not {}", op.regions.len()) };
    Ok(region)
}

/// `subject` ends in its verb.
pub(super) fn unsupported(subject: impl std::fmt::Display) -> Diagnostic {
    Diagnostic::new(format_args!("{subject} not supported"))
        .with_help("write that part of the JAX function another way, or leave it out; docs/jax.md says what is read")
}

/// Puts the op's name before a problem, unless one inside it is named already.
fn naming(op: &Operation, problem: Diagnostic) -> Diagnostic {
    const LEAD: &str = "StableHLO's `";
    if problem.message().starts_with(LEAD) { problem } else { problem.context(format_args!("{LEAD}{}`", op.name)) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_lists_every_op() {
        let page = include_str!("../../../../../docs/jax.md");
        let unlisted = REGISTRY.keys().filter(|name| !name.contains('.') && !page.contains(&format!("`{name}`")));
        assert_eq!(unlisted.collect::<Vec<_>>(), [&""; 0]);
    }
}
