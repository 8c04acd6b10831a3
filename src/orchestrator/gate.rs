//! The one gate between a model's call and anything being done.

use serde::de::DeserializeOwned;

use super::{
    Orchestrator,
    event::Event,
    journal::{Journal, Step},
    protocols::Bundle,
    tools::{Action, Performed, Tool},
    turns::Live,
};
use crate::{
    bus::{
        chat::Update,
        model::{Call, ToolResult},
        sandbox,
    },
    failure::{Kind, Result},
    store::Store,
    text,
};

pub struct Gate<'a> {
    pub orchestrator: &'a Orchestrator,
    /// The tools attached to the running profile.
    pub tools: Vec<&'static Tool>,
    pub bundle: &'a Bundle,
    pub live: &'a Live,
}

/// Leave to perform one call. Only the gate makes one, and it is all that a tool knows of the world.
pub struct Permit<'a> {
    orchestrator: &'a Orchestrator,
    event: &'a Event,
    effect: String,
}

impl Permit<'_> {
    pub fn store(&self) -> &Store {
        &self.orchestrator.store
    }

    /// Has the sandbox broker perform this call's one effect, for the event's owner.
    pub async fn sandbox<T: DeserializeOwned>(&self, action: impl FnOnce(String) -> sandbox::Action) -> Result<T> {
        self.orchestrator.effects.request(self.event, action(self.effect.clone())).await
    }

    /// Whom the call acts for. No argument of the model's can change it.
    pub fn event(&self) -> &Event {
        self.event
    }
}

impl Gate<'_> {
    /// Journals a result for `call`, or that it is parked. A refusal is a result too: the model reads it and may try something else.
    pub async fn pass(&self, call: &Call, effect: Option<String>, journal: &mut Journal) -> Result<()> {
        if effect.is_none() {
            self.live.show(Update::Tool { name: text::one_line(&call.name, 64) });
        }
        let Self { orchestrator, live: Live { event, .. }, .. } = self;
        let outcome = match self.check(call) {
            Ok(action) => {
                let id = effect.clone().unwrap_or_else(|| format!("{}.{}", event.id, journal.steps().len()));
                if effect.is_none() {
                    journal.commit(Step::Calling { effect: id.clone() }).await?;
                }
                match action.perform(Permit { orchestrator, event, effect: id.clone() }).await {
                    Ok(Performed::Parked { approval }) => return journal.commit(Step::Parked { approval }).await,
                    Ok(Performed::Done(content)) => Ok(content),
                    Err(failure) => {
                        if failure.kind == Kind::Unavailable {
                            orchestrator.effects.abandon(event, id);
                        }
                        Err(failure.message)
                    }
                }
            }
            Err(refusal) => {
                // It was let through before, and the protocols have changed since.
                effect.into_iter().for_each(|effect| orchestrator.effects.abandon(event, effect));
                Err(format!("not run: {refusal}"))
            }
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
