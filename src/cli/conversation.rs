//! A conversation on the terminal, a line at a time.

use anyhow::Result;
use reqwest::Method;
use rustyline::{DefaultEditor, error::ReadlineError};

use super::{
    gateway::Gateway,
    output::{self, Output, remark},
    reply::{self, Message},
    sessions,
};
use crate::{bus::chat::SessionList, instance::Instance};

const HELP: &str = "/new starts afresh. Ctrl-C stops a reply. /exit or Ctrl-D leaves.";
/// How much of a resumed conversation is shown.
const RECAP_TURNS: u32 = 3;

pub async fn run(instance: &Instance, resume: Option<&str>, output: Output) -> Result<()> {
    let gateway = Gateway::new(instance)?;
    let mut session_id = None;
    match resume {
        Some(session) => {
            let recap = sessions::page(&gateway, session, None, RECAP_TURNS).await?;
            output::print(&recap.turns.iter().map(sessions::describe).collect::<String>())?;
            session_id = Some(recap.session_id);
        }
        // Better to learn that nothing is running before typing than after.
        None => {
            drop(gateway.json::<SessionList>(gateway.request(Method::GET, &["sessions"]).query(&[("limit", 1)])).await?)
        }
    }
    converse(&mut Chat { gateway, session_id, output }).await
}

/// Where the lines of a conversation go.
pub trait Partner {
    async fn say(&mut self, text: String) -> Result<()>;
    fn start_afresh(&mut self);
    /// The command that resumes it, once there is something to resume.
    fn how_to_go_on(&self) -> Option<String>;
}

struct Chat {
    gateway: Gateway,
    session_id: Option<String>,
    output: Output,
}

impl Partner for Chat {
    async fn say(&mut self, text: String) -> Result<()> {
        let message = Message { text, session_id: self.session_id.clone(), ..Message::default() };
        self.session_id = Some(reply::send(&self.gateway, &message, self.output).await?.session_id);
        Ok(())
    }

    fn start_afresh(&mut self) {
        self.session_id = None;
    }

    fn how_to_go_on(&self) -> Option<String> {
        self.session_id.as_ref().map(|id| format!("sim-one session resume {id}"))
    }
}

pub async fn converse(partner: &mut impl Partner) -> Result<()> {
    remark(HELP);
    let mut editor = DefaultEditor::new()?;
    loop {
        let text = match editor.readline("> ") {
            Ok(text) => text,
            Err(ReadlineError::Interrupted) => continue,
            Err(ReadlineError::Eof) => break,
            Err(error) => return Err(error.into()),
        };
        editor.add_history_entry(&text)?;
        match text.trim() {
            "" => {}
            "/exit" | "/quit" => break,
            "/new" => {
                partner.start_afresh();
                remark("A new conversation.");
            }
            command if command.strip_prefix('/').is_some_and(|name| name.chars().all(char::is_alphabetic)) => {
                remark(HELP)
            }
            _ => {
                if let Err(error) = partner.say(text).await {
                    remark(&format!("sim-one: {error:#}"));
                }
                output::print("\n")?;
            }
        }
    }
    if let Some(command) = partner.how_to_go_on() {
        remark(&format!("To go on: {command}"));
    }
    Ok(())
}
