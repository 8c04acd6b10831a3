//! Which draft a session works in.
//!
//! A new draft is slow to make and has no build caches. So a session takes over one that is idle, and what another
//! session left unlanded there is shelved until that one comes back.

use std::sync::Arc;

use rusqlite::{Connection, OptionalExtension};

use super::{Sandbox, drafts::Draft, projects::Locked, proposals};
use crate::{
    failure::{Kind, Result},
    name::Name,
    store::Millis,
};

/// The session of a draft that is changing hands. Its files are nobody's.
const NOBODY: &str = "";

/// Its base and its tree.
fn shelf(db: &Connection, project: i64, session: &str) -> Result<Option<(String, String)>> {
    let mut query = db.prepare_cached("SELECT base, tree FROM shelves WHERE project = ? AND session = ?")?;
    Ok(query.query_row((project, session), |row| row.try_into()).optional()?)
}

impl Sandbox {
    pub async fn has_worked(&self, locked: &Locked, session: &str) -> Result<bool> {
        let (project, session) = (locked.project.id, session.to_owned());
        let found = self.store.run(move |db| {
            let has_draft = db
                .prepare_cached("SELECT 1 FROM drafts WHERE project = ? AND session = ?")?
                .exists((project, &session))?;
            Ok(has_draft || shelf(db, project, &session)?.is_some())
        });
        found.await
    }

    pub async fn claim(self: &Arc<Self>, locked: &Locked, session: &str) -> Result<Draft> {
        let drafts = self.drafts(locked).await?;
        if let Some(own) = drafts.iter().find(|draft| draft.session.as_deref() == Some(session) && session != NOBODY) {
            return Ok(own.clone());
        }
        let (project, session) = (locked.project.id, session.to_owned());
        let wanted = session.clone();
        let (shelved, proposed) = self
            .store
            .run(move |db| Ok((shelf(db, project, &wanted)?, proposals::drafts_in_question(db, project)?)))
            .await?;
        let is_idle = |draft: &&Draft| {
            let is_free = draft.session.as_ref().is_some_and(|holder| !self.tasks.is_leased(project, holder));
            is_free && self.tasks.is_idle(draft.id) && !proposed.contains(&draft.id)
        };
        let draft = match drafts.iter().filter(is_idle).max_by_key(|draft| draft.claimed_at) {
            Some(draft) => draft.clone(),
            None => {
                let mut names = (1..).filter_map(|number| format!("task-{number}").parse::<Name>().ok());
                let name = names
                    .find(|name| drafts.iter().all(|draft| draft.name != *name))
                    .ok_or_else(|| Kind::Failed.because("no name is left"))?;
                self.make_draft(locked, name, Some(NOBODY.into())).await?
            }
        };

        let vault = self.writing(locked, &draft).await?;
        let (head, tree) = (&locked.project.head, self.tree_in(&vault, &draft).await?);
        let left = draft.session.clone().filter(|holder| holder != NOBODY);
        let left = if tree == vault.tree(&draft.base).await? {
            None
        } else {
            left.map(|holder| (project, holder, draft.base.clone(), tree.clone()))
        };
        let id = draft.id;
        let vacated = self.store.run(move |db| {
            left.map(|shelf| db.execute("INSERT OR REPLACE INTO shelves VALUES (?, ?, ?, ?)", shelf)).transpose()?;
            Ok(db.execute("UPDATE drafts SET session = ? WHERE id = ?", (NOBODY, id))?)
        });
        vacated.await?;
        let (base, files) = match shelved {
            Some(shelved) => shelved,
            None => (head.clone(), vault.tree(head).await?),
        };
        self.check_out(&vault, &draft, &tree, files).await?;
        let claimed = self.store.run(move |db| {
            db.execute("DELETE FROM shelves WHERE project = ? AND session = ?", (project, &session))?;
            db.execute(
                "UPDATE drafts SET session = ?, base = ?, claimed_at = ? WHERE id = ?",
                (&session, &base, Millis::now(), id),
            )?;
            Ok(Draft { session: Some(session), base, ..draft })
        });
        claimed.await
    }
}
