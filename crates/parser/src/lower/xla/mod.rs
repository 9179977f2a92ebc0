//! `XlaCallModule`, the one node in which JAX exports a whole function as StableHLO.
//!
//! The [`Interpreter`] walks the module with its calls inlined, and a rule for each op adds primitives. These follow
//! XLA, not TensorFlow's kernels: no index is out of range, and no arithmetic fails.

mod array;
mod combiners;
mod constants;
mod control;
mod custom;
mod elementwise;
mod gather;
mod idioms;
mod indices;
mod integers;
mod interpreter;
mod layout;
mod loops;
mod products;
mod reductions;
mod scatter;
mod sizes;
mod slices;
mod sorting;
mod windows;

use std::ops::RangeInclusive;

use interpreter::{Interpreter, Item};
use tfport_ir::{Diagnostic, Result, Value, bail, ensure};
use tfport_stablehlo::{Module, Type};
use tfport_tensor::DType;

use super::checks::require_equal;
use super::{Lowering, Ops, Outputs};

pub(super) const OPS: Ops = &[("XlaCallModule", call_module), ("XlaSharding", sharding)];

/// The versions of the node, which say how the module is called. Earlier ones promised no stable format.
const VERSIONS: RangeInclusive<i64> = 5..=10;
/// From this version on, a module checks the sizes of its inputs itself.
const FIRST_WITH_ASSERTIONS: i64 = 7;

fn sharding(cx: &mut Lowering<'_>) -> Result<Outputs> {
    cx.ignore(&["sharding", "unspecified_dims"]);
    Ok(cx.input(0)?.into())
}

fn call_module(cx: &mut Lowering<'_>) -> Result<Outputs> {
    // A module that calls one of the listed functions is refused at that call.
    cx.ignore(&["Sout", "function_list", "has_token_input_output", "use_shardy_partitioner"]);
    let version: i64 = cx.attr("version")?;
    if !VERSIONS.contains(&version) {
        let (first, last) = VERSIONS.into_inner();
        return Err(Diagnostic::new(format_args!(
            "version {version} of XlaCallModule is not supported: the versions that are read are {first} to {last}"
        ))
        .with_help("export the model with a JAX that writes one of those, or use a later tfport"));
    }
    let module = Module::read(cx.attr("module")?)?;
    let disabled: Vec<&str> = cx.attr_or("disabled_checks", Vec::new())?;
    let has_assertions = version >= FIRST_WITH_ASSERTIONS && !disabled.contains(&"shape_assertions");
    let expected: Vec<DType> = cx.attr("Tout")?;
    let operands = operands(cx, &module)?;
    let results = Interpreter::new(cx, &module, has_assertions).call_main(&operands)?;
    let fits = results.iter().map(|&result| cx.dtype(result)).eq(expected);
    ensure!(fits, "the module's results are not of the types that the node states");
    Ok(results.into())
}

/// A value for each argument of `main` that is no token.
fn operands(cx: &mut Lowering<'_>, module: &Module) -> Result<Vec<Value>> {
    let arguments = module.function("main")?.arguments.iter().map(|argument| &argument.ty);
    let types: Vec<&Type> = arguments.filter(|ty| !matches!(ty, Type::Token)).collect();
    let mut given = cx.all_inputs()?;
    // A module for several platforms is first told which it is on. One that is not for the CPU runs as on its first.
    let platforms: Vec<&str> = cx.attr_or("platforms", Vec::new())?;
    if let (2.., Some(Type::Tensor(ty))) = (platforms.len(), types.first()) {
        let index = platforms.iter().position(|&platform| platform == "CPU").unwrap_or(0);
        given.insert(0, cx.scalar(ty.dtype, index as f64)?);
    }
    ensure!(given.len() == types.len(), "the module takes {} operands, not {}", types.len(), given.len());
    given.into_iter().zip(types).map(|(operand, ty)| as_declared(cx, operand, ty)).collect()
}

fn as_declared(cx: &mut Lowering<'_>, operand: Value, declared: &Type) -> Result<Value> {
    let declared = match declared {
        Type::Tensor(ty) => ty,
        Type::Unsupported(what) => bail!("the module takes {what}, which are not supported"),
        _ => bail!("the module takes something other than a tensor"),
    };
    ensure!(cx.dtype(operand) == declared.dtype, "the module takes {}, not {}", declared.dtype, cx.ty(operand));
    let operand = cx.with_rank(operand, declared.sizes.len())?;
    let mut sizes = cx.sizes(operand)?;
    for (size, stated) in sizes.iter_mut().zip(&declared.sizes) {
        let Some(stated) = *stated else { continue };
        let stated = cx.int(stated as i64);
        require_equal(cx, *size, stated, "an operand does not have the shape that the module was exported for")?;
        *size = stated;
    }
    cx.reshape_from(operand, &sizes)
}

impl Interpreter<'_> {
    fn call_main(&mut self, operands: &[Value]) -> Result<Vec<Value>> {
        let module = self.module;
        let main = module.function("main")?;
        for &operand in operands {
            self.remember_sizes(operand)?;
        }
        let arguments: Vec<Item> = self.with_tokens(&main.arguments, operands)?;
        let results = self.run(main, arguments)?;
        self.without_tokens(&results)
    }
}
