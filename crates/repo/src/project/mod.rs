//! The projects of a tree: what each needs, and how its tests are run.

mod detect;
pub(crate) mod kinds;
pub(crate) mod lockfile;

use prosecute_protocol::rails::Suite;
use serde::{Deserialize, Serialize};

pub(crate) use self::detect::{Files, find};
use crate::project::kinds::{file_name, is_within};
use crate::project::lockfile::is_lock_file;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    Python,
    Node,
    Rust,
    Go,
}

impl Kind {
    pub const ALL: [Self; 4] = [Self::Python, Self::Node, Self::Rust, Self::Go];

    pub fn of_source(path: &str) -> Option<Self> {
        Some(match path.rsplit_once('.')?.1 {
            "py" => Self::Python,
            "js" | "mjs" | "cjs" | "jsx" | "ts" | "mts" | "cts" | "tsx" => Self::Node,
            "rs" => Self::Rust,
            "go" => Self::Go,
            _ => return None,
        })
    }

    /// The program that runs or builds its code.
    pub fn tool(self) -> &'static str {
        match self {
            Self::Python => "python3",
            Self::Node => "node",
            Self::Rust => "cargo",
            Self::Go => "go",
        }
    }

    fn is_manifest(self, name: &str) -> bool {
        match self {
            Self::Python => {
                matches!(name, "pyproject.toml" | "setup.py" | "setup.cfg" | "requirements.txt" | "Pipfile")
            }
            Self::Node => name == "package.json",
            Self::Rust => name == "Cargo.toml",
            Self::Go => name == "go.mod",
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Project {
    /// Its directory; empty for the top of the tree.
    pub path: String,
    pub kind: Option<Kind>,
    /// Gets its dependencies. Only this may be granted the network.
    pub setup: Option<String>,
    /// A configured set-up always runs, and a detected one only where nothing can be lent in its place.
    pub is_setup_configured: bool,
    /// Runs before every script, so that what it makes is never older than the source.
    pub build: Option<String>,
    pub suite: Option<Suite>,
    /// Runs one test, with `{file}`, `{directory}` and `{name}` filled in.
    pub one_test: Option<String>,
    pub services: Vec<Service>,
    /// The verifiers of a service that can run it. None for the default pool.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pool: Option<String>,
}

/// Started in the sandbox before every script.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Service {
    Postgres,
    Command { start: String, ready: String },
}

impl Project {
    pub fn holds(&self, path: &str) -> bool {
        is_within(path, &self.path)
    }

    /// Whether this file of the tree has a say in which dependencies the project gets.
    pub fn depends_on(&self, path: &str) -> bool {
        const OTHER_MANIFESTS: [&str; 5] = ["Gemfile", "composer.json", "pom.xml", "build.gradle", "build.gradle.kts"];
        let name = file_name(path);
        let is_requirements = name.starts_with("requirements") && name.ends_with(".txt");
        let is_manifest = Kind::ALL.iter().any(|kind| kind.is_manifest(name)) || OTHER_MANIFESTS.contains(&name);
        // A workspace keeps its lock file above its members.
        let is_above = is_within(&self.path, path.strip_suffix(name).unwrap_or_default().trim_end_matches('/'));
        (is_lock_file(name) || is_manifest || is_requirements) && (self.holds(path) || is_above)
    }
}
