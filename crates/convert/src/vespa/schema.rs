//! The fields of a package's schema: those that it has, and those that a profile needs.

use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use itertools::Itertools;
use tfport_model::Result;

use crate::manifest::Document;

/// The fields that a schema declares, by name.
#[derive(Default)]
pub(super) struct Schema(IndexMap<String, Declared>);

pub(super) struct Declared {
    /// Without spaces.
    pub ty: String,
    pub is_attribute: bool,
}

impl Schema {
    pub fn path(package: &Path, name: &str) -> PathBuf {
        package.join(format!("schemas/{name}.sd"))
    }

    /// `None` if the package has no such schema yet.
    pub fn read(package: &Path, name: &str) -> Result<Option<Self>> {
        let path = Self::path(package, name);
        path.is_file().then(|| Ok(Self::parse(&tfport_files::read_text(&path)?))).transpose()
    }

    fn parse(text: &str) -> Self {
        let code = text.lines().map(|line| line.split('#').next().unwrap_or_default()).join(" ");
        let spaced = code.replace('{', " { ").replace('}', " } ").replace([':', '|'], " ");
        let mut words = spaced.split_whitespace();
        let mut fields = IndexMap::new();
        while words.any(|word| word == "field") {
            let Some((name, "type")) = words.clone().next_tuple() else { continue };
            let mut ty = String::new();
            // A tensor's type has braces of its own.
            for word in words.by_ref().skip(2) {
                if word == "{" && ty.contains('(') == ty.contains(')') {
                    break;
                }
                ty.push_str(word);
            }
            let mut depth = 1;
            let mut body = words.clone().take_while(|&word| {
                depth += i32::from(word == "{") - i32::from(word == "}");
                depth > 0
            });
            fields.insert(name.to_owned(), Declared { ty, is_attribute: body.any(|word| word == "attribute") });
        }
        Self(fields)
    }

    /// The field, if it is an array or a weighted set.
    pub fn collection(&self, name: &str) -> Option<&Declared> {
        self.0.get(name).filter(|field| is_collection(&field.ty))
    }

    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.0.keys()
    }
}

/// Whether a field of this type is an array or a weighted set.
pub fn is_collection(ty: &str) -> bool {
    ty.starts_with("array<") || ty.starts_with("weightedset<")
}

/// The declarations of the fields that tfport chose the types of.
pub(super) fn declarations(document: &Document) -> Vec<String> {
    let fields = document.inputs.values().filter_map(|entry| entry.vespa.field.as_ref()).unique();
    let declaration = |(name, ty): &(String, String)| {
        let settings = match document.vespa.retrieval.as_ref().filter(|retrieval| retrieval.field == *name) {
            Some(retrieval) => format!(
                "indexing: attribute | index\nattribute {{\n    distance-metric: {}\n}}\n\
                 index {{\n    hnsw {{\n        max-links-per-node: 16\n        neighbors-to-explore-at-insert: 200\n    }}\n}}",
                retrieval.metric
            ),
            // Otherwise Vespa indexes the tensor's labels again each time that it ranks the document.
            None if ty.contains("{}") => "indexing: attribute\nattribute: fast-rank".into(),
            None => "indexing: attribute".into(),
        };
        format!("field {name} type {ty} {{\n    {}\n}}", settings.lines().join("\n    "))
    };
    fields.filter(|(_, ty)| !is_collection(ty)).map(declaration).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fields_are_found_among_comments_and_braces() {
        let schema = Schema::parse(
            "schema s { document s { # field old type array<int> {}\r\n field v type tensor(k{}){indexing: attribute}
             field tags type array <string> { indexing: summary | attribute }
             field shown type weightedset<long> { indexing: summary match { exact } } } attribute }",
        );
        assert_eq!(schema.names().collect_vec(), ["v", "tags", "shown"]);
        let found = |name| schema.collection(name).map(|field| (&field.ty[..], field.is_attribute));
        assert_eq!(
            ["v", "tags", "shown"].map(found),
            [None, Some(("array<string>", true)), Some(("weightedset<long>", false))]
        );
    }
}
