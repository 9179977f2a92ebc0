use std::hash::{Hash, Hasher};

use crate::{CellType, Dimension, Error};

/// A tensor type whose dimensions are in TensorFlow's axis order.
///
/// Two types are equal when they have the same dimensions in the same order. The cell type takes no part, since it
/// does not change the layout.
///
/// ```
/// use tfport_ordered_type::{CellType, OrderedType};
///
/// let images = OrderedType::from_shape(&[-1, 784])?.with_cell_type(CellType::Float);
/// assert_eq!(images.to_string(), "tensor<float>(d0[],d1[784])");
/// assert_eq!(images.rename(&[("d0", "x")])?.sorted().to_string(), "tensor<float>(d1[784],x[])");
/// # Ok::<(), tfport_ordered_type::Error>(())
/// ```
#[derive(Debug, Clone, Default)]
pub struct OrderedType {
    cell_type: CellType,
    dimensions: Vec<Dimension>,
    /// For each axis, its position in the sorted order.
    positions: Vec<usize>,
}

impl OrderedType {
    /// A type of double cells with these dimensions, whose names must be legal and distinct.
    pub fn new(dimensions: impl IntoIterator<Item = Dimension>) -> Result<Self, Error> {
        let dimensions: Vec<_> = dimensions.into_iter().collect();
        if let Some(bad) = dimensions.iter().find(|dimension| !is_name(dimension.name())) {
            return Err(Error::BadName(bad.name().into()));
        }
        let mut axes: Vec<_> = (0..dimensions.len()).collect();
        axes.sort_by_key(|&axis| dimensions[axis].name());
        if let Some(pair) = axes.windows(2).find(|pair| dimensions[pair[0]].name() == dimensions[pair[1]].name()) {
            return Err(Error::RepeatedName(dimensions[pair[0]].name().into()));
        }
        Ok(Self { cell_type: CellType::Double, positions: inverse(&axes), dimensions })
    }

    /// Names the axes of a TensorFlow shape `d0`, `d1` and so on. Size -1 gives a dimension without a size.
    pub fn from_shape(shape: &[i64]) -> Result<Self, Error> {
        Self::from_shape_with_prefix(shape, "d")
    }

    /// Like [`OrderedType::from_shape`], with another prefix than `d`.
    pub fn from_shape_with_prefix(shape: &[i64], prefix: &str) -> Result<Self, Error> {
        let dimension = |(axis, &size): (usize, &i64)| {
            let name = format!("{prefix}{axis}");
            Ok(match known_size(axis, size)? {
                Some(size) => Dimension::indexed(name, size),
                None => Dimension::unbound(name),
            })
        };
        Self::new(shape.iter().enumerate().map(dimension).collect::<Result<Vec<_>, Error>>()?)
    }

    /// Names the axes of `shape` by hand. An axis with a size needs an indexed dimension of that size, and an axis of
    /// size -1 needs a dimension without one.
    ///
    /// ```
    /// use tfport_ordered_type::{Dimension, OrderedType};
    ///
    /// let dimensions = || [Dimension::unbound("batch"), Dimension::indexed("x", 3)];
    /// assert!(OrderedType::for_shape(&[-1, 3], dimensions()).is_ok());
    /// assert!(OrderedType::for_shape(&[-1, 4], dimensions()).is_err());
    /// ```
    pub fn for_shape(shape: &[i64], dimensions: impl IntoIterator<Item = Dimension>) -> Result<Self, Error> {
        let made = Self::new(dimensions)?;
        if made.rank() != shape.len() {
            return Err(Error::WrongRank { dimensions: made.rank(), axes: shape.len() });
        }
        for (axis, (dimension, &size)) in made.dimensions.iter().zip(shape).enumerate() {
            if dimension.is_mapped() || dimension.size() != known_size(axis, size)? {
                return Err(Error::WrongDimension { dimension: dimension.to_string(), axis, size });
            }
        }
        Ok(made)
    }

    /// The same dimensions with another cell type.
    #[must_use]
    pub fn with_cell_type(self, cell_type: CellType) -> Self {
        Self { cell_type, ..self }
    }

    /// The type of the cells.
    pub fn cell_type(&self) -> CellType {
        self.cell_type
    }

    /// The dimensions in TensorFlow's order.
    pub fn dimensions(&self) -> &[Dimension] {
        &self.dimensions
    }

    /// The dimension of that name.
    pub fn dimension(&self, name: &str) -> Option<&Dimension> {
        self.dimensions.iter().find(|dimension| dimension.name() == name)
    }

    /// The number of dimensions.
    pub fn rank(&self) -> usize {
        self.dimensions.len()
    }

    /// For each axis, its position in Vespa's sorted order.
    pub fn dimension_map(&self) -> &[usize] {
        &self.positions
    }

    /// The same dimensions in Vespa's order.
    #[must_use]
    pub fn sorted(&self) -> Self {
        let dimensions = self.sorted_axes().into_iter().map(|axis| self.dimensions[axis].clone()).collect();
        Self { cell_type: self.cell_type, dimensions, positions: (0..self.rank()).collect() }
    }

    /// Replaces names, all at once, by `(old, new)` pairs. A name without a pair stays; a clash is an error.
    pub fn rename(&self, pairs: &[(&str, &str)]) -> Result<Self, Error> {
        let renamed = self.dimensions.iter().map(|dimension| {
            let pair = pairs.iter().find(|(old, _)| *old == dimension.name());
            dimension.with_name(pair.map_or(dimension.name(), |(_, new)| new))
        });
        Ok(Self::new(renamed)?.with_cell_type(self.cell_type))
    }

    /// For each position in the sorted order, its axis.
    pub(crate) fn sorted_axes(&self) -> Vec<usize> {
        inverse(&self.positions)
    }
}

impl PartialEq for OrderedType {
    fn eq(&self, other: &Self) -> bool {
        self.dimensions == other.dimensions
    }
}

impl Eq for OrderedType {}

impl Hash for OrderedType {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.dimensions.hash(state);
    }
}

fn is_name(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit()) && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

fn known_size(axis: usize, size: i64) -> Result<Option<u64>, Error> {
    if size < -1 { Err(Error::BadSize { axis, size }) } else { Ok(u64::try_from(size).ok()) }
}

fn inverse(permutation: &[usize]) -> Vec<usize> {
    let mut inverse = vec![0; permutation.len()];
    permutation.iter().enumerate().for_each(|(from, &to)| inverse[to] = from);
    inverse
}
