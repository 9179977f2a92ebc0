//! The files of an application package.

use std::path::{Path, PathBuf};

use itertools::Itertools;
use tfport_ir::{Setting, phrase};
use tfport_model::{Error, Model, Result};
use tfport_source::Prefix;
use tfport_vespa::{ConstantFile, Profile};

use super::VespaOptions;
use super::engine::Engine;
use crate::Conversion;
use crate::file_set::{Claim, FileSet, Ledger, UNRECORDED};
use crate::manifest::Document;

/// What a config server takes by default.
const MAX_BYTES: u64 = 8 << 30;
const PREPROCESS: &str = "preprocess.pb";
const GUARDS: &str = "guards.pb";
const ONNX: &str = "model.onnx";
const MANIFEST: &str = "manifest.json";

pub(super) struct Package<'a> {
    root: &'a Path,
    options: &'a VespaOptions,
    files: FileSet,
}

impl<'a> Package<'a> {
    pub fn new(root: &'a Path, options: &'a VespaOptions, model: &Model) -> Self {
        Self { root, options, files: FileSet::new(root, model) }
    }

    /// From the package's root.
    pub fn onnx_path(&self) -> String {
        at_home(self.options, ONNX)
    }

    pub fn manifest_path(&self) -> PathBuf {
        self.root.join(at_home(self.options, MANIFEST))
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
            .with_help(phrase!(
                "move the item tables into the documents with {} and {}",
                Setting::Bind.with(["PORT", "attribute(FIELD)"]),
                Setting::Precompute
            )));
        }
        for constant in &profile.constants {
            self.files.write(constant.path(), Claim::Generated, |file| constant.write(file))?;
        }
        if let Some(engine) = engine {
            self.files.write(&self.onnx_path(), Claim::Generated, |file| engine.emitted.write_model(file))?;
            document.model = Some(ONNX.into());
        }
        if let Some(prefix) = prefix {
            self.files.write_bytes(&at_home(self.options, PREPROCESS), Claim::Generated, &prefix.graph_def)?;
            document.preprocess = Some(PREPROCESS.into());
        }
        let VespaOptions { name, schema, .. } = self.options;
        document.profile = Some(name.clone());
        document.schema = Some(schema.clone());
        self.files.write_bytes(&profile_path(schema, name), Claim::Editable, profile.text.as_bytes())
    }

    pub fn write_guards(&mut self, model: &Model, document: &mut Document) -> Result<()> {
        let Some((guards, graph)) = model.guarded(|| super::guards::guards(model, GUARDS))? else { return Ok(()) };
        document.guards = Some(guards);
        self.files.write_bytes(&at_home(self.options, GUARDS), Claim::Generated, &graph.graph_def)
    }

    pub fn commit(mut self, document: Document) -> Result<Conversion> {
        let fields = fields(&document);
        self.write_skeleton(&fields)?;
        let Self { root, options, files } = self;
        let earlier = |earlier: Option<_>| earlier.map_or(Ok(Ledger::new()), |earlier| ledger(root, options, earlier));
        Ok(Conversion { fields, ..files.publish(&at_home(options, MANIFEST), document, earlier)? })
    }

    /// A folder that is no package yet gets the least that can be deployed.
    fn write_skeleton(&mut self, fields: &[String]) -> Result<()> {
        let name = &self.options.schema;
        let schema_file = format!("schemas/{name}.sd");
        let schema = self.root.join(&schema_file);
        let mut schemas =
            self.root.join("schemas").read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
        if schema.exists() {
            return Ok(());
        }
        if schemas.any(|path| path.extension().is_some_and(|extension| extension == "sd")) {
            return Err(Error::file(&schema, "the package has no such schema")
                .with_help(phrase!("name one of its schemas with {}", Setting::Schema)));
        }
        let fields: String =
            fields.iter().flat_map(|field| field.lines()).map(|line| format!("        {line}\n")).collect();
        self.files.write_bytes(
            &schema_file,
            Claim::Starter,
            format!("schema {name} {{\n    document {name} {{\n{fields}    }}\n}}\n").as_bytes(),
        )?;
        if !self.root.join("services.xml").exists() {
            let services = include_str!("services.xml").replace("SCHEMA", name);
            self.files.write_bytes("services.xml", Claim::Starter, services.as_bytes())?;
        }
        Ok(())
    }
}

/// The path from the package's root of a file in the profile's own folder.
fn at_home(options: &VespaOptions, file: &str) -> String {
    format!("tfport/{}/{file}", options.name)
}

fn profile_path(schema: &str, name: &str) -> String {
    format!("schemas/{schema}/{name}.profile")
}

/// The files that came with the manifest `earlier`, which is in the folder that `options` would use.
fn ledger(root: &Path, options: &VespaOptions, earlier: Document) -> Result<Ledger> {
    let profile = profile_path(&earlier.schema.unwrap_or_default(), &earlier.profile.unwrap_or_default());
    let home = at_home(options, "");
    if profile != profile_path(&options.schema, &options.name) && root.join(&profile).exists() {
        return Err(Error::file(&root.join(home), format_args!("this holds the weights of {profile}")).with_help(
            phrase!(
                "choose another {}: each profile of a package needs its own, whatever its schema",
                Setting::ProfileName
            ),
        ));
    }
    let mut files = earlier.files;
    if files.is_empty() {
        // A manifest without digests lists no constants, but its profile does.
        let text = std::fs::read_to_string(root.join(&profile)).unwrap_or_default();
        let constants = text.split_whitespace().filter(|word| word.starts_with(&home)).map(String::from);
        let others = earlier.model.iter().chain(&earlier.preprocess).map(|file| at_home(options, file));
        files = constants.chain(others).chain([profile.clone()]).map(|name| (name, UNRECORDED.into())).collect();
    }
    files.retain(|name, _| name.starts_with(&home) || *name == profile);
    Ok(files)
}

fn fields(document: &Document) -> Vec<String> {
    let fields = document.inputs.values().filter_map(|entry| entry.field.as_ref()).unique();
    fields.map(|(name, ty)| format!("field {name} type {ty} {{\n    indexing: attribute\n}}")).collect()
}
