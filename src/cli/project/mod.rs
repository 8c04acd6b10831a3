//! `sim-one project`.

mod git;
mod listing;
mod machine;
mod source;

use std::{
    io::{IsTerminal, stdout},
    path::PathBuf,
};

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use clap::Subcommand;
use serde::de::DeserializeOwned;
use serde_json::json;

use self::source::Source;
use super::{
    approvals,
    output::{Output, remark},
    sandbox,
};
use crate::{
    bus::sandbox::{Action, DEFAULT_DRAFT, Draft, Landing, Manage, NewProject, Project, Settings},
    instance::Instance,
    name::Name,
    text,
};

#[derive(Subcommand)]
pub enum Command {
    /// Copy a folder in, or clone a Git URL. Files that Git ignores stay out
    Add {
        #[arg(value_name = "PATH_OR_URL")]
        source: String,
        /// Its name here; by default, that of the folder
        #[arg(long)]
        slug: Option<Name>,
    },
    /// List the projects
    List,
    /// Show or change a project's toolchains and variables
    Set(Set),
    /// Print a draft's changes as a patch
    Diff {
        #[command(flatten)]
        draft: Which,
        /// Print all that has landed since the project was added
        #[arg(long, conflicts_with = "draft")]
        landed: bool,
    },
    /// Make a draft's changes part of the project, once you approve them
    Land {
        #[command(flatten)]
        draft: Which,
        /// Ask, and return. It lands when it is approved
        #[arg(long)]
        no_wait: bool,
    },
    /// Take the last landing out again
    Undo { slug: Name },
    /// Write the project's files to stdout, as a tar archive
    Export { slug: Name },
    /// Delete a draft with its changes
    Discard(Which),
    /// Free space: delete idle drafts' homes, ignored files and own Git history. Changed files stay
    Gc { slug: Option<Name> },
    /// Delete a project
    Remove {
        slug: Name,
        /// Even with changes that exist nowhere else
        #[arg(long)]
        force: bool,
    },
}

#[derive(clap::Args)]
pub struct Which {
    slug: Name,
    #[arg(long, value_name = "NAME", default_value = DEFAULT_DRAFT)]
    draft: Name,
}

impl From<Which> for Draft {
    fn from(Which { slug, draft }: Which) -> Self {
        Self { project: slug, name: draft }
    }
}

#[derive(clap::Args)]
pub struct Set {
    slug: Name,
    /// Mount this folder read-only, with its `bin` first on the path
    #[arg(long, value_name = "DIR")]
    toolchain: Vec<PathBuf>,
    #[arg(long, value_name = "DIR")]
    remove_toolchain: Vec<PathBuf>,
    /// Set a variable. Every command can read it, so it is no place for a secret
    #[arg(long, value_name = "NAME=VALUE", value_parser = variable)]
    env: Vec<(String, String)>,
    #[arg(long, value_name = "NAME")]
    remove_env: Vec<String>,
    /// Replace the toolchains and registry settings with those that you have now
    #[arg(long)]
    detect: bool,
}

fn variable(given: &str) -> Result<(String, String)> {
    given.split_once('=').map(|(name, value)| (name.into(), value.into())).context("expected NAME=VALUE")
}

async fn manage<T: DeserializeOwned>(instance: &Instance, action: Manage) -> Result<T> {
    sandbox::call(instance, Action::Manage(action)).await
}

pub async fn run(instance: &Instance, command: Command, output: Output) -> Result<()> {
    match command {
        Command::Add { source, slug } => add(instance, &source, slug, output).await,
        Command::List => {
            let projects: Vec<Project> = manage(instance, Manage::List).await?;
            let header = ["SLUG", "PATH", "LANDINGS", "DRAFTS", "SOURCE"];
            output.table(&projects, header, "No projects. `sim-one project add PATH` copies one in.", |project| {
                let Project { slug, path, landings, drafts, source, .. } = project;
                [slug.to_string(), path.clone(), landings.to_string(), drafts.join(", "), source.clone()]
            })
        }
        Command::Set(changes) => set(instance, changes, output).await,
        Command::Diff { draft, landed } => {
            let action = if landed {
                Action::Manage(Manage::Landed { project: draft.slug })
            } else {
                Action::Diff { draft: draft.into() }
            };
            if !output.json {
                return sandbox::call(instance, action).await;
            }
            let patch = sandbox::capture(instance, action).await?;
            output.value(&json!({ "patch": String::from_utf8_lossy(&patch) }), |_| String::new())
        }
        Command::Land { draft, no_wait } => {
            let (effect, draft) = (uuid::Uuid::now_v7().to_string(), Draft::from(draft));
            let land = || Action::Land {
                effect: effect.clone(),
                session: sandbox::session(),
                draft: draft.clone(),
                wait: !no_wait,
            };
            let landing = tokio::select! {
                landing = sandbox::call_patiently(instance, land) => landing?,
                _ = tokio::signal::ctrl_c() => {
                    sandbox::call::<()>(instance, Action::Abandon { effect: effect.clone() }).await?;
                    anyhow::bail!("interrupted, so the request is withdrawn");
                }
            };
            output.value(&landing, |landing| match landing {
                Landing::AwaitingApproval { approval_id } => {
                    format!("It waits for approval. {}", approvals::how_to_answer(approval_id))
                }
                Landing::Landed { files, .. } => {
                    format!("Landed {} in {}.", text::count(*files, "file"), draft.project)
                }
                Landing::Unchanged => "The draft has no changes.".into(),
            })
        }
        Command::Undo { slug } => {
            let files: String = manage(instance, Manage::Undo { project: slug }).await?;
            output.value(&json!({ "undone": files }), |_| format!("Undid the landing of {files}"))
        }
        Command::Export { slug } => {
            ensure!(
                !stdout().is_terminal(),
                "this writes a tar archive; try: sim-one project export {slug} | tar -x -C DIR"
            );
            manage(instance, Manage::Export { project: slug }).await
        }
        Command::Discard(draft) => manage(instance, Manage::Discard { draft: draft.into() }).await,
        Command::Gc { slug } => {
            let slugs = match slug {
                Some(slug) => vec![slug],
                None => manage::<Vec<Project>>(instance, Manage::List)
                    .await?
                    .into_iter()
                    .map(|project| project.slug)
                    .collect(),
            };
            let mut freed = 0;
            for project in slugs {
                freed += manage::<u64>(instance, Manage::Collect { project }).await?;
            }
            output.value(&json!({ "freedBytes": freed }), |_| format!("Freed {}.", ByteSize(freed)))
        }
        Command::Remove { slug, force } => manage(instance, Manage::Remove { project: slug, force }).await,
    }
}

async fn add(instance: &Instance, given: &str, slug: Option<Name>, output: Output) -> Result<()> {
    let source = Source::open(given, instance)?;
    let slug = slug.map_or_else(|| source.slug().context("name the project with --slug"), Ok)?;
    let mut settings = Settings::default();
    machine::detect(instance, &mut settings, source.has_file_named("Cargo.toml")).await;
    let files = text::count(source.files.len(), "file");
    let (repository, history) = (source.repository, source.history());
    let new = NewProject {
        slug,
        source: source.name.clone(),
        repository,
        history,
        ignored: source.ignored.clone(),
        settings,
    };
    let head = new.history.as_ref().map(|history| history.head.clone());
    let upload = Box::new(move |stream: &mut _| source.send(stream, head));
    let project: Project = sandbox::exchange(instance, Action::Manage(Manage::Add(new)), Some(upload)).await?;
    output.value(&project, |project| {
        format!("Added {} as {}, with {files}.\n{}", project.slug, project.path, describe(&project.settings))
    })
}

async fn set(instance: &Instance, changes: Set, output: Output) -> Result<()> {
    let projects: Vec<Project> = manage(instance, Manage::List).await?;
    let found = projects.into_iter().find(|project| project.slug == changes.slug);
    let mut project =
        found.with_context(|| format!("you have no project `{}`; see `sim-one project list`", changes.slug))?;
    let mut settings = project.settings.clone();
    if changes.detect {
        let rust = settings.registries.cargo_cache.is_some();
        machine::detect(instance, &mut settings, rust).await;
    }
    let real = |dir: &PathBuf| dir.canonicalize().or_else(|_| std::path::absolute(dir));
    for dir in &changes.remove_toolchain {
        let dir = real(dir)?;
        let place = settings.toolchains.iter().position(|toolchain| *toolchain == dir);
        settings.toolchains.remove(place.with_context(|| format!("{} is not one of its toolchains", dir.display()))?);
    }
    for dir in changes.toolchain.iter().rev() {
        let dir = real(dir)?;
        settings.toolchains.retain(|toolchain| *toolchain != dir);
        settings.toolchains.insert(0, dir);
    }
    for name in &changes.remove_env {
        settings.environment.remove(name).with_context(|| format!("it has no variable {name}"))?;
    }
    settings.environment.extend(changes.env);
    if settings != project.settings {
        project = manage(instance, Manage::Set { project: changes.slug, settings }).await?;
        remark("This applies from the next task.");
    }
    output.value(&project, |project| describe(&project.settings))
}

fn describe(Settings { toolchains, environment, registries }: &Settings) -> String {
    let mut lines: Vec<_> = toolchains.iter().map(|dir| format!("Toolchain: {}", dir.display())).collect();
    if lines.is_empty() {
        lines.push("Toolchains: only those in /usr".into());
    }
    lines.extend(registries.cargo_cache.iter().map(|dir| format!("Cargo's cache: {}", dir.display())));
    let files = [("npm", &registries.npmrc), ("pip", &registries.pip_conf), ("Cargo", &registries.cargo_config)];
    lines.extend(
        files
            .iter()
            .filter(|(_, file)| !file.is_empty())
            .map(|(tool, _)| format!("Your settings for {tool}, without credentials")),
    );
    lines.extend(
        registries.variables.iter().chain(environment).map(|(name, value)| format!("Variable: {name}={value}")),
    );
    lines.join("\n")
}
