//! The files of a folder that belong to a project. Git says which, as only it knows every way of ignoring one.

use std::{
    cell::OnceCell,
    ffi::OsStr,
    fs::Metadata,
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{Path, PathBuf},
};

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use super::git;
use crate::caches;

/// What tells that a file has changed, without reading it.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Stamp {
    size: u64,
    inode: u64,
    modified: (i64, i64),
    pub changed: (i64, i64),
}

impl From<&Metadata> for Stamp {
    fn from(file: &Metadata) -> Self {
        let (modified, changed) = ((file.mtime(), file.mtime_nsec()), (file.ctime(), file.ctime_nsec()));
        Self { size: file.size(), inode: file.ino(), modified, changed }
    }
}

/// By their paths from the project's top, in order.
pub type Files = Vec<(Vec<u8>, Stamp)>;

pub fn path(bytes: &[u8]) -> &Path {
    OsStr::from_bytes(bytes).as_ref()
}

pub struct Lister<'a> {
    top: &'a Path,
    /// sim-one's own folders, which hold keys.
    private: Vec<PathBuf>,
    /// An empty repository, through which Git reads a folder that is in none.
    blank: OnceCell<TempDir>,
}

impl<'a> Lister<'a> {
    pub fn new(top: &'a Path, private: Vec<PathBuf>) -> Result<Self> {
        ensure!(!private.iter().any(|private| top.starts_with(private.join("state"))), "it is sim-one's own state");
        let private = private
            .into_iter()
            .flat_map(|dir| [dir.join("state"), dir])
            .filter(|dir| dir.starts_with(top) && dir != top);
        Ok(Self { top, private: private.collect(), blank: OnceCell::new() })
    }

    fn ask(&self, dir: &Path, in_repository: bool, options: &[&str]) -> Result<Vec<u8>> {
        let mut git = git::command(dir, ["ls-files", "-z", "--exclude-standard"].iter().chain(options));
        git.args(caches::PATTERNS.iter().map(|pattern| format!("--exclude={pattern}")));
        if !in_repository {
            if self.blank.get().is_none() {
                let blank = tempfile::tempdir()?;
                git::output(git::command(blank.path(), ["init", "--quiet", "--template="]))?;
                let _ = self.blank.set(blank);
            }
            git.envs(self.blank.get().map(|blank| ("GIT_DIR", blank.path().join(".git")))).env("GIT_WORK_TREE", dir);
        }
        git::output(git)
    }

    /// The files that Git tracks or would, with those of the repositories within. Also gives each repository's path.
    pub fn files(&self, in_repository: bool) -> Result<(Files, Vec<(Vec<u8>, bool)>)> {
        let (mut files, mut repositories, mut next) = (Files::new(), vec![(Vec::new(), in_repository)], 0);
        while let Some((prefix, in_repository)) = repositories.get(next).cloned() {
            next += 1;
            let dir = self.top.join(path(&prefix));
            let tracked = if in_repository { self.ask(&dir, true, &["--cached"])? } else { Vec::new() };
            let (stamped, others) = std::thread::scope(|scope| {
                let stamped = scope.spawn(|| stamp(&dir, tracked.split(|&byte| byte == 0)));
                let others = self.ask(&dir, in_repository, &["--others"]);
                (stamped.join().unwrap_or_default(), others)
            });
            for (file, stamp) in stamped.into_iter().chain(stamp(&dir, caches::outside(&others?))) {
                let file = [&prefix[..], &file].concat();
                match stamp {
                    _ if self.private.iter().any(|private| self.top.join(path(&file)).starts_with(private)) => {}
                    Some(stamp) => files.push((file, stamp)),
                    None if self.top.join(path(&file)).join(".git").exists() => {
                        let readable = git::line(&self.top.join(path(&file)), &["rev-parse", "--show-prefix"])
                            .as_deref()
                            == Some("");
                        repositories.push(([file.strip_suffix(b"/").unwrap_or(&file), b"/"].concat(), readable));
                    }
                    None => {}
                }
            }
        }
        files.sort_by(|a, b| a.0.cmp(&b.0));
        files.dedup_by(|a, b| a.0 == b.0);
        Ok((files, repositories))
    }
}

/// Each path that is a file or a link, with its stamp, or a folder, without. None is reached through a link.
fn stamp<'a>(dir: &Path, paths: impl Iterator<Item = &'a [u8]>) -> Vec<(Vec<u8>, Option<Stamp>)> {
    let mut last_parent = (Path::new(""), true);
    let stamped = paths.filter(|file| !file.is_empty()).filter_map(|file| {
        let parent = path(file).parent()?;
        if parent != last_parent.0 {
            last_parent = (parent, dir.join(parent).canonicalize().is_ok_and(|real| real == dir.join(parent)));
        }
        let found = dir.join(path(file)).symlink_metadata().ok().filter(|_| last_parent.1)?;
        let is_file = found.is_file() || found.is_symlink();
        (is_file || found.is_dir()).then(|| (file.to_vec(), is_file.then(|| Stamp::from(&found))))
    });
    stamped.collect()
}
