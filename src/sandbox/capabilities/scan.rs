//! Looks through a package for keys, and for paths of its author's machine. A finding never quotes the key.

use std::path::Path;

use regex::Regex;

use super::files;
use crate::bus::capability::{Config, Kind, PackageFile};

const SECRETS: &[(&str, &str)] = &[
    ("a private key", r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY( BLOCK)?-----(\s|\\n)+[A-Za-z0-9+/:,\s-]{20}"),
    ("an AWS key", r"\b(AKIA|ASIA)[A-Z0-9]{16}\b"),
    ("a GitHub token", r"\b(gh[pousr]_[A-Za-z0-9]{30}|github_pat_[A-Za-z0-9_]{40})[A-Za-z0-9_]*"),
    (
        "an API key",
        r"\b(sk-(ant-|proj-|or-)[A-Za-z0-9_-]{24}|sk-[A-Za-z0-9]{32}|[sr]k_live_[A-Za-z0-9]{20}|AIza[A-Za-z0-9_-]{35})[A-Za-z0-9_-]*",
    ),
    (
        "a token",
        r"\b(xox[abprs]-[0-9]{8}[A-Za-z0-9-]{20}|glpat-[A-Za-z0-9_-]{20}|npm_[A-Za-z0-9]{36}|hf_[A-Za-z0-9]{34})",
    ),
];
const HOME: &str =
    r#"(?:^|[\s"'`=(:,\[])(/(?:home|Users)/([A-Za-z0-9._-]+)|/root|/var/lib/sim-one[a-z-]*|/etc/sim-one)/"#;
/// Names that stand for anyone.
const PLACEHOLDERS: &[&str] = &[
    "...",
    "claude",
    "example",
    "linuxbrew",
    "me",
    "name",
    "node",
    "runner",
    "sandbox",
    "shared",
    "ubuntu",
    "user",
    "username",
    "you",
    "your-name",
    "your-username",
    "yourname",
    "yourusername",
];
const MAX_FINDINGS: usize = 10;

fn is_example(found: &str) -> bool {
    ["EXAMPLE", "XXXXXX", "YOUR"].iter().any(|sign| found.to_uppercase().contains(sign))
}

/// A command line and a URL are shown to people and models, so no key may stand in one.
pub fn in_settings(config: &Config) -> Option<String> {
    let line = match config {
        Config::Http(endpoint) => endpoint.url.to_string(),
        other => other.program()?.command.join(" "),
    };
    let pattern = r"(?i-u)://[^/@ ]*:[^/@ ]+@|[ ?&]-*[\w-]*(key|token|secret|password)[= ][\w.~%+=][\w.~%+/=-]{7}";
    regex::bytes::Regex::new(pattern).expect("the pattern is valid").is_match(line.as_bytes()).then(|| {
        "a key or a password in its command or URL, where a model could read it; give it as a variable or a header"
            .into()
    })
}

/// With `is_typed`, a person wrote its `mcp.toml` for this machine, whose paths it may then name.
pub fn findings(root: &Path, files: &[PackageFile], is_typed: bool) -> Vec<String> {
    let compile = |pattern: &str| {
        Regex::new(&format!("(?m){}", pattern.replace(r"\b", r"(?-u:\b)"))).expect("the pattern is valid")
    };
    let (secrets, home) =
        (SECRETS.iter().map(|(what, pattern)| (what, compile(pattern))).collect::<Vec<_>>(), compile(HOME));
    let mut findings = Vec::new();
    for file in files.iter().filter(|file| !files::is_dependency(&file.path) && file.target.is_none()) {
        // One in another encoding holds its keys all the same.
        let lossy = || String::from_utf8_lossy(&std::fs::read(root.join(&file.path)).unwrap_or_default()).into_owned();
        let Some(text) = files::text(root, file).or_else(|| (file.bytes <= 16 << 20).then(lossy)) else { continue };
        let keys = secrets.iter().filter_map(|(what, pattern)| {
            Some((pattern.find_iter(&text).find(|found| !is_example(found.as_str()))?.start(), what.to_string()))
        });
        let is_someones = |found: &regex::Captures| {
            found.get(2).is_none_or(|name| !PLACEHOLDERS.contains(&&*name.as_str().to_lowercase()))
        };
        let path = home
            .captures_iter(&text)
            .find(is_someones)
            .and_then(|found| found.get(1))
            .filter(|_| !(text.contains('\0') || (is_typed && file.path == Kind::Mcp.manifest_file())));
        let found = keys.chain(path.map(|path| (path.start(), format!("the host path {}", path.as_str()))));
        findings
            .extend(found.map(|(at, what)| format!("{}, line {}: {what}", file.path, crate::text::line_at(&text, at))));
        if findings.len() >= MAX_FINDINGS {
            break;
        }
    }
    findings
}
