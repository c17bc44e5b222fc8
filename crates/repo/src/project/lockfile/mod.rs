//! Sums up the version changes in a lock file, which is too long and too dull to be read whole.

mod excerpt;

use std::collections::{BTreeMap, BTreeSet};

use prosecute_ecosystem::manifests::pins;

pub(crate) use self::excerpt::unexplained_lines;
use crate::diff::FileDiff;

/// Returns lines such as `serde 1.0.1 -> 1.0.2`.
pub(crate) fn version_changes(file: &FileDiff) -> Vec<String> {
    let old = versions(file, '-');
    let new = versions(file, '+');
    let none = BTreeSet::new();
    let describe = |name: &&str| {
        let old_versions = old.get(name).unwrap_or(&none);
        let new_versions = new.get(name).unwrap_or(&none);
        let removed = old_versions
            .difference(new_versions)
            .copied()
            .collect::<Vec<_>>()
            .join(", ");
        let added = new_versions
            .difference(old_versions)
            .copied()
            .collect::<Vec<_>>()
            .join(", ");
        match (removed.as_str(), added.as_str()) {
            ("", "") => None,
            ("", added) => Some(format!("{name} {added} added")),
            (removed, "") => Some(format!("{name} {removed} removed")),
            (removed, added) => Some(format!("{name} {removed} -> {added}")),
        }
    };
    let names: BTreeSet<_> = old.keys().chain(new.keys()).collect();
    names.into_iter().filter_map(describe).collect()
}

/// The versions of each package that the diff shows on one side. `side` is `-` for base and `+` for head.
fn versions(file: &FileDiff, side: char) -> BTreeMap<&str, BTreeSet<&str>> {
    let mut versions = BTreeMap::<_, BTreeSet<_>>::new();
    for hunk in &file.hunks {
        let lines = hunk
            .rows()
            .filter(|row| row.mark == ' ' || row.mark == side)
            .map(|row| row.text);
        for pin in pins(lines) {
            versions.entry(pin.name).or_default().insert(pin.version);
        }
    }
    versions
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::diff::patch::files_of;

    #[test]
    fn the_common_formats_are_summed_up() {
        for (lines, expected) in [
            (
                " name = \"serde\"\n-version = \"1.0.1\"\n+version = \"1.0.2\"\n",
                "serde 1.0.1 -> 1.0.2",
            ),
            (
                " \"node_modules/@a/b\": {\n-  \"version\": \"1.0.0\",\n+  \"version\": \"2.0.0\",\n",
                "@a/b 1.0.0 -> 2.0.0",
            ),
            (
                " \"@a/b@^1.0.0\":\n-  version \"1.0.0\"\n+  version \"1.1.0\"\n",
                "@a/b 1.0.0 -> 1.1.0",
            ),
            (
                "-  left-pad@1.0.0:\n+  is-odd@3.0.1:\n",
                "is-odd 3.0.1 added; left-pad 1.0.0 removed",
            ),
            (
                "-x.org/y v0.1.0/go.mod h1:a=\n+x.org/y v0.2.0/go.mod h1:b=\n",
                "x.org/y v0.1.0 -> v0.2.0",
            ),
            ("-    rack (2.2.8)\n+    rack (3.0.0)\n", "rack 2.2.8 -> 3.0.0"),
            (
                " name = \"serde\"\n version = \"1.0.1\"\n-checksum = \"a\"\n+checksum = \"b\"\n",
                "",
            ),
        ] {
            let length = lines.lines().count() - 1;
            let patch = format!("--- a/lock\n+++ b/lock\n@@ -1,{length} +1,{length} @@\n{lines}");
            assert_eq!(
                version_changes(&files_of(patch.as_bytes()).unwrap()[0]).join("; "),
                expected
            );
        }
    }
}
