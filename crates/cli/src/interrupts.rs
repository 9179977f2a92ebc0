//! Ctrl-C and its like end the command as usual, but without leaving half-written files behind.

use std::ffi::c_int;

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGXFSZ};
use signal_hook::iterator::Signals;
use signal_hook::low_level::emulate_default_handler;

/// If this cannot be set up, a signal leaves hidden files, which the next writer clears away.
pub fn tidy_up_first() {
    let wanted = [SIGINT, SIGTERM, SIGHUP, SIGXFSZ].into_iter().filter(|&signal| !is_ignored(signal));
    let (started, is_listening) = std::sync::mpsc::channel::<()>();
    _ = std::thread::Builder::new().spawn(move || {
        let Ok(mut signals) = Signals::new(wanted) else { return };
        drop(started);
        // A file that reaches its size limit then fails to be written, as on a full disk.
        for signal in signals.forever().filter(|&signal| signal != SIGXFSZ) {
            tfport_staging::abandon_outputs(|| _ = emulate_default_handler(signal));
        }
    });
    _ = is_listening.recv();
}

/// `nohup`, and a shell's background jobs, start a command with some signals ignored.
fn is_ignored(signal: c_int) -> bool {
    // SAFETY: zeros are a valid `sigaction`, and without a new action the call only reads the present one.
    unsafe {
        let mut present: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &raw mut present) == 0 && present.sa_sigaction == libc::SIG_IGN
    }
}
