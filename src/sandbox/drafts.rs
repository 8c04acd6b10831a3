//! Drafts: private copies of a project, in which anything may be done because nothing is real.

use std::path::PathBuf;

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
    text,
};

const MAX_PER_PROJECT: usize = 32;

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

    pub async fn reading(&self, site: &Site, draft: &Name) -> Result<Vault> {
        Vault::open(site, Some(&self.git_dir()), draft, Files::Read(&self.files_dir(draft))).await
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
        locked.writing(&self.site, &name).await?.check_out(&base).await?;
        let made = self.store.run(move |db| {
            let id = db.prepare("INSERT INTO drafts VALUES (NULL, ?, ?, ?, '')")?.insert((project, &*name, &base))?;
            Ok(Draft { id, name, base, prepared: String::new() })
        });
        made.await
    }

    /// Merges what has landed since the draft's base into its files. That ends its task.
    pub async fn catch_up(&self, locked: &Locked, draft: &mut Draft, on_conflict: OnConflict) -> Result<()> {
        let head = locked.project.head.clone();
        if draft.base == head {
            return Ok(());
        }
        self.tasks.stop(draft.id).await;
        let vault = locked.writing(&self.site, &draft.name).await?;
        let work = vault.commit(&vault.snapshot().await?, &draft.base, "The draft").await?;
        let merged = vault.merge(&work, &head).await?;
        if merged.conflicts.is_empty() || on_conflict == OnConflict::WriteMarkers {
            vault.check_out(&merged.tree).await?;
            let row = (head.clone(), draft.id);
            self.store.run(move |db| Ok(db.execute("UPDATE drafts SET base = ? WHERE id = ?", row)?)).await?;
            draft.base = head;
        }
        if merged.conflicts.is_empty() || on_conflict == OnConflict::StayBehind {
            return Ok(());
        }
        Err(Kind::Conflict.because(format_args!(
            "the project has changed in the same places as the draft; resolve the conflicts now marked in {}, and land again",
            text::one_line(&merged.conflicts.join(", "), 1000)
        )))
    }

    pub async fn send_changes(&self, owner: &str, which: &sandbox::Draft, caller: &mut Writer) -> Result<()> {
        let locked = self.lock(owner, &which.project).await?;
        let Some(draft) = self.find_draft(&locked, &which.name).await? else { return Ok(()) };
        let vault = locked.reading(&self.site, &draft.name).await?;
        let tree = vault.snapshot().await?;
        // A person may take their time in a pager.
        drop(locked);
        vault.send_patch(&draft.base, &tree, caller).await
    }

    pub async fn discard(&self, owner: &str, which: &sandbox::Draft) -> Result<()> {
        let locked = self.lock(owner, &which.project).await?;
        match self.find_draft(&locked, &which.name).await? {
            Some(draft) => self.delete_draft(&locked, &draft).await,
            None => Ok(()),
        }
    }

    async fn delete_draft(&self, locked: &Locked, draft: &Draft) -> Result<()> {
        self.tasks.forget(draft.id).await;
        let id = draft.id;
        self.store.run(move |db| Ok(db.execute("DELETE FROM drafts WHERE id = ?", [id])?)).await?;
        locked.delete_files(&draft.name).await
    }

    /// The tree of its files, if that is not its base's.
    pub async fn unlanded(&self, locked: &Locked, draft: &Draft) -> Result<Option<String>> {
        let vault = locked.reading(&self.site, &draft.name).await?;
        let tree = vault.snapshot().await?;
        Ok((tree != vault.tree(&draft.base).await?).then_some(tree))
    }

    /// Deletes an idle draft's caches, or all of it if it has no changes. Gives the tree that it still needs.
    pub async fn shrink(&self, locked: &Locked, draft: &Draft) -> Result<Option<String>> {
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
