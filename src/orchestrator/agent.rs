//! The one agent loop.

use std::sync::Arc;

use super::{
    Orchestrator,
    context::{self, Budget, Fit},
    event::Event,
    gate::Gate,
    history::History,
    journal::{Journal, Outcome, Step},
    models::Model,
    plan::{self, Next},
    profile::{self, Profile},
    protocols::Bundle,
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

/// Runs a turn from wherever its journal stands to its outcome, or to None if it parks. It may be dropped at any await.
///
/// `past` is filled with the session's history before this turn, for the caller to keep.
pub async fn run(
    orchestrator: &Orchestrator,
    profile: &'static Profile,
    live: &Live,
    journal: &mut Journal,
    past: &mut Option<History>,
) -> Result<Option<Outcome>> {
    let event = &live.event;
    let (bundle, history) = load(orchestrator, event.clone()).await?;
    let past = past.insert(history);
    journal.note(Step::Protocols(bundle.ids()));
    let house_rules = profile::house_rules(&orchestrator.instructions_file)?;
    let model = Model::new(orchestrator, profile, event, &bundle, &house_rules)?;
    let compactor = Model::new(orchestrator, &profile::COMPACTION, event, &bundle, &house_rules)?;
    let tools = if model.takes_tools { profile.tools(event) } else { Vec::new() };
    let gate = Gate { orchestrator, tools, bundle: &bundle, live };
    let max_steps = bundle.step_limit(profile.max_steps);
    loop {
        match plan::next(journal.steps(), max_steps) {
            Next::AskModel => ask(&model, &compactor, past, live, journal).await?,
            Next::Call { call, effect } => gate.pass(&call, effect, journal).await?,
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
    past: &History,
    live: &Live,
    journal: &mut Journal,
) -> Result<()> {
    let Event { seq, message, .. } = &*live.event;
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
