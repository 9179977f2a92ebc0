use std::path::PathBuf;
use std::time::{Duration, Instant};

use itertools::Itertools;
use serde::Serialize;
use tfport::{Feed, Session};
use tfport_logs::Traffic;
use tfport_runtime::Profile;

use crate::model_args::{FeedFiles, ModelFlags};
use crate::{Outcome, progress, terminal};

/// The examples that are made up if there is no feed.
const SAMPLE_BATCH: usize = 8;

const WARM_UP_RUNS: usize = 5;
const LEAST_RUNS: usize = 20;
/// How many of the slowest steps are listed. JSON has them all.
const LISTED_STEPS: usize = 25;

/// Measures the steady-state latency of a whole run
#[derive(clap::Args)]
#[command(after_help = "Example:\n  tfport bench ranker/ --feed request.json --profile")]
pub struct Args {
    /// A SavedModel, a Keras file, a GraphDef, a checkpoint or a channel spec
    model: PathBuf,
    #[command(flatten)]
    feed: FeedFiles,
    /// Also times each node, in runs of their own
    #[arg(long)]
    profile: bool,
    /// How long to measure; there are at least 20 runs
    #[arg(long, default_value = "1", value_parser = seconds)]
    seconds: Duration,
    #[command(flatten)]
    flags: ModelFlags,
}

fn seconds(text: &str) -> Result<Duration, String> {
    Duration::try_from_secs_f64(text.parse().map_err(|_| "expected a number")?).map_err(|error| error.to_string())
}

#[derive(Serialize)]
struct Report {
    median_ms: f64,
    min_ms: f64,
    p90_ms: f64,
    p99_ms: f64,
    runs: usize,
    load_ms: f64,
    /// With the packing of weights and the building of tables.
    first_run_ms: f64,
    /// The slowest first.
    #[serde(skip_serializing_if = "Option::is_none")]
    profile: Option<Vec<Step>>,
}

/// Averages per run.
#[derive(Serialize)]
struct Step {
    node: String,
    op: String,
    primitive: String,
    calls: f64,
    ms: f64,
}

fn timed<T>(work: impl FnOnce() -> tfport::Result<T>) -> tfport::Result<(T, f64)> {
    let start = Instant::now();
    work().map(|result| (result, start.elapsed().as_secs_f64() * 1e3))
}

impl Args {
    pub fn run(self) -> Outcome {
        let feed = self.feed.open_if_given()?;
        let (model, load_ms) =
            timed(|| self.flags.load_for(&self.model, feed.as_ref().and_then(Traffic::signature_name)))?;
        let feed = feed.map(|traffic| traffic.into_feed(&model, &self.feed.pad)).transpose()?;
        let feed = feed.map_or_else(
            || tfport_analyse::ordinary_sample(&model, SAMPLE_BATCH).map(|sample| tfport::Feed::from(&sample)),
            Ok,
        )?;
        // Text becomes tensors once, as it would in a server, and not in every run.
        let feed = Feed::from(&model.typed(&feed)?);
        let report = progress::show("measuring", |_| self.measure(&mut model.session(), &feed, load_ms))?;
        if self.flags.json { terminal::print_json(&report) } else { terminal::print_lines(report.lines()) }
    }

    fn measure(&self, session: &mut Session, feed: &Feed, load_ms: f64) -> tfport::Result<Report> {
        let ((), first_run_ms) = timed(|| session.run(feed).map(drop))?;
        (0..WARM_UP_RUNS).try_for_each(|_| session.run(feed).map(drop))?;
        let times = self.repeat(|| session.run(feed).map(drop))?;
        let quantile = |percent: usize| times[times.len() * percent / 100];
        let profile = self.profile.then(|| self.steps(session, feed)).transpose()?;
        let [min_ms, median_ms, p90_ms, p99_ms] = [0, 50, 90, 99].map(quantile);
        Ok(Report { median_ms, min_ms, p90_ms, p99_ms, runs: times.len(), load_ms, first_run_ms, profile })
    }

    /// The time of each run, sorted.
    fn repeat(&self, mut run: impl FnMut() -> tfport::Result<()>) -> tfport::Result<Vec<f64>> {
        let (start, mut times) = (Instant::now(), Vec::new());
        while times.len() < LEAST_RUNS || start.elapsed() < self.seconds {
            times.push(timed(&mut run)?.1);
        }
        times.sort_by(f64::total_cmp);
        Ok(times)
    }

    fn steps(&self, session: &mut Session, feed: &Feed) -> tfport::Result<Vec<Step>> {
        let mut profile = Profile::default();
        let runs = self.repeat(|| session.run_with(feed, Some(&mut profile)).map(drop))?.len() as f64;
        let steps = profile.steps().into_iter().map(|step| Step {
            node: step.origin.name.to_string(),
            op: step.origin.op.to_string(),
            primitive: step.primitive,
            calls: step.calls as f64 / runs,
            ms: step.time.as_secs_f64() * 1e3 / runs,
        });
        Ok(steps.sorted_by(|a, b| b.ms.total_cmp(&a.ms)).collect())
    }
}

impl Report {
    fn lines(&self) -> Vec<String> {
        let Self { median_ms, min_ms, p90_ms, p99_ms, runs, load_ms, first_run_ms, profile } = self;
        let mut lines = vec![
            format!("median {median_ms:.3} ms (min {min_ms:.3}, p90 {p90_ms:.3}, p99 {p99_ms:.3}) over {runs} runs"),
            format!("load {load_ms:.1} ms, first run {first_run_ms:.1} ms"),
        ];
        let Some(steps) = profile else { return lines };
        let total: f64 = steps.iter().map(|step| step.ms).sum();
        let row = |ms: f64, calls: f64, what: String| {
            [format!("{ms:9.4} ms"), format!("{:5.1}%", 100.0 * ms / total), format!("{calls:6.0} x"), what]
        };
        let kinds = steps.iter().map(|step| (&step.primitive, (step.ms, step.calls))).into_grouping_map();
        let kinds =
            kinds.reduce(|a, _, b| (a.0 + b.0, a.1 + b.1)).into_iter().sorted_by(|a, b| b.1.0.total_cmp(&a.1.0));
        lines.push("by primitive:".into());
        lines.extend(terminal::columns(kinds.map(|(primitive, (ms, calls))| row(ms, calls, primitive.clone()))));
        lines.push("slowest nodes:".into());
        let slowest = steps.iter().take(LISTED_STEPS);
        lines.extend(terminal::columns(
            slowest.map(|step| row(step.ms, step.calls, format!("{}: {}", step.primitive, step.node))),
        ));
        lines
    }
}
