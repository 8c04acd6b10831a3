//! The built-in tools. A tool is the type of its arguments: that gives its schema, its checks and its action.

mod delegate;
mod files;
mod land_draft;
mod read_more;
pub mod remember;
mod search_conversations;
pub mod shell;
pub mod submit;

use std::sync::{Arc, OnceLock};

use futures_util::future::BoxFuture;
use schemars::{JsonSchema, generate::SchemaSettings, transform::RecursiveTransform};
use serde::de::DeserializeOwned;
use serde_json::Value;

pub use self::{delegate::Worker, read_more::Handle};
use super::{gate::Permit, journal::Step};
use crate::{
    bus::{model::ToolSpec, work},
    failure::Result,
    text,
};

pub static SEARCH_CONVERSATIONS: Tool = Tool::of::<search_conversations::Search>("search_conversations");
pub static READ_MORE: Tool = Tool::of::<read_more::ReadMore>("read_more");
pub static LAND_DRAFT: Tool = Tool::of::<land_draft::LandDraft>("land_draft");
pub static DELEGATE: Tool = Tool::of::<delegate::Delegate>("delegate");
pub static LIST_FILES: Tool = Tool::of::<work::List>("list_files");
pub static READ_FILE: Tool = Tool::of::<work::Read>("read_file");
pub static SEARCH: Tool = Tool::of::<work::Search>("search");
pub static SYMBOLS: Tool = Tool::of::<work::Symbols>("symbols");
pub static GIT: Tool = Tool::of::<work::GitQuery>("git");
pub static WRITE_FILE: Tool = Tool::of::<work::Write>("write_file");
pub static EDIT_FILE: Tool = Tool::of::<work::Edit>("edit_file");
pub static EDIT_FILES: Tool = Tool::of::<files::Edits>("edit_files");
pub static SHELL: Tool = Tool::of::<shell::Shell>("shell");
pub static REMEMBER: Tool = Tool::of::<remember::Remember>("remember");

/// Those that a protocol can name.
pub static ALL: &[&Tool] = &[
    &SEARCH_CONVERSATIONS,
    &READ_MORE,
    &LAND_DRAFT,
    &DELEGATE,
    &LIST_FILES,
    &READ_FILE,
    &SEARCH,
    &SYMBOLS,
    &GIT,
    &WRITE_FILE,
    &EDIT_FILE,
    &EDIT_FILES,
    &SHELL,
    &REMEMBER,
];

pub const SUBMIT: &str = "submit";
pub static SUBMIT_TRIAGE: Tool = Tool::of::<submit::Triage>(SUBMIT);
pub static SUBMIT_REPORT: Tool = Tool::of::<submit::Report>(SUBMIT);
pub static SUBMIT_DIAGNOSIS: Tool = Tool::of::<submit::Diagnosis>(SUBMIT);
pub static SUBMIT_REVIEW: Tool = Tool::of::<submit::Review>(SUBMIT);
pub static SUBMIT_PUBLICATION: Tool = Tool::of::<submit::Publication>(SUBMIT);

/// Whether a tool's results can be long, and matter most at their ends.
pub fn is_log(name: &str) -> bool {
    name == SHELL.name || name == GIT.name
}

/// A call whose arguments are valid.
pub trait Action: Send {
    /// What it acts on, for the person who watches.
    fn subject(&self) -> String {
        String::new()
    }

    /// The worker that it hands a task to.
    fn worker(&self) -> Option<Worker> {
        None
    }

    fn perform(self: Box<Self>, permit: Permit<'_>) -> BoxFuture<'_, Result<Performed>>;
}

pub enum Performed {
    Done(String),
    /// With a step that is journalled together with the result.
    Recorded(Box<Step>, String),
    /// It waits for its owner, and is to be performed again, under the same effect id, once they have answered.
    Parked {
        approval: String,
        effect: String,
    },
}

type InvalidArguments = serde_path_to_error::Error<serde_json::Error>;

pub struct Tool {
    pub name: &'static str,
    schema: fn() -> Value,
    action: fn(Value) -> Result<Box<dyn Action>, InvalidArguments>,
    spec: OnceLock<(Arc<ToolSpec>, usize)>,
}

impl Tool {
    /// The doc comments of `A` are what the model reads.
    const fn of<A: Action + DeserializeOwned + JsonSchema + 'static>(name: &'static str) -> Self {
        Self {
            name,
            schema: schema::<A>,
            action: |arguments| Ok(Box::new(serde_path_to_error::deserialize::<_, A>(arguments)?)),
            spec: OnceLock::new(),
        }
    }

    /// What the model is told of this tool, and how many bytes of its context that takes.
    pub fn spec(&self) -> (Arc<ToolSpec>, usize) {
        let make = || {
            let mut parameters = (self.schema)();
            // Some providers refuse an object without it.
            parameters.as_object_mut().map(|fields| fields.entry("properties").or_insert(serde_json::json!({})));
            let bytes = self.name.len() + parameters.to_string().len();
            let description = parameters.as_object_mut().and_then(|fields| fields.shift_remove("description"));
            let description = description.as_ref().and_then(Value::as_str).unwrap_or_default().replace('\n', " ");
            (Arc::new(ToolSpec { name: self.name.into(), description, parameters }), bytes)
        };
        self.spec.get_or_init(make).clone()
    }

    pub fn parse(&self, arguments: &str) -> Result<Box<dyn Action>, String> {
        let object = serde_json::from_str(arguments)
            .map_err(|error| format!("the arguments are not a valid JSON object: {error}"))?;
        (self.action)(Value::Object(object))
            .map_err(|error| format!("invalid arguments: {}", text::one_line(&error.to_string(), 400)))
    }
}

/// A schema in the subset that every provider takes.
fn schema<A: JsonSchema>() -> Value {
    let trim = RecursiveTransform(|schema: &mut schemars::Schema| {
        for key in ["title", "format", "default"] {
            schema.remove(key);
        }
    });
    let mut settings = SchemaSettings::draft07().with_transform(trim);
    (settings.meta_schema, settings.inline_subschemas) = (None, true);
    settings.into_generator().into_root_schema_for::<A>().to_value()
}
