use futures_util::future::BoxFuture;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Action, Performed};
use crate::{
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

impl Action for Delegate {
    fn worker(&self) -> Option<Worker> {
        Some(self.worker)
    }

    fn perform(self: Box<Self>, permit: Permit<'_>) -> BoxFuture<'_, Result<Performed>> {
        match self.worker {
            Worker::CodingWorker => Box::pin(coding::run(self.task, permit)),
        }
    }
}
