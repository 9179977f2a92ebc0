//! Recurrent layers: the loop over the steps, with its masks and directions.

use itertools::Itertools;
use tfport_ir::{Result, bail, ensure};
use tfport_tensor::DType;

use super::cells::Cell;
use super::{Table, has_channels_first};
use crate::call::{Arg, Arguments, Call};
use crate::net::Val;

pub const LAYERS: Table =
    &[("SimpleRNN LSTM GRU RNN ConvLSTM1D ConvLSTM2D ConvLSTM3D", one_way), ("Bidirectional", both_ways)];

/// What a recurrent layer is called on.
#[derive(Clone)]
struct Given<'a> {
    sequences: Val<'a>,
    mask: Option<Val<'a>>,
    /// Empty for zeros.
    states: Vec<Val<'a>>,
}

impl<'a> Given<'a> {
    /// Keras 2 lists the states after the sequences.
    fn of(call: &Call<'a>) -> Result<Self> {
        let named = call.argument(1, "initial_state").map_or(Vec::new(), |states| states.tensors());
        let listed = call.inputs()?;
        let states = listed[1..].iter().chain(&named).map(|state| state.cast(call.dtype)).collect();
        Ok(Self { sequences: listed[0].cast(call.dtype), mask: call.mask(listed[0]), states })
    }
}

/// How a layer goes through the steps.
#[derive(Clone, Copy)]
struct Course {
    goes_backwards: bool,
    gives_sequences: bool,
    gives_states: bool,
    /// Whether a masked step gives zeros, and not the output before it.
    zeroes_masked: bool,
}

impl Course {
    fn of(call: &Call<'_>) -> Result<Self> {
        let settings = &call.settings;
        settings.require_off(&["stateful", "time_major", "num_constants"])?;
        settings.ignore(&["unroll"]);
        Ok(Self {
            goes_backwards: settings.flag("go_backwards")?,
            gives_sequences: settings.flag("return_sequences")?,
            gives_states: settings.flag("return_state")?,
            zeroes_masked: settings.flag("zero_output_for_mask")?,
        })
    }
}

struct Outcome<'a> {
    output: Val<'a>,
    /// Empty unless the layer gives them.
    states: Vec<Val<'a>>,
}

/// Passes one step through stacked cells, and gives the last one's output with all their states.
fn step<'a>(cells: &[Cell<'a>], x: Val<'a>, mut earlier: &[Val<'a>]) -> Result<Outcome<'a>> {
    let mut outcome = Outcome { output: x, states: Vec::new() };
    for cell in cells {
        let (own, others) = earlier.split_at(cell.state_count());
        let next = cell.step(outcome.output, own)?;
        outcome.output = next[0];
        outcome.states.extend(next);
        earlier = others;
    }
    Ok(outcome)
}

fn run<'a>(call: &Call<'a>, given: Given<'a>, course: Course) -> Result<Outcome<'a>> {
    if !call.layer.class.starts_with("Conv") || !has_channels_first(call)? {
        return run_with_channels_last(call, given, course);
    }
    let states = given.states.iter().map(|state| state.move_axis(1, -1)).collect();
    let moved = Given { sequences: given.sequences.move_axis(2, -1), states, ..given };
    let outcome = run_with_channels_last(call, moved, course)?;
    let output = outcome.output.move_axis(-1, 1 + i64::from(course.gives_sequences));
    Ok(Outcome { output, states: outcome.states.iter().map(|state| state.move_axis(-1, 1)).collect() })
}

fn run_with_channels_last<'a>(call: &Call<'a>, given: Given<'a>, course: Course) -> Result<Outcome<'a>> {
    let net = call.net;
    let x = given.sequences;
    ensure!(x.rank() >= 3, "the layer takes sequences of vectors, not a tensor of rank {}", x.rank());
    let cells = Cell::all_of(call, x)?;
    let zeros = cells.iter().flat_map(|cell| cell.zero_states(x)).collect_vec();
    let blank = zeros[zeros.len() - 1];
    let count = zeros.len();
    let states = if given.states.is_empty() { zeros } else { given.states };
    ensure!(states.len() == count, "the layer has {count} states, and is given {}", states.len());

    let by_step = |x: Val<'a>| {
        let steps = x.move_axis(1, 0);
        if course.goes_backwards { steps.reverse(&[0]) } else { steps }.unstack_to_list()
    };
    let inputs = by_step(x);
    let masks = given.mask.map(|mask| by_step(mask.cast(DType::Bool).expand_to(3, -1)));
    // Keras fails on sequences that have no steps.
    let length = x.dim(1);
    let length = length.provided(length.with("Greater", 0.0), "a recurrent layer needs at least one step");
    let room = if course.gives_sequences { length } else { net.int(1) };
    // As in Keras, the variables are the outputs, then the last output if there is a mask, and then the states.
    let before_states = [vec![net.empty_list(blank, room)], Vec::from_iter(masks.map(|_| blank))].concat();
    let first_state = before_states.len();
    let results = net.repeat(length, &[before_states, states].concat(), |time, variables| {
        let earlier = &variables[first_state..];
        let Outcome { mut output, mut states } = step(&cells, inputs.item(time), earlier)?;
        if let Some(masks) = masks {
            let keeps = masks.item(time);
            let unless_masked = |new: Val<'a>, old: Val<'a>| keeps.expand_to(new.rank(), -1).choose(new, old);
            output = unless_masked(output, if course.zeroes_masked { blank } else { variables[1] });
            states = states.iter().zip(earlier).map(|(&new, &old)| unless_masked(new, old)).collect();
            states.insert(0, output);
        }
        let place = if course.gives_sequences { time } else { net.int(0) };
        Ok([vec![variables[0].with_item(place, output)], states].concat())
    })?;
    let output = match course.gives_sequences {
        true => results[0].stack_list(x.size(1)).move_axis(0, 1),
        false => results[0].stack_list(Some(1)).at(0, -1),
    };
    Ok(Outcome { output, states: if course.gives_states { results[first_state..].to_vec() } else { Vec::new() } })
}

/// Keras 3.16 stopped giving a mask to the results of recurrent layers and their wrappers.
pub fn passes_masks_on(call: &Call<'_>) -> bool {
    !call.is_from(16)
}

fn results<'a>(outputs: Vec<Val<'a>>) -> Arg<'a> {
    if let [only] = outputs[..] { only.into() } else { outputs.into() }
}

fn one_way<'a>(call: &Call<'a>) -> Result<Arg<'a>> {
    let given = Given::of(call)?;
    let course = Course::of(call)?;
    // The mask is not reversed with the steps.
    let mask = given.mask.or(call.inputs()?[0].mask()).filter(|_| course.gives_sequences && passes_masks_on(call));
    let outcome = run(call, given, course)?;
    Ok(results([vec![outcome.output.masked_by(mask)], outcome.states].concat()))
}

fn both_ways<'a>(call: &Call<'a>) -> Result<Arg<'a>> {
    call.settings.ignore(&["layer"]);
    let is_copy = call.settings.optional::<&serde_json::Value>("backward_layer")?.is_none();
    let given = Given::of(call)?;
    let halves = given.states.split_at(given.states.len() / 2);
    let direction = |is_second: bool| {
        let layer = &call.layer.children[usize::from(is_second)];
        let inner = Call::new(layer, call.net, Arguments::only(given.sequences))?;
        let mut course = Course::of(&inner)?;
        course.goes_backwards ^= is_second && is_copy;
        course.zeroes_masked = course.gives_sequences;
        let states = if is_second { halves.1 } else { halves.0 }.to_vec();
        let name = if is_second { "backward" } else { "forward" };
        let outcome = call.net.within(name, || run(&inner, Given { states, ..given.clone() }, course))?;
        inner.settings.check_all_read().map(|()| (outcome, course.gives_sequences))
    };
    let (forward, gives_sequences) = direction(false)?;
    let (backward, _) = direction(true)?;
    let first = forward.output;
    let second = if gives_sequences { backward.output.reverse(&[1]) } else { backward.output };
    let outputs = match call.settings.optional("merge_mode")? {
        None => vec![first, second],
        Some("concat") => vec![call.net.concat(&[first, second], -1)],
        Some("sum") => vec![first + second],
        Some("mul") => vec![first * second],
        Some("ave") => vec![(first + second) / 2.0],
        Some(other) => bail!("there is no merge mode `{other}`"),
    };
    let mask = given.mask.or(call.inputs()?[0].mask()).filter(|_| gives_sequences && passes_masks_on(call));
    let outputs = outputs.into_iter().map(|output| output.masked_by(mask)).collect();
    Ok(results([outputs, forward.states, backward.states].concat()))
}
