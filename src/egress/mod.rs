//! The only service that holds provider keys or connects outward.

mod addresses;
mod clients;
mod downloads;
mod interface;
mod models;
mod secrets;
mod usage;

use std::sync::Arc;

use self::{clients::Clients, interface::Interface, secrets::Secrets};
use crate::{
    bus::{Service, approval::Host, channel::Pool},
    config::models::Models,
    daemon::Daemon,
    store::Store,
};

const MIGRATIONS: &[&str] = &[include_str!("../../migrations/egress/001-initial.sql")];

struct Egress {
    models: Models,
    clients: Clients,
    approval: Arc<Pool>,
    private_hosts: Vec<Host>,
    secrets: Secrets,
    store: Store,
    /// For each card whose last call failed, why.
    troubles: parking_lot::Mutex<std::collections::BTreeMap<String, String>>,
}

pub async fn run(mut daemon: Daemon) -> anyhow::Result<()> {
    let store = daemon.open_store(MIGRATIONS)?;
    let egress = Arc::new(Egress {
        models: std::mem::take(&mut daemon.config.models),
        clients: Clients::new(),
        approval: Pool::new(Service::Approval, daemon.bus.clone()),
        private_hosts: std::mem::take(&mut daemon.config.egress.private_hosts),
        secrets: Secrets::load(store.clone()).await?,
        store,
        troubles: Default::default(),
    });
    daemon.publish(Interface { egress, access: daemon.access() }).await?;
    daemon.serve("ready for model calls").await
}
