//! Finds the sections of a patch. Hunks are read by their counts, since content can look like any header.

use std::borrow::Cow;

use prosecute_protocol::case::FileStatus;
use prosecute_protocol::limits::{DIFF_FILES_MAX, DIFF_ROWS_MAX};

use super::names::{git_path, marked_name, plain_path, unquote};
use super::{PatchError, Section};
use crate::diff::{FileDiff, Hunk};

#[derive(Clone)]
struct Lines<'a> {
    bytes: &'a [u8],
    offset: usize,
    /// Of the next line, from 1.
    number: usize,
}

impl<'a> Iterator for Lines<'a> {
    type Item = Cow<'a, str>;

    fn next(&mut self) -> Option<Cow<'a, str>> {
        let line = self.bytes[self.offset..].split_inclusive(|&byte| byte == b'\n').next()?;
        self.offset += line.len();
        self.number += 1;
        Some(String::from_utf8_lossy(line.strip_suffix(b"\n").unwrap_or(line)))
    }
}

impl Lines<'_> {
    fn at(&self, prefix: &str) -> bool {
        self.bytes[self.offset..].starts_with(prefix.as_bytes())
    }

    /// Consumes the next line if it has the prefix, and returns the rest of it.
    fn take_after(&mut self, prefix: &str) -> Option<String> {
        self.at(prefix).then(|| self.next()).flatten().map(|line| line[prefix.len()..].to_owned())
    }

    fn at_name_pair(&self) -> bool {
        let mut ahead = self.clone();
        ahead.take_after("--- ").is_some() && ahead.at("+++ ")
    }
}

pub(super) fn sections(bytes: &[u8]) -> Result<Vec<Section>, PatchError> {
    if bytes.iter().filter(|byte| **byte == b'\n').nth(DIFF_ROWS_MAX).is_some() {
        return Err(PatchError::TooLarge);
    }
    let mut lines = Lines { bytes, offset: 0, number: 1 };
    let mut sections = Vec::new();
    while lines.offset < bytes.len() {
        let (start, number) = (lines.offset, lines.number);
        let mut section = if let Some(names) = lines.take_after("diff --git ") {
            git_section(&names, &mut lines, number)?
        } else if lines.at_name_pair() {
            plain_section(&mut lines, number)?
        } else {
            match between_sections(&lines.next().unwrap_or_default(), number)? {
                Some(section) => section,
                None => continue,
            }
        };
        section.range = start..lines.offset;
        sections.push(section);
        if sections.len() > DIFF_FILES_MAX {
            return Err(PatchError::TooLarge);
        }
    }
    Ok(sections)
}

/// Prose is passed over, but nothing that would mean an unread change.
fn between_sections(line: &str, number: usize) -> Result<Option<Section>, PatchError> {
    if ["diff --cc ", "diff --combined ", "@@@ -"].iter().any(|start| line.starts_with(start)) {
        return Err(PatchError::Combined(number));
    }
    if hunk_header(line).is_some() || (line.starts_with("*** ") && line.ends_with(" ****")) {
        return Err(PatchError::BadHeader(number));
    }
    if line.strip_prefix("Only in ").and_then(|rest| rest.split_once(": ")).is_some_and(|(at, _)| !at.contains(' ')) {
        return Err(PatchError::OnlyIn(number));
    }
    let names = line.strip_prefix("Binary files ").and_then(|rest| rest.strip_suffix(" differ")?.split_once(" and "));
    Ok(names.map(|(old, new)| {
        let (path, prefixed) = plain_path(old, new);
        Section { has_content: false, ..section(path, prefixed, FileStatus::Binary, Vec::new()) }
    }))
}

fn section(path: String, prefixed: bool, status: FileStatus, hunks: Vec<Hunk>) -> Section {
    let file = FileDiff { path, old_path: None, status, modes: None, hunks, left_out: None };
    Section { file, range: 0..0, prefixed, has_content: true }
}

fn plain_section(lines: &mut Lines, number: usize) -> Result<Section, PatchError> {
    let (old, in_old) = marked_name(&lines.take_after("--- ").unwrap_or_default());
    let (new, in_new) = marked_name(&lines.take_after("+++ ").unwrap_or_default());
    let hunks = hunks(lines, number)?;
    let is_empty_without = |mark| hunks.iter().flat_map(Hunk::rows).all(|row| row.mark == mark || row.mark == '\\');
    let status = match (in_old, in_new) {
        (false, _) if is_empty_without('+') => FileStatus::Added,
        (_, false) if is_empty_without('-') => FileStatus::Deleted,
        _ => FileStatus::Modified,
    };
    let (path, prefixed) = plain_path(&old, &new);
    Ok(section(path, prefixed, status, hunks))
}

/// The lines between `diff --git` and the first hunk.
#[derive(Default)]
struct Extended {
    status: Option<FileStatus>,
    mode: Option<String>,
    old_mode: Option<String>,
    from: Option<String>,
    to: Option<String>,
}

fn extended_header(lines: &mut Lines) -> Extended {
    let mut header = Extended::default();
    loop {
        if let Some(mode) = lines.take_after("old mode ") {
            header.old_mode = Some(mode);
        } else if let Some(mode) = lines.take_after("new mode ") {
            header.mode = Some(mode);
        } else if let Some(mode) = lines.take_after("new file mode ") {
            (header.status, header.mode) = (Some(FileStatus::Added), Some(mode));
        } else if let Some(mode) = lines.take_after("deleted file mode ") {
            (header.status, header.mode) = (Some(FileStatus::Deleted), Some(mode));
        } else if let Some(name) = lines.take_after("rename from ") {
            (header.status, header.from) = (Some(FileStatus::Renamed), Some(unquote(&name)));
        } else if let Some(name) = lines.take_after("copy from ") {
            (header.status, header.from) = (Some(FileStatus::Copied), Some(unquote(&name)));
        } else if let Some(name) = lines.take_after("rename to ").or_else(|| lines.take_after("copy to ")) {
            header.to = Some(unquote(&name));
        } else if let Some(index) = lines.take_after("index ") {
            header.mode = index.split_once(' ').map(|(_, mode)| mode.to_owned()).or(header.mode);
        } else if lines.take_after("similarity index ").or_else(|| lines.take_after("dissimilarity index ")).is_none() {
            return header;
        }
    }
}

fn git_section(names: &str, lines: &mut Lines, number: usize) -> Result<Section, PatchError> {
    let header = extended_header(lines);
    let said_to_differ = lines.take_after("Binary files ").is_some();
    let is_binary = said_to_differ || skip_binary_patch(lines);
    let mut marked = None;
    let mut body = Vec::new();
    if let Some(old) = lines.take_after("--- ") {
        let new = lines.take_after("+++ ").ok_or(PatchError::Truncated(number))?;
        marked = Some(plain_path(&marked_name(&old).0, &marked_name(&new).0));
        body = hunks(lines, number)?;
    }
    let (path, prefixed) = match header.from.as_deref().zip(header.to) {
        Some((from, to)) => {
            let unprefixed = names.strip_prefix(from).is_some_and(|rest| rest.strip_prefix(' ') == Some(&to));
            (to, !unprefixed)
        }
        None => git_path(names).or(marked).ok_or(PatchError::BadHeader(number))?,
    };
    let status = match header.mode.as_deref().map(str::trim) {
        _ if is_binary => FileStatus::Binary,
        Some("120000") => FileStatus::Symlink,
        Some("160000") => FileStatus::Submodule,
        _ => match header.status {
            Some(status) => status,
            None if !body.is_empty() => FileStatus::Modified,
            None if header.old_mode.is_some() => FileStatus::Mode,
            None => return Err(PatchError::Truncated(number)),
        },
    };
    let mut section = section(path, prefixed, status, body);
    section.has_content = !said_to_differ;
    section.file.old_path = header.from;
    section.file.modes = header.old_mode.zip(header.mode);
    Ok(section)
}

/// A binary patch is one or two blocks, each ended by an empty line.
fn skip_binary_patch(lines: &mut Lines) -> bool {
    let found = lines.take_after("GIT binary patch").is_some();
    while found && (lines.at("literal ") || lines.at("delta ")) {
        lines.find(|line| line.is_empty());
    }
    found
}

/// The start and length of the old side and of the new, and the section's name.
fn hunk_header(line: &str) -> Option<([(u32, u32); 2], &str)> {
    let (ranges, section) = line.strip_prefix("@@ -")?.split_once(" @@")?;
    let range = |text: &str| {
        let (start, length) = text.split_once(',').unwrap_or((text, "1"));
        Some((start.parse().ok()?, length.parse().ok()?))
    };
    let (old, new) = ranges.split_once(" +")?;
    Some(([range(old)?, range(new)?], section.trim()))
}

fn hunks(lines: &mut Lines, section_number: usize) -> Result<Vec<Hunk>, PatchError> {
    if lines.at("@@@") {
        return Err(PatchError::Combined(section_number));
    }
    let mut hunks = Vec::new();
    while lines.at("@@ ") {
        hunks.push(hunk(lines)?);
    }
    if hunks.is_empty() { Err(PatchError::Truncated(section_number)) } else { Ok(hunks) }
}

fn hunk(lines: &mut Lines) -> Result<Hunk, PatchError> {
    let number = lines.number;
    let header = lines.next().unwrap_or_default();
    let ([(old_start, mut old_left), (new_start, mut new_left)], section) =
        hunk_header(&header).ok_or(PatchError::BadHeader(number))?;
    let mut hunk = Hunk { old_start, new_start, section: section.to_owned(), lines: Vec::new() };
    while old_left > 0 || new_left > 0 || lines.at("\\ ") {
        let line = lines.next().ok_or(PatchError::Truncated(number))?;
        // Mailers and editors strip the lone space that marks an empty line of context.
        let line = if line.is_empty() || line == "\r" { format!(" {line}") } else { line.into_owned() };
        let (old, new) = match line.as_bytes()[0] {
            b' ' => (1, 1),
            b'-' => (1, 0),
            b'+' => (0, 1),
            b'\\' => (0, 0),
            _ => return Err(PatchError::Truncated(number)),
        };
        let left = old_left.checked_sub(old).zip(new_left.checked_sub(new));
        (old_left, new_left) = left.ok_or(PatchError::Overlong(number))?;
        // UTF-16 that was compared byte by byte. With its NULs it could be neither quoted nor masked.
        let is_wide = line.matches('\0').count() * 3 >= line.len();
        hunk.lines.push(if is_wide { line.replace('\0', "") } else { line });
    }
    if changes_follow(lines.clone()) { Err(PatchError::Overlong(number)) } else { Ok(hunk) }
}

fn changes_follow(mut ahead: Lines) -> bool {
    while ahead.take_after(" ").is_some() {}
    let is_signature = |line: Cow<str>| matches!(line.trim_end(), "--" | "---");
    ahead.at("+") || (ahead.at("-") && !ahead.at_name_pair() && !ahead.next().is_some_and(is_signature))
}
