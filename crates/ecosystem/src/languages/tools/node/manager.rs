//! Tells which package manager a Node project uses, and writes that manager's commands.

use serde_json::Value;

use crate::ProjectFiles;

/// A package manager, with the version of it that a set-up installs.
pub(super) enum Manager {
    Npm,
    Pnpm(String),
    ClassicYarn(String),
    ModernYarn(String),
}

impl Manager {
    pub(super) fn of(project: &ProjectFiles, manifest: &Value) -> Self {
        let pinned = |name: &str| {
            let version = manifest["packageManager"]
                .as_str()?
                .strip_prefix(name)?
                .strip_prefix('@')?;
            let version = version.split('+').next()?;
            let is_plain = version
                .bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || b".-".contains(&byte));
            is_plain.then(|| version.to_owned())
        };
        // A stray lock file of npm's does not outweigh the manager that the project names.
        let has_npm_lock = project.has("package-lock.json") || project.has("npm-shrinkwrap.json");
        let uses = |name, lock| project.has(lock) && (pinned(name).is_some() || !has_npm_lock);
        if uses("pnpm", "pnpm-lock.yaml") {
            Self::Pnpm(pinned("pnpm").unwrap_or_else(|| pnpm_version(&project.read("pnpm-lock.yaml")).to_owned()))
        } else if !uses("yarn", "yarn.lock") {
            Self::Npm
        } else if project.read("yarn.lock").contains("\n__metadata:") {
            Self::ModernYarn(pinned("yarn").unwrap_or("4".to_owned()))
        } else {
            Self::ClassicYarn(pinned("yarn").unwrap_or("1".to_owned()))
        }
    }

    pub(super) fn program(&self) -> &'static str {
        match self {
            Self::Npm => "npm",
            Self::Pnpm(_) => "pnpm",
            Self::ClassicYarn(_) | Self::ModernYarn(_) => "yarn",
        }
    }

    pub(super) fn command_for_script(&self, name: &str) -> String {
        match self {
            Self::Npm => format!("npm run --silent {name}"),
            _ => format!("{} run {name}", self.program()),
        }
    }

    /// A manager other than npm is installed into the home first, where later scripts find it too.
    pub(super) fn install_command(&self, project: &ProjectFiles) -> String {
        let with = |package: &str, version: &str, install: &str| {
            format!(
                "(cd && npm install --global --prefix ~/.local {package}@{version}) && PATH=~/.local/bin:$PATH {install}"
            )
        };
        match self {
            Self::Npm if project.has("package-lock.json") || project.has("npm-shrinkwrap.json") => "npm ci".to_owned(),
            Self::Npm => "npm install --no-package-lock".to_owned(),
            Self::Pnpm(version) => with("pnpm", version, "pnpm install --frozen-lockfile"),
            Self::ClassicYarn(version) => with("yarn", version, "yarn install --frozen-lockfile"),
            Self::ModernYarn(version) => with("@yarnpkg/cli-dist", version, "yarn install --immutable"),
        }
    }
}

/// The newest major version of pnpm that reads this lock file without rewriting it.
fn pnpm_version(lock_file: &str) -> &'static str {
    let format = lock_file.lines().find_map(|line| line.strip_prefix("lockfileVersion:"));
    match format.and_then(|format| format.trim_start_matches([' ', '\'', '"']).chars().next()) {
        Some('5') => "7",
        Some('6') => "8",
        _ => "10",
    }
}
