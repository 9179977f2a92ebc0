//! Work on all cores, with results in order and a bound on what is held.

use std::sync::Mutex;
use std::sync::mpsc::{Receiver, sync_channel};

use tfport_ir::{Diagnostic, Result};

/// Each of `threads` takes the next item, and does `work` on it with a state of its own. The calling thread hands the
/// results to `consume`, and the first error in the items' order ends it all.
pub(crate) fn in_order<I, S, T: Send>(
    items: impl Iterator<Item = Result<I>> + Send,
    threads: usize,
    state: impl Fn() -> S + Sync,
    work: impl Fn(&mut S, I) -> Result<T> + Sync,
    mut consume: impl FnMut(T) -> Result<()>,
) -> Result<()> {
    let (announce, announced) = sync_channel::<Receiver<Result<T>>>(2 * threads);
    let source = Mutex::new(Some((items, announce)));
    // The place in the queue is taken under the lock, which keeps the order. A full queue holds all threads back.
    let next = || {
        let mut source = source.lock().ok()?;
        let (mut items, announce) = source.take()?;
        let item = items.next()?;
        let (deliver, result) = sync_channel(1);
        announce.send(result).ok()?;
        *source = item.is_ok().then_some((items, announce));
        Some((item, deliver))
    };
    std::thread::scope(|scope| {
        for _ in 0..threads {
            scope.spawn(|| {
                let mut state = state();
                while let Some((item, deliver)) = next() {
                    // Nobody listens once an earlier item has failed.
                    _ = deliver.send(item.and_then(|item| work(&mut state, item)));
                }
            });
        }
        announced.into_iter().try_for_each(|result| consume(result.recv().map_err(Diagnostic::new)??))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn results_keep_their_order_and_an_error_stops_an_endless_source() {
        let mut seen = Vec::new();
        let work =
            |(): &mut (), item: u64| if item < 500 { Ok(item) } else { Err(Diagnostic::new(format_args!("{item}"))) };
        let ended = in_order(
            (0..).map(Ok),
            4,
            || (),
            work,
            |item| {
                seen.push(item);
                Ok(())
            },
        );
        assert_eq!(ended.unwrap_err().message(), "500");
        assert!(seen.into_iter().eq(0..500));
    }
}
