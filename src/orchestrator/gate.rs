//! The one gate between a model's call and anything being done.

use super::{
    Orchestrator,
    event::Event,
    journal::{Journal, Step},
    protocols::Bundle,
    tools::{Action, Tool},
    turns::Live,
};
use crate::{
    bus::{
        chat::Update,
        model::{Call, ToolResult},
    },
    failure::Result,
    store::Store,
    text,
};

pub struct Gate<'a> {
    pub orchestrator: &'a Orchestrator,
    /// The tools attached to the running profile.
    pub tools: &'static [&'static Tool],
    pub bundle: &'a Bundle,
    pub live: &'a Live,
}

/// Leave to perform one call. Only the gate makes one, and it is all that a tool knows of the world.
pub struct Permit<'a> {
    store: &'a Store,
    event: &'a Event,
}

impl Permit<'_> {
    pub fn store(&self) -> &Store {
        self.store
    }

    /// Whom the call acts for. No argument of the model's can change it.
    pub fn event(&self) -> &Event {
        self.event
    }
}

impl Gate<'_> {
    /// Journals a result for `call`. A refusal is a result too: the model reads it and may try something else.
    pub async fn pass(&self, call: &Call, effect: Option<String>, journal: &mut Journal) -> Result<()> {
        self.live.show(Update::Tool { name: text::one_line(&call.name, 64) });
        let outcome = match self.check(call) {
            Ok(action) => {
                if effect.is_none() {
                    let effect = format!("{}.{}", self.live.event.id, journal.steps().len());
                    journal.commit(Step::Calling { effect }).await?;
                }
                let permit = Permit { store: &self.orchestrator.store, event: &self.live.event };
                action.perform(permit).await.map_err(|failure| failure.message)
            }
            Err(refusal) => Err(format!("not run: {refusal}")),
        };
        let failed = outcome.is_err();
        let content = outcome.unwrap_or_else(|error| format!("Error: {error}"));
        journal.commit(Step::Result(ToolResult { content, failed })).await
    }

    fn check(&self, call: &Call) -> Result<Box<dyn Action>, String> {
        let Some(tool) = self.tools.iter().find(|tool| tool.name == call.name) else {
            let allowed = self.tools.iter().map(|tool| tool.name).filter(|name| self.bundle.denies(name).is_none());
            let allowed: Vec<_> = allowed.collect();
            return Err(format!(
                "you have no tool {:?}. Your tools: [{}]",
                text::head(&call.name, 64),
                allowed.join(", ")
            ));
        };
        if call.cut_off {
            return Err("the arguments were cut off by the output limit. Make the call again, shorter".into());
        }
        let action = tool.parse(&call.arguments)?;
        match self.bundle.denies(tool.name) {
            Some(protocol) => Err(format!("the protocol `{protocol}` forbids this tool")),
            None => Ok(action),
        }
    }
}
