//! What the gateway asks of the orchestrator. The answers are also the bodies of the HTTP API.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    approval::Check,
    memory, overview,
    protocol::Workflow,
    research::{Choices, Research},
    schedule,
    verdict::{Judgement, Receipt},
};
use crate::{
    failure::{Failure, Kind},
    money::Money,
    name::Name,
    text,
};

/// The largest HTTP request body, and so the largest message.
pub const MAX_BODY_BYTES: usize = 4 << 20;

/// The `client` of a message from a Telegram group.
pub const GROUP_CLIENT: &str = "group";

#[derive(Debug, Serialize, Deserialize)]
pub struct Request {
    /// The authenticated person. A request reaches no row of anyone else.
    pub owner: String,
    pub action: Action,
}

/// A `session` is given by id or by name.
#[derive(Debug, Serialize, Deserialize)]
pub enum Action {
    /// Ends with a [`Turn`]. Sending it again joins the same turn.
    Submit {
        message: Box<Submission>,
        wait: Wait,
    },
    /// Ends with a [`Turn`].
    Follow {
        event: String,
        wait: Wait,
    },
    /// Ends with a [`Turn`].
    Cancel {
        event: String,
    },
    /// Ends with a [`Trace`]. Without an event, of the newest.
    Trace {
        event: Option<String>,
    },
    /// Its content follows the one update. Ends with its name.
    File {
        id: String,
    },
    /// Ends with text in the OpenMetrics format.
    Metrics,
    /// Ends with a [`SessionList`].
    ListSessions {
        page: Page,
    },
    /// Ends with a [`Session`].
    ChangeSession {
        session: String,
        change: SessionChange,
    },
    /// Ends with nothing.
    DeleteSession {
        session: String,
    },
    /// Ends with a [`Transcript`].
    Transcript {
        session: String,
        page: Page,
    },
    /// Its content follows as a raw frame. Ends with a [`HandedFile`](super::verdict::HandedFile).
    Attach {
        name: String,
    },
    /// Ends with the slugs of those that the person can work in.
    Projects,
    /// Ends with those of the events that are stored, and so have not been erased.
    Stored {
        events: Vec<String>,
    },
    /// Ends with everyone's [`schedule::Notices`], once there are any. Without `after`, at once and with none.
    Notices {
        after: Option<i64>,
    },
    Memory(memory::Request),
    Overview(overview::Request),
    Schedule(schedule::Request),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Wait {
    No,
    /// Until the turn ends or parks.
    ForEnd,
    /// The same, with an [`Update`] for all that happens.
    WithUpdates,
    /// With updates, and on through every wait for approval.
    ThroughApprovals,
}

impl Wait {
    pub fn streams(self) -> bool {
        matches!(self, Self::WithUpdates | Self::ThroughApprovals)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Connector {
    #[default]
    Tui,
    WebApi,
    Telegram,
    Schedule,
}

impl Connector {
    pub fn name(self) -> &'static str {
        match self {
            Self::Tui => "tui",
            Self::WebApi => "web-api",
            Self::Telegram => "telegram",
            Self::Schedule => "schedule",
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Submission {
    /// Chosen by the gateway, so that it can repeat a submission whose fate it does not know.
    pub event: String,
    pub connector: Connector,
    /// The name of the caller's token, if it used one.
    pub client: Option<String>,
    pub labels: Labels,
    pub idempotency_key: Option<String>,
    pub target: Target,
    pub text: String,
    /// The ids of what was attached for it.
    pub files: Vec<String>,
    /// In place of the default.
    pub card: Option<Name>,
}

/// What a caller says of a message. Each can only bring in more protocols, or take trust away.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Labels {
    pub project: Option<Name>,
    pub workflow: Option<Workflow>,
    pub task: Option<Name>,
    pub untrusted: bool,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SessionChange {
    pub name: Option<SessionName>,
    /// `false` clears the mark of a session that has read a third party's text.
    pub untrusted: Option<bool>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Target {
    NewSession,
    /// A new session, in which the message goes straight to the Researcher.
    Run(Choices),
    Session(String),
    /// This session is to be summarized. The message is for its transcript alone.
    Compaction(String),
    /// The session of this name, started if there is none.
    Named(SessionName),
    /// A conversation that the caller keeps and sends whole each time, as OpenAI's clients do.
    Thread {
        instructions: String,
        earlier: Vec<Said>,
    },
}

/// One earlier turn of a [`Target::Thread`].
#[derive(Debug, Serialize, Deserialize)]
pub struct Said {
    pub message: String,
    pub reply: String,
}

/// Never looks like an id, so that either can stand for a session.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(try_from = "String")]
pub struct SessionName(String);

impl SessionName {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for SessionName {
    type Error = Failure;

    fn try_from(name: String) -> Result<Self, Failure> {
        let plain = !name.chars().any(|c| c.is_control() || text::steers_terminal(c));
        let visible = name.trim() == name && !name.trim_matches('.').is_empty();
        if !plain || !visible || name.chars().count() > 100 || uuid::Uuid::try_parse(&name).is_ok() {
            return Err(Kind::Invalid.because(
                "a session's name has 1 to 100 characters, no control character, no space at either end, \
                 and is neither an id nor only dots",
            ));
        }
        Ok(Self(name))
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, utoipa::IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Page {
    /// The `next` of the page before. Without it, the newest page.
    pub before: Option<i64>,
    /// From 1 to 1,000; 200 by default.
    pub limit: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub enum Status {
    /// Stored, and not yet ended.
    Running,
    /// Parked until its owner answers. Other turns of its session go on.
    AwaitingApproval,
    Completed,
    /// Stopped by a protocol, a limit, a budget or the provider's filter.
    Blocked,
    /// The critic or the owner did not let its reply through.
    Rejected,
    Cancelled,
    Error,
}

impl Status {
    pub fn name(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::AwaitingApproval => "awaitingApproval",
            Self::Completed => "completed",
            Self::Blocked => "blocked",
            Self::Rejected => "rejected",
            Self::Cancelled => "cancelled",
            Self::Error => "error",
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Usage {
    /// Includes the cached tokens.
    pub input_tokens: u32,
    pub cached_tokens: u32,
    pub output_tokens: u32,
    /// In dollars. 0 for a card with no price.
    #[schema(value_type = f64)]
    pub cost: Money,
}

impl std::fmt::Display for Usage {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} in", text::count(self.input_tokens as usize, "token"))?;
        if self.cached_tokens > 0 {
            write!(f, " ({} cached)", self.cached_tokens)?;
        }
        write!(f, " and {} out", self.output_tokens)?;
        if self.cost.0 > 0 { write!(f, ", {}", self.cost) } else { Ok(()) }
    }
}

impl std::iter::Sum for Usage {
    fn sum<I: Iterator<Item = Self>>(usages: I) -> Self {
        usages.fold(Self::default(), |sum, usage| Self {
            input_tokens: sum.input_tokens.saturating_add(usage.input_tokens),
            cached_tokens: sum.cached_tokens.saturating_add(usage.cached_tokens),
            output_tokens: sum.output_tokens.saturating_add(usage.output_tokens),
            cost: Money(sum.cost.0.saturating_add(usage.cost.0)),
        })
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Turn {
    pub event_id: String,
    pub session_id: String,
    pub status: Status,
    /// The reply if the turn completed; otherwise why it did not.
    pub text: String,
    /// The reply stops at the model's output limit.
    pub truncated: bool,
    pub usage: Usage,
    /// The request that it waits for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub approval_id: Option<String>,
    /// What workers did during it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tasks: Vec<Task>,
    /// What the Researcher found during it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub research: Vec<Research>,
    /// Once it has ended.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub receipt: Option<Receipt>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Trace {
    pub event_id: String,
    pub session_id: String,
    #[schema(value_type = String, format = DateTime)]
    pub received_at: Timestamp,
    pub status: Status,
    /// From its arrival to its last step.
    pub millis: f64,
    pub usage: Usage,
    pub steps: Vec<Span>,
}

/// One step of a turn.
#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Span {
    /// `protocols`, `model`, `compaction`, `tool`, `session`, `check`, `verdict`, `approval` or `note`.
    pub kind: String,
    pub title: String,
    /// After the turn's arrival.
    pub start_millis: f64,
    pub millis: f64,
    pub failed: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub usage: Option<Usage>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub judgement: Option<Judgement>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schema(no_recursion)]
    pub steps: Vec<Span>,
}

/// The result of a coding task. Only `summary`, `plan` and `profiles` are a model's words.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Task {
    pub status: TaskStatus,
    /// It has checks, and the sandbox broker saw each pass on exactly its files.
    pub verified: bool,
    /// The status and the checks in words. The turn's text ends with it.
    pub outcome: String,
    pub summary: String,
    pub plan: Vec<String>,
    pub profiles: Vec<ProfileResult>,
    pub evidence: Vec<Check>,
    /// From the workspace, so under `repos/<slug>` or `projects/<slug>`.
    pub files: Vec<String>,
    pub usage: Usage,
}

impl Task {
    /// For a result that no rule has seen, or that one refused.
    pub fn without_words(self) -> Self {
        Self { summary: String::new(), plan: Vec::new(), profiles: Vec::new(), ..self }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub enum TaskStatus {
    Landed,
    /// It was pushed, or something was written on GitHub.
    Published,
    /// It answered a question, or found nothing to change.
    Unchanged,
    /// Its landing was denied, expired or was refused.
    NotLanded,
    /// The review or the critic did not accept it.
    Rejected,
    Failed,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ProfileResult {
    pub profile: String,
    /// What it submitted.
    #[schema(value_type = Object)]
    pub result: serde_json::Value,
}

/// What a running turn has just done.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "type", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Update {
    /// The message is on disk.
    Accepted {
        event_id: String,
        session_id: String,
    },
    Text {
        text: String,
    },
    Reasoning {
        text: String,
    },
    /// The text and reasoning since the last `tool` update are void: the model starts that part again.
    Reset {
        reason: String,
    },
    Tool {
        name: String,
    },
    Compacting,
    /// From a worker. `stage` is `handoff`, `plan`, `checklist`, `tool`, `check`, `review`, `critic` or `outcome`.
    Progress {
        stage: String,
        text: String,
    },
    /// The turn has parked, or a command of its waits to download.
    Approval {
        approval_id: String,
    },
    /// That request has its answer.
    Resumed,
}

impl Update {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Accepted { .. } => "accepted",
            Self::Text { .. } => "text",
            Self::Reasoning { .. } => "reasoning",
            Self::Reset { .. } => "reset",
            Self::Tool { .. } => "tool",
            Self::Compacting => "compacting",
            Self::Approval { .. } => "approval",
            Self::Progress { .. } => "progress",
            Self::Resumed => "resumed",
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Session {
    pub session_id: String,
    pub name: Option<String>,
    /// The start of its first message.
    pub title: String,
    /// It has read a third party's text.
    pub untrusted: bool,
    #[schema(value_type = String, format = DateTime)]
    pub updated_at: Timestamp,
    /// Of all its turns that have ended, in dollars.
    #[schema(value_type = f64)]
    pub cost: Money,
}

impl Session {
    pub fn label(&self) -> &str {
        self.name.as_deref().unwrap_or(&self.title)
    }
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct SessionList {
    /// The most recently used first.
    pub sessions: Vec<Session>,
    pub next: Option<i64>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Transcript {
    #[serde(flatten)]
    pub session: Session,
    /// In the order they happened. The next page holds earlier ones.
    pub turns: Vec<TranscriptTurn>,
    pub next: Option<i64>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct TranscriptTurn {
    pub event_id: String,
    #[schema(value_type = String, format = DateTime)]
    pub received_at: Timestamp,
    pub connector: String,
    pub project_id: Option<String>,
    /// The card that its message named.
    pub model: Option<String>,
    pub message: String,
    /// The ids of the protocols that governed it.
    pub protocols: Vec<String>,
    pub tool_calls: Vec<TranscriptCall>,
    /// What was shown of a reply before the turn was stopped.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub unfinished: String,
    pub status: Status,
    /// The reply if the turn completed; otherwise why it did not.
    pub text: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub receipt: Option<Receipt>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct TranscriptCall {
    /// What the model said before making the call.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub remark: String,
    pub name: String,
    /// As the model wrote them, so not always JSON.
    pub arguments: String,
    /// Absent while the call runs, or if the turn ended first.
    pub result: Option<String>,
    pub failed: bool,
}
