//! The administrative methods of each service, as callers see them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use zbus::{Type, proxy};

/// The answer to `Status`, which every service has.
#[derive(Debug, Serialize, Deserialize, Type)]
pub struct Report {
    pub pid: u32,
    pub facts: BTreeMap<String, String>,
    /// Each names a cause and its fix. A healthy service has none.
    pub problems: Vec<String>,
}

impl Report {
    pub fn new(facts: impl IntoIterator<Item = (&'static str, String)>, problems: Vec<String>) -> Self {
        let facts = facts.into_iter().map(|(name, value)| (name.into(), value)).collect();
        Self { pid: std::process::id(), facts, problems }
    }
}

#[derive(Debug, Serialize, Deserialize, Type)]
#[serde(rename_all = "camelCase")]
pub struct TokenRecord {
    pub user: String,
    pub name: String,
    pub created_at: String,
}

#[derive(Debug, Serialize, Deserialize, Type)]
pub struct ProtocolRecord {
    pub id: String,
    pub name: String,
    pub priority: i32,
    pub base: bool,
}

#[derive(Debug, Serialize, Deserialize, Type)]
pub struct SecretRecord {
    pub name: String,
    /// `stored` or `credential`.
    pub source: String,
}

#[derive(Debug, Serialize, Deserialize, Type)]
#[serde(rename_all = "camelCase")]
pub struct UsageRecord {
    pub day: String,
    pub user: String,
    pub card: String,
    pub calls: i64,
    pub failed_calls: i64,
    pub input_tokens: i64,
    pub cached_tokens: i64,
    pub output_tokens: i64,
}

/// `user` is empty for the caller. Only the administrator may name another.
#[proxy(
    interface = "org.simone.Gateway1",
    default_service = "org.simone.Gateway1",
    default_path = "/org/simone/Gateway1"
)]
pub trait Gateway {
    fn create_token(&self, name: &str, user: &str) -> zbus::Result<String>;
    fn list_tokens(&self) -> zbus::Result<Vec<TokenRecord>>;
    fn revoke_token(&self, name: &str, user: &str) -> zbus::Result<()>;
}

#[proxy(
    interface = "org.simone.Orchestrator1",
    default_service = "org.simone.Orchestrator1",
    default_path = "/org/simone/Orchestrator1"
)]
pub trait Orchestrator {
    /// `file` only names `text` in errors. Gives the protocol's id.
    fn add_protocol(&self, file: &str, text: &str) -> zbus::Result<String>;
    fn list_protocols(&self) -> zbus::Result<Vec<ProtocolRecord>>;
    fn remove_protocol(&self, id: &str) -> zbus::Result<()>;
}

#[proxy(interface = "org.simone.Egress1", default_service = "org.simone.Egress1", default_path = "/org/simone/Egress1")]
pub trait Egress {
    fn set_secret(&self, name: &str, value: &str) -> zbus::Result<()>;
    fn list_secrets(&self) -> zbus::Result<Vec<SecretRecord>>;
    fn remove_secret(&self, name: &str) -> zbus::Result<()>;
    fn usage(&self, days: u32) -> zbus::Result<Vec<UsageRecord>>;
}
