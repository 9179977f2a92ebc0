use crate::{Error, OrderedType};

impl OrderedType {
    /// Compares this type, that of output `output` of `node`, with the shape that the file records for it.
    /// An unknown size, on either side, agrees with any.
    pub fn verify(&self, node: &str, output: usize, recorded: &[i64]) -> Result<(), Error> {
        if self.rank() != recorded.len() {
            let (actual, recorded) = (self.rank(), recorded.len());
            return Err(Error::RecordedRank { node: node.into(), output, actual, recorded });
        }
        for (axis, (dimension, &size)) in self.dimensions().iter().zip(recorded).enumerate() {
            if let (Some(actual), Ok(recorded)) = (dimension.size(), u64::try_from(size))
                && actual != recorded
            {
                return Err(Error::RecordedSize { node: node.into(), output, axis, actual, recorded });
            }
        }
        Ok(())
    }
}

/// Compares the type of every output of `node` with its `_output_shapes` attribute, and gives each disagreement.
///
/// `recorded` is empty if the attribute is missing, and has `None` for an output of unknown rank. Neither is an error.
///
/// ```
/// use tfport_ordered_type::{OrderedType, verify_outputs};
///
/// let outputs = [OrderedType::from_shape(&[-1, 5])?, OrderedType::from_shape(&[-1, 5])?];
/// let errors = verify_outputs("top_k", &outputs, &[Some(vec![8, 5]), Some(vec![8, 4])]);
/// assert_eq!(errors[0].to_string(), r#"axis 1 of output 1 of "top_k" has size 5, but the file records 4"#);
/// # Ok::<(), tfport_ordered_type::Error>(())
/// ```
pub fn verify_outputs(node: &str, outputs: &[OrderedType], recorded: &[Option<Vec<i64>>]) -> Vec<Error> {
    let pairs = outputs.iter().zip(recorded).enumerate();
    pairs.filter_map(|(output, (actual, shape))| actual.verify(node, output, shape.as_ref()?).err()).collect()
}
