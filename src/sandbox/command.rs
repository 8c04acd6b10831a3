//! One command in a task, within its limits of time and output.

use std::{sync::Arc, time::Duration};

use tokio::{io::AsyncWriteExt, net::unix::pipe, sync::mpsc};

use super::{
    Sandbox,
    cell::{Event, Process},
    downloads::Wants,
    ledger::{self, Entry},
    task::Task,
};
use crate::{
    bus::{
        approval::Effect,
        channel::{Channel, Reader, Writer},
        sandbox::{Command, Draft, Exit, Update},
    },
    failure::{Failure, Kind, Result},
};

/// The status of a command that SIGXFSZ killed.
const FILE_TOO_LARGE: u8 = 128 + nix::libc::SIGXFSZ as u8;

pub struct Run {
    pub effect: Effect,
    pub session: String,
    pub draft: Draft,
    pub command: Command,
}

fn left() -> Failure {
    Kind::Failed.because("the command was cancelled")
}

impl Sandbox {
    pub async fn run(self: &Arc<Self>, run: Run, channel: &mut Channel) -> Result<Exit> {
        let task = self.hold(&run.effect.owner, &run.draft).await?;
        let exit = self.run_once(&task, &run, channel).await;
        task.release().await;
        exit
    }

    async fn run_once(&self, task: &Task, run: &Run, channel: &mut Channel) -> Result<Exit> {
        let (effect, digest) = (run.effect.clone(), ledger::digest(&(&run.draft, &run.command)));
        match self.store.run(move |db| ledger::start(db, &effect, digest)).await? {
            Entry::New => {}
            Entry::Started => return Err(Kind::Conflict.because("this command is still running")),
            Entry::Done(outcome) => return outcome,
        }
        let (effect, exit) = (run.effect.clone(), self.perform(task, run, channel).await);
        self.store.run(move |db| ledger::finish(db, &effect, &exit).map(|()| exit)).await?
    }

    async fn perform(&self, task: &Task, run: &Run, Channel { reader, writer }: &mut Channel) -> Result<Exit> {
        let limits = &self.site.limits;
        let seconds = run.command.seconds.map_or(limits.command_seconds, |seconds| seconds.min(limits.command_seconds));
        let (updates, news) = mpsc::unbounded_channel();
        if let Some(full) = &task.full {
            let fix = "delete some, or use `sim-one project gc` or `discard`";
            let _ = updates.send(Update::Notice(format!("no file can be written while {full}; {fix}")));
        }
        let _wants = task.downloads.begin(Wants::new(run, updates));
        let mut process = task.cell.spawn(run.command.arguments.clone()).await?;
        let input = process.input.take().filter(|_| run.command.input);
        let exit = tokio::select! {
            exit = relay(&mut process, news, limits.output, writer) => exit,
            () = feed(reader, input) => Err(left()),
            () = tokio::time::sleep(Duration::from_secs(seconds.get().into())) => {
                Ok(Exit::Stopped(format!("it ran for its limit of {seconds} s")))
            }
        };
        if let Ok(Exit::Code(_)) = exit {
            process.leave(limits.output.0);
        }
        exit
    }
}

async fn relay(
    process: &mut Process,
    mut news: mpsc::UnboundedReceiver<Update>,
    limit: bytesize::ByteSize,
    caller: &mut Writer,
) -> Result<Exit> {
    let mut room = usize::try_from(limit.0).unwrap_or(usize::MAX);
    loop {
        let (update, chunk) = tokio::select! {
            biased;
            Some(update) = news.recv() => {
                caller.update(&update).await.map_err(|_| left())?;
                continue;
            }
            event = process.next() => match event {
                Event::Output(chunk) => (Update::Output, chunk),
                Event::ErrorOutput(chunk) => (Update::ErrorOutput, chunk),
                Event::Ended(Exit::Code(FILE_TOO_LARGE)) => return Ok(Exit::Stopped("a file would have passed what the draft may take (`sandbox.disk`)".into())),
                Event::Ended(exit) => return Ok(exit),
            },
        };
        caller.update_with(&update, &chunk[..chunk.len().min(room)]).await.map_err(|_| left())?;
        match room.checked_sub(chunk.len()) {
            Some(rest) => room = rest,
            None => return Ok(Exit::Stopped(format!("it wrote more than {limit} (`sandbox.output`)"))),
        }
    }
}

/// Passes the caller's stream on, and returns when the caller is gone.
async fn feed(caller: &mut Reader, input: Option<pipe::Sender>) {
    if let Some(mut input) = input {
        while let Ok(Some(chunk)) = caller.chunk().await {
            tokio::select! {
                written = input.write_all(&chunk) => if written.is_err() { break },
                () = caller.closed() => return,
            }
        }
    }
    caller.closed().await;
}
