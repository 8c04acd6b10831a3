//! What the broker's Git says of the draft's files. The draft's own `.git` is the model's, and is never read.

use std::{
    ffi::OsStr,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};

const GIT_DIR: &str = "/sim-one/git";
/// The ignore rules that the project has inherited from the folders above it.
pub const INHERITED_RULES: &str = "/sim-one/git/info/exclude";

/// The index that lists every tracked or included file of the draft.
fn index() -> PathBuf {
    let entries = Path::new(GIT_DIR).read_dir().into_iter().flatten().flatten();
    let is_a_drafts =
        |name: &str| name == "index-main" || (name.starts_with("index-task-") && !name.ends_with(".lock"));
    let of_drafts = entries.filter(|entry| entry.file_name().to_str().is_some_and(is_a_drafts));
    let newest = of_drafts.max_by_key(|entry| entry.metadata().and_then(|file| file.modified()).ok());
    newest.map_or_else(|| Path::new(GIT_DIR).join("index"), |entry| entry.path())
}

fn git() -> Command {
    let mut git = Command::new("git");
    git.env("GIT_DIR", GIT_DIR).env("GIT_WORK_TREE", ".").env("GIT_INDEX_FILE", index());
    git.env("GIT_CONFIG_GLOBAL", "/dev/null").env("GIT_CONFIG_NOSYSTEM", "1");
    git
}

/// The tracked and included files in `folder`, by their paths from the project's top. Some may have been deleted.
pub fn tracked(folder: &Path) -> Result<Vec<PathBuf>> {
    let listed = git().args(["--literal-pathspecs", "ls-files", "-z", "--"]).arg(Path::new(".").join(folder)).output();
    let listed = listed.context("cannot run git to list the project's files")?;
    ensure!(listed.status.success(), "cannot list the project's files: {}", String::from_utf8_lossy(&listed.stderr));
    let paths = listed.stdout.split(|byte| *byte == 0).filter(|path| !path.is_empty());
    Ok(paths.map(|path| OsStr::from_bytes(path).into()).collect())
}

/// A tracked or included file is never ignored.
pub fn is_ignored(path: &str) -> bool {
    git().args(["check-ignore", "-q", "--", path]).output().is_ok_and(|checked| checked.status.success())
}
