//! The six ops that parse `tf.Example`s and `tf.SequenceExample`s. They differ in where they keep their keys.

use itertools::{Itertools, izip};
use tfport_ir::op::{Feature, FeatureKind};
use tfport_ir::{Builder, Diagnostic, Op, Result, Value, bail, ensure};
use tfport_tensor::DType;

use super::checks::require_equal;
use super::components::{Sparse, longest, row_count, row_lengths};
use super::strings::known_bytes;
use super::{Lowering, Ops, Outputs};
use crate::attrs::PartialShape;
use crate::import::features::FeaturePart;

pub(super) const OPS: Ops = &[
    ("ParseExample ParseExampleV2 ParseSingleExample", parse_example),
    ("ParseSequenceExample ParseSequenceExampleV2 ParseSingleSequenceExample", parse_sequence_example),
];

type Keys = Vec<Vec<u8>>;

/// The keys of the sparse, dense and ragged features of an Example, a context or the feature lists.
struct Group {
    /// What the group's attributes start with.
    prefix: &'static str,
    sparse: Keys,
    dense: Keys,
    ragged: Keys,
}

fn key_vector(cx: &mut Lowering<'_>, index: usize) -> Result<Keys> {
    let keys = cx.input(index).and_then(|keys| cx.known_tensor(keys, "list of feature keys"))?;
    Ok(keys.as_strings()?.iter().map(<[u8]>::to_vec).collect())
}

fn key_attr(cx: &Lowering<'_>, name: &str) -> Result<Keys> {
    Ok(cx.attr_or::<Vec<&[u8]>>(name, Vec::new())?.into_iter().map(<[u8]>::to_vec).collect())
}

impl Group {
    /// From three vectors of keys, in the operands from `first` on.
    fn from_vectors(cx: &mut Lowering<'_>, prefix: &'static str, first: usize) -> Result<Self> {
        Ok(Self {
            prefix,
            sparse: key_vector(cx, first)?,
            dense: key_vector(cx, first + 1)?,
            ragged: key_vector(cx, first + 2)?,
        })
    }

    fn from_attrs(cx: &Lowering<'_>, prefix: &'static str) -> Result<Self> {
        let keys = |kind: &str| key_attr(cx, &format!("{prefix}{kind}_keys"));
        Ok(Self { prefix, sparse: keys("sparse")?, dense: keys("dense")?, ragged: Vec::new() })
    }

    /// From an operand per key, starting at `next`, which moves past them.
    fn from_scalars(cx: &mut Lowering<'_>, prefix: &'static str, next: &mut usize) -> Result<Self> {
        let mut keys = |kind: &str| -> Result<Keys> {
            let first = *next;
            *next = first.saturating_add(cx.attr_or(&format!("N{prefix}{kind}"), 0)?);
            (first..*next).map(|index| cx.input(index).and_then(|key| known_bytes(cx, key, "feature key"))).collect()
        };
        Ok(Self { prefix, sparse: keys("sparse")?, dense: keys("dense")?, ragged: Vec::new() })
    }

    /// An attribute that has an entry for each of `keys`.
    fn per_key<'a, T>(&self, cx: &Lowering<'a>, name: &str, keys: &Keys) -> Result<Vec<T>>
    where
        Vec<T>: crate::attrs::FromAttr<'a>,
    {
        let name = format!("{}{name}", self.prefix);
        let entries = cx.attr_or(&name, Vec::new())?;
        ensure!(entries.len() == keys.len(), "`{name}` has {} entries for {} keys", entries.len(), keys.len());
        Ok(entries)
    }

    /// What each of the op's results for this group is, in their order. A dense and a ragged feature have these parts.
    fn results(&self, dense: &[&'static str], ragged: &[&'static str]) -> Vec<FeaturePart> {
        let kinds = [(&self.sparse, FeatureKind::Sparse.parts()), (&self.dense, dense), (&self.ragged, ragged)];
        let pairs = kinds.into_iter().flat_map(|(keys, parts)| parts.iter().cartesian_product(keys));
        pairs.map(|(&part, key)| FeaturePart { key: String::from_utf8_lossy(key).into(), part }).collect()
    }

    /// As [`Group::results`], for an Example or a context.
    fn plain_results(&self) -> Vec<FeaturePart> {
        self.results(&[""], FeatureKind::Ragged.parts())
    }

    /// The sparse, dense and ragged features in turn.
    fn features(&self, cx: &Lowering<'_>, dense_types: Vec<DType>) -> Result<Vec<Feature>> {
        ensure!(
            dense_types.len() == self.dense.len(),
            "there are {} types or defaults for {} dense keys",
            dense_types.len(),
            self.dense.len()
        );
        let types = [
            self.per_key(cx, "sparse_types", &self.sparse)?,
            dense_types,
            self.per_key(cx, "ragged_value_types", &self.ragged)?,
        ];
        let dense: Vec<_> = self.per_key(cx, "dense_shapes", &self.dense)?.iter().map(dense_kind).try_collect()?;
        let kinds = [vec![FeatureKind::Sparse; self.sparse.len()], dense, vec![FeatureKind::Ragged; self.ragged.len()]];
        let keys = self.sparse.iter().chain(&self.dense).chain(&self.ragged).cloned();
        Ok(izip!(keys, types.concat(), kinds.concat()).map(|(key, dtype, kind)| Feature { key, dtype, kind }).collect())
    }
}

fn dense_kind(shape: &PartialShape) -> Result<FeatureKind> {
    let rest = PartialShape(shape.0.as_ref().and_then(|sizes| Some(sizes.get(1..)?.to_vec())));
    match (shape.sizes(), rest.sizes()) {
        (Some(shape), _) => Ok(FeatureKind::Dense { shape }),
        (_, Some(shape)) => Ok(FeatureKind::Padded { shape }),
        _ => bail!("only the first size of a dense feature may be unknown"),
    }
}

/// The results of one parse, which are handed out in the order of its features.
struct Parsed {
    results: std::vec::IntoIter<Value>,
    /// Whether the operand was a scalar, so that the results have no batch axis.
    single: bool,
}

impl Parsed {
    fn new(cx: &mut Lowering<'_>, features: Vec<Feature>, defaults: &[Value]) -> Result<Self> {
        let serialized = cx.input(0)?;
        let single = cx.op().contains("Single") || cx.ty(serialized).rank() == Some(0);
        let batch = if single { cx.reshape_to(serialized, &[1]) } else { cx.with_rank(serialized, 1) }?;
        Ok(Self {
            results: cx
                .emit_many(Op::ParseExample(features.into()), &[&[batch], defaults].concat())?
                .into_vec()
                .into_iter(),
            single,
        })
    }

    fn next<const N: usize>(&mut self) -> Result<[Value; N]> {
        self.results.next_array().ok_or_else(|| Diagnostic::new("a parsed feature is missing"))
    }

    fn dense(&self, b: &mut Builder, x: Value) -> Result<Value> {
        if self.single { b.squeeze(x, 0) } else { Ok(x) }
    }

    fn sparse(&self, b: &mut Builder, [indices, values, shape]: [Value; 3]) -> Result<[Value; 3]> {
        let first = i64::from(self.single);
        Ok([b.slice_at(indices, 1, first, i64::MAX)?, values, b.slice_at(shape, 0, first, i64::MAX)?])
    }

    /// The outputs for the features of an Example or a context.
    fn plain(&mut self, cx: &mut Lowering<'_>, group: &Group) -> Result<Vec<Value>> {
        let sparse: Vec<_> =
            group.sparse.iter().map(|_| self.next().and_then(|parts| self.sparse(cx, parts))).try_collect()?;
        let dense: Vec<_> = group.dense.iter().map(|_| self.next().and_then(|[x]| self.dense(cx, x))).try_collect()?;
        let mut ragged = Vec::new();
        for dtype in group.per_key(cx, "ragged_split_types", &group.ragged)? {
            let [values, splits] = self.next()?;
            ragged.push([values, cx.cast(splits, dtype)?]);
        }
        Ok([by_component(&sparse), dense, by_component(&ragged)].concat())
    }
}

/// The ops give the first component of every feature, then the second, and so on.
fn by_component<const N: usize>(features: &[[Value; N]]) -> Vec<Value> {
    (0..N).flat_map(|component| features.iter().map(move |parts| parts[component])).collect()
}

fn defaults(cx: &mut Lowering<'_>, first: usize, count: usize) -> Result<(Vec<Value>, Vec<DType>)> {
    (first..first + count).map(|index| cx.input(index).map(|default| (default, cx.dtype(default)))).collect()
}

fn record_results(cx: &mut Lowering<'_>, results: Vec<FeaturePart>) {
    let node = cx.origin().name.clone();
    cx.world.parsed.insert(node, results);
}

fn parse_example(cx: &mut Lowering<'_>) -> Result<Outputs> {
    cx.ignore(&["num_sparse"]);
    let mut next = 2;
    let (group, first_default) = match cx.op() {
        "ParseExampleV2" => (Group::from_vectors(cx, "", 2)?, 5),
        "ParseSingleExample" => (Group::from_attrs(cx, "")?, 1),
        _ => (Group::from_scalars(cx, "", &mut next)?, next),
    };
    let (defaults, dense_types) = defaults(cx, first_default, group.dense.len())?;
    let features = group.features(cx, dense_types)?;
    record_results(cx, group.plain_results());
    Ok(Parsed::new(cx, features, &defaults)?.plain(cx, &group)?.into())
}

/// The context, the feature lists, which of the dense lists may be missing, and the first default's operand.
fn sequence_keys(cx: &mut Lowering<'_>) -> Result<(Group, Group, Vec<bool>, usize)> {
    const PREFIXES: [&str; 2] = ["context_", "feature_list_"];
    let mut next = 2;
    let (context, lists, optional) = match cx.op() {
        "ParseSequenceExampleV2" => {
            let flags = cx.input(8).and_then(|flags| cx.known_ints(flags, "list of optional features"))?;
            let optional = flags.into_iter().map(|flag| flag != 0).collect();
            return Ok((
                Group::from_vectors(cx, PREFIXES[0], 2)?,
                Group::from_vectors(cx, PREFIXES[1], 5)?,
                optional,
                9,
            ));
        }
        "ParseSequenceExample" => (
            Group::from_attrs(cx, PREFIXES[0])?,
            Group::from_attrs(cx, PREFIXES[1])?,
            key_attr(cx, "feature_list_dense_missing_assumed_empty")?,
        ),
        _ => (
            Group::from_scalars(cx, PREFIXES[0], &mut next)?,
            Group::from_scalars(cx, PREFIXES[1], &mut next)?,
            key_vector(cx, 1)?,
        ),
    };
    let optional = lists.dense.iter().map(|key| optional.contains(key)).collect();
    Ok((context, lists, optional, next))
}

fn parse_sequence_example(cx: &mut Lowering<'_>) -> Result<Outputs> {
    cx.ignore(&["Ncontext_sparse", "Ncontext_dense", "Nfeature_list_sparse", "Nfeature_list_dense"]);
    let (context, lists, optional, first_default) = sequence_keys(cx)?;
    ensure!(optional.len() == lists.dense.len(), "each dense feature list must say whether it may be missing");
    let (defaults, dense_types) = defaults(cx, first_default, context.dense.len())?;
    let listed = lists.features(cx, lists.per_key(cx, "dense_types", &lists.dense)?)?;
    let as_steps = listed.iter().map(|feature| Feature { kind: FeatureKind::Steps, ..feature.clone() });
    let features = context.features(cx, dense_types)?.into_iter().chain(as_steps).collect();
    let gives_lengths = cx.op() != "ParseSingleSequenceExample";
    let dense_parts: &[&str] = if gives_lengths { &["", "/lengths"] } else { &[""] };
    let list_results = lists.results(dense_parts, &["/values", "/row_splits", "/step_splits"]);
    record_results(cx, [context.plain_results(), list_results].concat());
    let mut parsed = Parsed::new(cx, features, &defaults)?;
    let context = parsed.plain(cx, &context)?;
    let (mut sparse, mut dense, mut ragged) = (Vec::new(), Vec::new(), Vec::new());
    let split_types = lists.per_key::<DType>(cx, "ragged_split_types", &lists.ragged)?;
    for feature in &listed {
        let steps @ [values, inner, outer, _] = parsed.next()?;
        match feature.kind {
            FeatureKind::Sparse => sparse
                .push(Sparse::from_ragged(cx, &[outer, inner], values).and_then(|x| parsed.sparse(cx, x.parts()))?),
            FeatureKind::Ragged => {
                let dtype = split_types[ragged.len()];
                ragged.push([values, cx.cast(outer, dtype)?, cx.cast(inner, dtype)?]);
            }
            _ => {
                let [padded, lengths] = dense_list(cx, feature, steps, optional[dense.len()])?;
                dense.push([parsed.dense(cx, padded)?, parsed.dense(cx, lengths)?]);
            }
        }
    }
    let mut dense_outputs = by_component(&dense);
    if !gives_lengths {
        dense_outputs.truncate(dense.len());
    }
    Ok([context, by_component(&sparse), dense_outputs, by_component(&ragged)].concat().into())
}

/// A feature list whose steps all have one shape, padded with zeros, and each example's number of steps.
fn dense_list(
    b: &mut Builder,
    feature: &Feature,
    [values, inner, outer, present]: [Value; 4],
    optional: bool,
) -> Result<[Value; 2]> {
    let key = String::from_utf8_lossy(&feature.key);
    let FeatureKind::Dense { shape } = &feature.kind else {
        bail!("the steps of feature list {key:?} need a known shape")
    };
    if !optional {
        b.assert(present, &format!("feature list {key:?} is required, but missing"))?;
    }
    let length = tfport_tensor::element_count(shape)?;
    let (found, expected) = (row_lengths(b, inner)?, b.int(length as i64));
    require_equal(b, found, expected, &format!("each step of feature list {key:?} must have {length} values"))?;
    let step = [row_count(b, inner)?, b.int_vector(&shape.iter().map(|&size| size as i64).collect_vec())];
    let (steps, lengths) = (b.reshape_from(values, &step)?, row_lengths(b, outer)?);
    let operands =
        [steps, b.emit(Op::SegmentIds, &[outer])?, row_count(b, outer)?, longest(b, lengths)?, b.zero(feature.dtype)?];
    Ok([b.emit(Op::RaggedToDense, &operands)?, lengths])
}
