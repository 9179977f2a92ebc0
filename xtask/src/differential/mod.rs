//! Runs random graphs on random feeds in TensorFlow and in each engine, and shrinks what breaks tfport's promise.
//!
//! The Python in xtask/differential makes the programs and has TensorFlow answer them. The engines run in a second
//! copy of this task, so that a crash or a hang is one more finding.

mod case;
mod child;
mod engines;
mod findings;
mod judge;
mod referee;
mod tally;
mod tensorflow;
mod vespa;

use std::fs;

use anyhow::{Result, ensure};

use crate::shell;
use engines::Engine;
pub use engines::serve;
use findings::Findings;
use judge::Verdict;
use referee::Referee;
use tally::Tally;
use tensorflow::TensorFlow;

const FEEDS_PER_GRAPH: u64 = 10;

#[derive(clap::Args)]
pub struct Arguments {
    /// How many pairs of a graph and a feed to try
    #[arg(long, default_value_t = 2000)]
    trials: u64,
    /// The seed of the first graph; the next has the next
    #[arg(long, default_value_t = 0)]
    seed: u64,
    #[arg(long, value_delimiter = ',', default_value = "run,onnx,vespa,vespa-onnx")]
    engines: Vec<Engine>,
    /// Files of xtask/differential/rules, without their ending [default: all]
    #[arg(long, value_delimiter = ',')]
    families: Vec<String>,
    /// Vespa is slow, so each of its engines gets only one graph in this many
    #[arg(long, default_value_t = 4, value_parser = clap::value_parser!(u64).range(1..))]
    vespa_every: u64,
    /// How many findings of each kind to shrink and print
    #[arg(long, default_value_t = 2)]
    examples: usize,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let folder = shell::root().join("target/differential");
    let families = families(&arguments.families)?;
    let mut referee = Referee::new(TensorFlow::new(&folder.join("answers"))?, &arguments.engines)?;
    let mut findings = Findings::new(folder.join("findings"), arguments.examples)?;
    let mut tally = Tally::default();
    for seed in (arguments.seed..).take(arguments.trials.div_ceil(FEEDS_PER_GRAPH) as usize) {
        let Some(case) = referee.tensorflow.generate(seed, &families, FEEDS_PER_GRAPH)? else {
            tally.count_abort();
            continue;
        };
        for &engine in &arguments.engines {
            if engine.is_vespa() && !(seed + engine as u64).is_multiple_of(arguments.vespa_every) {
                continue;
            }
            let verdicts = referee.judge(engine, &case)?;
            tally.count(engine, &verdicts);
            let mut faults = Vec::new();
            for (feed, verdict) in verdicts.into_iter().enumerate() {
                if let Verdict::Failed(failure) = verdict
                    && !faults.contains(&failure.fault)
                {
                    faults.push(failure.fault);
                    findings.add(&mut referee, findings::Finding { seed, engine, case: case.only(feed), failure })?;
                }
            }
        }
    }
    println!("{findings}{tally}");
    ensure!(findings.are_all_known(), "some trials failed in a way that known.tsv does not list");
    Ok(())
}

/// The families that were asked for, or else all.
fn families(wanted: &[String]) -> Result<Vec<String>> {
    let mut all = Vec::new();
    for entry in fs::read_dir(shell::root().join("xtask/differential/rules"))? {
        all.extend(entry?.path().file_stem().map(|stem| stem.display().to_string()).filter(|stem| stem != "common"));
    }
    all.sort();
    for family in wanted {
        ensure!(all.contains(family), "there is no family `{family}`; there are {}", all.join(", "));
    }
    Ok(if wanted.is_empty() { all } else { wanted.to_vec() })
}
