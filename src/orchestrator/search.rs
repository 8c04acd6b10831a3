//! Full-text search over a person's ended turns.

use std::sync::atomic::{AtomicUsize, Ordering};

use jiff::Timestamp;
use rusqlite::Connection;

use crate::{
    failure::{Kind, Result},
    store::{Millis, Store},
    text,
};

const MAX_WORDS: usize = 24;

/// Keeps the backlog of unindexed turns short. A search indexes whatever is left, so it misses nothing.
#[derive(Default)]
pub struct Indexer {
    backlog: AtomicUsize,
}

impl Indexer {
    /// A batch is due after 64 short turns, or fewer long ones.
    const BATCH_BYTES: usize = 256 << 10;
    const TURN_BYTES: usize = 4 << 10;

    pub fn turn_ended(&self, store: &Store, bytes: usize) {
        let weight = Self::TURN_BYTES + bytes;
        if self.backlog.fetch_add(weight, Ordering::Relaxed) + weight >= Self::BATCH_BYTES {
            self.backlog.store(0, Ordering::Relaxed);
            drop(store.run(catch_up));
        }
    }
}

fn catch_up(db: &Connection) -> Result<()> {
    let index =
        "INSERT INTO search (rowid, message, reply) SELECT seq, message, reply FROM searchable WHERE seq IN unindexed";
    if db.prepare_cached(index)?.execute([])? > 0 {
        db.prepare_cached("DELETE FROM unindexed")?.execute([])?;
    }
    Ok(())
}

/// Words to look for. They are never read as the search engine's own syntax.
pub struct Query {
    /// Longest first, as a guess at rarest first.
    words: Vec<String>,
}

impl Query {
    pub fn new(text: &str) -> Result<Self> {
        let words = text.split(|c: char| c.is_whitespace() || c.is_control() || c.is_ascii_punctuation());
        let mut words: Vec<_> = words
            .filter(|word| word.chars().any(char::is_alphanumeric))
            .take(MAX_WORDS)
            .map(|word| text::head(word, 200).to_owned())
            .collect();
        if words.is_empty() {
            return Err(Kind::Invalid.because("the query has no words"));
        }
        words.sort_by_key(|word| std::cmp::Reverse(word.len()));
        Ok(Self { words })
    }

    fn expression(&self) -> String {
        self.words.iter().map(|word| format!("\"{word}\"")).collect::<Vec<_>>().join(" OR ")
    }

    /// The words in scripts that are written without spaces. The index knows only whole runs of those.
    fn unspaced(&self) -> impl Iterator<Item = &String> {
        let unspaced = |c| matches!(c, '\u{e00}'..='\u{eff}' | '\u{3040}'..='\u{9fff}' | '\u{ac00}'..='\u{d7af}');
        self.words.iter().filter(move |word| word.chars().any(unspaced))
    }

    /// About `max_bytes` of `whole`, around a word of the query. FTS5's `snippet` is quadratic in the matches.
    pub fn excerpt(&self, whole: &str, max_bytes: usize) -> String {
        if whole.len() <= max_bytes {
            return whole.into();
        }
        let folded = whole.to_ascii_lowercase();
        let exact = self.words.iter().map(String::as_str);
        let stems = self.words.iter().map(|word| text::head(word, 5));
        let found = exact.chain(stems).find_map(|word| folded.find(&word.to_ascii_lowercase())).unwrap_or(0);
        let start = whole.floor_char_boundary(found.saturating_sub(max_bytes / 3));
        let shown = text::head(&whole[start..], max_bytes);
        let dots = |omitted| if omitted { "…" } else { "" };
        format!("{}{shown}{}", dots(start > 0), dots(start + shown.len() < whole.len()))
    }
}

pub struct Hit {
    pub event: i64,
    pub at: Timestamp,
    pub message: String,
    pub reply: String,
    pub untrusted: bool,
}

/// The best first, and the newer of two that are as good.
pub fn find(db: &Connection, owner: &str, query: &Query, limit: u32, also_untrusted: bool) -> Result<Vec<Hit>> {
    catch_up(db)?;
    let mut ranked = db.prepare_cached(
        "SELECT seq FROM search CROSS JOIN events ON seq = search.rowid CROSS JOIN sessions ON sessions.id = session
         WHERE search MATCH ?1 AND events.owner = ?2 AND (?4 OR NOT untrusted)
         ORDER BY bm25(search), seq DESC LIMIT ?3",
    )?;
    let mut scanned = db.prepare_cached(
        "SELECT seq FROM events JOIN searchable USING (seq) JOIN sessions ON sessions.id = session
         WHERE events.owner = ?2 AND admitted AND (?4 OR NOT untrusted) AND (instr(events.message, ?1) OR instr(reply, ?1))
         ORDER BY seq DESC LIMIT ?3",
    )?;
    let mut events: Vec<i64> = ranked
        .query_map((query.expression(), owner, limit, also_untrusted), |row| row.get(0))?
        .collect::<Result<_, _>>()?;
    for word in query.unspaced() {
        for event in scanned.query_map((word, owner, limit, also_untrusted), |row| row.get(0))? {
            let event = event?;
            if events.len() < limit as usize && !events.contains(&event) {
                events.push(event);
            }
        }
    }
    let mut read = db.prepare_cached(
        "SELECT received_at, events.message, reply, untrusted
         FROM events JOIN searchable USING (seq) JOIN sessions ON sessions.id = session WHERE seq = ?",
    )?;
    let hit = |event| {
        let (Millis(at), message, reply, untrusted) = read.query_row([event], |row| row.try_into())?;
        Ok(Hit { event, at, message, reply, untrusted })
    };
    events.into_iter().map(hit).collect()
}
