//! Builds variants of a tree. A variant is base or head, with some files edited.

use std::ops::Range;

use bstr::ByteSlice;
use prosecute_protocol::finding::{Edit, Side};
use prosecute_repo::decode::{Utf16Encoder, decode};
use prosecute_repo::mask::unmask;
use prosecute_repo::{FileKind, StoredChange, Tree, clean_path};
use regex::bytes::Regex;

use crate::VerifierError;

/// A file that a variant writes over the tree.
#[derive(Debug, Clone)]
pub(crate) struct EditedFile {
    pub(crate) path: String,
    #[cfg_attr(not(target_os = "linux"), allow(dead_code))]
    pub(crate) kind: FileKind,
    pub(crate) content: Vec<u8>,
    /// The content before any edit. A new file has none.
    pub(crate) original: Option<Vec<u8>>,
    /// The places where `content` differs from the original.
    pub(crate) spans: Vec<Range<usize>>,
    /// The encoder of a UTF-16 file. Such a file is kept as UTF-8 here, and is encoded again when it is written.
    pub(crate) utf_16_encoder: Option<Utf16Encoder>,
}

#[derive(Debug, Clone)]
pub(crate) struct Variant {
    pub(crate) side: Side,
    pub(crate) files: Vec<EditedFile>,
    /// Whether the files are broken on purpose, so that the script runs even if the project does not build.
    pub(crate) is_broken_on_purpose: bool,
}

/// What came of applying a model's edits.
pub(crate) enum Edited {
    Applied(Variant),
    /// An edit could not be applied. The text tells the model why.
    DoesNotApply(String),
}

impl Variant {
    pub(crate) fn plain(side: Side) -> Self {
        Self {
            side,
            files: Vec::new(),
            is_broken_on_purpose: false,
        }
    }

    /// Applies a model's edits to one side.
    pub(crate) fn edited(stored_change: &StoredChange, side: Side, edits: &[Edit]) -> Result<Edited, VerifierError> {
        let tree = stored_change.tree(side).ok_or(VerifierError::NoTree)?;
        let mut variant = Self::plain(side);
        for edit in edits {
            let Some(path) = clean_path(&edit.path).filter(|path| !path.is_empty()) else {
                return Ok(Edited::DoesNotApply(format!(
                    "{:?} is not a path inside the tree",
                    edit.path
                )));
            };
            let path = if side == Side::Base {
                stored_change.base_path(&path)
            } else {
                &path
            };
            let applied = match variant.open(tree, path)? {
                Some(file) => file.apply(edit),
                None => Err("it is a link or a directory, or lies behind a link or a file".to_owned()),
            };
            if let Err(problem) = applied {
                return Ok(Edited::DoesNotApply(format!(
                    "the edit of {path} does not apply: {problem}"
                )));
            }
        }
        Ok(Edited::Applied(variant))
    }

    /// Returns a variant with the same files unedited, so that a script cannot tell the two variants apart by the age
    /// of the files or by the mounts.
    pub(crate) fn undone(&self) -> Self {
        let undo = |file: &EditedFile| {
            Some(EditedFile {
                content: file.original.clone()?,
                spans: Vec::new(),
                ..file.clone()
            })
        };
        Self {
            files: self.files.iter().filter_map(undo).collect(),
            ..Self::plain(self.side)
        }
    }

    /// Adds an unedited file of the variant's side. A path that names no file there changes nothing.
    pub(crate) fn with_file(mut self, stored_change: &StoredChange, path: &str) -> Result<Self, VerifierError> {
        let tree = stored_change.tree(self.side).ok_or(VerifierError::NoTree)?;
        if tree.file(path).is_some()
            && let Some(file) = self.open(tree, path)?
        {
            file.convert_from_utf_16();
        }
        Ok(self)
    }

    /// Gives each unedited file the span that `other` edits in it, so that tripwires go to the same place on both
    /// sides.
    pub(crate) fn marked_like(mut self, other: &Self) -> Self {
        for file in self.files.iter_mut().filter(|file| file.spans.is_empty()) {
            let twins = other
                .files
                .iter()
                .filter(|twin| twin.path == file.path && !twin.spans.is_empty());
            file.spans = twins.map(EditedFile::original_span).collect();
        }
        self
    }

    /// Returns the file at `path` for editing, and adds it to the variant if need be. The file may be a new one.
    /// Returns None if the path is a link or a directory, or lies behind a link or a file.
    pub(crate) fn open(&mut self, tree: &Tree, path: &str) -> Result<Option<&mut EditedFile>, VerifierError> {
        if let Some(position) = self.files.iter().position(|file| file.path == path) {
            return Ok(Some(&mut self.files[position]));
        }
        let is_within = |inner: &str, outer: &str| inner.strip_prefix(outer).is_some_and(|rest| rest.starts_with('/'));
        let (kind, original) = match tree.file(path) {
            Some(file) if matches!(file.kind, FileKind::File | FileKind::Executable) => {
                (file.kind, Some(tree.read(file)?))
            }
            None if tree.file_above(path).is_none()
                && path.split('/').all(|name| name.len() <= 255)
                && !tree.files().iter().any(|file| is_within(&file.path, path))
                && !self
                    .files
                    .iter()
                    .any(|file| is_within(&file.path, path) || is_within(path, &file.path)) =>
            {
                (FileKind::File, None)
            }
            _ => return Ok(None),
        };
        let content = original.clone().unwrap_or_default();
        let file = EditedFile {
            path: path.to_owned(),
            kind,
            content,
            original,
            spans: Vec::new(),
            utf_16_encoder: None,
        };
        Ok(Some(self.files.push_mut(file)))
    }
}

impl EditedFile {
    /// Converts an unedited UTF-16 file to UTF-8, in which edits are written. Any other file keeps its bytes.
    fn convert_from_utf_16(&mut self) {
        if !self.spans.is_empty() {
            return;
        }
        let text = decode(&self.content);
        if let Some(encoder) = text.encoder() {
            self.content = text.as_str().as_bytes().to_vec();
            self.original = Some(self.content.clone());
            self.utf_16_encoder = Some(encoder);
        }
    }

    /// Replaces the one occurrence of the edit's `find`. The error tells the model what to correct.
    fn apply(&mut self, edit: &Edit) -> Result<(), String> {
        self.convert_from_utf_16();
        let text = String::from_utf8_lossy(&self.content);
        let mut find = unmask(&edit.find, &text);
        let mut replace = unmask(&edit.replace, &text);
        // Models write `\n`, even for a file whose lines end in `\r\n`.
        if text.contains("\r\n") && !find.contains('\r') && (!find.contains('\n') || !text.contains(&find)) {
            find = find.replace('\n', "\r\n");
            replace = replace.replace("\r\n", "\n").replace('\n', "\r\n");
        }
        let (find, replace) = in_bytes_of(&self.content, &find, &replace);
        let start = self.only_place_of(&find)?;
        // The span covers only the bytes that differ.
        let same_start = find.iter().zip(&replace).take_while(|(old, new)| old == new).count();
        let find = &find[same_start..];
        let replace = &replace[same_start..];
        let same_end = find
            .iter()
            .rev()
            .zip(replace.iter().rev())
            .take_while(|(old, new)| old == new)
            .count();
        let start = start + same_start;
        self.splice(
            start..start + find.len() - same_end,
            &replace[..replace.len() - same_end],
        );
        Ok(())
    }

    /// Returns the offset of `find`, which must occur exactly once. Occurrences that overlap count as several.
    fn only_place_of(&self, find: &[u8]) -> Result<usize, &'static str> {
        if find.is_empty() && !self.content.is_empty() {
            return Err("an empty `find` makes a new file, and this one exists");
        }
        match self.content.find(find) {
            Some(start) if self.content.rfind(find) == Some(start) => Ok(start),
            Some(_) => Err("`find` occurs more than once; take in more of the lines around it"),
            None if self.original.is_none() => Err("there is no such file"),
            None => Err("`find` is not in the file; copy it exactly"),
        }
    }

    /// Replaces a range of the content, and moves the spans of earlier edits to match.
    fn splice(&mut self, old: Range<usize>, new: &[u8]) {
        let moved = |at: usize| {
            if at >= old.end {
                at - old.len() + new.len()
            } else {
                at.min(old.start)
            }
        };
        for span in &mut self.spans {
            *span = moved(span.start)..moved(span.end);
        }
        self.spans.push(old.start..old.start + new.len());
        self.content.splice(old, new.iter().copied());
    }

    /// Returns the place in `content` of the first byte after the indentation of a line of the original.
    pub(crate) fn place_of_line(&self, line: u32) -> Option<Range<usize>> {
        let original = self.original.as_deref()?;
        let lines = original
            .split_inclusive(|&byte| byte == b'\n')
            .take(line.checked_sub(1)? as usize);
        let start: usize = lines.map(<[u8]>::len).sum();
        let at = original.len() - original[start..].trim_ascii_start().len();
        let edited = self.original_span();
        let at = if at >= edited.end {
            at + self.content.len() - original.len()
        } else {
            at.min(edited.start)
        };
        if at < self.content.len() {
            Some(at..at + 1)
        } else {
            None
        }
    }

    /// Returns the range of the original that reaches from the first edit to the last.
    pub(crate) fn original_span(&self) -> Range<usize> {
        let original = self.original.as_deref().unwrap_or_default();
        let start = original
            .iter()
            .zip(&self.content)
            .take_while(|(old, new)| old == new)
            .count();
        let ends = original[start..].iter().rev().zip(self.content[start..].iter().rev());
        start..original.len() - ends.take_while(|(old, new)| old == new).count()
    }
}

/// Returns `find` and `replace` in the file's own bytes. A model cannot know the bytes beyond ASCII of a file that is
/// not UTF-8. So each run of such characters in `find` stands for the bytes that lie there, and the same run in
/// `replace` keeps those bytes.
fn in_bytes_of(content: &[u8], find: &str, replace: &str) -> (Vec<u8>, Vec<u8>) {
    fn runs(text: &str) -> impl Iterator<Item = &[u8]> {
        text.as_bytes().chunk_by(|one, next| one.is_ascii() == next.is_ascii())
    }
    let as_written = (find.as_bytes().to_vec(), replace.as_bytes().to_vec());
    if find.is_ascii() || str::from_utf8(content).is_ok() {
        return as_written;
    }
    let part = |run: &[u8]| match run.is_ascii() {
        true => regex::escape(&String::from_utf8_lossy(run)),
        false => r"((?-u:[\x80-\xff])+)".to_owned(),
    };
    let Ok(pattern) = Regex::new(&runs(find).map(part).collect::<String>()) else {
        return as_written;
    };
    let mut places = pattern.captures_iter(content);
    let (Some(found), None) = (places.next(), places.next()) else {
        return as_written;
    };
    let real_runs = found.iter().skip(1).flatten().map(|run| run.as_bytes());
    let mut known: Vec<_> = runs(find).filter(|run| !run.is_ascii()).zip(real_runs).collect();
    let mut replacement = Vec::new();
    for run in runs(replace) {
        let Some(at) = known.iter().position(|(written, _)| *written == run) else {
            replacement.extend(run);
            continue;
        };
        replacement.extend(known[at].1);
        // Different bytes can reach the model as the same replacement character. So the pair that was just used moves
        // to the back, and the next equal run gets the next bytes of the file.
        known[at..].rotate_left(1);
    }
    (found[0].to_vec(), replacement)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_edit_keeps_the_bytes_of_a_file_that_is_not_utf_8() {
        let latin_1 = b"if n > 5: say('caf\xe9 cr\xe8me') # \xa9\n".to_vec();
        for find in ["> 5: say('café crème')", "> 5: say('caf\u{fffd} cr\u{fffd}me')"] {
            let content = latin_1.clone();
            let original = Some(latin_1.clone());
            let mut file = EditedFile {
                path: "a.py".into(),
                kind: FileKind::File,
                content,
                original,
                spans: Vec::new(),
                utf_16_encoder: None,
            };
            let replace = find.replace('>', ">=").replace(')', ", 1)");
            file.apply(&Edit {
                path: "a.py".into(),
                find: find.into(),
                replace,
            })
            .unwrap();
            assert_eq!(file.content, b"if n >= 5: say('caf\xe9 cr\xe8me', 1) # \xa9\n");
        }
    }
}
