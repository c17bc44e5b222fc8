//! Finds the changed lines of a lock file that its version changes do not explain, such as a new source or hash.

use std::collections::{BTreeSet, HashSet};
use std::sync::LazyLock;

use prosecute_ecosystem::manifests::{Pin, pins};
use regex::Regex;

use super::versions;
use crate::diff::{FileDiff, Hunk, Row};

const CONTEXT_LINES: usize = 5;
/// A word of at least this length is taken for a hash.
const HASH_BYTES_MIN: usize = 20;

/// Returns the part of a lock file's diff that the lenses must read, or None if the summary of its versions says all.
pub(crate) fn unexplained_lines(file: &FileDiff) -> Option<FileDiff> {
    let pins_of = |side| {
        let versions = versions(file, side).into_iter();
        versions
            .flat_map(|(name, all)| all.into_iter().map(move |version| (name, version)))
            .collect::<HashSet<_>>()
    };
    let moved: HashSet<_> = pins_of('-').symmetric_difference(&pins_of('+')).copied().collect();
    let moved_names: HashSet<_> = moved.iter().map(|(name, _)| *name).collect();
    let base_rows = file.hunks.iter().flat_map(|hunk| rows_with_pins(hunk, '-'));
    let mut known_sources: HashSet<_> = base_rows.flat_map(|(_, row, pin)| sources_in(row.text, pin)).collect();
    let left_without_hash = packages_without_hash(file);
    let mut hunks = Vec::new();
    for hunk in &file.hunks {
        let mut unexplained = BTreeSet::new();
        for (index, row, pin) in ['-', '+'].into_iter().flat_map(|side| rows_with_pins(hunk, side)) {
            // Each new source is shown once, however many packages come from it.
            let mut has_new_source = false;
            for source in sources_in(row.text, pin) {
                has_new_source |= known_sources.insert(source);
            }
            let is_of_moved_package = pin.is_some_and(|pin| moved.contains(&(pin.name, pin.version)));
            let is_odd = pin.is_some_and(|pin| match row.mark {
                '+' => fetches_another_version(row.text, pin),
                _ => has_hash(row.text) && left_without_hash.contains(pin.name),
            });
            let is_explained = is_of_moved_package || only_refers(row.text, &moved_names);
            if row.is_changed() && (has_new_source || is_odd || !is_explained) {
                unexplained.insert(index);
            }
        }
        hunks.extend(around(hunk, &unexplained));
    }
    (!hunks.is_empty()).then(|| FileDiff {
        hunks,
        left_out: None,
        ..file.clone()
    })
}

/// The rows of one side of a hunk, each with its index in the hunk and the package whose entry it is in.
fn rows_with_pins(hunk: &Hunk, side: char) -> Vec<(usize, Row<'_>, Option<Pin<'_>>)> {
    let rows: Vec<_> = hunk
        .rows()
        .enumerate()
        .filter(|(_, row)| row.mark == ' ' || row.mark == side)
        .collect();
    let pins: Vec<_> = pins(rows.iter().map(|(_, row)| row.text)).collect();
    let pin_at = |position| {
        pins[..pins.partition_point(|pin| pin.first_line <= position)]
            .last()
            .copied()
    };
    rows.into_iter()
        .enumerate()
        .map(|(position, (index, row))| (index, row, pin_at(position)))
        .collect()
}

/// The packages of head's side for which the diff shows no hash.
fn packages_without_hash<'a>(file: &'a FileDiff) -> HashSet<&'a str> {
    let rows: Vec<_> = file.hunks.iter().flat_map(|hunk| rows_with_pins(hunk, '+')).collect();
    let name_of = |(_, _, pin): &(usize, Row, Option<Pin<'a>>)| pin.map(|pin| pin.name);
    let hashed: HashSet<_> = rows
        .iter()
        .filter(|(_, row, _)| has_hash(row.text))
        .filter_map(name_of)
        .collect();
    rows.iter()
        .filter_map(name_of)
        .filter(|name| !hashed.contains(name))
        .collect()
}

fn has_hash(line: &str) -> bool {
    let is_long = |word: &str| word.len() >= HASH_BYTES_MIN;
    line.contains("\"sha")
        || line
            .split(|character: char| !character.is_ascii_alphanumeric())
            .any(is_long)
}

/// Whether the line has the address of an archive that bears the package's name, and not its version.
fn fetches_another_version(line: &str, pin: Pin) -> bool {
    let archive = format!("/{}-", pin.name.rsplit('/').next().unwrap_or_default());
    line.contains("://") && line.contains(&archive) && !line.contains(&format!("{archive}{}", pin.version))
}

/// Whether the line is only punctuation, a heading, or a reference to a package whose version changes, such as an item
/// in another package's list of dependencies.
fn only_refers(line: &str, moved_names: &HashSet<&str>) -> bool {
    let is_separator = |character: char| !character.is_alphanumeric() && !"@/._-".contains(character);
    let words = || line.split(is_separator).filter(|word| !word.is_empty());
    let is_hash = |word: &str| word.len() >= HASH_BYTES_MIN && word.bytes().all(|byte| byte.is_ascii_alphanumeric());
    let names_a_source = line.contains("://") || words().any(is_hash);
    let is_heading = line.trim().starts_with("[[");
    !names_a_source && (words().next().is_none() || is_heading || words().any(|word| moved_names.contains(word)))
}

/// Returns each address in the line, up to the part that names the package. All packages of one registry share that
/// beginning.
fn sources_in(line: &str, pin: Option<Pin>) -> Vec<String> {
    static ADDRESS: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"([\w+]+://[^/\s"']*|\bfile:|\bgit@[^:\s]+:)([^\s"'\#?]*)"#).expect("a fixed pattern")
    });
    let plain = |text: &str| text.to_lowercase().replace(['_', '.'], "-");
    let name = pin.map(|pin| plain(pin.name.split('/').next().unwrap_or_default()));
    let is_package = |part: &str| name.as_ref().is_some_and(|name| plain(part).starts_with(name));
    let is_hash = |part: &str| part.bytes().all(|byte| byte.is_ascii_hexdigit());
    let source = |address: regex::Captures| {
        let parts = address[2]
            .split('/')
            .filter(|part| !is_hash(part))
            .take_while(|part| !is_package(part));
        parts.fold(address[1].to_owned(), |source, part| source + "/" + part)
    };
    ADDRESS.captures_iter(line).map(source).collect()
}

/// Returns the wanted rows of a hunk with their context, as hunks of their own.
fn around(hunk: &Hunk, wanted: &BTreeSet<usize>) -> Vec<Hunk> {
    let is_shown = |index: usize| {
        wanted
            .range(index.saturating_sub(CONTEXT_LINES)..=index + CONTEXT_LINES)
            .next()
            .is_some()
    };
    let mut hunks = Vec::<Hunk>::new();
    for (index, row) in hunk.rows().enumerate().filter(|(index, _)| is_shown(*index)) {
        let line = hunk.lines[index].clone();
        match hunks.last_mut() {
            Some(last) if is_shown(index - 1) => last.lines.push(line),
            _ => hunks.push(Hunk {
                old_start: row.old,
                new_start: row.new,
                section: String::new(),
                lines: vec![line],
            }),
        }
    }
    hunks
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::diff::patch::files_of;

    fn is_read(lines: &[&str]) -> bool {
        let length = |other| lines.iter().filter(|line| !line.starts_with(other)).count();
        let patch = format!(
            "--- a/lock\n+++ b/lock\n@@ -1,{} +1,{} @@\n{}\n",
            length('+'),
            length('-'),
            lines.join("\n")
        );
        unexplained_lines(&files_of(patch.as_bytes()).unwrap()[0]).is_some()
    }

    #[test]
    fn a_source_or_hash_that_no_version_change_explains_is_read() {
        let name = r#"  "node_modules/pad": {"#;
        let same = r#"  "version": "1.0.0","#;
        let old = r#"- "version": "1.0.0","#;
        let new = r#"+ "version": "2.0.0","#;
        let was = r#"- "resolved": "https://registry.example/pad/-/pad-1.0.0.tgz","#;
        for (lines, expected) in [
            (
                &[
                    name,
                    old,
                    was,
                    new,
                    r#"+ "resolved": "https://registry.example/pad/-/pad-2.0.0.tgz","#,
                ][..],
                false,
            ),
            (
                &[
                    name,
                    old,
                    was,
                    new,
                    r#"+ "resolved": "https://laptop.example/pad/-/pad-2.0.0.tgz","#,
                ],
                true,
            ),
            (
                &[
                    name,
                    old,
                    was,
                    new,
                    r#"+ "resolved": "http://registry.example/pad/-/pad-2.0.0.tgz","#,
                ],
                true,
            ),
            (
                &[
                    name,
                    old,
                    was,
                    new,
                    r#"+ "resolved": "https://registry.example/evil/-/evil-2.0.0.tgz","#,
                ],
                true,
            ),
            (
                &[
                    name,
                    old,
                    was,
                    new,
                    r#"+ "resolved": "https://registry.example/pad/-/pad-0.0.7.tgz","#,
                ],
                true,
            ),
            (&[name, old, r#"- "integrity": "sha512-aaa""#, new], true),
            (
                &[
                    name,
                    old,
                    r#"- "integrity": "sha512-aaa""#,
                    new,
                    r#"+ "integrity": "sha512-bbb""#,
                ],
                false,
            ),
            (
                &[
                    name,
                    same,
                    r#"- "integrity": "sha512-aaa""#,
                    r#"+ "integrity": "sha512-bbb""#,
                ],
                true,
            ),
            (
                &[
                    " name = \"serde\"",
                    " version = \"1.0.1\"",
                    "-checksum = \"a\"",
                    "+checksum = \"b\"",
                ],
                true,
            ),
            (&["-x.org/y v0.1.0 h1:a=", "+x.org/y v0.2.0 h1:b="], false),
            (&["-x.org/y v0.1.0 h1:a=", "+x.org/y v0.1.0 h1:b="], true),
            (
                &[
                    " GEM",
                    "-  remote: https://gems.example/",
                    "+  remote: https://laptop.example/",
                ],
                true,
            ),
            (&["-a format that we do not know", "+changes"], true),
        ] {
            assert_eq!(is_read(lines), expected, "{lines:#?}");
        }
    }
}
