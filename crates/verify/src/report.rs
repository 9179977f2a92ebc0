//! A `diff` as one page of HTML. It has no script, and loads nothing.

use std::fmt::Write;

use itertools::Itertools;

use crate::diff::Diff;
use crate::drift::{Distribution, OutputDrift};
use crate::quality::{CalibrationPoint, Quality};

const STYLE: &str = include_str!("report.css");
const SIDES: [&str; 2] = ["old", "new"];
/// The plotted area of a chart, and the room to its left.
const WIDTH: f64 = 380.0;
const HEIGHT: f64 = 200.0;
const LEFT: f64 = 64.0;
const TOP: f64 = 12.0;

/// `old` and `new` are the models' names.
pub fn html(diff: &Diff, old: &str, new: &str) -> String {
    let verdict = if diff.problems.is_empty() { "passes" } else { "fails" };
    let rows = diff.rows.map_or(String::new(), |rows| format!(", on {} rows", grouped(rows)));
    let list = |class: &str, items: &[String]| match items {
        [] => String::new(),
        _ => format!(
            "<ul class=\"{class}\">{}</ul>\n",
            items.iter().map(|item| format!("<li>{}</li>", prose(item))).join("")
        ),
    };
    format!(
        "<!doctype html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\">\n\
         <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
         <meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">\n\
         <title>The new model {verdict}</title>\n<style>\n{STYLE}</style>\n</head>\n<body>\n\
         <h1>The new model <span class=\"{verdict}\">{verdict}</span></h1>\n\
         <p><b class=\"new\">new</b> <code>{}</code> against <b class=\"old\">old</b> <code>{}</code>{rows}</p>\n\
         {}{}{}{}</body>\n</html>\n",
        escaped(new),
        escaped(old),
        list("problems", &diff.problems),
        list("notes", &diff.notes),
        diff.outputs.iter().map(output).join(""),
        unknown_keys(diff),
    )
}

fn escaped(text: &str) -> String {
    tfport_ir::printable(text).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

/// A message, whose names stand in backticks.
fn prose(text: &str) -> String {
    let piece = |(at, piece)| if at % 2 == 1 { format!("<code>{}</code>", escaped(piece)) } else { escaped(piece) };
    text.split('`').enumerate().map(piece).collect()
}

fn grouped(count: u64) -> String {
    count.to_string().as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).join(",")
}

fn number(value: f64) -> String {
    match value.abs() {
        0.0 => "0".into(),
        1e300.. => "unbounded".into(),
        1e-3..1e4 => format!("{value:.4}").trim_end_matches('0').trim_end_matches('.').into(),
        _ => format!("{value:.2e}"),
    }
}

fn placed(signature: Option<&String>, name: &str) -> String {
    escaped(&signature.map_or(name.into(), |signature| format!("{signature}: {name}")))
}

/// The cells are HTML.
fn table<const N: usize>(heads: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let body = rows.map(|cells| format!("<tr><td>{}</td></tr>\n", cells.join("</td><td>"))).join("");
    format!("<div class=\"wide\"><table>\n<tr><th>{}</th></tr>\n{body}</table></div>\n", heads.join("</th><th>"))
}

fn output(output: &OutputDrift) -> String {
    let figures = [
        ("drift", Some(output.drift)),
        ("rank drift", output.rank_drift),
        ("largest change", output.largest_change),
        ("top-k overlap", output.top_k_overlap),
    ];
    let figures = figures.iter().filter_map(|(title, value)| Some(format!("{title} <b>{}</b>", number((*value)?))));
    let quality = output.quality.as_ref();
    format!(
        "<h2>Output <code>{}</code></h2>\n{}<p>{}</p>\n<div class=\"charts\">\n{}{}</div>\n{}",
        placed(output.signature.as_ref(), &output.name),
        quality.map(metrics).unwrap_or_default(),
        figures.collect_vec().join(" · "),
        output.distribution.as_ref().map(distribution).unwrap_or_default(),
        quality.and_then(|quality| quality.calibration_curves.as_ref()).map(calibration).unwrap_or_default(),
        quality.map(moved_groups).unwrap_or_default(),
    )
}

fn metrics(quality: &Quality) -> String {
    let with_margin = |value: String, interval: Option<[f64; 2]>| {
        interval.iter().fold(value, |value, [low, high]| format!("{value} <small>± {:.4}</small>", (high - low) / 2.0))
    };
    let of_both = quality.metrics().map(|(title, metric)| {
        [
            title.into(),
            with_margin(format!("{:.4}", metric.old), metric.old_interval),
            with_margin(format!("{:.4}", metric.new), metric.new_interval),
            with_margin(format!("{:+.4}", metric.new - metric.old), metric.change_interval),
        ]
    });
    let agreement = quality.top_agreement.as_ref().map_or(String::new(), |share| {
        let groups = grouped(quality.groups.unwrap_or(0));
        format!(
            " Top-item agreement, in {groups} groups: {}.",
            with_margin(format!("<b>{:.4}</b>", share.value), share.interval)
        )
    });
    let table = table(["", "old", "new", "change"], of_both);
    format!("{table}<p>Against <code>{}</code>, with 99% intervals.{agreement}</p>\n", escaped(&quality.label))
}

fn moved_groups(quality: &Quality) -> String {
    let rows = quality.moved_groups.iter().map(|group| {
        let [old, new] = [group.old_ndcg, group.new_ndcg].map(|ndcg| format!("{ndcg:.3}"));
        let change = group.new_ndcg - group.old_ndcg;
        let class = if change < 0.0 { "worse" } else { "better" };
        [
            escaped(&group.group),
            group.rows.to_string(),
            old,
            new,
            format!("<span class=\"{class}\">{change:+.3}</span>"),
        ]
    });
    match (quality.groups, quality.moved_groups.is_empty()) {
        (None, _) => String::new(),
        (_, true) => "<p>No group's NDCG changed.</p>\n".into(),
        _ => format!(
            "<h3>The groups that moved most</h3>\n{}",
            table(["group", "rows", "old NDCG", "new NDCG", "change"], rows)
        ),
    }
}

fn unknown_keys(diff: &Diff) -> String {
    if diff.tables.is_empty() {
        return String::new();
    }
    let percent = |rate: f64| format!("{:.2}%", rate * 100.0);
    let rows = diff.tables.iter().map(|keys| {
        [
            placed(keys.signature.as_ref(), &keys.source),
            keys.old_rate.map_or("–".into(), percent),
            percent(keys.new_rate),
        ]
    });
    format!("<h2>Unknown keys</h2>\n{}", table(["input", "old", "new"], rows))
}

struct Axis {
    title: &'static str,
    low: f64,
    high: f64,
}

impl Axis {
    fn share(&self, value: f64) -> f64 {
        if self.high > self.low { (value - self.low) / (self.high - self.low) } else { 0.5 }
    }

    /// With as many digits as tell them apart.
    fn ticks(&self) -> impl Iterator<Item = (f64, String)> {
        let step = (self.high - self.low) / 4.0;
        let digits = (1.0 - step.log10().floor()).clamp(0.0, 6.0) as usize;
        let is_plain = self.high.abs().max(self.low.abs()) < 1e6 && step >= 1e-5;
        (0..=4).map(f64::from).map(move |tick| {
            let value = self.low + tick * step;
            (tick / 4.0, if is_plain { format!("{value:.digits$}") } else { number(value) })
        })
    }
}

/// Lines, each with its class.
fn chart(title: &str, x: &Axis, y: &Axis, lines: &[(&str, Vec<[f64; 2]>)]) -> String {
    let across = |share: f64| LEFT + share * WIDTH;
    let up = |share: f64| TOP + (1.0 - share) * HEIGHT;
    let mut svg = String::new();
    for (share, text) in y.ticks() {
        let y = up(share);
        _ = write!(
            svg,
            "<path class=\"grid\" d=\"M{LEFT} {y}h{WIDTH}\"/><text class=\"y\" x=\"{}\" y=\"{y}\">{text}</text>",
            LEFT - 6.0
        );
    }
    for (share, text) in x.ticks() {
        _ = write!(svg, "<text x=\"{}\" y=\"{}\">{text}</text>", across(share), up(0.0) + 16.0);
    }
    _ = write!(svg, "<text x=\"{}\" y=\"{}\">{}</text>", across(0.5), up(0.0) + 34.0, x.title);
    _ = write!(svg, "<text transform=\"translate(10 {}) rotate(-90)\">{}</text>", up(0.5), y.title);
    for (class, points) in lines {
        let points =
            points.iter().map(|point| format!("{:.1},{:.1}", across(x.share(point[0])), up(y.share(point[1]))));
        _ = write!(svg, "<polyline class=\"{class}\" points=\"{}\"/>", points.format(" "));
    }
    format!(
        "<figure><figcaption>{title} <b class=\"old\">╌ old</b> <b class=\"new\">─ new</b></figcaption>\
         <svg role=\"img\" aria-label=\"{title}\" viewBox=\"0 0 {} {}\">{svg}</svg></figure>\n",
        LEFT + WIDTH + 28.0,
        TOP + HEIGHT + 44.0
    )
}

fn distribution(distribution: &Distribution) -> String {
    let Distribution { low, high, shares } = distribution;
    let steps = |shares: &[f64]| {
        let edge = |bin: usize| low + (high - low) * bin as f64 / shares.len() as f64;
        shares
            .iter()
            .enumerate()
            .flat_map(|(bin, share)| [[edge(bin), share * 100.0], [edge(bin + 1), share * 100.0]])
            .collect()
    };
    let tallest = shares.iter().flatten().fold(0.0, |a: f64, &b| a.max(b));
    let x = Axis { title: "score", low: *low, high: *high };
    let y = Axis { title: "% of scores", low: 0.0, high: tallest * 100.0 };
    chart("Score distribution", &x, &y, &SIDES.into_iter().zip(shares.iter().map(|shares| steps(shares))).collect_vec())
}

fn calibration(curves: &[Vec<CalibrationPoint>; 2]) -> String {
    let points =
        |curve: &Vec<CalibrationPoint>| curve.iter().map(|point| [point.mean_score, point.mean_label]).collect_vec();
    let high = curves.iter().flat_map(points).flatten().fold(0.0, f64::max);
    let ideal = ("ideal", vec![[0.0; 2], [high; 2]]);
    let lines = [ideal].into_iter().chain(SIDES.into_iter().zip(curves.iter().map(points))).collect_vec();
    let axis = |title| Axis { title, low: 0.0, high };
    chart("Calibration", &axis("mean score, by tenth of the rows"), &axis("mean label"), &lines)
}
