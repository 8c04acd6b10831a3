//! The turn journal: the one record of what a turn has done, from which it resumes.

use std::sync::Arc;

use rusqlite::Connection;
use serde::{Deserialize, Serialize};

use super::{admission, event::Event, sessions};
use crate::{
    bus::{
        chat::{Status, Turn, Usage},
        model::{Completion, Stop, ToolResult},
    },
    failure::Result,
    store::{Json, Store},
};

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Step {
    /// The services restarted while the turn was running.
    Resumed,
    /// The ids of the protocols that govern the steps from here on.
    Protocols(Vec<String>),
    Replied(Completion),
    /// The gate let the next unanswered call through, under this effect id.
    Calling {
        effect: String,
    },
    /// That call waits for this request of the approval broker.
    Parked {
        approval: String,
    },
    /// The request has its answer, and the call is to be made again.
    Woken,
    /// The result of the next unanswered call.
    Result(ToolResult),
    /// The provider found a request with this many bytes of history too long.
    Overflowed {
        bytes: usize,
    },
    /// From here on, the model sees `summary` in place of everything up to `through`.
    Compacted {
        summary: String,
        through: Position,
        usage: Usage,
    },
}

/// A place in a session. An event's message is at step -1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Position {
    pub event: i64,
    pub step: i64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Outcome {
    pub status: Status,
    /// The reply, or why there is none.
    pub text: String,
}

/// The request that a turn without an outcome is parked on.
pub fn parked_on(steps: &[Arc<Step>]) -> Option<&str> {
    if let Step::Parked { approval } = &**steps.last()? { Some(approval) } else { None }
}

/// The effect of a call that the gate let through, and that has no result.
pub fn open_effect(steps: &[Arc<Step>]) -> Option<String> {
    let mut unanswered = steps.iter().rev().take_while(|step| !matches!(***step, Step::Result(_)));
    unanswered.find_map(|step| if let Step::Calling { effect } = &**step { Some(effect.clone()) } else { None })
}

/// The outcome of a turn that has ended, or where one that has not stands.
pub fn standing(steps: &[Arc<Step>], outcome: Option<Outcome>) -> Outcome {
    outcome.unwrap_or_else(|| match parked_on(steps) {
        Some(id) => Outcome {
            status: Status::AwaitingApproval,
            text: format!("This waits for your approval: see `sim-one approval show {id}`."),
        },
        None => Outcome { status: Status::Running, text: String::new() },
    })
}

/// A reply of the model, and the results that its calls have so far, each with its place in the journal.
pub struct Round<'a> {
    pub place: usize,
    pub completion: &'a Completion,
    pub results: Vec<(usize, &'a ToolResult)>,
}

pub fn rounds(steps: &[Arc<Step>]) -> Vec<Round<'_>> {
    let mut rounds: Vec<Round> = Vec::new();
    for (place, step) in steps.iter().enumerate() {
        match (&**step, rounds.last_mut()) {
            (Step::Replied(completion), _) => rounds.push(Round { place, completion, results: Vec::new() }),
            (Step::Result(result), Some(round)) => round.results.push((place, result)),
            _ => {}
        }
    }
    rounds
}

pub fn turn(event: &Event, steps: &[Arc<Step>], outcome: Option<Outcome>) -> Turn {
    let Outcome { status, text } = standing(steps, outcome);
    let usages = steps.iter().filter_map(|step| match &**step {
        Step::Replied(Completion { usage, .. }) | Step::Compacted { usage, .. } => Some(*usage),
        _ => None,
    });
    let cut = rounds(steps).last().is_some_and(|round| round.completion.stop == Stop::OutputLimit);
    Turn {
        event_id: event.id.clone(),
        session_id: event.session.clone(),
        status,
        text,
        truncated: cut && status == Status::Completed,
        usage: usages.sum(),
        approval_id: parked_on(steps).filter(|_| status == Status::AwaitingApproval).map(Into::into),
    }
}

pub fn read(db: &Connection, event: i64) -> Result<Vec<Arc<Step>>> {
    let mut query = db.prepare_cached("SELECT step FROM steps WHERE event = ? ORDER BY place")?;
    let steps = query.query_map([event], |row| row.get(0).map(|Json(step)| Arc::new(step)))?;
    Ok(steps.collect::<Result<_, _>>()?)
}

/// Writing a step again changes nothing, so a save whose fate is unknown can be repeated.
pub fn write(db: &Connection, event: i64, first_place: usize, steps: &[Arc<Step>]) -> Result<()> {
    let mut insert = db.prepare_cached("INSERT INTO steps VALUES (?, ?, ?) ON CONFLICT DO NOTHING")?;
    for (place, step) in (first_place as i64..).zip(steps) {
        insert.execute((event, place, Json(step)))?;
    }
    Ok(())
}

pub fn write_outcome(db: &Connection, event: i64, outcome: &Outcome) -> Result<()> {
    let mut update = db.prepare_cached("UPDATE events SET status = ?, outcome = ? WHERE seq = ? AND status IS NULL")?;
    if update.execute((outcome.status.name(), &outcome.text, event))? == 1 {
        db.prepare_cached("INSERT INTO unindexed VALUES (?)")?.execute([event])?;
    }
    Ok(())
}

/// The journal of a running turn. Steps that nothing outside depends on yet wait for the next sync.
pub struct Journal {
    store: Store,
    event: Arc<Event>,
    steps: Vec<Arc<Step>>,
    saved: usize,
}

impl Journal {
    pub fn new(store: Store, event: Arc<Event>, stored: Vec<Arc<Step>>) -> Self {
        Self { store, event, saved: stored.len(), steps: stored }
    }

    pub fn steps(&self) -> &[Arc<Step>] {
        &self.steps
    }

    pub fn note(&mut self, step: Step) {
        self.steps.push(Arc::new(step));
    }

    /// Appends a step, and returns once it and all before it are on disk.
    pub async fn commit(&mut self, step: Step) -> Result<()> {
        self.note(step);
        let (event, first, unsaved) = (self.event.seq, self.saved, self.steps[self.saved..].to_vec());
        self.store.run(move |db| write(db, event, first, &unsaved)).await?;
        self.saved = self.steps.len();
        Ok(())
    }

    /// Stores the last steps and the outcome as one. Gives false if the session was deleted meanwhile.
    pub async fn end(&self, outcome: Outcome) -> Result<bool> {
        let (event, first, unsaved) = (self.event.clone(), self.saved, self.steps[self.saved..].to_vec());
        let ended = self.store.run(move |db| {
            if !db.prepare_cached("SELECT 1 FROM events WHERE seq = ?")?.exists([event.seq])? {
                return Ok(false);
            }
            write(db, event.seq, first, &unsaved)?;
            write_outcome(db, event.seq, &outcome)?;
            if let (Some(thread), Status::Completed) = (event.thread, outcome.status) {
                sessions::set_thread(db, &event, admission::extend(thread, &outcome.text))?;
            }
            Ok(true)
        });
        ended.await
    }
}
