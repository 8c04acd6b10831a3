//! The cap on what models may use in a day.

use super::usage;
use crate::{
    config::Budget,
    failure::{Kind, Result},
    store::Store,
};

/// Fails once today's calls have used the budget. Calls that are under way are not counted yet.
pub async fn check(store: &Store, budget: &Budget) -> Result<()> {
    let limit = budget.tokens_per_day;
    if limit == 0 {
        return Ok(());
    }
    let today = usage::today();
    let used = store.run(move |db| {
        // Providers charge about a tenth for a cached token.
        let mut sum = db.prepare_cached(
            "SELECT total(input_tokens - cached_tokens * 0.9 + output_tokens) FROM usage WHERE at >= unixepoch(?, 'utc') * 1000",
        )?;
        Ok(sum.query_row([today], |row| row.get::<_, f64>(0))?)
    });
    if used.await? < f64::from(limit) {
        return Ok(());
    }
    Err(Kind::Forbidden.because(format_args!(
        "today's budget of {limit} tokens is used up; wait for midnight, or raise `budget.tokens_per_day`"
    )))
}
