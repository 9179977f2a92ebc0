//! Finds onnxruntime's shared library.

use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use tfport_ir::{Diagnostic, Result};

pub const HELP: &str = "run `pip install onnxruntime`, or name its library with --onnxruntime or ORT_DYLIB_PATH";
/// Finds the package without importing it, and without looking in the current folder.
const FIND_PACKAGE: &str = "import sys; sys.path = [path for path in sys.path if path]; import importlib.util; \
                            print(importlib.util.find_spec('onnxruntime').submodule_search_locations[0])";

/// The library that was `given`, else the one in `ORT_DYLIB_PATH`, else that of the active Python environment.
pub fn library(given: Option<&Path>) -> Result<PathBuf> {
    let named = given
        .map(Path::to_owned)
        .or_else(|| env::var_os("ORT_DYLIB_PATH").filter(|path| !path.is_empty()).map(Into::into));
    let found = match &named {
        Some(path) => at(path),
        None => interpreters().find_map(|python| at(&package_of(&python)?)),
    };
    let place = named.map_or("in the active Python environment".into(), |path| format!("at {}", path.display()));
    found.ok_or_else(|| Diagnostic::new(format_args!("there is no onnxruntime {place}")).with_help(HELP))
}

fn interpreters() -> impl Iterator<Item = PathBuf> {
    let environments = ["VIRTUAL_ENV", "CONDA_PREFIX"].into_iter().filter_map(env::var_os).map(PathBuf::from);
    let inside = |root: PathBuf| ["bin/python", "Scripts/python.exe", "python.exe"].map(|python| root.join(python));
    environments.flat_map(inside).chain(["python3", "python"].map(PathBuf::from))
}

fn package_of(python: &Path) -> Option<PathBuf> {
    let output = Command::new(python).args(["-c", FIND_PACKAGE]).stdin(Stdio::null()).output().ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim_end().into())
}

/// `path` is the library, the Python package, or a release's folder.
fn at(path: &Path) -> Option<PathBuf> {
    let path = std::path::absolute(path).ok()?;
    if path.is_file() {
        return Some(path);
    }
    let is_library = |name: &str| name.starts_with("libonnxruntime.") || name == "onnxruntime.dll";
    let files =
        ["", "capi", "lib"].into_iter().filter_map(|folder| path.join(folder).read_dir().ok()).flatten().flatten();
    files.filter(|file| is_library(&file.file_name().to_string_lossy())).map(|file| file.path()).min()
}

/// tfport's library of operators: the one in `TFPORT_OPS_LIBRARY`, else that beside the program.
pub fn own_operators() -> Result<PathBuf> {
    let beside = || {
        let name = format!("{}tfport_ops{}", std::env::consts::DLL_PREFIX, std::env::consts::DLL_SUFFIX);
        Some(std::env::current_exe().ok()?.with_file_name(name))
    };
    let path = std::env::var_os("TFPORT_OPS_LIBRARY").map(PathBuf::from).or_else(beside);
    path.filter(|path| path.is_file()).ok_or_else(|| {
        Diagnostic::new("the model needs tfport's library of operators, which is not beside the program")
            .with_help("`cargo build --release` makes libtfport_ops.so; give its path in TFPORT_OPS_LIBRARY")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_package_folder_leads_to_its_library_and_an_empty_one_to_advice() {
        let package = tempfile::tempdir().unwrap();
        assert!(library(Some(package.path())).unwrap_err().to_string().contains("pip install onnxruntime"));
        let capi = package.path().join("capi");
        std::fs::create_dir(&capi).unwrap();
        for name in ["libonnxruntime_providers_shared.so", "libonnxruntime.so.1.32.0"] {
            std::fs::write(capi.join(name), "").unwrap();
        }
        assert_eq!(library(Some(package.path())).unwrap(), capi.join("libonnxruntime.so.1.32.0"));
    }
}
