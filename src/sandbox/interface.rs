//! `org.simone.Sandbox1`.

use std::sync::Arc;

use zbus::{fdo::Result, message::Header};

use super::{Sandbox, requests::Client, vault};
use crate::bus::{
    access::{Access, Caller},
    channel,
    interfaces::Report,
};

pub struct Interface {
    pub sandbox: Arc<Sandbox>,
    pub access: Access,
}

#[zbus::interface(name = "org.simone.Sandbox1")]
impl Interface {
    async fn status(&self, #[zbus(header)] call: Header<'_>) -> Result<Report> {
        self.access.check(&call).await?;
        let problem = vault::check(&self.sandbox.site).await.err().map(|failure| failure.message);
        Ok(Report::new([("tasks", format!("{} running", self.sandbox.tasks.count()))], problem.into_iter().collect()))
    }

    async fn open_channel(&self, #[zbus(header)] call: Header<'_>) -> Result<zbus::OwnedFd> {
        let person = match self.access.check(&call).await? {
            Caller::Person(person) => Some(person.name),
            _ => None,
        };
        Ok(channel::open(Arc::new(Client { sandbox: self.sandbox.clone(), person }))?)
    }
}
