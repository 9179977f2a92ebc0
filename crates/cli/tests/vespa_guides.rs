//! The commands in the guides to Vespa work. `cargo xtask vespa-tests` runs this, with Vespa's jars.

mod guides;

#[test]
fn the_vespa_guides_can_be_followed() {
    for page in ["vespa.md", "vespa-documents.md", "vespa-retrieval.md", "vespa-speed.md", "vespa-onnx.md"] {
        guides::follow(page, tempfile::tempdir().unwrap().path());
    }
}
