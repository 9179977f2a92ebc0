//! What a lowering works with: its node's operands and attributes, and the builder.

use std::ops::{Deref, DerefMut};

use smallvec::smallvec;
use tfport_ir::{Builder, Diagnostic, Dim, Result, Setting, Symbol, Value, Values, bail, ensure, phrase};
use tfport_tensor::{DType, Tensor};

use super::Lower;
use crate::attrs::{Attrs, FromAttr};
use crate::import::resources::{ResourceId, World};
use crate::import::val::{Bundle, PoisonId, Val, Vals};

/// Why a node has no results.
pub(crate) enum Failure {
    Problem(Diagnostic),
    /// Something that it needs has failed, and is reported in its own place.
    Poisoned(PoisonId),
}

impl From<Diagnostic> for Failure {
    fn from(problem: Diagnostic) -> Self {
        Self::Problem(problem)
    }
}

/// A node's results, in the order of its outputs. Trailing ones that are not supported may be left out.
#[derive(Default)]
pub(crate) struct Outputs(pub Vals);

impl Outputs {
    pub fn complex([real, imaginary]: [Value; 2]) -> Self {
        Val::Bundle(Bundle::Complex, smallvec![real, imaginary]).into()
    }
}

impl From<Val> for Outputs {
    fn from(val: Val) -> Self {
        Self(val.one())
    }
}

impl From<Value> for Outputs {
    fn from(value: Value) -> Self {
        Val::Value(value).into()
    }
}

impl FromIterator<Value> for Outputs {
    fn from_iter<I: IntoIterator<Item = Value>>(values: I) -> Self {
        Self(values.into_iter().map(Val::Value).collect())
    }
}

impl<const N: usize> From<[Value; N]> for Outputs {
    fn from(values: [Value; N]) -> Self {
        values.into_iter().collect()
    }
}

impl From<Vec<Value>> for Outputs {
    fn from(values: Vec<Value>) -> Self {
        values.into_iter().collect()
    }
}

impl From<Values> for Outputs {
    fn from(values: Values) -> Self {
        values.into_iter().collect()
    }
}

/// One node being lowered. It derefs to the [`Builder`].
pub(crate) struct Lowering<'a> {
    builder: &'a mut Builder,
    pub(super) world: &'a mut World,
    attrs: Attrs<'a>,
    op: &'a str,
    pub(super) operands: &'a [Val],
    /// Set when reading a resource meets an earlier failure.
    poisoned: Option<PoisonId>,
}

impl Deref for Lowering<'_> {
    type Target = Builder;

    fn deref(&self) -> &Builder {
        self.builder
    }
}

impl DerefMut for Lowering<'_> {
    fn deref_mut(&mut self) -> &mut Builder {
        self.builder
    }
}

impl<'a> Lowering<'a> {
    pub fn new(
        builder: &'a mut Builder,
        world: &'a mut World,
        attrs: Attrs<'a>,
        op: &'a str,
        operands: &'a [Val],
    ) -> Self {
        Self { builder, world, attrs, op, operands, poisoned: None }
    }

    pub fn run(mut self, lower: Lower) -> Result<Vals, Failure> {
        let outputs = super::complex::overload(&self).unwrap_or(lower)(&mut self);
        if let Some(poison) = self.poisoned {
            return Err(Failure::Poisoned(poison));
        }
        Ok(outputs.and_then(|outputs| self.attrs.check_all_read().map(|()| outputs.0))?)
    }

    /// The node's op type, for lowerings that serve several.
    pub fn op(&self) -> &'a str {
        self.op
    }

    pub fn input_count(&self) -> usize {
        self.operands.len()
    }

    pub fn operand(&self, index: usize) -> Result<&'a Val> {
        self.operands.get(index).ok_or_else(|| Diagnostic::new(format_args!("operand {index} is missing")))
    }

    pub fn input(&mut self, index: usize) -> Result<Value> {
        match self.operand(index)? {
            Val::Value(value) => Ok(*value),
            Val::Reference(variable) => self.read(*variable),
            Val::Bundle(Bundle::Complex, _) => bail!("{} is not supported on complex numbers", self.op),
            _ => bail!("operand {index} is a handle or a variant, where a tensor is needed"),
        }
    }

    /// All the operands, of which there must be `N`.
    pub fn inputs<const N: usize>(&mut self) -> Result<[Value; N]> {
        let count = self.input_count();
        self.all_inputs()?.try_into().map_err(|_| Diagnostic::new(format_args!("expected {N} operands, not {count}")))
    }

    pub fn all_inputs(&mut self) -> Result<Vec<Value>> {
        (0..self.input_count()).map(|index| self.input(index)).collect()
    }

    /// The real and imaginary parts of an operand, if it is complex.
    pub fn complex(&self, index: usize) -> Option<[Value; 2]> {
        match self.operands.get(index)? {
            Val::Bundle(Bundle::Complex, parts) => parts[..].try_into().ok(),
            _ => None,
        }
    }

    /// The variable or table that an operand stands for.
    pub fn resource(&self, index: usize) -> Result<ResourceId> {
        match self.operand(index)? {
            Val::Resource(id) | Val::Reference(id) => Ok(*id),
            _ => bail!("operand {index} must be a variable or a table"),
        }
    }

    /// What a variable or a table holds at this point of the run.
    pub fn read(&mut self, resource: ResourceId) -> Result<Value> {
        self.world.read(self.builder, resource).map_err(|poison| {
            self.poisoned = Some(poison);
            Diagnostic::new("a variable or a table has no value")
        })
    }

    pub fn write(&mut self, resource: ResourceId, value: Value) {
        self.world.written.insert(resource, Val::Value(value));
    }

    /// An attribute that has no default. See [`FromAttr`] for the types.
    pub fn attr<T: FromAttr<'a>>(&self, name: &str) -> Result<T> {
        self.attrs.required(name)
    }

    pub fn attr_or<T: FromAttr<'a>>(&self, name: &str, default: T) -> Result<T> {
        Ok(self.attrs.optional(name)?.unwrap_or(default))
    }

    pub fn optional_attr<T: FromAttr<'a>>(&self, name: &str) -> Result<Option<T>> {
        self.attrs.optional(name)
    }

    /// Declares attributes that cannot change the results.
    pub fn ignore(&self, names: &[&str]) {
        self.attrs.ignore(names);
    }

    /// `x` as the type that an attribute names, such as `out_type`.
    pub fn cast_to_attr(&mut self, x: Value, name: &str, default: DType) -> Result<Value> {
        let dtype = self.attr_or(name, default)?;
        self.cast(x, dtype)
    }

    /// An operand that must be known at import; `what` names it for the refusal.
    pub fn known_tensor(&self, x: Value, what: &str) -> Result<Tensor> {
        let Some(constant) = self.as_constant(x) else {
            let is_data = |dim: &Dim| dim.mentions(&|symbol| matches!(symbol, Symbol::Opaque { .. }));
            if self.ty(x).contents.as_ref().is_some_and(|contents| !contents.iter().any(is_data)) {
                return Err(Diagnostic::needing_sizes(format_args!("the {what}")));
            }
            return Err(Diagnostic::new(format_args!("{} is supported only with a constant {what}", self.op))
                .with_help(phrase!(
                    "fix the inputs that it depends on with {}, or their sizes with {}",
                    Setting::Set,
                    Setting::Shape
                )));
        };
        ensure!(constant.len() <= 1 << 24, "the {what} has too many elements");
        Ok(constant.verify().and_then(|()| constant.load())?)
    }

    pub fn known_ints(&self, x: Value, what: &str) -> Result<Vec<i64>> {
        ensure!(!self.dtype(x).is_float(), "the {what} must be integers, not {}", self.ty(x));
        Ok(self.known_tensor(x, what)?.to_i64s()?)
    }

    pub fn known_int(&self, x: Value, what: &str) -> Result<i64> {
        match self.known_ints(x, what)?[..] {
            [value] => Ok(value),
            _ => bail!("the {what} must be one integer, not {}", self.ty(x)),
        }
    }

    /// Builds for the axis that a tensor names among `rank`. One that is not constant gives a branch per axis.
    pub fn on_axis(
        &mut self,
        named: Value,
        rank: usize,
        build: &mut dyn FnMut(&mut Builder, usize) -> Result<Vec<Value>>,
    ) -> Result<Outputs> {
        if self.as_constant(named).is_some() {
            let known = axis(self.known_int(named, "axis")?, rank)?;
            return Ok(build(self, known)?.into());
        }
        let named = self.reshape_to(named, &[])?;
        let selector = dynamic_axes(self, named, rank)?;
        let selector = self.cast(selector, DType::I32)?;
        // An axis that does not fit the operands' sizes fails only the runs that name it.
        let mut fitting = Vec::new();
        for candidate in 0..rank {
            self.open(&[])?;
            fitting.extend(build(self, candidate).map(|_| candidate).map_err(drop));
            self.close(&[]);
        }
        let Some(&fallback) = fitting.first() else { return Ok(build(self, 0)?.into()) };
        let results = self.case(selector, rank, &mut |builder, candidate| {
            let fits = builder.constant(Tensor::scalar(fitting.contains(&candidate)));
            builder.assert(fits, "the operands do not fit the axis")?;
            build(builder, if fitting.contains(&candidate) { candidate } else { fallback })
        });
        Ok(results?.into())
    }
}

/// An axis that may count from the end, as a position among `rank`.
pub(crate) fn axis(axis: i64, rank: usize) -> Result<usize> {
    let position = if axis < 0 { axis + rank as i64 } else { axis };
    ensure!((0..rank as i64).contains(&position), "there is no axis {axis} among {rank}");
    Ok(position as usize)
}

/// As [`axis`], at run time. The gather fails on an axis that does not exist.
pub(crate) fn dynamic_axes(builder: &mut Builder, axes: Value, rank: usize) -> Result<Value> {
    let positions: Vec<_> = (0..rank as i64).chain(0..rank as i64).collect();
    let (positions, axes, rank) = (builder.int_vector(&positions), builder.to_i64(axes)?, builder.int(rank as i64));
    let shifted = builder.add(axes, rank)?;
    builder.gather(positions, shifted, 0)
}
