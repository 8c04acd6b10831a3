//! Stored rules, and the bundle of them that governs one event.

mod file;

use std::num::NonZeroU32;

use rusqlite::{Connection, Row};

use self::file::{Clause, Denied, Protocol};
use super::{
    event::{Event, MessageKind},
    tools::Worker,
};
use crate::{
    bus::{chat::Connector, interfaces::ProtocolRecord},
    config::document::Document,
    failure::{Kind, Result},
    store::Json,
};

const BASE: &[&str] = &[include_str!("base/conduct.toml"), include_str!("base/terminal.toml")];

/// The protocols of one stored event. Only [`Bundle::load`] makes one, and a model call or a tool call needs one.
pub struct Bundle {
    /// The highest priority first.
    protocols: Vec<Loaded>,
}

struct Loaded {
    id: String,
    rules: Vec<String>,
    clauses: Vec<Clause>,
}

impl Loaded {
    fn from_row(row: &Row) -> Result<Self> {
        let id: String = row.get(0)?;
        let damaged = |error| Kind::Failed.because(format_args!("protocol `{id}` is damaged: {error}"));
        let (Json(rules), Json(clauses)) = (row.get(1).map_err(damaged)?, row.get(2).map_err(damaged)?);
        Ok(Self { id, rules, clauses })
    }
}

impl Bundle {
    pub fn load(db: &Connection, event: &Event) -> Result<Self> {
        Self::select(db, event).map_err(|failure| failure.during("cannot load the protocols, so no model was asked"))
    }

    fn select(db: &Connection, event: &Event) -> Result<Self> {
        check_base(db)?;
        let mut matching = db.prepare_cached(
            "SELECT id, rules, clauses FROM protocols
             WHERE user IN ('', ?) AND project IN ('', ?) AND client IN ('', ?) AND connector IN ('', ?) AND kind IN ('', ?)
             ORDER BY base DESC, priority DESC, id",
        )?;
        let selectors = (&event.owner, &event.project, &event.client, &event.connector, &event.kind);
        Ok(Self { protocols: matching.query_and_then(selectors, Loaded::from_row)?.collect::<Result<_>>()? })
    }

    pub fn ids(&self) -> Vec<String> {
        self.protocols.iter().map(|protocol| protocol.id.clone()).collect()
    }

    pub fn rules(&self) -> impl Iterator<Item = &str> {
        self.protocols.iter().flat_map(|protocol| &protocol.rules).map(String::as_str)
    }

    fn clauses(&self) -> impl Iterator<Item = (&str, &Clause)> {
        self.protocols.iter().flat_map(|protocol| protocol.clauses.iter().map(|clause| (&*protocol.id, clause)))
    }

    /// The id of a protocol that denies this tool.
    pub fn denies(&self, name: &str) -> Option<&str> {
        self.clauses()
            .find(|(_, clause)| matches!(clause, Clause::Deny(Denied { tool: Some(tool), .. }) if tool == name))
            .map(|(id, _)| id)
    }

    pub fn denies_worker(&self, name: Worker) -> Option<&str> {
        self.clauses()
            .find(|(_, clause)| matches!(clause, Clause::Deny(Denied { worker: Some(worker), .. }) if *worker == name))
            .map(|(id, _)| id)
    }

    /// The strictest of `limit` and every clause: a protocol only tightens.
    pub fn step_limit(&self, limit: u32) -> u32 {
        let limits = self
            .clauses()
            .filter_map(|(_, clause)| if let Clause::Limit { steps } = clause { Some(*steps) } else { None });
        limits.map(NonZeroU32::get).fold(limit, u32::min)
    }
}

/// Whether every stored protocol can be loaded.
pub fn check(db: &Connection) -> Result<()> {
    check_base(db)?;
    let mut all = db.prepare("SELECT id, rules, clauses FROM protocols")?;
    all.query_and_then([], Loaded::from_row)?.try_for_each(|loaded| loaded.map(drop))
}

/// An emptied store must not pass for one in which nothing matches.
fn check_base(db: &Connection) -> Result<()> {
    let stored: u32 =
        db.prepare_cached("SELECT count(*) FROM protocols WHERE base")?.query_row([], |row| row.get(0))?;
    if stored as usize != BASE.len() {
        return Err(Kind::Failed.because("a base protocol is missing from the store; restart sim-one to restore it"));
    }
    Ok(())
}

/// Makes the stored base protocols those of this version.
pub fn seed(db: &Connection) -> Result<()> {
    db.execute("DELETE FROM protocols WHERE base", [])?;
    BASE.iter().try_for_each(|text| save(db, &Protocol::parse(&Document { file: "a base protocol", text })?))
}

/// Stores a person's protocol, in place of any that has its id.
pub fn add(db: &Connection, document: &Document) -> Result<String> {
    let protocol = Protocol::parse(document)?;
    if protocol.is_base() {
        return Err(document.mistake(protocol.id.span(), "id", "ids that start with `base.` are reserved"));
    }
    save(db, &protocol)?;
    Ok(protocol.id.get_ref().to_string())
}

fn save(db: &Connection, protocol: &Protocol) -> Result<()> {
    let to = &protocol.applies_to;
    db.execute(
        "INSERT OR REPLACE INTO protocols VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        (
            &**protocol.id.get_ref(),
            &protocol.name,
            protocol.is_base(),
            protocol.priority,
            to.connector.map_or("", Connector::name),
            to.kind.map_or("", MessageKind::name),
            to.user.as_deref().unwrap_or(""),
            to.client.as_deref().unwrap_or(""),
            to.project.as_deref().unwrap_or(""),
            Json(&protocol.rules),
            Json(&protocol.enforce),
        ),
    )?;
    Ok(())
}

pub fn list(db: &Connection) -> Result<Vec<ProtocolRecord>> {
    let mut all = db.prepare("SELECT id, name, priority, base FROM protocols ORDER BY base DESC, priority DESC, id")?;
    let rows = all.query_map([], |row| {
        let (id, name, priority, base) = row.try_into()?;
        Ok(ProtocolRecord { id, name, priority, base })
    })?;
    Ok(rows.collect::<Result<_, _>>()?)
}

pub fn remove(db: &Connection, id: &str) -> Result<()> {
    if db.execute("DELETE FROM protocols WHERE id = ? AND NOT base", [id])? == 0 {
        return Err(
            Kind::NotFound.because(format_args!("there is no protocol {id:?} to remove; base protocols always stay"))
        );
    }
    Ok(())
}
