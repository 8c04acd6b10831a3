//! Commands that go straight to the owning service over the bus.

use std::{
    io::{IsTerminal, stdin},
    path::PathBuf,
};

use anyhow::{Context, Result};
use clap::Subcommand;
use serde_json::json;

use super::output::{self, Output};
use crate::{
    bus::{
        self,
        interfaces::{EgressProxy, GatewayProxy, OrchestratorProxy},
    },
    failure::Failure,
    instance::Instance,
    name::Name,
    text,
};

#[derive(Subcommand)]
pub enum TokenCommand {
    /// Print a new token. It cannot be shown again
    Create {
        name: Name,
        /// Make it for another person, who then has sessions of their own (administrator only)
        #[arg(long)]
        user: Option<Name>,
    },
    /// List the tokens' names
    List,
    /// Make a token stop working
    Revoke {
        name: Name,
        /// Whose token it is (administrator only)
        #[arg(long)]
        user: Option<Name>,
    },
}

#[derive(Subcommand)]
pub enum SecretCommand {
    /// Store a secret, read from stdin
    Set { name: Name },
    /// List the secrets' names. Values are never shown
    List,
    /// Erase a stored secret
    Remove { name: Name },
}

#[derive(Subcommand)]
pub enum ProtocolCommand {
    /// Store the protocol in a TOML file, in place of any with its id
    Add { file: PathBuf },
    /// List the protocols
    List,
    /// Remove a protocol that was added
    Remove { id: Name },
}

/// A service's answer, with its error as the sentence that the service wrote.
pub async fn answer<T>(call: impl Future<Output = zbus::Result<T>>) -> Result<T> {
    Ok(call.await.map_err(Failure::from)?)
}

pub async fn token(instance: &Instance, command: TokenCommand, output: Output) -> Result<()> {
    let gateway = GatewayProxy::new(&bus::connect(instance).await?).await?;
    match command {
        TokenCommand::Create { name, user } => {
            let token = answer(gateway.create_token(&name, user.as_deref().unwrap_or(""))).await?;
            output.value(&json!({ "name": name, "token": token }), |_| token.clone())
        }
        TokenCommand::List => {
            let if_empty = "No tokens. `sim-one token create NAME` makes one.";
            output.table(&answer(gateway.list_tokens()).await?, ["NAME", "USER", "CREATED"], if_empty, |token| {
                [token.name.clone(), token.user.clone(), output::local_time_of(&token.created_at)]
            })
        }
        TokenCommand::Revoke { name, user } => answer(gateway.revoke_token(&name, user.as_deref().unwrap_or(""))).await,
    }
}

pub async fn secret(instance: &Instance, command: SecretCommand, output: Output) -> Result<()> {
    let egress = EgressProxy::new(&bus::connect(instance).await?).await?;
    match command {
        SecretCommand::Set { name } => {
            let value = match stdin().is_terminal() {
                true => rpassword::prompt_password(format!("Value of {name} (not shown): ")),
                false => text::read(stdin(), 1 << 16),
            };
            let value = value.context("cannot read the secret")?;
            anyhow::ensure!(!value.contains('\0'), "a secret is one line of ASCII");
            answer(egress.set_secret(&name, &value)).await
        }
        SecretCommand::List => {
            let if_empty = "No secrets. `sim-one secret set NAME` stores one.";
            let secrets = answer(egress.list_secrets()).await?;
            output.table(&secrets, ["NAME", "SOURCE"], if_empty, |secret| [secret.name.clone(), secret.source.clone()])
        }
        SecretCommand::Remove { name } => answer(egress.remove_secret(&name)).await,
    }
}

pub async fn protocol(instance: &Instance, command: ProtocolCommand, output: Output) -> Result<()> {
    let orchestrator = OrchestratorProxy::new(&bus::connect(instance).await?).await?;
    match command {
        ProtocolCommand::Add { file } => {
            let name = file.display().to_string();
            let text = text::read_file(&file).with_context(|| format!("cannot read {name}"))?;
            // The bus drops a caller that sends one.
            anyhow::ensure!(!text.contains('\0'), "{name} is not text: it holds a NUL byte");
            let id = answer(orchestrator.add_protocol(&name, &text)).await?;
            output.value(&json!({ "id": id }), |_| format!("Stored {id}. It applies from the next turn."))
        }
        ProtocolCommand::List => {
            let protocols = answer(orchestrator.list_protocols()).await?;
            output.table(&protocols, ["ID", "PRIORITY", "NAME"], "No protocols.", |protocol| {
                [protocol.id.clone(), protocol.priority.to_string(), protocol.name.clone()]
            })
        }
        ProtocolCommand::Remove { id } => answer(orchestrator.remove_protocol(&id)).await,
    }
}

pub async fn usage(instance: &Instance, days: u32, output: Output) -> Result<()> {
    let egress = EgressProxy::new(&bus::connect(instance).await?).await?;
    let header = ["DAY", "USER", "CARD", "CALLS", "FAILED", "INPUT", "CACHED", "OUTPUT"];
    output.table(&answer(egress.usage(days)).await?, header, "No model calls in that time.", |row| {
        let counts = [row.calls, row.failed_calls, row.input_tokens, row.cached_tokens, row.output_tokens];
        let [calls, failed, input, cached, output] = counts.map(|count| count.to_string());
        [row.day.clone(), row.user.clone(), row.card.clone(), calls, failed, input, cached, output]
    })
}
