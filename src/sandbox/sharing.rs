//! Projects that their owner lets others work in. The others' turns reach one, and their own commands only list it.

use rusqlite::Connection;

use super::{
    Sandbox,
    projects::{self, Project},
};
use crate::{
    bus::project::NamedProject,
    failure::{Kind, Result},
    name::Name,
};

pub fn members(db: &Connection, project: i64) -> Result<Vec<String>> {
    let mut query = db.prepare_cached("SELECT person FROM shares WHERE project = ? ORDER BY person")?;
    Ok(query.query_map([project], |row| row.get(0))?.collect::<Result<_, _>>()?)
}

pub fn shared_with(db: &Connection, person: &str) -> Result<Vec<Project>> {
    let mut query = db
        .prepare_cached("SELECT projects.* FROM shares JOIN projects ON id = project WHERE person = ? ORDER BY slug")?;
    Ok(query.query_map([person], projects::from_row)?.collect::<Result<_, _>>()?)
}

/// Whose project a person means by this slug. One of their own comes first.
pub fn owner_of(db: &Connection, person: String, slug: &Name) -> Result<String> {
    if projects::find(db, &person, slug)?.is_some() {
        return Ok(person);
    }
    Ok(shared_with(db, &person)?
        .into_iter()
        .find(|project| project.slug == *slug)
        .map_or(person, |project| project.owner))
}

/// The project that each of a person's slugs names.
pub fn named_projects(db: &Connection, person: &str) -> Result<Vec<NamedProject>> {
    let mut named: Vec<NamedProject> = Vec::new();
    for project in projects::all(db, person)?.into_iter().chain(shared_with(db, person)?) {
        if named.iter().all(|earlier| earlier.slug != project.slug) {
            named.push(NamedProject { id: project.public_id, slug: project.slug });
        }
    }
    Ok(named)
}

impl Sandbox {
    pub async fn share(&self, owner: &str, slug: &Name, person: String, is_shared: bool) -> Result<Vec<String>> {
        let (project, owner, slug) = (self.lock(owner, slug).await?.project.id, owner.to_owned(), slug.clone());
        let changed = self.store.run(move |db| {
            if db.execute("DELETE FROM shares WHERE project = ? AND person = ?", (project, &person))? == 0 && !is_shared
            {
                return Err(Kind::NotFound.because(format_args!("`{slug}` is not shared with {person}")));
            }
            if is_shared {
                // Or else their words, or their grants, could reach a project that they do not mean.
                if person == owner || projects::find(db, &owner_of(db, person.clone(), &slug)?, &slug)?.is_some() {
                    return Err(Kind::Conflict.because(format_args!("{person} has a project `{slug}` already")));
                }
                db.execute("INSERT INTO shares VALUES (?, ?)", (project, &person))?;
            }
            members(db, project)
        });
        changed.await
    }
}
