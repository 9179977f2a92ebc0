//! ONNX's `If` and `Loop`.

use itertools::Itertools;
use tfport_tensor::DType::{Bool, I64};

use super::{Form, Net, Wire};

/// What one turn of a loop gives.
pub struct Turn<'n> {
    /// Whether there is another turn; `None` leaves that to the count.
    pub again: Option<Wire<'n>>,
    pub carried: Vec<Wire<'n>>,
    /// Each of these is stacked over all turns.
    pub scanned: Vec<(Wire<'n>, Form)>,
}

impl Net {
    /// The results of `branch(true)` or of `branch(false)`, whichever the scalar `condition` says.
    pub fn branch<'n>(
        &'n self,
        condition: Wire<'n>,
        forms: &[Form],
        branch: &dyn Fn(bool) -> Vec<Wire<'n>>,
    ) -> Vec<Wire<'n>> {
        let body = |taken| self.body(&[], |_| branch(taken).into_iter().zip(forms.iter().cloned()).collect());
        let call = condition.call("If").set("then_branch", body(true)).set("else_branch", body(false));
        call.gives_all(&forms.iter().map(|form| form.dtype).collect_vec())
    }

    /// A loop of at most `count` turns that starts if `first` holds. `turn` gets its number and the carried values.
    /// Gives the carried values at the end, and then the scanned ones.
    pub fn run_loop<'n>(
        &'n self,
        (count, first): (Option<Wire<'n>>, Option<Wire<'n>>),
        initial: &[(Wire<'n>, Form)],
        turn: impl FnOnce(Wire<'n>, &[Wire<'n>]) -> Turn<'n>,
    ) -> Vec<Wire<'n>> {
        let forms = initial.iter().map(|(_, form)| form.clone()).collect_vec();
        let body = self.body(&[&[Form::ranked(I64, 0), Form::ranked(Bool, 0)], &forms[..]].concat(), |inputs| {
            let Turn { again, carried, scanned } = turn(inputs[0], &inputs[2..]);
            let again = (again.unwrap_or(inputs[1]), Form::ranked(Bool, 0));
            [again].into_iter().chain(carried.into_iter().zip(forms.iter().cloned())).chain(scanned).collect()
        });
        let dtypes = body.outputs[1..].iter().map(|output| output.form.dtype).collect_vec();
        let call = self.call("Loop", I64).with(count).with(first.unwrap_or_else(|| self.number(Bool, 1.0)));
        initial.iter().fold(call, |call, (wire, _)| call.with(*wire)).set("body", body).gives_all(&dtypes)
    }

    /// Applies `step` to tensors of these ranks, `count` times. It gets the number of the turn.
    pub fn repeat<'n, const N: usize>(
        &'n self,
        count: Wire<'n>,
        initial: [Wire<'n>; N],
        rank: Option<usize>,
        step: impl FnOnce(Wire<'n>, [Wire<'n>; N]) -> [Wire<'n>; N],
    ) -> [Wire<'n>; N] {
        let form = |wire: Wire<'_>| rank.map_or(Form::tensor(wire.dtype, None), |rank| Form::ranked(wire.dtype, rank));
        let last = self.run_loop((Some(count), None), &initial.map(|wire| (wire, form(wire))), |turn, carried| {
            let carried = step(turn, std::array::from_fn(|index| carried[index])).to_vec();
            Turn { again: None, carried, scanned: Vec::new() }
        });
        std::array::from_fn(|index| last[index])
    }
}
