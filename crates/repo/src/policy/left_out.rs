//! Decides which changed files no lens reads. Only base can leave a file out, so that a change cannot hide itself.

use std::collections::{HashMap, HashSet};
use std::sync::LazyLock;

use prosecute_ecosystem::names::{is_lock_file, may_be_minified, vendored_directory_marked_by};
use prosecute_ecosystem::paths::file_name;
use prosecute_protocol::case::{FileStatus, LeftOut};
use prosecute_protocol::ids::Lens;
use prosecute_protocol::limits::MIB;
use regex::Regex;

use crate::RepoError;
use crate::diff::FileDiff;
use crate::git::{Git, TreeEntry};
use crate::policy::schema::ReviewPolicy;
use crate::policy::{POLICY_FILE, Policy};

/// A file whose lines are this long on average is taken for minified, since nobody writes such lines by hand.
const MINIFIED_LINE_BYTES_MIN: usize = 200;
const MARKER_LINES: usize = 5;
const MARKED_FILE_BYTES_MAX: usize = 16 * MIB;

/// The paths that base declares generated or vendored: in its attributes, by a package manager's marker, or in the
/// files' own first lines.
pub(crate) type LeftOutByBase = HashMap<String, LeftOut>;

/// Sets `left_out` on each file.
pub(crate) fn mark(files: &mut [FileDiff], policy: &Policy, lenses: &[Lens], declared: &LeftOutByBase) {
    for file in files {
        let reason = |path| reason(path, &policy.review, declared);
        let has_no_lens = lenses.iter().all(|lens| !policy.lets_read(lens, file));
        let left_out = match file.status {
            FileStatus::Binary => Some(LeftOut::Binary),
            FileStatus::Submodule => policy.review.exclude.matches(&file.path).then_some(LeftOut::Policy),
            // Moving a file into a directory that is left out must not hide the move.
            _ => reason(file.base_path()).and(reason(&file.path)),
        };
        file.left_out = left_out.or(has_no_lens.then_some(LeftOut::Policy));
    }
}

/// Returns why a path is left out, or None if the path is reviewed.
fn reason(path: &str, policy: &ReviewPolicy, declared: &LeftOutByBase) -> Option<LeftOut> {
    if path == POLICY_FILE || policy.include.matches(path) {
        None
    } else if policy.exclude.matches(path) {
        Some(LeftOut::Policy)
    } else if is_lock_file(file_name(path)) {
        Some(LeftOut::LockFile)
    } else if policy.generated.matches(path) {
        Some(LeftOut::Generated)
    } else {
        declared.get(path).copied()
    }
}

/// Finds the changed files that base declares generated or vendored. `listing` is the files of base.
pub(crate) fn declared_by(
    git: &Git,
    base: &str,
    listing: &[TreeEntry],
    files: &[FileDiff],
) -> Result<LeftOutByBase, RepoError> {
    let mut declared = LeftOutByBase::new();
    let by_path: HashMap<_, _> = listing.iter().map(|entry| (entry.path.as_str(), entry)).collect();
    let changed = files.iter().filter_map(|file| by_path.get(file.path.as_str()).copied());
    let changed: Vec<_> = changed
        .filter(|entry| (1..=MARKED_FILE_BYTES_MAX).contains(&entry.size))
        .collect();
    git.read_each(&changed, |index, content| {
        let path = &changed[index].path;
        if has_generated_marker(&content) || is_minified(path, &content) {
            declared.insert(path.clone(), LeftOut::Generated);
        }
        Ok(())
    })?;
    for file in files.iter().filter(|file| loses_its_marker(file)) {
        declared.remove(&file.path);
    }
    let vendored: HashSet<_> = listing
        .iter()
        .filter_map(|entry| vendored_directory_marked_by(&entry.path))
        .collect();
    for path in files.iter().flat_map(|file| [file.base_path(), &file.path]) {
        if path.match_indices('/').any(|(end, _)| vendored.contains(&path[..end])) {
            declared.insert(path.to_owned(), LeftOut::Vendored);
        }
    }
    if listing.iter().any(|entry| file_name(&entry.path) == ".gitattributes") {
        git.text(&["read-tree", base])?;
        let paths: String = files
            .iter()
            .flat_map(|file| [file.base_path(), "\0", &file.path, "\0"])
            .collect();
        let query = [
            "check-attr",
            "--cached",
            "--stdin",
            "-z",
            "linguist-generated",
            "linguist-vendored",
        ];
        let answers = git.run_with_input(&query, paths.as_bytes())?;
        let answers = String::from_utf8_lossy(&answers);
        let fields: Vec<_> = answers.split('\0').collect();
        for &[path, attribute, value] in fields.as_chunks::<3>().0 {
            if matches!(value, "set" | "true") {
                let reason = if attribute == "linguist-vendored" {
                    LeftOut::Vendored
                } else {
                    LeftOut::Generated
                };
                declared.insert(path.to_owned(), reason);
            }
        }
    }
    Ok(declared)
}

fn is_minified(path: &str, content: &[u8]) -> bool {
    let lines = content.trim_ascii().split(|&byte| byte == b'\n').count();
    may_be_minified(path) && content.len() / lines >= MINIFIED_LINE_BYTES_MIN
}

fn has_generated_marker(content: &[u8]) -> bool {
    // The search stops at a string of several lines. A marker in such a string is text that the file writes or
    // describes, and says nothing about the file itself.
    let opens_string =
        |line: &&str| line.contains("\"\"\"") || line.contains("'''") || line.matches('`').count() % 2 == 1;
    let start = String::from_utf8_lossy(&content[..content.len().min(1024)]);
    start
        .lines()
        .take(MARKER_LINES)
        .take_while(|line| !opens_string(line))
        .any(is_generated_marker)
}

/// Whether the change removes the "generated" marker of a file, which is then written by hand from now on.
fn loses_its_marker(file: &FileDiff) -> bool {
    let has_marker = |mark| file.rows().any(|row| row.mark == mark && is_generated_marker(row.text));
    file.status != FileStatus::Deleted && has_marker('-') && !has_marker('+')
}

/// Whether the line is a comment in which a file says of itself that it is generated.
fn is_generated_marker(line: &str) -> bool {
    static MARKER: LazyLock<Regex> = LazyLock::new(|| {
        let opening = r"(?i)^\s*[#/*<-][^\w@]*(?:(?:warning|do not edit)\W+)?";
        let subject = r"(?:this (?:file|code) (?:is|was|has been) |this is an? |code )?(?:auto(?:matically)?[- ]?)?";
        let statement =
            r"(?<tag>@)?generated(?: file| code)?(?: (?:by|from|with|using|signedsource)\b|\s*(?:[^\w\s]|$))";
        Regex::new(&format!("{opening}{subject}{statement}")).expect("a fixed pattern")
    });
    MARKER
        .captures(line)
        .is_some_and(|found| found.name("tag").is_some() || line.to_lowercase().contains("do not edit"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_generated_only_if_it_says_so_of_itself() {
        for (line, expected) in [
            ("// Code generated by protoc-gen-go. DO NOT EDIT.", true),
            ("# Generated by the protocol buffer compiler.  DO NOT EDIT!", true),
            ("# This file is automatically @generated by Cargo.", true),
            (" * @generated", true),
            ("/* AUTO-GENERATED FILE. DO NOT EDIT. */", true),
            ("<!-- Do not edit: generated from api.yaml -->", true),
            (
                "# Wraps the generated client; do not edit the generated code itself.",
                false,
            ),
            ("# Generated files live in gen/. Do not edit them.", false),
            ("// Skips files that are marked @generated.", false),
            ("// @generated files are skipped by this linter", false),
            ("# Generated by a wizard, and kept by hand since.", false),
            (
                "'''Writes this header:\n// Code generated by us. DO NOT EDIT.\n'''",
                false,
            ),
            ("HEADER = '# Code generated by us. DO NOT EDIT.'", false),
        ] {
            assert_eq!(has_generated_marker(line.as_bytes()), expected, "{line}");
        }
    }

    #[test]
    fn only_a_package_managers_marker_makes_a_directory_vendored() {
        for (path, expected) in [
            ("api/vendor/modules.txt", Some("api/vendor")),
            ("vendor/composer/installed.json", Some("vendor")),
            ("deps/serde/.cargo-checksum.json", Some("deps/serde")),
            ("docs/modules.txt", None),
            (".cargo-checksum.json", None),
            ("src/vendor/mod.rs", None),
        ] {
            assert_eq!(vendored_directory_marked_by(path), expected, "{path}");
        }
    }
}
