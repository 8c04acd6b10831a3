//! The one agent loop.

use std::sync::Arc;

use super::{
    Orchestrator,
    context::{self, Budget, Fit},
    event::Event,
    gate::Gate,
    history::History,
    journal::{self, Journal, Outcome, Step},
    models::Model,
    plan::{self, Next},
    profile::{self, Profile},
    protocols::Bundle,
    tools::remember,
    turns::Live,
};
use crate::{
    bus::{
        chat::Update,
        model::{Completion, Message, Stop},
    },
    failure::{Kind, Result},
    text,
};

/// What all the sessions of one turn run under.
#[derive(Clone, Copy)]
pub struct Scope<'a> {
    pub orchestrator: &'a Orchestrator,
    pub live: &'a Live,
    pub bundle: &'a Bundle,
}

impl Scope<'_> {
    /// One lane of the turn's journal, as far as it has got.
    pub async fn journal(self, lane: i64) -> Result<Journal> {
        let (store, event) = (self.orchestrator.store.clone(), self.live.event.clone());
        let seq = event.seq;
        let stored = store.run(move |db| journal::read_lane(db, seq, lane)).await?;
        Ok(Journal::new(store, event, lane, stored))
    }
}

/// Loads the protocols, and runs the turn under them.
///
/// `past` is filled with the session's history before this turn, for the caller to keep.
pub async fn turn(
    orchestrator: &Orchestrator,
    live: &Live,
    journal: &mut Journal,
    past: &mut Option<History>,
) -> Result<Option<Outcome>> {
    let (bundle, history) = load(orchestrator, live.event.clone()).await?;
    journal.note(Step::Protocols(bundle.ids()));
    let scope = Scope { orchestrator, live, bundle: &bundle };
    run(scope, &profile::ORCHESTRATOR, &live.event.message, past.insert(history), journal).await
}

/// Runs a session from wherever its journal stands to its outcome, or to None if it parks. It may be dropped at any
/// await.
pub async fn run(
    scope: Scope<'_>,
    profile: &'static Profile,
    message: &str,
    past: &History,
    journal: &mut Journal,
) -> Result<Option<Outcome>> {
    let house_rules =
        if profile.speaks { profile::house_rules(&scope.orchestrator.instructions_file)? } else { String::new() };
    let (model, compactor) = (Model::new(scope, profile, &house_rules)?, Model::new(scope, &profile::COMPACTION, "")?);
    let gate = Gate {
        scope,
        tools: if model.takes_tools { profile.tools(&scope.live.event) } else { Vec::new() },
        speaks: profile.speaks,
    };
    let max_steps = scope.bundle.step_limit(profile.max_steps);
    loop {
        match plan::next(journal.steps(), max_steps, !profile.speaks) {
            Next::AskModel => ask(&model, &compactor, message, past, scope.live, journal).await?,
            Next::Call { call, effect } => gate.pass(&call, effect, journal).await?,
            Next::Nudge => journal.note(Step::Nudged),
            Next::Park => return Ok(None),
            Next::End(outcome) => return Ok(Some(outcome)),
        }
    }
}

async fn load(orchestrator: &Orchestrator, event: Arc<Event>) -> Result<(Bundle, History)> {
    let remembered = orchestrator.recent.take(&event.session);
    let loaded = orchestrator.store.run(move |db| {
        let bundle = Bundle::load(db, &event)?;
        let mut previous = db.prepare_cached("SELECT max(seq) FROM events WHERE session = ? AND seq < ?")?;
        let history =
            match (previous.query_row((&event.session, event.seq), |row| row.get::<_, Option<i64>>(0))?, remembered) {
                (None, _) => History::default(),
                (Some(previous), Some((last, history))) if previous == last => history,
                _ => History::load(db, &event)?,
            };
        Ok((bundle, history))
    });
    loaded.await
}

/// One model call: for the next reply if the history fits, and otherwise for a summary.
async fn ask(
    model: &Model<'_>,
    compactor: &Model<'_>,
    message: &str,
    past: &History,
    live: &Live,
    journal: &mut Journal,
) -> Result<()> {
    // What the model had kept when its history was last summarized. Until the next time, the prefix stays the same.
    let summarized = journal.steps().iter().rposition(|step| matches!(**step, Step::Compacted { .. })).unwrap_or(0);
    let (seq, message) = (&live.event.seq, &format!("{message}{}", remember::recall(&journal.steps()[..summarized])));
    let refused = journal
        .steps()
        .iter()
        .filter_map(|step| if let Step::Overflowed { bytes } = **step { Some(bytes) } else { None });
    let budget =
        Budget { messages: model.room, compaction: compactor.room.saturating_sub(128), refused: refused.min() };
    let history = past.clone().with_turn(*seq, message, journal.steps(), None);
    let (step, bytes) = match context::fit(&history, *seq, message, budget)? {
        Fit::Send { messages, bytes } => (model.ask(messages, live).await.map(Step::Replied), bytes),
        Fit::Compact { text, through, max_summary, bytes } => {
            live.show(Update::Compacting);
            let request = format!("{text}Write the notes now, in at most {} words.", (max_summary / 8).clamp(10, 2000));
            let completion = compactor.ask(vec![Arc::new(Message::User(request))], live).await;
            let step = completion.and_then(|completion| {
                Ok(Step::Compacted { summary: summary(&completion, max_summary)?, through, usage: completion.usage })
            });
            (step.map_err(|failure| failure.during("cannot compact the conversation")), bytes.min(text.len()))
        }
    };
    match step {
        // The next step, a call or the end, syncs it.
        Ok(step @ Step::Replied(_)) => journal.note(step),
        Ok(step) => journal.commit(step).await?,
        Err(failure) if failure.kind == Kind::TooLarge => journal.note(Step::Overflowed { bytes }),
        Err(failure) => return Err(failure),
    }
    Ok(())
}

fn summary(completion: &Completion, max_bytes: usize) -> Result<String> {
    let summary = completion.reply.text();
    if completion.stop == Stop::Filtered || summary.trim().is_empty() {
        return Err(Kind::Failed.because(format_args!("card `{}` wrote no summary", completion.card)));
    }
    Ok(text::head(summary.trim(), max_bytes).into())
}
