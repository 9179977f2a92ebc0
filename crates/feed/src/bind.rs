//! Matching a feed to a model's inputs. Every run comes through here, so a feed that fits costs no copy.

use itertools::Itertools;
use tfport_ir::{Diagnostic, Port, Result, bail, ensure};
use tfport_tensor::Tensor;

use crate::Feed;
use crate::feed::{Entry, UNNAMED};

impl Feed {
    /// The value of each port, of its type and shape. Names in `optional` may be absent, which gives `None`, and may
    /// be present without being a port.
    #[doc(hidden)]
    pub fn bind(&self, ports: &[Port], optional: &[String]) -> Result<Vec<Option<Tensor>>> {
        let is_optional = |name: &str| optional.iter().any(|known| same_tensor(known, name));
        let mut tensors: Vec<Option<Tensor>> = vec![None; ports.len()];
        let mut problems = Vec::new();
        for (position, (name, entry)) in self.entries.iter().enumerate() {
            match self.port_of(position, ports, &is_optional) {
                Some(index) if tensors[index].is_some() => bail!("the feed gives input `{}` twice", ports[index].name),
                Some(index) => tensors[index] = Some(fit(entry, &ports[index])?),
                None if is_optional(name) => {}
                None if name == UNNAMED => problems.push("the feed does not name its inputs".into()),
                None => problems.push(format!("the model has no input `{name}`")),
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

    fn port_of(&self, position: usize, ports: &[Port], is_optional: &dyn Fn(&str) -> bool) -> Option<usize> {
        let name = self.entries[position].0.as_str();
        if ports.get(position).is_some_and(|port| port.name == name) {
            return Some(position);
        }
        // These are also the words with which a TF Serving request brings the value of a model's only input.
        let is_unnamed = name == UNNAMED || self.entries.len() == 1 && matches!(name, "inputs" | "instances");
        let exact = ports.iter().position(|port| port.name == name);
        exact.or_else(|| ports.iter().position(|port| same_tensor(&port.name, name))).or_else(|| match ports {
            _ if !is_unnamed => None,
            [_] => Some(0),
            _ => ports.iter().positions(|port| !is_optional(&port.name)).exactly_one().ok(),
        })
    }
}

fn same_tensor(a: &str, b: &str) -> bool {
    a.strip_suffix(":0").unwrap_or(a) == b.strip_suffix(":0").unwrap_or(b)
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
    let mut seen: Vec<(&str, usize, &str)> = Vec::new();
    for (port, tensor) in ports.iter().zip(tensors) {
        let (Some(dims), Some(tensor)) = (&port.shape, tensor) else { continue };
        for (symbol, &size) in dims.iter().zip(tensor.shape()).filter_map(|(dim, size)| Some((dim.name()?, size))) {
            match seen.iter().find(|(known, ..)| *known == symbol) {
                Some(&(_, first, other)) => {
                    let name = &port.name;
                    ensure!(
                        first == size,
                        "size `{symbol}` is {first} in input `{other}`, but {size} in input `{name}`"
                    );
                }
                None => seen.push((symbol, size, &port.name)),
            }
        }
    }
    Ok(())
}
