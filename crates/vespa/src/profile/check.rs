//! The rules of Vespa's C++ backend, which are stricter than those of the Java code that tests can run.
//! Every expression passes through here before it is written.

use itertools::Itertools;
use rustc_hash::FxHashMap;
use tfport_ir::{Diagnostic, Result, bail, ensure};
use tfport_ordered_type::{CellType, Dimension, OrderedType};

use super::expression::{ARGUMENTS, Expr};

/// What both engines have and agree on. That leaves out `min` and `max`, from which each drops a different NaN.
const FUNCTIONS: &str = "+ - * / % < <= > >= == ! () in if acos asin atan atan2 ceil cos cosh elu erf exp fabs floor \
                         isNan log pow relu sigmoid sin sinh sqrt tan tanh";
/// Vespa's schema parser ends an expression at braces that nest deeper.
const MAX_BRACES: usize = 2;

/// The type of each name.
pub(super) type Scope = FxHashMap<String, OrderedType>;

/// The type of `expression`, with its dimensions sorted.
pub(super) fn check(expression: &Expr, scope: &Scope) -> Result<OrderedType> {
    Checker { scope: Some(scope), arguments: Vec::new(), braces: 0 }.type_of(expression)
}

#[derive(Clone)]
struct Checker<'a> {
    /// `None` inside `map` and `join`, whose bodies see only their arguments.
    scope: Option<&'a Scope>,
    arguments: Vec<String>,
    braces: usize,
}

fn typed(dimensions: impl IntoIterator<Item = Dimension>, cell: CellType) -> Result<OrderedType> {
    let ty = OrderedType::new(dimensions).map_err(Diagnostic::new)?.sorted();
    ensure!(ty.dimensions().iter().all(|d| d.is_mapped() || d.size() > Some(0)), "{ty} has a dimension without cells");
    Ok(if ty.rank() == 0 { ty } else { ty.with_cell_type(cell) })
}

/// Dimensions of one name must be the same, or else they appear twice, which is an error.
fn joined(types: &[OrderedType]) -> Result<OrderedType> {
    let mut cells = types.iter().filter(|ty| ty.rank() > 0).map(OrderedType::cell_type).peekable();
    let is_float = cells.peek().is_some() && cells.all(|cell| cell != CellType::Double);
    let dimensions = types.iter().flat_map(OrderedType::dimensions).unique().cloned();
    typed(dimensions, if is_float { CellType::Float } else { CellType::Double })
}

fn without<'a>(ty: &OrderedType, names: impl IntoIterator<Item = &'a String>) -> Result<OrderedType> {
    let mut left = ty.dimensions().to_vec();
    for name in names {
        let Some(at) = left.iter().position(|dimension| dimension.name() == name) else { bail!("{ty} has no {name}") };
        left.remove(at);
    }
    typed(left, ty.cell_type())
}

impl Checker<'_> {
    fn types_of(&self, expressions: &[Expr]) -> Result<Vec<OrderedType>> {
        expressions.iter().map(|expression| self.type_of(expression)).collect()
    }

    fn scalar(&self, expression: &Expr) -> Result<()> {
        ensure!(self.type_of(expression)?.rank() == 0, "`{expression}` must be a scalar");
        Ok(())
    }

    fn type_of(&self, expression: &Expr) -> Result<OrderedType> {
        match expression {
            Expr::Number(_) => Ok(OrderedType::default()),
            Expr::Name(name) if self.arguments.contains(name) => Ok(OrderedType::default()),
            Expr::Name(name) => match self.scope.and_then(|scope| scope.get(name)) {
                Some(ty) => typed(ty.dimensions().to_vec(), ty.cell_type()),
                None => bail!("`{name}` is not defined here"),
            },
            Expr::Apply(name, parts) => {
                let ty = joined(&self.types_of(parts)?)?;
                ensure!(FUNCTIONS.split(' ').contains(name), "C++ has no `{name}`");
                ensure!(ty.rank() == 0 || *name != "if", "`{name}` needs scalars");
                let is_constant = parts.iter().all(|part| matches!(part, Expr::Number(_)));
                let zero = parts.iter().position(|part| *part == Expr::Number(0.0)).filter(|_| !is_constant);
                let is_lost = matches!((*name, zero), ("*", Some(_)) | ("/", Some(0)));
                ensure!(!is_lost, "`{expression}` is simplified to the scalar 0, whatever the other operand is");
                Ok(ty)
            }
            Expr::Cellwise(tensors, body) => {
                let arguments = ARGUMENTS.iter().take(tensors.len()).map(ToString::to_string).collect();
                ensure!(matches!(tensors.len(), 1 | 2), "a join has two operands");
                Checker { scope: None, arguments, braces: self.braces }.scalar(body)?;
                joined(&self.types_of(tensors)?)
            }
            Expr::Reduce(x, _, dimensions) => without(&self.type_of(x)?, dimensions),
            Expr::Rename(x, pairs) => {
                let (ty, pairs) = (self.type_of(x)?, pairs.iter().map(|(old, new)| (&old[..], &new[..])).collect_vec());
                ensure!(pairs.iter().all(|(old, _)| ty.dimension(old).is_some()), "{ty} lacks a renamed dimension");
                Ok(ty.rename(&pairs).map_err(Diagnostic::new)?.sorted())
            }
            Expr::Concat(parts, name) => concatenated(&self.types_of(&parts[..])?, name),
            Expr::Merge(parts) => {
                let types = self.types_of(&parts[..])?;
                ensure!(types[0] == types[1], "{} and {} cannot be merged", types[0], types[1]);
                joined(&types)
            }
            Expr::CellCast(x, cell) => {
                let ty = self.type_of(x)?;
                ensure!(ty.rank() > 0, "a scalar has no cell type");
                Ok(ty.with_cell_type(*cell))
            }
            Expr::CellOrder(x) => self.type_of(x),
            Expr::Slice(x, address) => self.slice(&self.type_of(x)?, address),
            Expr::Lambda(ty, body) => {
                ensure!(ty.dimensions().iter().all(|d| !d.is_mapped()), "a lambda cannot make {ty}");
                Checker { arguments: ty.dimensions().iter().map(|d| d.name().into()).collect(), ..self.clone() }
                    .scalar(body)?;
                typed(ty.dimensions().to_vec(), ty.cell_type())
            }
        }
    }

    fn slice(&self, ty: &OrderedType, address: &[(String, Expr)]) -> Result<OrderedType> {
        ensure!(self.braces < MAX_BRACES, "slices nest too deeply");
        for (name, index) in address {
            Checker { braces: self.braces + 1, ..self.clone() }.scalar(index)?;
            if let (Expr::Number(index), Some(size)) = (index, ty.dimension(name).and_then(Dimension::size)) {
                ensure!((0.0..size as f64).contains(index), "index {index} is outside {ty}");
            }
        }
        without(ty, address.iter().map(|(name, _)| name))
    }
}

/// Java truncates where the other dimensions differ; C++ refuses.
fn concatenated(types: &[OrderedType], name: &String) -> Result<OrderedType> {
    let size = |ty: &OrderedType| ty.dimension(name).map_or(Some(1), Dimension::size);
    let Some(size) = types.iter().map(size).sum() else { bail!("`{name}` is mapped, and cannot be concatenated") };
    let others: Vec<_> = types.iter().map(|ty| without(ty, ty.dimension(name).map(|_| name))).try_collect()?;
    let dimensions =
        joined(&others)?.dimensions().iter().cloned().chain([Dimension::indexed(name, size)]).collect_vec();
    let mut cells = types.iter().filter(|ty| ty.rank() > 0).map(OrderedType::cell_type).peekable();
    let is_float = cells.peek().is_some() && cells.all(|cell| cell == CellType::Float);
    typed(dimensions, if is_float { CellType::Float } else { CellType::Double })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn checked(expression: Expr) -> Result<String> {
        let types = [
            ("x", "tensor<float>(d0[3])"),
            ("w", "tensor<float>(d0[3],d1[2])"),
            ("v", "tensor(d0[3],d1[4])"),
            ("k", "tensor(d0{})"),
        ];
        let scope = types.into_iter().map(|(name, ty)| (name.into(), ty.parse().unwrap())).collect();
        check(&expression, &scope).map(|ty| ty.to_string())
    }

    fn name(name: &str) -> Expr {
        Expr::Name(name.into())
    }

    #[test]
    fn a_layer_stays_in_floats() {
        let product = Expr::Reduce(Expr::Apply("*", vec![name("x"), name("w")]).into(), "sum", vec!["d0".into()]);
        assert_eq!(product.to_string(), "sum(x * w, d0)");
        assert_eq!(checked(Expr::Apply("+", vec![product, Expr::Number(1.0)])).unwrap(), "tensor<float>(d1[2])");
    }

    #[test]
    fn what_only_java_accepts_is_refused() {
        for java_only in [
            Expr::Apply("abs", vec![name("x")]),
            Expr::Apply("+", vec![name("x"), name("k")]),
            Expr::Apply("*", vec![name("x"), Expr::Number(0.0)]),
            Expr::Apply("if", vec![Expr::Number(1.0), name("x"), name("x")]),
            Expr::Concat([name("w"), name("v")].into(), "d0".into()),
            Expr::Slice(name("x").into(), vec![("d0".into(), Expr::Number(3.0))]),
            Expr::Cellwise(vec![name("x")], name("w").into()),
            Expr::Lambda("tensor(d0[0])".parse().unwrap(), Expr::Number(1.0).into()),
            Expr::Cellwise(vec![name("x")], Expr::Apply("max", vec![name("a"), Expr::Number(1.0)]).into()),
            Expr::Cellwise(vec![name("x")], Expr::Apply("*", vec![Expr::Number(0.0), name("a")]).into()),
            Expr::Cellwise(vec![name("x")], Expr::Apply("/", vec![Expr::Number(0.0), name("a")]).into()),
            name("misspelt"),
        ] {
            assert!(checked(java_only.clone()).is_err(), "{java_only}");
        }
    }

    #[test]
    fn numbers_and_operators_survive_reprinting() {
        let inner = Expr::Apply("%", vec![Expr::Number(-7.0), Expr::Number(f64::from(0.1f32))]);
        let outer = Expr::Apply("*", vec![Expr::Number(f64::INFINITY), inner]);
        assert_eq!(outer.to_string(), "exp(1000) * ((-7) % 0.10000000149011612)");
    }
}
