//! Drafts: private copies of a project, in which anything may be done because nothing is real.

use std::{path::PathBuf, sync::Arc};

use rusqlite::Connection;

use super::{
    Sandbox,
    cell::Site,
    projects::{self, Locked},
    vault::{self, Files, Vault},
};
use crate::{
    bus::{channel::Writer, sandbox},
    failure::{Kind, Result},
    name::Name,
};

const MAX_PER_PROJECT: usize = 32;
/// No draft can have this name.
const SCRATCH_INDEX: &str = "_scratch";

#[derive(Clone)]
pub struct Draft {
    pub id: i64,
    pub name: Name,
    pub base: String,
    pub prepared: String,
}

/// What to do when a draft's changes and the project's touch the same lines.
#[derive(PartialEq)]
pub enum OnConflict {
    StayBehind,
    WriteMarkers,
}

pub fn all(db: &Connection, project: i64) -> Result<Vec<Draft>> {
    let mut query = db.prepare_cached("SELECT id, name, base, prepared FROM drafts WHERE project = ? ORDER BY name")?;
    let rows = query.query_map([project], |row| {
        let (id, name, base, prepared) = row.try_into()?;
        Ok(Draft { id, name, base, prepared })
    })?;
    Ok(rows.collect::<Result<_, _>>()?)
}

impl Locked {
    pub fn draft_dir(&self, name: &Name) -> PathBuf {
        self.dir.join("drafts").join(&**name)
    }

    pub fn files_dir(&self, name: &Name) -> PathBuf {
        self.draft_dir(name).join("files")
    }

    /// The sandbox's home, which keeps package managers' caches from task to task.
    pub fn home_dir(&self, name: &Name) -> PathBuf {
        self.draft_dir(name).join("home")
    }

    async fn writing(&self, site: &Site, draft: &Name) -> Result<Vault> {
        Vault::open(site, Some(&self.git_dir()), draft, Files::Write(&self.files_dir(draft))).await
    }

    async fn delete_files(&self, draft: &Name) -> Result<()> {
        let _ = std::fs::remove_file(self.git_dir().join(vault::index_name(draft)));
        projects::delete_dir(&self.draft_dir(draft)).await
    }
}

impl Sandbox {
    /// Git with the draft's files. While its task runs, a file could change just as Git notes it, and then pass for
    /// unchanged for good. So Git then gets a copy of the index, which nothing reads again.
    pub async fn reading(&self, locked: &Locked, draft: &Draft) -> Result<Vault> {
        let mut index = draft.name.to_string();
        if self.tasks.find(draft.id).is_some() {
            let (from, to) = (vault::index_name(&index), vault::index_name(SCRATCH_INDEX));
            projects::copy_file(&locked.git_dir().join(from), &locked.git_dir().join(to))?;
            index = SCRATCH_INDEX.into();
        } else {
            self.tasks.stop(draft.id).await;
        }
        Vault::open(&self.site, Some(&locked.git_dir()), &index, Files::Read(&locked.files_dir(&draft.name))).await
    }

    pub async fn drafts(&self, locked: &Locked) -> Result<Vec<Draft>> {
        let project = locked.project.id;
        self.store.run(move |db| all(db, project)).await
    }

    /// None for the default draft before its first use. Any other name that is not there is a mistake.
    pub async fn find_draft(&self, locked: &Locked, name: &Name) -> Result<Option<Draft>> {
        match self.drafts(locked).await?.into_iter().find(|draft| draft.name == *name) {
            None if **name != *sandbox::DEFAULT_DRAFT => {
                Err(Kind::NotFound.because(format_args!("`{}` has no draft `{name}`", locked.project.slug)))
            }
            found => Ok(found),
        }
    }

    pub async fn find_or_make_draft(&self, locked: &Locked, name: &Name) -> Result<Draft> {
        let drafts = self.drafts(locked).await?;
        if let Some(draft) = drafts.iter().find(|draft| draft.name == *name) {
            return Ok(draft.clone());
        } else if drafts.len() >= MAX_PER_PROJECT {
            return Err(Kind::Busy.because(format_args!(
                "the project has {MAX_PER_PROJECT} drafts; use `sim-one project gc` or `discard`"
            )));
        }
        // The row comes last, so whatever is here without one is half made.
        locked.delete_files(name).await?;
        projects::create_dir(&locked.files_dir(name))?;
        let (project, base, name) = (locked.project.id, locked.project.head.clone(), name.clone());
        locked.writing(&self.site, &name).await?.check_out(&[&base]).await?;
        let made = self.store.run(move |db| {
            let id = db.prepare("INSERT INTO drafts VALUES (NULL, ?, ?, ?, '')")?.insert((project, &*name, &base))?;
            Ok(Draft { id, name, base, prepared: String::new() })
        });
        made.await
    }

    /// Merges what has landed since the draft's base into its files, which ends its task. Gives the files in conflict.
    pub async fn catch_up(&self, locked: &Locked, draft: &mut Draft, on_conflict: OnConflict) -> Result<Vec<String>> {
        let head = locked.project.head.clone();
        if draft.base == head {
            return Ok(Vec::new());
        }
        self.tasks.stop(draft.id).await;
        let vault = locked.writing(&self.site, &draft.name).await?;
        let files = vault.snapshot().await?;
        let merged = vault.merge(&vault.commit(&files, &[&draft.base], "The draft").await?, &head).await?;
        if merged.conflicts.is_empty() || on_conflict == OnConflict::WriteMarkers {
            vault.check_out(&[&files, &merged.tree]).await?;
            let row = (head.clone(), draft.id);
            self.store.run(move |db| Ok(db.execute("UPDATE drafts SET base = ? WHERE id = ?", row)?)).await?;
            draft.base = head;
        }
        Ok(merged.conflicts)
    }

    pub async fn send_changes(&self, owner: &str, which: &sandbox::Draft, caller: &mut Writer) -> Result<()> {
        let locked = self.lock(owner, &which.project).await?;
        let Some(draft) = self.find_draft(&locked, &which.name).await? else { return Ok(()) };
        let vault = self.reading(&locked, &draft).await?;
        let tree = vault.snapshot().await?;
        // A person may take their time in a pager.
        drop(locked);
        vault.send_patch(&draft.base, &tree, caller).await
    }

    pub async fn discard(self: &Arc<Self>, owner: &str, which: &sandbox::Draft) -> Result<()> {
        let locked = self.lock(owner, &which.project).await?;
        match self.find_draft(&locked, &which.name).await? {
            Some(draft) => self.delete_draft(&locked, &draft).await,
            None => Ok(()),
        }
    }

    async fn delete_draft(self: &Arc<Self>, locked: &Locked, draft: &Draft) -> Result<()> {
        self.tasks.forget(draft.id).await;
        let id = draft.id;
        self.give_up(locked, "its draft was discarded", |proposal| proposal.snapshot.draft == id).await?;
        self.store.run(move |db| Ok(db.execute("DELETE FROM drafts WHERE id = ?", [id])?)).await?;
        locked.delete_files(&draft.name).await
    }

    /// The tree of its files, if that is not its base's.
    pub async fn unlanded(&self, locked: &Locked, draft: &Draft) -> Result<Option<String>> {
        let vault = self.reading(locked, draft).await?;
        let tree = vault.snapshot().await?;
        Ok((tree != vault.tree(&draft.base).await?).then_some(tree))
    }

    /// Deletes an idle draft's caches, or all of it if it has no changes. Gives the tree that it still needs.
    pub async fn shrink(self: &Arc<Self>, locked: &Locked, draft: &Draft) -> Result<Option<String>> {
        self.tasks.forget(draft.id).await;
        let id = draft.id;
        self.store.run(move |db| Ok(db.execute("UPDATE drafts SET prepared = '' WHERE id = ?", [id])?)).await?;
        projects::delete_dir(&locked.home_dir(&draft.name)).await?;
        let tree = self.unlanded(locked, draft).await?;
        match tree {
            Some(_) => locked.writing(&self.site, &draft.name).await?.clean().await?,
            None => self.delete_draft(locked, draft).await?,
        }
        Ok(tree)
    }
}
