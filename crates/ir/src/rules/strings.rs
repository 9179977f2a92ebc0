//! Strings, and the Examples that are parsed from them.

use smallvec::smallvec;
use tfport_tensor::DType;

use super::Types;
use super::operands::{Operands, at_least, broadcast_all, common_dtype, expect};
use crate::op::{Feature, FeatureKind, Text};
use crate::{Dim, Result, Type, bail, ensure};

pub(super) fn text(x: &Operands<'_>, text: &Text) -> Result<Types> {
    let all = x.all_tensors()?;
    let (a, formats) = (all[0], matches!(text, Text::Format(_) | Text::Encode(_)));
    let (strings, operands) = match text {
        Text::Join(_) => (all.len(), all.len()),
        Text::Substring { .. } => (1, 3),
        Text::NGrams(_) | Text::Encode(_) => (1, 2),
        _ => (1, 1),
    };
    ensure!(all.len() == operands, "expected {operands} operands, not {}", all.len());
    ensure!((common_dtype(&all[..strings])? == DType::String) != formats, "this string op does not take {}", a.dtype);
    let vector = |dtype, length: &Dim| Type::tensor(dtype, [length.clone()]);
    Ok(smallvec![match text {
        Text::Hash { buckets, .. } => {
            ensure!((1..=i64::MAX as u64).contains(buckets), "there cannot be {buckets} buckets");
            a.with_dtype(DType::I64)
        }
        Text::Parse(dtype) => {
            ensure!(dtype.is_number(), "{dtype} is not a number");
            a.with_dtype(*dtype)
        }
        Text::Format(_) | Text::ChangeCase { .. } | Text::Strip | Text::RegexReplace { .. } => {
            a.with_dtype(DType::String)
        }
        Text::Normalize(_) | Text::OffsetMap(_) => a.with_dtype(DType::String),
        Text::Tokenize(tokenizer) => {
            let splits = vector(DType::I64, &(&expect(a, DType::String, 1)?[0] + &Dim::Known(1)));
            let count = Dim::fresh();
            let per_token =
                [DType::String, tokenizer.id_type(), DType::I64, DType::I64].map(|dtype| vector(dtype, &count));
            return Ok([splits].into_iter().chain(per_token).collect());
        }
        Text::Length { .. } => a.with_dtype(DType::I32),
        Text::RegexFullMatch(_) => a.with_dtype(DType::Bool),
        Text::Join(_) | Text::Substring { .. } => Type::maybe_ranked(DType::String, broadcast_all(&all)?),
        Text::ReduceJoin(_) => Type::tensor(DType::String, at_least(a, 1)?.iter().rev().skip(1).rev().cloned()),
        Text::Split { .. } | Text::SplitAny { .. } =>
            return Ok(sparse_rows(DType::String, &expect(a, DType::String, 1)?[0])),
        Text::NGrams(_) => {
            expect(a, DType::String, 1)?;
            return Ok(smallvec![
                vector(DType::String, &Dim::fresh()),
                vector(DType::I64, &expect(all[1], DType::I64, 1)?[0])
            ]);
        }
        Text::Decode { .. } => {
            let (splits, count) = (&expect(a, DType::String, 1)?[0] + &Dim::Known(1), Dim::fresh());
            return Ok(smallvec![vector(DType::I64, &splits), vector(DType::I32, &count), vector(DType::I64, &count)]);
        }
        Text::Bytes(length) => {
            Type::tensor(
                DType::U8,
                [expect(a, DType::String, 1)?[0].clone(), length.map_or_else(Dim::fresh, Dim::from)],
            )
        }
        Text::ProtoField(field) => return Ok(sparse_rows(field.dtype, &expect(a, DType::String, 1)?[0])),
        Text::Fields(csv) => {
            Type::tensor(DType::String, [expect(a, DType::String, 1)?[0].clone(), csv.columns.len().into()])
        }
        Text::Order => vector(DType::I64, &expect(a, DType::String, 1)?[0]),
        Text::Encode(_) => {
            expect(a, DType::I32, 1)?;
            vector(DType::String, &(&expect(all[1], DType::I64, 1)?[0] - &Dim::Known(1)))
        }
    }])
}

/// The indices, values and shape of a sparse matrix of `count` rows.
fn sparse_rows(dtype: DType, count: &Dim) -> Types {
    let entries = Dim::fresh();
    smallvec![
        Type::tensor(DType::I64, [entries.clone(), Dim::Known(2)]),
        Type::tensor(dtype, [entries]),
        Type { contents: Some(vec![count.clone(), Dim::fresh()]), ..Type::fixed(DType::I64, &[2]) },
    ]
}

pub(super) fn parse_example(x: &Operands<'_>, features: &[Feature]) -> Result<Types> {
    let all = x.all_tensors()?;
    let batch = &expect(all[0], DType::String, 1)?[0];
    let (mut defaults, mut types) = (all[1..].iter(), Types::new());
    for Feature { key, dtype, kind } in features {
        let key = String::from_utf8_lossy(key);
        ensure!(matches!(dtype, DType::F32 | DType::I64 | DType::String), "feature {key:?} cannot be {dtype}");
        match kind {
            FeatureKind::Dense { shape } | FeatureKind::Padded { shape } => {
                let Some(default) = defaults.next() else { bail!("feature {key:?} has no default operand") };
                ensure!(default.dtype == *dtype, "feature {key:?} is {dtype}, but its default is {default}");
                let longest = matches!(kind, FeatureKind::Padded { .. }).then(Dim::fresh);
                let dims = [batch.clone()].into_iter().chain(longest).chain(shape.iter().map(|&size| size.into()));
                types.push(Type::tensor(*dtype, dims));
            }
            FeatureKind::Sparse => types.extend(sparse_rows(*dtype, batch)),
            FeatureKind::Steps => types.extend([
                Type::tensor(*dtype, [Dim::fresh()]),
                Type::tensor(DType::I64, [Dim::fresh()]),
                Type::tensor(DType::I64, [batch + &Dim::Known(1)]),
                Type::tensor(DType::Bool, [batch.clone()]),
            ]),
            FeatureKind::Ragged => {
                types
                    .extend([Type::tensor(*dtype, [Dim::fresh()]), Type::tensor(DType::I64, [batch + &Dim::Known(1)])]);
            }
        }
    }
    ensure!(defaults.next().is_none(), "there are more defaults than dense features");
    Ok(types)
}
