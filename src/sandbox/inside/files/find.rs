//! Listing and searching, without what Git ignores and without caches.

use std::{
    ffi::OsStr,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use grep_matcher::LineTerminator;
use grep_regex::RegexMatcherBuilder;
use grep_searcher::{BinaryDetection, SearcherBuilder, sinks::Lossy};
use ignore::{DirEntry, WalkBuilder, gitignore::GitignoreBuilder};

use super::{MAX_ANSWER_BYTES, clipped, missing};
use crate::{
    bus::work::{List, Search},
    caches,
};

const MAX_ENTRIES: usize = 200;
pub const MAX_MATCHES: usize = 100;

fn walker(path: &str) -> Result<WalkBuilder> {
    let path = if path.is_empty() { "." } else { path };
    Path::new(path).metadata().map_err(|_| missing(path))?;
    let mut walk = WalkBuilder::new(path);
    walk.hidden(false)
        .ignore(false)
        .require_git(false)
        .git_exclude(false)
        .git_global(false)
        .sort_by_file_name(Ord::cmp);
    walk.filter_entry(|entry| !is_dir(entry) || !(entry.file_name() == ".git" || caches::is_cache(entry.path())));
    Ok(walk)
}

fn is_dir(entry: &DirEntry) -> bool {
    entry.file_type().is_some_and(|kind| kind.is_dir())
}

fn relative(entry: &DirEntry) -> PathBuf {
    entry.path().strip_prefix(".").unwrap_or(entry.path()).into()
}

/// The plain files under `path` that match `glob`, in order.
pub fn files(path: &str, glob: &str) -> Result<impl Iterator<Item = PathBuf> + use<>> {
    let mut wanted = GitignoreBuilder::new("");
    let wanted =
        wanted.add_line(None, if glob.is_empty() { "*" } else { glob }).context("`glob` is not valid")?.build()?;
    let files = walker(path)?.build().flatten().filter(|entry| entry.file_type().is_some_and(|kind| kind.is_file()));
    Ok(files.map(|entry| relative(&entry)).filter(move |file| wanted.matched(file, false).is_ignore()))
}

/// A few files of this name, for a model that has guessed a path.
pub fn named(name: &OsStr) -> Vec<String> {
    let alike = files("", "")
        .into_iter()
        .flatten()
        .filter(|file| file.file_name().is_some_and(|own| own.eq_ignore_ascii_case(name)));
    alike.take(3).map(|file| file.display().to_string()).collect()
}

/// At most `max` lines, and a word on how to get the rest.
pub fn bounded(lines: impl Iterator<Item = String>, max: usize, if_none: &str) -> String {
    let mut answer = String::new();
    for (number, line) in lines.enumerate() {
        if number == max || answer.len() > MAX_ANSWER_BYTES {
            return answer + "[There are more. Narrow it with `path`.]";
        }
        answer.extend([&*line, "\n"]);
    }
    if answer.is_empty() { if_none.into() } else { answer.trim_end().into() }
}

/// Without a glob, as deep as fits: the folders at the last depth stand for what they hold.
pub fn list(List { path, glob }: &List) -> Result<String> {
    if !glob.is_empty() {
        return Ok(bounded(
            files(path, glob)?.map(|file| file.display().to_string()),
            MAX_ENTRIES,
            "No file matches. `glob` is for names, such as *.py; search looks inside files.",
        ));
    }
    let mut shown = Vec::new();
    for depth in 1.. {
        let entries = walker(path)?.max_depth(Some(depth)).build().flatten();
        let leaves = entries.filter(|entry| !is_dir(entry) || entry.depth() == depth).take(MAX_ENTRIES + 1);
        let lines: Vec<_> = leaves
            .map(|entry| format!("{}{}", relative(&entry).display(), if is_dir(&entry) { "/" } else { "" }))
            .collect();
        if lines.len() > MAX_ENTRIES && depth > 1 {
            break;
        }
        shown = lines;
        if !shown.iter().any(|line| line.ends_with('/')) {
            break;
        }
    }
    Ok(bounded(shown.into_iter(), MAX_ENTRIES, "There are no files."))
}

pub fn search(Search { pattern, path, glob }: &Search) -> Result<String> {
    let matcher = RegexMatcherBuilder::new().case_smart(true).multi_line(true).crlf(true).build(pattern);
    let matcher = matcher
        .context("`pattern` is not a regular expression for one line; put \\ before ( [ { . * + ? to match them")?;
    let mut searcher = SearcherBuilder::new()
        .line_terminator(LineTerminator::crlf())
        .binary_detection(BinaryDetection::quit(0))
        .build();
    let matches = files(path, glob)?.flat_map(|file| {
        let mut found = Vec::new();
        let note = Lossy(|number, line| {
            found.push(format!("{}:{number}: {}", file.display(), clipped(line.trim_end(), 300)));
            Ok(found.len() <= MAX_MATCHES)
        });
        // A file that cannot be read has no matches.
        let _ = searcher.search_path(&matcher, &file, note);
        found
    });
    Ok(bounded(matches, MAX_MATCHES, "Nothing matches."))
}
