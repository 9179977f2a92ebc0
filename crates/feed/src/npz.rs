//! NumPy's archives: a zip file of arrays.

use std::io::{Cursor, Read, Write};

use tfport_ir::{Diagnostic, Result};
use tfport_tensor::Tensor;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use crate::{Feed, npy};

pub(crate) fn read(bytes: &[u8]) -> Result<Feed> {
    let damaged = |error| Diagnostic::new(format_args!("this is not a whole .npz archive ({error})"));
    let mut archive = ZipArchive::new(Cursor::new(bytes)).map_err(damaged)?;
    let count = archive.len();
    let array = |index| {
        let mut file = archive.by_index(index).map_err(damaged)?;
        let name = file.name().map_err(damaged)?;
        let name = name.strip_suffix(".npy").unwrap_or(&name).to_owned();
        let mut content = Vec::new();
        let tensor = file.read_to_end(&mut content).map_err(Diagnostic::new).and_then(|_| npy::read(content.into()));
        let tensor = tensor.map_err(|error| error.context(format_args!("`{name}`")))?;
        Ok((name, tensor))
    };
    (0..count).map(array).collect()
}

/// The tensors named in `complex` hold real and imaginary parts on their last axis, and are stored as complex.
pub fn write(tensors: &[(String, Tensor)], complex: &[String], writer: &mut dyn Write) -> Result<()> {
    // In memory, because a zip file's headers are completed after its data, and `writer` may be a pipe.
    let mut archive = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, tensor) in tensors {
        let array = if complex.contains(name) { npy::write_complex(tensor) } else { npy::write(tensor) };
        let array = array.map_err(|error| error.context(format_args!("`{name}`")))?;
        let options = SimpleFileOptions::default().compression_method(CompressionMethod::Stored);
        let options = options.large_file(u32::try_from(array.len() + 1).is_err());
        archive.start_file(format!("{name}.npy"), options).map_err(Diagnostic::new)?;
        archive.write_all(&array).map_err(Diagnostic::new)?;
    }
    writer.write_all(archive.finish().map_err(Diagnostic::new)?.get_ref()).map_err(Diagnostic::new)
}
