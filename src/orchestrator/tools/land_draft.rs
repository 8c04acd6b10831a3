use futures_util::future::BoxFuture;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Action, Performed};
use crate::{
    bus::{sandbox::Landing, work::Work},
    failure::{Kind, Result},
    orchestrator::{coding, gate::Permit},
};

/// Ask the person to take changes that are already in the draft, as they are. Use it only when they ask you to.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LandDraft {}

impl Action for LandDraft {
    fn perform(self: Box<Self>, permit: Permit<'_>) -> BoxFuture<'_, Result<Performed>> {
        Box::pin(async move {
            Ok(match permit.work(Work::Land { effect: permit.effect(), tree: None }).await {
                Ok(Landing::AwaitingApproval { approval_id }) => {
                    Performed::Parked { approval: approval_id, effect: permit.effect() }
                }
                Err(failure) if failure.kind != Kind::Forbidden => return Err(failure),
                landing => coding::offered(landing),
            })
        })
    }
}
