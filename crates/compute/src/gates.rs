//! What a recurrent cell does with one example's products. Each gate is as long as the state.

use itertools::izip;

use crate::with_math;

/// `sums` are the input, output, forget and candidate gates before their activations.
pub fn lstm(sums: &mut [f32], state: &mut [f32], memory: &mut [f32]) {
    let units = state.len();
    with_math(
        #[inline(always)]
        |math| {
            let (gates, candidate) = sums.split_at_mut(3 * units);
            for gate in &mut *gates {
                *gate = math.sigmoid(*gate);
            }
            for (memory, input, forget, &candidate) in izip!(&mut *memory, &*gates, &gates[2 * units..], &*candidate) {
                *memory = forget * *memory + input * math.tanh(candidate);
            }
            for (state, output, &memory) in izip!(state, &gates[units..], &*memory) {
                *state = output * math.tanh(memory);
            }
        },
    );
}

/// Makes the update and reset gates of their two terms, in the place of the first.
pub fn gru_gates(gates: &mut [f32], from_state: &[f32]) {
    with_math(
        #[inline(always)]
        |math| {
            for (gate, term) in gates.iter_mut().zip(from_state) {
                *gate = math.sigmoid(*gate + term);
            }
        },
    );
}

/// The candidate is the tanh of its two terms.
pub fn gru_update(update: &[f32], [from_input, from_state]: [&[f32]; 2], state: &mut [f32]) {
    with_math(
        #[inline(always)]
        |math| {
            for (state, update, from_input, from_state) in izip!(state, update, from_input, from_state) {
                *state = update * *state + (1.0 - update) * math.tanh(from_input + from_state);
            }
        },
    );
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::gemm::tests::integers;
    use crate::simd::under_every_level;

    #[test]
    fn both_cells_follow_their_formulas_for_any_number_of_units() {
        let sigmoid = |x: f32| 1.0 / (1.0 + (-x).exp());
        let mut random = fastrand::Rng::with_seed(7);
        under_every_level(|| {
            for units in 1..70 {
                let [sums, before] = [4 * units, units].map(|count| integers(&mut random, count));
                let [mut state, mut memory, mut gru_state] = [(); 3].map(|()| before.clone());
                lstm(&mut sums.clone(), &mut state, &mut memory);
                let mut update = sums[..units].to_vec();
                gru_gates(&mut update, &sums[units..]);
                gru_update(&update, [&sums[2 * units..], &sums[3 * units..]], &mut gru_state);
                for unit in 0..units {
                    let [a, b, c, d] = std::array::from_fn(|gate| sums[gate * units + unit]);
                    let kept = sigmoid(c) * before[unit] + sigmoid(a) * d.tanh();
                    let mixed = sigmoid(a + b) * before[unit] + (1.0 - sigmoid(a + b)) * (c + d).tanh();
                    let errors = [memory[unit] - kept, state[unit] - sigmoid(b) * kept.tanh(), gru_state[unit] - mixed];
                    assert!(errors.iter().all(|error| error.abs() < 3e-6), "{errors:?}");
                }
            }
        });
    }
}
