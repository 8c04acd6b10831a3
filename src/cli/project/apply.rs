//! Puts what has landed into the person's own folder. Their edits are never lost, and no link is ever followed.

use std::{
    fs::{self, File},
    io::{self, BufRead, Read, Write},
    os::fd::OwnedFd,
    path::Path,
};

use anyhow::{Context, Result};
use rustix::{
    fs::{AtFlags, FileType, Mode, OFlags},
    io::Errno,
};
use sha2::{Digest, Sha256};

use super::{git, listing};
use crate::{
    bus::{approval::FileKind, sandbox::ChangedFile},
    cli::output::remark,
    text,
};

/// Each file is written under this name and then renamed, so none is ever half written.
const ASIDE: &str = ".sim-one-partial";

type Version = Option<(FileKind, Vec<u8>)>;

/// `contents` has each version as its size on a line, its bytes and a line end. Gives false if any is in conflict.
pub fn files(top: &Path, files: &[ChangedFile], mut contents: &[u8]) -> Result<bool> {
    let mut version = |kind: Option<FileKind>| {
        let Some(kind) = kind else { return anyhow::Ok(None) };
        let mut size = String::new();
        contents.read_line(&mut size)?;
        let content = contents.split_off(..size.trim().parse::<usize>()? + 1).context("the broker sent too little")?;
        Ok(Some((kind, content[..content.len() - 1].to_vec())))
    };
    let mut changes = files
        .iter()
        .map(|file| Ok((&file.path, version(file.before)?, version(file.after)?)))
        .collect::<Result<Vec<_>>>()?;
    // A file may be giving way to a folder, or a folder to a file.
    changes.sort_by_key(|(_, _, after)| after.is_some());
    let (root, mut conflicts) = (OwnedFd::from(File::open(top)?), 0);
    for (path, before, after) in &changes {
        let shown = text::one_line(&listing::path(path).to_string_lossy(), 300);
        if let Some(conflict) = one(&root, path, before, after)
            .with_context(|| format!("cannot apply {shown}; `sim-one project apply` tries again"))?
        {
            remark(&format!("Conflict in {shown}: {conflict}."));
            conflicts += 1;
        }
    }
    if !changes.is_empty() {
        let but = if conflicts == 0 { String::new() } else { format!(", with {}", text::count(conflicts, "conflict")) };
        remark(&format!("Applied {} to {}{but}.", text::count(changes.len(), "file"), top.display()));
    }
    Ok(conflicts == 0)
}

/// Opens each folder on the way from the one before it. An error is `NOENT`, or `NOTDIR` for a link or a file.
fn descend(root: &OwnedFd, folders: &[&[u8]], create: bool) -> Result<OwnedFd, Errno> {
    folders.iter().try_fold(rustix::io::fcntl_dupfd_cloexec(root, 0)?, |dir, name| {
        let open =
            || rustix::fs::openat(&dir, *name, OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty());
        match open() {
            Err(Errno::NOENT) if create => {
                rustix::fs::mkdirat(&dir, *name, Mode::from_raw_mode(0o777)).and_then(|()| open())
            }
            Err(Errno::LOOP) => Err(Errno::NOTDIR),
            opened => opened,
        }
    })
}

/// The file as it is now, with its permissions. An error is `ISDIR` for what is neither a file nor a link.
fn current(dir: &OwnedFd, name: &[u8]) -> io::Result<(Version, Option<u32>)> {
    let mode = match rustix::fs::statat(dir, name, AtFlags::SYMLINK_NOFOLLOW) {
        Err(Errno::NOENT) => return Ok((None, None)),
        found => found?.st_mode,
    };
    match FileType::from_raw_mode(mode) {
        FileType::Symlink => {
            Ok((Some((FileKind::Symlink, rustix::fs::readlinkat(dir, name, Vec::new())?.into_bytes())), None))
        }
        FileType::RegularFile => {
            let mut content = Vec::new();
            File::from(rustix::fs::openat(dir, name, OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())?)
                .read_to_end(&mut content)?;
            Ok((
                Some((if mode & 0o100 == 0 { FileKind::Plain } else { FileKind::Executable }, content)),
                Some(mode & 0o777),
            ))
        }
        _ => Err(Errno::ISDIR.into()),
    }
}

/// Gives the conflict, if there is one.
fn one(root: &OwnedFd, path: &[u8], before: &Version, after: &Version) -> Result<Option<&'static str>> {
    let parts: Vec<_> = path.split(|&byte| byte == b'/').collect();
    let is_forbidden = |part: &&[u8]| matches!(*part, b"" | b"." | b"..") || part.eq_ignore_ascii_case(b".git");
    let Some((name, folders)) = parts.split_last().filter(|_| !parts.iter().any(is_forbidden)) else {
        return Ok(Some("nothing is written into .git or outside the folder"));
    };
    let dir = match descend(root, folders, before.is_none()) {
        Err(Errno::NOENT | Errno::NOTDIR) if after.is_none() => return Ok(None),
        Err(Errno::NOENT) => return Ok(Some("you have deleted it, and it stays deleted")),
        Err(Errno::NOTDIR) => return Ok(Some("a link or a file stands in its path, so it was not written")),
        dir => dir?,
    };
    let (now, permissions) = match current(&dir, name) {
        Err(error) if error.kind() == io::ErrorKind::IsADirectory => {
            return Ok(after.as_ref().map(|_| "you have a folder there, which stays"));
        }
        found => found?,
    };
    let (kind, content, conflict) = match (&now, before, after) {
        _ if now == *after => return Ok(None),
        (_, _, None) if now == *before => {
            rustix::fs::unlinkat(&dir, *name, AtFlags::empty())?;
            let remove = |depth: usize| {
                rustix::fs::unlinkat(descend(root, &folders[..depth], false)?, folders[depth], AtFlags::REMOVEDIR)
            };
            let _ = (0..folders.len()).rev().try_for_each(remove);
            return Ok(None);
        }
        (_, _, Some((kind, content))) if now == *before => (*kind, content.clone(), None),
        (Some(now), Some(before), Some(after))
            if [now, before, after].iter().all(|(kind, _)| *kind != FileKind::Symlink) =>
        {
            let Some((merged, clean)) = merge(&now.1, &before.1, &after.1)? else {
                return Ok(Some("you changed this binary file too, and yours stays"));
            };
            (
                if now.0 == before.0 { after.0 } else { now.0 },
                merged,
                (!clean).then_some("you changed the same lines; both are there, between markers"),
            )
        }
        (None, ..) => return Ok(Some("you have deleted it, and it stays deleted")),
        _ => return Ok(Some("you have a version of your own, which stays")),
    };
    write(&dir, name, kind, &content, permissions).map(|()| conflict)
}

fn write(dir: &OwnedFd, name: &[u8], kind: FileKind, content: &[u8], permissions: Option<u32>) -> Result<()> {
    let _ = rustix::fs::unlinkat(dir, ASIDE, AtFlags::empty());
    if kind == FileKind::Symlink {
        rustix::fs::symlinkat(content, dir, ASIDE)?;
    } else {
        let executable = kind == FileKind::Executable;
        let mode = match permissions {
            Some(old) if (old & 0o100 != 0) == executable => old,
            Some(old) => {
                if executable {
                    old | (old & 0o444) >> 2
                } else {
                    old & !0o111
                }
            }
            None => {
                if executable {
                    0o777
                } else {
                    0o666
                }
            }
        };
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let mut file = File::from(rustix::fs::openat(dir, ASIDE, flags, Mode::from_raw_mode(mode))?);
        permissions.map(|_| rustix::fs::fchmod(&file, Mode::from_raw_mode(mode))).transpose()?;
        file.write_all(content)?;
        file.sync_all()?;
    }
    rustix::fs::renameat(dir, ASIDE, dir, name)?;
    Ok(rustix::fs::fsync(dir)?)
}

/// The three-way merge, and whether it is clean. None for a binary file.
fn merge(now: &[u8], before: &[u8], after: &[u8]) -> Result<Option<(Vec<u8>, bool)>> {
    let digest = Sha256::new().chain_update(before).chain_update([0]).chain_update(after).finalize();
    let label = format!("sim-one {}", hex::encode(&digest[..4]));
    if String::from_utf8_lossy(now).contains(&format!("\n>>>>>>> {label}")) {
        // An earlier run got this far.
        return Ok(Some((now.into(), false)));
    }
    let dir = tempfile::Builder::new().permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700)).tempdir()?;
    [("now", now), ("before", before), ("after", after)]
        .iter()
        .try_for_each(|(name, content)| fs::write(dir.path().join(name), content))?;
    let merged = git::command(
        dir.path(),
        ["merge-file", "-p", "-L", "yours", "-L", "before", "-L", &label, "now", "before", "after"],
    )
    .output()?;
    Ok(merged.status.code().filter(|&conflicts| conflicts < 128).map(|conflicts| (merged.stdout, conflicts == 0)))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The broker's Git refuses such paths too, so only a broker that misbehaves could send one.
    #[test]
    fn nothing_is_written_into_git_or_above_the_folder() {
        let dir = tempfile::tempdir().unwrap();
        fs::create_dir(dir.path().join("top")).unwrap();
        let root = OwnedFd::from(File::open(dir.path().join("top")).unwrap());
        for path in [".git/hooks/pre-commit", "a/.GIT/config", "../outside"] {
            assert!(
                one(&root, path.as_bytes(), &None, &Some((FileKind::Plain, Vec::new()))).unwrap().is_some(),
                "{path}"
            );
        }
    }
}
