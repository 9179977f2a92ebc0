//! Hashes that change whenever a model's values may.

use itertools::Itertools;
use tfport_files::folder_of;

use crate::pipeline::Pipeline;
use crate::{Model, Result};

/// A hash of several things, in which none can be taken for a part of its neighbour.
#[derive(Default)]
pub struct Fingerprint(Vec<u8>);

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
    pub fn fingerprint(&self) -> Result<String> {
        self.ingredients().map(Fingerprint::of)
    }

    /// A hash of each thing that the values depend on. A part of the model has some of those of the whole.
    pub fn ingredients(&self) -> Result<Vec<String>> {
        self.guarded(|| {
            let identity = self.0.pipeline.source.identity()?;
            let contents = identity.contents.iter().map(|content| &content[..]);
            let mut hashes = vec![Fingerprint::of(contents.chain(identity.tags.iter().map(String::as_bytes)))];
            for (name, content) in identity.vocabularies {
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
    pub fn first_fingerprint(&self) -> Result<String> {
        let Pipeline { source, options, .. } = &self.0.pipeline;
        let assets = options.assets.clone().unwrap_or_else(|| folder_of(&source.entrance()).join("assets"));
        let assets = assets.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
        let mut contents = source.identity()?.contents;
        for path in assets.filter(|path| path.is_file()).sorted() {
            contents.push(source.files().read(&path)?);
        }
        Ok(Fingerprint::of(contents))
    }
}
