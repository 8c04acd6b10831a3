//! A worker of one profile: the capability manager, or one that was added. Its answer goes to the critic.

use super::{
    child, critic,
    gate::Permit,
    journal::{self, Journal, Step},
    profile::Profile,
    scope::{Assignment, Halt, Scope},
    tools::Performed,
};
use crate::{
    bus::{
        chat::Update,
        protocol::{ActionFacts, Point, Workflow},
        verdict::Verdict,
    },
    failure::{Kind, Result},
};

pub struct Job {
    pub worker: String,
    pub profile: &'static Profile,
    pub workflow: Workflow,
    pub reads_the_project: bool,
    pub task: String,
}

pub async fn run(job: Job, permit: Permit<'_>) -> Result<Performed> {
    let assignment = Assignment { id: permit.effect(), worker: job.worker.clone(), workflow: job.workflow };
    let scope = Scope { assignment: Some(&assignment), ..permit.scope() };
    let mut journal = child::open_task(&permit, &job.worker).await?;
    let work = scope.in_time(permit.used, answer(scope, &job, &mut journal));
    let answered = match job.reads_the_project {
        true => scope.orchestrator.effects.while_leased(scope.live, work).await?,
        false => work.await,
    };
    journal.commit_noted().await?;
    match answered {
        Ok(answer) => Ok(Performed::Done(answer)),
        Err(Halt::Parked(wait)) => Ok(Performed::Parked(wait)),
        Err(Halt::Failed(failure)) => Err(failure),
        Err(Halt::Reload) => Err(Kind::Failed.because("a worker enters no workflow")),
    }
}

async fn answer(scope: Scope<'_>, job: &Job, journal: &mut Journal) -> Result<String, Halt> {
    let capability = if job.workflow == Workflow::Worker { job.worker.clone() } else { String::new() };
    let result =
        ActionFacts { at: Some(Point::Result), worker: job.worker.clone(), capability, ..ActionFacts::default() };
    if scope.bundle.guards_words(&result) {
        scope.live.hush();
    }
    // The critic bounds its own revisions.
    loop {
        let sent_back = journal.steps().iter().filter_map(|step| match &**step {
            Step::Judged(critique) if critique.judgement.verdict == Verdict::Revise => Some(critique.findings()),
            _ => None,
        });
        let sent_back: Vec<_> = sent_back.collect();
        let mut brief = format!("# The task\n{}\n\n# The person's own words\n{}", job.task, scope.live.event.message);
        brief.extend(
            sent_back
                .last()
                .map(|findings| format!("\n\n# An earlier answer was sent back, and what it did stands\n{findings}")),
        );
        scope.live.show(Update::Progress { stage: "handoff".into(), text: job.worker.clone() });
        let round = sent_back.len() as i64 + 1;
        let text =
            child::run(scope, job.profile, journal.lane + round, journal, brief).await?.unwrap_or_else(|text| text);
        let result = ActionFacts { text, called: journal::called(journal.steps()), ..result.clone() };
        let critique = critic::clear(scope, journal, &round.to_string(), &result, Some(&job.task)).await?;
        journal.commit_noted().await?;
        match critique.judgement.verdict {
            Verdict::Accept | Verdict::Ask => return Ok(result.text),
            Verdict::Revise => {}
            Verdict::Reject => {
                let reasons = critique.judgement.reasons();
                return Err(Kind::Forbidden
                    .because(format_args!("its answer is withheld: {reasons}. What it did stands"))
                    .into());
            }
        }
    }
}
