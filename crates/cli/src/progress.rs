//! Progress on a terminal, for work that takes over a second.

use std::io::IsTerminal;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

const PATIENCE: Duration = Duration::from_secs(1);
const TICK: Duration = Duration::from_millis(100);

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
