//! The way to the sandbox broker, which performs effects and asks for their approval.

use std::sync::Arc;

use serde::de::DeserializeOwned;

use super::event::Event;
use crate::{
    bus::{
        Service,
        channel::Pool,
        hints::Hints,
        sandbox::{Action, Request},
    },
    failure::Result,
};

pub struct Effects {
    sandbox: Arc<Pool>,
    hints: Hints,
}

impl Effects {
    pub async fn new(bus: &zbus::Connection) -> zbus::Result<Self> {
        Ok(Self { sandbox: Pool::new(Service::Sandbox, bus.clone()), hints: Hints::listen(bus).await? })
    }

    /// The broker's ledger makes each request safe to repeat.
    pub async fn request<T: DeserializeOwned>(&self, event: &Event, action: Action) -> Result<T> {
        self.sandbox.call_repeatable(&Request { owner: event.owner.clone(), action }).await
    }

    /// Resolves when the effect no longer waits for its owner. Meanwhile it holds no channel.
    pub async fn answered(&self, event: &Event, effect: &str, approval: &str) -> Result<()> {
        let answered = || async {
            Ok((!self.request::<bool>(event, Action::Waits { effect: effect.into() }).await?).then_some(()))
        };
        self.hints.until(approval, answered).await
    }

    /// Takes back the prompt of an effect that no turn will come back for. If that fails, approving it does nothing.
    pub fn abandon(&self, event: &Event, effect: String) {
        let (sandbox, request) =
            (self.sandbox.clone(), Request { owner: event.owner.clone(), action: Action::Abandon { effect } });
        tokio::spawn(async move { sandbox.call_repeatable::<()>(&request).await });
    }
}
