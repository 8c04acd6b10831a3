//! Checks: each in a fresh cell with nothing else running, and recorded with the tree that it ran on.

use std::sync::Arc;

use rusqlite::{Connection, OptionalExtension};

use super::{
    Sandbox,
    command::{Input, Job},
    drafts::{Draft, OnConflict, Place},
    projects::Project,
};
use crate::{
    bus::{
        approval::{Check, Effect, Outcome},
        channel::Channel,
        sandbox::Exit,
        work::{Evidence, Ran},
    },
    failure::{Kind, Result},
    store::Json,
    text,
};

const MAX_CHECKS: usize = 12;
const MAX_COMMAND_BYTES: usize = 2000;
const MAX_OUTPUT_BYTES: usize = 6000;

/// `key` is a tree, or stands for a session's last run before a change.
fn recorded(db: &Connection, project: i64, key: &str) -> Result<Vec<Check>> {
    let mut query = db.prepare_cached("SELECT checks FROM evidence WHERE project = ? AND key = ?")?;
    Ok(query.query_row((project, key), |row| row.get(0)).optional()?.map_or_else(Vec::new, |Json(checks)| checks))
}

fn not_run(command: &str, by_owner: bool) -> Check {
    Check { command: command.into(), by_owner, outcome: Outcome::NotRun, before: Outcome::NotRun }
}

impl Sandbox {
    /// What is known of exactly this tree. A check that the owner set is always among them.
    pub async fn checks_of(&self, project: &Project, tree: &str) -> Result<Vec<Check>> {
        let (id, tree) = (project.id, tree.to_owned());
        let mut checks = self.store.run(move |db| recorded(db, id, &tree)).await?;
        let missing =
            project.settings.checks.iter().filter(|&command| checks.iter().all(|check| check.command != *command));
        checks.extend(missing.map(|command| not_run(command, true)).collect::<Vec<_>>());
        Ok(checks)
    }

    pub async fn check(
        self: &Arc<Self>,
        place: &Place,
        session: &str,
        chosen: Vec<String>,
        before_the_change: bool,
        channel: &mut Channel,
    ) -> Result<Evidence> {
        if chosen.len() > MAX_CHECKS || chosen.iter().any(|command| command.len() > MAX_COMMAND_BYTES) {
            return Err(Kind::Invalid
                .because(format_args!("a task has at most {MAX_CHECKS} checks of {MAX_COMMAND_BYTES} bytes")));
        }
        let (locked, mut draft) = self.open_draft(place).await?;
        let _alone = self.tasks.exclude_others(draft.id);
        self.tasks.stop(draft.id).await;
        self.catch_up(&locked, &mut draft, OnConflict::StayBehind).await?;
        let (project, own) = (locked.project.id, &locked.project.settings.checks);
        let mut checks: Vec<_> = own.iter().map(|command| not_run(command, true)).collect();
        for command in chosen.iter().map(|command| command.trim()).filter(|command| !command.is_empty()) {
            if checks.iter().all(|check| check.command != command) {
                checks.push(not_run(command, false));
            }
        }
        let mut tree = self.snapshot(&locked, &draft).await?.1;
        let (before_key, known) = (format!("before {session}"), self.checks_of(&locked.project, &tree).await?);
        drop(locked);

        let passed_already = |check: &Check| {
            known.iter().any(|known| known.command == check.command && known.outcome == Outcome::Passed)
        };
        let mut runs = vec![Ran { exit: Exit::Code(0), output: String::new() }; checks.len()];
        let is_known = before_the_change && checks.iter().all(passed_already);
        if !checks.is_empty() && !is_known {
            for may_adopt in [!before_the_change, false] {
                for (check, ran) in checks.iter().zip(&mut runs) {
                    *ran = self.run_check(place, &draft, session, check, channel).await?;
                    draft.prepared.clone_from(&draft.base);
                }
                match self.tidy(place, &draft, &tree, may_adopt).await? {
                    Traces::Adopted(after) => tree = after,
                    Traces::Undone(files) if !before_the_change => {
                        let why = format!(
                            "the checks keep changing {}, so they say nothing of these files",
                            text::one_line(&files.join(", "), 300)
                        );
                        runs.iter_mut().for_each(|ran| ran.exit = Exit::Stopped(why.clone()));
                        break;
                    }
                    Traces::None | Traces::Undone(_) => break,
                }
            }
        }

        let key = if before_the_change { before_key.clone() } else { tree.clone() };
        let stored = self.store.run(move |db| {
            let earlier = if before_the_change { Vec::new() } else { recorded(db, project, &before_key)? };
            for (check, ran) in checks.iter_mut().zip(&runs) {
                check.outcome = if ran.exit == Exit::Code(0) { Outcome::Passed } else { Outcome::Failed };
                check.before = earlier
                    .iter()
                    .find(|earlier| earlier.command == check.command)
                    .map_or(Outcome::NotRun, |earlier| earlier.outcome);
            }
            db.execute("INSERT OR REPLACE INTO evidence VALUES (?, ?, ?)", (project, key, Json(&checks)))?;
            Ok(checks.into_iter().zip(runs).collect())
        });
        let checks = stored.await?;
        let vault = self.lock(&place.owner, &place.project).await?.vault(&self.site).await?;
        let files = vault.changes(&draft.base, &tree).await?.into_iter().map(|file| file.path).collect();
        Ok(Evidence { tree, files, checks })
    }

    async fn run_check(
        self: &Arc<Self>,
        place: &Place,
        draft: &Draft,
        session: &str,
        check: &Check,
        channel: &mut Channel,
    ) -> Result<Ran> {
        let locked = self.lock(&place.owner, &place.project).await?;
        let task = self.start_task(&locked, draft).await?;
        drop(locked);
        self.prepare(&task, draft).await?;
        let job = Job {
            // A check that a crash cut short is simply run again, so its id serves only its downloads.
            effect: Effect { owner: place.owner.clone(), id: uuid::Uuid::now_v7().to_string() },
            session: session.into(),
            place: place.clone(),
            // Without `pipefail`, a check that is piped into `tail` could not fail.
            arguments: ["bash", "-o", "pipefail", "-c", &check.command].map(Into::into).into(),
            seconds: None,
            input: Input::None,
            streams: false,
        };
        let ran = self.perform(&task, &job, channel).await;
        task.cell.stop().await;
        ran.map(|ran| Ran { output: text::ends(&ran.output, MAX_OUTPUT_BYTES), ..ran })
    }

    /// Deals with what the checks did to the draft's files.
    async fn tidy(self: &Arc<Self>, place: &Place, draft: &Draft, tree: &str, may_adopt: bool) -> Result<Traces> {
        let locked = self.lock(&place.owner, &place.project).await?;
        let vault = self.writing(&locked, draft).await?;
        let after = self.tree_in(&vault, draft).await?;
        if after == tree {
            return Ok(Traces::None);
        }
        let changed = vault.changes(tree, &after).await?.into_iter().filter(|file| file.before.is_some());
        let changed: Vec<_> = changed.map(|file| file.path).collect();
        if may_adopt && !changed.is_empty() {
            self.tasks.take_tree(draft.id);
            vault.delete_added(tree, &after).await?;
            return self.tree_in(&vault, draft).await.map(Traces::Adopted);
        }
        self.check_out(&vault, draft, &after, tree.into()).await?;
        Ok(if changed.is_empty() { Traces::None } else { Traces::Undone(changed) })
    }
}

/// What the checks did to files that were there. Those that they made, such as a report, are always deleted.
enum Traces {
    None,
    /// They changed files, such as a lock file. This is now the draft's tree, and has yet to be checked.
    Adopted(String),
    /// They changed these files, which are put back.
    Undone(Vec<String>),
}
