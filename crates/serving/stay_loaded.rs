//! The build script of tfport's shared libraries.
//!
//! A host may unload a library that it no longer needs. Ours leave a handler for `SIGBUS` and thread-local values
//! behind, whose code must stay, so they are marked as not to be unloaded.

fn main() {
    if std::env::var("CARGO_CFG_TARGET_OS").is_ok_and(|system| system == "linux") {
        println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
    }
}
