use futures_util::future::BoxFuture;
use jiff::tz::TimeZone;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Action, Handle, Performed};
use crate::{
    failure::Result,
    orchestrator::{
        gate::Permit,
        search::{self, Hit, Query},
    },
};

const MAX_HITS: u32 = 8;
const EXCERPT_BYTES: usize = 500;

/// Search this person's past conversations with you. Use it only when they refer to something said before that you
/// cannot see.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Search {
    /// A few keywords.
    query: String,
    /// Also those that hold text from third parties. Only if the person asks.
    #[serde(default)]
    untrusted: bool,
}

impl Action for Search {
    fn perform(self: Box<Self>, permit: Permit<'_>) -> BoxFuture<'_, Result<Performed>> {
        Box::pin(async move {
            let (query, owner) = (Query::new(&self.query)?, permit.event().owner.clone());
            let also_untrusted = self.untrusted || permit.scope().live.is_untrusted();
            let (hits, query) = permit
                .store()
                .run(move |db| Ok((search::find(db, &owner, &query, MAX_HITS, also_untrusted)?, query)))
                .await?;
            if hits.is_empty() {
                let instead =
                    if permit.event().project.is_some() { " For the project's files, call delegate." } else { "" };
                return Ok(Performed::Done(format!("No past conversation has any of these words.{instead}")));
            }
            if hits.iter().any(|hit| hit.untrusted) {
                permit.scope().mark_untrusted("reading an untrusted conversation").await?;
            }
            permit.has_read("past conversations".into());
            Ok(Performed::Done(hits.iter().map(|hit| describe(hit, &query)).collect::<Vec<_>>().join("\n\n")))
        })
    }
}

fn describe(hit: &Hit, query: &Query) -> String {
    let day = hit.at.to_zoned_datetime(TimeZone::system()).date();
    let (message, reply) = (query.excerpt(&hit.message, EXCERPT_BYTES), query.excerpt(&hit.reply, EXCERPT_BYTES));
    format!("[id {}, {day}]\nPerson: {message}\nAssistant: {reply}", Handle::Turn { event: hit.event })
}
