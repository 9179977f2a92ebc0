use tfport_tensor::DType;

use super::MAX_RANK;
use crate::builder::Scope;
use crate::{Diagnostic, Dim, Result, Type, bail, describe_shape, ensure};

/// A node's operand types, and what its rule learns about sizes.
pub(crate) struct Operands<'a> {
    types: Vec<&'a Type>,
    scopes: &'a [Scope],
    equalities: Vec<(Dim, Dim)>,
    sizes: Vec<Dim>,
}

impl<'a> Operands<'a> {
    pub fn new(types: Vec<&'a Type>, scopes: &'a [Scope]) -> Self {
        Self { types, scopes, equalities: Vec::new(), sizes: Vec::new() }
    }

    /// Sizes that must be equal, and expressions that must not be negative.
    pub fn into_facts(self) -> (Vec<(Dim, Dim)>, Vec<Dim>) {
        (self.equalities, self.sizes)
    }

    pub fn all(&self) -> &[&'a Type] {
        &self.types
    }

    pub fn exactly<const N: usize>(&self) -> Result<[&'a Type; N]> {
        let wrong = |_| Diagnostic::new(format_args!("expected {N} operands, not {}", self.types.len()));
        self.types[..].try_into().map_err(wrong)
    }

    /// `N` operands, and perhaps one more.
    pub fn with_optional<const N: usize>(&self) -> Result<([&'a Type; N], Option<&'a Type>)> {
        match self.types.split_first_chunk() {
            Some((required, rest)) if rest.len() <= 1 => Ok((*required, rest.first().copied())),
            _ => bail!("expected {N} or {} operands, not {}", N + 1, self.types.len()),
        }
    }

    pub fn tensors<const N: usize>(&self) -> Result<[&'a Type; N]> {
        self.all_tensors().and_then(|_| self.exactly())
    }

    /// One or more operands, all tensors.
    pub fn all_tensors(&self) -> Result<Vec<&'a Type>> {
        ensure!(!self.types.is_empty(), "expected at least one operand");
        match self.types.iter().find(|ty| !ty.is_tensor()) {
            Some(other) => bail!("expected a tensor, not {other}"),
            None => Ok(self.types.clone()),
        }
    }

    /// The better known of two sizes that must be equal; `None` if they cannot be.
    pub fn unify(&mut self, a: &Dim, b: &Dim) -> Option<Dim> {
        let plainness = |dim: &Dim| u8::from(dim.known().is_some()) * 2 + u8::from(dim.name().is_some());
        match (plainness(a), plainness(b)) {
            _ if a == b => {}
            (2, 2) => return None,
            (1.., 1..) => self.equalities.push((a.clone(), b.clone())),
            _ => {}
        }
        Some(if plainness(b) > plainness(a) { b } else { a }.clone())
    }

    /// As [`Operands::unify`]; `what` names the two for the message.
    pub fn same(&mut self, a: &Dim, b: &Dim, what: &str) -> Result<Dim> {
        self.unify(a, b).ok_or_else(|| Diagnostic::new(format_args!("{what} must be equal, but are {a} and {b}")))
    }

    pub fn same_shape(&mut self, a: &[Dim], b: &[Dim], what: &str) -> Result<Vec<Dim>> {
        let unified: Option<Vec<_>> = a.iter().zip(b).map(|(a, b)| self.unify(a, b)).collect();
        unified.filter(|_| a.len() == b.len()).ok_or_else(|| {
            let (a, b) = (describe_shape(Some(a)), describe_shape(Some(b)));
            Diagnostic::new(format_args!("{what} must be equal, but are {a} and {b}"))
        })
    }

    /// Notes that the node fails if `dim` is negative.
    pub fn require_size(&mut self, dim: &Dim) -> Result<()> {
        ensure!(dim.known().is_none_or(|value| value >= 0), "{dim} cannot be a size");
        if !dim.is_size() {
            self.sizes.push(dim.clone());
        }
        Ok(())
    }

    /// Whether `dim` is provably not negative, given what earlier nodes required.
    pub fn is_size(&self, dim: &Dim) -> bool {
        dim.is_size() || self.scopes.iter().any(|scope| scope.sizes.contains(dim))
    }

    /// The size that an int64 scalar states.
    pub fn size_value(&mut self, size: &Type) -> Result<Dim> {
        expect(size, DType::I64, 0)?;
        let dim = size.contents.as_ref().map_or_else(Dim::fresh, |contents| contents[0].clone());
        self.require_size(&dim).map(|()| dim)
    }

    /// The shape that an int64 vector states; `None` if its length is not known.
    pub fn shape_value(&mut self, shape: &Type) -> Result<Option<Vec<Dim>>> {
        let dims = vector_value(shape)?;
        dims.iter().flatten().try_for_each(|dim| self.require_size(dim))?;
        Ok(dims)
    }
}

/// The elements of an int64 vector; `None` if its length is not known.
pub(super) fn vector_value(vector: &Type) -> Result<Option<Vec<Dim>>> {
    let Some(len) = expect(vector, DType::I64, 1)?[0].size() else { return Ok(None) };
    ensure!(len <= MAX_RANK, "a tensor cannot have more than {MAX_RANK} axes");
    Ok(Some(vector.contents.clone().unwrap_or_else(|| (0..len).map(|_| Dim::fresh_integer()).collect())))
}

/// The sizes of a tensor that must have this element type and rank.
pub(super) fn expect(ty: &Type, dtype: DType, rank: usize) -> Result<&[Dim]> {
    ensure!(ty.dtype == dtype, "expected {dtype}, not {ty}");
    ranked(ty, rank)
}

pub(super) fn ranked(ty: &Type, rank: usize) -> Result<&[Dim]> {
    ensure!(ty.dims()?.len() == rank, "expected rank {rank}, not {ty}");
    ty.dims()
}

pub(super) fn at_least(ty: &Type, rank: usize) -> Result<&[Dim]> {
    ensure!(ty.dims()?.len() >= rank, "expected rank {rank} or more, not {ty}");
    ty.dims()
}

pub(super) fn index(ty: &Type) -> Result<&Type> {
    ensure!(matches!(ty.dtype, DType::I32 | DType::I64), "indices must be int32 or int64, not {ty}");
    Ok(ty)
}

/// The length of a vector of indices.
pub(super) fn index_vector(ty: &Type) -> Result<&Dim> {
    Ok(&ranked(index(ty)?, 1)?[0])
}

/// The element type that the operands share.
pub(super) fn common_dtype(types: &[&Type]) -> Result<DType> {
    match types.iter().find(|ty| ty.dtype != types[0].dtype) {
        Some(other) => bail!("the operands must have one type, but are {} and {other}", types[0]),
        None => Ok(types[0].dtype),
    }
}

pub(super) fn broadcast_dims(a: &[Dim], b: &[Dim]) -> Result<Vec<Dim>> {
    let (long, short) = if a.len() >= b.len() { (a, b) } else { (b, a) };
    let (head, tail) = long.split_at(long.len() - short.len());
    let dims = head.iter().cloned().map(Some).chain(tail.iter().zip(short).map(|(a, b)| a.broadcast(b)));
    dims.collect::<Option<_>>().ok_or_else(|| {
        let (a, b) = (describe_shape(Some(a)), describe_shape(Some(b)));
        Diagnostic::new(format_args!("shapes {a} and {b} do not broadcast"))
    })
}

/// The shape that all the operands broadcast to.
pub(super) fn broadcast_all(types: &[&Type]) -> Result<Option<Vec<Dim>>> {
    let Some(shapes) = types.iter().map(|ty| ty.shape.as_deref()).collect::<Option<Vec<_>>>() else { return Ok(None) };
    shapes.into_iter().try_fold(Vec::new(), |all, dims| broadcast_dims(&all, dims)).map(Some)
}

/// A tensor of `first` rows, each of shape `rest`.
pub(super) fn rows(dtype: DType, first: Dim, rest: &[Dim]) -> Type {
    Type::tensor(dtype, [first].into_iter().chain(rest.iter().cloned()))
}
