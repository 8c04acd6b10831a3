//! A task: the cell on one draft. It lasts while anyone holds it, and at its end nothing is left running.

use std::{
    collections::HashMap,
    path::Path,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;

use super::{
    Sandbox,
    cell::{
        Cell, Event, Mount, USER_ID,
        space::{Allowance, Usage},
        wire::Setup,
    },
    downloads::Downloads,
    drafts::{Draft, OnConflict},
    projects::{self, Locked},
    toolchains::{self, HOME},
    vault,
};
use crate::{
    bus::sandbox,
    failure::{Kind, Result},
};

const MAX_TASKS: usize = 64;
/// A task's own processes can keep the preparation from ending, and the project is locked meanwhile.
const PREPARE_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(60);

pub struct Task {
    pub cell: Arc<Cell>,
    pub downloads: Arc<Downloads>,
    /// Why it may delete but not write.
    pub full: Option<String>,
}

struct Slot {
    task: Weak<Task>,
    /// Outlives the task until its last process is gone.
    cell: Weak<Cell>,
    usage: Arc<Usage>,
}

/// By the id of their draft.
#[derive(Default)]
pub struct Tasks(Mutex<HashMap<i64, Slot>>);

impl Tasks {
    pub fn find(&self, draft: i64) -> Option<Arc<Task>> {
        self.0.lock().get(&draft)?.task.upgrade().filter(|task| task.cell.is_running())
    }

    pub fn count(&self) -> usize {
        self.0.lock().values().filter(|slot| slot.task.strong_count() > 0).count()
    }

    /// Returns once nothing runs in the draft.
    pub async fn stop(&self, draft: i64) {
        let cell = self.0.lock().get(&draft).and_then(|slot| slot.cell.upgrade());
        if let Some(cell) = cell {
            cell.stop().await;
        }
    }

    /// As [`Self::stop`], for a draft whose size is about to change.
    pub async fn forget(&self, draft: i64) {
        self.stop(draft).await;
        self.0.lock().remove(&draft);
    }
}

impl Task {
    /// Lets go of the task. If nobody else holds it, returns once nothing of it is left running.
    pub async fn release(self: Arc<Self>) {
        if let Some(task) = Arc::into_inner(self) {
            task.cell.stop().await;
        }
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        let cell = self.cell.clone();
        tokio::spawn(async move { cell.stop().await });
    }
}

impl Sandbox {
    /// Joins the draft's task, or starts one.
    pub async fn hold(self: &Arc<Self>, owner: &str, which: &sandbox::Draft) -> Result<Arc<Task>> {
        let locked = self.lock(owner, &which.project).await?;
        let mut draft = self.find_or_make_draft(&locked, &which.name).await?;
        let task = match self.tasks.find(draft.id) {
            Some(task) => task,
            None => {
                self.tasks.stop(draft.id).await;
                self.catch_up(&locked, &mut draft, OnConflict::StayBehind).await?;
                self.start_task(&locked, &draft).await?
            }
        };
        if draft.prepared != draft.base && task.full.is_none() {
            self.prepare(&task, draft).await?;
        }
        Ok(task)
    }

    async fn start_task(self: &Arc<Self>, locked: &Locked, draft: &Draft) -> Result<Arc<Task>> {
        if self.tasks.count() >= MAX_TASKS {
            return Err(Kind::Busy.because(format_args!("{MAX_TASKS} tasks are running; wait for one to end")));
        }
        let (project, home) = (&locked.project, locked.home_dir(&draft.name));
        projects::create_dir(&home)?;
        // The same for every draft of the project, as build caches hold paths.
        let directory = Path::new("/workspace").join(projects::relative_path(&project.slug, project.repository));
        let mut mounts = toolchains::mounts(&self.site, &project.settings)?;
        mounts.extend([
            Mount::Writable(locked.files_dir(&draft.name), directory.clone()),
            Mount::Writable(home, HOME.into()),
            Mount::ReadOnly(locked.git_dir(), "/sim-one/git".into()),
        ]);
        let mut files = vec![
            ("passwd".into(), format!("sandbox:x:{USER_ID}:{USER_ID}::{HOME}:/bin/sh\n")),
            ("group".into(), format!("sandbox:x:{USER_ID}:\n")),
            ("hosts".into(), "127.0.0.1 localhost sandbox\n::1 localhost\n".into()),
        ];
        files.extend(toolchains::files(&project.settings));
        let (environment, proxy) =
            (toolchains::environment(&project.settings), Some(self.egress_config.private_hosts.clone()));
        let setup = Setup { files, environment, directory, proxy, ..Setup::default() };

        let usage = self.tasks.0.lock().get(&draft.id).map(|slot| slot.usage.clone());
        let usage = usage.unwrap_or_else(|| Usage::new(locked.draft_dir(&draft.name)));
        let allowance = Allowance::for_draft(&self.site, usage.clone()).await?;
        let full = allowance.full.clone();
        let cell = Arc::new(Cell::start(&self.site, mounts, setup, allowance).await?);
        let task = Arc::new(Task { downloads: Downloads::serve(self.clone(), cell.clone()), cell, full });
        self.tasks
            .0
            .lock()
            .insert(draft.id, Slot { task: Arc::downgrade(&task), cell: Arc::downgrade(&task.cell), usage });
        Ok(task)
    }

    /// All of it is a convenience, so a draft in which it fails is still usable.
    async fn prepare(&self, task: &Task, draft: Draft) -> Result<()> {
        let script = ["sh", "-c", include_str!("prepare.sh"), "prepare", &draft.base, &vault::index_name(&draft.name)];
        let mut process = task.cell.spawn(script.map(Into::into).into()).await?;
        let _ =
            tokio::time::timeout(PREPARE_TIMEOUT, async { while !matches!(process.next().await, Event::Ended(_)) {} })
                .await;
        self.store
            .run(move |db| {
                Ok(db.execute("UPDATE drafts SET prepared = ? WHERE id = ?", (draft.base, draft.id)).map(drop)?)
            })
            .await
    }
}
