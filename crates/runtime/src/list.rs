//! Tensor lists.

use tfport_tensor::{DType, Sizes, Tensor};

use crate::error::{Result, bail, ensure};
use crate::kernels::{layout, scalar};
use crate::memory::Memory;

#[derive(Clone)]
pub(crate) struct List {
    dtype: DType,
    elements: Vec<Option<Tensor>>,
    /// The shape of the last element that was stored, for those that never were.
    shape: Option<Sizes>,
    /// Bytes of strings, which no block counts.
    text: usize,
}

impl List {
    pub(crate) fn new(dtype: DType) -> Self {
        Self { dtype, elements: Vec::new(), shape: None, text: 0 }
    }

    pub(crate) fn from_rows(memory: &mut Memory, tensor: &Tensor) -> Result<Self> {
        let Some((&rows, shape)) = tensor.shape().split_first() else {
            bail!("a scalar has no rows to make a list of")
        };
        memory.admit(rows, size_of::<Tensor>())?;
        let length: usize = shape.iter().product();
        let elements = (0..rows).map(|row| Some(tensor.window(row * length, shape))).collect();
        Ok(Self { elements, shape: Some(shape.into()), ..Self::new(tensor.dtype()) })
    }

    pub(crate) fn len(&self) -> usize {
        self.elements.len()
    }

    pub(crate) fn resize(&mut self, memory: &mut Memory, length: i64) -> Result<()> {
        let Ok(length) = usize::try_from(length) else { bail!("a list cannot have {length} elements") };
        memory.admit(length, size_of::<Tensor>())?;
        self.elements.resize(length, None);
        Ok(())
    }

    fn position(&self, position: i64) -> Result<usize> {
        ensure!(
            (position as u64) < self.len() as u64,
            "position {position} is outside a list of {} elements",
            self.len()
        );
        Ok(position as usize)
    }

    pub(crate) fn set(&mut self, memory: &mut Memory, position: &Tensor, element: &Tensor, grow: bool) -> Result<()> {
        let position = scalar(position)?;
        if grow && position >= self.len() as i64 {
            self.resize(memory, position.saturating_add(1))?;
        }
        let position = self.position(position)?;
        let text = |tensor: &Tensor| tensor.as_strings().map_or(0, |strings| strings.byte_len());
        self.shape = Some(element.shape().into());
        self.text += text(element);
        if let Some(old) = self.elements[position].replace(element.clone()) {
            self.text = self.text.saturating_sub(text(&old));
            memory.recycle(old);
        }
        memory.admit(self.text, 1)
    }

    /// The shape of an element that was never set. `hint` has -1 for unknown sizes, or is a scalar if it knows nothing.
    fn element_shape(&self, hint: Option<&Tensor>, first: Option<usize>) -> Result<Sizes> {
        if let Some(shape) = &self.shape {
            return Ok(shape.clone());
        }
        let sizes = hint.filter(|hint| hint.rank() == 1).map(Tensor::to_i64s).transpose()?;
        let size = |(axis, &size): (usize, &i64)| usize::try_from(size).ok().or(first.filter(|_| axis == 0));
        match sizes.and_then(|sizes| sizes.iter().enumerate().map(size).collect()) {
            Some(shape) => Ok(shape),
            None => bail!("the list has no element yet, and the shape of its elements is not known"),
        }
    }

    pub(crate) fn get(&self, memory: &mut Memory, position: &Tensor, hint: Option<&Tensor>) -> Result<Tensor> {
        match &self.elements[self.position(scalar(position)?)?] {
            Some(element) => Ok(element.clone()),
            None => layout::zeros(memory, self.dtype, &self.element_shape(hint, None)?),
        }
    }

    /// Joins the elements on a new first axis, or else on their own.
    pub(crate) fn join(&self, memory: &mut Memory, hint: Option<&Tensor>, new_axis: bool) -> Result<Tensor> {
        let shape = self.element_shape(hint, Some(0).filter(|_| !new_axis && self.elements.is_empty()));
        if self.elements.is_empty() {
            let shape = shape?;
            let rest = shape.iter().copied().skip(usize::from(!new_axis));
            return layout::zeros(memory, self.dtype, &[0].into_iter().chain(rest).collect::<Sizes>());
        }
        let unset = self.elements.contains(&None).then(|| layout::zeros(memory, self.dtype, &shape?)).transpose()?;
        let parts: Vec<&Tensor> =
            self.elements.iter().filter_map(|element| element.as_ref().or(unset.as_ref())).collect();
        if new_axis { layout::stack(memory, &parts) } else { layout::concat(memory, &parts, 0) }
    }
}
