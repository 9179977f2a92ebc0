//! What TensorFlow's arithmetic optimiser does to functions, comparisons and extremes.

use tfport_ir::Result;

use super::{Rewriter, Term, TermId};

/// Functions that never fall, and those that never rise.
const RISING: [&str; 24] = [
    "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Ceil", "Elu", "Erf", "Exp", "Expm1", "Floor", "Log", "Log1p", "Relu",
    "Relu6", "Rint", "Selu", "Sigmoid", "Sign", "Sinh", "Softplus", "Softsign", "Sqrt", "Tanh",
];
const FALLING: [&str; 4] = ["Acos", "Erfc", "Neg", "Rsqrt"];

/// The only ones that TensorFlow 2.22 still takes out of an `ArgMax` or `ArgMin`.
const NEVER_FLAT: [&str; 8] = ["Acosh", "Asin", "Asinh", "Log", "Log1p", "Neg", "Rsqrt", "Sqrt"];

/// How many functions in a row are moved past one extreme, which bounds the recursion.
const MOST_FUNCTIONS: usize = 32;

impl Rewriter<'_, '_> {
    pub(super) fn simplify_arithmetic(&mut self, term: TermId) -> Result<TermId> {
        let simpler = match self.term(term).op {
            "Log" => self.logarithm(term),
            "Sub" => self.exp_minus_one(term),
            "Pow" => self.power(term),
            "LogicalNot" => self.negated_comparison(term),
            "Max" | "Min" | "ArgMax" | "ArgMin" | "MaxPool" | "MaxPoolV2" | "MaxPool3D" if !self.is_fetched => {
                self.extreme_of_function(term, MOST_FUNCTIONS)
            }
            _ => None,
        };
        simpler.unwrap_or(Ok(term))
    }

    /// `log(softmax(x))` and `log(1 + x)` become single ops, which keep the digits of small values.
    fn logarithm(&mut self, term: TermId) -> Option<Result<TermId>> {
        let [argument] = self.operands_of(term, &["Log"])?;
        if let Some([logits]) = self.operands_of(argument, &["Softmax"]) {
            return (!self.term(argument).is_shared).then(|| self.node("LogSoftmax", term, &[logits]));
        }
        let [left, right] = self.operands_of(argument, &["Add", "AddV2"])?;
        let [x, _] =
            [[left, right], [right, left]].into_iter().find(|&[x, one]| self.number_beside(one, x) == Some(1.0))?;
        Some(self.node("Log1p", term, &[x]))
    }

    /// The result still counts as a difference, since a constant that is added to it would have met the 1 first.
    fn exp_minus_one(&mut self, term: TermId) -> Option<Result<TermId>> {
        let [power, one] = self.operands_of(term, &["Sub"])?;
        let [x] = self.operands_of(power, &["Exp"]).filter(|_| self.number_beside(one, power) == Some(1.0))?;
        Some(self.node("Expm1", term, &[x]).map(|exact| {
            let difference = Term { value: self.term(exact).value, ..self.term(term).clone() };
            self.optimiser.add(difference)
        }))
    }

    /// Unlike the powers, the roots of minus infinity are NaN, and the others are rounded exactly.
    fn power(&mut self, term: TermId) -> Option<Result<TermId>> {
        let [x, exponent] = self.operands_of(term, &["Pow"]).filter(|_| self.is_float(term))?;
        Some(match self.number_beside(exponent, x)? {
            0.5 => self.node("Sqrt", term, &[x]),
            -0.5 => self.node("Rsqrt", term, &[x]),
            _ if self.term(x).is_approximate => return None,
            -1.0 => self.node("Reciprocal", term, &[x]),
            2.0 => self.node("Square", term, &[x]),
            3.0 => self.node("Square", term, &[x]).and_then(|square| self.node("Mul", term, &[x, square])),
            _ => return None,
        })
    }

    /// `!(a < b)` becomes `a >= b`, which is false for NaN where the original is true.
    fn negated_comparison(&mut self, term: TermId) -> Option<Result<TermId>> {
        let [comparison] = self.operands_of(term, &["LogicalNot"])?;
        let Term { op, operands, is_shared: false, .. } = self.term(comparison).clone() else { return None };
        let opposite = match op {
            "Less" => "GreaterEqual",
            "LessEqual" => "Greater",
            "Greater" => "LessEqual",
            "GreaterEqual" => "Less",
            _ => return None,
        };
        (!self.is_fetched).then(|| self.node(opposite, comparison, &operands))
    }

    /// `max(f(x))` becomes `f(max(x))`, and `argmax(f(x))` just `argmax(x)`, if `f` is monotonic. That changes the
    /// answer where `f` has ties or gives NaN, and where there is nothing to reduce.
    fn extreme_of_function(&mut self, term: TermId, depth: usize) -> Option<Result<TermId>> {
        let Term { op, mut operands, .. } = self.term(term).clone();
        let function = *operands.first().filter(|_| depth > 0)?;
        let Term { op: function_op, is_shared: false, .. } = *self.term(function) else { return None };
        let [x] = self.operands_of(function, &RISING).or_else(|| self.operands_of(function, &FALLING))?;
        let gives_position = matches!(op, "ArgMax" | "ArgMin");
        if gives_position && !self.optimiser.is_before_2_22 && !NEVER_FLAT.contains(&function_op) {
            return None;
        }
        // TensorFlow would rather fuse these two into the layer before them.
        let ends_layer = matches!(self.term(x).op, "BiasAdd" | "BiasAddV1")
            || matches!(self.term(x).op, "FusedBatchNorm" | "FusedBatchNormV2" | "FusedBatchNormV3");
        if ends_layer && matches!(function_op, "Relu" | "Relu6") {
            return None;
        }
        let extreme_op = match op {
            _ if RISING.contains(&function_op) => op,
            "Max" => "Min",
            "Min" => "Max",
            "ArgMax" => "ArgMin",
            "ArgMin" => "ArgMax",
            _ => return None,
        };
        // TensorFlow forgets which of its node's results `x` is, and takes the first. That is a fault, but it is the
        // answer that the model gives.
        let dtype = |term: TermId| self.builder.dtype(self.term(term).value);
        operands[0] = self.term(x).first_result.filter(|&first| dtype(first) == dtype(x)).unwrap_or(x);
        let mut swapped = || {
            let extreme = self.node(extreme_op, term, &operands)?;
            let extreme = self.extreme_of_function(extreme, depth - 1).unwrap_or(Ok(extreme))?;
            if gives_position { Ok(extreme) } else { self.node(function_op, function, &[extreme]) }
        };
        Some(swapped())
    }
}
