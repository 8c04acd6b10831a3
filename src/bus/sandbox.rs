//! What people and the orchestrator ask of the sandbox broker.

use std::{collections::BTreeMap, num::NonZeroU32, path::PathBuf};

use serde::{Deserialize, Serialize};

use super::{
    approval::{self, Check, Host, Standing},
    capability, extract,
    folder::{Branch, FolderRecord, PendingChange, Position},
    forge::Remote,
    project::ProjectId,
    verdict::Decision,
    work::Work,
};
use crate::name::Name;

pub const DEFAULT_DRAFT: &str = "main";

#[derive(Debug, Serialize, Deserialize)]
pub struct Request {
    /// For whom the orchestrator acts. A person acts for themselves, whatever stands here.
    pub owner: String,
    pub action: Action,
}

/// Asking again with the same `effect` performs nothing again, and gives the first outcome.
#[derive(Debug, Serialize, Deserialize)]
pub enum Action {
    /// Ends with an [`Exit`].
    Run {
        effect: String,
        session: String,
        draft: Draft,
        command: Command,
    },
    /// For people only. Ends with a [`Landing`]. The broker sees it through, whether or not the caller waits.
    Land {
        effect: String,
        session: String,
        draft: Draft,
        wait: bool,
    },
    Work {
        project: Name,
        /// The project that the slug named when the work was asked for. If it now names another, nothing is done.
        project_id: Option<ProjectId>,
        session: String,
        work: Work,
    },
    /// Ends with whether the effect still waits for its owner's answer.
    Waits {
        effect: String,
    },
    /// Ends an effect, and those whose ids are its id, a dot and more. Ends with nothing.
    Abandon {
        effect: String,
    },
    /// The draft's changes, as the output of a patch. Ends with nothing.
    Diff {
        draft: Draft,
    },
    Capability(Box<capability::Request>),
    /// The document follows as a raw frame. Ends with an [`extract::Extracted`].
    Extract(extract::Request),
    /// Ends with a `NamedProject` for each project that the owner can work in, one for each slug.
    Projects,
    /// Blanks what the effects of these events left in the state files of this broker and of the approval broker:
    /// output, diffs and prompts. It can be asked twice. Ends with nothing.
    Erase {
        events: Vec<String>,
    },
    /// For people only.
    Manage(Manage),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Manage {
    /// Two streams follow: a Git pack, if there is `history`, and the files as `M` commands of `git fast-import`.
    /// A project that follows its remote has neither. Ends with a [`Project`].
    Add(Box<NewProject>),
    /// The same streams follow, with `D` commands too. Ends with the project's head.
    Sync(Box<Sync>),
    /// Ends with a `ProjectFolder` for each of the person's own projects.
    Folders,
    /// Says where the project's folder now is, and what is withheld there. Ends with nothing.
    SetFolder { project: Name, source: String, record: FolderRecord },
    /// Ends with each `ChangedFile` of a pending change, after their old and new contents as output.
    Versions { project: Name, change: PendingChange },
    /// A branch's new commits, as the output of a Git pack. Ends with nothing.
    Pack { project: Name, branch: Branch },
    /// The folder now has this change. Ends with nothing.
    Applied { project: Name, change: PendingChange },
    /// The person's repository now has these commits, or cannot take them. Ends with nothing.
    Delivered { project: Name, branch: Branch, has_switched: bool },
    /// Ends with whether the person has copied this toolchain in.
    HasCopy { toolchain: PathBuf },
    /// A tar archive of it follows. Ends with nothing.
    Copy { toolchain: PathBuf },
    /// Ends with the people that it is shared with.
    Share { project: Name, person: Name, is_shared: bool },
    /// Ends with the paths of its files.
    Files { project: Name },
    /// Ends with each [`Project`].
    List,
    /// Ends with a [`Project`].
    Set { project: Name, settings: Box<Settings> },
    /// Ends with an `Undone`.
    Undo { project: Name, folder_is_on: Option<Position> },
    /// What has landed and the source folder lacks, as the output of a patch. Ends with nothing.
    Landed { project: Name },
    /// The project's files, as the output of a tar archive. Ends with nothing.
    Export { project: Name },
    /// Ends with nothing.
    Discard { draft: Draft },
    /// Ends with the bytes freed.
    Collect { project: Name },
    /// Ends with nothing.
    Remove { project: Name, force: bool },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Draft {
    pub project: Name,
    pub name: Name,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Command {
    pub arguments: Vec<String>,
    /// A limit below the configured one.
    pub seconds: Option<NonZeroU32>,
    /// A stream follows the request, and is the command's input.
    pub input: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct NewProject {
    pub slug: Name,
    /// Where it came from, for the person to read.
    pub source: String,
    pub repository: bool,
    pub checkout: Checkout,
    pub history: Option<History>,
    /// Rules to ignore files by, besides those in the project.
    pub ignored: String,
    pub folder: FolderRecord,
    pub settings: Settings,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Sync {
    pub project: Name,
    /// The last of the project's commits that the folder has got.
    pub parent: String,
    /// The files sent are all that there are.
    pub whole: bool,
    pub checkout: Checkout,
    pub history: Option<History>,
}

/// Where the person's own repository stands.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Checkout {
    pub head: Option<String>,
    pub branch: Option<String>,
    /// None outside a repository, and for a project that follows its remote.
    #[serde(default)]
    pub position: Option<Position>,
    /// Its `core.autocrlf` changes line ends as files are committed.
    #[serde(default)]
    pub converts_line_ends: bool,
    /// Its `core.fileMode` is off, so a commit does not record the executable bit that a file has.
    #[serde(default)]
    pub ignores_modes: bool,
    /// The commit of each of their branches.
    pub tips: BTreeMap<String, String>,
    /// Ignored paths that they have sent all the same, and some that they have not.
    pub included: Vec<String>,
    pub withheld: Vec<String>,
    /// Given to a commit that they approve, and never to a sandbox.
    pub identity: Option<Identity>,
    /// Its `origin`.
    pub remote: Option<Remote>,
    /// It has no folder: `head` and `branch` are those of the remote, which it was cloned from.
    pub follows: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    pub name: String,
    pub email: String,
}

impl std::fmt::Display for Identity {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} <{}>", self.name, self.email)
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct History {
    pub head: String,
    /// The commits whose parents a shallow clone lacks, a line each.
    pub shallow: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Settings {
    /// Mounted read-only where they are, each with its `bin` on the path.
    pub toolchains: Vec<PathBuf>,
    /// The same for those that were copied in, by the path that they had.
    pub copied_toolchains: Vec<PathBuf>,
    /// Commands that must pass for a change to count as verified.
    pub checks: Vec<String>,
    /// Commands that install what the checks need.
    #[serde(default)]
    pub setup: Vec<String>,
    pub environment: BTreeMap<String, String>,
    pub registries: Registries,
}

/// The person's own settings for package managers, without credentials.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Registries {
    pub npmrc: String,
    pub pip_conf: String,
    pub cargo_config: String,
    /// The `registry` folder of their Cargo home.
    pub cargo_cache: Option<PathBuf>,
    /// Of its Git repositories, those that the project's lock file names.
    pub cargo_repositories: Vec<PathBuf>,
    pub variables: BTreeMap<String, String>,
    /// Each index with the host of its files, so that one prompt can name both.
    pub companions: Vec<(Host, Host)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Project {
    pub id: ProjectId,
    pub slug: Name,
    pub owner: String,
    pub shared_with: Vec<String>,
    /// `repos/<slug>` or `projects/<slug>`.
    pub path: String,
    pub source: String,
    pub head: String,
    pub checkout: Checkout,
    pub landings: u32,
    pub drafts: Vec<String>,
    pub settings: Settings,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Update {
    /// A raw frame follows.
    Output,
    /// A raw frame follows.
    ErrorOutput,
    Notice(String),
    /// The owner is being asked, under this id.
    Asking(String),
    /// That request has its answer.
    Settled,
    /// What came of asking to download.
    Decided(Decision),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Exit {
    /// As a shell gives it: 128 and the signal's number for a command that was killed.
    Code(u8),
    /// Which limit stopped it.
    Stopped(String),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "status", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Landing {
    /// For a turn: exactly this would be asked for, once it is cleared. `standing` is that of an earlier asking.
    Proposed {
        action: Box<approval::Action>,
        standing: Option<Standing>,
    },
    AwaitingApproval {
        approval_id: String,
    },
    Landed {
        commit: String,
        files: usize,
        checks: Vec<Check>,
        /// The branch that it waits for, if the project has gone on with another.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        held_for: Option<Position>,
    },
    Committed {
        commit: String,
        branch: String,
        /// As in the [`approval::Commit`].
        #[serde(default, skip_serializing_if = "String::is_empty")]
        left_out: String,
    },
    Published(Published),
    Unchanged,
    /// The draft is no longer the tree that was named, or the project has moved on: it must be checked again.
    Changed {
        conflicts: Vec<String>,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Published {
    /// Empty if it had none.
    pub commit: String,
    /// How many files.
    pub landed: Option<usize>,
    pub checks: Vec<Check>,
    /// Each deed that was done, in words.
    pub done: Vec<String>,
    /// Why the others were not.
    pub failure: Option<String>,
}
