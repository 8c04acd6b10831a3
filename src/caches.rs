//! What counts as a build cache, and so is never part of a project, even where no `.gitignore` says so.

/// In the syntax of `.gitignore`. A project's own `.gitignore` outranks them.
pub const PATTERNS: &[&str] = &[
    "node_modules/",
    "__pycache__/",
    "*.egg-info/",
    ".pytest_cache/",
    ".mypy_cache/",
    ".ruff_cache/",
    ".tox/",
    ".venv/",
];

/// A folder that holds one of these is a cache, whatever its name: Cargo's `target`, a Python environment.
pub const MARKERS: &[&str] = &["CACHEDIR.TAG", "pyvenv.cfg"];
