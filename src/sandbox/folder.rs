//! Keeping a project and its owner's own folder in step. The person's command does the reading and writing there.

use super::{Sandbox, projects};
use crate::{
    bus::{
        channel::{Reader, Writer},
        sandbox::{Branch, Sync, Unapplied},
    },
    failure::{Kind, Result},
    name::Name,
    store::Json,
};

impl Sandbox {
    /// Takes in what the person has changed. That needs no approval, as it is their own doing.
    pub async fn sync(
        &self,
        owner: &str,
        Sync { project, parent, whole, checkout, history }: Sync,
        stream: &mut Reader,
    ) -> Result<String> {
        let locked = self.lock(owner, &project).await?;
        let moved = || Kind::Conflict.because("the project has changes that the folder has yet to get");
        if locked.project.head != parent || locked.project.applied != parent {
            return Err(moved());
        }
        let head = locked.vault(&self.site).await?.import(Some(&parent), whole, history.as_ref(), stream).await?;
        // Which new files count depends on what is included.
        if checkout.included != locked.project.checkout.included {
            self.drafts(&locked).await?.iter().for_each(|draft| drop(self.tasks.take_tree(draft.id)));
        }
        let id = locked.project.id;
        let synced = self.store.run(move |db| {
            if db.prepare_cached("SELECT 1 FROM branches WHERE project = ? AND NOT delivered")?.exists([id])? {
                return Err(moved());
            }
            projects::move_head(db, id, &parent, &head)?;
            db.execute("UPDATE projects SET applied = head, checkout = ? WHERE id = ?", (Json(checkout), id))?;
            Ok(head)
        });
        synced.await
    }

    /// Sends the old and the new content of each file, as `git cat-file --batch` prints them.
    pub async fn unapplied(&self, owner: &str, slug: &Name, caller: &mut Writer) -> Result<Unapplied> {
        let locked = self.lock(owner, slug).await?;
        let (id, head) = (locked.project.id, locked.project.head.clone());
        let branches = self.store.run(move |db| {
            let mut query =
                db.prepare_cached("SELECT name, tip, base, is_new FROM branches WHERE project = ? AND NOT delivered")?;
            let rows = query.query_map([id], |row| {
                row.try_into().map(|(name, tip, base, is_new)| Branch { name, tip, base, is_new })
            })?;
            Ok(rows.collect::<Result<_, _>>()?)
        });
        let files = match locked.project.applied == head {
            true => Vec::new(),
            false => locked.vault(&self.site).await?.send_versions(&locked.project.applied, &head, caller).await?,
        };
        Ok(Unapplied { applied: locked.project.applied.clone(), head, files, branches: branches.await? })
    }

    pub async fn send_pack(&self, owner: &str, slug: &Name, branch: &Branch, caller: &mut Writer) -> Result<()> {
        self.lock(owner, slug).await?.vault(&self.site).await?.send_pack(&branch.base, &branch.tip, caller).await
    }

    pub async fn mark_applied(&self, owner: &str, slug: &Name, head: String, branches: Vec<Branch>) -> Result<()> {
        let locked = self.lock(owner, slug).await?;
        let id = locked.project.id;
        let marked = self.store.run(move |db| {
            db.execute("UPDATE projects SET applied = ? WHERE id = ?", (head, id))?;
            let deliver =
                "UPDATE branches SET delivered = tip = ?3, base = ?3, is_new = 0 WHERE project = ?1 AND name = ?2";
            branches.iter().try_for_each(|branch| Ok(db.execute(deliver, (id, &branch.name, &branch.tip)).map(drop)?))
        });
        marked.await
    }
}
