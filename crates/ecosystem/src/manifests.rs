//! Reads manifests and lock files, in any of the known formats.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use crate::patterns::{all, compile};

/// Most lock files in JSON or TOML give a package's version and name in these ways.
const COMMON_LOCK_LINES: [&str; 2] = [
    r#"^\s*"?(?:version|resolved)"?\s*[=:]?\s*"?(?:==)?(?<version>v?[0-9][^"\s,]*)"#,
    r#"^\s*"?name"?\s*[=:]\s*"(?<name>[^"]+)""#,
];

/// One package at one version.
#[derive(Clone, Copy)]
pub struct Pin<'a> {
    pub name: &'a str,
    pub version: &'a str,
    /// The index of the line that names the package.
    pub first_line: usize,
}

/// Finds the packages in lines of a lock file or of a list of requirements. The lines need not be the whole file.
pub fn pins<'a>(lines: impl Iterator<Item = &'a str>) -> impl Iterator<Item = Pin<'a>> {
    static LINES: LazyLock<Vec<Regex>> = LazyLock::new(|| {
        all(|patterns| patterns.lock_lines)
            .into_iter()
            .chain(COMMON_LOCK_LINES)
            .map(compile)
            .collect()
    });
    let mut package = None;
    lines.enumerate().filter_map(move |(index, line)| {
        let found = LINES.iter().find_map(|pattern| pattern.captures(line.trim_end()))?;
        if let Some(name) = found.name("name") {
            package = Some((name.as_str(), index));
        }
        let version = found.name("version")?.as_str();
        let (name, first_line) = package.take()?;
        Some(Pin {
            name,
            version,
            first_line,
        })
    })
}

/// Returns the parts of a manifest that ask for dependencies, so that two versions of it can be compared. In JSON or
/// TOML, those are the values of all keys that speak of dependencies. In any other format, they are the whole text.
pub fn requirements(manifest: &str) -> Vec<Value> {
    let Some(table) = serde_json::from_str(manifest)
        .ok()
        .or_else(|| toml::from_str::<Value>(manifest).ok())
    else {
        return vec![manifest.into()];
    };
    let mut requirements = Vec::new();
    let mut pending = vec![&table];
    while let Some(table) = pending.pop() {
        for (key, value) in table.as_object().into_iter().flatten() {
            let is_composers = matches!(key.as_str(), "require" | "require-dev");
            if key.to_lowercase().contains("dependenc") || key.ends_with("packages") || is_composers {
                requirements.push(value.clone());
            } else {
                pending.push(value);
            }
        }
    }
    requirements
}
