//! What is asked of the sandbox broker about skills, tools, workers and MCP servers.

mod record;

use std::{collections::BTreeSet, fmt, path::PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use url::Url;

pub use self::record::{Config, Endpoint, Id, Kind, Manifest, Origin, Program, Record, ServerTool, Source};
use super::{approval::Demand, sandbox::Settings};
use crate::text;

/// The project in which the Coding Worker works for a message that names none.
pub const WORKSHOP: &str = "sim-one.workshop";

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// Ends with a [`Listing`] of all that the owner can see.
    List,
    /// Ends with the same, or with None if `known` is still its generation.
    Catalog { known: u64 },
    /// Ends with each [`Handoff`], the newest first.
    Handoffs,
    /// Ends with an [`Inspection`].
    Inspect { id: Id },
    /// Stages a package, and changes nothing. Ends with an [`Inspection`].
    Validate { package: Package },
    /// A person's own, which needs no approval. Ends with the [`Record`], or with None for one that is removed.
    Change(Change),
    /// A person's own call. Ends with an [`Output`].
    Try { id: Id, tool: String, arguments: Map<String, Value> },
    /// For a turn. Ends with an [`Outcome`], and is asked again once that is settled.
    Perform { effect: String, session: String, demands: Vec<Demand>, what: Use },
    /// Ends with the text of a skill's instructions, or of another of its files.
    ReadSkill { id: Id, file: String },
    /// One that a call handed back. Its content follows the one update. Ends with nothing.
    Fetch { session: String, name: String },
    /// The session is deleted. Ends with nothing.
    Forget { session: String },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Use {
    /// `tool` is empty unless `id` is an MCP server.
    Call {
        id: Id,
        tool: String,
        arguments: Map<String, Value>,
        untrusted: bool,
    },
    RunSkill {
        id: Id,
        command: String,
    },
    Change(Change),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Change {
    Add {
        package: Package,
        agent: Option<Id>,
        shared: bool,
        folders: Vec<PathBuf>,
    },
    /// What is left out stays as it is.
    Update {
        id: Id,
        package: Package,
        agent: Option<Id>,
        folders: Option<Vec<PathBuf>>,
    },
    Enable {
        id: Id,
        read_only: Option<ReadOnly>,
    },
    Disable {
        id: Id,
    },
    Remove {
        id: Id,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReadOnly {
    pub tools: BTreeSet<String>,
    /// And those that the server says are.
    pub hinted: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Package {
    /// A tar archive follows the request. Only a person can send one.
    Sent {
        kind: Kind,
        origin: Origin,
        settings: Box<Settings>,
        despite_scan: bool,
    },
    Git {
        url: Url,
        git_ref: String,
        path: String,
    },
    /// By its digest, or the start of that.
    Handoff(String),
    /// The text of an `mcp.toml`.
    Server(String),
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Listing {
    /// Changes whenever any record does.
    pub generation: u64,
    pub records: Vec<Record>,
    /// Of rows that cannot be read.
    pub problems: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Inspection {
    #[serde(flatten)]
    pub record: Record,
    pub files: Vec<PackageFile>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PackageFile {
    pub path: String,
    pub bytes: u64,
    pub sha256: String,
    pub executable: bool,
    /// For a symbolic link.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub target: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Outcome {
    AwaitingApproval(String),
    Done(Output),
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Output {
    pub text: String,
    pub failed: bool,
    /// The names of those that it hands to the person.
    pub files: Vec<String>,
}

/// A package whose checks the sandbox broker saw pass on exactly these files.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Handoff {
    pub kind: Kind,
    pub id: Id,
    pub digest: String,
}

impl fmt::Display for Handoff {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the {} {}, digest {}", self.kind.noun(), self.id, text::head(&self.digest, 12))
    }
}

pub struct GitSource {
    pub url: String,
    pub git_ref: String,
    pub path: String,
}

impl GitSource {
    /// The address of a folder's page, as GitHub and GitLab have it, gives what is left empty.
    pub fn new(url: &str, git_ref: &str, path: &str) -> Self {
        let page = url
            .split_once("/tree/")
            .filter(|(repository, _)| url.starts_with("http") && repository.matches('/').count() >= 4);
        let (url, rest) = page.map_or((url, ""), |(repository, rest)| (repository.trim_end_matches("/-"), rest));
        let (named, within) = rest.split_once('/').unwrap_or((rest, ""));
        let or = |given: &str, other: &str| if given.is_empty() { other } else { given }.trim_matches('/').to_owned();
        Self { url: url.into(), git_ref: or(git_ref, named), path: or(path, within) }
    }
}

/// Puts this text into a package as its `mcp.toml`.
pub fn append_server(archive: &mut tar::Builder<impl std::io::Write>, text: &str) -> std::io::Result<()> {
    let mut header = tar::Header::new_gnu();
    header.set_size(text.len() as u64);
    header.set_mode(0o644);
    archive.append_data(&mut header, Kind::Mcp.manifest_file(), text.as_bytes())
}

/// The check without which there is no hand-off.
pub fn check_command(folder: &Id) -> String {
    format!("/sim-one/init check-capability {folder}")
}
