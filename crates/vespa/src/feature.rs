//! The forms in which a tensor reaches Vespa, and one example's value in each.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use tfport_ir::{Diagnostic, Result, ensure};
use tfport_ordered_type::{CellType, OrderedType};
use tfport_tensor::{DType, Tensor};

use crate::label::{label, quoted};
use crate::step::Step;

/// What the cells of a feature say about a tensor.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Form {
    /// Each element's value.
    Numbers,
    /// A 1 for each element, at that element as a label.
    Labels,
    /// For each distinct element as a label, how often it occurs.
    Bag,
    /// The number of each position on this axis.
    Positions(usize),
}

/// How a tensor of one example becomes the value of a Vespa feature.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Encoding {
    /// What the cells say.
    pub form: Form,
    /// Vespa's type.
    #[serde(rename = "type")]
    pub vespa_type: String,
    /// The dimension of each of TensorFlow's axes; `None` where it is dropped. A mapped one has the labels 0, 1, 2….
    pub dimensions: Vec<Option<String>>,
    /// The dimension whose labels are the elements.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub labels: Option<String>,
    /// The least and the greatest integer with which the profile's arithmetic is exact.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub limits: Option<[i64; 2]>,
    /// What is done to each element, in turn, before it becomes a label.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub steps: Vec<Step>,
    /// Whether a tensor of zeros starts with -0, by which the profile tells it from a field that is unset.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub marks_zeros: bool,
}

/// An [`Encoding`] that is ready for many examples.
pub struct Encoder {
    encoding: Encoding,
    /// In the order of the encoding's dimensions, then that of the labels.
    ty: OrderedType,
}

impl Encoding {
    /// Fails if the parts of the encoding do not agree.
    pub fn encoder(&self) -> Result<Encoder> {
        let stated: OrderedType = self.vespa_type.parse().map_err(Diagnostic::new)?;
        let names = self.dimensions.iter().flatten().chain(&self.labels);
        let dimensions: Option<Vec<_>> = names.map(|name| stated.dimension(name).cloned()).collect();
        let ty =
            dimensions.and_then(|dimensions| OrderedType::new(dimensions).ok()).filter(|ty| ty.rank() == stated.rank());
        let ty = ty.ok_or_else(|| Diagnostic::new(format_args!("the dimensions are not those of {stated}")))?;
        Ok(Encoder { encoding: self.clone(), ty: ty.with_cell_type(stated.cell_type()) })
    }
}

/// Labels, or indices as text, in the order of a type's dimensions; and the cell's value.
type Cell = (Vec<String>, f64);

impl Encoder {
    fn is_dense(&self) -> bool {
        self.ty.dimensions().iter().all(|dimension| !dimension.is_mapped())
    }

    fn dense(&self, example: &Tensor) -> Result<Vec<f64>> {
        let mut cells = self.ty.remap(&example.to_f64s()?).map_err(Diagnostic::new)?.into_owned();
        if self.looks_unset(cells.iter().copied()) {
            cells[0] = -0.0;
        }
        Ok(cells)
    }

    /// The profile goes by the sum of squares, in floats, and by the first cell.
    fn looks_unset(&self, mut cells: impl Iterator<Item = f64>) -> bool {
        self.encoding.marks_zeros && cells.next() == Some(0.0) && cells.all(|cell| cell.abs() < 1e-18)
    }

    /// The example as the feature holds it.
    fn prepared(&self, example: &Tensor) -> Result<Tensor> {
        self.check_limits(example)?;
        if self.ty.cell_type() == CellType::BFloat16 {
            // Vespa would cut the lower half of a float off, and not round it.
            let rounded = Tensor::from_f64s(DType::BF16, example.shape(), &example.to_f64s()?)?;
            return Ok(Tensor::from_f64s(DType::F32, example.shape(), &rounded.to_f64s()?)?);
        }
        self.encoding.steps.iter().try_fold(example.clone(), |x, step| step.apply(&x))
    }

    fn check_limits(&self, example: &Tensor) -> Result<()> {
        let Some([low, high]) = self.encoding.limits else { return Ok(()) };
        let Some(at) = example.to_f64s()?.iter().position(|&number| number < low as f64 || number > high as f64) else {
            return Ok(());
        };
        let number = example.describe_element(at);
        Err(Diagnostic::new(format_args!("Vespa computes exactly with this input from {low} to {high}, not {number}"))
            .with_help("reduce the input to that range before the model sees it, or convert to ONNX"))
    }

    fn cells(&self, example: &Tensor) -> Result<Vec<Cell>> {
        let (shape, Encoding { form, dimensions, .. }) = (example.shape(), &self.encoding);
        ensure!(shape.len() == dimensions.len(), "a tensor of shape {shape:?} does not fit {}", self.ty);
        let address = |element: usize| {
            let axes = dimensions.iter().positions(Option::is_some);
            axes.map(move |axis| (element / shape[axis + 1..].iter().product::<usize>() % shape[axis]).to_string())
        };
        let elements = 0..example.len();
        Ok(match *form {
            Form::Numbers => elements.map(|element| address(element).collect()).zip(example.to_f64s()?).collect(),
            Form::Labels => elements.map(|e| (address(e).chain([label(example, e)]).collect(), 1.0)).collect(),
            Form::Bag => {
                let mut counts = BTreeMap::new();
                elements.for_each(|element| *counts.entry(vec![label(example, element)]).or_default() += 1.0);
                counts.into_iter().collect()
            }
            Form::Positions(axis) => {
                (0..shape.get(axis).copied().unwrap_or(0)).map(|at| (vec![at.to_string()], at as f64)).collect()
            }
        })
    }

    /// The value in Vespa's literal form, as a query takes it.
    pub fn literal(&self, example: &Tensor) -> Result<String> {
        let example = &self.prepared(example)?;
        if self.is_dense() {
            let cells = self.dense(example)?.into_iter().map(literal_number).join(",");
            return Ok(if self.ty.rank() == 0 { cells } else { format!("{}:[{cells}]", self.ty.sorted()) });
        }
        let cells = self.cells(example)?.into_iter().map(|(address, value)| {
            let parts = self.ty.dimensions().iter().zip(address).map(|(dimension, label)| {
                format!("{}:{}", dimension.name(), if dimension.is_mapped() { quoted(&label) } else { label })
            });
            format!("{{{}}}:{}", parts.format(","), literal_number(value))
        });
        Ok(format!("{}:{{{}}}", self.ty.sorted(), cells.format(",")))
    }

    /// The cells of a dense value, in Vespa's order.
    pub fn numbers(&self, example: &Tensor) -> Result<Vec<f64>> {
        ensure!(self.is_dense(), "{} is not dense", self.ty);
        self.dense(&self.prepared(example)?)
    }

    /// Appends the value as JSON, as a document's field takes it. One label stands for itself.
    pub fn write_field(&self, example: &Tensor, out: &mut Vec<u8>) -> Result<()> {
        let example = &self.prepared(example)?;
        let is_plain = self.encoding.form != Form::Bag && self.encoding.dimensions.iter().all(Option::is_none);
        if is_plain && !example.dtype().is_float() && example.len() == 1 {
            let text = label(example, 0);
            if example.as_strings().is_ok() {
                return json(&text, out);
            }
            out.extend(text.bytes());
            return Ok(());
        }
        // A number that is unset reads as NaN.
        if is_plain && self.dense(example)?.iter().all(|cell| cell.is_nan()) {
            return json(&(), out);
        }
        if example.dtype().is_float() && !example.to_f64s()?.iter().all(|cell| cell.is_finite()) {
            tfport_ir::bail!("a value is NaN or infinite, which a document cannot hold");
        }
        if is_plain {
            return json(&self.dense(example)?.first(), out);
        }
        if !self.is_dense() {
            let cells = self.cells(example)?.into_iter().map(|(labels, value)| {
                let address: BTreeMap<_, _> = self.ty.dimensions().iter().map(|d| d.name()).zip(labels).collect();
                serde_json::json!({"address": address, "value": value})
            });
            return json(&serde_json::json!({"cells": cells.collect_vec()}), out);
        }
        out.extend(b"{\"values\":");
        match example.as_slice::<f32>() {
            Ok(cells) if !self.looks_unset(cells.iter().map(|&cell| cell.into())) => {
                json(&self.ty.remap(cells).map_err(Diagnostic::new)?, out)?;
            }
            _ => json(&self.dense(example)?, out)?,
        }
        out.push(b'}');
        Ok(())
    }
}

fn json(value: &impl Serialize, out: &mut Vec<u8>) -> Result<()> {
    serde_json::to_writer(out, value).map_err(Diagnostic::new)
}

/// The exact double, since a scalar is one whatever TensorFlow's type was.
fn literal_number(value: f64) -> String {
    format!("{value:?}").replace("inf", "Infinity")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn vector(limits: Option<[i64; 2]>, marks_zeros: bool) -> Encoder {
        let dimensions = vec![Some("d0".into())];
        let vespa_type = "tensor(d0[2])".into();
        Encoding { form: Form::Numbers, vespa_type, dimensions, labels: None, limits, steps: Vec::new(), marks_zeros }
            .encoder()
            .unwrap()
    }

    #[test]
    fn a_stored_vector_of_zeros_differs_from_an_unset_one() {
        let field = |cells: [f32; 2]| {
            let mut text = Vec::new();
            vector(None, true).write_field(&Tensor::vector(cells.into()), &mut text).unwrap();
            String::from_utf8(text).unwrap()
        };
        assert_eq!(field([0.0, 0.0]), "{\"values\":[-0.0,0.0]}");
        assert_eq!(field([0.0, 1.0]), "{\"values\":[0.0,1.0]}");
    }

    #[test]
    fn an_integer_past_its_limit_is_refused() {
        let encoder = vector(Some([-4, 3]), false);
        assert!(encoder.literal(&Tensor::vector(vec![-4i64, 3])).is_ok());
        assert!(encoder.literal(&Tensor::vector(vec![0i64, 4])).unwrap_err().message().contains("not 4"));
    }
}
