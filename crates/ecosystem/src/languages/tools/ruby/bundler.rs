//! How Bundler lays out the gems that it installs inside a project, and how it is told where they are.

use std::path::{Path, PathBuf};

use super::BUNDLE;
use crate::InstalledPackages;
use crate::host_file::entries;
use crate::host_file::text_under;
use crate::toolchain::Settings;

const SETTINGS: &str = ".bundle/config";
const PATH_KEY: &str = "BUNDLE_PATH";
/// These settings say which gems were installed. The user's other settings may hold the passwords of gem servers.
const SELECTION_KEYS: [&str; 4] = [
    "BUNDLE_WITH",
    "BUNDLE_WITHOUT",
    "BUNDLE_ONLY",
    "BUNDLE_FORCE_RUBY_PLATFORM",
];

pub(super) struct Bundler;

impl InstalledPackages for Bundler {
    /// Bundler keeps old versions beside new ones. If there are several, it picks the locked one itself.
    fn version_of(&self, project: &Path, package: &str) -> Option<String> {
        let version_in = |specification: PathBuf| {
            let version = specification
                .file_stem()?
                .to_str()?
                .strip_prefix(package)?
                .strip_prefix('-')?;
            let is_version = version.starts_with(|first: char| first.is_ascii_digit());
            // A lock file has a line for each platform, and the other platforms' gems are never installed.
            (is_version && !version.contains('-')).then(|| version.to_owned())
        };
        let rubies = entries(project.join(BUNDLE).join("ruby"));
        let specifications = rubies.flat_map(|ruby| entries(ruby.join("specifications")));
        let mut versions = specifications.filter_map(version_in);
        let first = versions.next()?;
        versions.next().is_none().then_some(first)
    }

    fn program_directories(&self) -> &'static [&'static str] {
        &["vendor/bundle/bin"]
    }

    fn settings(&self, project: &Path, checkout: Option<&Path>) -> Option<Settings> {
        let tracked = text_under(project, SETTINGS);
        let users = checkout.map(|checkout| text_under(checkout, SETTINGS));
        let holds_gems = |path: &str| project.join(path).join("ruby").is_dir();
        let text = merged_settings(&tracked, &users.unwrap_or_default(), holds_gems)?;
        Some(Settings {
            file_name: SETTINGS,
            text,
        })
    }
}

/// Adds to the tree's own settings what Bundler needs to find the installed gems. Returns None if that is nothing.
fn merged_settings(tracked: &str, users: &str, holds_gems: impl Fn(&str) -> bool) -> Option<String> {
    let path = value_of(PATH_KEY, users)
        .into_iter()
        .chain([BUNDLE])
        .find(|path| holds_gems(path));
    let selection = SELECTION_KEYS.map(|key| (key, value_of(key, users)));
    let mut added = String::new();
    for (key, value) in [(PATH_KEY, path)].into_iter().chain(selection) {
        if let Some(value) = value
            && value_of(key, tracked).is_none()
        {
            added += &format!("{key}: \"{value}\"\n");
        }
    }
    let start = if tracked.trim().is_empty() {
        "---"
    } else {
        tracked.trim_end()
    };
    (!added.is_empty()).then(|| format!("{start}\n{added}"))
}

fn value_of<'a>(key: &str, settings: &'a str) -> Option<&'a str> {
    let value = settings
        .lines()
        .find_map(|line| line.strip_prefix(key)?.strip_prefix(':'))?;
    Some(value.trim().trim_matches(['"', '\'']))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_place_and_the_selection_of_gems_are_taken_from_the_users_settings() {
        let users = "---\nBUNDLE_GEMS__EXAMPLE__COM: \"me:secret\"\nBUNDLE_PATH: \"vendor\"\nBUNDLE_WITHOUT: 'a:b'\n";
        for (tracked, users, gems, expected) in [
            (
                "",
                users,
                "vendor",
                Some("---\nBUNDLE_PATH: \"vendor\"\nBUNDLE_WITHOUT: \"a:b\"\n"),
            ),
            ("", users, "nowhere", Some("---\nBUNDLE_WITHOUT: \"a:b\"\n")),
            (
                "---\nA: b",
                "",
                BUNDLE,
                Some("---\nA: b\nBUNDLE_PATH: \"vendor/bundle\"\n"),
            ),
            ("---\nBUNDLE_PATH: own", "", BUNDLE, None),
            ("", "", "nowhere", None),
        ] {
            assert_eq!(
                merged_settings(tracked, users, |path| path == gems).as_deref(),
                expected
            );
        }
    }
}
