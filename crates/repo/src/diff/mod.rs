//! The diff of one file: its hunks and rows, and how they are shown to a model.

pub(crate) mod patch;

use std::collections::HashMap;
use std::fmt::Write;

use prosecute_protocol::case::{FileStatus, FileSummary, LeftOut};
use prosecute_protocol::text::digest;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct FileDiff {
    pub path: String,
    pub(crate) old_path: Option<String>,
    pub(crate) status: FileStatus,
    /// The old mode and the new mode, if the mode changed.
    pub(crate) modes: Option<(String, String)>,
    pub(crate) hunks: Vec<Hunk>,
    pub(crate) left_out: Option<LeftOut>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Hunk {
    pub(crate) old_start: u32,
    pub(crate) new_start: u32,
    /// The enclosing definition, as the diff names it.
    pub(crate) section: String,
    /// Each line starts with its mark: a space, `+`, `-`, or `\` for a note on the line before.
    pub(crate) lines: Vec<String>,
}

/// A line of a hunk, with its numbers in base (`old`) and in head (`new`).
#[derive(Debug, Clone, Copy)]
pub(crate) struct Row<'a> {
    pub(crate) mark: char,
    pub(crate) old: u32,
    pub(crate) new: u32,
    pub(crate) text: &'a str,
}

impl Row<'_> {
    pub(crate) fn is_changed(&self) -> bool {
        matches!(self.mark, '+' | '-')
    }

    /// Returns the row as a model reads it, numbered on the side where it exists.
    pub(crate) fn render(&self) -> String {
        match self.mark {
            '\\' => format!("      \\{}\n", self.text),
            '-' => format!("{:>5} -{}\n", self.old, self.text),
            mark => format!("{:>5} {mark}{}\n", self.new, self.text),
        }
    }
}

impl Hunk {
    pub(crate) fn rows(&self) -> impl Iterator<Item = Row<'_>> {
        let mut old = self.old_start;
        let mut new = self.new_start;
        self.lines.iter().map(move |line| {
            let mut characters = line.chars();
            let row = Row {
                mark: characters.next().unwrap_or(' '),
                old,
                new,
                text: characters.as_str(),
            };
            old = old.saturating_add(matches!(row.mark, ' ' | '-').into());
            new = new.saturating_add(matches!(row.mark, ' ' | '+').into());
            row
        })
    }

    pub(crate) fn heading(&self) -> String {
        format!("@@ {}", self.section).trim_end().to_owned() + "\n"
    }
}

impl FileDiff {
    /// Returns the diff that adds a file with this text.
    pub(crate) fn whole(path: &str, text: &str) -> Self {
        let lines = text.lines().map(|line| format!("+{line}")).collect();
        let hunks = vec![Hunk {
            old_start: 0,
            new_start: 1,
            section: String::new(),
            lines,
        }];
        Self {
            path: path.to_owned(),
            old_path: None,
            status: FileStatus::Added,
            modes: None,
            hunks,
            left_out: None,
        }
    }

    pub(crate) fn rows(&self) -> impl Iterator<Item = Row<'_>> {
        self.hunks.iter().flat_map(Hunk::rows)
    }

    pub fn base_path(&self) -> &str {
        self.old_path.as_deref().unwrap_or(&self.path)
    }

    /// Returns the numbers, in head, of the added lines.
    pub fn added_lines(&self) -> Vec<u32> {
        self.rows().filter(|row| row.mark == '+').map(|row| row.new).collect()
    }

    pub fn removed_text(&self) -> impl Iterator<Item = &str> {
        self.rows().filter(|row| row.mark == '-').map(|row| row.text)
    }

    /// Returns, in order, the numbers in head of the lines that were added or that follow a removal.
    pub fn touched_lines(&self) -> Vec<u32> {
        self.rows().filter(Row::is_changed).map(|row| row.new).collect()
    }

    pub(crate) fn changed_lines(&self) -> usize {
        self.rows().filter(Row::is_changed).count()
    }

    /// Returns the line that introduces the file. For a rename or a change of mode, a claim has nothing but this line
    /// to quote.
    pub(crate) fn heading(&self) -> String {
        let mut heading = format!("=== {} ({}", self.path.escape_debug(), self.status);
        if let Some(old_path) = &self.old_path {
            let _ = write!(heading, " from {}", old_path.escape_debug());
        }
        if let Some((old, new)) = &self.modes {
            let _ = write!(heading, ", {old} to {new}");
        }
        heading + ")\n"
    }

    pub fn render(&self) -> String {
        let mut text = self.heading();
        for hunk in &self.hunks {
            text.push_str(&hunk.heading());
            text.extend(hunk.rows().map(|row| row.render()));
        }
        text
    }
}

/// Hashes the files' headings and changed rows. Rows of context do not count.
pub(crate) fn fingerprint(files: &[FileDiff]) -> String {
    let of_file = |file: &FileDiff| {
        let rows: String = file.rows().filter(Row::is_changed).map(|row| row.render()).collect();
        file.heading() + &rows
    };
    let files: Vec<_> = files.iter().map(of_file).collect();
    digest(files.iter().map(String::as_str))
}

/// Returns one summary for each path, although a series of commits may touch a file several times.
pub(crate) fn summarise(files: &[FileDiff]) -> Vec<FileSummary> {
    let mut summaries = Vec::<FileSummary>::new();
    let mut positions = HashMap::new();
    for file in files {
        let count =
            |mark| (file.status != FileStatus::Binary).then(|| file.rows().filter(|row| row.mark == mark).count());
        let position = *positions.entry(&file.path).or_insert(summaries.len());
        if let Some(summary) = summaries.get_mut(position) {
            summary.added = summary.added.zip(count('+')).map(|(earlier, later)| earlier + later);
            summary.removed = summary.removed.zip(count('-')).map(|(earlier, later)| earlier + later);
            summary.left_out = summary.left_out.and(file.left_out);
            summary.status = match (summary.status, file.status) {
                (FileStatus::Deleted, FileStatus::Added) => FileStatus::Modified,
                (first, FileStatus::Modified | FileStatus::Mode) if first != FileStatus::Mode => first,
                (_, last) => last,
            };
        } else {
            summaries.push(FileSummary {
                path: file.path.clone(),
                old_path: file.old_path.clone(),
                status: file.status,
                added: count('+'),
                removed: count('-'),
                left_out: file.left_out,
            });
        }
    }
    summaries
}
