//! The Coding Worker. Its lead is code: `stages` says what is next, and this runs it and journals the checkpoint.
//!
//! A task has a lane of its own in the turn's journal, and each child session another.

mod briefs;
mod result;
pub mod stages;

use rusqlite::Connection;
use serde::de::DeserializeOwned;

use self::{
    briefs::{Brief, Briefs},
    stages::{Next, Stage, Stages, last},
};
use super::{
    agent::{self, Scope},
    event::Event,
    gate::Permit,
    history::History,
    journal::{self, Journal, Step},
    models::Model,
    profile::{self, Profile},
    tools::{
        self, Performed, remember,
        submit::{Diagnosis, Publication, Report, Review, Triage, Verdict},
    },
};
use crate::{
    bus::{
        chat::{Status, Task, Update},
        sandbox::Landing,
        work::{Evidence, Files, GitQuery, GitView, Read, Work},
    },
    failure::{Kind, Result},
    store::Json,
    text,
};

/// More than the stages that a task can have.
const LANES_PER_TASK: i64 = 1000;
const MAX_FILES_SHOWN: usize = 4;

pub async fn run(task: String, permit: Permit<'_>) -> Result<Performed> {
    let scope = permit.scope();
    let lane = permit.place as i64 * LANES_PER_TASK;
    let event = scope.live.event.clone();
    let earlier = permit.store().run(move |db| earlier_tasks(db, &event)).await?;
    let mut lead = Lead { scope, task, earlier, effect: permit.effect(), lane, journal: scope.journal(lane).await? };
    match scope.orchestrator.effects.while_leased(scope.live, lead.run()).await {
        Ok(performed) => performed,
        Err(failure) => lead.journal.commit(Step::Stage(Stage::Failed(failure))).await.map(|()| lead.result()),
    }
}

/// The outcome of a landing that the orchestrator asked for itself, as that of a task.
pub fn offered(landing: Result<Landing>) -> Performed {
    let task = result::of(&Stages(vec![&Stage::Offered(landing)]), Default::default());
    let told = task.outcome.clone();
    Performed::Recorded(Box::new(Step::Delegated(task)), told)
}

fn earlier_tasks(db: &Connection, event: &Event) -> Result<Vec<String>> {
    let mut query = db.prepare_cached(
        "SELECT message, step -> 'delegated' FROM events JOIN steps ON event = seq AND lane = 0
         WHERE session = ? AND seq <= ? AND step LIKE '{\"delegated\"%' ORDER BY seq DESC, place DESC LIMIT 3",
    )?;
    let tasks = query.query_map((&event.session, event.seq), |row| {
        let (message, Json(Task { summary, outcome, .. })): (String, _) = row.try_into()?;
        Ok(format!("Asked: {} Done: {} {outcome}", text::one_line(&message, 500), text::one_line(&summary, 800)))
    })?;
    Ok(tasks.collect::<Result<Vec<_>, _>>()?.into_iter().rev().collect())
}

struct Lead<'a> {
    scope: Scope<'a>,
    task: String,
    earlier: Vec<String>,
    effect: String,
    lane: i64,
    journal: Journal,
}

fn stages(journal: &Journal) -> Stages<'_> {
    Stages(
        journal
            .steps()
            .iter()
            .filter_map(|step| if let Step::Stage(stage) = &**step { Some(stage) } else { None })
            .collect(),
    )
}

impl Lead<'_> {
    async fn run(&mut self) -> Result<Performed> {
        loop {
            let (next, effect) =
                (stages(&self.journal).next(), format!("{}.{}", self.effect, stages(&self.journal).0.len()));
            if next == Next::End {
                return Ok(self.result());
            }
            let stage = match self.perform(next, effect.clone()).await.unwrap_or_else(Stage::Failed) {
                Stage::Offered(Ok(Landing::AwaitingApproval { approval_id }))
                | Stage::Committed(Ok(Landing::AwaitingApproval { approval_id })) => {
                    return Ok(Performed::Parked { approval: approval_id, effect });
                }
                stage => stage,
            };
            self.announce(&stage);
            self.journal.commit(Step::Stage(stage)).await?;
        }
    }

    fn result(&self) -> Performed {
        let stages = stages(&self.journal);
        let task = result::of(&stages, journal::usage(self.journal.steps()));
        let told = result::tell(&task, &stages);
        Performed::Recorded(Box::new(Step::Delegated(task)), told)
    }

    fn show(&self, stage: &str, text: impl Into<String>) {
        self.scope.live.show(Update::Progress { stage: stage.into(), text: text.into() });
    }

    fn announce(&self, stage: &Stage) {
        match stage {
            Stage::Triaged(triage) => {
                (1..).zip(&triage.plan).for_each(|(number, step)| self.show("plan", format!("{number}. {step}")))
            }
            Stage::CheckedBefore(evidence) | Stage::Checked(evidence) => {
                evidence
                    .checks
                    .iter()
                    .for_each(|(check, _)| self.show("check", format!("{} {}", check.command, check.verdict())));
            }
            Stage::Reviewed(Review { verdict, findings }) => {
                self.show("review", format!("{verdict:?}").to_lowercase());
                findings.iter().for_each(|finding| self.show("review", finding));
            }
            Stage::Offered(Ok(Landing::Changed { .. })) => {
                self.show("outcome", "the project has moved on, so the change is merged and checked again")
            }
            Stage::Offered(Ok(Landing::Landed { .. })) => self.show("outcome", "landed"),
            Stage::Offered(Err(failure)) | Stage::Committed(Err(failure)) | Stage::Failed(failure) => {
                self.show("outcome", &failure.message)
            }
            _ => {}
        }
    }

    async fn work<T: DeserializeOwned>(&self, work: Work) -> Result<T> {
        self.scope.orchestrator.effects.work(self.scope.live, work).await
    }

    /// What the lead reads on a profile's behalf. It is left out if that tool is denied, or fails.
    async fn look(&self, tool: &tools::Tool, work: Work) -> String {
        if self.scope.bundle.denies(tool.name).is_some() {
            String::new()
        } else {
            self.work(work).await.unwrap_or_default()
        }
    }

    /// The first of these files. A model that has been shown one needs no call to read it, and does not guess at it.
    async fn read(&self, paths: Vec<&str>) -> String {
        let mut files = String::new();
        for path in paths.into_iter().take(MAX_FILES_SHOWN) {
            let request = Files::Read(Read { path: path.into(), line: 1, count: 300 });
            let content = self.look(&tools::READ_FILE, Work::Files { effect: None, request }).await;
            files.extend((!content.is_empty()).then(|| format!("## {path}\n{content}\n")));
        }
        files
    }

    async fn git(&self, show: GitView) -> String {
        self.look(&tools::GIT, Work::Git(GitQuery { show, path: String::new() })).await
    }

    async fn perform(&mut self, next: Next, effect: String) -> Result<Stage> {
        let done: Vec<Stage> = stages(&self.journal).0.into_iter().cloned().collect();
        let (stages, task) = (Stages(done.iter().collect()), self.task.clone());
        let earlier = self.earlier.clone();
        let briefs =
            Briefs { task: &task, earlier: &earlier, message: &self.scope.live.event.message, stages: &stages };
        Ok(match next {
            Next::Brief | Next::End => Stage::Briefed(self.work(Work::Brief).await?),
            Next::Triage => {
                // Prose in place of a result is most likely a plan. With no check named, the change is unverified.
                let in_prose = |text: String| Triage { plan: vec![text], ..Triage::default() };
                let brief = briefs.triage(self.read(briefs.named_files()).await);
                Stage::Triaged(self.child(&profile::TRIAGE, brief).await?.unwrap_or_else(in_prose))
            }
            Next::CheckBefore => Stage::CheckedBefore(self.check(&stages, true).await?),
            Next::Check => Stage::Checked(self.check(&stages, false).await?),
            Next::Implement => {
                let chosen = last!(stages, Triaged)
                    .iter()
                    .flat_map(|triage| &triage.files)
                    .map(String::as_str)
                    .collect::<Vec<_>>();
                let files = self.read(if chosen.is_empty() { briefs.named_files() } else { chosen }).await;
                let report = self.child(&profile::IMPLEMENTER, briefs.implementer(files)).await?;
                Stage::Implemented(report.unwrap_or_else(|summary| Report { summary }))
            }
            Next::Debug => {
                let diagnosis =
                    self.child(&profile::TEST_DEBUG, briefs.debugger(self.git(GitView::Diff).await)).await?;
                Stage::Debugged(diagnosis.unwrap_or_else(|summary| Diagnosis { summary, instead: Vec::new() }))
            }
            Next::Review => {
                let diff = self.work(Work::Git(GitQuery { show: GitView::Diff, path: String::new() })).await?;
                let without_verdict = |text: String| Review {
                    verdict: Verdict::Reject,
                    findings: vec![format!("no verdict was given: {}", text::head(&text, 2000))],
                };
                Stage::Reviewed(
                    self.child(&profile::CODE_REVIEW, briefs.reviewer(diff)).await?.unwrap_or_else(without_verdict),
                )
            }
            Next::Land => {
                let tree = last!(stages, Checked).map(|evidence| evidence.tree.clone());
                Stage::Offered(self.offer(effect.clone(), Work::Land { effect, tree }).await)
            }
            Next::PrepareCommit => {
                let publication = self
                    .child(
                        &profile::GITHUB,
                        briefs.committer(self.git(GitView::Landed).await, self.git(GitView::Log).await),
                    )
                    .await?;
                Stage::Prepared(publication.map_err(|_| Kind::Failed.because("the model gave no message for it"))?)
            }
            Next::Commit => {
                let Publication { message, branch } = last!(stages, Prepared).cloned().unwrap_or_default();
                let branch = Some(branch.trim().to_owned()).filter(|branch| !branch.is_empty());
                Stage::Committed(self.offer(effect.clone(), Work::Commit { effect, message, branch }).await)
            }
        })
    }

    /// A check that the model chose is a command of the model's, so it falls under any protocol about `shell`.
    async fn check(&self, stages: &Stages<'_>, before_the_change: bool) -> Result<Evidence> {
        let commands =
            if self.scope.bundle.denies(tools::SHELL.name).is_some() { Vec::new() } else { stages.chosen_checks() };
        if !commands.is_empty() || last!(stages, Briefed).is_some_and(|briefing| !briefing.checks.is_empty()) {
            self.show("handoff", if before_the_change { "checks, before the change" } else { "checks" });
        }
        self.work(Work::Check { commands, before_the_change }).await
    }

    /// The lead's landings and commits fall under any protocol about `land_draft`.
    async fn offer(&self, effect: String, work: Work) -> Result<Landing> {
        let offered = match self.scope.bundle.denies(tools::LAND_DRAFT.name) {
            Some(protocol) => {
                Err(Kind::Forbidden.because(format_args!("the protocol `{protocol}` forbids landing and committing")))
            }
            None => self.work(work).await,
        };
        offered.inspect_err(|_| self.scope.orchestrator.effects.abandon(&self.scope.live.event, effect))
    }

    /// Runs a profile's session, or takes it up where it stood. The inner error is what it said in place of a result.
    async fn child<T: DeserializeOwned>(
        &mut self,
        profile: &'static Profile,
        brief: Brief,
    ) -> Result<Result<T, String>> {
        self.show("handoff", profile.name.title());
        let lane = self.lane + stages(&self.journal).0.len() as i64;
        let mut journal = self.scope.journal(lane).await?;
        let message = match journal.steps().first().map(|step| &**step) {
            Some(Step::Briefed(message)) => message.clone(),
            _ => {
                let room = Model::new(self.scope, profile, "")?.room;
                let message = brief.fit(room / 2) + &remember::recall(self.journal.steps());
                journal.note(Step::Briefed(message.clone()));
                message
            }
        };
        let outcome = agent::run(self.scope, profile, &message, &History::of_lane(lane), &mut journal).await;
        journal.commit_noted().await?;
        self.journal.note(Step::Spent(journal::usage(journal.steps())));
        let outcome = outcome?.ok_or_else(|| Kind::Failed.because("a child session cannot wait for approval"))?;
        for step in journal.steps() {
            match &**step {
                Step::Remembered(kept) => self.journal.note(Step::Remembered(kept.clone())),
                Step::Submitted(result) => {
                    return serde_json::from_value(result.clone()).map(Ok).map_err(|error| Kind::Failed.because(error));
                }
                _ => {}
            }
        }
        // One that a limit stopped may have done useful work, which the checks and the review will judge.
        match outcome.status {
            Status::Completed | Status::Blocked => Ok(Err(outcome.text)),
            _ => Err(Kind::Failed.because(outcome.text)),
        }
    }
}
