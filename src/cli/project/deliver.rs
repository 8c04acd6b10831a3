//! Puts approved commits into the person's own repository, as `git commit FILES` would, and with no hook.

use std::{
    ffi::OsStr,
    io::Write,
    os::unix::ffi::OsStrExt,
    path::Path,
    process::{Command, Stdio},
};

use anyhow::{Context, Result, bail, ensure};

use super::git;
use crate::{bus::sandbox::Branch, cli::output::remark, text};

fn fed(mut git: Command, input: &[u8]) -> Result<String> {
    let mut file = tempfile::tempfile()?;
    file.write_all(input)?;
    std::io::Seek::rewind(&mut file)?;
    git.stdin(Stdio::from(file));
    Ok(String::from_utf8(git::output(git)?)?.trim().into())
}

/// Gives whether the branch now has them.
pub fn branch(top: &Path, branch: &Branch, pack: &[u8]) -> Result<bool> {
    fed(git::command(top, ["unpack-objects", "-q"]), pack)
        .context("Git cannot store the commit; `sim-one project apply` tries again")?;
    let delivered =
        convert(top, branch).and_then(|(tip, entries)| move_branch(top, branch, &tip, &entries).map(|how| (tip, how)));
    remark(&match &delivered {
        Ok((tip, how)) => format!("Committed {} on {}{how}.", text::head(tip, 10), branch.name),
        Err(error) => format!(
            "Nothing was committed on {}: {error:#}. The change is in your files; ask again, or commit it yourself.",
            branch.name
        ),
    });
    Ok(delivered.is_ok())
}

/// The vault has files as they are in the folder. A repository may keep them otherwise: with other line ends, in LFS,
/// encrypted. So each commit is made anew, which changes nothing where it does not. Also gives the files' index entries.
fn convert(top: &Path, Branch { base, tip, .. }: &Branch) -> Result<(String, Vec<u8>)> {
    let scratch = tempfile::tempdir()?;
    let run = |arguments: &[&str]| git::output(git::command(top, arguments));
    let apart = |arguments: &[&str]| {
        let mut git = git::command(top, arguments);
        git.env("GIT_INDEX_FILE", scratch.path().join("index"));
        git
    };
    git::output(apart(&["read-tree", base]))?;
    let (mut parent, mut entries) = (base.clone(), Vec::new());
    for commit in String::from_utf8(run(&["rev-list", "--reverse", &format!("{base}..{tip}")])?)?.lines() {
        let listed = run(&["diff-tree", "-r", "-z", "--no-renames", "--no-commit-id", commit])?;
        for entry in listed.split(|&byte| byte == 0).collect::<Vec<_>>().chunks_exact(2) {
            let [_, mode, _, blob, _] = str::from_utf8(entry[0])?.split(' ').collect::<Vec<_>>()[..] else {
                bail!("Git's list is not as expected")
            };
            let mut blob = blob.to_owned();
            if mode.starts_with("100") {
                let mut store = git::command(top, ["hash-object", "-w", "--stdin", "--path"]);
                store.arg(OsStr::from_bytes(entry[1]));
                blob = fed(store, &run(&["cat-file", "blob", &blob])?)?;
            }
            entries.extend([format!("{mode} {blob}\t").as_bytes(), entry[1], b"\0"].concat());
        }
        fed(apart(&["update-index", "-z", "--index-info"]), &entries)?;
        let (tree, object) = (fed(apart(&["write-tree"]), b"")?, run(&["cat-file", "commit", commit])?);
        let rest = object.splitn(3, |&byte| byte == b'\n').nth(2).context("the commit is damaged")?;
        let object = [format!("tree {tree}\nparent {parent}\n").as_bytes(), rest].concat();
        parent = fed(git::command(top, ["hash-object", "-w", "-t", "commit", "--stdin"]), &object)?;
    }
    Ok((parent, entries))
}

/// Each step can be done twice. Gives a remark on where the person now is.
fn move_branch(
    top: &Path,
    Branch { name, base, is_new, .. }: &Branch,
    tip: &str,
    entries: &[u8],
) -> Result<&'static str> {
    let (reference, run) =
        (format!("refs/heads/{name}"), |arguments: &[&str]| git::output(git::command(top, arguments)));
    let at = |name: &str| git::line(top, &["rev-parse", "-q", "--verify", name]);
    let is_current = git::line(top, &["symbolic-ref", "-q", "HEAD"]).as_ref() == Some(&reference);
    let switches = *is_new && !is_current && at("HEAD").as_ref() == Some(base);
    if at(&reference).as_deref() != Some(tip) {
        if run(&["merge-base", "--is-ancestor", tip, &reference]).is_ok() {
            return Ok("");
        }
        ensure!(at(&reference).as_ref() == Some(base).filter(|_| !is_new), "the branch is not where it was");
        let folders = git::line(top, &["worktree", "list", "--porcelain"]).unwrap_or_default();
        ensure!(
            is_current || !folders.lines().any(|line| line.strip_prefix("branch ") == Some(&reference)),
            "it is checked out in another folder"
        );
        let merging =
            ["MERGE_HEAD", "CHERRY_PICK_HEAD", "REBASE_HEAD", "REVERT_HEAD"].into_iter().any(|name| at(name).is_some());
        ensure!(!(merging && (is_current || switches)), "a merge or a rebase is under way");
        run(&["update-ref", "-m", "sim-one: commit", &reference, tip, if *is_new { "" } else { base }])?;
    }
    if !is_current && !switches {
        return Ok(", which is not checked out");
    }
    // Only the committed files' entries, which would otherwise show as staged to be undone.
    if fed(git::command(top, ["update-index", "-z", "--index-info"]), entries).is_err() {
        return Ok(". The index could not be written, so run `git reset` on its files");
    }
    run(&["symbolic-ref", "HEAD", &reference])?;
    Ok(if switches { ", and switched to it" } else { "" })
}
