//! A model's config as a tree of layers.

use std::sync::LazyLock;

use serde_json::{Map, Value as Json};
use tfport_ir::{Origin, Result, bail};

use crate::net::Array;
use crate::settings::Settings;
use crate::{Keras, Release, json};

pub static NO_SETTINGS: LazyLock<Map<String, Json>> = LazyLock::new(Map::new);

pub fn is_keras_module(module: &str) -> bool {
    matches!(module.split('.').next(), Some("keras" | "tf_keras" | "tensorflow"))
}

/// A layer, a nested model, a recurrent cell, or an op that is used as a layer.
#[derive(Clone)]
pub struct Layer<'a> {
    pub keras: Keras,
    /// Of the release that saved it.
    pub minor_version: u32,
    pub class: &'a str,
    pub name: &'a str,
    /// The whole saved object.
    pub entry: &'a Json,
    pub config: &'a Map<String, Json>,
    /// A model's layers, or what a wrapper wraps.
    pub children: Vec<Layer<'a>>,
    /// What is the same in all the places where one layer is used.
    pub shared_id: Option<u64>,
    /// In the order that the layer makes them.
    pub weights: Vec<Array>,
    /// The vocabulary that is saved beside the config, special tokens included.
    pub vocabulary: Option<Vec<Vec<u8>>>,
}

impl<'a> Layer<'a> {
    /// The depth of the recursion is bounded by that of the JSON.
    pub fn root(entry: &'a Json, release: Release) -> Result<Self> {
        let class = json::class_of(entry);
        if class.is_empty() {
            bail!("the model's config has a layer without a class");
        }
        let config = &entry["config"];
        let name = entry["name"].as_str().or(config["name"].as_str()).unwrap_or(class);
        let listed = |list: &'a Json| list.as_array().into_iter().flatten().collect();
        let children: Vec<&Json> = match class {
            // Until Keras 2.2.3 the config was the list itself.
            "Sequential" if config.is_array() => listed(config),
            "Sequential" | "Functional" | "Model" => listed(&config["layers"]),
            "StackedRNNCells" => listed(&config["cells"]),
            "RNN" => vec![&config["cell"]],
            "TimeDistributed" | "SpectralNormalization" => vec![&config["layer"]],
            "Bidirectional" if config["backward_layer"].is_null() => vec![&config["layer"]; 2],
            "Bidirectional" => vec![&config["layer"], &config["backward_layer"]],
            _ => Vec::new(),
        };
        // A wrapper that held itself twice over would double the tree at each level.
        if class == "Bidirectional" && children.iter().any(|child| child.to_string().contains("\"Bidirectional\"")) {
            bail!("the Bidirectional layer `{name}` wraps another");
        }
        let mut children: Vec<_> =
            children.into_iter().map(|child| Self::root(child, release)).collect::<Result<_>>()?;
        if class == "Bidirectional" {
            // It copies the layer that it is given, for each direction.
            children.iter_mut().for_each(Self::unshare);
        }
        let shared_id = entry["shared_object_id"].as_u64();
        let config = config.as_object().unwrap_or(&NO_SETTINGS);
        let Release { keras, minor: minor_version } = release;
        Ok(Self {
            keras,
            minor_version,
            class,
            name,
            entry,
            config,
            children,
            shared_id,
            weights: Vec::new(),
            vocabulary: None,
        })
    }

    pub fn settings(&self) -> Settings<'a> {
        Settings::new(self.config)
    }

    pub fn origin(&self) -> Origin {
        Origin::new(self.name, self.class)
    }

    pub fn is_model(&self) -> bool {
        matches!(self.class, "Sequential" | "Functional" | "Model")
    }

    /// Whether it is an op that is used as a layer. Several of `keras.ops` have the name of a layer, from which only
    /// their config tells them apart in an `.h5` file.
    pub fn is_op(&self) -> bool {
        match self.entry["module"].as_str() {
            _ if matches!(self.class, "TFOpLambda" | "SlicingOpLambda" | "TensorFlowOpLayer") => true,
            Some(module) => module.starts_with("keras.src.ops"),
            None => {
                self.keras == Keras::Three
                    && self.class != "InputLayer"
                    && !self.config.contains_key("trainable")
                    && !matches!(self.class, "Discretization" | "HashedCrossing" | "Sequential")
            }
        }
    }

    /// Whether the file says that the class is the user's, whatever its name.
    pub fn is_custom(&self) -> bool {
        match self.entry.get("module") {
            Some(Json::String(module)) => !is_keras_module(module),
            Some(_) => !self.is_model(),
            None => false,
        }
    }

    /// Whether it stands for a loss or a metric, which no output needs.
    pub fn is_for_training(&self) -> bool {
        matches!(self.class, "AddLoss" | "AddMetric")
    }

    pub fn is_of_an_application(&self) -> bool {
        self.entry["module"].as_str().is_some_and(|module| module.contains("keras.src.applications."))
    }

    pub fn has_weights(&self) -> bool {
        !self.weights.is_empty() || self.vocabulary.is_some() || self.children.iter().any(Self::has_weights)
    }

    pub fn take_weights_of(&mut self, twin: &Self) {
        self.weights.clone_from(&twin.weights);
        self.vocabulary.clone_from(&twin.vocabulary);
        self.children.iter_mut().zip(&twin.children).for_each(|(child, twin)| child.take_weights_of(twin));
    }

    fn unshare(&mut self) {
        self.shared_id = None;
        self.children.iter_mut().for_each(Self::unshare);
    }

    /// It and all that it holds.
    pub fn descendants(&self) -> Vec<&Self> {
        std::iter::once(self).chain(self.children.iter().flat_map(Self::descendants)).collect()
    }
}
