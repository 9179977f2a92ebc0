//! A layer's config, or the arguments of a call. A key that nobody read is an error, since it may change the answer.

use std::cell::RefCell;
use std::collections::BTreeSet;

use serde_json::{Map, Value as Json};
use tfport_ir::{Diagnostic, Result, bail};
use tfport_tensor::DType;

use crate::{Keras, json, unsupported};

/// Keys that only matter to training, or to how a layer is built or scheduled.
const HARMLESS: &[&str] =
    &["name", "trainable", "seed", "dropout", "recurrent_dropout", "batch_input_shape", "input_shape", "dynamic"];
const HARMLESS_ENDINGS: [&str; 3] = ["_initializer", "_regularizer", "_constraint"];

/// A Rust type that a setting can be read as.
pub trait FromJson<'a>: Sized {
    fn from_json(value: &'a Json) -> Option<Self>;
}

impl FromJson<'_> for bool {
    fn from_json(value: &Json) -> Option<Self> {
        value.as_bool().or(value.as_i64().map(|number| number != 0))
    }
}

impl FromJson<'_> for i64 {
    fn from_json(value: &Json) -> Option<Self> {
        json::contents(value).as_i64()
    }
}

impl FromJson<'_> for f64 {
    fn from_json(value: &Json) -> Option<Self> {
        json::number(value)
    }
}

impl<'a> FromJson<'a> for &'a str {
    fn from_json(value: &'a Json) -> Option<Self> {
        value.as_str()
    }
}

impl<'a> FromJson<'a> for &'a Json {
    fn from_json(value: &'a Json) -> Option<Self> {
        Some(value)
    }
}

impl FromJson<'_> for DType {
    fn from_json(value: &Json) -> Option<Self> {
        DType::from_name(value.as_str()?)
    }
}

/// Keras takes one value for a list of one.
impl<'a, T: FromJson<'a>> FromJson<'a> for Vec<T> {
    fn from_json(value: &'a Json) -> Option<Self> {
        match json::contents(value) {
            Json::Array(items) => items.iter().map(T::from_json).collect(),
            only => Some(vec![T::from_json(only)?]),
        }
    }
}

pub struct Settings<'a> {
    values: &'a Map<String, Json>,
    read: RefCell<BTreeSet<&'a str>>,
}

impl<'a> Settings<'a> {
    pub fn new(values: &'a Map<String, Json>) -> Self {
        Self { values, read: RefCell::default() }
    }

    /// `None` if the key is absent or null.
    pub fn optional<T: FromJson<'a>>(&self, key: &str) -> Result<Option<T>> {
        let Some((key, value)) = self.values.get_key_value(key) else { return Ok(None) };
        self.read.borrow_mut().insert(key);
        if value.is_null() {
            return Ok(None);
        }
        T::from_json(value).map(Some).ok_or_else(|| self.refuse(key))
    }

    pub fn get<T: FromJson<'a>>(&self, key: &str) -> Result<T> {
        self.optional(key)?.ok_or_else(|| Diagnostic::new(format_args!("`{key}` is missing")))
    }

    pub fn or<T: FromJson<'a>>(&self, key: &str, default: T) -> Result<T> {
        Ok(self.optional(key)?.unwrap_or(default))
    }

    /// A switch that is off unless it is given.
    pub fn flag(&self, key: &str) -> Result<bool> {
        self.or(key, false)
    }

    /// A count, small enough that sums and products of a few cannot overflow.
    pub fn size(&self, key: &str) -> Result<i64> {
        self.get(key)
            .and_then(|size| if (1..=i32::MAX.into()).contains(&size) { Ok(size) } else { Err(self.refuse(key)) })
    }

    /// A count for each of `rank` axes, which is 1 unless it is given.
    pub fn sizes(&self, key: &str, rank: usize) -> Result<Vec<i64>> {
        let sizes: Vec<i64> = self.or(key, vec![1])?;
        match sizes[..] {
            _ if !sizes.iter().all(|size| (1..1 << 20).contains(size)) => Err(self.refuse(key)),
            [size] => Ok(vec![size; rank]),
            _ if sizes.len() == rank => Ok(sizes),
            _ => bail!("`{key}` has {} numbers for {rank} axes", sizes.len()),
        }
    }

    pub fn ignore(&self, keys: &[&str]) {
        let present = keys.iter().filter_map(|key| self.values.get_key_value(*key));
        self.read.borrow_mut().extend(present.map(|(key, _)| key.as_str()));
    }

    pub fn ignore_all(&self) {
        self.read.borrow_mut().extend(self.values.keys().map(String::as_str));
    }

    /// An argument that is null has its default.
    pub fn ignore_nulls(&self) {
        let nulls = self.values.iter().filter(|(_, value)| value.is_null());
        self.read.borrow_mut().extend(nulls.map(|(key, _)| key.as_str()));
    }

    /// A null axis is the last to TensorFlow, and all of them to Keras 3.
    pub fn axis_or_last(&self, keras: Keras) -> Result<i64> {
        match self.values.get("axis") {
            Some(Json::Null) if keras == Keras::Three => Err(self.refuse("axis")),
            _ => self.or("axis", -1),
        }
    }

    /// Fails unless each of these keys is absent, null or false.
    pub fn require_off(&self, keys: &[&str]) -> Result<()> {
        self.ignore(keys);
        let is_on = |key: &&&str| self.values.get(**key).is_some_and(|value| !value.is_null() && *value != false);
        keys.iter().find(is_on).map_or(Ok(()), |key| Err(self.refuse(key)))
    }

    /// The error for a key's value.
    pub fn refuse(&self, key: &str) -> Diagnostic {
        let value: String = self.values.get(key).unwrap_or_default().to_string().chars().take(80).collect();
        unsupported(format_args!("`{key}` = {value}"))
    }

    pub fn check_all_read(&self) -> Result<()> {
        let read = self.read.borrow();
        let is_harmless = |key: &str| HARMLESS.contains(&key) || HARMLESS_ENDINGS.iter().any(|end| key.ends_with(end));
        match self.values.keys().find(|key| !read.contains(key.as_str()) && !is_harmless(key)) {
            Some(key) => Err(unsupported(format_args!("the setting `{key}`, which may change the answer,"))),
            None => Ok(()),
        }
    }
}
