//! The only service that holds provider keys or connects outward.

mod interface;
mod models;
mod secrets;
mod usage;

use std::sync::Arc;

use self::{interface::Interface, models::Clients, secrets::Secrets};
use crate::{config::models::Models, daemon::Daemon, store::Store};

const MIGRATIONS: &[&str] = &[include_str!("../../migrations/egress/001-initial.sql")];

struct Egress {
    models: Models,
    clients: Clients,
    secrets: Secrets,
    store: Store,
    /// For each card whose last call failed, why.
    troubles: parking_lot::Mutex<std::collections::BTreeMap<String, String>>,
}

pub async fn run(mut daemon: Daemon) -> anyhow::Result<()> {
    let store = daemon.open_store(MIGRATIONS)?;
    let egress = Arc::new(Egress {
        models: std::mem::take(&mut daemon.config.models),
        clients: Clients::default(),
        secrets: Secrets::load(store.clone()).await?,
        store,
        troubles: Default::default(),
    });
    daemon.publish(Interface { egress, access: daemon.access() }).await?;
    daemon.serve("ready for model calls").await
}
