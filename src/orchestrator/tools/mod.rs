//! The built-in tools. A tool is the type of its arguments: that gives its schema, its checks and its action.

mod land_draft;
mod read_more;
mod search_conversations;

use std::sync::{Arc, OnceLock};

use futures_util::future::BoxFuture;
use schemars::{JsonSchema, generate::SchemaSettings, transform::RecursiveTransform};
use serde::de::DeserializeOwned;
use serde_json::Value;

pub use self::read_more::Handle;
use super::gate::Permit;
use crate::{bus::model::ToolSpec, failure::Result, text};

pub static SEARCH_CONVERSATIONS: Tool = Tool::of::<search_conversations::Search>("search_conversations");
pub static READ_MORE: Tool = Tool::of::<read_more::ReadMore>("read_more");
pub static LAND_DRAFT: Tool = Tool::of::<land_draft::LandDraft>("land_draft");

pub static ALL: &[&Tool] = &[&SEARCH_CONVERSATIONS, &READ_MORE, &LAND_DRAFT];

/// A call whose arguments are valid.
pub trait Action: Send {
    fn perform(self: Box<Self>, permit: Permit<'_>) -> BoxFuture<'_, Result<Performed>>;
}

pub enum Performed {
    Done(String),
    /// It waits for its owner, and is to be performed again, under the same effect id, once they have answered.
    Parked {
        approval: String,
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
