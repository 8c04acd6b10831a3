//! Packages of capabilities, and a model that calls them.

use serde_json::Value;

use crate::{
    instance::*,
    model::{Model, calls},
    project::write_files,
};

pub const PUBLISHED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/target/published");

pub fn skill(name: &str, description: &str) -> String {
    format!("---\nname: {name}\ndescription: {description}\n---\nThe steps of {name}.\n")
}

/// It runs a shell script.
pub fn tool(id: &str, more: &str) -> String {
    format!("id = '{id}'\ndescription = 'Does {id}'\ncommand = ['sh', 'run.sh']\n{more}\n")
}

impl Instance {
    /// Writes a folder, and gives its path.
    pub fn package(&self, folder: &str, files: &[(&str, &str)]) -> String {
        let dir = self.dir.path().join("packages").join(folder);
        write_files(&dir, files);
        path(&dir).into()
    }

    /// Adds and enables it.
    pub async fn add_tool(&self, id: &str, more: &str, script: &str, options: &[&str]) -> String {
        let dir = self.package(id, &[("tool.toml", &tool(id, more)), ("run.sh", script)]);
        self.ok(&[&["tool", "add", &dir], options].concat()).await;
        self.ok(&["tool", "enable", id]).await;
        dir
    }

    pub async fn add_skills(&self, count: usize) {
        for n in 0..count {
            let name = format!("skill-number-{n}");
            self.package(
                &format!("many/{name}"),
                &[("SKILL.md", &skill(&name, &format!("For topic{n}, at some length.")))],
            );
        }
        self.ok(&["skill", "add", &self.package("many", &[])]).await;
    }

    /// The error of a command that must fail.
    pub async fn refusal(&self, arguments: &[&str]) -> String {
        let ran = self.run(arguments).await;
        assert_eq!(ran.code, 1, "{ran:?}");
        ran.stderr
    }

    /// Has the model make one call, and gives what it reads of it.
    pub async fn calling(&self, model: &Model, name: &str, arguments: Value) -> String {
        model.will([calls(name, arguments)]);
        assert_reply(&self.say("go").await, "ok");
        model.last().last().into()
    }

    /// The folder in which the broker keeps its files.
    pub async fn stored(&self, kind: &str, id: &str) -> std::path::PathBuf {
        self.staged(text(&self.json(&[kind, "inspect", id]).await["digest"]))
    }

    pub fn staged(&self, digest: &str) -> std::path::PathBuf {
        let all = self.database_file("sandbox").with_file_name("capabilities/packages").read_dir().unwrap();
        all.map(|entry| entry.unwrap().path()).find(|dir| path(dir).contains(digest)).unwrap()
    }
}
