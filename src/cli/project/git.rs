//! The person's own Git, in a folder whose config may not be theirs: nothing here runs a program that it names.

use std::{
    ffi::OsStr,
    path::Path,
    process::{Command, Stdio},
};

pub fn command<S: AsRef<OsStr>>(dir: &Path, arguments: impl IntoIterator<Item = S>) -> Command {
    let mut git = Command::new("git");
    git.args(["-c", "core.fsmonitor=false", "-c", "core.hooksPath=/dev/null"]).args(arguments).current_dir(dir);
    git.env("GIT_ALLOW_PROTOCOL", "").stdin(Stdio::null());
    ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE"].iter().for_each(|variable| _ = git.env_remove(variable));
    git
}

pub fn output(mut git: Command) -> anyhow::Result<Vec<u8>> {
    let output = git.output().map_err(|error| anyhow::anyhow!("cannot run git: {error}"))?;
    anyhow::ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(output.stdout)
}

/// None if Git fails.
pub fn line(dir: &Path, arguments: &[&str]) -> Option<String> {
    Some(String::from_utf8(output(command(dir, arguments)).ok()?).ok()?.trim_end_matches('\n').into())
}

/// The folder's path within its repository, which is empty at the top. None outside one, or in a part that it ignores.
pub fn prefix(dir: &Path) -> Option<String> {
    line(dir, &["rev-parse", "--show-prefix"])
        .filter(|prefix| prefix.is_empty() || line(dir, &["check-ignore", "-q", "."]).is_none())
}
