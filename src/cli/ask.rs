//! `sim-one ask`.

use std::{
    io::{IsTerminal, stdin},
    process::ExitCode,
};

use anyhow::{Context, Result};
use clap::{CommandFactory, error::ErrorKind};

use super::{
    gateway::Gateway,
    output::Output,
    reply::{self, Message},
};
use crate::{
    bus::{
        chat::{MAX_BODY_BYTES, Status, Turn},
        protocol::Workflow,
    },
    instance::Instance,
    name::Name,
    text,
};

#[derive(clap::Args)]
pub struct Arguments {
    /// Continue the session of this name or id; a new name starts one
    #[arg(long, short, value_name = "NAME")]
    session: Option<String>,
    /// Work on this project, under its protocols
    #[arg(long, value_name = "SLUG")]
    project: Option<Name>,
    /// Run under this workflow's protocols from the start
    #[arg(long)]
    workflow: Option<Workflow>,
    /// Run under the protocols for this label
    #[arg(long, value_name = "LABEL")]
    task: Option<Name>,
    /// The message holds a third party's text, so mark the conversation untrusted
    #[arg(long)]
    untrusted: bool,
    /// The message. Without it, stdin is the message; a last `-` adds stdin to it
    text: Vec<String>,
}

pub async fn run(instance: &Instance, mut arguments: Arguments, output: Output) -> Result<ExitCode> {
    let dash = arguments.text.pop_if(|word| word == "-").is_some();
    let mut text = arguments.text.join(" ");
    if dash || (arguments.text.is_empty() && !stdin().is_terminal()) {
        let input = text::read(stdin(), MAX_BODY_BYTES).context("cannot read stdin")?;
        text = [text.as_str(), input.trim_end_matches(['\r', '\n'])]
            .into_iter()
            .filter(|part| !part.is_empty())
            .collect::<Vec<_>>()
            .join("\n\n");
    }
    if text.trim().is_empty() {
        let mut command = super::Arguments::command();
        command.build();
        let ask = command.find_subcommand_mut("ask").context("there is no `ask` command")?;
        ask.error(ErrorKind::MissingRequiredArgument, "the message is empty: give TEXT, or pipe it in").exit();
    }
    let (session_id, session_name) = match arguments.session {
        Some(id) if uuid::Uuid::try_parse(&id).is_ok() => (Some(id), None),
        name => (None, name),
    };
    let Arguments { project: project_id, workflow, task, untrusted, .. } = arguments;
    let message = Message { text, session_id, session_name, project_id, workflow, task, untrusted };
    Ok(exit_code(&reply::send(&Gateway::new(instance)?, &message, output).await?))
}

pub fn exit_code(turn: &Turn) -> ExitCode {
    match turn.status {
        Status::Completed => ExitCode::SUCCESS,
        Status::Cancelled => ExitCode::from(130),
        Status::Running | Status::AwaitingApproval | Status::Blocked | Status::Rejected | Status::Error => {
            ExitCode::FAILURE
        }
    }
}
