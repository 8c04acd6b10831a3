//! What the orchestrator owes the brokers is done at each start, and after a failure until it succeeds.

use std::{sync::Arc, time::Duration};

use super::Orchestrator;

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

pub async fn run(orchestrator: Arc<Orchestrator>) {
    let mut pause = FIRST_PAUSE;
    loop {
        let (bound, reported, erased) = tokio::join!(
            orchestrator.bind_labels(None),
            orchestrator.report_note_changes(),
            orchestrator.resume_erasing()
        );
        if bound.and(reported).and(erased).is_ok() {
            pause = FIRST_PAUSE;
            orchestrator.retry_due.notified().await;
        } else {
            tokio::time::sleep(pause).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }
}
