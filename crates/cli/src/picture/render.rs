//! Writes layers as SVG or DOT. A model's text is only ever written through an escape.

use itertools::Itertools;
use tfport_ir::printable;

use super::layers::{Kind, Layers};
use super::layout::{BOX_HEIGHT, BOX_WIDTH, lay_out};

/// How many characters fit in a box.
const LINE: usize = 36;

/// The fill and the outline.
fn colours(kind: Kind) -> [&'static str; 2] {
    match kind {
        Kind::Port => ["#e3f4e4", "#3f8f46"],
        Kind::Plain => ["#f4f4f6", "#8a8d96"],
        Kind::Weighted => ["#e2edfb", "#3b72b9"],
        Kind::Lookup => ["#fdf0d9", "#bd8420"],
        Kind::Unsupported => ["#fde1df", "#c4392f"],
    }
}

fn xml(text: &str) -> String {
    let legal = printable(text).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}");
    legal.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

/// A name's end says more than its start; the other lines read from the left.
fn shortened(text: &str, keep_end: bool) -> String {
    let characters = text.chars().collect_vec();
    match characters.len().checked_sub(LINE) {
        None | Some(0) => text.into(),
        Some(extra) if keep_end => format!("…{}", String::from_iter(&characters[extra + 1..])),
        Some(_) => format!("{}…", String::from_iter(&characters[..LINE - 1])),
    }
}

pub fn svg(layers: &Layers) -> String {
    let layout = lay_out(layers);
    let (width, height) = layout.size;
    let mut lines = vec![
        format!(r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width:.0}" height="{height:.0}" viewBox="0 0 {width:.0} {height:.0}">"#),
        r##"<rect width="100%" height="100%" fill="#fff"/>"##.into(),
        r##"<marker id="tip" markerWidth="6" markerHeight="6" refX="6" refY="3" orient="90"><path d="M0 0L6 3L0 6z" fill="#777"/></marker>"##.into(),
        r##"<g fill="none" stroke="#777" stroke-width="1.2">"##.into(),
    ];
    lines.extend(layout.links.iter().map(|&((x0, y0), (x1, y1), at_box)| {
        let (middle, tip) = ((y0 + y1) / 2.0, if at_box { r#" marker-end="url(#tip)""# } else { "" });
        format!(r#"<path d="M{x0:.0} {y0:.0}C{x0:.0} {middle:.0} {x1:.0} {:.0} {x1:.0} {y1:.0}"{tip}/>"#, middle - 8.0)
    }));
    lines.extend(layout.gaps.iter().map(|(x, y)| format!(r#"<path d="M{x:.0} {y:.0}v{BOX_HEIGHT}"/>"#)));
    lines.push(r#"</g><g font-family="Helvetica, Arial, sans-serif" font-size="11" text-anchor="middle">"#.into());
    for (layer, (x, y)) in layers.0.iter().zip(layout.boxes) {
        let ([fill, stroke], [name, what, result]) = (colours(layer.kind), &layer.lines);
        lines.extend([
            format!(r#"<g transform="translate({x:.0} {y:.0})"><title>{}</title>"#, xml(&layer.lines.join(" — "))),
            format!(
                r#"<rect x="{}" width="{BOX_WIDTH}" height="{BOX_HEIGHT}" rx="6" fill="{fill}" stroke="{stroke}"/>"#,
                -BOX_WIDTH / 2.0
            ),
            format!(r#"<text y="17" font-size="12" font-weight="bold">{}</text>"#, xml(&shortened(name, true))),
            format!(r##"<text y="33" fill="#333">{}</text>"##, xml(&shortened(what, false))),
            format!(r##"<text y="48" fill="#555">{}</text></g>"##, xml(&shortened(result, false))),
        ]);
    }
    lines.join("\n") + "\n</g></svg>\n"
}

pub fn dot(layers: &Layers) -> String {
    let quoted = |text: &String| printable(text).replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;");
    let mut text = String::from(
        "digraph model {\n  node [shape=box, style=\"rounded,filled\", fontname=Helvetica, fontsize=11];\n",
    );
    for (index, layer) in layers.0.iter().enumerate() {
        let ([fill, stroke], label) = (colours(layer.kind), layer.lines.iter().map(quoted).join("\\n"));
        text += &format!("  n{index} [label=\"{label}\", fillcolor=\"{fill}\", color=\"{stroke}\"];\n");
        text.extend(layer.inputs.iter().map(|input| format!("  n{input} -> n{index};\n")));
    }
    text + "}\n"
}
