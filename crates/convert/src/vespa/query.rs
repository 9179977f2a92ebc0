//! From the query's inputs alone to the body of a request to Vespa.

use indexmap::IndexMap;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use tfport_ir::{bail, ensure};
use tfport_model::{Feed, Outputs, Result};

use super::encode::{Rows, encoder, split};
use crate::Manifest;
use crate::manifest::Entry;

/// How documents are found by the nearness of their vectors to the query's.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Retrieval {
    /// The output that they are ranked by.
    pub output: String,
    /// The field that has an HNSW index.
    pub field: String,
    /// The name of the query's vector: the `x` of `query(x)`.
    pub query: String,
    /// The field's distance metric.
    pub metric: String,
    /// For an index that was inside the model: the feed of its candidates, and how many the model gave.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub candidates: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hits: Option<usize>,
}

/// How many neighbours each content node finds, unless the model asks for more.
const TARGET_HITS: usize = 100;

impl Manifest {
    /// For a Vespa package: the JSON body of a request for each example of a feed, which need have only the inputs
    /// that documents do not give. It names the profile and gives its query features. If the model was converted with
    /// [`VespaOptions::retrieve`](crate::VespaOptions::retrieve), it also has the search for the nearest documents.
    pub fn encode_queries(&self, feed: &Feed) -> Result<Vec<String>> {
        let document = &self.document;
        let (Some(profile), Some(schema)) = (&document.profile, &document.schema) else {
            bail!("only a Vespa package takes queries")
        };
        let (inputs, others) = self.query_inputs();
        let ports = inputs.iter().map(|(name, entry)| entry.port(name)).collect_vec();
        let unread = [others, document.source.ignored.clone()].concat();
        self.guard_query(feed, &inputs, &unread)?;
        let given: Outputs = inputs.keys().cloned().zip(feed.bind(&ports, &unread)?.into_iter().flatten()).collect();
        let features = document.inputs.iter().filter(|(feature, _)| feature.starts_with("query("));
        let features: Vec<_> =
            features.map(|(feature, entry)| encoder(entry).map(|e| (feature, entry, e))).try_collect()?;
        let retrieval = document.vespa.retrieval.as_ref();

        let mut bodies = Vec::new();
        split(&inputs, &given, &mut |example| {
            let computed = self.preprocess(&example)?;
            let mut body = serde_json::Map::new();
            if let Some(Retrieval { field, query, hits, .. }) = retrieval {
                let target = TARGET_HITS.max(hits.unwrap_or(0));
                let yql =
                    format!("select * from {schema} where {{targetHits:{target}}}nearestNeighbor({field}, {query})");
                body.insert("yql".into(), yql.into());
                body.extend(hits.map(|hits| ("hits".into(), hits.into())));
            }
            body.insert("ranking.profile".into(), profile.as_str().into());
            for (feature, entry, encoder) in &features {
                let tensor = match (&entry.input, &entry.tensor) {
                    (Some(input), _) => example.get(input)?,
                    (_, Some(tensor)) => computed.get(tensor)?,
                    _ => bail!("the manifest does not say where `{feature}` comes from"),
                };
                let value = if retrieval.is_some_and(|retrieval| **feature == format!("query({})", retrieval.query)) {
                    let numbers = encoder.numbers(tensor)?;
                    ensure!(numbers.iter().all(|n| n.is_finite()), "the query's vector holds NaN or an infinity");
                    numbers.into()
                } else {
                    encoder.literal(tensor).map_err(|error| error.context(format_args!("`{feature}`")))?.into()
                };
                body.insert(format!("input.{feature}"), value);
            }
            bodies.push(serde_json::Value::from(body).to_string());
            Ok(())
        })?;
        Ok(bodies)
    }

    /// The original's inputs that the query gives, and the names of the others.
    fn query_inputs(&self) -> (IndexMap<String, Entry>, Vec<String>) {
        let document = &self.document;
        let all = &document.source.inputs;
        let of_documents = document.documents.iter().flat_map(|documents| &documents.inputs);
        let of_expressions = document.inputs.iter().filter(|(feature, _)| !feature.starts_with("query("));
        let bound = of_documents.chain(of_expressions.filter_map(|(_, entry)| entry.input.as_ref())).collect_vec();
        let has_own_values = |owner: &String| {
            all.iter()
                .any(|(name, entry)| entry.vespa.rows == Some(Rows::ValuesOf(owner.clone())) && !bound.contains(&name))
        };
        let has_bound_values = |owner: &String| {
            bound
                .iter()
                .filter_map(|&name| all.get(name))
                .any(|entry| entry.vespa.rows == Some(Rows::ValuesOf(owner.clone())))
        };
        let is_of_query = |(name, entry): &(&String, &Entry)| {
            let owner = if let Some(Rows::ShapeOf(owner)) = &entry.vespa.rows { owner } else { *name };
            has_own_values(owner) || !has_bound_values(owner) && !bound.contains(name)
        };
        let (own, others): (Vec<_>, Vec<_>) = all.iter().partition(is_of_query);
        let own = own.into_iter().map(|(name, entry)| (name.clone(), entry.clone())).collect();
        (own, others.into_iter().map(|(name, _)| name.clone()).collect())
    }
}
