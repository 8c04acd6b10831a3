//! The turns that are running: in order within a session, side by side across sessions.

use std::{
    collections::{HashMap, VecDeque},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio_util::sync::CancellationToken;

use super::{
    Orchestrator, agent,
    event::Event,
    journal::{self, Journal, Outcome, Step},
};
use crate::{
    bus::chat::{Status, Turn, Update},
    failure::{Failure, Result},
    log,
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
    /// Set while it is parked, once its outcome is on disk, or to an error while that cannot be stored.
    pub ending: watch::Sender<Option<Result<Turn>>>,
    pub cancel: CancellationToken,
    /// A parked turn is in nobody's way.
    parked: AtomicBool,
    line_moved: Notify,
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
        parked: AtomicBool::new(false),
        line_moved: Notify::new(),
    });
    orchestrator.turns.lines.lock().entry(live.event.session.clone()).or_default().push_back(live.clone());
    Ticket { orchestrator: orchestrator.clone(), live }
}

fn first(line: &VecDeque<Arc<Live>>) -> Option<&Arc<Live>> {
    line.iter().find(|live| !live.parked.load(Relaxed))
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.move_to(Place::Gone);
    }
}

#[derive(PartialEq)]
enum Place {
    Parked,
    Last,
    Gone,
}

impl Ticket {
    /// Runs the turn to its end, whether or not anyone waits for it.
    pub fn start(self, start: Start) {
        tokio::spawn(async move { self.run(start).await });
    }

    fn move_to(&self, place: Place) {
        let (mut lines, session) = (self.orchestrator.turns.lines.lock(), &self.live.event.session);
        let line = lines.entry(session.clone()).or_default();
        line.retain(|live| !Arc::ptr_eq(live, &self.live));
        self.live.parked.store(place == Place::Parked, Relaxed);
        line.extend((place != Place::Gone).then(|| self.live.clone()));
        first(line).inspect(|next| next.line_moved.notify_one());
        if line.is_empty() {
            lines.remove(session);
        }
    }

    async fn first_in_line(&self) {
        let is_first = || {
            let lines = self.orchestrator.turns.lines.lock();
            lines.get(&self.live.event.session).and_then(first).is_some_and(|first| Arc::ptr_eq(first, &self.live))
        };
        while !is_first() {
            self.live.line_moved.notified().await;
        }
    }

    /// Waits for the owner's answer, with the session free for other turns.
    async fn park(&self, journal: &Journal, approval: &str, effect: &str) -> Result<()> {
        let Self { orchestrator, live } = self;
        self.move_to(Place::Parked);
        live.show(Update::Approval { approval_id: approval.into() });
        live.ending.send_replace(Some(Ok(journal::turn(&live.event, journal.steps(), None))));
        orchestrator.effects.answered(&live.event, effect, approval).await?;
        live.ending.send_replace(None);
        live.show(Update::Resumed);
        self.move_to(Place::Last);
        Ok(())
    }

    async fn run(&self, start: Start) {
        let Self { orchestrator, live } = self;
        let (store, event) = (&orchestrator.store, &live.event);
        let (seq, resumed) = (event.seq, start == Start::Resumed);
        tracing::info!(target: log::ROUTINE, message_id = log::TURN_STARTED, sim_one_event = event.id, resumed, "turn started");
        let stored = if resumed { store.run(move |db| journal::read(db, seq)).await } else { Ok(Vec::new()) };
        let mut journal = Journal::new(store.clone(), event.clone(), 0, stored.clone().unwrap_or_default());
        let mut past = None;
        let work = async {
            stored?;
            let mut mark = match start {
                Start::Resumed => Some(Step::Resumed { worked: store.run(move |db| journal::worked(db, seq)).await? }),
                Start::Fresh => None,
            };
            loop {
                if let Some((approval, effect)) = journal::parked_on(journal.steps()) {
                    (past, mark) = (None, Some(Step::Woken));
                    self.park(&journal, approval, effect).await?;
                }
                self.first_in_line().await;
                if let Some(mark) = mark.take() {
                    journal.commit(mark).await?;
                }
                // Each run loads the protocols, so a turn that wakes is under those of that moment.
                if let Some(outcome) = agent::turn(orchestrator, live, &mut journal, &mut past).await? {
                    return Ok::<_, Failure>(outcome);
                }
            }
        };
        let mut outcome = tokio::select! {
            biased;
            () = live.cancel.cancelled() => Outcome { status: Status::Cancelled, text: "The turn was cancelled.".into() },
            outcome = work => outcome.unwrap_or_else(|failure| Outcome { status: Status::Error, text: failure.message }),
        };

        // Whatever the model says of a task, the person is told what the sandbox broker saw.
        let told: String = journal::tasks(journal.steps()).map(|task| format!("\n\n{}", task.outcome)).collect();
        if !told.is_empty() && outcome.status == Status::Completed {
            live.show(Update::Text { text: told.clone() });
        }
        outcome.text += &told;

        // The turn keeps its place until its end is on disk, so it recovers by itself when the disk does.
        let exists = loop {
            match journal.end(outcome.clone()).await {
                Ok(exists) => break exists,
                Err(failure) => {
                    let failure = failure.during(format_args!("cannot yet store the end of turn {}", event.id));
                    if live.ending.send_replace(Some(Err(failure.clone()))).is_none() {
                        tracing::error!(message_id = log::STORE_FAILED, sim_one_event = event.id, "{failure}");
                    }
                    tokio::time::sleep(STORE_RETRY).await;
                }
            }
        };
        tracing::info!(target: log::ROUTINE, message_id = log::TURN_ENDED, sim_one_event = event.id, outcome = ?outcome.status, "turn ended: {:?}", outcome.status);
        if let Some(effect) = journal::open_effect(journal.steps()) {
            orchestrator.effects.abandon(event, effect);
        }
        match past.filter(|_| exists) {
            Some(past) => orchestrator
                .recent
                .keep(event, past.with_turn(seq, &event.message, journal.steps(), Some(outcome.status))),
            // What a later turn left there may tell of this one as still waiting.
            None => drop(orchestrator.recent.take(&event.session)),
        }
        orchestrator.indexer.turn_ended(store, event.message.len() + outcome.text.len());
        live.ending.send_replace(Some(Ok(journal::turn(event, journal.steps(), Some(outcome)))));
    }
}
