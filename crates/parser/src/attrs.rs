//! A node's attributes, typed. One that no lowering read is an error, since it may change the answer.

use std::cell::RefCell;

use bytes::Bytes;
use tfport_ir::{Diagnostic, Result};
use tfport_proto::tensorflow::attr_value::{ListValue, Value as Attr};
use tfport_proto::tensorflow::{NameAttrList, NodeDef, TensorProto, TensorShapeProto};
use tfport_tensor::DType;

/// Attributes that count operands, or that only steer how TensorFlow schedules, stores or reports.
const HARMLESS: &[&str] = &[
    "N",
    "allowed_devices",
    "container",
    "debug_name",
    "grad_a",
    "grad_b",
    "grad_x",
    "grad_y",
    "shared_name",
    "use_cudnn_on_gpu",
    "use_locking",
    "use_node_name_sharing",
];

/// A shape as a file states it: `None` is an unknown rank, and -1 an unknown size.
#[derive(Debug, Clone, PartialEq, Eq, Default)]
pub(crate) struct PartialShape(pub Option<Vec<i64>>);

impl From<&TensorShapeProto> for PartialShape {
    fn from(shape: &TensorShapeProto) -> Self {
        Self((!shape.unknown_rank).then(|| shape.dim.iter().map(|dim| dim.size.max(-1)).collect()))
    }
}

impl PartialShape {
    /// The sizes, if all are known.
    pub fn sizes(&self) -> Option<Vec<usize>> {
        self.0.as_ref()?.iter().map(|&size| size.try_into().ok()).collect()
    }
}

/// A type attribute as TensorFlow's number, for the types that are no [`DType`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct RawType(pub i32);

/// A Rust type that an attribute can be read as.
pub(crate) trait FromAttr<'m>: Sized {
    /// `None` if the attribute is of another kind.
    fn from_attr(attr: &'m Attr) -> Option<Result<Self>>;
}

macro_rules! from_attr {
    ($($ty:ty: $variant:ident, $list:ident, |$value:ident| $convert:expr;)*) => {$(
        impl<'m> FromAttr<'m> for $ty {
            fn from_attr(attr: &'m Attr) -> Option<Result<Self>> {
                if let Attr::$variant($value) = attr { Some($convert) } else { None }
            }
        }

        impl<'m> FromAttr<'m> for Vec<$ty> {
            fn from_attr(attr: &'m Attr) -> Option<Result<Self>> {
                let Attr::List(list) = attr else { return None };
                Some(list.$list.iter().map(|$value| $convert).collect())
            }
        }
    )*};
}

from_attr! {
    bool: B, b, |value| Ok(*value);
    i64: I, i, |value| Ok(*value);
    usize: I, i, |value| usize::try_from(*value).map_err(|_| Diagnostic::new(format_args!("{value} is negative")));
    f32: F, f, |value| Ok(*value);
    &'m [u8]: S, s, |value| Ok(&value[..]);
    &'m Bytes: S, s, |value| Ok(value);
    &'m str: S, s, |value| std::str::from_utf8(value).map_err(Diagnostic::new);
    DType: Type, r#type, |value| tfport_files::dtype(*value);
    RawType: Type, r#type, |value| Ok(RawType(*value));
    PartialShape: Shape, shape, |value| Ok(value.into());
    &'m TensorProto: Tensor, tensor, |value| Ok(value);
    &'m NameAttrList: Func, func, |value| Ok(value);
}

pub(crate) struct Attrs<'m> {
    def: &'m NodeDef,
    read: RefCell<Vec<&'m str>>,
}

impl<'m> Attrs<'m> {
    pub fn new(def: &'m NodeDef) -> Self {
        Self { def, read: RefCell::default() }
    }

    pub fn optional<T: FromAttr<'m>>(&self, name: &str) -> Result<Option<T>> {
        let Some((key, attr)) = self.def.attr.get_key_value(name) else { return Ok(None) };
        self.read.borrow_mut().push(key);
        let value = attr.value.as_ref().and_then(T::from_attr);
        let value = value.unwrap_or_else(|| Err(Diagnostic::new("its value is of the wrong kind")));
        value.map(Some).map_err(|error| error.context(format_args!("attribute `{name}`")))
    }

    pub fn required<T: FromAttr<'m>>(&self, name: &str) -> Result<T> {
        self.optional(name)?.ok_or_else(|| Diagnostic::new(format_args!("the attribute `{name}` is missing")))
    }

    pub fn ignore(&self, names: &[&str]) {
        let present = names.iter().filter_map(|name| self.def.attr.get_key_value(*name));
        self.read.borrow_mut().extend(present.map(|(key, _)| key.as_str()));
    }

    /// Types need no reading: the operands carry theirs.
    pub fn check_all_read(&self) -> Result<()> {
        let read = self.read.borrow();
        let unread = self.def.attr.iter().find(|(key, attr)| {
            let only_types = match &attr.value {
                Some(Attr::List(list)) => ListValue { r#type: Vec::new(), ..(**list).clone() } == ListValue::default(),
                other => matches!(other, Some(Attr::Type(_))),
            };
            !(key.starts_with('_') || read.contains(&key.as_str()) || only_types || HARMLESS.contains(&key.as_str()))
        });
        match unread {
            Some((key, _)) => Err(Diagnostic::new(format_args!("the attribute `{key}` is not supported"))
                .with_help("it may change the answer, so it is not ignored; export the model without it")),
            None => Ok(()),
        }
    }
}

/// The shapes that the file records for a node's outputs.
pub(crate) fn recorded_shapes(def: &NodeDef) -> Vec<PartialShape> {
    Attrs::new(def).optional("_output_shapes").ok().flatten().unwrap_or_default()
}
