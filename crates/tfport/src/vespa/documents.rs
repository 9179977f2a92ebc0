//! Partial updates that fill the fields which a profile reads, from JSON Lines of any length.

use std::io::{BufRead, Write};
use std::path::PathBuf;

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use tfport_feed::Data;
use tfport_ir::{bail, ensure};
use tfport_tensor::Tensor;
use tfport_vespa::Encoder;

use super::VespaOptions;
use super::encode::{Rows, encoder};
use crate::manifest::{Document, Entry};
use crate::{Error, Feed, Manifest, Model, Options, Outputs, Result, Session};

/// Lines per run of the model: enough for its matrix kernels, and few enough to stay in the cache.
const BATCH: usize = 512;
/// Batches that each thread takes between two writes.
const BATCHES_PER_ROUND: usize = 8;

/// What computes the stored fields. Its weights are what should stay out of the package, so it is the original.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Documents {
    /// Where the original was when it was converted.
    pub model: PathBuf,
    /// The original's inputs that a document gives.
    pub inputs: Vec<String>,
    /// What `--tags` was.
    pub tags: Option<Vec<String>>,
    /// What `--set` was.
    pub set: Vec<(String, String)>,
}

impl Documents {
    pub(super) fn describe(model: &Model, options: &VespaOptions, document: &Document) -> Option<Self> {
        let is_bound = |name: &&String| {
            let is_named = |port: &str| *name == port || name.strip_suffix(":0") == Some(port);
            options
                .bindings
                .iter()
                .any(|(port, feature)| is_named(port) && tfport_vespa::argument_of("attribute", feature).is_some())
        };
        let (pipeline, inputs) =
            (&model.0.pipeline, document.source.inputs.keys().filter(is_bound).cloned().collect_vec());
        let model = std::path::absolute(&pipeline.file.path).unwrap_or_else(|_| pipeline.file.path.clone());
        let (tags, set) = (pipeline.options.tags.clone(), pipeline.options.values.clone());
        (!inputs.is_empty()).then_some(Self { model, inputs, tags, set })
    }
}

impl Manifest {
    /// Says where the original model is now. Precomputed fields need it.
    #[must_use]
    pub fn with_original(mut self, model: impl Into<PathBuf>) -> Self {
        if let Some(documents) = &mut self.document.documents {
            documents.model = model.into();
        }
        self
    }

    /// The part of the original that computes the stored fields, if there are any.
    pub(super) fn item_model(&self) -> Result<Option<Model>> {
        let tensors = self.document.inputs.values().filter_map(|entry| entry.stored.as_ref()).unique().collect_vec();
        let Some(documents) = self.document.documents.as_ref().filter(|_| !tensors.is_empty()) else { return Ok(None) };
        let mut options = Options::new().outputs(tensors);
        (options.signature, options.tags) = (self.document.source.signature.clone(), documents.tags.clone());
        options.values.clone_from(&documents.set);
        let help = "stored fields are computed by the model that was converted: say where it is with --model";
        let model = Model::load_with(&documents.model, &options).map_err(|error| error.with_help(help))?;
        if model.fingerprint()? != self.document.source.fingerprint {
            return Err(Error::file(&documents.model, "this is not the model that was converted").with_help(help));
        }
        Ok(Some(model))
    }

    /// For a Vespa package: reads one document per line, with its `id` and the inputs that are bound to attributes, and
    /// writes an update for each, in order and as `vespa feed` takes them. Returns how many there were.
    ///
    /// Memory use does not grow with the input. All threads share the work.
    pub fn encode_documents(&self, lines: &mut dyn BufRead, updates: &mut dyn Write) -> Result<u64> {
        let encoder = Updates::new(self)?;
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
    ports: Vec<tfport_ir::Port>,
    fields: Vec<(&'a str, &'a Entry, Encoder)>,
    model: Option<Model>,
}

impl<'a> Updates<'a> {
    fn new(manifest: &'a Manifest) -> Result<Self> {
        let document = &manifest.document;
        let (Some(documents), Some(schema)) = (&document.documents, &document.schema) else {
            return Err(Error::new("the converted model reads no document field")
                .with_help("convert it to Vespa with --bind PORT=attribute(FIELD)"));
        };
        let ports =
            document.source.inputs.iter().filter(|(name, _)| documents.inputs.contains(name)).map(|(name, entry)| {
                // A document holds one example, so an input that has no rows for examples gets one row to stand in.
                let (mut port, has_rows) = (entry.port(name), entry.rows == Some(Rows::Examples));
                let dims = port.shape.get_or_insert_default();
                dims.splice(..usize::from(has_rows).min(dims.len()), [tfport_ir::Dim::fresh()]);
                port
            });
        let fields = document
            .inputs
            .values()
            .filter_map(|entry| Some((entry.field.as_ref()?.0.as_str(), entry)))
            .unique_by(|(name, _)| *name);
        let fields = fields.map(|(name, entry)| encoder(entry).map(|encoder| (name, entry, encoder))).try_collect()?;
        Ok(Self { schema, ports: ports.collect(), fields, model: manifest.item_model()? })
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
        let inputs = self.ports.iter().map(|port| {
            let is_named = |(key, _): &(String, Data)| *key == port.name || port.name.strip_suffix(":0") == Some(key);
            let Some(at) = pairs.iter().position(is_named) else { bail!("`{}` is missing", port.name) };
            let (name, value) = pairs.swap_remove(at);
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
        let Updates { ports, fields, model, .. } = self.shared;
        let (ids, examples): (Vec<_>, Vec<_>) =
            lines.iter().map(|(_, line)| self.shared.parse(line)).collect::<Result<_>>()?;
        let tensors = Feed::from_value(Data::List(examples))?.bind(ports, &[])?.into_iter().flatten();
        let given: Outputs = ports.iter().map(|port| port.name.clone()).zip(tensors).collect();
        let stored = self.session.as_mut().zip(model.as_ref()).map(|(session, model)| {
            let inputs = model
                .inputs()
                .iter()
                .map(|port| Ok((port.name(), fit_rank(given.get(port.name())?, port.shape().map(<[_]>::len))?)));
            session.run(&inputs.collect::<Result<Feed>>()?)
        });
        let stored = stored.transpose()?;
        let columns =
            fields.iter().map(|(field, entry, _)| match (&entry.input, entry.stored.as_ref().zip(stored.as_ref())) {
                (Some(input), _) => given.get(input),
                (_, Some((tensor, stored))) => stored.get(tensor),
                _ => bail!("the manifest does not say where `{field}` comes from"),
            });
        let columns: Vec<_> = columns.try_collect()?;
        for (row, id) in ids.iter().enumerate() {
            self.updates.extend(b"{\"update\":");
            serde_json::to_writer(&mut self.updates, id).map_err(Error::new)?;
            self.updates.extend(b",\"fields\":{");
            for (number, ((field, entry, encoder), column)) in fields.iter().zip(&columns).enumerate() {
                self.updates.extend(
                    [if number == 0 { "\"" } else { ",\"" }, field, "\":{\"assign\":"]
                        .iter()
                        .flat_map(|part| part.bytes()),
                );
                let example = fit_rank(&own_row(column, row, ids.len())?, entry.shape.as_ref().map(Vec::len))?;
                encoder
                    .write_field(&example, &mut self.updates)
                    .map_err(|error| error.context(format_args!("`{field}`")))?;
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
