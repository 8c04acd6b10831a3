//! What services may ask. None of it decides, grants, or reads an action back.

use std::{io, sync::Arc};

use super::Approval;
use crate::{
    bus::{
        Service,
        approval::Request,
        channel::{Channel, Handler},
    },
    failure::Kind,
};

pub struct Asker {
    pub approval: Arc<Approval>,
    pub service: Service,
}

impl Handler for Asker {
    type Request = Request;

    async fn handle(self: &Arc<Self>, request: Request, Channel { writer, .. }: &mut Channel) -> io::Result<()> {
        let (approval, life) = (&self.approval, self.approval.config.get().approval.expire_seconds.get());
        let life = jiff::SignedDuration::from_secs(life.into());
        match (self.service, request) {
            (Service::Sandbox, Request::Ask { effect, session, action }) => {
                writer.end(approval.transact(move |book| book.ask(effect, session, &action, life)).await).await
            }
            (Service::Sandbox, Request::Look { effect }) => {
                writer.end(approval.transact(move |book| book.look(&effect)).await).await
            }
            (Service::Sandbox, Request::Redeem { effect, digest }) => {
                writer.end(approval.transact(move |book| book.redeem(&effect, &digest)).await).await
            }
            (Service::Sandbox, Request::Forget { owner, project }) => {
                writer.end(approval.transact(move |book| book.forget(&owner, &project)).await).await
            }
            (Service::Sandbox, Request::Withdraw { effect, reason }) => {
                writer.end(approval.transact(move |book| book.withdraw(&effect, reason)).await).await
            }
            (Service::Sandbox, Request::Granted { owner, session, scopes }) => {
                writer.end(approval.transact(move |book| book.granted(&owner, &session, &scopes)).await).await
            }
            (Service::Egress, Request::Covers { effect, host }) => {
                writer.end(approval.transact(move |book| book.covers(&effect, &host)).await).await
            }
            _ => writer.end::<()>(Err(Kind::Forbidden.because("this service may not ask that"))).await,
        }
    }
}
