//! Hashes that change whenever a model's values may.

use itertools::Itertools;

use crate::{Model, Result};

/// A hash of several things, in which none can be taken for a part of its neighbour.
#[derive(Default)]
pub(crate) struct Fingerprint(Vec<u8>);

impl Fingerprint {
    pub fn add(&mut self, part: impl AsRef<[u8]>) {
        self.0.extend(farmhash2::fingerprint64(part.as_ref()).to_le_bytes());
    }

    pub fn finish(self) -> String {
        format!("{:016x}", farmhash2::fingerprint64(&self.0))
    }

    pub fn of(parts: impl IntoIterator<Item = impl AsRef<[u8]>>) -> String {
        let mut fingerprint = Self::default();
        parts.into_iter().for_each(|part| fingerprint.add(part));
        fingerprint.finish()
    }
}

impl Model {
    /// Identifies the graph, the weights, the vocabularies and the fixed inputs as they were loaded, wherever they lie.
    pub(crate) fn fingerprint(&self) -> Result<String> {
        self.ingredients().map(Fingerprint::of)
    }

    /// A hash of each thing that the values depend on. A part of the model has some of those of the whole.
    pub(crate) fn ingredients(&self) -> Result<Vec<String>> {
        let file = &self.0.pipeline.file;
        self.guarded(|| {
            let mut graph = self.graph_and_weights()?;
            // The tags choose one of the file's graphs.
            file.meta.meta_info_def.iter().flat_map(|info| &info.tags).sorted().for_each(|tag| graph.add(tag));
            let mut hashes = vec![graph.finish()];
            for (name, content) in file.companions.vocabularies() {
                hashes.push(Fingerprint::of([name.as_bytes(), &content]));
            }
            for input in self.0.interface.inputs.iter().sorted_by_key(|input| &input.tensor) {
                let Some(value) = &input.fixed else { continue };
                let heading = format!("{} {:?}", input.tensor, value.shape());
                let elements = (0..value.len()).map(|index| value.element_bytes(index));
                hashes.push(Fingerprint::of([heading.as_bytes()].into_iter().chain(elements)));
            }
            Ok(hashes)
        })
    }

    /// The fingerprint of manifests that list no ingredients: the graph, the weights, and the folder of assets.
    pub(crate) fn first_fingerprint(&self) -> Result<String> {
        let pipeline = &self.0.pipeline;
        let assets = pipeline.options.assets.clone().unwrap_or_else(|| pipeline.file.folder.join("assets"));
        let assets = assets.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
        let mut fingerprint = self.graph_and_weights()?;
        for path in assets.filter(|path| path.is_file()).sorted() {
            fingerprint.add(pipeline.file.companions.sources().read(&path)?);
        }
        Ok(fingerprint.finish())
    }

    /// A checkpoint's index has a checksum of each tensor, so it stands for the weights.
    fn graph_and_weights(&self) -> Result<Fingerprint> {
        let file = &self.0.pipeline.file;
        let sources = file.companions.sources();
        let mut fingerprint = Fingerprint::default();
        fingerprint.add(sources.read(&file.path)?);
        // A model without variables needs no index.
        let index =
            file.checkpoint.iter().filter_map(|prefix| sources.read(&prefix.with_added_extension("index")).ok());
        index.for_each(|index| fingerprint.add(index));
        Ok(fingerprint)
    }
}
