//! Whether an engine's outcome keeps the promise: TensorFlow's answer, or a refusal.

use std::fmt;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use tfport::{DType, Outputs, Tensor};

use super::case::Answer;

/// For each element of each output, how far it may be off beyond its last digits. `None` allows any value.
pub type Slack = Vec<Vec<Option<f64>>>;

/// What an engine made of one feed.
#[derive(Clone)]
pub enum Outcome {
    Answered(Vec<Tensor>),
    /// The same from Vespa, whose empty tensors have no sizes.
    Scored(Vec<Tensor>),
    /// It failed on this feed.
    Raised(String),
    /// tfport will not import or convert the graph.
    Refused,
    /// `encode` will not make Vespa's features of this feed.
    NotEncoded,
    /// Vespa failed on features that `encode` made. That is no rejection, since its C++ would not fail.
    NotScored(String),
    /// The engine has no way to take such a feed.
    Unfeedable,
    /// This is wrong whatever TensorFlow does.
    Broke(Failure),
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Verdict {
    Agreed,
    BothRejected,
    Refused,
    /// The outcomes differ in a way that the promise allows, or there is none to compare.
    Undecided,
    Failed(Failure),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Failure {
    pub fault: Fault,
    /// What the engine gave.
    pub ours: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Fault {
    WrongValue,
    WrongShape,
    Accepts,
    Raises,
    DoesNotLoad,
    Crashes,
}

impl Fault {
    pub fn with(self, ours: impl fmt::Display) -> Failure {
        Failure { fault: self, ours: ours.to_string() }
    }

    /// Whether it stands even where TensorFlow's answer is undefined.
    pub fn is_certain(self) -> bool {
        matches!(self, Self::DoesNotLoad | Self::Crashes)
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::WrongValue => "wrong value",
            Self::WrongShape => "wrong type or shape",
            Self::Accepts => "accepts what TensorFlow rejects",
            Self::Raises => "raises where TensorFlow answers",
            Self::DoesNotLoad => "does not load",
            Self::Crashes => "crashes or hangs",
        })
    }
}

pub fn judge(outcome: Outcome, answer: &Answer, slack: &Slack) -> Result<Verdict> {
    Ok(match (outcome, answer) {
        (Outcome::Refused, _) | (Outcome::NotEncoded, Answer::Values(_)) => Verdict::Refused,
        (Outcome::Unfeedable, _) | (_, Answer::Unable(_)) => Verdict::Undecided,
        (Outcome::Broke(failure), _) => Verdict::Failed(failure),
        (Outcome::Raised(_) | Outcome::NotEncoded, Answer::Rejected(_)) => Verdict::BothRejected,
        (Outcome::NotScored(message), Answer::Rejected(_)) => Verdict::Failed(Fault::Accepts.with(message)),
        (Outcome::Raised(message) | Outcome::NotScored(message), Answer::Values(_)) => {
            Verdict::Failed(Fault::Raises.with(message))
        }
        (Outcome::Answered(ours) | Outcome::Scored(ours), Answer::Rejected(_)) => {
            Verdict::Failed(Fault::Accepts.with(describe_all(&ours)))
        }
        (Outcome::Answered(ours), Answer::Values(theirs)) => {
            difference(&ours, &theirs.decode()?, slack)?.map_or(Verdict::Agreed, Verdict::Failed)
        }
        (Outcome::Scored(mut ours), Answer::Values(theirs)) => {
            for (got, (_, want)) in ours.iter_mut().zip(theirs.decode()?.iter()) {
                if got.is_empty() && want.is_empty() {
                    *got = want.clone();
                }
            }
            judge(Outcome::Answered(ours), answer, slack)?
        }
    })
}

fn difference(ours: &[Tensor], theirs: &Outputs, slack: &Slack) -> Result<Option<Failure>> {
    if ours.len() != theirs.iter().len() {
        return Ok(Some(Fault::WrongShape.with(describe_all(ours))));
    }
    for (output, (got, (name, want))) in ours.iter().zip(theirs.iter()).enumerate() {
        if got.dtype() != want.dtype() || got.shape() != want.shape() {
            return Ok(Some(Fault::WrongShape.with(describe_all(ours))));
        }
        if let Some(at) = first_wrong(got, want, slack.get(output).map_or(&[], Vec::as_slice))? {
            let place = format!("{name}[{at}] is {}, not {}", got.describe_element(at), want.describe_element(at));
            return Ok(Some(Fault::WrongValue.with(format_args!("{place}: {}", describe_all(ours)))));
        }
    }
    Ok(None)
}

fn first_wrong(got: &Tensor, want: &Tensor, slack: &[Option<f64>]) -> Result<Option<usize>> {
    let slack_at = |at: usize| slack.get(at).copied().unwrap_or(Some(0.0));
    let Some(digits) = LastDigits::of(want.dtype()) else {
        return Ok(
            (0..want.len()).find(|&at| slack_at(at).is_some() && got.element_bytes(at) != want.element_bytes(at))
        );
    };
    let got = got.to_f64s()?;
    let want = want.to_f64s()?;
    Ok((0..want.len()).find(|&at| slack_at(at).is_some_and(|slack| !digits.are_close(got[at], want[at], slack))))
}

/// The difference is relative however small a value is, so that a lost probability shows.
struct LastDigits {
    relative: f64,
    least_normal: f64,
}

impl LastDigits {
    fn of(dtype: DType) -> Option<Self> {
        match dtype {
            DType::F64 => Some(Self { relative: 1e-10, least_normal: f64::MIN_POSITIVE }),
            DType::F32 => Some(Self { relative: 2e-5, least_normal: f32::MIN_POSITIVE.into() }),
            DType::F16 => Some(Self { relative: 4e-3, least_normal: tfport::f16::MIN_POSITIVE.into() }),
            DType::BF16 => Some(Self { relative: 3e-2, least_normal: tfport::bf16::MIN_POSITIVE.into() }),
            _ => None,
        }
    }

    fn are_close(&self, got: f64, want: f64, slack: f64) -> bool {
        if !want.is_finite() {
            return got == want || got.is_nan() && want.is_nan();
        }
        (got - want).abs() <= self.relative * want.abs() + self.least_normal + slack
    }
}

/// The type, the shape and the first elements.
pub fn describe(tensor: &Tensor) -> String {
    const SHOWN: usize = 18;
    let elements: Vec<_> = (0..tensor.len().min(SHOWN)).map(|at| tensor.describe_element(at)).collect();
    let more = if tensor.len() > SHOWN { " .." } else { "" };
    format!("{}{:?} {}{more}", tensor.dtype(), tensor.shape(), elements.join(" "))
}

pub fn describe_all<'a>(tensors: impl IntoIterator<Item = &'a Tensor>) -> String {
    tensors.into_iter().map(describe).collect::<Vec<_>>().join("; ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn small_values_are_compared_relatively_and_nan_only_equals_nan() {
        let wrong = |got: f32, want: f32, slack| {
            first_wrong(&Tensor::scalar(got), &Tensor::scalar(want), &[slack]).unwrap().is_some()
        };
        assert!(wrong(0.0, 1e-9, Some(0.0)));
        assert!(wrong(0.0, f32::NAN, Some(1.0)));
        assert!(wrong(f32::NAN, 0.0, Some(1.0)));
        assert!(wrong(f32::MAX, f32::INFINITY, Some(0.0)));
        assert!(!wrong(1.000_001e-9, 1e-9, Some(0.0)));
        assert!(!wrong(-1e-40, 0.0, Some(0.0)));
        assert!(!wrong(0.0, 1e-9, Some(1e-8)));
        assert!(!wrong(0.0, f32::NAN, None));
    }
}
