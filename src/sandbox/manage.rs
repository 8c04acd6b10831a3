//! What only a person does with a project: add it, set it up, take its files, and clear it away.

use std::sync::Arc;

use super::{
    Sandbox,
    cell::space,
    downloads, ledger,
    projects::{self, Locked},
    proposals, toolchains,
    vault::{Files, Vault},
};
use crate::{
    bus::{
        approval,
        channel::{Reader, Writer},
        sandbox::{NewProject, Project, Settings},
    },
    failure::{Kind, Result},
    name::Name,
    store::Json,
    text,
};

impl Sandbox {
    pub async fn add(&self, owner: String, new: NewProject, stream: &mut Reader) -> Result<Project> {
        let NewProject { slug, source, repository, history, ignored, settings } = new;
        let settings = toolchains::checked(&self.site, settings)?;
        let _lock = self.locks.take(&owner, &slug).await;
        let key = (owner.clone(), slug.clone());
        if self.store.run(move |db| projects::find(db, &key.0, &key.1)).await?.is_some() {
            return Err(
                Kind::Conflict.because(format_args!("you have a project `{slug}` already; give another with --slug"))
            );
        }
        // The row comes last, so whatever is here without one is half made or half removed.
        let dir = projects::dir(&self.site, &owner, &slug, repository);
        projects::delete_dir(&dir).await?;
        let git_dir = dir.join("git");
        let import = async {
            projects::create_dir(&git_dir)?;
            projects::create_dir(&git_dir.join("info"))?;
            projects::create_file(&git_dir.join("info/exclude"), &ignored)?;
            if let Some(history) = history.as_ref().filter(|history| !history.shallow.is_empty()) {
                projects::create_file(&git_dir.join("shallow"), &history.shallow)?;
            }
            Vault::open(&self.site, Some(&git_dir), "", Files::None).await?.import(history.as_ref(), stream).await
        };
        let first = match import.await {
            Ok(first) => first,
            Err(failure) => return projects::delete_dir(&dir).await.and(Err(failure)),
        };
        let added = self.store.run(move |db| {
            downloads::remember(db, &owner, &settings.registries.companions)?;
            let row = (&owner, &*slug, repository, source, Json(settings), first);
            db.execute("INSERT INTO projects VALUES (NULL, ?1, ?2, ?3, ?4, ?5, ?6, ?6)", row)?;
            projects::find(db, &owner, &slug)?.ok_or(rusqlite::Error::QueryReturnedNoRows)?.describe(db)
        });
        added.await
    }

    pub async fn list(&self, owner: String) -> Result<Vec<Project>> {
        self.store
            .run(move |db| projects::all(db, &owner)?.into_iter().map(|project| project.describe(db)).collect())
            .await
    }

    pub async fn set(&self, owner: &str, slug: &Name, settings: Settings) -> Result<Project> {
        let Locked { mut project, .. } = self.lock(owner, slug).await?;
        project.settings = toolchains::checked(&self.site, settings)?;
        let owner = owner.to_owned();
        let set = self.store.run(move |db| {
            downloads::remember(db, &owner, &project.settings.registries.companions)?;
            db.execute("UPDATE projects SET settings = ? WHERE id = ?", (Json(&project.settings), project.id))?;
            db.execute("UPDATE drafts SET prepared = '' WHERE project = ?", [project.id])?;
            project.describe(db)
        });
        set.await
    }

    /// Without the lock, as a person may take their time in a pager.
    async fn to_read(&self, owner: &str, slug: &Name) -> Result<(Vault, projects::Project)> {
        let locked = self.lock(owner, slug).await?;
        Ok((locked.vault(&self.site).await?, locked.project))
    }

    pub async fn send_landed(&self, owner: &str, slug: &Name, caller: &mut Writer) -> Result<()> {
        let (vault, project) = self.to_read(owner, slug).await?;
        vault.send_patch(&project.first, &project.head, caller).await
    }

    pub async fn export(&self, owner: &str, slug: &Name, caller: &mut Writer) -> Result<()> {
        let (vault, project) = self.to_read(owner, slug).await?;
        vault.send_archive(&project.head, caller).await
    }

    /// Gives the bytes that it freed.
    pub async fn collect(self: &Arc<Self>, owner: &str, slug: &Name) -> Result<u64> {
        let locked = self.lock(owner, slug).await?;
        let size = async || {
            let dir = locked.dir.clone();
            tokio::task::spawn_blocking(move || space::measure(&dir).0).await.unwrap_or(0)
        };
        let (before, drafts) = (size().await, self.drafts(&locked).await?);
        let (busy, idle): (Vec<_>, Vec<_>) = drafts.iter().partition(|draft| self.tasks.find(draft.id).is_some());
        let (project, person) = (locked.project.id, owner.to_owned());
        let proposed =
            self.store.run(move |db| ledger::forget_old(db, &person).and_then(|()| proposals::of_project(db, project)));
        let mut keep: Vec<_> =
            proposed.await?.iter().flat_map(|proposal| proposal.action.commit()).map(Into::into).collect();
        for draft in idle {
            keep.extend(self.shrink(&locked, draft).await?);
        }
        // A running task reads the vault's objects.
        if busy.is_empty() {
            keep.push(locked.project.head.clone());
            locked.vault(&self.site).await?.collect(&keep).await?;
        }
        Ok(before.saturating_sub(size().await))
    }

    pub async fn remove(self: &Arc<Self>, owner: &str, slug: &Name, force: bool) -> Result<()> {
        let locked = self.lock(owner, slug).await?;
        let drafts = self.drafts(&locked).await?;
        if !force {
            let (vault, project) = (locked.vault(&self.site).await?, &locked.project);
            let landed = vault.tree(&project.head).await? != vault.tree(&project.first).await?;
            let mut only_here = Vec::from_iter(landed.then(|| "what has landed".to_owned()));
            for draft in &drafts {
                only_here.extend(
                    self.unlanded(&locked, draft).await?.map(|_| format!("the changes in draft {}", draft.name)),
                );
            }
            if !only_here.is_empty() {
                let lost = text::one_line(&only_here.join(" and "), 500);
                return Err(Kind::Conflict.because(format_args!(
                    "this would delete {lost}; see `sim-one project diff` and `export`, then use --force"
                )));
            }
        }
        for draft in &drafts {
            self.tasks.forget(draft.id).await;
        }
        self.give_up(&locked, "the project was removed", |_| true).await?;
        self.consult::<()>(&approval::Request::Forget { owner: owner.into(), project: slug.clone() }).await?;
        let project = locked.project.id;
        self.store.run(move |db| Ok(db.execute("DELETE FROM projects WHERE id = ?", [project])?)).await?;
        projects::delete_dir(&locked.dir).await
    }
}
