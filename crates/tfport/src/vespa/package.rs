//! The files of an application package.

use std::path::{Path, PathBuf};

use itertools::Itertools;
use tfport_parser::Prefix;
use tfport_vespa::{ConstantFile, Profile};

use super::VespaOptions;
use super::engine::Engine;
use crate::manifest::Document;
use crate::staging::Staging;
use crate::{Conversion, Error, Result};

/// What a config server takes by default.
const MAX_BYTES: u64 = 8 << 30;
const PREPROCESS: &str = "preprocess.pb";
const ONNX: &str = "model.onnx";

pub(super) struct Package<'a> {
    root: &'a Path,
    options: &'a VespaOptions,
    staging: Staging,
}

impl<'a> Package<'a> {
    pub fn new(root: &'a Path, options: &'a VespaOptions) -> Self {
        Self { root, options, staging: Staging::default() }
    }

    /// From the package's root.
    pub fn onnx_path(&self) -> String {
        format!("tfport/{}/{ONNX}", self.options.name)
    }

    fn home(&self) -> PathBuf {
        self.root.join("tfport").join(&self.options.name)
    }

    pub fn write(
        &mut self,
        profile: &Profile,
        engine: Option<&Engine>,
        prefix: Option<&Prefix>,
        document: &mut Document,
    ) -> Result<()> {
        let bytes = profile.constants.iter().map(ConstantFile::byte_len).sum::<u64>()
            + engine.map_or(0, |e| e.emitted.model_len());
        if bytes > MAX_BYTES {
            let gibibytes = bytes as f64 / f64::from(1 << 30);
            return Err(Error::new(format_args!(
                "the package would hold {gibibytes:.1} GiB, and Vespa takes 8 GiB by default"
            ))
            .with_help("move the item tables into the documents with --bind PORT=attribute(FIELD) and --precompute"));
        }
        for constant in &profile.constants {
            self.staging.write(&self.root.join(constant.path()), |file| constant.write(file))?;
        }
        if let Some(engine) = engine {
            self.staging.write(&self.home().join(ONNX), |file| engine.emitted.write_model(file))?;
            document.model = Some(ONNX.into());
        }
        if let Some(prefix) = prefix {
            self.staging.write_bytes(&self.home().join(PREPROCESS), &prefix.graph_def)?;
            document.preprocess = Some(PREPROCESS.into());
        }
        let VespaOptions { name, schema, .. } = self.options;
        document.profile = Some(name.clone());
        document.schema = Some(schema.clone());
        self.staging.write_bytes(&self.root.join(format!("schemas/{schema}/{name}.profile")), profile.text.as_bytes())
    }

    pub fn commit(mut self, document: Document) -> Result<Conversion> {
        let (fields, manifest) = (fields(&document), self.home().join("manifest.json"));
        self.write_skeleton(&fields)?;
        self.staging.write_bytes(&manifest, &document.to_json())?;
        let is_ours = |path: &PathBuf| {
            path.extension().is_some_and(|end| ["tbf", "json", "pb", "onnx"].iter().any(|own| end == *own))
        };
        let earlier = self.home().read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
        earlier.filter(is_ours).for_each(|path| self.staging.remove(path));
        Ok(Conversion { files: self.staging.commit()?, manifest, notes: document.notes, fields })
    }

    /// A folder that is no package yet gets the least that can be deployed.
    fn write_skeleton(&mut self, fields: &[String]) -> Result<()> {
        let name = &self.options.schema;
        let (schema, services) = (self.root.join(format!("schemas/{name}.sd")), self.root.join("services.xml"));
        let mut schemas =
            self.root.join("schemas").read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
        if schema.exists() {
            return Ok(());
        }
        if schemas.any(|path| path.extension().is_some_and(|extension| extension == "sd")) {
            return Err(Error::file(&schema, "the package has no such schema")
                .with_help("name one of its schemas with --schema"));
        }
        let fields: String =
            fields.iter().flat_map(|field| field.lines()).map(|line| format!("        {line}\n")).collect();
        self.staging.write_bytes(
            &schema,
            format!("schema {name} {{\n    document {name} {{\n{fields}    }}\n}}\n").as_bytes(),
        )?;
        if !services.exists() {
            self.staging.write_bytes(&services, include_str!("services.xml").replace("SCHEMA", name).as_bytes())?;
        }
        Ok(())
    }
}

fn fields(document: &Document) -> Vec<String> {
    let fields = document.inputs.values().filter_map(|entry| entry.field.as_ref()).unique();
    fields.map(|(name, ty)| format!("field {name} type {ty} {{\n    indexing: attribute\n}}")).collect()
}
