//! Landing: the one way in which a draft becomes the project. What lands is the commit that its owner was shown.

use std::sync::Arc;

use rusqlite::{Connection, OptionalExtension};
use serde::{Deserialize, Serialize};

use super::{
    Sandbox,
    drafts::OnConflict,
    ledger::{self, Entry},
    projects::Locked,
};
use crate::{
    bus::{
        approval::{self, Action, Effect, Request, Standing, State},
        sandbox::{Draft, Landing},
    },
    failure::{Failure, Kind, Result},
    name::Name,
    store::Json,
    text,
};

/// Far more than anyone reads. With these, an action fits in a frame even if every byte needs escaping.
const MAX_DIFF_BYTES: usize = 8 << 20;
const MAX_LIST_BYTES: usize = 2 << 20;

#[derive(Clone, Serialize, Deserialize)]
pub struct Land {
    pub effect: Effect,
    pub session: String,
    pub draft: Draft,
    /// A person asked for it themselves, so no turn will come back for it.
    pub by_person: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Proposal {
    request: Land,
    /// Each time that the project moves, the owner is asked anew, and that is another effect to the approval broker.
    asked_as: Effect,
    draft_id: i64,
    pub landing: approval::Landing,
}

fn proposal(db: &Connection, effect: &Effect) -> Result<Option<Proposal>> {
    let mut query = db.prepare_cached("SELECT proposal FROM proposals WHERE owner = ? AND effect = ?")?;
    Ok(query.query_row((&effect.owner, &effect.id), |row| row.get(0)).optional()?.map(|Json(proposal)| proposal))
}

pub fn proposals(db: &Connection, project: i64) -> Result<Vec<Proposal>> {
    let mut query = db.prepare("SELECT proposal FROM proposals WHERE project = ?")?;
    Ok(query.query_map([project], |row| row.get(0).map(|Json(proposal)| proposal))?.collect::<Result<_, _>>()?)
}

/// The landings that people asked for, which the broker takes up again when it starts.
pub fn left_to_broker(db: &Connection) -> Result<Vec<Land>> {
    let mut query =
        db.prepare("SELECT proposal -> 'request' FROM proposals WHERE proposal ->> '$.request.by_person'")?;
    Ok(query.query_map([], |row| row.get(0).map(|Json(request)| request))?.collect::<Result<_, _>>()?)
}

fn close(db: &Connection, effect: &Effect, outcome: &Result<Landing>) -> Result<()> {
    db.execute("DELETE FROM proposals WHERE owner = ? AND effect = ?", (&effect.owner, &effect.id))?;
    ledger::finish(db, effect, outcome)
}

/// The compare-and-swap.
fn move_head(db: &Connection, project: i64, from: &str, to: &str) -> Result<()> {
    match db.execute("UPDATE projects SET head = ? WHERE id = ? AND head = ?", (to, project, from))? {
        1 => Ok(()),
        _ => Err(Kind::Conflict.because("the project changed meanwhile")),
    }
}

impl Sandbox {
    /// Takes a landing as far as it can go now. It may be called again at any time, and lands at most once.
    pub async fn land(self: &Arc<Self>, request: &Land) -> Result<Landing> {
        let locked = self.lock(&request.effect.owner, &request.draft.project).await?;
        let (effect, digest) = (request.effect.clone(), ledger::digest(request));
        let stored = self.store.run(move |db| Ok((ledger::start(db, &effect, digest)?, proposal(db, &effect)?)));
        let proposal = match stored.await? {
            (Entry::Done(outcome), _) => return outcome,
            (Entry::New | Entry::Started, proposal) => proposal,
        };
        let outcome = self.advance(&locked, request, proposal).await;
        if matches!(outcome, Ok(Landing::AwaitingApproval { .. }) | Err(Failure { kind: Kind::Unavailable, .. })) {
            return outcome;
        }
        let (effect, outcome) = (request.effect.clone(), outcome.map_err(|failure| failure.during("nothing landed")));
        self.store.run(move |db| close(db, &effect, &outcome).map(|()| outcome)).await?
    }

    async fn advance(
        self: &Arc<Self>,
        locked: &Locked,
        request: &Land,
        mut stored: Option<Proposal>,
    ) -> Result<Landing> {
        loop {
            let proposal = match stored.take() {
                Some(proposal) => proposal,
                None => match self.propose(locked, request).await? {
                    Some(proposal) => proposal,
                    None => return Ok(Landing::Unchanged),
                },
            };
            let (effect, action) = (proposal.asked_as.clone(), Action::Land(proposal.landing.clone()));
            let digest = action.digest();
            let ask = Request::Ask { effect: effect.clone(), session: request.session.clone(), action };
            match self.consult(&ask).await? {
                Standing { state: State::Pending, id, .. } => return Ok(Landing::AwaitingApproval { approval_id: id }),
                // The yes was for a project that is no more: merge, and ask again.
                Standing { state: State::Approved, .. } if proposal.landing.base != locked.project.head => {
                    self.withdraw(effect)
                }
                // Whatever its state, only the approval broker's own answer to this lets anything land.
                _ => {
                    self.approval.call::<()>(&Request::Redeem { effect, digest }).await?;
                    return self.commit(locked, proposal).await;
                }
            }
        }
    }

    /// Stores a commit of the draft as it is now. None if that would change nothing.
    async fn propose(&self, locked: &Locked, request: &Land) -> Result<Option<Proposal>> {
        let Some(mut draft) = self.find_draft(locked, &request.draft.name).await? else { return Ok(None) };
        self.catch_up(locked, &mut draft, OnConflict::WriteMarkers).await?;
        let (vault, base) = (locked.reading(&self.site, &draft.name).await?, draft.base);
        let tree = vault.snapshot().await?;
        let unshowable = |failure: Failure| match failure.kind {
            Kind::TooLarge => Kind::Invalid.because(format_args!(
                "the diff cannot be shown: {failure}; ignore generated files, or land it in parts"
            )),
            _ => failure,
        };
        let files = vault.changes(&base, &tree, MAX_LIST_BYTES).await.map_err(unshowable)?;
        if files.is_empty() {
            return Ok(None);
        }
        let diff = vault.diff(&base, &tree, MAX_DIFF_BYTES).await.map_err(unshowable)?;
        let commit = vault.commit(&tree, &base, &format!("Land the draft {}", draft.name)).await?;
        let proposal = Proposal {
            request: request.clone(),
            asked_as: Effect { owner: request.effect.owner.clone(), id: format!("{} on {base}", request.effect.id) },
            draft_id: draft.id,
            landing: approval::Landing {
                project: locked.project.slug.clone(),
                draft: draft.name,
                base,
                commit,
                files,
                diff,
            },
        };
        let project = locked.project.id;
        let stored = self.store.run(move |db| {
            let Effect { owner, id } = &proposal.request.effect;
            db.execute("INSERT OR REPLACE INTO proposals VALUES (?, ?, ?, ?)", (owner, id, project, Json(&proposal)))?;
            Ok(Some(proposal))
        });
        stored.await
    }

    async fn commit(&self, locked: &Locked, Proposal { request, draft_id, landing, .. }: Proposal) -> Result<Landing> {
        let project = locked.project.id;
        let committed = self.store.run(move |db| {
            let approval::Landing { base, commit, files, .. } = landing;
            move_head(db, project, &base, &commit)?;
            db.execute("UPDATE drafts SET base = ? WHERE id = ? AND base = ?", (&commit, draft_id, &base))?;
            let paths: Vec<_> = files.iter().map(|file| &*file.path).collect();
            let summary = text::one_line(&paths.join(", "), 200);
            db.execute("INSERT INTO landings VALUES (NULL, ?, ?, ?)", (project, &base, summary))?;
            let landed = Ok(Landing::Landed { commit, files: files.len() });
            close(db, &request.effect, &landed).and(landed)
        });
        committed.await
    }

    pub async fn waits(&self, effect: &Effect) -> Result<bool> {
        let effect = effect.clone();
        let asked_as = self.store.run(move |db| {
            let mut query =
                db.prepare_cached("SELECT proposal -> 'asked_as' FROM proposals WHERE owner = ? AND effect = ?")?;
            Ok(query.query_row((&effect.owner, &effect.id), |row| row.get(0)).optional()?)
        });
        let Some(Json(effect)) = asked_as.await? else { return Ok(false) };
        Ok(self.consult::<Standing>(&Request::Look { effect }).await?.state == State::Pending)
    }

    /// Where the landing stands once this request has its answer.
    pub async fn after_answer(self: &Arc<Self>, request: &Land, approval: &str) -> Result<Landing> {
        let moved_on = || async {
            // In a task of its own, as a caller that goes away must not stop it between the approval and the landing.
            let (sandbox, request) = (self.clone(), request.clone());
            let landing = tokio::spawn(async move { sandbox.land(&request).await }).await;
            let landing = landing.map_err(|error| Kind::Failed.because(error))??;
            Ok(Some(landing).filter(
                |landing| !matches!(landing, Landing::AwaitingApproval { approval_id } if approval_id == approval),
            ))
        };
        self.hints.until(approval, moved_on).await
    }

    /// Lands it when it is approved, whether or not anyone waits.
    pub fn see_through(self: &Arc<Self>, request: Land, mut approval: String) {
        let sandbox = self.clone();
        tokio::spawn(async move {
            while let Ok(Landing::AwaitingApproval { approval_id }) = sandbox.after_answer(&request, &approval).await {
                approval = approval_id;
            }
        });
    }

    pub async fn abandon(self: &Arc<Self>, effect: Effect) -> Result<()> {
        let stored = || {
            let effect = effect.clone();
            self.store.run(move |db| proposal(db, &effect))
        };
        let Some(Proposal { request, .. }) = stored().await? else { return Ok(()) };
        let _lock = self.locks.take(&effect.owner, &request.draft.project).await;
        match stored().await? {
            Some(proposal) => self.give_up(proposal, State::Withdrawn.refusal("")).await,
            None => Ok(()),
        }
    }

    pub async fn give_up(self: &Arc<Self>, Proposal { request, asked_as, .. }: Proposal, why: Failure) -> Result<()> {
        self.store.run(move |db| close(db, &request.effect, &Err(why.during("nothing landed")))).await?;
        self.withdraw(asked_as);
        Ok(())
    }

    /// Takes the last landing out again, by a further commit, and gives the files that it had changed.
    pub async fn undo(&self, owner: &str, slug: &Name) -> Result<String> {
        let locked = self.lock(owner, slug).await?;
        let (project, head) = (locked.project.id, locked.project.head.clone());
        let last = self.store.run(move |db| {
            let query = "SELECT id, before, summary FROM landings WHERE project = ? ORDER BY id DESC";
            Ok(db.query_row(query, [project], |row| row.try_into()).optional()?)
        });
        let (id, before, summary): (i64, String, String) =
            last.await?.ok_or_else(|| Kind::NotFound.because(format_args!("`{slug}` has no landing to undo")))?;
        let vault = locked.vault(&self.site).await?;
        let commit = vault.commit(&vault.tree(&before).await?, &head, "Undo the last landing").await?;
        let undone = self.store.run(move |db| {
            move_head(db, project, &head, &commit)?;
            db.execute("DELETE FROM landings WHERE id = ?", [id])?;
            Ok(summary)
        });
        undone.await
    }
}
