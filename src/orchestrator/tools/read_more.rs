use std::fmt;

use futures_util::future::BoxFuture;
use rusqlite::Connection;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Action, Performed};
use crate::{
    bus::chat::Status,
    failure::{Kind, Result},
    orchestrator::{
        event::{self, MessageKind},
        gate::Permit,
        journal::{self, Step},
        sessions,
    },
    text,
};

const PAGE_BYTES: usize = 64 << 10;
/// Room for the line that says how to read on.
const POINTER_BYTES: usize = 100;

/// Read the whole of a search hit, or the rest of a result that was cut.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ReadMore {
    /// The id shown with the hit or the cut.
    id: String,
    /// The byte to start at.
    #[serde(default)]
    offset: usize,
}

/// Names a stored text for the model. It grants nothing: the owner is checked on each use.
#[derive(Clone, Copy)]
pub enum Handle {
    Turn { event: i64 },
    Result { event: i64, lane: i64, place: usize },
}

impl Action for ReadMore {
    fn perform(self: Box<Self>, permit: Permit<'_>) -> BoxFuture<'_, Result<Performed>> {
        Box::pin(async move {
            let unknown = || Kind::NotFound.because("nothing has this id. Use one that a result showed you");
            let (handle, owner) = (Handle::parse(&self.id).ok_or_else(unknown)?, permit.event().owner.clone());
            // A child session sees nothing of the conversation, or of another's session.
            let own = |event, lane| event == permit.event().seq && lane == permit.lane;
            if permit.lane != 0 && !matches!(handle, Handle::Result { event, lane, .. } if own(event, lane)) {
                return Err(unknown());
            }
            let (whole, untrusted) =
                permit.store().run(move |db| handle.read(db, &owner)).await?.ok_or_else(unknown)?;
            if untrusted {
                permit.scope().mark_untrusted("reading an untrusted conversation").await?;
            }
            if matches!(handle, Handle::Turn { .. }) {
                permit.has_read("past conversations".into());
            }
            if self.offset >= whole.len() {
                return Err(
                    Kind::Invalid.because(format_args!("`offset` is past the end: the text has {} bytes", whole.len()))
                );
            }
            Ok(Performed::Done(handle.page(&whole, self.offset, PAGE_BYTES)))
        })
    }
}

impl Handle {
    fn parse(id: &str) -> Option<Self> {
        let numbers =
            id.strip_prefix('t')?.split('.').map(|number| number.parse().ok()).collect::<Option<Vec<i64>>>()?;
        match numbers[..] {
            [event] => Some(Self::Turn { event }),
            [event, lane, place] => Some(Self::Result { event, lane, place: place.try_into().ok()? }),
            _ => None,
        }
    }

    /// With whether its session is untrusted.
    fn read(self, db: &Connection, owner: &str) -> Result<Option<(String, bool)>> {
        let (Self::Turn { event } | Self::Result { event, .. }) = self;
        let Some(stored) = event::owned_by_seq(db, owner, event)? else { return Ok(None) };
        let untrusted = sessions::is_untrusted(db, &stored.session)?;
        let text = match self {
            Self::Turn { .. }
                if stored.kind == MessageKind::Imported.name() || !journal::is_admitted(&journal::read(db, event)?) =>
            {
                None
            }
            Self::Turn { .. } => {
                let reply = stored.outcome.filter(|outcome| outcome.status == Status::Completed);
                Some(format!(
                    "Person: {}\nAssistant: {}",
                    stored.message,
                    reply.map(|reply| reply.text).unwrap_or_default()
                ))
            }
            Self::Result { lane, place, .. } => {
                match journal::read_lane(db, event, lane)?.steps.get(place).map(|step| &**step) {
                    Some(Step::Result(result)) => Some(result.content.clone()),
                    _ => None,
                }
            }
        };
        Ok(text.map(|text| (text, untrusted)))
    }

    /// About `max_bytes` of the text, from its start and more from its end, with how to read what is between.
    pub fn ends(self, whole: &str, max_bytes: usize) -> String {
        if whole.len() <= max_bytes.max(2 * POINTER_BYTES) {
            return whole.into();
        }
        let middle = &whole[..whole.ceil_char_boundary(whole.len() - max_bytes * 2 / 3)];
        format!("{}\n{}", self.page(middle, 0, max_bytes / 3), &whole[middle.len()..])
    }

    /// About `max_bytes` of the text that this handle names, from `offset`, ending with how to read on.
    pub fn page(self, whole: &str, offset: usize, max_bytes: usize) -> String {
        let rest = &whole[whole.floor_char_boundary(offset)..];
        if rest.len() <= max_bytes.max(POINTER_BYTES) {
            return rest.into();
        }
        let shown = text::head(rest, max_bytes.saturating_sub(POINTER_BYTES));
        let left = rest.len() - shown.len();
        format!(
            "{shown}\n[cut: for {left} more bytes, call read_more {{\"id\":\"{self}\",\"offset\":{}}}]",
            whole.len() - left
        )
    }
}

impl fmt::Display for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Turn { event } => write!(f, "t{event}"),
            Self::Result { event, lane, place } => write!(f, "t{event}.{lane}.{place}"),
        }
    }
}
