//! The turn journal: the one record of what a turn has done, from which it resumes.

use std::sync::Arc;

use rusqlite::{
    Connection,
    types::{FromSql, FromSqlError, FromSqlResult, ValueRef},
};
use serde::{Deserialize, Serialize, de::IntoDeserializer};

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

impl Default for Outcome {
    fn default() -> Self {
        Self { status: Status::Running, text: String::new() }
    }
}

impl FromSql for Status {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        Self::deserialize(value.as_str()?.into_deserializer()).map_err(FromSqlError::other::<serde::de::value::Error>)
    }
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
    let Outcome { status, text } = outcome.unwrap_or_default();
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
