//! The one gate between a model's call and anything being done.

use std::time::Duration;

use serde::de::DeserializeOwned;

use super::{
    coding, critic,
    event::Event,
    journal::{self, Journal, Step},
    scope::{Halt, Scope},
    tools::{self, Action, Performed, SUBMIT, Tool},
};
use crate::{
    bus::{
        chat::Update,
        model::{Call, ToolResult},
        protocol::{ActionFacts, Point, Yield},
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
    /// The time that it has had, before a wait or a restart.
    pub used: Duration,
    /// An earlier call of the same reply has failed.
    pub follows_a_failure: bool,
    /// The tools that have run before it in its session.
    pub called: Vec<String>,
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

    pub async fn work<T: DeserializeOwned>(&self, work: Work) -> Result<T> {
        self.scope.work(work).await
    }

    /// For the receipt.
    pub fn has_read(&self, source: String) {
        self.scope.live.note(Step::Read(source));
    }

    /// For a worker, whose sessions run under the same protocols and pass this same gate.
    pub fn scope(&self) -> Scope<'a> {
        self.scope
    }
}

/// A call that may be performed.
struct Cleared {
    action: Box<dyn Action>,
    facts: ActionFacts,
    is_approved: bool,
}

impl Gate<'_> {
    /// Journals a result for `call`. A refusal is a result too: the model reads it and may try something else.
    pub async fn pass(&self, call: &Call, resumed: Option<String>, journal: &mut Journal) -> Result<(), Halt> {
        let Scope { orchestrator, live, .. } = self.scope;
        let (place, follows_a_failure) =
            journal::rounds(journal.steps()).last().map_or_else(Default::default, |round| {
                (
                    format!("{}.{}", round.place, round.results.len()),
                    round.results.iter().any(|(_, result)| result.failed),
                )
            });
        let cleared = self.clear(call, &place, journal).await?;
        // A name that is no tool's is the model's own text, which stays out of the log and the stream.
        let (tool, is_refused) = (tools::name_of(call), cleared.is_err());
        match (&cleared, self.speaks) {
            _ if resumed.is_some() => {}
            (_, true) => live.show(Update::Tool { name: tool.into() }),
            (Ok(cleared), false) => self.show(&format!("{tool} {}", cleared.action.subject())),
            (Err(_), false) => {}
        }
        let outcome = match cleared {
            Ok(cleared) => {
                let effect = resumed.clone().unwrap_or_else(|| journal.next_effect());
                if resumed.is_none() {
                    journal.commit(Step::Calling { effect: effect.clone(), tool: cleared.facts.tool.clone() }).await?;
                }
                let begun =
                    journal.steps().iter().rposition(|step| matches!(**step, Step::Calling { .. })).unwrap_or(0);
                let used = journal.worked_since(begun);
                let permit = Permit {
                    scope: self.scope,
                    effect,
                    lane: journal.lane,
                    place: begun,
                    used,
                    follows_a_failure,
                    called: journal::called(journal.steps()),
                };
                self.perform(cleared, permit, &place, journal).await?
            }
            Err(refusal) => {
                // It was let through before, and the protocols have changed since.
                resumed.into_iter().for_each(|effect| orchestrator.effects.abandon(&live.event, effect));
                coding::salvage(&orchestrator.store, &live.event, journal, &refusal).await;
                Err(format!("not run: {refusal}"))
            }
        };
        let failed = outcome.is_err();
        orchestrator.metrics.tool_called(
            tool,
            if is_refused {
                "refused"
            } else if failed {
                "failed"
            } else {
                "done"
            },
        );
        if !is_refused {
            tracing::info!(target: log::ROUTINE, message_id = log::TOOL_CALLED, sim_one_event = live.event.id, tool, failed, "called {tool}");
        }
        if let (Err(error), false) = (&outcome, self.speaks) {
            self.show(error);
        }
        let content = outcome.unwrap_or_else(|error| format!("Error: {error}"));
        Ok(journal.commit(Step::Result(ToolResult { content, failed })).await?)
    }

    fn show(&self, progress: &str) {
        // The critic's findings may quote what it refuses.
        if self.tools.iter().any(|tool| tool.name != SUBMIT) {
            self.scope.live.show(Update::Progress { stage: "tool".into(), text: text::one_line(progress, 160) });
        }
    }

    /// Attached to this profile, arguments valid, protocols allow.
    async fn clear(&self, call: &Call, place: &str, journal: &mut Journal) -> Result<Result<Cleared, String>, Halt> {
        let (scope, bundle) = (self.scope, self.scope.bundle);
        let Some(tool) = self.tools.iter().find(|tool| tool.name == call.name) else {
            let allowed: Vec<_> =
                self.tools.iter().filter(|tool| tool.is_offered(scope)).map(|tool| tool.name).collect();
            return Ok(Err(format!(
                "you have no tool {:?}. Your tools: [{}]",
                text::head(&call.name, 64),
                allowed.join(", ")
            )));
        };
        if call.cut_off {
            return Ok(Err("the arguments were cut off by the output limit. Make the call again, shorter".into()));
        }
        let (action, mut facts) = match tool.parse(&call.arguments, scope.worker()) {
            Ok(parsed) => parsed,
            Err(problem) => return Ok(Err(problem)),
        };
        if let Some(workflow) = action.workflow().filter(|workflow| !bundle.workflows.contains(workflow)) {
            journal.note(Step::Entered(workflow));
            return Err(Halt::Reload);
        }
        // A session must be able to end, and what it submits is judged as a result.
        if tool.name == SUBMIT || (action.is_judged_as_a_result() && tool.is_offered(scope)) {
            return Ok(Ok(Cleared { action, facts, is_approved: false }));
        }
        facts.called = journal::called(journal.steps());
        let critique = critic::clear(scope, journal, place, &facts, None).await?;
        Ok(if critique.passes() {
            Ok(Cleared { action, facts, is_approved: critique.is_approved })
        } else {
            Err(critique.findings())
        })
    }

    async fn perform(
        &self,
        cleared: Cleared,
        permit: Permit<'_>,
        place: &str,
        journal: &mut Journal,
    ) -> Result<Result<String, String>, Halt> {
        let (scope, effect, Cleared { action, facts, is_approved }) = (self.scope, permit.effect(), cleared);
        let performed = action.perform(permit).await;
        scope.live.take_notes().into_iter().for_each(|step| journal.note(step));
        let mut outcome = match performed {
            Ok(Performed::Parked(wait)) => return Err(Halt::Parked(wait)),
            Ok(Performed::Done(content)) => Ok(content),
            Ok(Performed::Recorded(step, content)) => {
                journal.note(*step);
                Ok(content)
            }
            Err(failure) => {
                if failure.kind == Kind::Unavailable {
                    scope.orchestrator.effects.abandon(&scope.live.event, effect);
                }
                Err(failure.message)
            }
        };
        let mut output = ActionFacts { at: Some(Point::Result), kind: Yield::Output, ..facts };
        if scope.bundle.watches(&output) {
            // An error can quote a file too.
            output.text = outcome.clone().unwrap_or_else(|error| error);
            let critique = critic::clear(scope, journal, place, &output, None).await?;
            if !critique.passes() {
                outcome = Err(format!("it ran, and its result is withheld: {}", critique.judgement.reasons()));
            }
        }
        if is_approved {
            let fault = outcome.is_err().then(|| "it gave no result".into());
            critic::conclude(scope, journal, format!("the approved call of {}", output.tool), fault);
        }
        Ok(outcome)
    }
}
