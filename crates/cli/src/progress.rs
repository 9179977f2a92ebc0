//! Progress on a terminal, for work that takes over a second.

use std::io::{IsTerminal, Write};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use indicatif::{HumanCount, ProgressBar, ProgressDrawTarget, ProgressStyle};

const PATIENCE: Duration = Duration::from_secs(1);
const TICK: Duration = Duration::from_millis(100);
/// The length of a bar for a log.
const STEPS: u64 = 10_000;

/// Shows how many rows of a log are done, and prints notes.
pub struct Rows<'a> {
    bar: &'a ProgressBar,
    doing: &'static str,
}

impl tfport_logs::Progress for Rows<'_> {
    fn reached(&self, rows: u64, share: Option<f64>) {
        self.bar.set_message(format!("{} {} rows", self.doing, HumanCount(rows)));
        if let Some(share) = share {
            self.bar.set_length(STEPS);
            self.bar.set_position((share * STEPS as f64) as u64);
        }
    }

    fn note(&self, text: &str) {
        // If stderr is gone, the work can still go on.
        self.bar.suspend(|| _ = writeln!(std::io::stderr(), "note: {}", tfport_ir::printable(text)));
    }
}

/// As [`show`], for work on a log.
pub fn show_rows<T>(doing: &'static str, work: impl FnOnce(&Rows<'_>) -> T) -> T {
    show(doing, |bar| work(&Rows { bar, doing }))
}

/// Runs `work` under a spinner, which becomes a bar once `work` gives it a length.
pub fn show<T>(message: &'static str, work: impl FnOnce(&ProgressBar) -> T) -> T {
    let bar = ProgressBar::hidden().with_message(message);
    if !std::io::stderr().is_terminal() {
        return work(&bar);
    }
    let style =
        |template| ProgressStyle::with_template(template).expect("the template is well formed").progress_chars("=> ");
    let (spinner, filling) = (style("{spinner} {msg} {elapsed}"), style("{msg} [{bar:32}] {percent}% {eta} left"));
    let (done, finished) = mpsc::channel::<()>();
    std::thread::scope(|scope| {
        let shown = bar.clone();
        scope.spawn(move || {
            let mut wait = PATIENCE;
            while finished.recv_timeout(wait) == Err(RecvTimeoutError::Timeout) {
                shown.set_style(if shown.length().is_some() { filling.clone() } else { spinner.clone() });
                if std::mem::replace(&mut wait, TICK) == PATIENCE {
                    shown.set_draw_target(ProgressDrawTarget::stderr());
                }
                shown.tick();
            }
            shown.finish_and_clear();
        });
        let result = work(&bar);
        drop(done);
        result
    })
}
