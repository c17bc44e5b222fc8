//! Finds the sections of a patch. Hunks are read by their counts, since content can look like any header.

use std::borrow::Cow;

use prosecute_protocol::case::FileStatus;
use prosecute_protocol::limits::{DIFF_FILES_MAX, DIFF_ROWS_MAX};

use super::names::{HeaderPath, Prefixes, git_path, marked_name, plain_path, unquote};
use super::{PatchError, Section};
use crate::diff::{FileDiff, Hunk};

/// A position in a patch, which yields the lines that follow.
#[derive(Clone)]
struct LineCursor<'a> {
    bytes: &'a [u8],
    offset: usize,
    /// The number of the next line, counted from 1.
    number: usize,
}

impl<'a> Iterator for LineCursor<'a> {
    type Item = Cow<'a, str>;

    fn next(&mut self) -> Option<Cow<'a, str>> {
        let line = self.bytes[self.offset..]
            .split_inclusive(|&byte| byte == b'\n')
            .next()?;
        self.offset += line.len();
        self.number += 1;
        Some(String::from_utf8_lossy(line.strip_suffix(b"\n").unwrap_or(line)))
    }
}

impl LineCursor<'_> {
    fn at(&self, prefix: &str) -> bool {
        self.bytes[self.offset..].starts_with(prefix.as_bytes())
    }

    /// Consumes the next line if it has the prefix, and returns the rest of it.
    fn take_after(&mut self, prefix: &str) -> Option<String> {
        if !self.at(prefix) {
            return None;
        }
        self.next().map(|line| line[prefix.len()..].to_owned())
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
    let mut lines = LineCursor {
        bytes,
        offset: 0,
        number: 1,
    };
    let mut sections = Vec::new();
    while lines.offset < bytes.len() {
        let start = lines.offset;
        let number = lines.number;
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

/// Reads a line outside any section. Prose is skipped, but a line that shows a change which this parser would miss is
/// an error.
fn between_sections(line: &str, number: usize) -> Result<Option<Section>, PatchError> {
    if ["diff --cc ", "diff --combined ", "@@@ -"]
        .iter()
        .any(|start| line.starts_with(start))
    {
        return Err(PatchError::Combined(number));
    }
    if hunk_header(line).is_some() || (line.starts_with("*** ") && line.ends_with(" ****")) {
        return Err(PatchError::BadHeader(number));
    }
    if line
        .strip_prefix("Only in ")
        .and_then(|rest| rest.split_once(": "))
        .is_some_and(|(at, _)| !at.contains(' '))
    {
        return Err(PatchError::OnlyIn(number));
    }
    let names = line
        .strip_prefix("Binary files ")
        .and_then(|rest| rest.strip_suffix(" differ")?.split_once(" and "));
    Ok(names.map(|(old, new)| Section {
        has_content: false,
        ..section(plain_path(old, new), FileStatus::Binary, Vec::new())
    }))
}

fn section(HeaderPath { path, prefixes }: HeaderPath, status: FileStatus, hunks: Vec<Hunk>) -> Section {
    let file = FileDiff {
        path,
        old_path: None,
        status,
        modes: None,
        hunks,
        left_out: None,
    };
    Section {
        file,
        range: 0..0,
        prefixes,
        has_content: true,
    }
}

fn plain_section(lines: &mut LineCursor, number: usize) -> Result<Section, PatchError> {
    let old = marked_name(&lines.take_after("--- ").unwrap_or_default());
    let new = marked_name(&lines.take_after("+++ ").unwrap_or_default());
    let hunks = hunks(lines, number)?;
    let has_only = |mark| {
        hunks
            .iter()
            .flat_map(Hunk::rows)
            .all(|row| row.mark == mark || row.mark == '\\')
    };
    let status = match (old.exists, new.exists) {
        (false, _) if has_only('+') => FileStatus::Added,
        (_, false) if has_only('-') => FileStatus::Deleted,
        _ => FileStatus::Modified,
    };
    Ok(section(plain_path(&old.name, &new.name), status, hunks))
}

/// The lines between `diff --git` and the first hunk.
#[derive(Default)]
struct ExtendedHeader {
    status: Option<FileStatus>,
    mode: Option<String>,
    old_mode: Option<String>,
    from: Option<String>,
    to: Option<String>,
}

fn extended_header(lines: &mut LineCursor) -> ExtendedHeader {
    let mut header = ExtendedHeader::default();
    loop {
        if let Some(mode) = lines.take_after("old mode ") {
            header.old_mode = Some(mode);
        } else if let Some(mode) = lines.take_after("new mode ") {
            header.mode = Some(mode);
        } else if let Some(mode) = lines.take_after("new file mode ") {
            header.status = Some(FileStatus::Added);
            header.mode = Some(mode);
        } else if let Some(mode) = lines.take_after("deleted file mode ") {
            header.status = Some(FileStatus::Deleted);
            header.mode = Some(mode);
        } else if let Some(name) = lines.take_after("rename from ") {
            header.status = Some(FileStatus::Renamed);
            header.from = Some(unquote(&name));
        } else if let Some(name) = lines.take_after("copy from ") {
            header.status = Some(FileStatus::Copied);
            header.from = Some(unquote(&name));
        } else if let Some(name) = lines.take_after("rename to ").or_else(|| lines.take_after("copy to ")) {
            header.to = Some(unquote(&name));
        } else if let Some(index) = lines.take_after("index ") {
            header.mode = index.split_once(' ').map(|(_, mode)| mode.to_owned()).or(header.mode);
        } else if lines
            .take_after("similarity index ")
            .or_else(|| lines.take_after("dissimilarity index "))
            .is_none()
        {
            return header;
        }
    }
}

fn git_section(names: &str, lines: &mut LineCursor, number: usize) -> Result<Section, PatchError> {
    let header = extended_header(lines);
    let said_to_differ = lines.take_after("Binary files ").is_some();
    let is_binary = said_to_differ || skip_binary_patch(lines);
    let mut marked = None;
    let mut body = Vec::new();
    if let Some(old) = lines.take_after("--- ") {
        let new = lines.take_after("+++ ").ok_or(PatchError::Truncated(number))?;
        marked = Some(plain_path(&marked_name(&old).name, &marked_name(&new).name));
        body = hunks(lines, number)?;
    }
    let path = match header.from.as_deref().zip(header.to) {
        Some((from, to)) => HeaderPath {
            prefixes: Prefixes::of_move(names, from, &to),
            path: to,
        },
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
    let mut section = section(path, status, body);
    section.has_content = !said_to_differ;
    section.file.old_path = header.from;
    section.file.modes = header.old_mode.zip(header.mode);
    Ok(section)
}

/// Skips a binary patch, and returns whether there was one. Such a patch is one or two blocks, each ended by an empty
/// line.
fn skip_binary_patch(lines: &mut LineCursor) -> bool {
    let found = lines.take_after("GIT binary patch").is_some();
    while found && (lines.at("literal ") || lines.at("delta ")) {
        lines.find(|line| line.is_empty());
    }
    found
}

/// Returns the start and length of the old side and of the new, and the section's name.
fn hunk_header(line: &str) -> Option<([(u32, u32); 2], &str)> {
    let (ranges, section) = line.strip_prefix("@@ -")?.split_once(" @@")?;
    let range = |text: &str| {
        let (start, length) = text.split_once(',').unwrap_or((text, "1"));
        Some((start.parse().ok()?, length.parse().ok()?))
    };
    let (old, new) = ranges.split_once(" +")?;
    Some(([range(old)?, range(new)?], section.trim()))
}

fn hunks(lines: &mut LineCursor, section_number: usize) -> Result<Vec<Hunk>, PatchError> {
    if lines.at("@@@") {
        return Err(PatchError::Combined(section_number));
    }
    let mut hunks = Vec::new();
    while lines.at("@@ ") {
        hunks.push(hunk(lines)?);
    }
    if hunks.is_empty() {
        Err(PatchError::Truncated(section_number))
    } else {
        Ok(hunks)
    }
}

fn hunk(lines: &mut LineCursor) -> Result<Hunk, PatchError> {
    let number = lines.number;
    let header = lines.next().unwrap_or_default();
    let ([(old_start, mut old_left), (new_start, mut new_left)], section) =
        hunk_header(&header).ok_or(PatchError::BadHeader(number))?;
    let mut hunk = Hunk {
        old_start,
        new_start,
        section: section.to_owned(),
        lines: Vec::new(),
    };
    while old_left > 0 || new_left > 0 || lines.at("\\ ") {
        let line = lines.next().ok_or(PatchError::Truncated(number))?;
        // Mailers and editors strip the lone space that marks an empty line of context.
        let line = if line.is_empty() || line == "\r" {
            format!(" {line}")
        } else {
            line.into_owned()
        };
        let (old, new) = match line.as_bytes()[0] {
            b' ' => (1, 1),
            b'-' => (1, 0),
            b'+' => (0, 1),
            b'\\' => (0, 0),
            _ => return Err(PatchError::Truncated(number)),
        };
        let left = old_left.checked_sub(old).zip(new_left.checked_sub(new));
        (old_left, new_left) = left.ok_or(PatchError::Overlong(number))?;
        // A line full of NULs is UTF-16 that was compared byte by byte. With the NULs it could be neither quoted nor
        // masked.
        let is_utf_16 = line.matches('\0').count() * 3 >= line.len();
        hunk.lines.push(if is_utf_16 { line.replace('\0', "") } else { line });
    }
    if changes_follow(lines.clone()) {
        Err(PatchError::Overlong(number))
    } else {
        Ok(hunk)
    }
}

/// Whether changed lines follow the end of a hunk. A mail's signature and the next file's header do not count.
fn changes_follow(mut ahead: LineCursor) -> bool {
    while ahead.take_after(" ").is_some() {}
    let is_signature = |line: Cow<str>| matches!(line.trim_end(), "--" | "---");
    ahead.at("+") || (ahead.at("-") && !ahead.at_name_pair() && !ahead.next().is_some_and(is_signature))
}
