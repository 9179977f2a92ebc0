//! Attention, with one head and with several.

use itertools::Itertools;
use serde_json::Value as Json;
use tfport_ir::{Result, bail, ensure};
use tfport_tensor::DType;

use super::Table;
use super::activations::{Masking, masked_softmax};
use crate::call::{Arg, Call, Weights};
use crate::net::Val;

pub const LAYERS: Table = &[
    ("Attention AdditiveAttention", one_head),
    ("MultiHeadAttention GroupQueryAttention GroupedQueryAttention", several_heads),
];

/// For each step of the query, how far each step of the value lies before it.
fn distances<'a>(query: Val<'a>, value: Val<'a>, axis: i64) -> Val<'a> {
    let steps = |x: Val<'a>| x.net.count_to(x.dim(axis));
    (steps(query).expand(1) - steps(value)).expand(0)
}

fn all_of<'a>(masks: impl IntoIterator<Item = Option<Val<'a>>>) -> Option<Val<'a>> {
    masks.into_iter().flatten().map(|mask| mask.cast(DType::Bool)).reduce(|all, mask| all.with("LogicalAnd", mask))
}

fn with_scores<'a>(call: &Call<'a>, y: Val<'a>, shares: Val<'a>) -> Result<Arg<'a>> {
    Ok(if call.options.flag("return_attention_scores")? { vec![y, shares].into() } else { y.into() })
}

fn one_head<'a>(call: &Call<'a>) -> Result<Arg<'a>> {
    let inputs = call.inputs()?;
    let (query, value, key) = match inputs[..] {
        [query, value] => (query, value, value),
        [query, value, key] => (query, value, key),
        _ => bail!("the layer takes a query, a value and perhaps a key"),
    };
    let masks = call.masks(&inputs);
    let is_causal = call.settings.flag("causal")? | call.options.flag("use_causal_mask")?;
    let causal = is_causal.then(|| distances(query, key, -2).with("GreaterEqual", 0.0));
    let mask = all_of([masks[1].map(|mask| mask.expand(-2)), causal]);
    let masking = if call.is_from(16) { Masking::Zero } else { Masking::Lower };
    let shares = masked_softmax(scores_of_one_head(call, query, key)?, &[-1], mask, masking);
    let y = shares.matmul(value);
    let y = match masks[0].map(|mask| mask.expand(-1)) {
        Some(keeps) if call.is_keras_3() => keeps.cast(DType::Bool).choose(y, 0.0),
        Some(keeps) => y * keeps.cast(y.dtype()),
        None => y,
    };
    with_scores(call, y.masked_by(masks[0]), shares)
}

fn scores_of_one_head<'a>(call: &Call<'a>, query: Val<'a>, key: Val<'a>) -> Result<Val<'a>> {
    let mut weights = call.weights();
    // Users often give their own layers these names, and those lack this setting.
    let scale = weights.next_if(call.settings.get("use_scale")?, "scale", query)?;
    let scaled = |x: Val<'a>| scale.map_or(x, |scale| x * scale);
    let sums = || query.expand(-2) + key.expand(-3);
    Ok(match call.settings.or("score_mode", "dot")? {
        _ if call.layer.class == "AdditiveAttention" => scaled(sums().op("Tanh")).reduce("Sum", &[-1], false),
        "dot" => scaled(call.net.node("BatchMatMulV2", &[query, key]).attr("adj_y", true).one()),
        "concat" => scaled(sums()).op("Tanh").reduce("Sum", &[-1], false) * weights.next("score_weight", query)?,
        _ => return Err(call.settings.refuse("score_mode")),
    })
}

/// The query, the value and the key of a call. Without a key, the value serves as one.
struct Sides<'a> {
    query: Val<'a>,
    value: Val<'a>,
    key: Option<Val<'a>>,
}

impl<'a> Sides<'a> {
    fn of(call: &Call<'a>) -> Result<Self> {
        let tensor = |argument: Arg<'a>| argument.tensor().map(|x| x.cast(call.dtype).masked_by(x.mask()));
        let key = call.argument(2, "key").map(tensor).transpose()?;
        Ok(Self { query: tensor(call.first()?)?, value: tensor(call.required(1, "value")?)?, key })
    }

    /// Which steps of the value each step of the query may look at.
    fn mask(&self, call: &Call<'a>) -> Result<Option<Val<'a>>> {
        let given = |name| call.named(name).map(|mask| mask.tensor()).transpose();
        let of_query = given("query_mask")?.filter(|_| !consumes_masks(call)).or(self.query.mask());
        let of_value = given("value_mask")?.or(self.value.mask());
        let of_key = given("key_mask")?.or(self.key.and_then(Val::mask));
        let distances = || distances(self.query, self.value, 1);
        let window: Option<f64> = call.settings.optional("sliding_window")?;
        Ok(all_of([
            of_query.map(|mask| mask.expand(-1)),
            of_value.map(|mask| mask.expand(-2)),
            of_key.map(|mask| mask.expand(-2)),
            call.options.flag("use_causal_mask")?.then(|| distances().with("GreaterEqual", 0.0)),
            window.map(|window| distances().op("Abs").with("Less", window)),
            given("attention_mask")?,
        ]))
    }
}

/// From Keras 3.8 on, `MultiHeadAttention` takes the masks off the tensors that it is given, and does not put them
/// back. It then also ignores a `query_mask` that is passed to it.
fn consumes_masks(call: &Call<'_>) -> bool {
    call.is_from(8) && call.layer.class == "MultiHeadAttention"
}

fn letters(first: char, count: i64) -> String {
    (first..).take(count.max(0) as usize).collect()
}

/// A dense layer from the last `bound` axes of `x` to the other axes of its kernel.
fn project<'a>(call: &Call<'a>, weights: &mut Weights<'a>, name: &str, x: Val<'a>, bound: i64) -> Result<Val<'a>> {
    call.net.within(name, || {
        let kernel = weights.next("kernel", x)?;
        ensure!(x.rank() <= 12 && kernel.rank() <= 12, "the layer takes no more than 12 axes");
        let free = letters('a', x.rank() - bound);
        let summed = letters('x', bound);
        let made = letters('A', kernel.rank() - bound);
        let y = call.net.einsum(&format!("{free}{summed},{summed}{made}->{free}{made}"), &[x, kernel]);
        Ok(weights.next_if(call.settings.or("use_bias", true)?, "bias", x)?.map_or(y, |bias| y + bias))
    })
}

/// The axes of the query, of the key and of their scores, in Einstein's notation.
fn notation(rank: i64, attended: &[i64]) -> [String; 3] {
    let query = letters('a', rank);
    let of_key =
        |(axis, letter): (i64, char)| if attended.contains(&axis) { letter.to_ascii_uppercase() } else { letter };
    let key = (0..).zip(query.chars()).map(of_key).collect();
    let shared =
        (0..rank - 1).zip(query.chars()).filter(|(axis, _)| !attended.contains(axis)).map(|(_, letter)| letter);
    let steps: String = attended.iter().filter_map(|&axis| query.chars().nth(axis as usize)).collect();
    let scores = format!("{}{steps}{}", shared.collect::<String>(), steps.to_ascii_uppercase());
    [query, key, scores]
}

fn masking_of_heads(call: &Call<'_>, query: Val<'_>) -> Result<Masking> {
    if !call.is_from(10) {
        return Ok(if call.settings.flag("softmax_robust_masking")? { Masking::Replace } else { Masking::Lower });
    }
    // Keras 3 has a shortcut, in which a step that may look at none looks at all alike.
    let has_dropout = call.settings.optional::<&Json>("dropout")?.and_then(Json::as_f64).is_some_and(|rate| rate > 0.0);
    let takes_shortcut = !has_dropout && !call.options.flag("return_attention_scores")? && query.rank() == 3;
    Ok(if takes_shortcut { Masking::Replace } else { Masking::Zero })
}

fn several_heads<'a>(call: &Call<'a>) -> Result<Arg<'a>> {
    // The kernels have these sizes.
    call.settings.ignore(&["num_heads", "num_query_heads", "num_key_value_heads", "key_dim", "value_dim", "head_dim"]);
    call.settings.ignore(&["output_shape", "query_shape", "key_shape", "value_shape", "flash_attention"]);
    let sides = Sides::of(call)?;
    let query_mask = sides.query.mask();
    let attended = sides.query.axes(&call.settings.or("attention_axes", (1..sides.query.rank() - 1).collect_vec())?)?;
    let count = attended.len() as i64;
    let mask = sides.mask(call)?;
    if consumes_masks(call) {
        [sides.query, sides.value].into_iter().chain(sides.key).for_each(|x| _ = x.masked_by(None));
    }

    let mut weights = call.weights();
    let query = project(call, &mut weights, "query", sides.query, 1)?;
    let key = project(call, &mut weights, "key", sides.key.unwrap_or(sides.value), 1)?;
    let has_gate = call.settings.flag("use_gate")?;
    let gate = has_gate.then(|| project(call, &mut weights, "gate", sides.query, 1)).transpose()?;
    let value = project(call, &mut weights, "value", sides.value, 1)?;
    // A group of the query's heads shares one head of these.
    let for_each_head = |x: Val<'a>| match query.known_size(-2)? / x.known_size(-2)?.max(1) {
        1 => Ok(x),
        group => x.repeat_each(-2, group),
    };

    let [of_query, of_key, of_scores] = notation(query.rank(), &attended);
    let query = query * (query.known_size(-1)? as f64).sqrt().recip();
    let scores = call.net.einsum(&format!("{of_key},{of_query}->{of_scores}"), &[for_each_head(key)?, query]);
    let mask = mask.map(|mask| mask.expand_to(scores.rank(), -2 * count - 1));
    let shares = masked_softmax(scores, &(-count..0).collect_vec(), mask, masking_of_heads(call, sides.query)?);
    let heads = call.net.einsum(&format!("{of_scores},{of_key}->{of_query}"), &[shares, for_each_head(value)?]);
    let heads = gate.map_or(heads, |gate| heads * gate.op("Sigmoid"));
    let y = project(call, &mut weights, "attention_output", heads, 2)?;
    with_scores(call, y.masked_by(query_mask), shares)
}
