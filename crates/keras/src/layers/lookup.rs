//! Lookups of strings and integers in a vocabulary.

use std::iter::repeat_n;

use itertools::Itertools;
use serde_json::Value as Json;
use tfport_ir::{Diagnostic, Result, bail, ensure};
use tfport_tensor::{DType, Tensor};

use super::Table;
use super::encoding::{Encoding, Mode, feature, hash};
use crate::call::{Arg, Call};
use crate::net::Val;
use crate::{PYTHON_ROUTE, json};

pub const LAYERS: Table =
    &[("StringLookup", |call| lookup(call, DType::String)), ("IntegerLookup", |call| lookup(call, DType::I64))];

/// A string, or the digits of an integer.
type Token = Vec<u8>;

fn token(value: &Json) -> Result<Token> {
    match json::contents(value) {
        Json::String(text) => Ok(text.clone().into_bytes()),
        Json::Number(number) => Ok(number.to_string().into_bytes()),
        _ => bail!("a vocabulary has an entry that is neither a string nor a number"),
    }
}

/// The tokens that come before a vocabulary's own.
pub struct Specials {
    pub mask: Option<Token>,
    pub unknown: Option<Token>,
    /// How many indices there are for unknown tokens.
    pub unknown_count: i64,
}

pub struct Vocabulary {
    dtype: DType,
    specials: Specials,
    tokens: Vec<Token>,
    /// The first index for unknown tokens. The mask has one of its own only where indices are the output.
    first_unknown: i64,
    /// Whether the file lists the special tokens too, as it then does in the weights of tf-idf.
    lists_specials: bool,
    pub encoding: Encoding,
}

impl Vocabulary {
    pub fn read(call: &Call<'_>, dtype: DType, specials: Specials) -> Result<Self> {
        let settings = &call.settings;
        settings.ignore(&["has_input_vocabulary", "idf_weights"]);
        if !matches!(settings.or("encoding", "utf-8")?.to_ascii_lowercase().as_str(), "utf-8" | "utf8") {
            return Err(settings.refuse("encoding"));
        }
        let mode = Mode::of(call)?;
        let mut tokens = listed_tokens(call)?;
        let first_unknown = i64::from(specials.mask.is_some() && mode == Mode::Int);
        let first = first_unknown + specials.unknown_count;
        let unknown = repeat_n(&specials.unknown, specials.unknown_count as usize);
        let expected = repeat_n(&specials.mask, first_unknown as usize).chain(unknown).map(Option::as_ref);
        let lists_specials = expected.eq(tokens.iter().take(first as usize).map(Some));
        if lists_specials {
            tokens.drain(..first as usize);
        }
        let size = first + tokens.len() as i64;
        // A token with a line break in it reads back as two.
        let stated = settings.optional("vocabulary_size")?.filter(|&stated| stated != 0).unwrap_or(size);
        ensure!(stated == size, "the vocabulary has {size} entries, and the config says {stated}");
        ensure!(tokens.iter().all_unique(), "the vocabulary has a token twice");
        let most: Option<i64> = settings.optional("max_tokens")?;
        let pads = settings.flag("pad_to_max_tokens")?;
        let depth = most.filter(|_| pads).unwrap_or(size);
        // Keras 3 gives int64 in every mode but tf-idf.
        let is_integer = mode == Mode::Int || call.is_keras_3();
        let dtype_of_output = match call.dtype {
            _ if mode == Mode::TfIdf => DType::F32,
            DType::String if !is_integer => DType::F32,
            DType::I32 if !call.is_keras_3() => DType::I32,
            _ if is_integer => DType::I64,
            stated => stated,
        };
        let encoding = Encoding { mode, depth, dtype: dtype_of_output };
        Ok(Self { dtype, specials, tokens, first_unknown, lists_specials, encoding })
    }

    fn constant<'a>(&self, call: &Call<'a>, shape: &[usize], tokens: &[Token]) -> Result<Val<'a>> {
        if self.dtype == DType::String {
            return Ok(call.net.constant(Tensor::strings(shape, tokens)));
        }
        let number = |token: &Token| std::str::from_utf8(token).ok()?.parse().ok();
        let Some(numbers) = tokens.iter().map(number).collect::<Option<Vec<i64>>>() else {
            bail!("the vocabulary has an entry that is no integer");
        };
        Ok(call.net.constant(Tensor::from_i64s(self.dtype, shape, &numbers)))
    }

    fn scalar<'a>(&self, call: &Call<'a>, token: &Token) -> Result<Val<'a>> {
        self.constant(call, &[], std::slice::from_ref(token))
    }

    /// The tokens, and their indices.
    fn columns<'a>(&self, call: &Call<'a>) -> Result<[Val<'a>; 2]> {
        let first = self.first_unknown + self.specials.unknown_count;
        let indices = Tensor::vector((first..).take(self.tokens.len()).collect());
        Ok([self.constant(call, &[self.tokens.len()], &self.tokens)?, call.net.constant(Ok::<_, Diagnostic>(indices))])
    }

    pub fn indices<'a>(&self, call: &Call<'a>, x: Val<'a>) -> Result<Val<'a>> {
        let count = self.specials.unknown_count;
        let [tokens, indices] = self.columns(call)?;
        let mut found =
            find(x, tokens, indices, indices.number(if count == 1 { self.first_unknown as f64 } else { -1.0 }));
        if let Some(mask) = &self.specials.mask {
            // An encoding drops an index that is past its end.
            let index = if self.encoding.mode == Mode::Int { 0 } else { self.encoding.depth };
            found = x.with("Equal", self.scalar(call, mask)?).choose(found.number(index as f64), found);
        }
        let is_hashed = call.settings.or("oov_method", "floormod")? == "farmhash" || self.dtype == DType::String;
        call.settings.ignore(&["salt"]);
        Ok(match count {
            0 => found
                .provided(found.with("NotEqual", -1.0), "a value is not in the vocabulary, and num_oov_indices is 0"),
            1 => found,
            _ => {
                let bucket =
                    if is_hashed { hash(call, x, count)? } else { x.with("FloorMod", count as f64).cast(DType::I64) };
                found.with("Equal", -1.0).choose(bucket + self.first_unknown as f64, found)
            }
        })
    }

    fn tokens_at<'a>(&self, call: &Call<'a>, x: Val<'a>) -> Result<Val<'a>> {
        call.settings.ignore(&["oov_method", "salt"]);
        let Some(unknown) = &self.specials.unknown else { return Err(call.settings.refuse("oov_token")) };
        let [tokens, indices] = self.columns(call)?;
        let found = find(x, indices, tokens, self.scalar(call, unknown)?);
        Ok(match &self.specials.mask {
            Some(mask) => x.with("Equal", 0.0).choose(self.scalar(call, mask)?, found),
            None => found,
        })
    }

    /// Multiplies counts with the inverse document frequencies, if the mode is tf-idf.
    pub fn weighted<'a>(&self, call: &Call<'a>, counts: Val<'a>) -> Result<Val<'a>> {
        if self.encoding.mode != Mode::TfIdf {
            return Ok(counts);
        }
        if !call.layer.weights.is_empty() {
            return Ok(counts * call.weights().next("idf_weights", counts)?);
        }
        let given: Vec<f64> = call.settings.get("idf_weights")?;
        let mean = given.iter().sum::<f64>() / given.len() as f64;
        let before = if self.lists_specials { 0 } else { self.specials.unknown_count };
        let after = self.encoding.depth.saturating_sub(before + given.len() as i64);
        let weights = call.net.constant(Tensor::from_f64s(counts.dtype(), &[given.len()], &given));
        let weights = call.net.node("PadV2", &[weights, call.net.pairs(&[[before, 0]]), counts.number(mean)]).one();
        Ok(counts * weights.with("Pad", call.net.pairs(&[[0, after]])))
    }
}

/// A vocabulary that was given is in the config, and one that was learnt is beside it.
fn listed_tokens(call: &Call<'_>) -> Result<Vec<Token>> {
    match (call.settings.optional::<&Json>("vocabulary")?.map(json::contents), &call.layer.vocabulary) {
        (Some(Json::Array(tokens)), _) => tokens.iter().map(token).collect(),
        (_, Some(tokens)) => Ok(tokens.clone()),
        (Some(_), None) => {
            Err(Diagnostic::new("the vocabulary is in a file of its own, outside the model").with_help(PYTHON_ROUTE))
        }
        (None, None) => Err(Diagnostic::new("the file does not hold the layer's vocabulary")
            .with_help("adapt the layer, and save the model as a .keras file")),
    }
}

fn find<'a>(x: Val<'a>, keys: Val<'a>, values: Val<'a>, default: Val<'a>) -> Val<'a> {
    let net = x.net;
    let table = net.node("HashTableV2", &[]).attr("key_dtype", keys.dtype()).attr("value_dtype", values.dtype());
    let table = table.attr("use_node_name_sharing", true).declared(values.dtype(), Vec::new());
    net.node("LookupTableImportV2", &[table, keys, values]).effect();
    net.node("LookupTableFindV2", &[table, x, default]).declared(values.dtype(), x.shape())
}

fn lookup<'a>(call: &Call<'a>, dtype: DType) -> Result<Arg<'a>> {
    let settings = &call.settings;
    let dtype = settings.or("vocabulary_dtype", dtype)?;
    let special = |key| settings.optional::<&Json>(key)?.map(token).transpose();
    let unknown_count = settings.or("num_oov_indices", 1)?;
    if !(0..=i32::MAX.into()).contains(&unknown_count) {
        return Err(settings.refuse("num_oov_indices"));
    }
    let specials = Specials { mask: special("mask_token")?, unknown: special("oov_token")?, unknown_count };
    let vocabulary = Vocabulary::read(call, dtype, specials)?;
    let x = feature(call)?;
    if settings.flag("invert")? {
        return Ok(vocabulary.tokens_at(call, x.cast(DType::I64))?.into());
    }
    let indices = vocabulary.indices(call, x.cast(dtype))?;
    Ok(vocabulary.weighted(call, vocabulary.encoding.apply(call, indices, None)?)?.into())
}
