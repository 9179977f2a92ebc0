//! One channel as primitives.

use tfport_ir::op::{Combiner, Reduce};
use tfport_ir::{Builder, Op, Result, Value};
use tfport_tensor::DType;

use crate::spec::{Channel, Embedding};

/// A channel's features, whose slots are known to exist.
#[derive(Clone, Copy)]
struct Features {
    slots: Value,
    ids: Value,
    weights: Value,
    slot_count: Value,
    /// Every slot's number, in order.
    all_slots: Value,
}

impl Channel {
    /// A result per slot, from each feature's slot, id and weight.
    pub fn build(&self, b: &mut Builder, [slots, ids, weights]: [Value; 3]) -> Result<Value> {
        let slot_count = b.int(self.slots);
        let slots = b.to_i64(slots)?;
        let all_slots = b.iota(slot_count)?;
        let inside = is_between(b, slots, 0, slot_count)?;
        check(b, inside, slots, &format!("{} has no slot", self.place))?;
        // Where the assertions are dropped, this still fails on a slot that does not exist.
        let slots = b.gather(all_slots, slots, 0)?;
        let features = Features { slots, ids, weights, slot_count, all_slots };
        match &self.embedding {
            Some(embedding) => self.embed(b, embedding, features),
            None => self.pass_ids(b, features),
        }
    }

    fn embed(&self, b: &mut Builder, embedding: &Embedding, features: Features) -> Result<Value> {
        let Features { slots, ids, weights, slot_count, .. } = features;
        // A bag would spread a single weight over all the ids.
        let id_count = b.size(ids, 0)?;
        let weight_count = b.size(weights, 0)?;
        let counts_agree = b.equal(id_count, weight_count)?;
        b.assert(counts_agree, &format!("{} needs a weight for each id", self.place))?;
        let matrix = b.constant(embedding.matrix.clone());
        let vocabulary_size = b.int(embedding.vocabulary_size as i64);
        let inside = is_between(b, ids, 0, vocabulary_size)?;
        check(b, inside, slots, &format!("{} has an id outside its vocabulary in slot", self.place))?;
        // Cutting off a spare row would copy the matrix, so instead its id is moved out of reach.
        let rows = b.size(matrix, 0)?;
        let ids = if rows == vocabulary_size { ids } else { b.select(inside, ids, rows)? };
        b.emit(Op::EmbeddingBag(Combiner::Sum), &[matrix, ids, slots, slot_count, weights])
    }

    /// Each slot's one id.
    fn pass_ids(&self, b: &mut Builder, features: Features) -> Result<Value> {
        let Features { slots, ids, weights, slot_count, all_slots } = features;
        let id_limit = b.int(1 << 31);
        let unit_weight = b.scalar_like(weights, 1)?;
        let one = b.int(1);
        let ones = b.broadcast_like(one, slots)?;
        let counts = b.emit(Op::Segment(Reduce::Sum), &[ones, slots, slot_count])?;
        let id_fits = is_between(b, ids, 0, id_limit)?;
        let is_unweighted = b.equal(weights, unit_weight)?;
        let checks = [
            (id_fits, slots, "an id below 0 or above 2^31 - 1"),
            (is_unweighted, slots, "a weight other than 1"),
            (b.less_equal(counts, one)?, all_slots, "two ids"),
            (b.less_equal(one, counts)?, all_slots, "no id"),
        ];
        for (holds, slots, problem) in checks {
            check(b, holds, slots, &format!("{} has {problem} in slot", self.place))?;
        }
        // Where the assertions are dropped, a slot that breaks them gets -1, which is no id.
        let is_valid = b.and(id_fits, is_unweighted)?;
        let no_id = b.int(-1);
        let ids = b.select(is_valid, ids, no_id)?;
        let by_slot = b.emit(Op::Segment(Reduce::Sum), &[ids, slots, slot_count])?;
        let is_single = b.equal(counts, one)?;
        let by_slot = b.select(is_single, by_slot, no_id)?;
        b.cast(by_slot, DType::I32)
    }
}

fn is_between(b: &mut Builder, x: Value, start: i64, end: Value) -> Result<Value> {
    let start = b.int(start);
    let (above, below) = (b.less_equal(start, x)?, b.less(x, end)?);
    b.and(above, below)
}

/// Fails unless all of `holds` are true, and names the lowest of the `slots` at which one is not.
fn check(b: &mut Builder, holds: Value, slots: Value, message: &str) -> Result<()> {
    let none = b.int(i64::MAX);
    let first = b.select(holds, none, slots).and_then(|failing| b.reduce(Reduce::Min, failing, &[0], false))?;
    let all = b.reduce(Reduce::Min, holds, &[0], false)?;
    b.emit_many(Op::Assert(message.into()), &[all, first]).map(drop)
}
