use futures_util::future::BoxFuture;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Action, Performed};
use crate::{
    bus::protocol::{ActionFacts, Point, Workflow},
    failure::Result,
    orchestrator::{coding, gate::Permit},
};

/// Hand a task to a worker, and wait for its result. `coding-worker` reads, changes and tests this project, asks the
/// person to approve its change, and can commit it.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Delegate {
    worker: Worker,
    /// All that the person wants. The worker sees their last message, and nothing else of this conversation.
    task: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Worker {
    CodingWorker,
}

impl Worker {
    pub const ALL: [Self; 1] = [Self::CodingWorker];

    pub fn name(self) -> &'static str {
        match self {
            Self::CodingWorker => "coding-worker",
        }
    }

    pub fn workflow(self) -> Workflow {
        match self {
            Self::CodingWorker => Workflow::Coding,
        }
    }
}

impl Action for Delegate {
    fn subject(&self) -> String {
        self.worker.name().into()
    }

    fn describe(&self, facts: &mut ActionFacts) {
        (facts.at, facts.worker, facts.text) = (Some(Point::Delegation), self.worker.name().into(), self.task.clone());
    }

    fn workflow(&self) -> Option<Workflow> {
        Some(self.worker.workflow())
    }

    fn perform(self: Box<Self>, permit: Permit<'_>) -> BoxFuture<'_, Result<Performed>> {
        match self.worker {
            Worker::CodingWorker => Box::pin(coding::run(self.task, permit)),
        }
    }
}
