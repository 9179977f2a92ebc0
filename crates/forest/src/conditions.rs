//! Yggdrasil's conditions, as tests on the forest's row.

use itertools::{Itertools, izip};
use tfport_ir::op::{Test, WeightedFeature};
use tfport_ir::{Diagnostic, Result, bail, ensure};

use crate::inputs::{Feature, Layout, SetFeature};
use crate::messages::{Condition, Oblique, Split};

/// A test that agrees with a condition, or with its opposite.
pub(crate) struct Translation {
    pub test: Test,
    pub is_opposite: bool,
}

impl From<Test> for Translation {
    fn from(test: Test) -> Self {
        Self { test, is_opposite: false }
    }
}

pub(crate) fn translate(split: &Split, layout: &mut Layout<'_>) -> Result<Translation> {
    let Some(condition) = split.condition.as_ref().and_then(|condition| condition.known.as_ref()) else {
        bail!("a condition is of a kind that TensorFlow cannot feed, such as one on a sequence of vectors");
    };
    let at_least = |feature, threshold: f32| {
        // A bin that holds only 0 is bounded by subnormals, and TensorFlow's threads take those for 0.
        let threshold = if threshold.is_subnormal() { 0.0 } else { threshold };
        Test::AtLeast { feature, threshold, if_nan: split.if_missing }.into()
    };
    let is_nan = |feature| Translation {
        test: Test::AtLeast { feature, threshold: f32::NEG_INFINITY, if_nan: false },
        is_opposite: true,
    };
    Ok(match (condition, layout.feature(split.column)?) {
        (Condition::Oblique(oblique), _) => weighted(oblique, layout)?.into(),
        (Condition::Higher(threshold), Feature::Number { place, .. }) => at_least(place, threshold.value),
        (Condition::HigherBin(bin), Feature::Number { place, boundaries }) => {
            // A number's bin is how many boundaries are no greater than it.
            let bin = usize::try_from(bin.number).unwrap_or(0);
            ensure!(bin <= boundaries.len(), "a condition names bin {bin} of {}", boundaries.len() + 1);
            at_least(place, bin.checked_sub(1).map_or(f32::NEG_INFINITY, |below| boundaries[below]))
        }
        (Condition::IsTrue(()), Feature::Boolean { place }) => at_least(place, 0.5),
        (Condition::IsMissing(()), Feature::Number { place, .. } | Feature::Boolean { place }) => is_nan(place),
        (Condition::IsMissing(()), Feature::Category { place, .. }) => {
            Test::Among { feature: place, categories: vec![0] }.into()
        }
        (Condition::IsMissing(()), Feature::Set { set, .. }) => is_nan(layout.member(SetFeature { set, category: 0 })),
        (Condition::Contains(elements), feature) => contains(elements.categories.clone(), feature, split, layout)?,
        (Condition::ContainsBit(bitmap), feature) => {
            let is_set = |bit: &usize| bitmap.bits[bit / 8] >> (bit % 8) & 1 != 0;
            let categories = (0..bitmap.bits.len() * 8).filter(is_set).map(|bit| bit as u32).collect();
            contains(categories, feature, split, layout)?
        }
        (Condition::Higher(_) | Condition::HigherBin(_) | Condition::IsTrue(()), _) => {
            return Err(misfit(split.column));
        }
    })
}

fn misfit(column: i32) -> Diagnostic {
    Diagnostic::new(format_args!("a condition does not fit the type of column {column}"))
}

fn contains(
    mut categories: Vec<u32>,
    feature: Feature<'_>,
    split: &Split,
    layout: &mut Layout<'_>,
) -> Result<Translation> {
    let (Feature::Category { count, .. } | Feature::Set { count, .. }) = feature else {
        return Err(misfit(split.column));
    };
    categories.retain(|&category| category < count);
    categories.sort_unstable();
    categories.dedup();
    match feature {
        Feature::Category { place, .. } => {
            let shifted = categories.iter().map(|category| category + 1);
            let mut categories = split.if_missing.then_some(0).into_iter().chain(shifted).collect_vec();
            // The shorter list is less work for an engine that tests its categories one by one.
            let is_opposite = categories.len() > (count as usize).div_ceil(2);
            if is_opposite {
                categories = (0..=count).filter(|category| categories.binary_search(category).is_err()).collect();
            }
            Ok(Translation { test: Test::Among { feature: place, categories }, is_opposite })
        }
        Feature::Set { set, .. } => {
            // With no category, a term of no weight would not notice a missing set.
            if categories.is_empty() {
                let feature = layout.member(SetFeature { set, category: 0 });
                return Ok(Test::AtLeast { feature, threshold: 2.0, if_nan: split.if_missing }.into());
            }
            let stand_in = f32::from(u8::from(split.if_missing));
            let term = |&category| WeightedFeature {
                feature: layout.member(SetFeature { set, category }),
                weight: 1.0,
                stand_in,
            };
            Ok(Test::Weighted { terms: categories.iter().map(term).collect(), threshold: 0.5 }.into())
        }
        Feature::Number { .. } | Feature::Boolean { .. } => Err(misfit(split.column)),
    }
}

fn weighted(oblique: &Oblique, layout: &Layout<'_>) -> Result<Test> {
    let count = oblique.columns.len();
    if oblique.stand_ins.is_empty() && count > 0 {
        // Yggdrasil's engines disagree on such a condition, and which of them runs depends on its version.
        return Err(Diagnostic::new("an oblique condition does not say what stands in for a missing number")
            .with_help("train the forest again with a current version of its library"));
    }
    ensure!(oblique.weights.len() == count && oblique.stand_ins.len() == count, "an oblique condition is incomplete");
    let terms = izip!(&oblique.columns, &oblique.weights, &oblique.stand_ins).map(|(&column, &weight, &stand_in)| {
        let Feature::Number { place, .. } = layout.feature(column)? else { return Err(misfit(column)) };
        Ok(WeightedFeature { feature: place, weight, stand_in })
    });
    Ok(Test::Weighted { terms: terms.try_collect()?, threshold: oblique.threshold })
}
