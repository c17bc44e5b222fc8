//! Checks quotes. Models are poor at line numbers and good at copying, so the quote decides the place.

use std::collections::HashSet;
use std::sync::LazyLock;

use prosecute_protocol::text::clip;
use prosecute_protocol::{BlobError, Excerpt, Found, Side};
use regex::Regex;

use crate::diff::FileDiff;
use crate::document::Document;
use crate::kinds::{file_name, is_prose, is_test_path};
use crate::mask::mask;
use crate::subject::Subject;
use crate::tree::clean_path;

const EXCERPT_CONTEXT_LINES: usize = 2;
const EXCERPT_LINES_MAX: usize = 10;
const EXCERPT_LINE_BYTES_MAX: usize = 200;
const OCCURRENCES_MAX: usize = 10_000;
/// A citation of a word or two is in any file, and proves nothing.
const CITATION_BYTES_MIN: usize = 8;
/// A shorter quote must be a whole line.
const QUOTE_BYTES_MIN: usize = 3;
const COMMENT_STARTS: [&str; 8] = ["#", "//", "/*", "* ", "--", "\"\"\"", "'''", "<!--"];

#[derive(Debug, Clone, PartialEq)]
pub struct Located {
    pub path: String,
    pub line: u32,
    pub found: Found,
}

/// Where a citation was found. Each source can excuse something else.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Sources {
    /// The spec, a contract or base: texts that the change did not write.
    pub authority: bool,
    /// Code in head that is neither a test nor a remark.
    pub head: bool,
    /// The description, or a line that the change added.
    pub author: bool,
}

struct Line {
    number: u32,
    text: String,
    is_changed: bool,
}

/// Consecutive lines of one side of a file.
struct Passage {
    side: Side,
    lines: Vec<Line>,
}

struct Occurrence<'a> {
    passage: &'a Passage,
    first: usize,
    last: usize,
}

fn squeeze(text: &str) -> String {
    text.chars().filter(|character| !character.is_whitespace()).collect()
}

impl Passage {
    fn of_text(side: Side, text: &str, changed: &HashSet<u32>) -> Self {
        let line =
            |(text, number): (&str, u32)| Line { number, text: text.into(), is_changed: changed.contains(&number) };
        Self { side, lines: text.lines().zip(1..).map(line).collect() }
    }

    fn of_hunks(file: &FileDiff, side: Side) -> impl Iterator<Item = Self> {
        let mark = if side == Side::Base { '-' } else { '+' };
        file.hunks.iter().map(move |hunk| {
            let lines = hunk.rows().filter(|row| row.mark == ' ' || row.mark == mark).map(|row| Line {
                number: if side == Side::Base { row.old } else { row.new },
                text: mask(row.text).into_owned(),
                is_changed: row.is_changed(),
            });
            Self { side, lines: lines.collect() }
        })
    }

    fn occurrences(&self, squeezed_quote: &str) -> Vec<Occurrence<'_>> {
        let mut text = String::new();
        let mut ends = Vec::new();
        for line in &self.lines {
            text += &squeeze(&line.text);
            ends.push(text.len());
        }
        let line_at = |offset| ends.partition_point(|&end| end <= offset);
        let occurrence =
            |(at, _)| Occurrence { passage: self, first: line_at(at), last: line_at(at + squeezed_quote.len() - 1) };
        text.match_indices(squeezed_quote).take(OCCURRENCES_MAX).map(occurrence).collect()
    }
}

impl Occurrence<'_> {
    fn lines(&self) -> &[Line] {
        &self.passage.lines[self.first..=self.last]
    }

    fn is_changed(&self) -> bool {
        self.lines().iter().any(|line| line.is_changed)
    }

    fn located(&self, path: &str) -> Located {
        let all = &self.passage.lines;
        let shown = &all
            [self.first.saturating_sub(EXCERPT_CONTEXT_LINES)..all.len().min(self.last + 1 + EXCERPT_CONTEXT_LINES)];
        let text = shown.iter().take(EXCERPT_LINES_MAX).map(|line| clip(line.text.trim_end(), EXCERPT_LINE_BYTES_MAX));
        let changed =
            shown.iter().take(EXCERPT_LINES_MAX).filter(|line| line.is_changed).map(|line| line.number).collect();
        let excerpt = Excerpt { first_line: shown[0].number, text: text.collect::<Vec<_>>().join("\n"), changed };
        let found = Found { side: self.passage.side, last_line: all[self.last].number, excerpt };
        Located { path: path.to_owned(), line: all[self.first].number, found }
    }
}

/// The quote as given, then without the numbers and marks that a model copies from a diff.
fn readings(quote: &str) -> Vec<String> {
    static GUTTER: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"^\s*(?:[0-9]+[ \t]\|?)?(?<mark>[-+]?)(?<text>.*)$").expect("a fixed pattern"));
    let quote = mask(quote.trim_matches('`'));
    let without = |dropped: &str| -> String {
        let rows = quote.lines().filter_map(|line| GUTTER.captures(line)).filter(|row| &row["mark"] != dropped);
        rows.map(|row| squeeze(&row["text"])).collect()
    };
    let mut readings = vec![squeeze(&quote), without("-"), without("+")];
    readings.retain(|reading| !reading.is_empty());
    readings.dedup();
    readings
}

impl Subject {
    /// Finds a quote in head or in the diff, as near to `line` as it occurs.
    pub fn locate(&self, path: &str, line: u32, quote: &str) -> Result<Option<Located>, BlobError> {
        let readings = readings(quote);
        for path in self.paths_meant_by(path) {
            if let Some(located) = best_place(&self.passages(&path)?, &readings, &path, line) {
                return Ok(Some(located));
            }
        }
        // The wrong file for the right code is a slip, if only one changed file has that code.
        let in_hunks = |file: &FileDiff| best_place(&hunk_passages(file), &readings, &file.path, line);
        let mut elsewhere = self.files().iter().filter_map(in_hunks);
        Ok(elsewhere.next().filter(|_| elsewhere.next().is_none()))
    }

    /// For a claim about what is missing, which has nothing of its own to quote.
    pub fn first_change(&self) -> Option<(Located, String)> {
        self.files().iter().filter(|file| file.left_out.is_none()).find_map(|file| {
            hunk_passages(file).iter().find_map(|passage| {
                let first = passage.lines.iter().position(|line| line.is_changed && !line.text.trim().is_empty())?;
                let quote = passage.lines[first].text.trim();
                let quote = quote[..quote.floor_char_boundary(EXCERPT_LINE_BYTES_MAX)].to_owned();
                Some((Occurrence { passage, first, last: first }.located(&file.path), quote))
            })
        })
    }

    /// As [`locate`](Self::locate), but a step of a trace may also quote the spec or a contract.
    pub fn locate_step(&self, path: &str, line: u32, quote: &str) -> Result<Option<(String, u32)>, BlobError> {
        if let Some(located) = self.locate(path, line, quote)? {
            return Ok(Some((located.path, located.line)));
        }
        let readings = readings(quote);
        let in_document = |document: &Document| {
            let passage = Passage::of_text(Side::Head, &mask(&document.text), &HashSet::new());
            best_place(&[passage], &readings, &document.name, line).map(|located| (located.path, located.line))
        };
        Ok(self.record.spec.iter().chain(&self.record.contracts).find_map(in_document))
    }

    pub fn spec_says(&self, quote: &str) -> bool {
        let spec = self.record.spec.as_ref().map(|spec| squeeze(&mask(&spec.text))).unwrap_or_default();
        readings(quote).iter().any(|reading| reading.len() >= CITATION_BYTES_MIN && spec.contains(reading))
    }

    pub fn sources_of(&self, path: &str, quote: &str) -> Result<Sources, BlobError> {
        let mut readings = readings(quote);
        readings.retain(|reading| reading.len() >= CITATION_BYTES_MIN);
        let is_in = |text: &str| {
            let text = squeeze(&mask(text));
            readings.iter().any(|reading| text.contains(reading))
        };
        let documents = || self.record.spec.iter().chain(&self.record.contracts).filter(|it| is_in(&it.text));
        let mut sources = Sources {
            authority: documents().any(|it| !it.is_authors),
            head: false,
            author: is_in(&self.record.description) || documents().any(|it| it.is_authors),
        };
        for path in self.paths_meant_by(path) {
            sources.authority |= self.text(Side::Base, self.base_path(&path))?.is_some_and(|text| is_in(&text));
            for passage in self.passages(&path)? {
                for (occurrence, reading) in
                    readings.iter().flat_map(|it| passage.occurrences(it).into_iter().map(move |at| (at, it)))
                {
                    let is_added = passage.side == Side::Head && occurrence.is_changed();
                    sources.authority |= passage.side == Side::Base;
                    sources.author |= is_added;
                    sources.head |=
                        passage.side == Side::Head && !is_test_path(&path) && !is_remark(&path, &occurrence, reading);
                }
            }
        }
        Ok(sources)
    }

    /// The path as given, without a diff's prefix, or as the end of a changed file's path.
    fn paths_meant_by(&self, path: &str) -> Vec<String> {
        let Some(path) = clean_path(path.trim().trim_start_matches('/')) else { return Vec::new() };
        let unprefixed = path.strip_prefix("a/").or(path.strip_prefix("b/")).map(str::to_owned);
        let is_meant = |file: &&FileDiff| file.base_path() == path || file_name(&file.path) == file_name(&path);
        let changed: Vec<_> = self.files().iter().filter(is_meant).take(8).map(|file| file.path.clone()).collect();
        let mut paths: Vec<_> = [path].into_iter().chain(unprefixed).chain(changed).collect();
        paths.dedup();
        paths
    }

    fn passages(&self, path: &str) -> Result<Vec<Passage>, BlobError> {
        let changes = || self.files().iter().filter(|file| file.path == path);
        let added = changes().flat_map(FileDiff::added_lines).collect();
        let whole = self.text(Side::Head, path)?.map(|text| Passage::of_text(Side::Head, &text, &added));
        Ok(whole.into_iter().chain(changes().flat_map(hunk_passages)).collect())
    }
}

fn hunk_passages(file: &FileDiff) -> Vec<Passage> {
    let mut passages: Vec<_> = Passage::of_hunks(file, Side::Head).chain(Passage::of_hunks(file, Side::Base)).collect();
    if file.old_path.is_some() || file.modes.is_some() || file.hunks.is_empty() {
        let heading = Line { number: 1, text: file.heading().trim_end().to_owned(), is_changed: true };
        passages.push(Passage { side: Side::Head, lines: vec![heading] });
    }
    passages
}

fn best_place(passages: &[Passage], readings: &[String], path: &str, line: u32) -> Option<Located> {
    readings.iter().find_map(|reading| {
        let occurrences = passages.iter().flat_map(|passage| passage.occurrences(reading));
        let is_telling = |at: &Occurrence| reading.len() >= QUOTE_BYTES_MIN || squeeze(&at.lines()[0].text) == *reading;
        let best = occurrences
            .filter(is_telling)
            .filter(|at| at.passage.side == Side::Head || at.is_changed())
            .min_by_key(|at| {
                let distance = at.lines().iter().map(|found| found.number.abs_diff(line)).min().unwrap_or(0);
                (distance != 0, !at.is_changed(), at.passage.side == Side::Base, distance)
            });
        best.map(|at| at.located(path))
    })
}

/// Whether the quote is someone talking, not code that runs: prose, a comment, or a sentence in a docstring.
fn is_remark(path: &str, occurrence: &Occurrence, reading: &str) -> bool {
    let is_comment = |text: &str| COMMENT_STARTS.iter().any(|start| text.trim_start().starts_with(start));
    let is_sentence =
        |text: &str| !text.contains(['(', '=', '{', ';', '[', '<', '>']) && text.split_whitespace().count() > 4;
    let in_trailing_comment = |text: &str| {
        [" #", " //", " /*"]
            .iter()
            .filter_map(|start| text.find(start))
            .any(|at| squeeze(&text[at..]).contains(reading))
    };
    let is_talk =
        |text: &str| text.trim().is_empty() || is_comment(text) || is_sentence(text) || in_trailing_comment(text);
    is_prose(path) || occurrence.lines().iter().all(|line| is_talk(&line.text))
}
