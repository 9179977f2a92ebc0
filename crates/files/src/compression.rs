//! The ways in which TensorFlow compresses a file of records or lines.

use std::io::Read;

use bytes::Bytes;
use flate2::bufread::{MultiGzDecoder, ZlibDecoder};
use tfport_ir::{Diagnostic, Result, ensure};

/// A small file can unpack to a huge one.
const MAX_BYTES: u64 = 1 << 31;

/// How a whole file is compressed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Compression {
    None,
    Gzip,
    Zlib,
}

impl Compression {
    /// What `content` was before it was compressed.
    pub fn unpack(self, content: Bytes) -> Result<Bytes> {
        let decoder: Box<dyn Read + '_> = match self {
            Self::None => return Ok(content),
            Self::Gzip => Box::new(MultiGzDecoder::new(&content[..])),
            Self::Zlib => Box::new(ZlibDecoder::new(&content[..])),
        };
        let mut unpacked = Vec::new();
        let failure = |error| Diagnostic::new(format_args!("it cannot be unpacked ({error})"));
        let length = decoder.take(MAX_BYTES).read_to_end(&mut unpacked).map_err(failure)?;
        ensure!((length as u64) < MAX_BYTES, "it unpacks to 2 GiB or more");
        Ok(unpacked.into())
    }
}
