//! One step of each kind of recurrent layer, spelled so that the ONNX emitter knows its LSTMs and GRUs.

use itertools::Itertools;
use tfport_ir::{Result, bail, ensure};

use super::convolution::Sliding;
use super::core::add_bias;
use super::{activations, spatial_rank};
use crate::Keras;
use crate::call::{Arguments, Call, check_sizes};
use crate::net::Val;
use crate::settings::Settings;
use crate::tree::Layer;

pub fn is_cell(layer: &Layer<'_>) -> bool {
    !layer.is_custom() && matches!(layer.class, "SimpleRNNCell" | "LSTMCell" | "GRUCell" | "StackedRNNCells")
}

enum Kind {
    Simple,
    Lstm,
    Gru { resets_after: bool },
    ConvLstm(Sliding),
}

pub struct Cell<'a> {
    kind: Kind,
    keras: Keras,
    /// Has the activations.
    settings: Settings<'a>,
    units: i64,
    kernel: Val<'a>,
    recurrent_kernel: Val<'a>,
    bias: Option<Val<'a>>,
}

impl<'a> Cell<'a> {
    /// The cells of a recurrent layer, from the first to the last, with weights in the type of `x`.
    pub fn all_of(call: &Call<'a>, x: Val<'a>) -> Result<Vec<Self>> {
        if !matches!(call.layer.class, "RNN" | "StackedRNNCells") {
            return Ok(vec![Self::of(call, x)?]);
        }
        call.settings.ignore(&["cell", "cells"]);
        let mut cells = Vec::new();
        for child in &call.layer.children {
            ensure!(is_cell(child), "`{}` is no recurrent cell", child.class);
            let inner = Call::new(child, call.net, Arguments::only(x))?;
            cells.extend(call.net.within(child.name, || Self::all_of(&inner, x))?);
            inner.settings.check_all_read()?;
        }
        ensure!(!cells.is_empty(), "the layer has no cell");
        Ok(cells)
    }

    fn of(call: &Call<'a>, x: Val<'a>) -> Result<Self> {
        let settings = &call.settings;
        settings.ignore(&["activation", "recurrent_activation"]);
        // These change how the weights start, or how the same sums are arranged.
        settings.ignore(&["unit_forget_bias", "implementation", "use_cudnn", "enable_caching_device", "kernel_size"]);
        let (kind, gates) = match call.layer.class.trim_end_matches("Cell") {
            "SimpleRNN" => (Kind::Simple, 1),
            "LSTM" => (Kind::Lstm, 4),
            "GRU" => (Kind::Gru { resets_after: settings.flag("reset_after")? }, 3),
            class if class.starts_with("ConvLSTM") => (Kind::ConvLstm(Sliding::of(settings, spatial_rank(call))?), 4),
            class => bail!("`{class}` is no recurrent layer"),
        };
        let units = settings.size(if matches!(kind, Kind::ConvLstm(_)) { "filters" } else { "units" })?;
        let mut weights = call.weights();
        let kernel = weights.next("kernel", x)?;
        let recurrent_kernel = weights.next("recurrent_kernel", x)?;
        check_sizes(recurrent_kernel, &[units, units * gates])?;
        let bias = weights.next_if(settings.or("use_bias", true)?, "bias", x)?;
        Ok(Self {
            kind,
            keras: call.layer.keras,
            settings: call.layer.settings(),
            units,
            kernel,
            recurrent_kernel,
            bias,
        })
    }

    pub fn state_count(&self) -> usize {
        if matches!(self.kind, Kind::Lstm | Kind::ConvLstm(_)) { 2 } else { 1 }
    }

    /// The states that it starts in, for sequences that have their steps on axis 1.
    pub fn zero_states(&self, sequences: Val<'a>) -> Vec<Val<'a>> {
        let net = sequences.net;
        let mut dims = vec![sequences.dim(0), net.int(self.units)];
        if let Kind::ConvLstm(sliding) = &self.kind {
            // Only its shape is used.
            let result = sliding.convolve(sequences.reduce("Sum", &[1], false), self.kernel);
            dims.splice(1..1, (1..result.rank() - 1).map(|axis| result.dim(axis)).collect_vec());
        }
        vec![net.zeros(sequences.dtype(), &dims); self.state_count()]
    }

    /// The next states, of which the first is the output. `states` has as many as [`Cell::state_count`] says.
    pub fn step(&self, x: Val<'a>, states: &[Val<'a>]) -> Result<Vec<Val<'a>>> {
        let state = states[0];
        let sums = || add_bias(x.matmul(self.kernel) + state.matmul(self.recurrent_kernel), self.bias);
        match &self.kind {
            Kind::Simple => Ok(vec![self.activate(sums())?]),
            Kind::Lstm => self.lstm(sums(), states[1]),
            Kind::Gru { resets_after } => Ok(vec![self.gru(x, state, *resets_after)?]),
            Kind::ConvLstm(sliding) => {
                let of_state = Sliding::unit(sliding.strides.len()).convolve(state, self.recurrent_kernel);
                self.lstm(add_bias(sliding.convolve(x, self.kernel), self.bias) + of_state, states[1])
            }
        }
    }

    fn activate(&self, x: Val<'a>) -> Result<Val<'a>> {
        activations::apply(self.keras, &self.settings, "activation", x)
    }

    fn gate(&self, x: Val<'a>) -> Result<Val<'a>> {
        activations::apply(self.keras, &self.settings, "recurrent_activation", x)
    }

    fn lstm(&self, sums: Val<'a>, memory: Val<'a>) -> Result<Vec<Val<'a>>> {
        let [input, forget, candidate, output] = sums.split();
        let memory = self.gate(forget)? * memory + self.gate(input)? * self.activate(candidate)?;
        Ok(vec![self.gate(output)? * self.activate(memory)?, memory])
    }

    fn gru(&self, x: Val<'a>, state: Val<'a>, resets_after: bool) -> Result<Val<'a>> {
        // Resetting after the product needs a second row of biases, for the state.
        let bias = |row| self.bias.map(|bias| if resets_after { bias.at(0, row) } else { bias });
        let [update, reset, candidate] = add_bias(x.matmul(self.kernel), bias(0)).split();
        let (update, of_state) = if resets_after {
            let of_state: [_; 3] = add_bias(state.matmul(self.recurrent_kernel), bias(1)).split();
            (update + of_state[0], self.gate(reset + of_state[1])? * of_state[2])
        } else {
            let kernels: [_; 3] = self.recurrent_kernel.split();
            let reset = self.gate(reset + state.matmul(kernels[1]))?;
            (update + state.matmul(kernels[0]), (reset * state).matmul(kernels[2]))
        };
        let update = self.gate(update)?;
        Ok(update * state + (update.number(1.0) - update) * self.activate(candidate + of_state)?)
    }
}
