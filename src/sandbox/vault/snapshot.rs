//! A draft's files as a Git tree.
//!
//! `git add` would take a folder with a `.git` in it for a submodule, leave its files out, and run Git in it. So the
//! index is told what to do file by file.

use std::collections::HashSet;

use super::{Vault, fields};
use crate::{
    caches,
    failure::{Kind, Result},
};

const MAX_NESTED_REPOSITORIES: usize = 8;
/// An index entry for an empty file, up to its path.
const EMPTY_ENTRY: &[u8] = b"100644 e69de29bb2d1d6434b8b29ae775ad8c2e48c5391\t";
const PLACEHOLDER: &[u8] = b".sim-one-placeholder";

fn joined<'a>(paths: impl IntoIterator<Item = &'a [u8]>) -> Vec<u8> {
    paths.into_iter().flat_map(|path| [path, b"\0"]).flatten().copied().collect()
}

impl Vault {
    pub async fn snapshot(&self) -> Result<String> {
        let tracked =
            self.git(&["diff-files", "-z", "--raw", "--no-renames", "--ignore-submodules=dirty"], b"").await?;
        let tracked: Vec<_> = fields(&tracked).collect();
        let (gone, changed): (Vec<_>, Vec<_>) =
            tracked.chunks_exact(2).partition(|entry| matches!(entry[0].get(8..14), Some(b"000000" | b"160000")));
        self.update(&["--force-remove", "--stdin"], joined(gone.iter().map(|entry| entry[1]))).await?;
        let mut paths = joined(changed.iter().map(|entry| entry[1]));
        paths.extend(self.untracked().await?);
        self.update(&["--add", "--remove", "--replace", "--stdin"], paths).await?;
        self.id(&["write-tree"]).await
    }

    async fn update(&self, options: &[&str], input: Vec<u8>) -> Result<()> {
        if !input.is_empty() {
            self.git(&[&["update-index", "-z"], options].concat(), &input).await?;
        }
        Ok(())
    }

    /// New files that are neither ignored nor in a cache, and the placeholders that must leave the index again.
    async fn untracked(&self) -> Result<Vec<u8>> {
        let mut placeholders = Vec::new();
        for _ in 0..=MAX_NESTED_REPOSITORIES {
            let listed = self.git(&["ls-files", "-z", "--others", "--exclude-standard"], b"").await?;
            let (repositories, files): (Vec<_>, Vec<_>) =
                outside_caches(&listed).partition(|path| path.ends_with(b"/"));
            if repositories.is_empty() {
                return Ok([placeholders, joined(files)].concat());
            }
            // Git looks into a repository as into any folder once the index has an entry there.
            let entries = repositories.iter().map(|dir| [EMPTY_ENTRY, dir, PLACEHOLDER, b"\0"].concat());
            self.update(&["--add", "--replace", "--index-info"], entries.flatten().collect()).await?;
            placeholders.extend(repositories.iter().flat_map(|dir| [dir, PLACEHOLDER, b"\0"].concat()));
        }
        Err(Kind::Invalid
            .because(format_args!("the draft has Git repositories nested more than {MAX_NESTED_REPOSITORIES} deep")))
    }
}

fn outside_caches(listed: &[u8]) -> impl Iterator<Item = &[u8]> {
    let marked = fields(listed)
        .filter_map(|path| caches::MARKERS.iter().find_map(|marker| path.strip_suffix(marker.as_bytes())));
    let caches: HashSet<_> = marked.filter_map(|dir| dir.strip_suffix(b"/")).collect();
    fields(listed).filter(move |path| !(0..path.len()).any(|end| path[end] == b'/' && caches.contains(&path[..end])))
}
