//! The right-hand side of a product, laid out as the tiles read it.

use tfport_tensor::Block;

use crate::simd::Level;

/// A strided view of a matrix.
#[derive(Debug, Clone, Copy)]
pub struct Matrix<'a> {
    /// Starts at the first element.
    pub data: &'a [f32],
    /// Rows and columns.
    pub shape: [usize; 2],
    /// The distance between rows, and between columns.
    pub strides: [usize; 2],
}

impl<'a> Matrix<'a> {
    /// A matrix of `shape`, stored by rows, or by columns if `transposed`.
    pub fn dense(data: &'a [f32], shape: [usize; 2], transposed: bool) -> Self {
        Self { data, shape, strides: if transposed { [1, shape[0]] } else { [shape[1], 1] } }
    }
}

/// Panels of one register's worth of columns, each stored row after row and padded with zeros.
pub struct PackedMatrix {
    pub(crate) level: Level,
    pub(crate) depth: usize,
    pub(crate) columns: usize,
    panels: Option<Block>,
    /// The matrix again, if it is a single column, which would leave most of a panel empty.
    pub(crate) column: Vec<f32>,
}

impl Default for PackedMatrix {
    fn default() -> Self {
        Self::empty(Level::best())
    }
}

impl PackedMatrix {
    pub(crate) fn empty(level: Level) -> Self {
        Self { level, depth: 0, columns: 0, panels: None, column: Vec::new() }
    }

    /// Packs `matrix`, or gives `None` if there is no memory for it.
    pub fn new(matrix: Matrix<'_>) -> Option<Self> {
        let mut packed = Self::default();
        packed.repack(matrix).map(|()| packed)
    }

    /// Replaces the contents, in the same memory if they fit.
    pub fn repack(&mut self, matrix: Matrix<'_>) -> Option<()> {
        let ([depth, columns], width) = (matrix.shape, self.panel_width());
        let count = depth.checked_mul(columns.next_multiple_of(width))?;
        let bytes = count.checked_mul(size_of::<f32>())?;
        if self.panels.as_ref().is_none_or(|block| block.capacity() < bytes) {
            self.panels = Some(Block::zeroed(bytes)?);
        }
        (self.depth, self.columns) = (depth, columns);
        self.column.clear();
        self.column.extend((0..if columns == 1 { depth } else { 0 }).map(|k| matrix.data[k * matrix.strides[0]]));
        let panels = self.panels.as_mut()?.slice_mut::<f32>(count);
        for (panel, first) in panels.chunks_exact_mut((depth * width).max(1)).zip((0..).step_by(width)) {
            let used = width.min(columns - first);
            let from = &matrix.data[first * matrix.strides[1]..];
            if used < width {
                panel.fill(0.0);
            }
            match matrix.strides {
                [stride, 1] => {
                    let rows = panel.chunks_exact_mut(width).zip((0..).map(|k| &from[k * stride..][..used]));
                    // A copy of known length needs no call.
                    match used {
                        8 => rows.for_each(|(row, from)| row[..8].copy_from_slice(&from[..8])),
                        16 => rows.for_each(|(row, from)| row[..16].copy_from_slice(&from[..16])),
                        _ => rows.for_each(|(row, from)| row[..used].copy_from_slice(from)),
                    }
                }
                [1, stride] => crate::rows::transpose(from, stride, [used, depth], panel, width),
                _ => unreachable!("a matrix is stored by rows or by columns"),
            }
        }
        Some(())
    }

    pub(crate) fn panel_width(&self) -> usize {
        self.level.shape().lanes
    }

    pub(crate) fn panels(&self) -> *const f32 {
        self.panels.as_ref().map_or(std::ptr::null(), |block| block.bytes().as_ptr().cast())
    }
}
