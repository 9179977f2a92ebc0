//! Checks what a module grows to when its calls are inlined, before anyone spends the time on that.

use rustc_hash::FxHashMap;
use tfport_ir::Result;

use crate::{MAX_NESTING, MAX_OPERATIONS, Module, Region, too_deep, too_large};

pub(crate) fn check(module: &Module) -> Result<()> {
    inlined_size(module, module.function("main")?, 0, &mut FxHashMap::default()).map(drop)
}

fn inlined_size<'a>(
    module: &'a Module,
    region: &'a Region,
    depth: usize,
    sizes: &mut FxHashMap<&'a str, usize>,
) -> Result<usize> {
    if depth > MAX_NESTING {
        return Err(too_deep());
    }
    let mut total = 0;
    for operation in &region.operations {
        total += 1;
        for inner in &operation.regions {
            total += inlined_size(module, inner, depth + 1, sizes)?;
        }
        for callee in operation.callees() {
            if !sizes.contains_key(callee) {
                let size = inlined_size(module, module.function(callee)?, depth + 1, sizes)?;
                sizes.insert(callee, size);
            }
            total += 1 + sizes[callee];
        }
        if total > MAX_OPERATIONS {
            return Err(too_large());
        }
    }
    Ok(total)
}
