//! Sums up the version changes in a lock file, which is too long and too dull to be read whole.

mod excerpt;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use regex::Regex;

pub(crate) use self::excerpt::unexplained_lines;
use crate::diff::FileDiff;

const LOCK_FILES: &str = "Cargo.lock Gemfile.lock Package.resolved Pipfile.lock Podfile.lock bun.lock composer.lock \
                          deno.lock flake.lock go.sum go.work.sum gradle.lockfile mix.lock npm-shrinkwrap.json \
                          package-lock.json packages.lock.json pdm.lock pnpm-lock.yaml poetry.lock pubspec.lock \
                          uv.lock yarn.lock";

/// A line may give a package's name, the version of the package named last, or both.
static LINES: LazyLock<Vec<Regex>> = LazyLock::new(|| {
    [
        r#"^\s*"?name"?\s*[=:]\s*"(?<name>[^"]+)""#,
        r#"^\s*"?(?:version|resolved)"?\s*[=:]?\s*"?(?:==)?(?<version>v?[0-9][^"\s,]*)"#,
        r#"^\s*"(?:[^"]*node_modules/)?(?<name>[^"]+)": \{"#,
        r#"^  '?/?(?<name>@?[^@\s']+)@(?<version>[0-9][^(':\s]*).*:"#,
        r#"^"?(?<name>@?[^@\s"]+)@.*:$"#,
        r"^(?<name>\S+) (?<version>v[0-9][^/\s]*)(?:/go\.mod)? h1:",
        r"^(?<name>[\w.-]+)(?:\[.*\])?==(?<version>[^\s;*]+)(?:[\s;]|$)",
        r"^    (?<name>\S+) \((?<version>[0-9][^)]*)\)$",
        r"^(?<name>[^:\s]+:[^:\s]+):(?<version>[^=\s]+)=",
        r#"^  "(?<name>[^"]+)": \{:hex, [^,]+, "(?<version>[^"]+)""#,
    ]
    .map(|pattern| Regex::new(pattern).expect("a fixed pattern"))
    .into()
});

pub fn is_lock_file(name: &str) -> bool {
    LOCK_FILES.split_whitespace().any(|known| known == name)
}

/// Lines such as `serde 1.0.1 -> 1.0.2`.
pub(crate) fn version_changes(file: &FileDiff) -> Vec<String> {
    let (old, new) = (versions(file, '-'), versions(file, '+'));
    let none = BTreeSet::new();
    let describe = |name: &&str| {
        let (old, new) = (old.get(name).unwrap_or(&none), new.get(name).unwrap_or(&none));
        let only = |one: &BTreeSet<&str>, other| one.difference(other).copied().collect::<Vec<_>>().join(", ");
        match (only(old, new).as_str(), only(new, old).as_str()) {
            ("", "") => None,
            ("", added) => Some(format!("{name} {added} added")),
            (removed, "") => Some(format!("{name} {removed} removed")),
            (removed, added) => Some(format!("{name} {removed} -> {added}")),
        }
    };
    old.keys().chain(new.keys()).collect::<BTreeSet<_>>().into_iter().filter_map(describe).collect()
}

fn versions(file: &FileDiff, side: char) -> BTreeMap<&str, BTreeSet<&str>> {
    let mut versions = BTreeMap::<_, BTreeSet<_>>::new();
    for hunk in &file.hunks {
        for pin in pinned(hunk.rows().filter(|row| row.mark == ' ' || row.mark == side).map(|row| row.text)) {
            versions.entry(pin.name).or_default().insert(pin.version);
        }
    }
    versions
}

/// Each package of a lock file or a list of requirements, with its version.
pub fn locked_versions(text: &str) -> Vec<(String, String)> {
    pinned(text.lines()).map(|pin| (pin.name.to_owned(), pin.version.to_owned())).collect()
}

/// One package at one version.
#[derive(Clone, Copy)]
struct Pin<'a> {
    name: &'a str,
    version: &'a str,
    /// The index of the line that names it.
    first_line: usize,
}

fn pinned<'a>(lines: impl Iterator<Item = &'a str>) -> impl Iterator<Item = Pin<'a>> {
    let mut package = None;
    lines.enumerate().filter_map(move |(index, line)| {
        let found = LINES.iter().rev().find_map(|pattern| pattern.captures(line.trim_end()))?;
        package = found.name("name").map(|name| (name.as_str(), index)).or(package);
        let version = found.name("version")?.as_str();
        let (name, first_line) = package.take()?;
        Some(Pin { name, version, first_line })
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::diff::patch::files_of;

    #[test]
    fn the_common_formats_are_summed_up() {
        for (lines, expected) in [
            (" name = \"serde\"\n-version = \"1.0.1\"\n+version = \"1.0.2\"\n", "serde 1.0.1 -> 1.0.2"),
            (
                " \"node_modules/@a/b\": {\n-  \"version\": \"1.0.0\",\n+  \"version\": \"2.0.0\",\n",
                "@a/b 1.0.0 -> 2.0.0",
            ),
            (" \"@a/b@^1.0.0\":\n-  version \"1.0.0\"\n+  version \"1.1.0\"\n", "@a/b 1.0.0 -> 1.1.0"),
            ("-  left-pad@1.0.0:\n+  is-odd@3.0.1:\n", "is-odd 3.0.1 added; left-pad 1.0.0 removed"),
            ("-x.org/y v0.1.0/go.mod h1:a=\n+x.org/y v0.2.0/go.mod h1:b=\n", "x.org/y v0.1.0 -> v0.2.0"),
            ("-    rack (2.2.8)\n+    rack (3.0.0)\n", "rack 2.2.8 -> 3.0.0"),
            (" name = \"serde\"\n version = \"1.0.1\"\n-checksum = \"a\"\n+checksum = \"b\"\n", ""),
        ] {
            let length = lines.lines().count() - 1;
            let patch = format!("--- a/lock\n+++ b/lock\n@@ -1,{length} +1,{length} @@\n{lines}");
            assert_eq!(version_changes(&files_of(patch.as_bytes()).unwrap()[0]).join("; "), expected);
        }
    }
}
