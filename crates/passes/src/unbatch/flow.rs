//! Branches, loops and lists. They keep examples apart if every example takes the same path, and each step does.

use tfport_ir::{Graph, Node, Op};

use super::Relation::{self, Rows, Shared, Unset};
use super::rules;
use super::sizes::Sizes;

/// `None` where the node mixes examples. A list has the relation of its elements.
pub(super) fn rule(node: &Node, x: &[Relation], sizes: &mut Sizes) -> Option<Vec<Relation>> {
    let are_sizes = |rest: &[Relation]| rest.iter().all(|relation| matches!(relation, Shared | Relation::Sizes));
    Some(vec![match (&node.op, x) {
        (Op::ListFromTensor, [Rows(axis)]) => Rows(axis.checked_sub(1)?),
        (Op::ListGet | Op::ListResize, [Rows(axis), Shared, shape @ ..]) if are_sizes(shape) => Rows(*axis),
        (Op::ListSet { .. }, [list, Shared, element @ Rows(_)]) if *list == Unset || list == element => element.clone(),
        (Op::ListStack, [Rows(axis), shape @ ..]) if are_sizes(shape) => Rows(axis + 1),
        (Op::ListLength, [Rows(_)]) => Shared,
        (Op::Case(branches), [Shared, operands @ ..]) => {
            let results = through(&branches[0], operands, sizes)?;
            let agree = branches[1..].iter().all(|branch| through(branch, operands, sizes).as_ref() == Some(&results));
            return agree.then_some(results);
        }
        (Op::While { condition, body }, _) => return repeated(condition, body, x.to_vec(), sizes),
        _ => return None,
    }])
}

fn repeated(condition: &Graph, body: &Graph, mut x: Vec<Relation>, sizes: &mut Sizes) -> Option<Vec<Relation>> {
    loop {
        // What a trial says of sizes holds only if its assumptions do.
        let mut trial = sizes.clone();
        let next = through(body, &x, &mut trial)?;
        if x.starts_with(&next) {
            *sizes = trial;
            return (through(condition, &x, sizes)? == [Shared]).then_some(next);
        }
        for (carried, next) in x.iter_mut().zip(next).filter(|(carried, next)| *carried != next) {
            *carried = (*carried == Unset).then_some(next)?;
        }
    }
}

/// The relations of a body's results. Positions and splits stay outside, where they can be specialised.
fn through(body: &Graph, x: &[Relation], sizes: &mut Sizes) -> Option<Vec<Relation>> {
    let is_plain = |relation: &Relation| matches!(relation, Shared | Unset | Rows(_));
    if !x.iter().all(|relation| is_plain(relation) || *relation == Relation::Sizes) {
        return None;
    }
    let all = rules::infer_all(body, sizes, &mut |index, _, _| x[index].clone());
    let result = |(_, value): &(String, tfport_ir::Value)| Some(all[value.node.index()][value.port()].clone());
    body.outputs().iter().map(|output| result(output).filter(is_plain)).collect()
}
