use futures_util::future::BoxFuture;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Action, Performed};
use crate::{
    bus::sandbox::{self, Draft, Landing},
    failure::Result,
    orchestrator::gate::Permit,
    text,
};

/// Make the changes in this project's draft part of the project. The person is shown the diff and decides. Use it only
/// when they ask you to land or apply the draft.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LandDraft {}

impl Action for LandDraft {
    fn perform(self: Box<Self>, permit: Permit<'_>) -> BoxFuture<'_, Result<Performed>> {
        Box::pin(async move {
            let event = permit.event();
            let draft = Draft {
                project: event.project.as_deref().unwrap_or("").parse()?,
                name: sandbox::DEFAULT_DRAFT.parse()?,
            };
            let land = |effect| sandbox::Action::Land { effect, session: event.session.clone(), draft, wait: false };
            Ok(match permit.sandbox(land).await? {
                Landing::AwaitingApproval { approval_id } => Performed::Parked { approval: approval_id },
                Landing::Landed { files, .. } => Performed::Done(format!("Landed {}.", text::count(files, "file"))),
                Landing::Unchanged => Performed::Done("The draft has no changes, so nothing landed.".into()),
            })
        })
    }
}
