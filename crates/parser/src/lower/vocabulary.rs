//! Vocabulary files, read as TensorFlow reads them.

use tfport_ir::{Diagnostic, Result, bail, ensure};
use tfport_tensor::{DType, Strings, Tensor};

use super::Lowering;
use crate::files::Vocabulary;
use crate::import::resources::Files;

const WHOLE_LINE: i64 = -2;
const LINE_NUMBER: i64 = -1;

/// The file that a model means by `name`. It is never outside the folders that the user pointed at.
pub(super) fn locate(files: &Files, name: &[u8]) -> Result<Vocabulary> {
    if files.asset_names.iter().any(|asset| asset.as_bytes() == name) {
        // Other paths come from the machine that trained the model, but an asset's is meant to be followed.
        tfport_files::asset_path(&files.asset_folders[0], name)?;
    }
    files.companions.vocabulary(&files.asset_folders, name)
}

/// Which parts of each line are the key and the value.
pub(super) struct Columns {
    indices: [i64; 2],
    delimiter: u8,
    offset: i64,
    lines: Option<usize>,
}

impl Columns {
    pub fn of(cx: &Lowering<'_>) -> Result<Self> {
        let &[delimiter] = cx.attr_or::<&[u8]>("delimiter", b"\t")? else { bail!("the delimiter must be one byte") };
        Ok(Self {
            indices: [cx.attr("key_index")?, cx.attr("value_index")?],
            delimiter,
            offset: cx.attr_or("offset", 0)?,
            lines: cx.attr_or("vocab_size", -1i64)?.try_into().ok(),
        })
    }

    /// The keys and the values.
    pub fn read(&self, file: &Vocabulary, dtypes: [DType; 2]) -> Result<[Tensor; 2]> {
        let parse = |content: &[u8]| {
            let lines = self.lines(content)?;
            Ok([self.column(&lines, self.indices[0], dtypes[0])?, self.column(&lines, self.indices[1], dtypes[1])?])
        };
        parse(&file.content).map_err(|problem: Diagnostic| problem.context(file.path.display()))
    }

    /// A carriage return at the end of a line is dropped. Others, spaces and a byte-order mark stay, as in TensorFlow.
    fn lines(&self, content: &[u8]) -> Result<Strings> {
        let mut lines = Strings::new();
        for line in content.split_inclusive(|&byte| byte == b'\n').take(self.lines.unwrap_or(usize::MAX)) {
            let text = line.strip_suffix(b"\n").unwrap_or(line);
            if line == b"\r" {
                break;
            }
            lines.push(text.strip_suffix(b"\r").unwrap_or(text));
            if lines[lines.len() - 1].is_empty() {
                return Err(Diagnostic::new(format_args!("line {} is empty", lines.len())).with_help(
                    "TensorFlow refuses an empty line too; removing it changes the ids of the lines after it",
                ));
            }
        }
        let expected = self.lines.unwrap_or(lines.len());
        ensure!(lines.len() == expected, "the model expects {expected} lines, but there are {}", lines.len());
        Ok(lines)
    }

    fn column(&self, lines: &Strings, index: i64, dtype: DType) -> Result<Tensor> {
        let shape = [lines.len()];
        if index == LINE_NUMBER {
            let numbers: Vec<_> = (0..lines.len() as i64).map(|number| number.wrapping_add(self.offset)).collect();
            return Ok(Tensor::from_i64s(dtype, &shape, &numbers)?);
        }
        let fields = lines.iter().enumerate().map(|(number, line)| {
            let mut columns = line.split(|&byte| byte == self.delimiter);
            let field =
                if index == WHOLE_LINE { Some(line) } else { index.try_into().ok().and_then(|at| columns.nth(at)) };
            field.ok_or_else(|| Diagnostic::new(format_args!("line {} has no column {index}", number + 1)))
        });
        let fields = fields.collect::<Result<Strings>>()?;
        Ok(match dtype {
            DType::String => Tensor::from_strings(&shape, fields)?,
            DType::I32 => {
                // TensorFlow adds the offset to a column of this type, and of no other.
                let ids = numbers::<i32>(&fields, dtype)?.into_iter().map(|id| id.wrapping_add(self.offset as i32));
                Tensor::vector(ids.collect())
            }
            DType::I64 => Tensor::vector(numbers::<i64>(&fields, dtype)?),
            DType::F32 => Tensor::vector(numbers::<f32>(&fields, dtype)?),
            DType::F64 => Tensor::vector(numbers::<f64>(&fields, dtype)?),
            _ => bail!("a vocabulary cannot hold {dtype}"),
        })
    }
}

fn numbers<T: std::str::FromStr>(fields: &Strings, dtype: DType) -> Result<Vec<T>> {
    let numbers = fields.iter().map(String::from_utf8_lossy).enumerate().map(|(number, field)| {
        let not_a_number = |_| Diagnostic::new(format_args!("{field:?} on line {} is no {dtype}", number + 1));
        field.trim_ascii().parse().map_err(not_a_number)
    });
    numbers.collect()
}
