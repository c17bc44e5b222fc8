//! How npm lays out packages, and how it runs the scripts of a package.json.

use std::fs;
use std::path::Path;

use prosecute_protocol::text::shell_word;
use serde_json::Value;

use super::{MANIFEST, PACKAGES};
use crate::paths::clean_path;
use crate::runners::TaskRunner;
use crate::{InstalledPackages, Link};

const MANIFEST_BYTES_MAX: u64 = 1 << 20;

pub(super) struct Npm;

/// Reads the manifest of a package on this machine. A missing or broken manifest reads as null.
fn manifest_in(package: &Path) -> Value {
    let path = package.join(MANIFEST);
    if !fs::metadata(&path).is_ok_and(|metadata| metadata.is_file() && metadata.len() < MANIFEST_BYTES_MAX) {
        return Value::Null;
    }
    serde_json::from_slice(&fs::read(path).unwrap_or_default()).unwrap_or_default()
}

fn parse(manifest: &str) -> Value {
    serde_json::from_str(manifest.trim_start_matches('\u{feff}')).unwrap_or_default()
}

impl InstalledPackages for Npm {
    fn version_of(&self, project: &Path, package: &str) -> Option<String> {
        let manifest = manifest_in(&project.join(PACKAGES).join(clean_path(package)?));
        manifest["version"].as_str().map(str::to_owned)
    }

    fn program_directories(&self) -> &'static [&'static str] {
        &["node_modules/.bin"]
    }

    /// Npm may install a copy of a `file:` dependency. Scripts would then load that copy instead of the tree's package.
    fn links_to_local_packages(&self, project: &Path) -> Vec<Link> {
        let link = |(name, wanted): (&String, &Value)| {
            let place = wanted.as_str()?.strip_prefix("file:")?;
            let name = clean_path(name)?;
            if name.is_empty() || place.starts_with('/') || !project.join(place).join(MANIFEST).is_file() {
                return None;
            }
            let up_to_project = "../".repeat(name.split('/').count());
            Some(Link {
                path: format!("{PACKAGES}/{name}"),
                target: format!("{up_to_project}{place}"),
            })
        };
        let manifest = manifest_in(project);
        let tables = ["dependencies", "devDependencies"]
            .into_iter()
            .filter_map(|key| manifest[key].as_object());
        tables.flatten().filter_map(link).collect()
    }
}

impl TaskRunner for Npm {
    fn file_name(&self) -> &'static str {
        MANIFEST
    }

    fn commands_behind(&self, step: &str, definitions: &str) -> Vec<String> {
        let words: Vec<_> = step
            .split_whitespace()
            .filter(|word| !["--silent", "-s"].contains(word))
            .collect();
        let name = match words[..] {
            ["npm", "test" | "t"] => "test",
            ["npm", "run" | "run-script", name] => name,
            ["pnpm" | "yarn", "run", name] | ["pnpm" | "yarn", name] => name,
            _ => return Vec::new(),
        };
        let manifest = parse(definitions);
        // Since version 2, yarn may keep packages where only its own commands find them.
        let yarn_version = manifest["packageManager"]
            .as_str()
            .and_then(|pin| pin.strip_prefix("yarn@"));
        if yarn_version.is_some_and(|version| !version.starts_with("1.")) {
            return Vec::new();
        }
        let scripts = &manifest["scripts"];
        if !scripts[name].is_string() {
            return Vec::new();
        }
        let script = |prefix| scripts[format!("{prefix}{name}")].as_str().map(str::to_owned);
        ["pre", "", "post"].into_iter().filter_map(script).collect()
    }

    fn in_own_environment(&self, step: &str, script: &str) -> String {
        // Npm refuses some projects of the other managers, so it cannot stand in for them.
        let launcher = match step.split_whitespace().next() {
            Some("pnpm") => "pnpm exec sh -c",
            Some("yarn") => r#"PATH="$PWD/node_modules/.bin:$PATH" sh -c"#,
            _ => "npm exec --call",
        };
        format!("{launcher} {}", shell_word(script))
    }

    /// Restores `scripts`, `jest` and `mocha`. The `build` script stays the new one, since the new code needs it.
    fn with_old_test_settings(&self, old: &str, new: &str) -> Option<String> {
        let old = parse(old);
        let new = parse(new);
        let old_fields = old.as_object()?;
        let mut fields = new.as_object()?.clone();
        for key in ["scripts", "jest", "mocha"] {
            match old_fields.get(key) {
                Some(value) => fields.insert(key.to_owned(), value.clone()),
                None => fields.remove(key),
            };
        }
        let build = &new["scripts"]["build"];
        if build.is_string()
            && let Some(Value::Object(scripts)) = fields.get_mut("scripts")
        {
            scripts.insert("build".to_owned(), build.clone());
        }
        let restored = Value::Object(fields);
        (restored != new).then(|| format!("{restored:#}\n"))
    }
}
