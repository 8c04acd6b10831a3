//! Requests and grants in the database. It loads what `machine` needs, and stores what `machine` decides.

use jiff::{SignedDuration, Timestamp};
use rusqlite::{Connection, OptionalExtension, Params, Row};

use super::{
    audit,
    machine::{self, Actor, Answer, Change, Grant, Request},
    prompt,
};
use crate::{
    bus::{
        access::Person,
        approval::{Action, Effect, Host, Scope, Standing, State},
        interfaces::AuditRecord,
    },
    failure::{Kind, Result},
    name::Name,
    store::{Json, Millis, Word},
    text,
};

const MAX_PENDING_PER_PERSON: u32 = 200;

/// One transaction, at one time.
pub struct Book<'a> {
    pub db: &'a Connection,
    pub now: Timestamp,
    /// The audit records that it has made, each with the event that it is part of.
    pub written: Vec<(AuditRecord, Option<String>)>,
}

fn request(row: &Row) -> rusqlite::Result<Request> {
    let (
        id,
        owner,
        effect,
        session,
        digest,
        Json(scopes),
        Word(state),
        by_grant,
        reason,
        Millis(asked_at),
        Millis(expires),
    ) = row.try_into()?;
    let effect = Effect { owner, id: effect };
    Ok(Request { id, effect, session, digest, scopes, state, by_grant, reason, asked_at, expires })
}

impl Book<'_> {
    fn requests(&self, condition: &str, values: impl Params) -> Result<Vec<Request>> {
        let mut query = self.db.prepare_cached(&format!("SELECT * FROM requests WHERE {condition}"))?;
        Ok(query.query_map(values, request)?.collect::<Result<_, _>>()?)
    }

    fn find(&self, effect: &Effect) -> Result<Option<Request>> {
        Ok(self.requests("owner = ? AND effect = ?", (&effect.owner, &effect.id))?.pop())
    }

    fn of(&self, effect: &Effect) -> Result<Request> {
        self.find(effect)?.ok_or_else(|| Kind::Forbidden.because("no approval was asked for it"))
    }

    /// Someone else's request is as absent as one that never was.
    pub fn visible(&self, person: &Person, id: &str) -> Result<Request> {
        let found = self.requests("id = lower(?)", [id])?.pop();
        found.filter(|request| machine::may_see(person, &request.effect.owner)).ok_or_else(|| {
            Kind::NotFound
                .because(format_args!("you have no request {:?}; see `sim-one approval list`", text::head(id, 40)))
        })
    }

    /// Those that may still change, the next to expire first.
    pub fn open(&self) -> Result<Vec<Request>> {
        self.requests("state IN ('pending', 'approved') ORDER BY expires", [])
    }

    pub fn summary(&self, request: &str) -> Result<String> {
        let mut query = self.db.prepare_cached("SELECT summary FROM actions WHERE request = ?")?;
        Ok(query.query_row([request], |row| row.get(0))?)
    }

    pub fn action(&self, request: &Request) -> Result<Action> {
        let query = "SELECT action FROM actions WHERE request = ?";
        let Json::<Action>(action) = self.db.query_row(query, [&request.id], |row| row.get(0))?;
        if action.digest() != request.digest {
            return Err(Kind::Failed.because("the stored action is not the one that was asked for; deny it"));
        }
        Ok(action)
    }

    /// The live grants of one owner, or of all.
    pub fn numbered_grants(&self, owner: Option<&str>) -> Result<Vec<(i64, Grant)>> {
        let mut query = self.db.prepare_cached("SELECT * FROM grants WHERE owner = ifnull(?, owner) ORDER BY id")?;
        let rows = query.query_map([owner], |row| {
            let (id, owner, Json(scope), session, expires): (_, _, _, _, Option<Millis>) = row.try_into()?;
            Ok((id, Grant { owner, scope, session, expires: expires.map(|expires| expires.0) }))
        })?;
        let mut grants: Vec<(i64, Grant)> = rows.collect::<Result<_, _>>()?;
        grants.retain(|(_, grant)| grant.is_live(self.now));
        Ok(grants)
    }

    fn grants(&self, owner: &str) -> Result<Vec<Grant>> {
        Ok(self.numbered_grants(Some(owner))?.into_iter().map(|(_, grant)| grant).collect())
    }

    pub fn ask(&mut self, effect: Effect, session: String, action: &Action, life: SignedDuration) -> Result<Standing> {
        let digest = action.digest();
        match self.find(&effect)? {
            Some(asked) if asked.digest == digest => return self.look(&effect),
            Some(_) => return Err(Kind::Conflict.because("this effect was asked for with another action")),
            None => {}
        }
        let pending = self.open()?.into_iter().filter(|request| request.effect.owner == effect.owner).count();
        if pending >= MAX_PENDING_PER_PERSON as usize {
            return Err(
                Kind::Busy.because(format_args!("{MAX_PENDING_PER_PERSON} requests wait for an answer already"))
            );
        }
        let new = Request {
            id: self.unused_id()?,
            effect: effect.clone(),
            session,
            digest,
            scopes: action.scopes(),
            state: State::Pending,
            by_grant: false,
            reason: String::new(),
            asked_at: self.now,
            expires: self.now + life,
        };
        self.save(&new)?;
        let mut insert = self.db.prepare_cached("INSERT INTO actions VALUES (?, ?, ?)")?;
        insert.execute((&new.id, prompt::summary(action), Json(action)))?;
        self.apply(new.ask(&self.grants(&effect.owner)?, self.now))?;
        self.look(&effect)
    }

    /// Short enough to type, and random, so that a slip of the finger names no other request.
    fn unused_id(&self) -> Result<String> {
        loop {
            let id = format!("{:08x}", getrandom::u32().map_err(|error| Kind::Failed.because(error))?);
            if self
                .db
                .prepare_cached("SELECT 1 FROM requests WHERE id = ?")?
                .query_row([&id], |_| Ok(()))
                .optional()?
                .is_none()
            {
                return Ok(id);
            }
        }
    }

    pub fn look(&self, effect: &Effect) -> Result<Standing> {
        let request = self.of(effect)?;
        Ok(Standing { state: request.state_at(self.now), id: request.id, reason: request.reason })
    }

    pub fn decide(&mut self, person: &Person, id: &str, answer: Answer) -> Result<()> {
        let decided = self.visible(person, id)?.decide(person, answer, self.now);
        self.apply(decided.map_err(|failure| failure.during(format_args!("cannot decide {id}")))?)
    }

    pub fn redeem(&mut self, effect: &Effect, digest: &str) -> Result<()> {
        self.apply([self.of(effect)?.redeem(digest, &self.grants(&effect.owner)?, self.now)?])
    }

    pub fn covers(&self, effect: &Effect, host: &Host) -> Result<()> {
        self.of(effect)?.covers(host, &self.grants(&effect.owner)?, self.now)
    }

    pub fn granted(&self, owner: &str, session: &str, scopes: &[Scope]) -> Result<Vec<bool>> {
        let grants = self.grants(owner)?;
        Ok(scopes.iter().map(|scope| machine::granted(&grants, owner, session, scope, self.now)).collect())
    }

    pub fn forget(&mut self, owner: &str, project: &Name) -> Result<()> {
        self.apply(
            self.numbered_grants(Some(owner))?
                .into_iter()
                .filter_map(|(id, grant)| machine::forget(id, grant, project)),
        )
    }

    pub fn withdraw(&mut self, effect: &Effect, reason: String) -> Result<()> {
        self.apply(self.find(effect)?.and_then(|request| request.withdraw(reason)))
    }

    /// Writes down what has expired, and gives the time at which the next request will.
    pub fn expire(&mut self) -> Result<Option<Timestamp>> {
        let (open, now) = (self.open()?, self.now);
        self.apply(open.iter().filter_map(|request| request.expire(now)))?;
        Ok(open.iter().map(|request| request.expires).find(|&expires| expires > now))
    }

    pub fn grant(&mut self, person: &Person, scope: Scope, expires: Option<Timestamp>) -> Result<()> {
        let grant = Grant { owner: person.name.clone(), scope, session: None, expires };
        self.apply([Change::Grant(grant, Actor::Person(person.name.clone()))])
    }

    pub fn revoke(&mut self, person: &Person, id: i64) -> Result<()> {
        let found = self.numbered_grants(None)?.into_iter().find(|(number, _)| *number == id);
        let change = found.and_then(|(_, grant)| machine::revoke(id, grant, person));
        self.apply([change
            .ok_or_else(|| Kind::NotFound.because(format_args!("you have no grant {id}; see `sim-one grant list`")))?])
    }

    fn apply(&mut self, changes: impl IntoIterator<Item = Change>) -> Result<()> {
        for change in changes {
            let event = if let Change::Request(request, _) = &change { request.effect.event() } else { None };
            let entry = match change {
                Change::Request(request, actor) => {
                    self.save(&request)?;
                    audit::Entry::of_request(&request, self.summary(&request.id)?, actor)
                }
                // A twin would go on allowing what the person thinks that they have revoked.
                Change::Grant(grant, _) if self.grants(&grant.owner)?.contains(&grant) => continue,
                Change::Grant(grant, actor) => {
                    let row = (&grant.owner, Json(&grant.scope), &grant.session, grant.expires.map(Millis));
                    let id = self.db.prepare_cached("INSERT INTO grants VALUES (NULL, ?, ?, ?, ?)")?.insert(row)?;
                    audit::Entry::of_grant("granted", id, &grant, actor)
                }
                Change::Revoke(id, grant, actor) => {
                    self.db.execute("DELETE FROM grants WHERE id = ?", [id])?;
                    audit::Entry::of_grant("revoked", id, &grant, actor)
                }
            };
            self.written.push((audit::append(self.db, self.now, entry)?, event));
        }
        Ok(())
    }

    fn save(&self, request: &Request) -> Result<()> {
        let Request { id, effect, session, digest, scopes, state, by_grant, reason, asked_at, expires } = request;
        let mut save = self.db.prepare_cached(
            "INSERT INTO requests VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11)
             ON CONFLICT (id) DO UPDATE SET state = ?7, by_grant = ?8, reason = ?9, expires = ?11",
        )?;
        let (asked_at, expires) = (Millis(*asked_at), Millis(*expires));
        save.execute((
            id,
            &effect.owner,
            &effect.id,
            session,
            digest,
            Json(scopes),
            state.name(),
            by_grant,
            reason,
            asked_at,
            expires,
        ))?;
        Ok(())
    }
}
