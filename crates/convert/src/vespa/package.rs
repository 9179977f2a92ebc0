//! The files of an application package.

use std::path::Path;

use tfport_ir::{Setting, phrase};
use tfport_model::{Error, Model, Result};
use tfport_onnx::Emitted;
use tfport_source::Prefix;
use tfport_vespa::{ConstantFile, Profile};

use super::index::Index;
use super::schema::{self, Schema};
use super::{Documents, VespaOptions};
use crate::file_set::{Claim, FileSet, Ledger, UNRECORDED};
use crate::manifest::Document;
use crate::{Conversion, Prepared};

/// What a config server takes by default.
const MAX_BYTES: u64 = 8 << 30;
const PREPROCESS: &str = "preprocess.pb";
pub(super) const GUARDS: &str = "guards.pb";
pub(super) const QUERY_GUARDS: &str = "query_guards.pb";
pub(super) const CANDIDATES: &str = "documents.jsonl";
const ONNX: &str = "model.onnx";
const MANIFEST: &str = "manifest.json";

/// All that a conversion adds to the package at `root`.
pub(super) struct Package<'a> {
    pub model: &'a Model,
    pub root: &'a Path,
    pub options: &'a VespaOptions,
    pub profile: Profile,
    pub onnx: Option<Emitted>,
    pub preprocess: Option<Prefix>,
    /// Each graph of checks, and the name of its file.
    pub guards: Vec<(String, Prefix)>,
    pub index: Option<Index>,
    pub document: Document,
}

impl Prepared for Package<'_> {
    fn write(self: Box<Self>) -> Result<Conversion> {
        let mut files = FileSet::new(self.root, self.model);
        self.model.while_verifying(|| self.stage(&mut files))?;
        let fields = schema::declarations(&self.document);
        let creates = self.owns_documents()?;
        self.stage_skeleton(&mut files, &fields)?;

        let Self { model, root, options, mut document, .. } = *self;
        let manifest = at_home(options, MANIFEST);
        document.profile = Some(options.name.clone());
        document.schema = Some(options.schema.clone());
        document.model = self.onnx.is_some().then(|| ONNX.into());
        document.preprocess = self.preprocess.is_some().then(|| PREPROCESS.into());
        document.documents = Documents::describe(model, options, &document, &root.join(&manifest))?;
        document.vespa.create_documents = creates;
        let cost = document.vespa.cost;
        let earlier = |earlier: Option<_>| earlier.map_or(Ok(Ledger::new()), |earlier| ledger(root, options, earlier));
        Ok(Conversion { fields, cost, ..files.publish(&manifest, document, earlier)? })
    }
}

impl Package<'_> {
    pub fn check_size(&self) -> Result<()> {
        let constants = self.profile.constants.iter().map(ConstantFile::byte_len);
        let bytes: u64 = constants.chain(self.onnx.as_ref().map(Emitted::model_len)).sum();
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
        Ok(())
    }

    /// Whether the schema is one that tfport wrote, and has gained no field of the user's, so that nothing else feeds it.
    fn owns_documents(&self) -> Result<bool> {
        let Some(schema) = Schema::read(self.root, &self.options.schema)? else { return Ok(true) };
        let Some(earlier) = Document::read_sealed(&self.root.join(at_home(self.options, MANIFEST))) else {
            return Ok(false);
        };
        let fields = [&earlier, &self.document].into_iter().flat_map(|document| document.inputs.values());
        let fields: Vec<_> = fields.filter_map(|entry| Some(&entry.vespa.field.as_ref()?.0)).collect();
        let is_stored = |name: &String| name.strip_prefix(&self.options.name).is_some_and(|rest| rest.starts_with('_'));
        let has_only_ours = schema.names().all(|name| fields.contains(&name) || is_stored(name));
        Ok(has_only_ours && earlier.vespa.create_documents)
    }

    fn stage(&self, files: &mut FileSet) -> Result<()> {
        for (file, guards) in &self.guards {
            files.write_bytes(&at_home(self.options, file), Claim::Generated, &guards.graph_def)?;
        }
        if let (Some(index), Some(retrieval)) = (&self.index, &self.document.vespa.retrieval) {
            let encoder = super::encode::encoder(&self.document.inputs[&format!("attribute({})", retrieval.field)])?;
            files.write(&at_home(self.options, CANDIDATES), Claim::Generated, |file| {
                index.write_feed(&self.options.schema, &retrieval.field, &encoder, file).map_err(std::io::Error::other)
            })?;
        }
        for constant in &self.profile.constants {
            files.write(constant.path(), Claim::Generated, |file| constant.write(file))?;
        }
        if let Some(onnx) = &self.onnx {
            files.write(&onnx_path(self.options), Claim::Generated, |file| onnx.write_model(file))?;
        }
        if let Some(preprocess) = &self.preprocess {
            files.write_bytes(&at_home(self.options, PREPROCESS), Claim::Generated, &preprocess.graph_def)?;
        }
        let VespaOptions { name, schema, .. } = self.options;
        files.write_bytes(&profile_path(schema, name), Claim::Editable, self.profile.text.as_bytes())
    }

    /// A folder that is no package yet gets the least that can be deployed.
    fn stage_skeleton(&self, files: &mut FileSet, fields: &[String]) -> Result<()> {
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
        files.write_bytes(
            &schema_file,
            Claim::Starter,
            format!("schema {name} {{\n    document {name} {{\n{fields}    }}\n}}\n").as_bytes(),
        )?;
        if !self.root.join("services.xml").exists() {
            let services = include_str!("services.xml").replace("SCHEMA", name);
            files.write_bytes("services.xml", Claim::Starter, services.as_bytes())?;
        }
        if self.index.is_some() && !self.root.join(".vespaignore").exists() {
            files.write_bytes(".vespaignore", Claim::Starter, format!("{CANDIDATES}\n").as_bytes())?;
        }
        Ok(())
    }
}

/// From the package's root.
pub(super) fn onnx_path(options: &VespaOptions) -> String {
    at_home(options, ONNX)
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
