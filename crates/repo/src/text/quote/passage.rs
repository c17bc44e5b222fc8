//! The runs of numbered lines that quotes are searched in, and the places that are found there.

use std::collections::HashSet;

use prosecute_protocol::finding::{Excerpt, Found, Side};
use prosecute_protocol::limits::PROSE_BYTES_MAX;
use prosecute_protocol::text::clip;

use super::Located;
use super::search_terms::Strictness;
use crate::diff::FileDiff;
use crate::text::mask::mask;

const EXCERPT_CONTEXT_LINES: usize = 2;
const EXCERPT_LINES_MAX: usize = 10;
pub(super) const EXCERPT_LINE_BYTES_MAX: usize = 200;
const OCCURRENCES_MAX: usize = 10_000;

pub(super) struct PassageLine {
    pub(super) number: u32,
    pub(super) text: String,
    pub(super) is_changed: bool,
}

/// Consecutive lines of one side of a file.
pub(super) struct Passage {
    pub(super) side: Side,
    pub(super) lines: Vec<PassageLine>,
}

/// A place in a passage. `first` and `last` are indexes into the passage's lines.
pub(super) struct Occurrence<'a> {
    pub(super) passage: &'a Passage,
    pub(super) first: usize,
    pub(super) last: usize,
}

pub(super) fn without_white_space(text: &str) -> String {
    Strictness::Exact.normalise(text)
}

impl Passage {
    /// Makes a passage of a whole file. `changed` holds the numbers of the lines that the change added.
    pub(super) fn of_text(side: Side, text: &str, changed: &HashSet<u32>) -> Self {
        let line = |(text, number): (&str, u32)| PassageLine {
            number,
            text: text.into(),
            is_changed: changed.contains(&number),
        };
        Self {
            side,
            lines: text.lines().zip(1..).map(line).collect(),
        }
    }

    fn of_hunks(file: &FileDiff, side: Side) -> impl Iterator<Item = Self> {
        let mark = if side == Side::Base { '-' } else { '+' };
        file.hunks.iter().map(move |hunk| {
            let lines = hunk
                .rows()
                .filter(|row| row.mark == ' ' || row.mark == mark)
                .map(|row| PassageLine {
                    number: if side == Side::Base { row.old } else { row.new },
                    text: mask(row.text).into_owned(),
                    is_changed: row.is_changed(),
                });
            Self {
                side,
                lines: lines.collect(),
            }
        })
    }

    pub(super) fn searchable(&self, strictness: Strictness) -> Searchable<'_> {
        let mut searchable = Searchable {
            passage: self,
            text: String::new(),
            line_ends: Vec::new(),
        };
        for line in &self.lines {
            searchable.text += &strictness.normalise(&line.text);
            searchable.line_ends.push(searchable.text.len());
        }
        searchable
    }
}

/// A passage as one string, which holds only the characters that a [`Strictness`] compares.
pub(super) struct Searchable<'a> {
    passage: &'a Passage,
    pub(super) text: String,
    /// The offset in `text` at which each line ends.
    line_ends: Vec<usize>,
}

impl<'a> Searchable<'a> {
    pub(super) fn occurrences(&self, term: &str) -> Vec<Occurrence<'a>> {
        let line_at = |offset| self.line_ends.partition_point(|&end| end <= offset);
        let occurrence = |(at, _)| Occurrence {
            passage: self.passage,
            first: line_at(at),
            last: line_at(at + term.len() - 1),
        };
        self.text
            .match_indices(term)
            .take(OCCURRENCES_MAX)
            .map(occurrence)
            .collect()
    }
}

impl Occurrence<'_> {
    pub(super) fn lines(&self) -> &[PassageLine] {
        &self.passage.lines[self.first..=self.last]
    }

    pub(super) fn is_changed(&self) -> bool {
        self.lines().iter().any(|line| line.is_changed)
    }

    /// Returns the place with an excerpt of the lines around it.
    pub(super) fn located(&self, path: &str) -> Located {
        let all = &self.passage.lines;
        let shown = &all
            [self.first.saturating_sub(EXCERPT_CONTEXT_LINES)..all.len().min(self.last + 1 + EXCERPT_CONTEXT_LINES)];
        let text = shown
            .iter()
            .take(EXCERPT_LINES_MAX)
            .map(|line| clip(line.text.trim_end(), EXCERPT_LINE_BYTES_MAX));
        let changed = shown
            .iter()
            .take(EXCERPT_LINES_MAX)
            .filter(|line| line.is_changed)
            .map(|line| line.number)
            .collect();
        let excerpt = Excerpt {
            first_line: shown[0].number,
            text: text.collect::<Vec<_>>().join("\n"),
            changed,
        };
        let found = Found {
            side: self.passage.side,
            last_line: all[self.last].number,
            excerpt,
        };
        Located {
            path: path.to_owned(),
            line: all[self.first].number,
            found,
            corrected_quote: None,
        }
    }

    /// Returns the same as [`located`](Self::located), with the real lines added to replace a loosely matched quote.
    pub(super) fn corrected(&self, path: &str) -> Located {
        let lines = self
            .lines()
            .iter()
            .map(|line| line.text.trim_end())
            .collect::<Vec<_>>()
            .join("\n");
        let lines = lines.trim();
        let quote = lines[..lines.floor_char_boundary(PROSE_BYTES_MAX)].to_owned();
        Located {
            corrected_quote: Some(quote),
            ..self.located(path)
        }
    }

    /// Ranks this place for a quote that is said to be at `line`. The lowest rank is the likeliest place. A place that
    /// includes `line` comes first, then a place with a changed line, then a place in head, and then the nearest.
    pub(super) fn rank(&self, line: u32) -> (bool, bool, bool, u32) {
        let distance = self
            .lines()
            .iter()
            .map(|found| found.number.abs_diff(line))
            .min()
            .unwrap_or(0);
        (
            distance != 0,
            !self.is_changed(),
            self.passage.side == Side::Base,
            distance,
        )
    }

    /// Whether a finding may point here. A line of base qualifies only if the change removes it.
    pub(super) fn can_have_finding(&self) -> bool {
        self.passage.side == Side::Head || self.is_changed()
    }
}

/// Returns both sides of each hunk. For a rename, a change of mode or a file with no hunks, the file's heading is a
/// passage too, so that a claim can quote the heading.
pub(super) fn hunk_passages(file: &FileDiff) -> Vec<Passage> {
    let mut passages: Vec<_> = Passage::of_hunks(file, Side::Head)
        .chain(Passage::of_hunks(file, Side::Base))
        .collect();
    if file.old_path.is_some() || file.modes.is_some() || file.hunks.is_empty() {
        let heading = PassageLine {
            number: 1,
            text: file.heading().trim_end().to_owned(),
            is_changed: true,
        };
        passages.push(Passage {
            side: Side::Head,
            lines: vec![heading],
        });
    }
    passages
}
