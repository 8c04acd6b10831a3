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
                session_id = None;
                remark("A new conversation.");
            }
            command if command.strip_prefix('/').is_some_and(|name| name.chars().all(char::is_alphabetic)) => {
                remark(HELP)
            }
            _ => {
                let message = Message { text, session_id: session_id.clone(), ..Message::default() };
                match reply::send(&gateway, &message, output).await {
                    Ok(turn) => session_id = Some(turn.session_id),
                    Err(error) => remark(&format!("sim-one: {error:#}")),
                }
                output::print("\n")?;
            }
        }
    }
    if let Some(id) = session_id {
        remark(&format!("To go on: sim-one session resume {id}"));
    }
    Ok(())
}
