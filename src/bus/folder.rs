//! What passes between the sandbox broker and the command that keeps a person's folder in step with its project.

use std::{collections::BTreeSet, fmt};

use serde::{Deserialize, Serialize};

use super::{approval::FileKind, sandbox::Project};

/// One of a person's own projects, with what their command needs to know of its folder.
#[derive(Debug, Serialize, Deserialize)]
pub struct ProjectFolder {
    pub project: Project,
    pub record: FolderRecord,
    pub pending: Pending,
}

/// What the broker keeps of a project's folder. Paths are from the folder's top.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct FolderRecord {
    /// None for a project that came from a URL, or whose folder has not been read since format 1.
    pub identity: Option<FolderIdentity>,
    /// Paths that are sent although they would be withheld.
    pub included: BTreeSet<Vec<u8>>,
    /// Paths that Git ignores, or once did.
    pub withheld: BTreeSet<Vec<u8>>,
    /// Untracked files that held a key when the folder was last read.
    pub with_keys: BTreeSet<Vec<u8>>,
}

/// What a folder keeps when it is renamed, and no copy or clone of it has.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FolderIdentity {
    pub folder: Inode,
    /// Its repository's Git directory.
    pub repository: Option<Inode>,
    /// Its path within that repository.
    pub prefix: String,
}

/// A file's number, and its time of birth, as the number of a deleted file is given out again.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Inode {
    pub number: u64,
    /// None on a file system that does not keep it.
    pub born: Option<jiff::Timestamp>,
}

/// The line of work that a repository is on. During a rebase, that is the branch being rebased.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Position {
    Branch(String),
    /// At this commit, on no branch.
    Detached(String),
}

impl Position {
    /// A folder that is in no repository has no position, and so is never elsewhere.
    pub fn differ(one: Option<&Self>, other: Option<&Self>) -> bool {
        one.zip(other).is_some_and(|(one, other)| one != other)
    }

    /// As `git switch` or `git checkout` takes it.
    pub fn name(&self) -> &str {
        match self {
            Self::Branch(name) | Self::Detached(name) => name,
        }
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Branch(name) => write!(f, "the branch {name}"),
            Self::Detached(commit) => write!(f, "the commit {commit}"),
        }
    }
}

/// What has been approved, and the folder has yet to get.
#[derive(Debug, Serialize, Deserialize)]
pub struct Pending {
    /// The last of the project's commits that the folder has got.
    pub applied: String,
    /// The oldest first.
    pub changes: Vec<PendingChange>,
    pub branches: Vec<Branch>,
}

/// Landed work, from the commit `base` to the commit `head`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PendingChange {
    /// Its row, if it was set aside because the project went on with another branch. Otherwise the project has it.
    pub held: Option<i64>,
    /// Where the folder was when its task began.
    pub position: Option<Position>,
    pub base: String,
    pub head: String,
    /// Otherwise it ends with the undoing of one, and `project undo` would take out an earlier landing.
    pub ends_with_a_landing: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ChangedFile {
    pub path: Vec<u8>,
    pub before: Option<FileKind>,
    pub after: Option<FileKind>,
    /// For a new file, the one that it was renamed or copied from.
    pub origin: Option<Vec<u8>>,
}

/// Approved commits, from `base` to `tip`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Branch {
    pub name: String,
    pub tip: String,
    pub base: String,
    pub is_new: bool,
}

/// What `sim-one project undo` did.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Undone {
    /// The files that the landing had changed, in words.
    pub undone: String,
    /// The landing's branch, if the project's own files are not changed.
    pub held_for: Option<Position>,
    /// The branches whose approved commits had that change, and are no longer made.
    pub dropped_commits: Vec<String>,
}

/// A path as `git fast-import` reads it, whatever its bytes.
pub fn quoted_path(path: &[u8]) -> String {
    let bytes = path
        .iter()
        .map(|&byte| if byte.is_ascii_alphanumeric() { char::from(byte).into() } else { format!("\\{byte:03o}") });
    format!("\"{}\"", bytes.collect::<String>())
}

/// The contents in the output of `git cat-file --batch='%(objectsize)'`. It ends early if that is cut short.
pub fn batch_contents(mut output: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let line = output.split_off(..=output.iter().position(|&byte| byte == b'\n')?)?;
        let size: usize = str::from_utf8(line).ok()?.trim_end().parse().ok()?;
        output.split_off(..=size).map(|content| &content[..size])
    })
}
