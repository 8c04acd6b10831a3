//! A folder or a clone of the person's, read as them and sent to the broker, which cannot read their home.

use std::{
    collections::BTreeSet,
    ffi::OsStr,
    fs::{self, File},
    io::{self, BufWriter, Read, Write},
    os::unix::{ffi::OsStrExt, fs::PermissionsExt},
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use ignore::{WalkBuilder, gitignore::GitignoreBuilder};
use tempfile::TempDir;

use super::machine::without_credentials;
use crate::{
    bus::sandbox::History,
    caches,
    cli::{output::remark, sandbox::Stream},
    instance::Instance,
    name::Name,
};

pub struct Source {
    dir: PathBuf,
    /// The path, or the URL without credentials.
    pub name: String,
    pub repository: bool,
    pub files: BTreeSet<PathBuf>,
    _clone: Option<TempDir>,
}

/// Git in a folder whose config may not be the person's own, so with nothing that would run a program it names.
fn git(dir: &Path, arguments: &[&str]) -> Command {
    let mut git = Command::new("git");
    git.args(["-c", "core.fsmonitor=false", "-c", "core.hooksPath=/dev/null", "-c", "protocol.allow=never"]);
    git.args(arguments).current_dir(dir).env("GIT_ALLOW_PROTOCOL", "").stdin(Stdio::null()).stderr(Stdio::null());
    ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE"].iter().for_each(|variable| _ = git.env_remove(variable));
    git
}

fn ask_git(dir: &Path, arguments: &[&str]) -> Option<Vec<u8>> {
    git(dir, arguments).output().ok().filter(|output| output.status.success()).map(|output| output.stdout)
}

fn ask_git_for_line(dir: &Path, arguments: &[&str]) -> Option<String> {
    Some(String::from_utf8(ask_git(dir, arguments)?).ok()?.trim_end().into())
}

impl Source {
    pub fn open(given: &str, instance: &Instance) -> Result<Self> {
        let is_url = !Path::new(given).exists() && given.split('/').next().is_some_and(|start| start.contains(':'));
        let clone = is_url.then(|| clone(given)).transpose()?;
        let dir = clone.as_ref().map_or(Path::new(given), TempDir::path);
        let dir = dir.canonicalize().with_context(|| format!("cannot read {given}"))?;
        ensure!(dir.is_dir(), "{given} is not a folder");
        let home = std::env::home_dir().and_then(|home| home.canonicalize().ok());
        ensure!(
            !home.is_some_and(|home| home.starts_with(&dir)),
            "{given} holds your whole home, with its keys; add one project's folder"
        );
        let prefix = ask_git_for_line(&dir, &["rev-parse", "--show-prefix"]);
        if prefix.is_none() && dir.join(".git").exists() {
            remark("Git cannot read this repository, so its history and the tracked files that it ignores stay out.");
        }
        let files =
            list(&dir, prefix.is_some(), instance.private_dirs()).with_context(|| format!("cannot read {given}"))?;
        let name = if is_url { without_credentials(given) } else { dir.display().to_string() };
        Ok(Self { name, repository: prefix.as_deref() == Some(""), files, dir, _clone: clone })
    }

    pub fn slug(&self) -> Result<Name> {
        let last = self.name.trim_end_matches('/').rsplit(['/', ':']).next().unwrap_or("");
        Ok(last.trim_end_matches(".git").replace(' ', "-").parse()?)
    }

    pub fn has_file_named(&self, name: &str) -> bool {
        self.files.iter().any(|file| file.ends_with(name))
    }

    /// None where there is no commit, or where the vault could not take the history whole.
    pub fn history(&self) -> Option<History> {
        let head = self.repository.then(|| ask_git_for_line(&self.dir, &["rev-parse", "--verify", "HEAD"]))??;
        if head.len() != 40 || ask_git(&self.dir, &["config", "--get-regexp", r"^remote\..*\.promisor$"]).is_some() {
            remark("The history of a partial clone or a SHA-256 repository stays out.");
            return None;
        }
        let shallow = self.dir.join(ask_git_for_line(&self.dir, &["rev-parse", "--git-path", "shallow"])?);
        Some(History { head, shallow: fs::read_to_string(shallow).unwrap_or_default() })
    }

    /// The streams of `Manage::Add`.
    pub fn send(self, stream: &mut Stream, history: Option<String>) -> Result<()> {
        if let Some(head) = history {
            let mut pack = git(&self.dir, &["pack-objects", "--revs", "--stdout", "--quiet", "--delta-base-offset"]);
            let mut pack = pack.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::inherit()).spawn()?;
            writeln!(pack.stdin.take().context("Git has no input")?, "{head}")?;
            io::copy(&mut pack.stdout.take().context("Git has no output")?, stream)?;
            ensure!(pack.wait()?.success(), "Git cannot read the repository's history");
            stream.end()?;
        }
        let mut commands = BufWriter::with_capacity(128 << 10, &mut *stream);
        for file in &self.files {
            write_file(&self.dir, file, &mut commands).with_context(|| format!("cannot read {}", file.display()))?;
        }
        commands.flush()?;
        drop(commands);
        Ok(stream.end()?)
    }
}

/// With the person's own Git, and so with their credentials, which go no further.
fn clone(url: &str) -> Result<TempDir> {
    let dir = tempfile::Builder::new().permissions(fs::Permissions::from_mode(0o700)).tempdir()?;
    let cloned =
        Command::new("git").args(["clone", "--quiet", "--recurse-submodules", "--", url]).arg(dir.path()).status();
    ensure!(cloned.context("cannot run git")?.success(), "cannot clone {}", without_credentials(url));
    Ok(dir)
}

/// The files that Git tracks or would: not what is ignored, not a cache, and nothing of sim-one's own.
fn list(dir: &Path, in_repository: bool, private: Vec<PathBuf>) -> Result<BTreeSet<PathBuf>> {
    ensure!(!private.iter().any(|private| dir.starts_with(private.join("state"))), "it is sim-one's own state");
    let mut patterns = GitignoreBuilder::new(dir);
    caches::PATTERNS.iter().try_for_each(|pattern| patterns.add_line(None, pattern).map(drop))?;
    let patterns = patterns.build()?;
    let mut walk = WalkBuilder::new(dir);
    walk.hidden(false).ignore(false).parents(in_repository).require_git(in_repository).filter_entry(move |entry| {
        let (path, is_dir) = (entry.path(), entry.file_type().is_some_and(|kind| kind.is_dir()));
        let is_cache = || {
            patterns.matched(path, true).is_ignore() || caches::MARKERS.iter().any(|marker| path.join(marker).exists())
        };
        let is_ours = || private.iter().any(|private| path == private || path == private.join("state"));
        !entry.file_name().eq_ignore_ascii_case(".git") && !(is_dir && (is_cache() || is_ours()))
    });
    let is_file = |kind: fs::FileType| kind.is_file() || kind.is_symlink();
    let mut files = BTreeSet::new();
    for entry in walk.build() {
        let entry = entry?;
        if entry.file_type().is_some_and(is_file) {
            files.insert(entry.path().strip_prefix(dir)?.to_owned());
        }
    }
    let tracked =
        in_repository.then(|| ask_git(dir, &["ls-files", "-z", "--recurse-submodules"])).flatten().unwrap_or_default();
    for file in tracked.split(|&byte| byte == 0).map(|file| Path::new(OsStr::from_bytes(file))) {
        let path = dir.join(file);
        let through_no_link =
            || path.parent().is_some_and(|parent| parent.canonicalize().is_ok_and(|real| real == parent));
        if !files.contains(file)
            && path.symlink_metadata().is_ok_and(|file| is_file(file.file_type()))
            && through_no_link()
        {
            files.insert(file.into());
        }
    }
    Ok(files)
}

/// One `M` command of `git fast-import`.
fn write_file(dir: &Path, file: &Path, commands: &mut impl Write) -> Result<()> {
    let (path, name) = (dir.join(file), file.as_os_str().as_bytes().iter());
    let quoted: String = name
        .map(|&byte| if byte.is_ascii_alphanumeric() { char::from(byte).into() } else { format!("\\{byte:03o}") })
        .collect();
    let metadata = path.symlink_metadata()?;
    let (mode, length, content): (_, _, Box<dyn Read>) = if metadata.is_symlink() {
        let target = path.read_link()?.into_os_string().into_encoded_bytes();
        ("120000", target.len() as u64, Box::new(io::Cursor::new(target)))
    } else {
        (
            if metadata.permissions().mode() & 0o100 == 0 { "100644" } else { "100755" },
            metadata.len(),
            Box::new(File::open(&path)?),
        )
    };
    writeln!(commands, "M {mode} inline \"{quoted}\"\ndata {length}")?;
    ensure!(io::copy(&mut content.take(length), commands)? == length, "it changed while it was read");
    Ok(writeln!(commands)?)
}
