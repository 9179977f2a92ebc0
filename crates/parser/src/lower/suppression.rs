//! Non-maximum suppression.

use tfport_ir::op::{Reduce, Unary};
use tfport_ir::{Op, Result};
use tfport_tensor::DType::{Bool, F32, I32, I64};
use tfport_tensor::Tensor;

use super::formula::{Term, outputs};
use super::{Lowering, Ops, Outputs};

pub(super) const OPS: Ops = &[
    ("NonMaxSuppression NonMaxSuppressionV2 NonMaxSuppressionV3 NonMaxSuppressionV4 NonMaxSuppressionV5", suppress),
    ("CombinedNonMaxSuppression", combined),
];

/// Each version added an operand to the one before.
fn suppress(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let (padded, gives_scores) = (cx.attr_or("pad_to_max_output_size", false)?, cx.op().ends_with("V5"));
    let mut operands = [cx.input(0)?; 6];
    let defaults = [0.0, 0.0, 0.0, cx.attr_or("iou_threshold", 0.5)?, f32::MIN, 0.0];
    for (index, operand) in operands.iter_mut().enumerate() {
        *operand = if index < cx.input_count().max(3) {
            cx.input(index)?
        } else {
            cx.constant(Tensor::scalar(defaults[index]))
        };
    }
    let is_hard = cx.number(operands[5]) == Some(0.0);
    outputs(cx, operands, |[boxes, given, most, overlap, least, sigma]| {
        let (boxes, scores, most) =
            (boxes.with_rank(2).cast(F32), given.with_rank(1).cast(F32), most.reshape(&[]).cast(I64));
        boxes.size(0).equals(scores.size(0)).require("the boxes and the scores differ in number");
        let [overlap, least, sigma] = [overlap, least, sigma].map(|x| x.reshape(&[]).cast(F32));
        let [kept, scores] = if is_hard {
            let kept = boxes.op(Op::NonMaxSuppression, &[scores, most, overlap, least]);
            [kept, scores.gather(kept, 0)]
        } else {
            soft(boxes, scores, most, [overlap, least, sigma])
        };
        let count = kept.size(0).cast(I32);
        let [kept, scores] =
            [kept.cast(I32), scores.cast(given.dtype())].map(|x| if padded { x.resized(0, most) } else { x });
        [kept, if gives_scores { scores } else { count }, count]
    })
}

/// The intersection over union of each of `boxes [n, 4]` with one of them. Corners may come in any order.
fn overlaps<'a>(boxes: Term<'a>, index: Term<'a>) -> Term<'a> {
    let corners = boxes.reshape(&[boxes.size(0), boxes.ints(&[2, 2])]);
    let [low, high] = [Reduce::Min, Reduce::Max].map(|reduce| corners.reduce(reduce, &[1], false));
    let area = |sides: Term<'a>| sides.max(0).reduce(Reduce::Prod, &[1], false);
    let (shared, own) = (area(high.min(high.gather(index, 0)) - low.max(low.gather(index, 0))), area(high - low));
    shared.div_no_nan(own + own.gather(index, 0) - shared)
}

/// Each box that is kept lowers the scores of the others, by a Gaussian of their overlap with it.
fn soft<'a>(
    boxes: Term<'a>,
    scores: Term<'a>,
    most: Term<'a>,
    [overlap, least, sigma]: [Term<'a>; 3],
) -> [Term<'a>; 2] {
    let (turns, gone) = (most.min(scores.size(0)), f32::NEG_INFINITY);
    let initial = [scores, most.zero().broadcast(&[turns]), scores.number(gone).broadcast(&[turns])];
    let [_, kept, kept_scores] = turns.times(initial, |turn, [left, kept, kept_scores]| {
        let (best, is_now) = (left.arg_max(0), turns.iota().equals(turn));
        let shared = overlaps(boxes, best);
        let lowered =
            left.unless(sigma.greater(0), left * (shared * shared * (sigma.number(-0.5) / sigma)).apply(Unary::Exp));
        let is_out =
            left.size(0).iota().equals(best) | !left.greater(least) | !sigma.greater(0) & shared.greater(overlap);
        [lowered.unless(is_out, gone), kept.unless(is_now, best), kept_scores.unless(is_now, left.gather(best, 0))]
    });
    let count = kept_scores.greater(least).cast(I64).reduce(Reduce::Sum, &[0], false);
    [kept, kept_scores].map(|x| x.slice(0, x.int(0), count))
}

/// Suppresses within each class of each image, and then keeps each image's best.
fn combined(cx: &mut Lowering<'_>) -> Result<Outputs> {
    let (operands, per_class_pad, clip) =
        (cx.inputs()?, cx.attr_or("pad_per_class", false)?, cx.attr_or("clip_boxes", true)?);
    outputs(cx, operands, |[boxes, scores, per_class, total, overlap, least]| {
        let (scores, per_class, total) = (scores.with_rank(3).move_axis(2, 1), per_class.cast(I64), total.cast(I64));
        let ([batch, classes, count], four) = (scores.sizes(), scores.int(4));
        boxes.shape().part(0, 2).equals(batch.stack(&[count], 0)).require("the boxes and the scores differ in number");
        let boxes = boxes.with_rank(4).move_axis(2, 1).broadcast(&[scores.shape(), four]);
        let none = scores.zero().cast(Bool).broadcast(&[batch * classes * count]);
        let [is_kept] = (batch * classes).times([none], |turn, [is_kept]| {
            let [boxes, scores] = [boxes, scores].map(|x| x.gather(turn / classes, 0).gather(turn % classes, 0));
            let kept = boxes.op(Op::NonMaxSuppression, &[scores, per_class, overlap, least]) + turn * count;
            [is_kept.op(Op::ScatterNd(None), &[kept.trailing(1), kept.equals(kept)])]
        });
        let (all, size) = (classes * count, if per_class_pad { total.min(per_class * classes) } else { total });
        let is_kept = is_kept.reshape(&[batch, all]);
        let ranked = scores.reshape(&[batch, all]).unless(!is_kept, f32::NEG_INFINITY);
        let [scores, order] = ranked.op_many(Op::TopK, &[size.min(all)]);
        let (is_kept, boxes) =
            (is_kept.gather_each(order, 1), boxes.reshape(&[batch, all, four]).gather_each(order, 1));
        let boxes = if clip { boxes.min(1).max(0) } else { boxes };
        [
            boxes.unless(!is_kept.trailing(1), 0).resized(1, size),
            scores.unless(!is_kept, 0).resized(1, size),
            (order / count.max(1)).cast(F32).unless(!is_kept, 0).resized(1, size),
            is_kept.cast(I32).reduce(Reduce::Sum, &[1], false),
        ]
    })
}
