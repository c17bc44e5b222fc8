//! Diffs two trees. Text files that git takes for binary are shown as text.

use std::collections::HashSet;

use prosecute_ecosystem::is_source;
use prosecute_protocol::case::FileStatus;
use prosecute_protocol::limits::FILE_BYTES_MAX;

use crate::RepoError;
use crate::diff::patch;
use crate::diff::{FileDiff, Hunk};
use crate::git::{Git, TreeEntry};
use crate::text::decode::decode;

/// This many bytes at the start of a file decide whether the file is text.
const SAMPLE_BYTES: usize = 64 * 1024;

/// Whether the diff gives a source file as binary. This goes by the file's name alone, since a patch holds no content
/// by which other binary files could be recognised as text.
pub(crate) fn is_source_shown_as_binary(file: &FileDiff) -> bool {
    file.status == FileStatus::Binary && is_source(&file.path)
}

/// Whether a lens can read the file. Git calls any file with a NUL byte binary, and that must not hide a program.
pub(crate) fn is_text(path: &str, content: &[u8]) -> bool {
    if is_source(path) || content.starts_with(b"#!") || !content.contains(&0) {
        return true;
    }
    let sample = &content[..content.len().min(SAMPLE_BYTES)];
    let decoded = decode(sample);
    let text = String::from_utf8_lossy(decoded.bytes_for_diff());
    let is_noise = |character: &char| {
        *character == char::REPLACEMENT_CHARACTER || (character.is_control() && !"\0\t\n\r".contains(*character))
    };
    let nuls = text.matches('\0').count();
    let others = text.chars().count() - nuls;
    let noise = text.chars().filter(is_noise).count();
    (nuls < others && noise * 10 < others) || (noise == 0 && text.contains('\n'))
}

pub(crate) fn diff(git: &Git, base: &str, head: &str) -> Result<Vec<FileDiff>, RepoError> {
    let files = run(git, base, head, &[])?;
    let binary = files.iter().filter(|file| file.status == FileStatus::Binary);
    let binary_paths: HashSet<_> = binary.flat_map(|file| [file.base_path(), &file.path]).collect();
    if binary_paths.is_empty() {
        return Ok(files);
    }
    // A file counts as text if it is text on either side. Otherwise a change could hide a file by padding it with
    // binary data.
    let mut text_paths = HashSet::new();
    for tree in [base, head] {
        let listing = git.list(tree)?;
        let entries = files_among(&listing, &binary_paths);
        git.read_each(&entries, |index, content| {
            if !content.is_empty() && is_text(&entries[index].path, &content) {
                text_paths.insert(entries[index].path.clone());
            }
            Ok(())
        })?;
    }
    let is_wanted = |file: &FileDiff| {
        is_source_shown_as_binary(file) || text_paths.contains(&file.path) || text_paths.contains(file.base_path())
    };
    show_as_text(git, base, head, files, is_wanted)
}

/// Replaces the diffs of the wanted files that git took for binary with diffs of their text.
pub(crate) fn show_as_text(
    git: &Git,
    base: &str,
    head: &str,
    files: Vec<FileDiff>,
    is_wanted: impl Fn(&FileDiff) -> bool,
) -> Result<Vec<FileDiff>, RepoError> {
    let (hidden, mut files): (Vec<_>, Vec<_>) = files
        .into_iter()
        .partition(|file| file.status == FileStatus::Binary && is_wanted(file));
    if hidden.is_empty() {
        return Ok(files);
    }
    let paths: Vec<_> = hidden.iter().flat_map(|file| [file.base_path(), &file.path]).collect();
    let shown = run(
        git,
        &in_utf_8(git, base, &paths)?,
        &in_utf_8(git, head, &paths)?,
        &paths,
    )?;
    let shown_paths: HashSet<_> = shown.iter().flat_map(|file| [file.base_path(), &file.path]).collect();
    files.extend(
        hidden
            .iter()
            .filter(|file| !shown_paths.contains(file.path.as_str()))
            .map(encoding_change),
    );
    Ok([files, shown].concat())
}

fn files_among<'a>(listing: &'a [TreeEntry], paths: &HashSet<&str>) -> Vec<&'a TreeEntry> {
    listing
        .iter()
        .filter(|entry| entry.is_file() && entry.size <= FILE_BYTES_MAX && paths.contains(&*entry.path))
        .collect()
}

fn run(git: &Git, base: &str, head: &str, as_text: &[&str]) -> Result<Vec<FileDiff>, RepoError> {
    let output = git.diff(base, head, as_text)?;
    patch::files_of(&output).map_err(|source| RepoError::Patch {
        name: "git's diff".to_owned(),
        source,
    })
}

/// Returns a copy of the tree in which each UTF-16 file among `paths` is converted to UTF-8.
fn in_utf_8(git: &Git, tree: &str, paths: &[&str]) -> Result<String, RepoError> {
    let listing = git.list(tree)?;
    let files = files_among(&listing, &paths.iter().copied().collect());
    let mut entries = String::new();
    git.read_each(&files, |index, content| {
        let text = decode(&content);
        if text.is_utf_16() {
            let object = git.run_with_input(&["hash-object", "-w", "--stdin"], text.bytes_for_diff())?;
            let object = String::from_utf8_lossy(&object);
            let file = files[index];
            entries += &format!("{} {}\t{}\0", file.mode, object.trim(), file.path);
        }
        Ok(())
    })?;
    if entries.is_empty() {
        return Ok(tree.to_owned());
    }
    git.text(&["read-tree", tree])?;
    git.run_with_input(&["update-index", "-z", "--index-info"], entries.as_bytes())?;
    git.text(&["write-tree"])
}

/// Returns the diff of a file whose text is the same on both sides.
fn encoding_change(file: &FileDiff) -> FileDiff {
    let lines = vec!["\\ The text is the same, and its encoding has changed to or from UTF-16".to_owned()];
    let hunks = vec![Hunk {
        old_start: 1,
        new_start: 1,
        section: String::new(),
        lines,
    }];
    FileDiff {
        status: FileStatus::Modified,
        hunks,
        ..file.clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_told_by_its_content_in_any_language() {
        let utf_16: Vec<u8> = "\u{feff}flask==0.1\r\n"
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect();
        let noise: Vec<u8> = (0..4096).map(|_| fastrand::u8(..)).chain([0]).collect();
        for (path, content, expected) in [
            ("shop.R", &b"ship <- function(t) 5 # \0\n"[..], true),
            ("requirements.txt", &utf_16, true),
            ("deploy", &[b"#!/bin/sh\n", &noise[..]].concat(), true),
            ("logo.png", b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", false),
            ("data.bin", &noise, false),
            ("zeros.img", &[0; 64], false),
        ] {
            assert_eq!(is_text(path, content), expected, "{path}");
        }
    }
}
