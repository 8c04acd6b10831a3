//! `org.simone.Orchestrator1`.

use std::sync::Arc;

use zbus::{fdo::Result, message::Header};

use super::{Orchestrator, profile, protocols};
use crate::{
    bus::{
        access::Access,
        channel,
        interfaces::{ProtocolRecord, Report},
    },
    config::document::Document,
};

pub struct Interface {
    pub orchestrator: Arc<Orchestrator>,
    pub access: Access,
}

#[zbus::interface(name = "org.simone.Orchestrator1")]
impl Interface {
    async fn status(&self, #[zbus(header)] call: Header<'_>) -> Result<Report> {
        self.access.check(&call).await?;
        let Orchestrator { store, turns, instructions_file, .. } = &*self.orchestrator;
        let problems = [
            store.run(protocols::check).await.err().map(|failure| failure.during("cannot load the protocols")),
            profile::house_rules(instructions_file).err(),
            turns.trouble(),
        ];
        let problems = problems.into_iter().flatten().map(|failure| failure.message).collect();
        Ok(Report::new([("turns", format!("{} running", turns.count()))], problems))
    }

    async fn open_channel(&self, #[zbus(header)] call: Header<'_>) -> Result<zbus::OwnedFd> {
        self.access.check(&call).await?;
        Ok(channel::open(self.orchestrator.clone())?)
    }

    async fn add_protocol(&self, #[zbus(header)] call: Header<'_>, file: String, text: String) -> Result<String> {
        self.access.check(&call).await?;
        Ok(self.orchestrator.store.run(move |db| protocols::add(db, &Document { file: &file, text: &text })).await?)
    }

    async fn list_protocols(&self, #[zbus(header)] call: Header<'_>) -> Result<Vec<ProtocolRecord>> {
        self.access.check(&call).await?;
        Ok(self.orchestrator.store.run(protocols::list).await?)
    }

    async fn remove_protocol(&self, #[zbus(header)] call: Header<'_>, id: String) -> Result<()> {
        self.access.check(&call).await?;
        Ok(self.orchestrator.store.run(move |db| protocols::remove(db, &id)).await?)
    }
}
