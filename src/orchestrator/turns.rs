//! The turns that are running: in order within a session, side by side across sessions.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio_util::sync::CancellationToken;

use super::{
    Orchestrator, agent,
    event::Event,
    journal::{self, Journal, Outcome, Step},
    profile,
};
use crate::{
    bus::chat::{Status, Turn, Update},
    failure::{Failure, Result},
};

const STORE_RETRY: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Turns {
    /// For each session with work, its turns in the order of their admission.
    lines: Mutex<HashMap<String, VecDeque<Arc<Live>>>>,
}

/// A turn that has not ended.
pub struct Live {
    pub event: Arc<Event>,
    /// All its updates so far. A follower keeps its own place in them, so a slow one holds nobody up.
    pub updates: watch::Sender<Vec<Update>>,
    /// Set once the outcome is on disk, or to an error while it cannot be stored.
    pub ending: watch::Sender<Option<Result<Turn>>>,
    pub cancel: CancellationToken,
    first_in_line: Notify,
}

impl Live {
    pub fn show(&self, update: Update) {
        self.updates.send_modify(|updates| updates.push(update));
    }
}

impl Turns {
    pub fn find(&self, owner: &str, id: &str) -> Option<Arc<Live>> {
        self.lines.lock().values().flatten().find(|live| live.event.id == id && live.event.owner == owner).cloned()
    }

    pub fn cancel_session(&self, session: &str) {
        self.lines.lock().get(session).into_iter().flatten().for_each(|live| live.cancel.cancel());
    }

    pub fn count(&self) -> usize {
        self.lines.lock().values().map(VecDeque::len).sum()
    }

    /// Why some turn cannot end.
    pub fn trouble(&self) -> Option<Failure> {
        self.lines.lock().values().flatten().find_map(|live| live.ending.borrow().clone()?.err())
    }
}

/// A place in a session's line, given up when it is dropped.
pub struct Ticket {
    orchestrator: Arc<Orchestrator>,
    pub live: Arc<Live>,
}

#[derive(PartialEq)]
pub enum Start {
    Fresh,
    Resumed,
}

pub fn enter(orchestrator: &Arc<Orchestrator>, event: Event) -> Ticket {
    let live = Arc::new(Live {
        event: Arc::new(event),
        updates: watch::Sender::default(),
        ending: watch::Sender::default(),
        cancel: CancellationToken::new(),
        first_in_line: Notify::new(),
    });
    let mut lines = orchestrator.turns.lines.lock();
    let line = lines.entry(live.event.session.clone()).or_default();
    line.push_back(live.clone());
    line[0].first_in_line.notify_one();
    Ticket { orchestrator: orchestrator.clone(), live }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let mut lines = self.orchestrator.turns.lines.lock();
        let session = &self.live.event.session;
        let Some(line) = lines.get_mut(session) else { return };
        line.retain(|live| !Arc::ptr_eq(live, &self.live));
        match line.front() {
            Some(next) => next.first_in_line.notify_one(),
            None => drop(lines.remove(session)),
        }
    }
}

impl Ticket {
    /// Runs the turn to its end, whether or not anyone waits for it.
    pub fn start(self, start: Start) {
        tokio::spawn(async move { self.run(start).await });
    }

    async fn run(&self, start: Start) {
        let Self { orchestrator, live } = self;
        let (store, event) = (&orchestrator.store, &live.event);
        let seq = event.seq;
        let stored =
            if start == Start::Resumed { store.run(move |db| journal::read(db, seq)).await } else { Ok(Vec::new()) };
        let mut journal = Journal::new(store.clone(), event.clone(), stored.clone().unwrap_or_default());
        let mut past = None;
        let work = async {
            stored?;
            live.first_in_line.notified().await;
            if start == Start::Resumed {
                journal.commit(Step::Resumed).await?;
            }
            agent::run(orchestrator, &profile::ORCHESTRATOR, live, &mut journal, &mut past).await
        };
        let outcome = tokio::select! {
            biased;
            () = live.cancel.cancelled() => Outcome { status: Status::Cancelled, text: "The turn was cancelled.".into() },
            outcome = work => outcome.unwrap_or_else(|failure| Outcome { status: Status::Error, text: failure.message }),
        };

        // The turn keeps its place until its end is on disk, so it recovers by itself when the disk does.
        let exists = loop {
            match journal.end(outcome.clone()).await {
                Ok(exists) => break exists,
                Err(failure) => {
                    let failure = failure.during(format_args!("cannot yet store the end of turn {}", event.id));
                    if live.ending.send_replace(Some(Err(failure.clone()))).is_none() {
                        tracing::error!(sim_one_event = event.id, "{failure}");
                    }
                    tokio::time::sleep(STORE_RETRY).await;
                }
            }
        };
        if let (true, Some(past)) = (exists, past) {
            orchestrator.recent.keep(event, past.with_turn(seq, &event.message, journal.steps(), Some(outcome.status)));
        }
        orchestrator.indexer.turn_ended(store, event.message.len() + outcome.text.len());
        live.ending.send_replace(Some(Ok(journal::turn(event, journal.steps(), Some(outcome)))));
    }
}
