//! TensorFlow's files as a [`Source`].

use std::path::{Path, PathBuf};
use std::sync::Arc;

use itertools::Itertools;
use tfport_files::{OpenFiles, suffixed};
use tfport_ir::{Diagnostic, Fold, Graph, Input, Interface, Label, Origin, Result};
use tfport_source::{Declared, Description, Identity, Import, Outline, ParsedFeatures, Prefix, Signature, Source};

use crate::files::{Kind, ModelFile};
use crate::import::Importer;
use crate::interface;
use crate::keras::order_as_written;
use crate::saved_functions::order_as_called;

impl ModelFile {
    fn checkpoint_index(&self) -> Option<PathBuf> {
        self.checkpoint.as_ref().map(|prefix| suffixed(prefix, ".index"))
    }
}

impl Source for ModelFile {
    fn description(&self) -> Description {
        let version = self.meta.meta_info_def.as_ref().map(|info| info.tensorflow_version.clone());
        Description {
            kind: match self.kind {
                Kind::SavedModel => "SavedModel",
                Kind::GraphDef => "GraphDef",
                Kind::Checkpoint => "checkpoint",
                Kind::Keras => "Keras model",
            },
            saved_by: version.filter(|version| !version.is_empty()),
            tag_sets: self.tag_sets.clone(),
        }
    }

    fn entrance(&self) -> PathBuf {
        // A checkpoint's weights may be of a later step than its graph, and its index leads to both.
        let index = self.checkpoint_index().filter(|index| self.kind == Kind::Checkpoint && index.is_file());
        index.unwrap_or_else(|| self.path.clone())
    }

    fn files(&self) -> &Arc<OpenFiles> {
        self.companions.files()
    }

    fn signatures(&self) -> Vec<Signature> {
        let mut signatures = interface::signatures(&self.meta);
        let order = if self.kind == Kind::Keras { order_as_written } else { order_as_called };
        signatures.iter_mut().for_each(|signature| order(self.graph(), signature));
        signatures
    }

    fn identity(&self) -> Result<Identity> {
        let mut contents = vec![self.files().read(&self.path)?];
        // The index has a checksum of each tensor. A model without variables needs none.
        contents.extend(self.checkpoint_index().and_then(|index| self.files().read(&index).ok()));
        let tags = self.meta.meta_info_def.iter().flat_map(|info| info.tags.clone()).sorted().collect();
        Ok(Identity { contents, tags, vocabularies: self.companions.vocabularies() })
    }

    fn is_variable(&self, node: &Origin) -> bool {
        matches!(&*node.op, "VarHandleOp" | "Variable" | "VariableV2")
    }

    fn load(&self, assets: Option<&Path>, folder: Arc<dyn Fold>) -> Result<Box<dyn Import + '_>> {
        Ok(Box::new(Importer::new(self, assets, folder)?))
    }
}

impl Import for Importer<'_> {
    fn loose_inputs(&self) -> Vec<String> {
        interface::placeholders(self.file.graph())
    }

    fn loose_outputs(&self) -> Result<Vec<String>> {
        // All that TensorFlow 2 leaves in the graph, beside the signatures, is the saver.
        if self.file.meta.object_graph_def.is_some() {
            return Err(Diagnostic::new("the model has no signature, and no saved function that can be called")
                .with_help("save it again with `signatures=`, or with a `tf.function` that has an `input_signature`"));
        }
        interface::sinks(self.file.graph())
    }

    fn input(&mut self, declared: &Declared, outputs: &[Declared]) -> Result<Input> {
        Importer::input(self, declared, outputs)
    }

    fn parsed_features(&mut self, interface: &Interface) -> ParsedFeatures {
        Importer::parsed_features(self, interface)
    }

    fn import(&mut self, interface: &mut Interface) -> Result<Graph> {
        self.import_observed(interface, &mut |_, _, _, _| {})
    }

    fn import_with_outline(&mut self, interface: &mut Interface) -> (Result<Graph>, Outline) {
        self.outline(interface)
    }

    fn prefix(&mut self, interface: &Interface, tensors: &[Label], checks: &[Arc<str>]) -> Result<Prefix> {
        Importer::prefix(self, interface, tensors, checks)
    }
}
