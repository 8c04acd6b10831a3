//! Man pages and shell completions, from the commands' own help.

use std::path::Path;

use anyhow::Result;

use super::{grammar, output};

pub fn completions(shell: clap_complete::Shell) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut grammar(), "sim-one", &mut script);
    Ok(output::print(&String::from_utf8(script)?)?)
}

pub fn pages(dir: &Path) -> Result<()> {
    Ok(clap_mangen::generate_to(grammar(), dir)?)
}
