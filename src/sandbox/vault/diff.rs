//! What differs between two trees.

use std::collections::BTreeSet;

use super::{MAX_OUTPUT_BYTES, Vault, fields, fill};
use crate::{
    bus::{
        approval::{FileChange, FileKind},
        channel::Writer,
    },
    failure::{Failure, Kind, Result},
};

const DIFF: [&str; 6] = ["diff-tree", "-r", "--abbrev", "--no-renames", "--no-ext-diff", "--no-textconv"];
/// Far more than anyone reads. With these, an action fits in a frame even if every byte needs escaping.
const MAX_DIFF_BYTES: usize = 8 << 20;
const MAX_LIST_BYTES: usize = 2 << 20;
/// How many of the files that Git calls binary are looked at, and how much of each.
const MAX_SUSPECTS: usize = 64;
const MAX_SUSPECT_BYTES: usize = 256 << 10;

fn unshowable(failure: Failure) -> Failure {
    match failure.kind {
        Kind::TooLarge => Kind::Invalid
            .because(format_args!("the diff cannot be shown: {failure}; ignore generated files, or land it in parts")),
        _ => failure,
    }
}

/// The kind of file that a mode of Git's stands for.
pub fn file_kind(mode: &[u8]) -> Result<Option<FileKind>> {
    match mode {
        b"000000" => Ok(None),
        b"100644" => Ok(Some(FileKind::Plain)),
        b"100755" => Ok(Some(FileKind::Executable)),
        b"120000" => Ok(Some(FileKind::Symlink)),
        _ => Err(Kind::Conflict.because("a file changed while it was read; try again")),
    }
}

impl Vault {
    async fn compare(&self, arguments: &[&str], max_bytes: usize) -> Result<Vec<u8>> {
        self.run(&[&DIFF[..], arguments].concat(), b"", 0, max_bytes).await
    }

    pub async fn changes(&self, from: &str, to: &str) -> Result<Vec<FileChange>> {
        let output = self.compare(&["-z", "--raw", "--numstat", from, to], MAX_LIST_BYTES).await.map_err(unshowable)?;
        let fields: Vec<_> = fields(&output).collect();
        // Each file has a field of modes and one of its path, and after all of those, one of counts.
        let (files, counts) = fields.split_at(fields.len() / 3 * 2);
        let changes = files.chunks(2).zip(counts).map(|(file, counts)| {
            let mut counts = counts.split(|&byte| byte == b'\t').map(|count| str::from_utf8(count).ok()?.parse().ok());
            Ok(FileChange {
                path: String::from_utf8_lossy(file[1]).into(),
                before: file_kind(file[0].get(1..7).unwrap_or_default())?,
                after: file_kind(file[0].get(8..14).unwrap_or_default())?,
                lines: counts.next().flatten().zip(counts.next().flatten()),
            })
        });
        changes.collect()
    }

    /// The diff to read, in which binary files are only named.
    pub async fn diff(&self, from: &str, to: &str, paths: &[&str]) -> Result<String> {
        let diff =
            self.compare(&[&["--patch", from, to, "--"], paths].concat(), MAX_DIFF_BYTES).await.map_err(unshowable)?;
        Ok(String::from_utf8_lossy(&diff).into())
    }

    pub async fn paths(&self, from: &str, to: &str) -> Result<Vec<Vec<u8>>> {
        Ok(fields(&self.compare(&["-z", "--name-only", from, to], MAX_OUTPUT_BYTES).await?).map(Vec::from).collect())
    }

    /// The tree of `base`, with these paths as `other` has them. Not those in a submodule, or under `except`.
    pub async fn overlay(
        &self,
        base: &str,
        other: &str,
        paths: &BTreeSet<Vec<u8>>,
        except: &[String],
    ) -> Result<String> {
        let listed = self.git(&["diff-tree", "-r", "-z", "--no-renames", base, other], b"").await?;
        let entries: Vec<_> = fields(&listed).collect();
        let submodules = entries.chunks_exact(2).filter(|entry| entry[0].starts_with(b":160000")).map(|entry| entry[1]);
        let closed: Vec<_> = submodules.chain(except.iter().map(String::as_bytes)).collect();
        let is_closed = |path: &[u8]| {
            closed.iter().any(|dir| path.strip_prefix(*dir).is_some_and(|rest| matches!(rest, [] | [b'/', ..])))
        };
        let taken = entries.chunks_exact(2).filter(|entry| paths.contains(entry[1]) && !is_closed(entry[1]));
        // Of `:mode mode id id status`, the second mode and the second id.
        let taken: Vec<u8> =
            taken.flat_map(|entry| [&entry[0][8..15], &entry[0][56..96], b"\t", entry[1], b"\0"].concat()).collect();
        self.git(&["read-tree", base], b"").await?;
        self.git(&["update-index", "-z", "--index-info"], &taken).await?;
        self.id(&["write-tree"]).await
    }

    /// Deletes from the draft the files that only `to` has.
    pub async fn delete_added(&self, from: &str, to: &str) -> Result<()> {
        let added = self.compare(&["-z", "--name-only", "--diff-filter=A", from, to], MAX_LIST_BYTES).await?;
        let mut delete = self.start("xargs", &["-0", "rm", "-f", "--"]).await?;
        let pipe = delete.process.input.take();
        tokio::join!(fill(pipe, &added), delete.gather(0)).1.map(drop)
    }

    pub async fn status(&self, from: &str, to: &str, paths: &[&str]) -> Result<String> {
        self.id(&[&DIFF[..], &["--name-status", from, to, "--"], paths].concat()).await
    }

    /// The changes and their diff, to decide on. One NUL makes a script binary to Git, so what is mostly text is shown.
    pub async fn show(&self, from: &str, to: &str) -> Result<(Vec<FileChange>, String)> {
        let (mut files, mut diff) = (self.changes(from, to).await?, self.diff(from, to, &[]).await?);
        for file in files.iter_mut().filter(|file| file.lines.is_none() && file.after.is_some()).take(MAX_SUSPECTS) {
            let room = MAX_SUSPECT_BYTES.min(MAX_DIFF_BYTES.saturating_sub(diff.len()));
            let Ok(patch) = self.compare(&["--patch", "--text", from, to, "--", &file.path], room).await else {
                continue;
            };
            let patch = String::from_utf8_lossy(&patch);
            let Some((_, hunks)) = patch.split_once("\n@@") else { continue };
            let odd =
                hunks.chars().filter(|&c| c == char::REPLACEMENT_CHARACTER || (c.is_control() && !c.is_whitespace()));
            if odd.count() * 10 <= hunks.len() {
                file.lines = Some((hunks.matches("\n+").count() as u32, hunks.matches("\n-").count() as u32));
                diff.push_str(&patch);
            }
        }
        Ok((files, diff))
    }

    /// Sends the diff to apply.
    pub async fn send_patch(&self, from: &str, to: &str, caller: &mut Writer) -> Result<()> {
        self.pour(&[&DIFF[..], &["--binary", from, to]].concat(), b"", caller).await
    }
}
