//! Results: a row for each of the log's, or tensors.

use std::io::Write;
use std::path::Path;

use arrow_array::{RecordBatch, RecordBatchOptions};
use arrow_ipc::writer::FileWriter;
use arrow_schema::{Field, Schema, SchemaRef};
use itertools::Itertools;
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;
use parquet::schema::types::ColumnPath;
use tfport_feed::{Column, Data, Padding};
use tfport_ir::{Diagnostic, Result, bail, ensure};
use tfport_model::{Model, Port, Size};
use tfport_tensor::DType;

use crate::answers::{Answer, Answers};
use crate::arrow;
use crate::cells::Cells;
use crate::kept::{Kept, as_text};
use crate::stream::Portion;

/// A Parquet row group is held until it is complete.
const ROW_GROUP_BYTES: usize = 16 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Format {
    Parquet,
    Arrow,
    Delimited(u8),
    Lines,
    /// These are held until the end.
    Tensors(tfport_feed::Format),
}

/// What a file of results holds.
pub struct Layout {
    format: Format,
    kept: Vec<Kept>,
    /// The outputs of shape `[batch, 1]`, for which a table has plain values.
    singles: Vec<String>,
    complex: Vec<String>,
}

/// A portion's results, as far as any thread can prepare them.
pub struct Prepared {
    kept: Vec<Cells>,
    content: Content,
}

enum Content {
    Text { header: Vec<u8>, rows: Vec<u8> },
    Table { rows: usize, columns: Vec<(String, Column)> },
    Tensors(Answers),
}

impl Layout {
    /// The format that a name stands for. Without one, it is JSON.
    pub fn of(path: Option<&Path>, kept: Vec<Kept>) -> Result<Self> {
        let extension = path.and_then(Path::extension).unwrap_or_default().to_ascii_lowercase();
        let format = match (path, extension.to_str().unwrap_or_default()) {
            (None, _) => Format::Tensors(tfport_feed::Format::Json),
            (_, "parquet") => Format::Parquet,
            (_, "arrow" | "feather") => Format::Arrow,
            (_, "csv") => Format::Delimited(b','),
            (_, "tsv") => Format::Delimited(b'\t'),
            (_, "jsonl" | "ndjson") => Format::Lines,
            (Some(path), _) => Format::Tensors(tfport_feed::Format::of(path).map_err(|error| {
                error.with_help("end it in .parquet, .arrow, .csv, .tsv, .jsonl, .json, .npz or .yaml")
            })?),
        };
        Ok(Self { format, kept, singles: Vec::new(), complex: Vec::new() })
    }

    pub(crate) fn arrow(model: &Model, kept: Vec<Kept>) -> Result<Self> {
        Self { format: Format::Arrow, kept, singles: Vec::new(), complex: Vec::new() }.for_model(model)
    }

    /// Fails if the model's outputs cannot be written so.
    pub fn for_model(mut self, model: &Model) -> Result<Self> {
        let names = self.kept.iter().map(|kept| kept.name.as_str()).chain(model.output_names());
        if let Some(name) = names.duplicates().next() {
            bail!("the results would have two columns called `{name}`");
        }
        let sizes = |port: &'_ Port| port.shape().unwrap_or_default().to_vec();
        let fixed_rows = model.outputs().iter().filter_map(|port| match sizes(port).first() {
            Some(&Size::Fixed(rows)) if model.outputs_that_depend_on_feed().contains(&port.name()) => {
                Some((port.name(), rows))
            }
            _ => None,
        });
        if !matches!(self.format, Format::Tensors(_)) {
            common_rows(fixed_rows.collect())?;
        }
        let is_single = |port: &&Port| matches!(sizes(port)[..], [_, Size::Fixed(1)]);
        self.singles = model.outputs().iter().filter(is_single).map(|port| port.name().into()).collect();
        let complex = model.interface().outputs.iter().filter(|output| output.is_complex);
        self.complex = complex.map(|output| output.name.clone()).collect();
        Ok(self)
    }

    /// Whether the results are written as they come.
    pub fn has_rows(&self) -> bool {
        !matches!(self.format, Format::Tensors(_))
    }

    /// Does what it can of the writing, so that little is left to do in order.
    pub fn prepare(&self, portion: Portion, answers: Answers) -> Result<Prepared> {
        let content = match self.format {
            Format::Tensors(_) => Content::Tensors(answers),
            Format::Parquet | Format::Arrow => {
                self.table(&portion, &answers).map(|(rows, columns)| Content::Table { rows, columns })?
            }
            Format::Delimited(delimiter) => self.delimited(&portion, &answers, delimiter)?,
            Format::Lines => self.lines(&portion, &answers)?,
        };
        Ok(Prepared { kept: portion.extra, content })
    }

    fn table(&self, portion: &Portion, answers: &Answers) -> Result<(usize, Vec<(String, Column)>)> {
        let kept = self.kept.iter().zip(&portion.extra).map(|(kept, cells)| (kept.name.as_str(), cells.rows()));
        let counts = answers.iter().filter_map(|(name, answer)| Some((name.as_str(), answer.rows()?)));
        let rows = common_rows(kept.chain(counts).collect())?.or(portion.rows).unwrap_or(1);
        let column = |(name, answer): &(String, Answer)| {
            let column = match answer {
                Answer::Rows(tensor) if self.format != Format::Lines && self.singles.contains(name) => {
                    Column::of_tensor(&tensor.reshape(&[rows])?)
                }
                other => other.column(rows)?,
            };
            Ok((name.clone(), column))
        };
        Ok((rows, answers.iter().map(column).collect::<Result<_>>()?))
    }

    fn kept_values(&self, cells: &[Cells]) -> Result<Vec<Vec<Data>>> {
        self.kept.iter().zip(cells).map(|(kept, cells)| kept.to_data(cells)).collect()
    }

    fn names<'a>(&'a self, answers: &'a Answers) -> impl Iterator<Item = &'a String> {
        self.kept.iter().map(|kept| &kept.name).chain(answers.iter().map(|(name, _)| name))
    }

    fn lines(&self, portion: &Portion, answers: &Answers) -> Result<Content> {
        let (rows, columns) = self.table(portion, answers)?;
        let kept = self.kept_values(&portion.extra)?;
        let keys = self.names(answers).enumerate().map(|(position, name)| {
            let mut key = String::from(if position == 0 { "" } else { ", " });
            Data::Text(name.clone().into()).write_json(&mut key);
            key + ": "
        });
        let keys = keys.collect_vec();
        let mut text = String::new();
        for row in 0..rows {
            text.push('{');
            for (position, key) in keys.iter().enumerate() {
                text.push_str(key);
                match kept.get(position) {
                    Some(values) => values[row].write_json(&mut text),
                    None => columns[position - kept.len()].1.write_json(row, &mut text),
                }
            }
            text.push_str("}\n");
        }
        Ok(Content::Text { header: Vec::new(), rows: text.into() })
    }

    fn delimited(&self, portion: &Portion, answers: &Answers, delimiter: u8) -> Result<Content> {
        let (rows, columns) = self.table(portion, answers)?;
        let kept = self.kept_values(&portion.extra)?;
        let writer = || csv::WriterBuilder::new().delimiter(delimiter).from_writer(Vec::new());
        let mut header = writer();
        header.write_record(self.names(answers).map(|name| inert(name.as_bytes()))).map_err(Diagnostic::new)?;
        let mut body = writer();
        let mut record = csv::ByteRecord::new();
        let mut json = String::new();
        for row in 0..rows {
            record.clear();
            kept.iter().for_each(|values| record.push_field(&as_text(&values[row])));
            for (_, column) in &columns {
                if column.levels().is_empty() && column.values().dtype() == DType::String {
                    record.push_field(&inert(column.values().element_bytes(row)));
                } else {
                    json.clear();
                    column.write_json(row, &mut json);
                    record.push_field(json.as_bytes());
                }
            }
            body.write_byte_record(&record).map_err(Diagnostic::new)?;
        }
        let [header, rows] = [header, body].map(|writer| writer.into_inner().map_err(Diagnostic::new));
        Ok(Content::Text { header: header?, rows: rows? })
    }

    pub(crate) fn record_batch(&self, portion: &Portion, answers: &Answers) -> Result<RecordBatch> {
        let (rows, columns) = self.table(portion, answers)?;
        self.assemble(&portion.extra, rows, &columns, None)
    }

    /// A file's batches must all have the schema of its first.
    fn assemble(
        &self,
        kept: &[Cells],
        rows: usize,
        columns: &[(String, Column)],
        first: Option<&SchemaRef>,
    ) -> Result<RecordBatch> {
        let kept = self.kept.iter().zip(kept).enumerate().map(|(position, (kept, cells))| {
            Ok((&kept.name, kept.to_array(cells, first.map(|schema| schema.field(position).data_type()))?))
        });
        let computed = columns.iter().map(|(name, column)| Ok((name, arrow::of_column(column)?)));
        let (names, arrays): (Vec<_>, Vec<_>) = kept.chain(computed).collect::<Result<_>>()?;
        let fields =
            names.into_iter().zip(&arrays).map(|(name, array)| Field::new(name, array.data_type().clone(), true));
        let fields = fields.collect_vec();
        for (now, before) in fields.iter().zip(first.iter().flat_map(|schema| schema.fields())) {
            let (name, now, before) = (now.name(), now.data_type(), before.data_type());
            ensure!(now == before, "`{name}` began as {before}, and is {now} now; .jsonl can hold both");
        }
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        RecordBatch::try_new_with_options(Schema::new(fields).into(), arrays, &options).map_err(Diagnostic::new)
    }
}

/// A spreadsheet would run a model's text that starts like a formula.
fn inert(text: &[u8]) -> Vec<u8> {
    let is_number = || str::from_utf8(text).is_ok_and(|text| text.parse::<f64>().is_ok());
    let is_formula = text.len() > 1 && b"=+-@\t\r".contains(&text[0]) && !is_number();
    [if is_formula { &b"'"[..] } else { b"" }, text].concat()
}

fn common_rows(counts: Vec<(&str, usize)>) -> Result<Option<usize>> {
    if counts.iter().map(|(_, rows)| rows).all_equal() {
        return Ok(counts.first().map(|&(_, rows)| rows));
    }
    let counts = counts.iter().map(|(name, rows)| format!("`{name}` has {rows}")).join(", ");
    Err(Diagnostic::new(format_args!("this format needs one row per example, but {counts}"))
        .with_help("write .json or .npz"))
}

type Sink<'a> = &'a mut (dyn Write + Send);

/// Writes prepared portions in order.
pub struct Writer<'a> {
    layout: &'a Layout,
    state: State<'a>,
}

enum State<'a> {
    New(Sink<'a>),
    Text(Sink<'a>),
    Parquet(Box<ArrowWriter<Sink<'a>>>, SchemaRef),
    Arrow(Box<FileWriter<Sink<'a>>>, SchemaRef),
    Held { out: Sink<'a>, kept: Vec<Vec<Cells>>, answers: Vec<Answers> },
    Failed,
}

impl<'a> Writer<'a> {
    /// Nothing is written yet.
    pub fn new(layout: &'a Layout, out: Sink<'a>) -> Self {
        Self { layout, state: State::New(out) }
    }

    /// Adds the next portion.
    pub fn write(&mut self, prepared: Prepared) -> Result<()> {
        let Prepared { kept, content } = prepared;
        if matches!(self.state, State::New(_)) {
            let State::New(out) = std::mem::replace(&mut self.state, State::Failed) else {
                unreachable!("it was just seen")
            };
            self.state = self.start(out, &kept, &content)?;
        }
        match (&mut self.state, content) {
            (State::Text(out), Content::Text { rows, .. }) => out.write_all(&rows).map_err(Diagnostic::new),
            (State::Parquet(writer, schema), Content::Table { rows, columns }) => {
                writer.write(&self.layout.assemble(&kept, rows, &columns, Some(schema))?).map_err(Diagnostic::new)?;
                if writer.in_progress_size() > ROW_GROUP_BYTES {
                    writer.flush().map_err(Diagnostic::new)
                } else {
                    Ok(())
                }
            }
            (State::Arrow(writer, schema), Content::Table { rows, columns }) => {
                writer.write(&self.layout.assemble(&kept, rows, &columns, Some(schema))?).map_err(Diagnostic::new)
            }
            (State::Held { kept: all_kept, answers, .. }, Content::Tensors(more)) => {
                all_kept.push(kept);
                answers.push(more);
                Ok(())
            }
            _ => unreachable!("a layout prepares one kind of content, and nothing follows a failure"),
        }
    }

    fn start(&self, out: Sink<'a>, kept: &[Cells], content: &Content) -> Result<State<'a>> {
        let (rows, columns) = match content {
            Content::Text { header, .. } => {
                return out.write_all(header).map(|()| State::Text(out)).map_err(Diagnostic::new);
            }
            Content::Tensors(_) => return Ok(State::Held { out, kept: Vec::new(), answers: Vec::new() }),
            Content::Table { rows, columns } => (*rows, columns),
        };
        let schema = self.layout.assemble(kept, rows, columns, None)?.schema();
        if self.layout.format == Format::Arrow {
            return Ok(State::Arrow(FileWriter::try_new(out, &schema).map_err(Diagnostic::new)?.into(), schema));
        }
        // Scores seldom repeat, so a dictionary and compression would only cost time.
        let mut properties =
            WriterProperties::builder().set_dictionary_enabled(false).set_compression(Compression::SNAPPY);
        for field in schema.fields() {
            let path = ColumnPath::from(field.name().as_str());
            properties = match field.data_type() {
                ty if ty.is_floating() => properties.set_column_compression(path, Compression::UNCOMPRESSED),
                ty if ty.is_numeric() => properties,
                _ => properties.set_column_dictionary_enabled(path, true),
            };
        }
        let writer = ArrowWriter::try_new(out, schema.clone(), Some(properties.build())).map_err(Diagnostic::new)?;
        Ok(State::Parquet(writer.into(), schema))
    }

    /// Completes the file.
    pub fn finish(self) -> Result<()> {
        let (out, kept, answers) = match self.state {
            State::New(_) | State::Text(_) | State::Failed => return Ok(()),
            State::Parquet(writer, _) => return writer.close().map(drop).map_err(Diagnostic::new),
            State::Arrow(mut writer, _) => return writer.finish().map_err(Diagnostic::new),
            State::Held { out, kept, answers } => (out, kept, answers),
        };
        let kept = self.layout.kept.iter().enumerate().map(|(position, column)| {
            let cells = Cells::concat(kept.iter().map(|portion| portion[position].clone()).collect());
            let lists = column.to_array(&cells, None).and_then(|array| arrow::column(&array));
            (
                &column.name,
                lists.and_then(|lists| {
                    lists.dense(&Padding { widths: &vec![None; lists.levels().len()], filler: None })
                }),
            )
        });
        let computed = answers[0].iter().enumerate().map(|(position, (name, _))| {
            (name, Answer::concat(&answers.iter().map(|portion| portion[position].1.clone()).collect_vec()))
        });
        let named = kept
            .chain(computed)
            .map(|(name, tensor)| Ok((name.clone(), tensor.map_err(|error| error.context(format_args!("`{name}`")))?)));
        let tensors: Vec<_> = named.collect::<Result<_>>()?;
        match self.layout.format {
            Format::Tensors(tfport_feed::Format::Npz) => tfport_feed::write_npz(&tensors, &self.layout.complex, out),
            Format::Tensors(format) => tfport_feed::write(format, &tensors, out),
            _ => unreachable!("only tensors are held"),
        }
    }
}
