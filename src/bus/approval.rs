//! What a service asks of the approval broker. Actions and scopes are stored, so they are part of the stored format.

use std::{collections::BTreeSet, fmt, str::FromStr};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use url::Url;
use utoipa::ToSchema;

pub use super::publication::Publication;
use super::{
    capability::{Id, Record},
    forge::Remote,
    memory::Loss,
};
use crate::{
    failure::{Failure, Kind},
    name::Name,
    text,
};

/// The kind of an [`Action::Step`].
pub const STEP: &str = "step";
/// The kind of an [`Action::Alter`].
pub const CAPABILITY: &str = "capability";

/// One effect, of one person. An approval is for exactly one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Effect {
    pub owner: String,
    pub id: String,
}

impl Effect {
    /// The event whose turn it is part of, for the log. A person's own command has none.
    pub fn event(&self) -> Option<String> {
        Some(uuid::Uuid::try_parse(self.id.split_once('.')?.0).ok()?.to_string())
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// Ends with a [`Standing`]. Asking again for the same effect and action changes nothing. With `demands`, no
    /// grant answers it.
    Ask { effect: Effect, session: String, action: Box<Action>, demands: Vec<Demand> },
    /// Says whether a session has read a third party's text. Ends with nothing.
    Mark { owner: String, session: String, untrusted: bool },
    /// Says that a schedule or Telegram began a session. Ends with nothing.
    Away { session: String },
    /// Puts a model's change to a note into the audit, once for each effect. Ends with nothing.
    ReportNote { effect: Effect, change: Loss, note: i64 },
    /// Ends with a [`Standing`].
    Look { effect: Effect },
    /// Uses the approval up. Ends with nothing, and only then may the effect be performed.
    Redeem { effect: Effect, digest: String },
    /// Ends with nothing.
    Withdraw { effect: Effect, reason: String },
    /// Revokes a person's grants for a slug that is about to name another project, or none. Ends with nothing.
    Forget { owner: String, project: Name },
    /// Blanks the diffs and prompts of requests, after withdrawing those that are open. Ends with nothing.
    Erase { person: String, what: Erasure },
    /// The same for a capability that is removed or replaced; without an owner, everyone's. Ends with nothing.
    ForgetCapability { owner: Option<String>, id: Id },
    /// Ends with a `bool` for each scope.
    Granted { owner: String, session: String, scopes: Vec<Scope> },
    /// Ends with nothing if this redeemed effect still allows downloads from the host.
    Covers { effect: Effect, host: Host },
    /// Ends with nothing if this effect was redeemed for the action of this digest.
    Redeemed { effect: Effect, digest: String },
}

/// Which of a person's requests to blank. Their summaries and digests stay, and so does the audit.
#[derive(Debug, Serialize, Deserialize)]
pub enum Erasure {
    /// Those that the turns of these events made.
    Events(Vec<String>),
    Project(Name),
}

/// A protocol's clause by which a person must be asked.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Demand {
    pub protocol: Name,
    pub reason: String,
}

/// All that an asker learns.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Standing {
    pub id: String,
    pub state: State,
    /// Why it was denied or withdrawn.
    pub reason: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Pending,
    Approved,
    Denied,
    Expired,
    Withdrawn,
    Used,
}

impl State {
    pub fn name(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Approved => "approved",
            Self::Denied => "denied",
            Self::Expired => "expired",
            Self::Withdrawn => "withdrawn",
            Self::Used => "used",
        }
    }

    /// Why a request in this state allows nothing. It suggests no other way to the same end.
    pub fn refusal(self, reason: &str) -> Failure {
        let objection = (self == Self::Denied && !reason.is_empty()).then(|| reason.to_owned());
        let failure = Kind::Forbidden.because(match self {
            Self::Pending => "it is not approved yet".into(),
            Self::Approved => "it is approved already".into(),
            Self::Denied if reason.is_empty() => "it was denied".into(),
            Self::Denied => format!("it was denied: {reason}"),
            Self::Expired => "it expired, which counts as denied".into(),
            Self::Withdrawn => "it was withdrawn".into(),
            Self::Used => "its approval is used up".into(),
        });
        Failure { objection, ..failure }
    }
}

/// Built by the service that would perform it, from what that service saw.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Action {
    Land(Landing),
    Commit(Commit),
    Publish(Box<Publication>),
    Download {
        project: Name,
        hosts: Vec<Host>,
        command: String,
    },
    Call {
        call: Call,
        arguments: serde_json::Map<String, serde_json::Value>,
    },
    Alter(Box<Alteration>),
    /// A step of a turn that needs approval only because a protocol says so. The orchestrator takes it itself.
    Step {
        step: Step,
        content: String,
    },
}

/// Of a tool, or of one tool of an MCP server.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Call {
    pub capability: Id,
    /// Empty unless it is a server's.
    pub tool: String,
    /// Stands for its files and its tools as they are.
    pub pin: String,
    pub reaches_out: bool,
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let tool = text::head(&self.tool, 64).replace(|c: char| !c.is_ascii_alphanumeric() && !"._-".contains(c), "_");
        write!(f, "{tool}{}{}", if tool.is_empty() { "" } else { " of " }, self.capability)
    }
}

/// A change to the registry of capabilities.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Alteration {
    pub verb: Verb,
    /// As it will be. For a removal, as it is.
    pub record: Record,
    /// The digest that it has now.
    pub before: Option<String>,
    /// Those that change.
    pub files: Vec<ShownFile>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Verb {
    Add,
    Update,
    Enable,
    Disable,
    Remove,
}

impl Verb {
    pub fn name(self) -> &'static str {
        match self {
            Self::Add => "add",
            Self::Update => "update",
            Self::Enable => "enable",
            Self::Disable => "disable",
            Self::Remove => "remove",
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ShownFile {
    pub path: String,
    /// None for one that goes.
    pub bytes: Option<u64>,
    /// None for one that is binary, large or a dependency.
    pub text: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Step {
    Admit,
    Call(Name),
    Delegate(Name),
    /// Of this tool or worker.
    TakeResult(Name),
    Reply,
    Schedule,
    /// Deleting or overwriting many of them in one turn.
    Notes,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Landing {
    pub project: Name,
    pub draft: Name,
    /// The other person whose work it is, in a shared project. No grant answers for that.
    pub by: Option<String>,
    /// The commit that the project must still be at.
    pub base: String,
    /// The commit that it then becomes.
    pub commit: String,
    pub files: Vec<FileChange>,
    pub diff: String,
    /// What was seen of exactly this commit's files.
    pub checks: Vec<Check>,
    /// The draft's ignored files, which do not land.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub left_behind: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Commit {
    pub project: Name,
    pub branch: String,
    pub is_new_branch: bool,
    pub parent: String,
    pub commit: String,
    pub author: String,
    pub message: String,
    pub files: Vec<FileChange>,
    pub diff: String,
    /// The owner's uncommitted files, which the checks had and the commit lacks, in words. Empty if there are none.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub left_out: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Check {
    pub command: String,
    /// The project's owner set it. Otherwise a model chose it.
    pub by_owner: bool,
    pub outcome: Outcome,
    /// On the files as they were before the change.
    pub before: Outcome,
    /// It only installs what the checks need.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_setup: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub enum Outcome {
    Passed,
    Failed,
    NotRun,
}

pub fn is_verified(checks: &[Check]) -> bool {
    checks.iter().any(|check| !check.is_setup) && checks.iter().all(|check| check.outcome == Outcome::Passed)
}

impl Check {
    /// What came of it, without the command.
    pub fn verdict(&self) -> &'static str {
        match (self.outcome, self.before) {
            (Outcome::Passed, Outcome::Failed) => "passed (it failed before the change)",
            (Outcome::Passed, _) => "passed",
            (Outcome::Failed, Outcome::Passed) => "failed (it passed before the change)",
            (Outcome::Failed, Outcome::Failed) => "failed (as it did before the change)",
            (Outcome::Failed, Outcome::NotRun) => "failed",
            (Outcome::NotRun, _) => "was not run",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FileChange {
    pub path: String,
    pub before: Option<FileKind>,
    pub after: Option<FileKind>,
    /// Added and removed. None for a file whose content the diff does not show.
    pub lines: Option<(u32, u32)>,
}

impl FileChange {
    /// Whether it brings in bytes that nobody can have read.
    pub fn is_unshown(&self) -> bool {
        self.lines.is_none() && self.after.is_some()
    }
}

/// The warning that stands above a diff which does not show all that it brings in.
pub fn unshown_warning<'a>(files: impl IntoIterator<Item = &'a FileChange>) -> Option<String> {
    let unshown: BTreeSet<_> =
        files.into_iter().filter(|file| file.is_unshown()).map(|file| file.path.clone()).collect();
    let unshown = Vec::from_iter(unshown);
    let names = text::some(&unshown, 20);
    (!unshown.is_empty()).then(|| format!("NOT SHOWN, as binary or too large, and may be code that runs: {names}"))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum FileKind {
    Plain,
    Executable,
    Symlink,
}

/// What a grant allows.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Scope {
    Land {
        project: Name,
    },
    Commit {
        project: Name,
    },
    /// Without a project, in all of the owner's.
    Download {
        host: Host,
        project: Option<Name>,
    },
    Call(Call),
    /// Pushes to these branches, and draft pull requests from them. A final `*` stands for any ending.
    Publish {
        project: Name,
        remote: Remote,
        branches: String,
    },
}

impl Scope {
    /// Whether what it allows can carry data off this machine.
    pub fn leaves_the_machine(&self) -> bool {
        match self {
            Self::Land { .. } | Self::Commit { .. } => false,
            Self::Download { .. } | Self::Publish { .. } => true,
            Self::Call(call) => call.reaches_out,
        }
    }
}

impl Action {
    pub fn digest(&self) -> String {
        hex::encode(Sha256::digest(serde_json::to_vec(self).expect("an action is plain data")))
    }

    /// The Git commit that it would put in place.
    pub fn commit(&self) -> Option<&str> {
        match self {
            Self::Land(Landing { commit, .. }) | Self::Commit(Commit { commit, .. }) => Some(commit),
            Self::Publish(publication) => publication.commit.as_ref().map(|commit| &*commit.commit),
            _ => None,
        }
    }

    /// The files of its landing, and those of its commit.
    pub fn changed_files(&self) -> impl Iterator<Item = &FileChange> {
        let (landing, commit) = match self {
            Self::Land(landing) => (Some(landing), None),
            Self::Commit(commit) => (None, Some(commit)),
            Self::Publish(publication) => (publication.landing.as_ref(), publication.commit.as_ref()),
            _ => (None, None),
        };
        let landed = landing.into_iter().flat_map(|landing| &landing.files);
        landed.chain(commit.into_iter().flat_map(|commit| &commit.files))
    }

    /// The slug of the project that it is about.
    pub fn project(&self) -> Option<&Name> {
        match self {
            Self::Land(Landing { project, .. }) | Self::Commit(Commit { project, .. }) => Some(project),
            Self::Download { project, .. } => Some(project),
            Self::Publish(publication) => Some(&publication.project),
            Self::Call { .. } | Self::Alter(_) | Self::Step { .. } => None,
        }
    }

    pub fn kind(&self) -> &'static str {
        match self {
            Self::Land(_) => "land",
            Self::Commit(_) => "commit",
            Self::Publish(_) => "publication",
            Self::Download { .. } => "download",
            Self::Call { .. } => "call",
            Self::Alter(_) => CAPABILITY,
            Self::Step { .. } => STEP,
        }
    }

    /// For a receipt.
    pub fn subject(&self) -> String {
        match self {
            Self::Call { call, .. } => format!("the call of {call}"),
            Self::Alter(change) => format!(
                "to {} the {} {}",
                change.verb.name(),
                change.record.manifest.kind.noun(),
                change.record.manifest.id
            ),
            other => format!("the {}", other.kind()),
        }
    }

    /// The narrowest scopes that together allow it. None if no grant can.
    pub fn scopes(&self) -> Vec<Scope> {
        match self {
            _ if self.changed_files().any(FileChange::is_unshown) => Vec::new(),
            Self::Land(Landing { by: Some(_), .. }) => Vec::new(),
            Self::Land(landing) => vec![Scope::Land { project: landing.project.clone() }],
            Self::Commit(commit) => vec![Scope::Commit { project: commit.project.clone() }],
            Self::Publish(publication) => publication.scopes(),
            Self::Download { project, hosts, .. } => hosts.iter().map(|host| host.scope_in(project)).collect(),
            Self::Call { call, .. } => vec![Scope::Call(call.clone())],
            Self::Alter(_) | Self::Step { .. } => Vec::new(),
        }
    }
}

/// A host as a URL has it, in lower case, with its port unless that is 80 or 443.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Host(String);

impl Host {
    pub fn of(url: &Url) -> Result<Self, Failure> {
        let plain = |name: &&str| {
            name.len() <= 253 && name.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_.:[]".contains(&b))
        };
        match (url.scheme(), url.host_str().filter(plain), url.port_or_known_default()) {
            ("http" | "https", Some(name), Some(80 | 443)) => Ok(Self(name.into())),
            ("http" | "https", Some(name), Some(port)) => Ok(Self(format!("{name}:{port}"))),
            _ => Err(Kind::Invalid.because("only http and https addresses of a plain host can be read")),
        }
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn scope_in(&self, project: &Name) -> Scope {
        Scope::Download { host: self.clone(), project: Some(project.clone()) }
    }
}

impl FromStr for Host {
    type Err = Failure;

    /// Takes a URL too, but none with a path: a grant would not keep to it.
    fn from_str(given: &str) -> Result<Self, Failure> {
        let url = Url::parse(&if given.contains("://") { given.into() } else { format!("https://{given}") }).ok();
        let bare = url.filter(|url| url.as_str().strip_suffix('/') == Some(&url.origin().ascii_serialization()));
        bare.and_then(|url| Self::of(&url).ok()).ok_or_else(|| {
            Kind::Invalid.because(format_args!(
                "{:?} is not a host: give a name such as example.org or example.org:8443, with no path or wildcard",
                text::head(given, 80)
            ))
        })
    }
}

impl TryFrom<String> for Host {
    type Error = Failure;

    fn try_from(given: String) -> Result<Self, Failure> {
        given.parse()
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_has_one_spelling_and_no_path_user_or_wildcard() {
        for (given, host) in [
            ("Example.ORG", "example.org"),
            ("https://example.org/", "example.org"),
            ("example.org:80", "example.org"),
            ("http://example.org:8443", "example.org:8443"),
            ("0x7f.1:81", "127.0.0.1:81"),
            ("bücher.example", "xn--bcher-kva.example"),
        ] {
            assert_eq!(given.parse::<Host>().unwrap().as_str(), host);
        }
        for bad in ["", "*.example.org", "example.org/path", "me@example.org", "ftp://example.org", "a b", "a?b"] {
            assert!(bad.parse::<Host>().is_err(), "{bad}");
        }
    }
}
