//! Partial updates that fill the fields which a profile reads, from JSON Lines of any length.

use std::io::{BufRead, Write};

use indexmap::IndexMap;
use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};
use tfport_feed::Data;
use tfport_ir::{Setting, bail, ensure, phrase};
use tfport_model::{Error, Feed, Model, Outputs, Result, Session, Size};
use tfport_tensor::{DType, Tensor};
use tfport_vespa::Encoder;

use super::encode::{Rows, encoder};
use super::is_collection;
use super::parts::with_parts;
use crate::Manifest;
use crate::manifest::Entry;

/// Lines per run of the model: enough for its matrix kernels, and few enough to stay in the cache.
const BATCH: usize = 512;
/// Batches that each thread takes between two writes.
const BATCHES_PER_ROUND: usize = 8;

impl Manifest {
    /// For a Vespa package: reads one document per line, with its `id` and the inputs that are bound to attributes, and
    /// writes an update for each, in order and as `vespa feed` takes them. Returns how many there were.
    ///
    /// Memory use does not grow with the input. All threads share the work.
    pub fn encode_documents(&self, lines: &mut dyn BufRead, updates: &mut dyn Write) -> Result<u64> {
        let encoder = Updates::new(self)?;
        let opening = lines.fill_buf().map_err(Error::new)?;
        if opening.starts_with(b"\xff\xfe") || opening.starts_with(b"\xfe\xff") {
            return Err(Error::new("the documents are UTF-16 text").with_help("save them as UTF-8, which Vespa takes"));
        }
        let mut workers = (0..tfport_runtime::thread_limit()).map(|_| Worker::new(&encoder)).collect_vec();
        let (mut next_line, mut count) = (1, 0);
        loop {
            for worker in &mut workers {
                worker.read(lines, &mut next_line)?;
            }
            if workers[0].text.is_empty() {
                return Ok(count);
            }
            let results: Vec<_> = std::thread::scope(|scope| {
                let running = workers.iter_mut().map(|worker| scope.spawn(|| worker.run())).collect_vec();
                running
                    .into_iter()
                    .map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
                    .collect()
            });
            for (worker, result) in workers.iter().zip(results) {
                count += result?;
                updates.write_all(&worker.updates).map_err(Error::new)?;
            }
        }
    }
}

/// What all threads share.
struct Updates<'a> {
    schema: &'a str,
    inputs: &'a IndexMap<String, Entry>,
    creates: bool,
    ports: Vec<tfport_ir::Port>,
    fields: Vec<Field<'a>>,
    model: Option<Model>,
}

struct Field<'a> {
    name: &'a str,
    entry: &'a Entry,
    encoder: Encoder,
    /// The position of the port whose one value the field holds. Such a field is the user's, and may be searched or shown.
    own_value_of: Option<usize>,
    has_aliases: bool,
}

impl Field<'_> {
    /// Appends the field's value for one `example`. `given` is the document's own value, which must stay what it is.
    fn write(&self, example: &Tensor, given: Option<&Data>, out: &mut Vec<u8>) -> Result<()> {
        if let Some((_, ty)) = self.entry.vespa.field.as_ref().filter(|(_, ty)| is_collection(ty)) {
            return write_collection(ty, example, out);
        }
        let start = out.len();
        self.encoder.write_field(example, out)?;
        // Vespa rounds a number to the field's type as the model did to its input's, and the field may be the wider.
        let is_rounded = matches!(example.dtype(), DType::F32 | DType::F64);
        let mut replace = |json: std::fmt::Arguments<'_>| {
            out.truncate(start);
            out.write_fmt(json).map_err(Error::new)
        };
        match given {
            Some(Data::Float(number)) if is_rounded => replace(format_args!("{number:?}")),
            Some(Data::Integer(number)) if is_rounded => replace(format_args!("{number}")),
            Some(Data::Text(text))
                if self.has_aliases
                    && let Some(alias) = tfport_vespa::label::alias(text) =>
            {
                replace(format_args!("{}", serde_json::Value::from(alias)))
            }
            Some(Data::Text(text)) if !spells(&out[start..], text) => {
                let text = String::from_utf8_lossy(text);
                Err(Error::new(format_args!(
                    "the profile needs {text:?} in another spelling, which would replace the field's"
                ))
                .with_help(phrase!(
                    "change the value, or convert with {}, so that the model gets a field of its own",
                    Setting::Precompute
                )))
            }
            _ => Ok(()),
        }
    }
}

/// Appends a list as the value of an array, or of a weighted set in which each key weighs as much as it occurs.
fn write_collection(ty: &str, list: &Tensor, out: &mut Vec<u8>) -> Result<()> {
    let texts = || -> Result<Vec<String>> {
        let text = |at: usize| match list.dtype() {
            DType::String => str::from_utf8(list.element_bytes(at)).map(Into::into).map_err(Error::new),
            _ => Ok(list.describe_element(at)),
        };
        (0..list.len()).map(text).collect()
    };
    let json = if ty.starts_with("weightedset") {
        texts()?.into_iter().sorted().dedup_with_count().map(|(count, key)| (key, count)).collect()
    } else if list.dtype() == DType::String {
        texts()?.into()
    } else if list.dtype().is_float() {
        ensure!(
            list.to_f64s()?.iter().all(|n| n.is_finite()),
            "a value is NaN or infinite, which a document cannot hold"
        );
        list.to_f64s()?.into()
    } else {
        serde_json::Value::from(list.to_i64s()?)
    };
    serde_json::to_writer(out, &json).map_err(Error::new)
}

/// Whether `json` is the string `text`, or the number that it spells.
fn spells(json: &[u8], text: &[u8]) -> bool {
    json == text || serde_json::from_slice::<String>(json).is_ok_and(|string| string.as_bytes() == text)
}

/// The value inside any lists of one.
fn only_value(data: &Data) -> &Data {
    match data {
        Data::List(items) if items.len() == 1 => only_value(&items[0]),
        _ => data,
    }
}

impl<'a> Updates<'a> {
    fn new(manifest: &'a Manifest) -> Result<Self> {
        let document = &manifest.document;
        let (Some(documents), Some(schema)) = (&document.documents, &document.schema) else {
            return Err(Error::new("the converted model reads no document field")
                .with_help(phrase!("convert it to Vespa with {}", Setting::Bind.with(["PORT", "attribute(FIELD)"]))));
        };
        let bound: FxHashSet<_> = documents.inputs.iter().collect();
        let ports = document.source.inputs.iter().filter(|(name, _)| bound.contains(name)).map(|(name, entry)| {
            // A document holds one example, so an input that has no rows for examples gets one row to stand in.
            let (mut port, has_rows) = (entry.port(name), entry.vespa.rows == Some(Rows::Examples));
            let dims = port.shape.get_or_insert_default();
            dims.splice(..usize::from(has_rows).min(dims.len()), [tfport_ir::Dim::fresh()]);
            port
        });
        let fields = document
            .inputs
            .values()
            .filter_map(|entry| Some((entry.vespa.field.as_ref()?.0.as_str(), entry)))
            .unique_by(|(name, _)| *name);
        let ports = ports.collect_vec();
        let positions: FxHashMap<_, _> =
            ports.iter().enumerate().map(|(position, port)| (&port.name, position)).collect();
        let fields = fields.map(|(name, entry)| {
            let is_tensor =
                entry.vespa.field.as_ref().is_some_and(|(_, ty)| ty.starts_with("tensor") || is_collection(ty));
            let own_value_of =
                entry.input.as_ref().filter(|_| !is_tensor).and_then(|input| positions.get(input).copied());
            Ok(Field { name, entry, encoder: encoder(entry)?, own_value_of, has_aliases: documents.aliases })
        });
        let fields = fields.collect::<Result<_>>()?;
        let creates = document.vespa.create_documents;
        Ok(Self { schema, inputs: &document.source.inputs, creates, ports, fields, model: manifest.item_model()? })
    }

    /// A line's document id, and its inputs. Other keys are passed over.
    fn parse(&self, line: &[u8]) -> Result<(String, Data)> {
        let Data::Map(mut pairs) = Data::from_json(str::from_utf8(line).map_err(Error::new)?)? else {
            bail!("a document is an object")
        };
        let id = match pairs.iter().find(|(key, _)| matches!(&key[..], "id" | "put" | "update")).map(|(_, id)| id) {
            Some(Data::Text(id)) if id.starts_with(b"id:") => String::from_utf8_lossy(id).into_owned(),
            Some(Data::Text(id)) if !id.is_empty() => {
                format!("id:{0}:{0}::{1}", self.schema, String::from_utf8_lossy(id))
            }
            Some(Data::Integer(id)) => format!("id:{0}:{0}::{id}", self.schema),
            _ => bail!("the document needs an `id`, which is a string or an integer"),
        };
        if let Some((_, Data::Map(fields))) = pairs.iter_mut().find(|(key, _)| key == "fields") {
            pairs = std::mem::take(fields);
        }
        let mut values: FxHashMap<_, _> = pairs.into_iter().collect();
        let inputs = self.ports.iter().map(|port| {
            let found = values.remove_entry(&port.name).or_else(|| values.remove_entry(port.name.strip_suffix(":0")?));
            let Some((name, value)) = found else { bail!("`{}` is missing", port.name) };
            let depth =
                if matches!(value, Data::List(_)) { 0 } else { port.shape.as_ref().map_or(0, |dims| dims.len() - 1) };
            Ok((name, (0..depth).fold(value, |value, _| Data::List(vec![value]))))
        });
        Ok((id, Data::Map(inputs.collect::<Result<_>>()?)))
    }
}

struct Worker<'a> {
    shared: &'a Updates<'a>,
    session: Option<Session>,
    text: Vec<u8>,
    first_line: u64,
    updates: Vec<u8>,
}

impl<'a> Worker<'a> {
    fn new(shared: &'a Updates<'a>) -> Self {
        Self {
            shared,
            session: shared.model.as_ref().map(Model::session),
            text: Vec::new(),
            first_line: 0,
            updates: Vec::new(),
        }
    }

    fn read(&mut self, lines: &mut dyn BufRead, next_line: &mut u64) -> Result<()> {
        self.text.clear();
        self.first_line = *next_line;
        while *next_line - self.first_line < (BATCH * BATCHES_PER_ROUND) as u64
            && lines.read_until(b'\n', &mut self.text).map_err(Error::new)? > 0
        {
            *next_line += 1;
        }
        Ok(())
    }

    fn run(&mut self) -> Result<u64> {
        self.updates.clear();
        let text = std::mem::take(&mut self.text);
        let is_blank = |line: &[u8]| line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line).trim_ascii().is_empty();
        let lines = (self.first_line..)
            .zip(text.split(|&byte| byte == b'\n'))
            .filter(|(_, line)| !is_blank(line))
            .collect_vec();
        for batch in lines.chunks(BATCH) {
            let written = self.updates.len();
            // Lists of different lengths make no batch, and an error needs its line: both go one by one.
            if self.encode(batch).is_err() {
                self.updates.truncate(written);
                batch.iter().try_for_each(|line| {
                    self.encode(&[*line]).map_err(|error| error.context(format_args!("line {}", line.0)))
                })?;
            }
        }
        let count = lines.len() as u64;
        self.text = text;
        Ok(count)
    }

    fn encode(&mut self, lines: &[(u64, &[u8])]) -> Result<()> {
        let Updates { inputs, ports, fields, model, .. } = self.shared;
        let (ids, examples): (Vec<_>, Vec<_>) =
            lines.iter().map(|(_, line)| self.shared.parse(line)).collect::<Result<_>>()?;
        let own_values = |example: &Data| {
            let Data::Map(inputs) = example else { return Vec::new() };
            fields.iter().map(|field| Some(only_value(&inputs[field.own_value_of?].1).clone())).collect()
        };
        let own_values = examples.iter().map(own_values).collect_vec();
        let tensors = Feed::from_value(Data::List(examples))?.bind(ports, &[])?.into_iter().flatten();
        let given: Outputs = ports.iter().map(|port| port.name.clone()).zip(tensors).collect();
        let whole = with_parts(inputs, &given)?;
        let stored = self.session.as_mut().zip(model.as_ref()).map(|(session, model)| {
            let inputs = model
                .inputs()
                .iter()
                .map(|port| Ok((port.name(), fit_rank(whole.get(port.name())?, port.shape().map(<[_]>::len))?)));
            session.run(&inputs.collect::<Result<Feed>>()?)
        });
        let stored = stored.transpose()?;
        let columns = fields.iter().map(|Field { name: field, entry, .. }| {
            let has_one_row =
                entry.shape.as_ref().is_some_and(|sizes| sizes.first().is_none_or(|n| *n == Size::Fixed(1)));
            match (&entry.input, entry.vespa.stored.as_ref().zip(stored.as_ref())) {
                (Some(input), _) if let Ok(column) = given.get(input) => Ok(column),
                _ if ids.len() > 1 && !has_one_row => bail!("`{field}` does not have one row per document"),
                (Some(part), _) => whole.get(part),
                (_, Some((tensor, stored))) => stored.get(tensor),
                _ => bail!("the manifest does not say where `{field}` comes from"),
            }
        });
        let columns: Vec<_> = columns.try_collect()?;
        for (row, id) in ids.iter().enumerate() {
            self.updates.extend(b"{\"update\":");
            serde_json::to_writer(&mut self.updates, id).map_err(Error::new)?;
            if self.shared.creates {
                self.updates.extend(b",\"create\":true");
            }
            self.updates.extend(b",\"fields\":{");
            for (number, (field, column)) in fields.iter().zip(&columns).enumerate() {
                self.updates.extend(
                    [if number == 0 { "\"" } else { ",\"" }, field.name, "\":{\"assign\":"]
                        .iter()
                        .flat_map(|part| part.bytes()),
                );
                let example = fit_rank(&own_row(column, row, ids.len())?, field.entry.shape.as_ref().map(Vec::len))?;
                field
                    .write(&example, own_values[row][number].as_ref(), &mut self.updates)
                    .map_err(|error| error.context(format_args!("`{}`", field.name)))?;
                self.updates.push(b'}');
            }
            self.updates.extend(b"}}\n");
        }
        Ok(())
    }
}

/// One document's part of a batch, as a batch of one.
fn own_row(batch: &Tensor, row: usize, rows: usize) -> Result<Tensor> {
    if rows == 1 {
        return Ok(batch.clone());
    }
    ensure!(batch.shape().first() == Some(&rows), "a field does not have one row per document");
    Ok(batch.window(row * (batch.len() / rows), &[&[1], &batch.shape()[1..]].concat()))
}

/// Drops the row that stood in for a missing batch axis.
fn fit_rank(tensor: &Tensor, rank: Option<usize>) -> Result<Tensor> {
    Ok(if rank.is_some_and(|rank| rank < tensor.rank()) {
        tensor.reshape(&tensor.shape()[1..])?
    } else {
        tensor.clone()
    })
}
