//! The record of what each model call used.

use jiff::tz::TimeZone;

use crate::{
    bus::{access::Person, chat::Usage, interfaces::UsageRecord, model::Request},
    config::models::Card,
    failure::Result,
    store::{Millis, Store},
};

/// One request to a provider. If it is dropped midway, it is recorded as failed, with what it had used by then.
pub struct Entry<'a> {
    store: &'a Store,
    row: Option<[String; 4]>,
    pub usage: Usage,
}

impl<'a> Entry<'a> {
    pub fn new(store: &'a Store, request: &Request, name: &str, card: &Card) -> Self {
        let row = [request.owner.clone(), request.event.clone(), name.into(), card.model.clone()];
        Self { store, row: Some(row), usage: Usage::default() }
    }

    pub fn record(&mut self, failed: bool) -> Option<impl Future<Output = Result<()>> + use<>> {
        let [owner, event, card, model] = self.row.take()?;
        let Usage { input_tokens, cached_tokens, output_tokens } = self.usage;
        let row = (Millis::now(), owner, event, card, model, failed, input_tokens, cached_tokens, output_tokens);
        Some(self.store.run(move |db| {
            db.prepare_cached("INSERT INTO usage VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?)")?.execute(row)?;
            Ok(())
        }))
    }
}

impl Drop for Entry<'_> {
    fn drop(&mut self) {
        drop(self.record(true));
    }
}

/// The local date, as SQLite reads it.
pub fn today() -> String {
    jiff::Timestamp::now().to_zoned_datetime(TimeZone::system()).date().to_string()
}

/// Totals for today and the days before it. The administrator sees everyone's.
pub async fn by_day(store: &Store, person: Person, days: u32) -> Result<Vec<UsageRecord>> {
    let today = today();
    let since = format!("-{} days", days.clamp(1, 36_500) - 1);
    let totals = store.run(move |db| {
        let mut totals = db.prepare(
            "SELECT date(at / 1000, 'unixepoch', 'localtime') AS day, owner, card,
                    count(*), sum(failed), sum(input_tokens), sum(cached_tokens), sum(output_tokens)
             FROM usage WHERE at >= unixepoch(?1, ?2, 'utc') * 1000 AND (?3 OR owner = ?4)
             GROUP BY day, owner, card ORDER BY day, owner, card",
        )?;
        let rows = totals.query_map((today, since, person.administrator, person.name), |row| {
            let (day, user, card, calls, failed_calls, input_tokens, cached_tokens, output_tokens) = row.try_into()?;
            Ok(UsageRecord { day, user, card, calls, failed_calls, input_tokens, cached_tokens, output_tokens })
        })?;
        Ok(rows.collect::<Result<_, _>>()?)
    });
    totals.await
}
