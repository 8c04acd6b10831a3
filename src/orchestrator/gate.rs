//! The one gate between a model's call and anything being done.

use serde::de::DeserializeOwned;

use super::{
    agent::Scope,
    event::Event,
    journal::{self, Journal, Step},
    tools::{Action, Performed, Tool},
};
use crate::{
    bus::{
        chat::Update,
        model::{Call, ToolResult},
        work::Work,
    },
    failure::{Kind, Result},
    log,
    store::Store,
    text,
};

pub struct Gate<'a> {
    pub scope: Scope<'a>,
    /// The tools attached to the running profile.
    pub tools: Vec<&'static Tool>,
    /// Whether that is the profile which answers the person.
    pub speaks: bool,
}

/// Leave to perform one call. Only the gate makes one, and it is all that a tool knows of the world.
pub struct Permit<'a> {
    scope: Scope<'a>,
    effect: String,
    /// Where in the journal the call was let through.
    pub lane: i64,
    pub place: usize,
    /// An earlier call of the same reply has failed.
    pub follows_a_failure: bool,
}

impl<'a> Permit<'a> {
    pub fn store(&self) -> &Store {
        &self.scope.orchestrator.store
    }

    /// Whom the call acts for. No argument of the model's can change it.
    pub fn event(&self) -> &Event {
        &self.scope.live.event
    }

    /// The id of this call's effect, which is the same each time that it is performed.
    pub fn effect(&self) -> String {
        self.effect.clone()
    }

    /// Has the sandbox broker work in the draft of the event's session.
    pub async fn work<T: DeserializeOwned>(&self, work: Work) -> Result<T> {
        self.scope.orchestrator.effects.work(self.scope.live, work).await
    }

    /// For a worker, whose sessions run under the same protocols and pass this same gate.
    pub fn scope(&self) -> Scope<'a> {
        self.scope
    }
}

impl Gate<'_> {
    /// Journals a result for `call`, or that it is parked. A refusal is a result too: the model reads it and may try
    /// something else.
    pub async fn pass(&self, call: &Call, resumed: Option<String>, journal: &mut Journal) -> Result<()> {
        let (Scope { orchestrator, live, .. }, checked) = (self.scope, self.check(call));
        let name = text::one_line(&call.name, 64);
        match (&checked, self.speaks) {
            _ if resumed.is_some() => {}
            (_, true) => live.show(Update::Tool { name }),
            (Ok(action), false) => live.show(Update::Progress {
                stage: "tool".into(),
                text: text::one_line(&format!("{name} {}", action.subject()), 160),
            }),
            (Err(_), false) => {}
        }
        // A name that is no tool's is the model's own text, which stays out of the log.
        let tool = checked.is_ok().then_some(&*call.name);
        let outcome = match checked {
            Ok(action) => {
                let effect = resumed.clone().unwrap_or_else(|| journal.next_effect());
                if resumed.is_none() {
                    journal.commit(Step::Calling { effect: effect.clone() }).await?;
                }
                let place =
                    journal.steps().iter().rposition(|step| matches!(**step, Step::Calling { .. })).unwrap_or(0);
                let follows_a_failure = journal::rounds(journal.steps())
                    .last()
                    .is_some_and(|round| round.results.iter().any(|(_, result)| result.failed));
                match action
                    .perform(Permit {
                        scope: self.scope,
                        effect: effect.clone(),
                        lane: journal.lane,
                        place,
                        follows_a_failure,
                    })
                    .await
                {
                    Ok(Performed::Parked { approval, effect }) => {
                        return journal.commit(Step::Parked { approval, effect }).await;
                    }
                    Ok(Performed::Done(content)) => Ok(content),
                    Ok(Performed::Recorded(step, content)) => {
                        journal.note(*step);
                        Ok(content)
                    }
                    Err(failure) => {
                        if failure.kind == Kind::Unavailable {
                            orchestrator.effects.abandon(&live.event, effect);
                        }
                        Err(failure.message)
                    }
                }
            }
            Err(refusal) => {
                // It was let through before, and the protocols have changed since.
                resumed.into_iter().for_each(|effect| orchestrator.effects.abandon(&live.event, effect));
                Err(format!("not run: {refusal}"))
            }
        };
        let failed = outcome.is_err();
        if let Some(tool) = tool {
            tracing::info!(target: log::ROUTINE, message_id = log::TOOL_CALLED, sim_one_event = live.event.id, tool, failed, "called {tool}");
        }
        if let (Err(error), false) = (&outcome, self.speaks) {
            live.show(Update::Progress { stage: "tool".into(), text: text::one_line(error, 160) });
        }
        let content = outcome.unwrap_or_else(|error| format!("Error: {error}"));
        journal.commit(Step::Result(ToolResult { content, failed })).await
    }

    fn check(&self, call: &Call) -> Result<Box<dyn Action>, String> {
        let Some(tool) = self.tools.iter().find(|tool| tool.name == call.name) else {
            let allowed =
                self.tools.iter().map(|tool| tool.name).filter(|name| self.scope.bundle.denies(name).is_none());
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
        let bundle = self.scope.bundle;
        match (bundle.denies(tool.name), action.worker().and_then(|worker| bundle.denies_worker(worker))) {
            (Some(protocol), _) => Err(format!("the protocol `{protocol}` forbids this tool")),
            (_, Some(protocol)) => Err(format!("the protocol `{protocol}` forbids this worker")),
            (None, None) => Ok(action),
        }
    }
}
