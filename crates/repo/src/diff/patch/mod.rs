//! Reads patches as people bring them: from git or diff, in a mail or a Markdown fence, coloured, or saved on Windows.

mod names;
mod parse;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::ops::Range;
use std::sync::LazyLock;

use bstr::ByteSlice;
use prosecute_protocol::limits::{DIFF_FILES_MAX, DIFF_ROWS_MAX};
use regex::bytes::Regex;

use self::names::{Prefixes, quote};
use crate::diff::FileDiff;
use crate::text::decode::decode;
use crate::text::text_file::without_colours;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum PatchError {
    #[error("no unified diff was found in it; make one with `git diff` or `diff -ruN`")]
    NotADiff,
    #[error(
        "part of it is UTF-16 and part is not, so one would go unread; make it again with `git diff --output=FILE`"
    )]
    Mixed,
    #[error(
        "line {0} starts the combined diff of a merge, which has no single base; \
         compare the merge with one parent, as in `git diff MERGE^1 MERGE`"
    )]
    Combined(usize),
    #[error("the patch is cut short: what starts at line {0} has fewer lines than its header promises; make it again")]
    Truncated(usize),
    #[error("the hunk at line {0} has more lines than its header promises; make the patch again, without editing it")]
    Overlong(usize),
    #[error("the header at line {0} is damaged, names no file, or is not of a unified diff; make the patch again")]
    BadHeader(usize),
    #[error("line {0} names a file without its content, which would go unread; make the patch with `diff -ruN`")]
    OnlyIn(usize),
    #[error(
        "it is over the limit of {DIFF_ROWS_MAX} lines or {DIFF_FILES_MAX} files; split the change, or check --base"
    )]
    TooLarge,
}

/// One file's part of a patch.
#[derive(Debug)]
pub(crate) struct Section {
    pub(crate) file: FileDiff,
    /// The section's place in [`Patch::bytes`].
    pub(crate) range: Range<usize>,
    prefixes: Prefixes,
    /// False for a binary file of which the patch says only "Binary files differ".
    pub(crate) has_content: bool,
}

impl Section {
    /// Whether each name in [`Self::for_git`] starts with a directory, such as `a/`, that is not part of the path.
    pub(crate) fn is_prefixed(&self) -> bool {
        self.prefixes != Prefixes::None
    }

    /// Returns the section's part of `patch` as `git apply` can read it. Unusual prefixes become `a/` and `b/`.
    pub(crate) fn for_git(&self, patch: &[u8]) -> Vec<u8> {
        let mut rest = &patch[self.range.clone()];
        if self.prefixes != Prefixes::Other {
            return rest.to_vec();
        }
        let old = quote(&format!("a/{}", self.file.base_path()));
        let new = quote(&format!("b/{}", self.file.path));
        let mut header = Vec::new();
        for line in rest
            .lines_with_terminator()
            .take_while(|line| !line.starts_with(b"@@ "))
        {
            rest = &rest[line.len()..];
            let date = line.find_byte(b'\t').map_or(&b"\n"[..], |tab| &line[tab..]);
            let names_file = |mark: &[u8]| {
                line.strip_prefix(mark)
                    .is_some_and(|name| !name.starts_with(b"/dev/null"))
            };
            if line.starts_with(b"diff --git ") {
                header.extend(format!("diff --git {old} {new}\n").bytes());
            } else if names_file(b"--- ") {
                header.extend([b"--- ", old.as_bytes(), date].concat());
            } else if names_file(b"+++ ") {
                header.extend([b"+++ ", new.as_bytes(), date].concat());
            } else {
                header.extend(line);
            }
        }
        [&header, rest].concat()
    }
}

#[derive(Debug)]
pub(crate) struct Patch {
    /// The patch is kept as bytes, since a patch to a Latin-1 file must reach `git apply` unchanged.
    pub(crate) bytes: Vec<u8>,
    pub(crate) sections: Vec<Section>,
}

impl Patch {
    pub(crate) fn read(saved: &[u8]) -> Result<Self, PatchError> {
        static HUNKS: LazyLock<[Regex; 2]> = LazyLock::new(|| {
            [r"\n@@ -", r"\n\x00@\x00@\x00 \x00-"].map(|pattern| Regex::new(pattern).expect("a fixed pattern"))
        });
        // A patch with hunk headers both in single bytes and in UTF-16 was joined from two files.
        if HUNKS.iter().all(|hunk| hunk.is_match(saved)) {
            return Err(PatchError::Mixed);
        }
        let bytes = normalise(saved);
        let sections = parse::sections(&bytes)?;
        if sections.is_empty() && !bytes.trim_ascii().is_empty() {
            return Err(PatchError::NotADiff);
        }
        Ok(Self { bytes, sections })
    }

    /// Returns the text before the first file, such as a commit message.
    pub(crate) fn preamble(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(&self.bytes[..self.sections.first().map_or(0, |section| section.range.start)])
    }

    pub(crate) fn into_files(self) -> Vec<FileDiff> {
        self.sections.into_iter().map(|section| section.file).collect()
    }
}

/// Parses git's own output, which needs no repair.
pub(crate) fn files_of(output: &[u8]) -> Result<Vec<FileDiff>, PatchError> {
    Ok(parse::sections(output)?
        .into_iter()
        .map(|section| section.file)
        .collect())
}

/// Undoes what a terminal or an editor did to a patch: its encoding, colour codes and CRLF line ends. Colours and line
/// ends are undone only if a header line has them, since otherwise they belong to the files' own content.
fn normalise(saved: &[u8]) -> Vec<u8> {
    static PATTERNS: LazyLock<[Regex; 2]> = LazyLock::new(|| {
        [
            r"(?m-u)^(\x1b\[[0-9;]*m)+(diff |@@ )",
            r"(?m-u)^(diff |\+\+\+ )[^\n]*\n",
        ]
        .map(|pattern| Regex::new(pattern).expect("a fixed pattern"))
    });
    let [coloured_header, header] = &*PATTERNS;
    let mut bytes = decode(saved).bytes_for_apply().to_vec();
    if coloured_header.is_match(&bytes) {
        bytes = without_colours(&bytes).into_owned();
    }
    if header
        .find(&bytes)
        .is_some_and(|line| line.as_bytes().ends_with(b"\r\n"))
    {
        bytes = bytes.replace("\r\n", "\n");
    }
    if bytes.last().is_some_and(|&last| last != b'\n') {
        bytes.push(b'\n');
    }
    bytes
}
