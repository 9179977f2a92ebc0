//! Matching a feed to a model's inputs. Every run comes through here, so a feed that fits costs no copy.

use std::cell::LazyCell;
use std::collections::{HashMap, HashSet};

use itertools::Itertools;
use rustc_hash::FxHashMap;
use tfport_ir::{Diagnostic, Port, Result, bail, ensure};
use tfport_tensor::Tensor;

use crate::Feed;
use crate::feed::{Entry, UNNAMED};

impl Feed {
    /// The value of each port, of its type and shape. Names in `optional` may be absent, which gives `None`, and may
    /// be present without being a port.
    #[doc(hidden)]
    pub fn bind(&self, ports: &[Port], optional: &[String]) -> Result<Vec<Option<Tensor>>> {
        self.check_parts_are_batches()?;
        // A feed that has every input, in order, needs no index.
        let optional = LazyCell::new(|| optional.iter().map(|name| bare(name)).collect::<HashSet<_>>());
        let is_optional = |name: &str| optional.contains(bare(name));
        let positions = LazyCell::new(|| positions(ports));
        let position_of = |name: &str| positions.get(name).or_else(|| positions.get(bare(name))).copied();
        let mut tensors: Vec<Option<Tensor>> = vec![None; ports.len()];
        let mut problems = Vec::new();
        for (position, (name, entry)) in self.entries.iter().enumerate() {
            let in_order = ports.get(position).is_some_and(|port| port.name == *name).then_some(position);
            match in_order.or_else(|| position_of(name)).or_else(|| self.only_port(name, ports, &is_optional)) {
                Some(index) if tensors[index].is_some() => bail!("the feed gives input `{}` twice", ports[index].name),
                Some(index) => tensors[index] = Some(fit(entry, &ports[index])?),
                None if is_optional(name) => {}
                None if name == UNNAMED => problems.push("the feed does not name its inputs".into()),
                None => match feature_parts(name, entry, ports, &position_of)? {
                    Some(parts) => parts.into_iter().for_each(|(index, part)| tensors[index] = Some(part)),
                    None => problems.push(format!("the model has no input `{name}`")),
                },
            }
        }
        let missing = ports.iter().zip(&tensors).filter(|(port, tensor)| tensor.is_none() && !is_optional(&port.name));
        problems.extend(missing.map(|(port, _)| format!("the feed lacks input `{}`", port.name)));
        if !problems.is_empty() {
            let expected = if ports.is_empty() { "none".into() } else { ports.iter().join("; ") };
            return Err(Diagnostic::new(problems.join("; ")).with_help(format_args!("the inputs are {expected}")));
        }
        check_shared_sizes(ports, &tensors)?;
        Ok(tensors)
    }

    /// The port of a value that names none.
    fn only_port(&self, name: &str, ports: &[Port], is_optional: &dyn Fn(&str) -> bool) -> Option<usize> {
        // These are also the words with which a TF Serving request brings the value of a model's only input.
        let is_unnamed = name == UNNAMED || self.entries.len() == 1 && matches!(name, "inputs" | "instances");
        match ports {
            _ if !is_unnamed => None,
            [_] => Some(0),
            _ => ports.iter().positions(|port| !is_optional(&port.name)).exactly_one().ok(),
        }
    }
}

/// `x` and `x:0` are the same tensor.
pub fn bare(name: &str) -> &str {
    name.strip_suffix(":0").unwrap_or(name)
}

/// Each port by its name, and by its bare name unless that is another's.
fn positions(ports: &[Port]) -> HashMap<&str, usize> {
    let exact = || ports.iter().map(|port| port.name.as_str()).zip(0..);
    exact().map(|(name, position)| (bare(name), position)).chain(exact()).collect()
}

/// If the model has a ragged or sparse feature `name`, its inputs, from a list for each example.
fn feature_parts(
    name: &str,
    entry: &Entry,
    ports: &[Port],
    position_of: &dyn Fn(&str) -> Option<usize>,
) -> Result<Option<Vec<(usize, Tensor)>>> {
    let part = |suffix: &str| position_of(&format!("{name}/{suffix}"));
    let Some(values) = part("values") else { return Ok(None) };
    let parts = || {
        let lists = entry.column(ports[values].dtype)?;
        let [indices, shape] = lists.sparse(2)?;
        let splits = Tensor::vector(lists.splits());
        let all =
            [("values", lists.values().clone()), ("row_splits", splits), ("indices", indices), ("dense_shape", shape)];
        let wanted = all.into_iter().filter_map(|(suffix, tensor)| Some((part(suffix)?, tensor)));
        wanted.map(|(index, tensor)| Ok((index, fit(&Entry::Typed(tensor), &ports[index])?))).collect::<Result<_>>()
    };
    parts().map(Some).map_err(|error| error.context(format_args!("feature `{name}`")))
}

fn fit(entry: &Entry, port: &Port) -> Result<Tensor> {
    let expected = |error: Diagnostic| {
        let shape = tfport_ir::describe_shape(port.shape.as_deref());
        error.context(format_args!("input `{}` must be {}{shape}", port.name, port.dtype))
    };
    let tensor = entry.tensor(port.dtype, port.shape.as_deref()).map_err(expected)?;
    let fits = port.shape.as_ref().is_none_or(|dims| {
        dims.len() == tensor.rank() && dims.iter().zip(tensor.shape()).all(|(d, &n)| d.size().is_none_or(|m| m == n))
    });
    if fits {
        Ok(tensor)
    } else {
        Err(expected(Diagnostic::new(format_args!("the feed has shape {:?}", tensor.shape()))))
    }
}

fn check_shared_sizes(ports: &[Port], tensors: &[Option<Tensor>]) -> Result<()> {
    let sized =
        ports.iter().zip(tensors).filter_map(|(port, tensor)| Some((port, port.shape.as_ref()?, tensor.as_ref()?)));
    let mut seen = FxHashMap::default();
    for (port, dims, tensor) in sized {
        for (symbol, &size) in dims.iter().zip(tensor.shape()).filter_map(|(dim, size)| Some((dim.name()?, size))) {
            let name = &port.name;
            let (first, other) = *seen.entry(symbol).or_insert((size, name));
            ensure!(first == size, "size `{symbol}` is {first} in input `{other}`, but {size} in input `{name}`");
        }
    }
    Ok(())
}
