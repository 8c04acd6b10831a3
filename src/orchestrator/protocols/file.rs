//! A protocol as a person writes it.

use std::num::NonZeroU32;

use serde::{Deserialize, Deserializer, Serialize, de::Error};
use toml::Spanned;

use crate::{
    bus::chat::Connector,
    config::document::{Document, some_any_case},
    failure::Result,
    name::Name,
    orchestrator::{
        event::MessageKind,
        tools::{self, Worker},
    },
};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Protocol {
    pub id: Spanned<Name>,
    pub name: String,
    #[serde(default)]
    pub priority: i32,
    #[serde(default)]
    pub rules: Vec<String>,
    #[serde(default)]
    pub applies_to: Selectors,
    #[serde(default)]
    pub enforce: Vec<Clause>,
}

/// An absent field matches anything.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Selectors {
    #[serde(deserialize_with = "some_any_case")]
    pub connector: Option<Connector>,
    #[serde(deserialize_with = "some_any_case")]
    pub kind: Option<MessageKind>,
    pub user: Option<Name>,
    pub client: Option<Name>,
    pub project: Option<Name>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase", deny_unknown_fields)]
pub enum Clause {
    #[serde(deserialize_with = "something_denied")]
    Deny(Denied),
    Limit {
        steps: NonZeroU32,
    },
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Denied {
    #[serde(default, deserialize_with = "known_tool", skip_serializing_if = "Option::is_none")]
    pub tool: Option<String>,
    #[serde(default, deserialize_with = "some_any_case", skip_serializing_if = "Option::is_none")]
    pub worker: Option<Worker>,
}

fn something_denied<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Denied, D::Error> {
    let denied =
        Some(Denied::deserialize(deserializer)?).filter(|denied| denied.tool.is_some() || denied.worker.is_some());
    denied.ok_or_else(|| D::Error::custom("name a `tool` or a `worker`"))
}

/// A clause about a misspelt tool would deny nothing.
fn known_tool<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    let name = String::deserialize(deserializer)?.to_lowercase();
    if tools::ALL.iter().any(|tool| tool.name == name) {
        return Ok(Some(name));
    }
    let known: Vec<_> = tools::ALL.iter().map(|tool| tool.name).collect();
    Err(D::Error::custom(format_args!("there is no tool `{name}`; the tools are: {}", known.join(", "))))
}

impl Protocol {
    pub fn parse(document: &Document) -> Result<Self> {
        let protocol: Self = document.parse()?;
        if protocol.rules.is_empty() && protocol.enforce.is_empty() {
            return Err(document.mistake(
                protocol.id.span(),
                "rules",
                "a protocol needs `rules` or an [[enforce]] clause",
            ));
        }
        Ok(protocol)
    }

    pub fn is_base(&self) -> bool {
        self.id.get_ref().to_lowercase().starts_with("base.")
    }
}
