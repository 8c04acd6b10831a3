//! `sim-one audit`.

use std::process::Command;

use anyhow::{Context, Result};
use clap::Subcommand;
use serde::Deserialize;

use super::{
    admin::answer,
    approvals::broker,
    output::{Output, local_time_of, remark},
};
use crate::{
    bus::{Service, interfaces::AuditRecord},
    failure::Failure,
    instance::Instance,
    log, text,
};

#[derive(Subcommand)]
pub enum AuditCommand {
    /// List the last records
    List {
        #[arg(long, default_value_t = 50)]
        limit: u32,
    },
    /// Check that no record was changed or removed
    Verify {
        /// A head noted earlier, which the chain must still hold. The journal is then not read
        #[arg(long, value_name = "HASH", value_parser = hash)]
        head: Option<String>,
    },
}

fn hash(given: &str) -> Result<String> {
    hex::decode_to_slice(given, &mut [0; 32]).ok().map(|()| given.into()).context("expected 64 hexadecimal digits")
}

pub async fn run(instance: &Instance, command: AuditCommand, output: Output) -> Result<()> {
    match command {
        AuditCommand::List { limit } => {
            let (broker, mut records) = (broker(instance).await?, Vec::<AuditRecord>::new());
            loop {
                let before = records.last().map_or(i64::MAX, |record| record.seq);
                match answer(broker.list_audit(before, limit - records.len() as u32)).await? {
                    older if older.is_empty() => break,
                    older => records.extend(older),
                }
            }
            records.reverse();
            output.table(&records, ["SEQ", "TIME", "ID", "EVENT", "BY", "WHAT"], "No records.", |record| {
                let AuditRecord { seq, at, subject, event, actor, summary, .. } = record;
                [seq.to_string(), local_time_of(at), subject.clone(), event.clone(), actor.clone(), summary.clone()]
            })
        }
        AuditCommand::Verify { head } => {
            let verified = verify(instance, head).await?;
            if !verified.against_journal && verified.head.records > 0 && matches!(instance, Instance::System) {
                remark(
                    "It was not compared with the journal, so a cut tail would not show. Root can read the journal.",
                );
            }
            output.value(&verified, |Verified { head, .. }| {
                format!("The audit is whole: {}. Head: {}", text::count(head.records as usize, "record"), head.hash)
            })
        }
    }
}

#[derive(serde::Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Verified {
    #[serde(flatten)]
    head: crate::bus::interfaces::AuditHead,
    against_journal: bool,
}

pub async fn verify(instance: &Instance, given: Option<String>) -> Result<Verified> {
    let broker = broker(instance).await?;
    let copies =
        if given.is_none() && matches!(instance, Instance::System) { copies_in_journal(instance)? } else { Vec::new() };
    let head = answer(broker.verify_audit(given.as_deref().unwrap_or(""))).await?;
    // After a cut the numbers start again from there, so the last head of each rising run must be in the chain.
    for Copy { audit_seq, chain_head } in copies.chunk_by(|a, b| a.number() < b.number()).filter_map(<[_]>::last) {
        let verified = broker.verify_audit(chain_head).await.map_err(Failure::from);
        verified
            .map_err(|failure| failure.during(format_args!("the journal has record {audit_seq} as {chain_head}")))?;
    }
    Ok(Verified { head, against_journal: !copies.is_empty() })
}

#[derive(Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
struct Copy {
    audit_seq: String,
    chain_head: String,
}

impl Copy {
    fn number(&self) -> Option<i64> {
        self.audit_seq.parse().ok()
    }
}

/// Empty for a caller who may not read the journal.
fn copies_in_journal(instance: &Instance) -> Result<Vec<Copy>> {
    let user = nix::unistd::User::from_name(&Service::Approval.user())?.context("the approval broker has no user")?;
    // Older entries are of an installation that was purged. Only root can make the folder anew.
    let made = instance.state_dir(Service::Approval).metadata().and_then(|dir| dir.created()).ok();
    let since = made
        .map(jiff::Timestamp::try_from)
        .transpose()?
        .map(|made| format!("--since=@{}.{:06}", made.as_second(), made.subsec_microsecond()));
    let mut journal = Command::new("journalctl");
    journal.args(["--quiet", "--output=json", "--output-fields=AUDIT_SEQ,CHAIN_HEAD"]).args(since);
    // journald itself sets `_UID`, so no other user can add to these.
    let printed = journal
        .args([format!("_UID={}", user.uid), format!("MESSAGE_ID={}", log::AUDIT)])
        .output()
        .context("cannot run journalctl")?;
    serde_json::Deserializer::from_slice(&printed.stdout)
        .into_iter()
        .collect::<Result<_, _>>()
        .context("the journal has an audit entry that is malformed")
}
