//! The patterns with which policy names paths.

use std::collections::HashSet;

use globset::{GlobBuilder, GlobSet, GlobSetBuilder};
use serde::Deserialize;

/// Each pattern is compiled twice: to match a path itself, and to match all that lies below the path.
const ENDINGS: [&str; 2] = ["", "/**"];

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct PathFilter {
    /// Without these patterns, every path is wanted.
    paths: Option<Globs>,
    ignore: Globs,
}

impl PathFilter {
    pub(crate) fn admits(&self, path: &str) -> bool {
        passes_filter(path, self.paths.as_ref(), &self.ignore)
    }
}

/// Patterns as in `.gitignore`: a pattern with no slash matches at any depth, and a pattern that names a directory
/// matches all within that directory.
#[derive(Debug, Default, Deserialize)]
#[serde(try_from = "Vec<String>")]
pub(crate) struct Globs {
    patterns: Vec<String>,
    /// Each pattern in turn, with each of the [`ENDINGS`].
    set: GlobSet,
}

impl Globs {
    pub(crate) fn matches(&self, path: &str) -> bool {
        self.set.is_match(path)
    }

    /// Returns the patterns that match none of the paths.
    pub(crate) fn unmatched<'a>(&self, paths: impl Iterator<Item = &'a str>) -> impl Iterator<Item = &str> {
        let used: HashSet<_> = paths
            .flat_map(|path| self.set.matches(path))
            .map(|index| index / ENDINGS.len())
            .collect();
        self.patterns
            .iter()
            .enumerate()
            .filter(move |(index, _)| !used.contains(index))
            .map(|(_, pattern)| pattern.as_str())
    }
}

/// Whether the path matches `wanted` and does not match `ignored`. Without `wanted`, every path is wanted.
pub(crate) fn passes_filter(path: &str, wanted: Option<&Globs>, ignored: &Globs) -> bool {
    wanted.is_none_or(|paths| paths.matches(path)) && !ignored.matches(path)
}

impl TryFrom<Vec<String>> for Globs {
    type Error = String;

    fn try_from(patterns: Vec<String>) -> Result<Self, String> {
        let mut set = GlobSetBuilder::new();
        for pattern in &patterns {
            if pattern.starts_with('!') || pattern.contains('\\') || pattern.trim().is_empty() {
                return Err(format!(
                    "{pattern:?} is not a pattern: write one like \"tests/**\", with no ! or \\"
                ));
            }
            let pattern = pattern.trim_end_matches('/');
            let depth = if pattern.contains('/') { "" } else { "**/" };
            let pattern = pattern.trim_start_matches("./").trim_start_matches('/');
            for ending in ENDINGS {
                let glob = GlobBuilder::new(&format!("{depth}{pattern}{ending}"))
                    .literal_separator(true)
                    .build();
                set.add(glob.map_err(|error| error.to_string())?);
            }
        }
        set.build()
            .map(|set| Self { patterns, set })
            .map_err(|error| error.to_string())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_work_as_in_gitignore() {
        for (pattern, path, expected) in [
            ("*.snap", "a/b/c.snap", true),
            ("tests", "pkg/tests/unit/a.py", true),
            ("tests/", "tests/a.py", true),
            ("/tests", "pkg/tests/a.py", false),
            ("./docs/*.md", "docs/a.md", true),
            ("docs/*.md", "docs/deep/a.md", false),
            ("tests/**", "tests/unit/a.py", true),
        ] {
            assert_eq!(
                Globs::try_from(vec![pattern.to_owned()]).unwrap().matches(path),
                expected,
                "{pattern} {path}"
            );
        }
    }
}
