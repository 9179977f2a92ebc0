//! Moving cells between TensorFlow's layout and Vespa's.

use std::borrow::Cow;

use crate::{Error, OrderedType};

/// The side of the square of cells that is transposed at a time. Its source lines stay in the first-level cache.
const TILE: usize = 32;
/// About how many cells a stream holds at a time.
const BAND_CELLS: usize = 1 << 18;

impl OrderedType {
    /// The number of cells; 1 for a scalar.
    pub fn cell_count(&self) -> Result<u64, Error> {
        product(&self.sizes()?)
    }

    /// Where the cell at flat TensorFlow index `index` lies in Vespa's layout.
    ///
    /// ```
    /// let matrix: tfport_ordered_type::OrderedType = "tensor(b[2],a[3])".parse()?;
    /// assert_eq!(matrix.to_vespa_index(1)?, 2);
    /// assert_eq!(matrix.to_tensorflow_index(2)?, 1);
    /// # Ok::<(), tfport_ordered_type::Error>(())
    /// ```
    pub fn to_vespa_index(&self, index: u64) -> Result<u64, Error> {
        move_index(index, &self.sizes()?, &self.sorted_axes())
    }

    /// The inverse of [`OrderedType::to_vespa_index`].
    pub fn to_tensorflow_index(&self, index: u64) -> Result<u64, Error> {
        move_index(index, &self.sorted().sizes()?, self.dimension_map())
    }

    /// Cells in TensorFlow's order, rearranged into Vespa's. They are borrowed where the orders agree.
    pub fn remap<'a, T: Copy>(&self, cells: &'a [T]) -> Result<Cow<'a, [T]>, Error> {
        let Some(walk) = self.walk(cells.len())? else { return Ok(Cow::Borrowed(cells)) };
        let mut remapped = cells.to_vec();
        walk.fill(cells, 0, &mut remapped);
        Ok(Cow::Owned(remapped))
    }

    /// Like [`OrderedType::remap`], but the result comes in pieces of bounded size, each made when it is asked for.
    ///
    /// ```
    /// let matrix: tfport_ordered_type::OrderedType = "tensor(b[2],a[2])".parse()?;
    /// let pieces: Vec<_> = matrix.remap_in_pieces(&[1, 2, 3, 4])?.collect();
    /// assert_eq!(pieces.concat(), [1, 3, 2, 4]);
    /// # Ok::<(), tfport_ordered_type::Error>(())
    /// ```
    pub fn remap_in_pieces<'a, T: Copy>(
        &self,
        cells: &'a [T],
    ) -> Result<impl Iterator<Item = Cow<'a, [T]>> + use<'a, T>, Error> {
        let walk = self.walk(cells.len())?;
        Ok(cells.chunks(BAND_CELLS).enumerate().map(move |(number, band)| match &walk {
            None => Cow::Borrowed(band),
            Some(walk) => {
                let mut piece = band.to_vec();
                walk.fill(cells, number * BAND_CELLS, &mut piece);
                Cow::Owned(piece)
            }
        }))
    }

    fn sizes(&self) -> Result<Vec<u64>, Error> {
        self.dimensions().iter().map(|d| d.size().ok_or_else(|| Error::UnknownSize(d.name().into()))).collect()
    }

    /// How to visit a buffer of `length` cells in Vespa's order, unless that is the order it has.
    fn walk(&self, length: usize) -> Result<Option<Walk>, Error> {
        let (sizes, cells) = (self.sizes()?, self.cell_count()?);
        if u64::try_from(length) != Ok(cells) {
            return Err(Error::WrongLength { length, cells });
        }
        if cells == 0 {
            return Ok(None);
        }
        let mut steps: Vec<Step> = Vec::new();
        for axis in self.sorted_axes().into_iter().filter(|&axis| sizes[axis] > 1) {
            // Each is a factor of `length`, so it fits.
            let step = Step { size: sizes[axis] as usize, stride: sizes[axis + 1..].iter().product::<u64>() as usize };
            match steps.last_mut() {
                Some(last) if last.stride == step.size * step.stride => {
                    *last = Step { size: last.size * step.size, ..step }
                }
                _ => steps.push(step),
            }
        }
        Ok(steps.pop().filter(|_| !steps.is_empty()).map(|inner| Walk { outer: steps, inner }))
    }
}

fn product(sizes: &[u64]) -> Result<u64, Error> {
    if sizes.contains(&0) {
        return Ok(0);
    }
    sizes.iter().try_fold(1u64, |count, &size| count.checked_mul(size)).ok_or(Error::TooLarge)
}

/// The flat index of a cell once the axes of `sizes` are taken in `order`.
fn move_index(index: u64, sizes: &[u64], order: &[usize]) -> Result<u64, Error> {
    let cells = product(sizes)?;
    if index >= cells {
        return Err(Error::IndexOutOfRange { index, cells });
    }
    let (mut coordinates, mut rest) = (sizes.to_vec(), index);
    for coordinate in coordinates.iter_mut().rev() {
        (*coordinate, rest) = (rest % *coordinate, rest / *coordinate);
    }
    Ok(order.iter().fold(0, |moved, &axis| moved * sizes[axis] + coordinates[axis]))
}

#[derive(Clone, Copy)]
struct Step {
    size: usize,
    /// In the source.
    stride: usize,
}

/// The result as rows: `outer` counts them, and `inner` runs along one.
struct Walk {
    outer: Vec<Step>,
    inner: Step,
}

impl Walk {
    fn row_start(&self, mut row: usize) -> usize {
        let mut start = 0;
        for step in self.outer.iter().rev() {
            (start, row) = (start + row % step.size * step.stride, row / step.size);
        }
        start
    }

    /// Writes the result's cells from position `first` on, until `out` is full.
    fn fill<T: Copy>(&self, cells: &[T], first: usize, out: &mut [T]) {
        let Step { size: width, stride } = self.inner;
        let end = first + out.len();
        let rows = first / width..end.div_ceil(width);
        for top in rows.clone().step_by(TILE) {
            let starts: Vec<_> = (top..rows.end.min(top + TILE)).map(|row| (row, self.row_start(row))).collect();
            let columns = if rows.len() == 1 { first % width..end - top * width } else { 0..width };
            for left in columns.step_by(TILE) {
                for &(row, start) in &starts {
                    let row_first = row * width;
                    for at in first.max(row_first + left)..end.min(row_first + width.min(left + TILE)) {
                        out[at - first] = cells[start + (at - row_first) * stride];
                    }
                }
            }
        }
    }
}
