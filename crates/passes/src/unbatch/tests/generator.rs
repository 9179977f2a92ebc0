//! Random graphs, whose steps take no care to keep examples apart: the analysis has to tell.

use super::*;

const STEPS: usize = 4;

/// One graph for each step, with that step's result as its output.
pub(super) fn random_graphs(seed: u64) -> Vec<Graph> {
    let mut b = Builder::new(folder());
    let inputs = inputs(&mut b);
    let pool = [0, 1, 2, 3, 6].map(|index| inputs[index]).into();
    let mut g = Generator { b, random: Rng::with_seed(seed), inputs, pool };
    let steps = [
        Generator::arithmetic,
        Generator::layout,
        Generator::indexing,
        Generator::ragged,
        Generator::segments,
        Generator::sparse,
        Generator::control_flow,
        Generator::padding,
        Generator::stacks,
        Generator::each_row,
    ];
    let mut outputs = Vec::new();
    for _ in 0..STEPS {
        if let Ok(value) = g.pick(&steps)(&mut g) {
            g.pool.push(value);
            outputs.push((format!("y{}", outputs.len()), value));
        }
    }
    let whole = g.b.finish(outputs);
    let alone = |output: Value| {
        graph_with(|b, inputs| {
            let given = whole.inputs().iter().map(|(_, value)| *value).zip(inputs).collect();
            Ok(b.copy(&whole, &given, &[output], &mut |_, _| Ok(None))?[0])
        })
    };
    whole.output_values().into_iter().map(alone).collect()
}

struct Generator {
    b: Builder,
    random: Rng,
    inputs: [Value; 8],
    /// All int64.
    pool: Vec<Value>,
}

impl Generator {
    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())].clone()
    }

    /// Often the latest value, so that steps build on each other.
    fn any(&mut self) -> Value {
        let last = self.pool.len() - 1;
        self.pool[if self.random.u8(..3) == 0 { last } else { self.random.usize(..=last) }]
    }

    fn vector(&mut self) -> Result<Value> {
        let x = self.any();
        self.b.flatten(x)
    }

    fn axis(&mut self, x: Value) -> Result<usize> {
        self.random.choice(0..self.b.rank(x)?).ok_or_else(|| Diagnostic::new("a scalar has no axis"))
    }

    fn size(&mut self) -> Result<Value> {
        let x = if self.random.bool() { self.inputs[0] } else { self.any() };
        let size = self.b.size(x, 0)?;
        match self.random.u8(..8) {
            0 => self.b.with_number(Binary::Mul, size, 2),
            1 => self.b.with_number(Binary::Add, size, 1),
            2 => Ok(self.b.int(3)),
            _ => Ok(size),
        }
    }

    fn splits(&mut self) -> Result<Value> {
        if self.random.bool() {
            return Ok(self.inputs[4]);
        }
        let lengths = if self.random.bool() { self.vector()? } else { self.counts()? };
        let parts = [self.b.int_vector(&[0]), self.b.cumsum(lengths, 0, false)?];
        self.b.concat(&parts, 0)
    }

    /// How many entries of the sparse feature each row has.
    fn counts(&mut self) -> Result<Value> {
        let [zero, one] = [0, 1].map(|number| self.b.int(number));
        let rows = self.b.gather(self.inputs[5], zero, 1)?;
        let operands = [self.b.broadcast_like(one, rows)?, rows, self.size()?];
        self.b.emit(Op::Segment(Reduce::Sum), &operands)
    }

    /// Numbers that are, or only look like, positions in the batch.
    fn positions(&mut self) -> Result<Value> {
        let positions = match self.random.u8(..8) {
            0 => self.size().and_then(|size| self.b.iota(size))?,
            1 => self.vector().and_then(|x| self.b.cumsum(x, 0, self.random.bool()))?,
            2 | 3 => self.splits().and_then(|splits| self.b.emit(Op::SegmentIds, &[splits]))?,
            4 => {
                let [start, end] = self.pick(&[[0, -1], [1, i64::MAX]]);
                self.splits().and_then(|splits| self.b.slice_at(splits, 0, start, end))?
            }
            5 | 6 => {
                let column = self.b.int(self.random.i64(0..4) / 3);
                self.coordinates().and_then(|coordinates| self.b.gather(coordinates, column, 1))?
            }
            _ => self.vector()?,
        };
        let through = self.pick(&[DType::I64, DType::I64, DType::I64, DType::I32, DType::Bool]);
        self.b.cast(positions, through).and_then(|positions| self.b.cast(positions, DType::I64))
    }

    fn coordinates(&mut self) -> Result<Value> {
        if self.random.bool() {
            return Ok(self.inputs[5]);
        }
        let x = self.any();
        self.b.cast(x, DType::Bool).and_then(|mask| self.b.emit(Op::Where, &[mask]))
    }

    fn arithmetic(&mut self) -> Result<Value> {
        let x = self.any();
        let reduce = self.pick(&[Reduce::Sum, Reduce::Max]);
        let flag = self.random.bool();
        let axis = self.axis(x)?;
        match self.random.u8(..9) {
            0 => self.b.reduce(reduce, x, &[axis], flag),
            1 => self.b.cumsum(x, axis, flag),
            2 => self.b.emit(Op::ArgReduce { largest: flag, axis }, &[x]),
            3 => {
                let other = self.any();
                self.b.emit(Op::MatMul { transpose_a: flag, transpose_b: self.random.bool() }, &[x, other])
            }
            4 => {
                let ends = [self.positions()?, self.positions()?];
                self.b.sub(ends[0], ends[1])
            }
            5 => self.size().and_then(|size| self.b.add(x, size)),
            _ => {
                let other = self.any();
                let binary = self.pick(&[Binary::Add, Binary::Mul, Binary::Max]);
                self.b.binary(binary, x, other)
            }
        }
    }

    fn layout(&mut self) -> Result<Value> {
        let x = self.any();
        let axis = self.axis(x)?;
        let size = self.size()?;
        let rest = self.b.int(self.random.choice([-1, -1, 1, 2]).unwrap());
        let sizes = if self.random.u8(..4) == 0 { [rest, size] } else { [size, rest] };
        match self.random.u8(..10) {
            0 => self.b.reshape_from(x, &sizes),
            1 => self.b.reshape_to(x, &[-1, 2]),
            2 => self.b.move_axis(x, axis, 0),
            3 => self.b.unsqueeze(x, self.random.usize(..2)),
            4 => self.b.reverse(x, axis),
            5 => self.b.slice_at(x, axis, self.random.i64(0..2), self.random.choice([1, -1, i64::MAX]).unwrap()),
            6 => {
                let other = self.any();
                self.b.concat(&[x, other], axis)
            }
            op => {
                let source = if self.random.bool() { x } else { self.b.int_vector(&[4, 5]) };
                let shape = self.b.shape_from(&sizes[..self.b.rank(source)?.min(2)])?;
                self.b.emit(if op == 7 { Op::Broadcast } else { Op::Tile }, &[source, shape])
            }
        }
    }

    fn indexing(&mut self) -> Result<Value> {
        let x = self.any();
        let positions = self.positions()?;
        let count = self.size()?;
        match self.random.u8(..9) {
            0 | 1 => self.b.gather(x, positions, 0),
            2 => self.coordinates().and_then(|coordinates| self.b.emit(Op::GatherNd, &[x, coordinates])),
            3 => {
                let table = self.b.int_vector(&[3, 1, 4, 1, 5, 9, 2, 6]);
                self.b.gather(table, if self.random.bool() { x } else { positions }, 0)
            }
            4 => self.splits().and_then(|splits| self.b.gather(splits, positions, 0)),
            5 => {
                let row = self.b.unsqueeze(positions, self.random.usize(..2))?;
                self.b.emit(Op::Bincount { dtype: DType::I64, binary: false }, &[row, count])
            }
            6 => {
                let distinct = self.vector().and_then(|x| self.b.emit_many(Op::Unique, &[x]))?;
                let through = self.pick(&[DType::I32, DType::Bool]);
                let places = self.b.cast(distinct[1], through).and_then(|places| self.b.cast(places, DType::I64))?;
                self.b.gather(distinct[0], places, 0)
            }
            7 => {
                let operands = [self.b.int_vector(&[0, 2, 2, 3]), self.b.int_vector(&[7, 8, 9]), x];
                let rows = self.b.emit_many(Op::RaggedGather { ragged_rank: 1 }, &operands)?;
                let owners = self.b.emit(Op::SegmentIds, &[rows[0]])?;
                self.b.emit(Op::Segment(Reduce::Sum), &[rows[rows.len() - 1], owners, count])
            }
            _ => Ok(positions),
        }
    }

    fn segments(&mut self) -> Result<Value> {
        let positions = self.positions()?;
        let rows = self.any();
        let x = match self.random.u8(..4) {
            0 => rows,
            1 => self.inputs[3],
            2 => self.inputs[0],
            _ => self.b.gather(rows, positions, 0)?,
        };
        let count = self.size()?;
        let [zero, two] = [0, 2].map(|number| self.b.int(number));
        match self.random.u8(..6) {
            0 => self.b.emit(Op::RaggedToDense, &[x, positions, count, two, zero]),
            1 => {
                let table = self.b.constant(Tensor::vector(vec![1f32, 10.0, 100.0]));
                let sums = self.b.emit(Op::EmbeddingBag(Combiner::Sum), &[table, x, positions, count])?;
                self.b.cast(sums, DType::I64)
            }
            2 => {
                let sums = self.b.emit(Op::Segment(Reduce::Sum), &[x, positions, count])?;
                self.b.gather(sums, positions, 0)
            }
            _ => self.b.emit(Op::Segment(Reduce::Sum), &[x, positions, count]),
        }
    }

    fn sparse(&mut self) -> Result<Value> {
        let indices = self.coordinates()?;
        let values = if self.random.bool() { self.inputs[6] } else { self.vector()? };
        let sizes = [self.size()?, if self.random.bool() { self.b.int(2) } else { self.size()? }];
        let shape = if self.random.bool() { self.inputs[7] } else { self.b.shape_from(&sizes)? };
        let filler = self.b.int(7);
        match self.random.u8(..4) {
            0 => self.b.emit(Op::SparseToDense { validate: false }, &[indices, shape, values, filler]),
            1 => {
                let x = self.any();
                self.b.emit(Op::ScatterNd(Some(Reduce::Sum)), &[x, indices, values])
            }
            2 => {
                let filled = self.b.emit_many(Op::SparseFillEmptyRows, &[indices, values, shape, filler])?;
                Ok(filled[self.random.choice([0, 1, 1, 3]).unwrap()])
            }
            _ => {
                let wanted = self.pick(&[[-1, 1], [-1, 4], [1, -1], [2, -1]]);
                let wanted = self.b.int_vector(&wanted);
                let moved = self.b.emit_many(Op::SparseReshape, &[indices, shape, wanted])?[0];
                let column = self.b.int(1);
                self.b.gather(moved, column, 1)
            }
        }
    }

    /// Pads a feature to the longest row, does something to it that may or may not clear the padding, and pools it.
    fn padding(&mut self) -> Result<Value> {
        let [_, count, _, values, splits, ..] = self.inputs;
        let ends = [self.b.slice_at(splits, 0, 1, i64::MAX)?, self.b.slice_at(splits, 0, 0, -1)?];
        let own = self.b.sub(ends[0], ends[1])?;
        let width = |g: &mut Self| {
            let lengths = g.pick(&[own, own, own, count]);
            let longest = g.b.reduce(Reduce::Max, lengths, &[0], false)?;
            g.b.with_number(Binary::Max, longest, 0)
        };
        let rows = self.b.emit(Op::SegmentIds, &[splits])?;
        let operands = [values, rows, self.b.size(count, 0)?, width(self)?, self.b.int(self.random.i64(0..2))];
        let mut x = self.b.emit(Op::RaggedToDense, &operands)?;
        for _ in 0..self.random.usize(..3) {
            x = match self.random.u8(..7) {
                0 => self.b.with_number(Binary::Add, x, 1)?,
                1 => self.b.cumsum(x, 1, false)?,
                2 => self.b.reverse(x, 1)?,
                3 => self.b.slice_at(x, 1, self.random.i64(0..2), self.random.i64(1..3))?,
                4 => self.b.unsqueeze(count, 1).and_then(|factors| self.b.mul(x, factors))?,
                _ => {
                    let positions = width(self).and_then(|width| self.b.iota(width))?;
                    let lengths = self.pick(&[own, own, count]);
                    let mask = self.b.unsqueeze(lengths, 1).and_then(|lengths| self.b.less(positions, lengths))?;
                    self.b.cast(mask, DType::I64).and_then(|mask| self.b.mul(x, mask))?
                }
            };
        }
        let reduce = self.pick(&[Reduce::Sum, Reduce::Sum, Reduce::Prod, Reduce::Max]);
        self.b.reduce(reduce, x, &[1], false)
    }

    /// Counts out, cuts or joins ragged rows, in ways that may or may not keep to each row, and pools them.
    fn ragged(&mut self) -> Result<Value> {
        let [_, count, _, values, ..] = self.inputs;
        let splits = self.splits()?;
        let ends = self.b.slice_at(splits, 0, 1, i64::MAX)?;
        let starts = self.b.slice_at(splits, 0, 0, -1)?;
        let ones = self.b.int(1);
        let ones = self.b.broadcast_like(ones, starts)?;
        let (splits, values) = match self.random.u8(..4) {
            0 => {
                let zero = self.b.int(0);
                let lengths = self.b.sub(ends, starts)?;
                let operands = [self.b.broadcast_like(zero, starts)?, self.pick(&[lengths, count, ends]), ones];
                let rows = self.b.emit_many(Op::RaggedRange, &operands)?;
                (rows[0], rows[1])
            }
            1 => {
                let further = self.b.with_number(Binary::Add, starts, 1)?;
                let limits = if self.random.bool() { self.b.binary(Binary::Min, further, ends)? } else { further };
                let rows = self.b.emit_many(Op::RaggedRange, &[starts, limits, ones])?;
                (rows[0], self.b.gather(values, rows[1], 0)?)
            }
            _ => self.joined_rows(splits, values)?,
        };
        let operands = [values, self.b.emit(Op::SegmentIds, &[splits])?, self.b.size(count, 0)?];
        self.b.emit(Op::Segment(Reduce::Sum), &operands)
    }

    fn joined_rows(&mut self, splits: Value, values: Value) -> Result<(Value, Value)> {
        let ends = self.b.slice_at(self.inputs[4], 0, 1, i64::MAX)?;
        let size = self.b.size(splits, 0)?;
        let rows = self.b.with_number(Binary::Sub, size, 1)?;
        let zero = self.b.int(0);
        let last = self.pick(&[rows, rows, rows, zero]);
        let shifted = self.b.gather(splits, last, 0).and_then(|shift| self.b.add(ends, shift))?;
        let doubled = self.b.add(values, values)?;
        let mut order = self.b.with_number(Binary::Mul, rows, 2).and_then(|count| self.b.iota(count))?;
        let shape = self.pick(&[[2, -1], [2, -1], [-1, 2]]);
        order = self.b.reshape_to(order, &shape)?;
        order = self.b.emit(Op::Transpose(vec![1, 0]), &[order])?;
        let operands =
            [self.b.concat(&[splits, shifted], 0)?, self.b.concat(&[values, doubled], 0)?, self.b.flatten(order)?];
        let joined = self.b.emit_many(Op::RaggedGather { ragged_rank: 1 }, &operands)?;
        let bounds = [joined[0], zero, self.b.int(i64::MAX)];
        Ok((self.b.emit(Op::Slice { axis: 0, step: 2 }, &bounds)?, joined[1]))
    }

    /// Stacks two tensors on the first axis, and takes a part of that again.
    fn stacks(&mut self) -> Result<Value> {
        let parts = [self.any(), self.any()];
        let mut x = self.b.concat(&parts, 0)?;
        let size = self.size()?;
        x = match self.random.u8(..4) {
            0 => self.b.cumsum(x, 0, false)?,
            1 => self.b.reshape_to(x, &[2, -1]).and_then(|x| self.b.reduce(Reduce::Sum, x, &[0], false))?,
            2 => self.b.reshape_to(x, &[-1, 2])?,
            _ => self.b.mul(x, x)?,
        };
        let bounds = [self.b.int(0), size, self.b.int(i64::MAX)];
        let first = self.random.usize(..2);
        self.b.slice(x, 0, bounds[first], bounds[first + 1])
    }

    /// A loop over the rows, whose turns may or may not keep to their own.
    fn each_row(&mut self) -> Result<Value> {
        let x = self.any();
        let count = self.size()?;
        let kind = self.random.u8(..6);
        let list = self.b.emit(Op::ListReserve(DType::I64), &[count])?;
        tfport_ir::ensure!(self.b.rank(x)? > 0, "a scalar has no rows");
        let zero = self.b.int(0);
        let results = self.b.while_loop(&[zero, list], &mut |b, v| b.less(v[0], count), &mut |b, v| {
            let row = b.gather(x, if kind == 0 { zero } else { v[0] }, 0)?;
            let other = match kind {
                1 => v[0],
                2 => count,
                _ => row,
            };
            let result = b.mul(row, other)?;
            Ok(vec![b.with_number(Binary::Add, v[0], 1)?, b.emit(Op::ListSet { grow: false }, &[v[1], v[0], result])?])
        })?;
        self.b.emit(Op::ListStack, &[results[1]])
    }

    /// A bound for a loop or a branch: a constant, a size, or something that the data decides.
    fn bound(&mut self) -> Result<Value> {
        match self.random.u8(..4) {
            0 => self.size(),
            1 => self.b.reduce_all_axes(Reduce::Max, self.inputs[1]),
            _ => Ok(self.b.int(2)),
        }
    }

    fn control_flow(&mut self) -> Result<Value> {
        let [x, other] = [self.any(), self.any()];
        let axis = self.axis(x)?;
        let bound = self.bound()?;
        let kind = self.random.u8(..4);
        let step = move |b: &mut Builder, x: Value| match kind {
            0 => b.add(x, x),
            1 => b.cumsum(x, axis, false),
            2 => b.reverse(x, axis),
            _ => b.add(x, other),
        };
        // A body that fails would be left open.
        let next = step(&mut self.b, x)?;
        tfport_ir::ensure!(self.b.ty(next).rank() == self.b.ty(x).rank(), "the rank changes");
        let [zero, two] = [0, 2].map(|number| self.b.int(number));
        if self.random.u8(..3) == 0 {
            let selector = self.b.compare(Compare::Less, bound, two)?;
            let results =
                self.b.case(selector, 2, &mut |b, branch| Ok(vec![if branch == 0 { step(b, x)? } else { x }]));
            return Ok(results?[0]);
        }
        let list = self.b.emit(Op::ListReserve(DType::I64), &[bound])?;
        let results = self.b.while_loop(&[zero, x, list], &mut |b, v| b.less(v[0], bound), &mut |b, v| {
            let stored = b.emit(Op::ListSet { grow: false }, &[v[2], v[0], v[1]])?;
            Ok(vec![b.with_number(Binary::Add, v[0], 1)?, step(b, v[1])?, stored])
        })?;
        if self.random.bool() { Ok(results[1]) } else { self.b.emit(Op::ListStack, &[results[2]]) }
    }
}
