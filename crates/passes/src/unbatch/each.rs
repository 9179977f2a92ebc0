//! Loops that take one turn for each row of the batch, as `tf.map_fn` does.
//!
//! A turn that reads only its own row, and stores its result at its own place, may compute whatever it likes.

use itertools::Itertools;
use tfport_ir::matcher::Matcher;
use tfport_ir::op::{Binary, Compare};
use tfport_ir::{Dim, Graph, Node, Op, Value};
use tfport_tensor::DType;

use super::Relation::{self, Listed, Rows, Shared, Splits};
use super::require;
use super::rules::Site;

/// One integer in a turn.
#[derive(Clone, PartialEq)]
enum Number {
    Own,
    /// The number of the turn, plus this.
    Turn(i64),
    /// Where the row of that number starts among entries of this count.
    Start(i64, Dim),
    /// The number of turns.
    Count,
    Other,
}

/// What a value is to a turn.
#[derive(Clone, PartialEq)]
enum Role {
    /// It depends on the turn's own row, and on what all rows share.
    Own,
    /// A few integers, of which some depend on more.
    Numbers(Vec<Number>),
    /// Whether the turn is among the first `Count`.
    IsDue,
    False,
    /// A tensor for the whole batch, and the size of its first axis.
    Whole(Relation, Dim),
    /// A list with an element for each turn, which has this role.
    Elements(Box<Role>),
    /// The list of results that is this variable of the loop, before and after the turn has stored its own.
    Results {
        variable: usize,
        is_stored: bool,
    },
    Other,
}

impl Role {
    fn turn(offset: i64) -> Self {
        Self::Numbers(vec![Number::Turn(offset)])
    }

    fn of(numbers: Vec<Number>) -> Self {
        if numbers.iter().all(|number| *number == Number::Own) { Self::Own } else { Self::Numbers(numbers) }
    }

    fn number(&self) -> Option<&Number> {
        let Self::Numbers(numbers) = self else { return None };
        numbers.iter().exactly_one().ok()
    }
}

impl Site<'_> {
    /// The relations of a loop's results, if it goes over the rows of the batch.
    pub fn over_rows(&self, condition: &Graph, body: &Graph) -> Option<Vec<Relation>> {
        let variables = &self.node.inputs[..body.outputs().len()];
        let count = variables.iter().find_map(|&variable| self.reserved_length(variable))?;
        require(self.sizes.is_summed(count))?;
        let role = |(operand, &value): (usize, &Value)| {
            if operand >= variables.len() {
                return Some(self.role_of_fixed(value, count));
            }
            match self.reserved_length(value) {
                Some(length) => {
                    self.same(length, count).map(|()| Role::Results { variable: operand, is_stored: false })
                }
                None => (self.graph.int_of(value)? == 0).then(|| Role::turn(0)),
            }
        };
        let before: Vec<_> = self.node.inputs.iter().enumerate().map(role).collect::<Option<_>>()?;
        require(self.roles_after(condition, &before, count) == [Role::IsDue])?;
        let relation = |(before, after): (&Role, Role)| match *before {
            Role::Results { variable, .. } => {
                (after == Role::Results { variable, is_stored: true }).then(|| Listed { count: count.clone() })
            }
            _ => (after == Role::turn(1)).then_some(Relation::Mixed(self.id)),
        };
        before.iter().zip(self.roles_after(body, &before, count)).map(relation).collect()
    }

    fn reserved_length(&self, list: Value) -> Option<&Dim> {
        let node = self.source(list);
        require(matches!(node.op, Op::ListReserve(_)))?;
        self.graph.symbolic(node.inputs[0]).ok()
    }

    fn role_of_fixed(&self, value: Value, count: &Dim) -> Role {
        let node = self.source(value);
        let is_count = |size: &Dim| self.sizes.are_same(size, count);
        if *self.relation(value) == Shared {
            return Role::Own;
        }
        if node.op == Op::ListFromTensor && self.graph.first_size(node.inputs[0]).is_ok_and(is_count) {
            let rows = node.inputs[0];
            return match self.relation(rows) {
                Rows(0) if !self.padded.contains_key(&rows) => Role::Elements(Role::Own.into()),
                _ if self.graph.is_iota(self.graph.uncast(rows)) => Role::Elements(Role::turn(0).into()),
                _ => Role::Other,
            };
        }
        let ty = self.graph.ty(value);
        let is_padded = ty.shape.iter().flatten().any(|dim| self.sizes.is_padded(dim));
        match (self.relation(value), &ty.contents, self.graph.first_size(value)) {
            (Relation::Sizes, Some(sizes), _) => {
                Role::of(sizes.iter().map(|size| self.as_number(size, count)).collect())
            }
            (relation @ (Rows(0) | Splits { .. }), _, Ok(rows)) if !is_padded => {
                Role::Whole(relation.clone(), rows.clone())
            }
            _ => Role::Other,
        }
    }

    fn as_number(&self, size: &Dim, count: &Dim) -> Number {
        match () {
            () if self.sizes.is_fixed(size) => Number::Own,
            () if self.sizes.are_same(size, count) => Number::Count,
            () => Number::Other,
        }
    }

    /// The roles of a body's results.
    fn roles_after(&self, body: &Graph, inputs: &[Role], count: &Dim) -> Vec<Role> {
        let mut roles: Vec<Role> = Vec::with_capacity(body.len());
        for (_, node) in body.nodes() {
            let x = node.inputs.iter().map(|input| roles[input.node.index()].clone()).collect_vec();
            roles.push(match node.op.as_input() {
                Some(index) => inputs[index].clone(),
                None if x.iter().all(|role| *role == Role::Own) && node.op.is_deterministic() => Role::Own,
                None => self.role(body, node, &x, count).unwrap_or(Role::Other),
            });
        }
        body.output_values().into_iter().map(|value| roles[value.node.index()].clone()).collect()
    }

    fn role(&self, body: &Graph, node: &Node, x: &[Role], count: &Dim) -> Option<Role> {
        use Number::{Count, Start, Turn};
        use Role::{Elements, Numbers, Own, Whole};
        let number = |operand: usize| x.get(operand)?.number();
        let int = |operand: usize| body.ints_of(node.inputs[operand])?.into_iter().exactly_one().ok();
        let is_turn = |operand: usize| number(operand) == Some(&Turn(0));
        let has_rows = |rows: &Dim| self.sizes.are_same(rows, count);
        let has_splits = |length: &Dim| has_rows(&(length - &Dim::Known(1)));
        let is_row = |entries: &Dim, start: usize, end: usize| match (number(start), number(end)) {
            (Some(Start(0, of_start)), Some(Start(1, of_end))) => {
                self.sizes.are_same(entries, of_start) && self.sizes.are_same(entries, of_end)
            }
            (start, end) => start == Some(&Turn(0)) && end == Some(&Turn(1)) && has_rows(entries),
        };
        Some(match (&node.op, x) {
            (op, [Numbers(_), ..]) if op.only_reshapes() => x[0].clone(),
            (Op::Cast(DType::I32 | DType::I64), [Numbers(_)]) => x[0].clone(),
            (Op::Concat(0), _) if node.types[0].rank() == Some(1) => {
                let part = |(role, &input): (&Role, &Value)| match role {
                    Numbers(numbers) => Some(numbers.clone()),
                    Own => Some(vec![Number::Own; body.ty(input).contents.as_ref()?.len()]),
                    _ => None,
                };
                Numbers(x.iter().zip(&node.inputs).map(part).collect::<Option<Vec<_>>>()?.concat())
            }
            (Op::Gather { axis: 0, batch_dims: 0 }, [Numbers(all), Own]) => {
                require(body.ty(node.inputs[0]).rank() == Some(1))?;
                let picked =
                    body.ints_of(node.inputs[1])?.into_iter().map(|at| all.get(usize::try_from(at).ok()?).cloned());
                Role::of(picked.collect::<Option<_>>()?)
            }
            (Op::Shape, [Whole(_, rows)]) => {
                let others = vec![Number::Own; body.ty(node.inputs[0]).rank()?.checked_sub(1)?];
                Numbers([vec![self.as_number(rows, count)], others].concat())
            }
            (Op::Binary(Binary::Add), [Numbers(_), Own]) => {
                let Turn(offset) = number(0)? else { return None };
                Role::turn(offset.checked_add(int(1)?)?)
            }
            (Op::Binary(Binary::Sub), _) if let Some(Start(_, entries)) = number(0) => {
                is_row(entries, 1, 0).then_some(Own)?
            }
            (Op::Compare(Compare::Less), _) if is_turn(0) && number(1) == Some(&Count) => Role::IsDue,
            (Op::Compare(Compare::Less), _) if matches!(number(0)?, Turn(0..=1)) && int(1)? == 0 => Role::False,
            (Op::Binary(Binary::And), [Role::IsDue, Role::IsDue]) => Role::IsDue,
            (Op::Select, [Role::False, _, otherwise]) => otherwise.clone(),
            (Op::Gather { axis: 0, batch_dims: 0 }, [Whole(Rows(0), rows), _]) => {
                (is_turn(1) && has_rows(rows)).then_some(Own)?
            }
            (Op::Gather { axis: 0, batch_dims: 0 }, [Whole(Splits { into }, length), _]) if has_splits(length) => {
                let Turn(offset @ 0..=1) = number(1)? else { return None };
                Numbers(vec![Start(*offset, into.clone())])
            }
            (Op::Slice { axis: 0, step: 1 }, [Whole(Rows(0), rows), ..]) => is_row(rows, 1, 2).then_some(Own)?,
            (Op::RaggedGather { ragged_rank: 1 }, [Whole(Splits { into }, length), Whole(Rows(0), entries), _]) => {
                (is_turn(2) && has_splits(length) && self.sizes.are_same(into, entries)).then_some(Own)?
            }
            (Op::ListGet, [Elements(element), ..]) if is_turn(1) => (**element).clone(),
            (Op::ListSet { .. }, [Role::Results { variable, .. }, _, Own]) if is_turn(1) => {
                Role::Results { variable: *variable, is_stored: true }
            }
            _ => return None,
        })
    }
}
