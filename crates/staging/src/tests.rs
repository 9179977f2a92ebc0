use std::collections::BTreeMap;
use std::os::unix::fs::{PermissionsExt, symlink};

use super::*;

type Contents = BTreeMap<String, String>;

const OLD: [(&str, &str); 3] = [("a/weights", "old"), ("a/stale", "old"), ("b/profile", "old")];
const NEW: [(&str, &str); 3] = [("a/weights", "new"), ("b/profile", "new"), ("b/c/d/more", "new")];

fn contents_of(files: &[(&str, &str)]) -> Contents {
    files.iter().map(|(name, text)| (name.to_string(), text.to_string())).collect()
}

/// Every path below `folder`, hidden ones too.
fn tree(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let is_hidden = |path: &Path| path.file_name().unwrap().to_str().unwrap().starts_with('.');
    let below = |path: PathBuf| if path.is_dir() && !is_hidden(&path) { tree(&path) } else { vec![path] };
    entries.flat_map(below).collect()
}

/// What a reader finds.
fn visible(root: &Path) -> Contents {
    let files = tree(root).into_iter().filter(|path| path.is_file());
    files
        .map(|path| (path.strip_prefix(root).unwrap().display().to_string(), fs::read_to_string(path).unwrap()))
        .collect()
}

fn is_tidy(root: &Path) -> bool {
    tree(root).iter().all(|path| path.is_file() && !path.is_symlink())
}

fn staged(root: &Path, files: &[(&str, &str)]) -> Staging {
    let mut staging = Staging::default();
    for (name, text) in files {
        staging.write_bytes(&root.join(name), text.as_bytes()).unwrap();
    }
    staging
}

#[test]
fn nothing_shows_before_the_commit_and_nothing_stays_without_one() {
    let root = tempfile::tempdir().unwrap();
    let staging = staged(root.path(), &NEW);
    assert!(!root.path().join("a").exists());
    drop(staging);
    assert_eq!(fs::read_dir(&root).unwrap().count(), 0);
}

#[test]
fn files_are_replaced_added_and_removed_together() {
    let root = tempfile::tempdir().unwrap();
    staged(root.path(), &OLD).commit().unwrap();
    let mut locked = staged(root.path(), &NEW).lock().unwrap();
    locked.remove(root.path().join("a/stale"));
    locked.commit().unwrap();
    assert_eq!(visible(root.path()), contents_of(&NEW));
    assert!(is_tidy(root.path()));
}

/// A copy of a folder in the middle of a commit is what a writer that died there leaves: the same files, and no locks.
#[test]
fn a_writer_that_dies_leaves_one_whole_set_and_the_next_tidies_up() {
    for (side, expected) in [("old", OLD), ("new", NEW)] {
        let scratch = tempfile::tempdir().unwrap();
        let live = scratch.path().join("live");
        let dead = scratch.path().join("dead");
        staged(&live, &OLD).commit().unwrap();
        let mut staging = staged(&live, &NEW);
        let mut changes = switch::Changes::default();
        for Draft { path, content } in &staging.drafts {
            changes.replace(&mut staging.workshops, &place_of(path).unwrap(), content).unwrap();
        }
        changes.remove(&mut staging.workshops, &place_of(&live.join("a/stale")).unwrap()).unwrap();
        changes.divert().unwrap();
        changes.turn(side).unwrap();
        assert!(std::process::Command::new("cp").arg("-RP").args([&live, &dead]).status().unwrap().success());
        assert_eq!(visible(&dead), contents_of(&expected));

        drop(staged(&dead, &[("a/other", ""), ("b/other", "")]));
        assert_eq!(visible(&dead), contents_of(&expected));
        assert!(is_tidy(&dead), "{:?}", tree(&dead));
    }
}

#[test]
fn writers_at_the_same_time_leave_the_set_of_one() {
    let root = tempfile::tempdir().unwrap();
    for round in 0..4 {
        let folder = root.path().join(round.to_string());
        std::thread::scope(|scope| {
            for text in ["1", "2", "3"] {
                let folder = &folder;
                scope.spawn(move || staged(folder, &[("a/x", text), ("a/y", text), ("b/z", text)]).commit().unwrap());
            }
        });
        assert_eq!(visible(&folder).into_values().collect::<BTreeSet<_>>().len(), 1);
    }
    assert!(is_tidy(root.path()));
}

#[test]
fn links_and_modes_stay() {
    let root = tempfile::tempdir().unwrap();
    let path = |name| root.path().join(name);
    fs::write(path("private"), "old").unwrap();
    fs::set_permissions(path("private"), fs::Permissions::from_mode(0o600)).unwrap();
    symlink("private", path("link")).unwrap();
    symlink("later/file", path("dangling")).unwrap();
    staged(root.path(), &[("link", "new"), ("dangling", "made")]).commit().unwrap();
    assert!(path("link").is_symlink() && path("dangling").is_symlink());
    assert_eq!(fs::read_to_string(path("private")).unwrap(), "new");
    assert_eq!(fs::read_to_string(path("later/file")).unwrap(), "made");
    assert_eq!(fs::metadata(path("private")).unwrap().permissions().mode() & 0o777, 0o600);

    fs::set_permissions(path("private"), fs::Permissions::from_mode(0o444)).unwrap();
    assert!(Staging::default().write_bytes(&path("link"), b"").unwrap_err().message().contains("read-only"));
}

#[test]
fn a_pipe_is_written_to_and_stays_a_pipe() {
    let root = tempfile::tempdir().unwrap();
    let pipe = root.path().join("pipe");
    assert!(std::process::Command::new("mkfifo").arg(&pipe).status().unwrap().success());
    std::thread::scope(|scope| {
        let reader = scope.spawn(|| fs::read_to_string(&pipe).unwrap());
        staged(root.path(), &[("pipe", "through")]).commit().unwrap();
        assert_eq!(reader.join().unwrap(), "through");
    });
    assert!(is_stream(&pipe));
}

#[test]
fn an_input_is_spared_under_any_name() {
    let root = tempfile::tempdir().unwrap();
    staged(root.path(), &OLD).commit().unwrap();
    symlink("a", root.path().join("alias")).unwrap();
    let mut staging = Staging::sparing([root.path().join("alias/weights")]);
    let refusal = staging.write_bytes(&root.path().join("b/../a/weights"), b"").unwrap_err();
    assert!(refusal.message().contains("one of the inputs"));
}
