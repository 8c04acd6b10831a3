//! A commit in its owner's name: what one session has landed, on top of their own last commit.
//!
//! The project's head also holds their uncommitted work, so it is no parent for anything that they would keep.

use rusqlite::{Connection, OptionalExtension};

use super::{
    Sandbox,
    projects::Locked,
    proposals::{Proposal, Proposed, Wish},
};
use crate::{
    bus::{
        approval::{Action, Commit, Effect},
        sandbox::Landing,
    },
    failure::{Kind, Result},
};

const MAX_MESSAGE_BYTES: usize = 10_000;

/// The commit that the branch is at, as far as the broker knows. None for a new branch.
fn tip(db: &Connection, project: i64, branch: &str) -> Result<Option<String>> {
    let query = "SELECT checkout ->> 'head' FROM projects WHERE id = ?1 AND checkout ->> 'branch' = ?2
                 UNION ALL SELECT tip FROM branches WHERE project = ?1 AND name = ?2";
    Ok(db.query_row(query, (project, branch), |row| row.get(0)).optional()?.flatten())
}

pub fn perform(db: &Connection, project: i64, commit: &Commit, landings: &[i64]) -> Result<Landing> {
    let Commit { branch, parent, commit, is_new_branch, .. } = commit;
    let expected = Some(parent.clone()).filter(|_| !is_new_branch);
    if tip(db, project, branch)? != expected {
        return Err(Kind::Conflict.because(format_args!("the branch {branch} has moved meanwhile")));
    }
    for landing in landings {
        if db.execute("UPDATE landings SET committed = 1 WHERE id = ? AND NOT committed", [landing])? == 0 {
            return Err(Kind::Conflict.because("the change was undone or committed meanwhile"));
        }
    }
    // While an earlier commit waits for the person's folder, that folder is still where it was before it.
    db.execute(
        "INSERT INTO branches VALUES (?1, ?2, ?3, ?4, ?5, 0) ON CONFLICT DO UPDATE SET
         tip = ?3, base = iif(delivered, ?4, base), is_new = iif(delivered, ?5, is_new), delivered = 0",
        (project, branch, commit, parent, is_new_branch),
    )?;
    db.execute(
        "UPDATE projects SET checkout = json_set(checkout, '$.head', ?) WHERE id = ? AND checkout ->> 'branch' = ?",
        (commit, project, branch),
    )?;
    Ok(Landing::Committed { commit: commit.clone(), branch: branch.clone() })
}

impl Sandbox {
    pub async fn propose_commit(
        &self,
        locked: &Locked,
        wish: &Wish,
        message: &str,
        branch: Option<&str>,
    ) -> Result<Proposed> {
        let (project, checkout, refuse) =
            (locked.project.id, &locked.project.checkout, |why: &str| Kind::Invalid.because(why));
        let head = checkout.head.clone().ok_or_else(|| refuse("the project is not a Git repository with a commit"))?;
        let author = checkout
            .identity
            .as_ref()
            .ok_or_else(|| refuse("set user.name and user.email in Git, and run `sim-one code` again"))?;
        let branch = branch
            .or(checkout.branch.as_deref())
            .ok_or_else(|| refuse("no branch is checked out, so name one"))?
            .to_owned();
        let message = message.trim();
        if message.is_empty() || message.len() > MAX_MESSAGE_BYTES || message.contains('\0') {
            return Err(refuse("a commit's message is text of 1 to 10,000 bytes"));
        }
        let vault = locked.vault(&self.site).await?;
        vault.check_branch_name(&branch).await?;
        let (session, name) = (wish.session.clone(), branch.clone());
        let found = self.store.run(move |db| {
            let mut query = db.prepare("SELECT id, before, after FROM landings WHERE project = ? AND session = ? AND NOT committed ORDER BY id")?;
            let landings: Vec<(i64, String, String)> = query.query_map((project, session), |row| row.try_into())?.collect::<Result<_, _>>()?;
            Ok((landings, tip(db, project, &name)?))
        });
        let (landings, tip) = found.await?;
        let (is_new_branch, parent) = (tip.is_none(), tip.unwrap_or(head));
        let mut tree = vault.tree(&parent).await?;
        for (_, before, after) in &landings {
            tree = vault
                .replay(before, after, &tree)
                .await
                .map_err(|failure| failure.during("the change rests on work that is not committed"))?;
        }
        let (files, diff) = vault.show(&parent, &tree).await?;
        if files.is_empty() {
            return Ok(Proposed::Outcome(Landing::Unchanged));
        }
        let commit = vault.commit_as(author, &tree, &parent, message).await?;
        let (project, author) = (locked.project.slug.clone(), format!("{} <{}>", author.name, author.email));
        Ok(Proposed::Action(Box::new(Proposal {
            wish: wish.clone(),
            asked_as: Effect { owner: wish.effect.owner.clone(), id: format!("{} on {parent}", wish.effect.id) },
            snapshot: None,
            landings: landings.into_iter().map(|(id, ..)| id).collect(),
            action: Action::Commit(Commit {
                project,
                branch,
                is_new_branch,
                parent,
                commit,
                author,
                message: message.into(),
                files,
                diff,
            }),
        })))
    }
}
