//! The turn journal: the one record of what a turn has done, from which it resumes.

use std::sync::Arc;

use rusqlite::Connection;
use serde::{Deserialize, Serialize};

use super::{admission, coding::stages::Stage, event::Event, sessions, tools::remember::Remember};
use crate::{
    bus::{
        chat::{Status, Task, Turn, Usage},
        model::{Completion, Stop, ToolResult},
    },
    failure::Result,
    store::{Json, Store},
};

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Step {
    /// The services restarted while the turn was running, with this many steps in its other lanes.
    Resumed {
        worked: u32,
    },
    /// The message that starts a child session.
    Briefed(String),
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
        effect: String,
    },
    /// The request has its answer, and the call is to be made again.
    Woken,
    /// The result of the next unanswered call.
    Result(ToolResult),
    /// A child session replied without a result, and is told to give one.
    Nudged,
    /// These three come with the result of the call that made them.
    Submitted(serde_json::Value),
    Remembered(Remember),
    Delegated(Task),
    /// In a task's lane: a checkpoint, and what a child session used.
    Stage(Stage),
    Spent(Usage),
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

/// The request that a turn without an outcome is parked on, and the effect that it is for.
pub fn parked_on(steps: &[Arc<Step>]) -> Option<(&str, &str)> {
    if let Step::Parked { approval, effect } = &**steps.last()? { Some((approval, effect)) } else { None }
}

pub fn tasks(steps: &[Arc<Step>]) -> impl Iterator<Item = &Task> {
    steps.iter().filter_map(|step| if let Step::Delegated(task) = &**step { Some(task) } else { None })
}

pub fn usage(steps: &[Arc<Step>]) -> Usage {
    let usages = steps.iter().filter_map(|step| match &**step {
        Step::Replied(Completion { usage, .. })
        | Step::Compacted { usage, .. }
        | Step::Delegated(Task { usage, .. })
        | Step::Spent(usage) => Some(*usage),
        _ => None,
    });
    usages.sum()
}

/// The effect of a call that the gate let through, and that has no result.
pub fn open_effect(steps: &[Arc<Step>]) -> Option<String> {
    let mut unanswered = steps.iter().rev().take_while(|step| !matches!(***step, Step::Result(_)));
    unanswered.find_map(|step| if let Step::Calling { effect } = &**step { Some(effect.clone()) } else { None })
}

/// The outcome of a turn that has ended, or where one that has not stands.
pub fn standing(steps: &[Arc<Step>], outcome: Option<Outcome>) -> Outcome {
    outcome.unwrap_or_else(|| match parked_on(steps) {
        Some((id, _)) => Outcome {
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
    let cut = rounds(steps).last().is_some_and(|round| round.completion.stop == Stop::OutputLimit);
    Turn {
        event_id: event.id.clone(),
        session_id: event.session.clone(),
        status,
        text,
        truncated: cut && status == Status::Completed,
        usage: usage(steps),
        tasks: tasks(steps).cloned().collect(),
        approval_id: parked_on(steps)
            .filter(|_| status == Status::AwaitingApproval)
            .map(|(approval, _)| approval.into()),
    }
}

/// The turn's own steps.
pub fn read(db: &Connection, event: i64) -> Result<Vec<Arc<Step>>> {
    read_lane(db, event, 0)
}

/// How many steps its workers have taken.
pub fn worked(db: &Connection, event: i64) -> Result<u32> {
    Ok(db.query_row("SELECT count(*) FROM steps WHERE event = ? AND lane > 0", [event], |row| row.get(0))?)
}

pub fn read_lane(db: &Connection, event: i64, lane: i64) -> Result<Vec<Arc<Step>>> {
    let mut query = db.prepare_cached("SELECT step FROM steps WHERE event = ? AND lane = ? ORDER BY place")?;
    let steps = query.query_map([event, lane], |row| row.get(0).map(|Json(step)| Arc::new(step)))?;
    Ok(steps.collect::<Result<_, _>>()?)
}

/// Writing a step again changes nothing, so a save whose fate is unknown can be repeated.
pub fn write(db: &Connection, event: i64, lane: i64, first_place: usize, steps: &[Arc<Step>]) -> Result<()> {
    let mut insert = db.prepare_cached("INSERT INTO steps VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING")?;
    for (place, step) in (first_place as i64..).zip(steps) {
        insert.execute((event, lane, place, Json(step)))?;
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

/// One lane of a running turn's journal. Steps that nothing outside depends on yet wait for the next sync.
pub struct Journal {
    store: Store,
    event: Arc<Event>,
    pub lane: i64,
    steps: Vec<Arc<Step>>,
    saved: usize,
}

impl Journal {
    pub fn new(store: Store, event: Arc<Event>, lane: i64, stored: Vec<Arc<Step>>) -> Self {
        Self { store, event, lane, saved: stored.len(), steps: stored }
    }

    pub fn steps(&self) -> &[Arc<Step>] {
        &self.steps
    }

    /// The id for the effect of a call that is let through now.
    pub fn next_effect(&self) -> String {
        format!("{}.{}.{}", self.event.id, self.lane, self.steps.len())
    }

    pub fn note(&mut self, step: Step) {
        self.steps.push(Arc::new(step));
    }

    /// Appends a step, and returns once it and all before it are on disk.
    pub async fn commit(&mut self, step: Step) -> Result<()> {
        self.note(step);
        self.commit_noted().await
    }

    pub async fn commit_noted(&mut self) -> Result<()> {
        let (event, lane, first, unsaved) = (self.event.seq, self.lane, self.saved, self.steps[self.saved..].to_vec());
        self.store.run(move |db| write(db, event, lane, first, &unsaved)).await?;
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
            write(db, event.seq, 0, first, &unsaved)?;
            write_outcome(db, event.seq, &outcome)?;
            if let (Some(thread), Status::Completed) = (event.thread, outcome.status) {
                sessions::set_thread(db, &event, admission::extend(thread, &outcome.text))?;
            }
            Ok(true)
        });
        ended.await
    }
}
