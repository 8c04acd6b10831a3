//! What the services say to each other. D-Bus opens channels and carries administration; channels carry the bulk.

pub mod access;
pub mod approval;
pub mod capability;
pub mod channel;
pub mod chat;
pub mod download;
pub mod extract;
pub mod folder;
pub mod forge;
pub mod hints;
pub mod interfaces;
pub mod lookup;
pub mod memory;
pub mod model;
pub mod overview;
pub mod privilege;
pub mod project;
pub mod protocol;
pub mod publication;
pub mod remote;
pub mod research;
pub mod sandbox;
pub mod schedule;
pub mod verdict;
pub mod work;

use std::{
    fs::File,
    os::unix::{fs::FileExt, net::UnixStream},
    time::Duration,
};

use anyhow::Context;
use zbus::connection::Builder;

use crate::{
    failure::{Kind, Result},
    instance::Instance,
};

/// How a person's command and the sandbox broker both fetch a package from Git.
pub const CHECKOUT: &str = include_str!("checkout.sh");
/// No bus call waits for a person or a model, so a slow one is a broken one.
const CALL_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Service {
    Gateway,
    Orchestrator,
    Approval,
    Sandbox,
    Egress,
}

impl Service {
    pub const ALL: [Self; 5] = [Self::Gateway, Self::Orchestrator, Self::Approval, Self::Sandbox, Self::Egress];

    pub fn name(self) -> &'static str {
        match self {
            Self::Gateway => "gateway",
            Self::Orchestrator => "orchestrator",
            Self::Approval => "approval",
            Self::Sandbox => "sandbox",
            Self::Egress => "egress",
        }
    }

    /// Also the name of its interface.
    pub fn bus_name(self) -> &'static str {
        match self {
            Self::Gateway => "org.simone.Gateway1",
            Self::Orchestrator => "org.simone.Orchestrator1",
            Self::Approval => "org.simone.Approval1",
            Self::Sandbox => "org.simone.Sandbox1",
            Self::Egress => "org.simone.Egress1",
        }
    }

    pub fn path(self) -> String {
        format!("/{}", self.bus_name().replace('.', "/"))
    }

    /// Its Unix user in a system installation.
    pub fn user(self) -> String {
        format!("sim-one-{}", self.name())
    }

    /// Calls a method without arguments that several services have.
    pub async fn call<T>(self, bus: &zbus::Connection, method: &str) -> zbus::Result<T>
    where
        T: serde::de::DeserializeOwned + zbus::Type,
    {
        bus.call_method(Some(self.bus_name()), self.path(), Some(access::interface_of(self, method)), method, &())
            .await?
            .body()
            .deserialize()
    }
}

pub async fn connect(instance: &Instance) -> anyhow::Result<zbus::Connection> {
    let connected = async {
        let builder = match instance {
            Instance::System => Builder::system(),
            Instance::Rootless(_) => Builder::unix_stream(UnixStream::connect(instance.socket("bus")?.path())?),
        };
        builder.method_timeout(CALL_TIMEOUT).build().await
    };
    connected.await.map_err(|error| anyhow::anyhow!("{error}")).with_context(|| instance.how_to_start())
}

/// Bytes that are too many for a message, as a descriptor to read them from.
pub fn as_file(bytes: &[u8]) -> Result<zbus::OwnedFd> {
    let written = || {
        let file = File::from(rustix::fs::memfd_create("sim-one", rustix::fs::MemfdFlags::CLOEXEC)?);
        file.write_all_at(bytes, 0).map(|()| std::os::fd::OwnedFd::from(file).into())
    };
    written().map_err(|error| Kind::Failed.because(format_args!("cannot make a file in memory: {error}")))
}
