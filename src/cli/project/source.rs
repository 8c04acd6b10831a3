//! A folder or a clone of the person's, read as them and sent to the broker, which cannot read their home.

use std::{
    fs::{self, File},
    io::{self, BufWriter, Read, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use super::{
    git,
    listing::{self, Files, Lister},
    machine::without_credentials,
};
use crate::{
    bus::sandbox::History,
    cli::{output::remark, sandbox::Stream},
    instance::Instance,
    name::Name,
    text,
};

pub struct Source {
    dir: PathBuf,
    /// The path, or the URL without credentials.
    pub name: String,
    pub repository: bool,
    pub files: Files,
    /// For a folder within a repository, the rules from above it that hold at any depth.
    pub ignored: String,
    _clone: Option<TempDir>,
}

impl Source {
    pub fn open(given: &str, instance: &Instance) -> Result<Self> {
        let is_url = !Path::new(given).exists() && given.split('/').next().is_some_and(|start| start.contains(':'));
        let is_bare = || git::line(Path::new(given), &["rev-parse", "--is-bare-repository"]).as_deref() == Some("true");
        let clone = (is_url || is_bare()).then(|| clone(given)).transpose()?;
        let dir = clone.as_ref().map_or(Path::new(given), TempDir::path);
        let dir = dir.canonicalize().with_context(|| format!("cannot read {given}"))?;
        ensure!(dir.is_dir(), "{given} is not a folder");
        let home = std::env::home_dir().and_then(|home| home.canonicalize().ok());
        ensure!(
            !home.is_some_and(|home| home.starts_with(&dir)),
            "{given} holds your whole home, with its keys; add one project's folder"
        );
        let prefix = git::line(&dir, &["rev-parse", "--show-prefix"]);
        if prefix.is_none() && dir.join(".git").exists() {
            remark("Git cannot read this repository, so its history and the tracked files that it ignores stay out.");
        }
        let (files, _) = Lister::new(&dir, instance.private_dirs())
            .and_then(|lister| lister.files(prefix.is_some()))
            .with_context(|| format!("cannot read {given}"))?;
        let name = if clone.is_some() { without_credentials(given) } else { dir.display().to_string() };
        let above = dir.ancestors().skip(1).take(prefix.as_deref().map_or(0, |prefix| prefix.matches('/').count()));
        let rules: Vec<_> = above.filter_map(|dir| text::read_file(&dir.join(".gitignore")).ok()).collect();
        let rules =
            rules.iter().rev().flat_map(|file| file.lines()).filter(|rule| !rule.trim_end_matches('/').contains('/'));
        Ok(Self {
            ignored: rules.collect::<Vec<_>>().join("\n"),
            name,
            repository: prefix.as_deref() == Some(""),
            files,
            dir,
            _clone: clone,
        })
    }

    pub fn slug(&self) -> Result<Name> {
        let last = self.name.trim_end_matches('/').rsplit(['/', ':']).next().unwrap_or("");
        Ok(last.trim_end_matches(".git").replace(' ', "-").parse()?)
    }

    pub fn has_file_named(&self, name: &str) -> bool {
        self.files.iter().any(|(file, _)| listing::path(file).ends_with(name))
    }

    /// None where there is no commit, or where the vault could not take the history whole.
    pub fn history(&self) -> Option<History> {
        let head = self.repository.then(|| git::line(&self.dir, &["rev-parse", "--verify", "HEAD"]))??;
        if head.len() != 40 || git::line(&self.dir, &["config", "--get-regexp", r"^remote\..*\.promisor$"]).is_some() {
            remark("The history of a partial clone or a SHA-256 repository stays out.");
            return None;
        }
        let shallow = self.dir.join(git::line(&self.dir, &["rev-parse", "--git-path", "shallow"])?);
        Some(History { head, shallow: fs::read_to_string(shallow).unwrap_or_default() })
    }

    /// The streams of `Manage::Add`.
    pub fn send(self, stream: &mut Stream, history: Option<String>) -> Result<()> {
        if let Some(head) = history {
            let mut pack =
                git::command(&self.dir, ["pack-objects", "--revs", "--stdout", "--quiet", "--delta-base-offset"]);
            let mut pack = pack.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::inherit()).spawn()?;
            writeln!(pack.stdin.take().context("Git has no input")?, "{head}")?;
            io::copy(&mut pack.stdout.take().context("Git has no output")?, stream)?;
            ensure!(pack.wait()?.success(), "Git cannot read the repository's history");
            stream.end()?;
        }
        let mut commands = BufWriter::with_capacity(128 << 10, &mut *stream);
        for file in self.files.iter().map(|(file, _)| listing::path(file)) {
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

/// One `M` command of `git fast-import`.
fn write_file(dir: &Path, file: &Path, commands: &mut impl Write) -> Result<()> {
    let (path, name) = (dir.join(file), file.as_os_str().as_encoded_bytes().iter());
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
