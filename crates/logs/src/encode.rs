//! Traffic for an original model, as a converted one takes it.

use std::io::Write;

use itertools::Itertools;
use tfport_convert::Manifest;
use tfport_ir::{Diagnostic, Result};

use crate::answers::Answer;
use crate::log::Traffic;
use crate::stream::{Portion, Progress, Stream};
use crate::wants::{Cuts, Wants};
use crate::write::{Layout, Writer};

/// Writes the inputs of an ONNX file.
pub fn encode_tensors(
    manifest: &Manifest,
    traffic: Traffic,
    pads: &[(String, String)],
    layout: &Layout,
    out: &mut (dyn Write + Send),
    progress: &dyn Progress,
) -> Result<()> {
    let mut wants = Wants::of_manifest(manifest)?;
    match manifest.preprocessor()?.map(|model| Wants::for_traffic(model, &traffic)) {
        _ if !layout.has_rows() => wants.cuts = Cuts::Nowhere(Diagnostic::new("this format holds one feed")),
        _ if !wants.is_dense() => wants.cuts = Cuts::Nowhere(Diagnostic::new("a feature is ragged or sparse")),
        Some(Wants { cuts: reason @ Cuts::Nowhere(_), .. }) => wants.cuts = reason,
        Some(_) | None => {}
    }
    let encode = |(): &mut (), portion: Portion| {
        let encoded: Vec<_> = portion.groups[0].iter().map(|group| manifest.encode(&group.feed)).try_collect()?;
        let answers = Answer::gather(&wants, &portion.groups[0], &encoded)?;
        layout.prepare(portion, answers)
    };
    let mut writer = Writer::new(layout, out);
    let stream = Stream { wants: vec![&wants], extra: Vec::new(), pads, progress };
    stream.run(traffic, |_| (), encode, |prepared| writer.write(prepared))?;
    writer.finish()
}

/// Writes a line of Vespa's rank features for each example.
pub fn encode_examples(
    manifest: &Manifest,
    traffic: Traffic,
    pads: &[(String, String)],
    out: &mut dyn Write,
    progress: &dyn Progress,
) -> Result<()> {
    let line = |features: Vec<(String, String)>| {
        let object = features.into_iter().map(|(name, literal)| (name, literal.into())).collect();
        serde_json::Value::Object(object).to_string() + "\n"
    };
    let mut write = |text: String| out.write_all(text.as_bytes()).map_err(Diagnostic::new);
    if let Traffic::Feed(feed) = &traffic {
        return manifest.encode_each_example(feed, &mut |features| write(line(features)));
    }
    let encode = |(): &mut (), portion: Portion| {
        let mut lines = Vec::new();
        for group in &portion.groups[0] {
            let examples = manifest.encode_examples(&group.feed)?.into_iter().map(line).enumerate();
            lines.extend(examples.map(|(at, line)| (group.rows.as_ref().and_then(|rows| rows.get(at).copied()), line)));
        }
        Ok(lines.into_iter().sorted_by_key(|(row, _)| *row).map(|(_, line)| line).collect())
    };
    let wants = Wants::of_manifest(manifest)?;
    Stream { wants: vec![&wants], extra: Vec::new(), pads, progress }.run(traffic, |_| (), encode, write)
}
