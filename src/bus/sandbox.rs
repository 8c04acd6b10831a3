//! What people and the orchestrator ask of the sandbox broker.

use std::{collections::BTreeMap, num::NonZeroU32, path::PathBuf};

use serde::{Deserialize, Serialize};

use super::approval::Host;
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
    Run { effect: String, session: String, draft: Draft, command: Command },
    /// Ends with a [`Landing`]. For a person the broker sees it through alone. The orchestrator asks again once it is
    /// settled, so that protocols are checked first.
    Land { effect: String, session: String, draft: Draft, wait: bool },
    /// Ends with whether the effect still waits for its owner's answer.
    Waits { effect: String },
    /// Withdraws a landing. Ends with nothing.
    Abandon { effect: String },
    /// The draft's changes, as the output of a patch. Ends with nothing.
    Diff { draft: Draft },
    /// For people only.
    Manage(Manage),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Manage {
    /// Two streams follow: a Git pack, if there is `history`, and the files as `M` commands of `git fast-import`.
    /// Ends with a [`Project`].
    Add(NewProject),
    /// Ends with each [`Project`].
    List,
    /// Ends with a [`Project`].
    Set { project: Name, settings: Settings },
    /// Ends with the files that the undone landing had changed.
    Undo { project: Name },
    /// All that has landed, as the output of a patch. Ends with nothing.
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
    pub history: Option<History>,
    /// Rules to ignore files by, besides those in the project.
    pub ignored: String,
    pub settings: Settings,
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
    pub variables: BTreeMap<String, String>,
    /// Each index with the host of its files, so that one prompt can name both.
    pub companions: Vec<(Host, Host)>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Project {
    pub slug: Name,
    /// `repos/<slug>` or `projects/<slug>`.
    pub path: String,
    pub source: String,
    pub head: String,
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
    AwaitingApproval { approval_id: String },
    Landed { commit: String, files: usize },
    Unchanged,
}
