//! Checks quotes. Models are poor at line numbers and good at copying, so the quote decides the place.

mod readings;

use std::collections::HashSet;

use prosecute_ecosystem::is_prose;
use prosecute_ecosystem::names::is_test_path;
use prosecute_ecosystem::paths::file_name;
use prosecute_protocol::blob::BlobError;
use prosecute_protocol::finding::{Excerpt, Found, Side};
use prosecute_protocol::limits::PROSE_BYTES_MAX;
use prosecute_protocol::text::clip;

use self::readings::{Match, exactly, loosely};
use crate::change::stored::StoredChange;
use crate::clean_path;
use crate::diff::FileDiff;
use crate::dossier::document::Document;
use crate::text::mask::mask;

const EXCERPT_CONTEXT_LINES: usize = 2;
const EXCERPT_LINES_MAX: usize = 10;
const EXCERPT_LINE_BYTES_MAX: usize = 200;
const OCCURRENCES_MAX: usize = 10_000;
/// A citation of a word or two is in any file, and proves nothing.
const CITATION_BYTES_MIN: usize = 8;
/// A quote that is shorter than this must match a whole line.
const QUOTE_BYTES_MIN: usize = 3;
/// A loose match ignores so much that a piece shorter than this would be found anywhere.
const LOOSE_QUOTE_BYTES_MIN: usize = 6;
const COMMENT_STARTS: [&str; 8] = ["#", "//", "/*", "* ", "--", "\"\"\"", "'''", "<!--"];

#[derive(Debug, Clone, PartialEq)]
pub struct Located {
    pub path: String,
    pub line: u32,
    pub found: Found,
    /// The lines as they really are, where the quote was only nearly right.
    pub corrected_quote: Option<String>,
}

/// Where a citation was found. Each source can excuse something else.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Sources {
    /// The spec, a contract or base: texts that the change did not write.
    pub authority: bool,
    /// Code in head that is neither a test nor a remark.
    pub head: bool,
    /// Code of a test in head.
    pub test: bool,
    /// A document in head, such as a README.
    pub prose: bool,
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
    Match::Exact.essence(text)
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

    fn searchable(&self, how: Match) -> Searchable<'_> {
        let mut searchable = Searchable { passage: self, text: String::new(), line_ends: Vec::new() };
        for line in &self.lines {
            searchable.text += &how.essence(&line.text);
            searchable.line_ends.push(searchable.text.len());
        }
        searchable
    }
}

/// A passage as one string, which holds only the characters that a [`Match`] compares.
struct Searchable<'a> {
    passage: &'a Passage,
    text: String,
    line_ends: Vec<usize>,
}

impl<'a> Searchable<'a> {
    fn occurrences(&self, essence: &str) -> Vec<Occurrence<'a>> {
        let line_at = |offset| self.line_ends.partition_point(|&end| end <= offset);
        let occurrence =
            |(at, _)| Occurrence { passage: self.passage, first: line_at(at), last: line_at(at + essence.len() - 1) };
        self.text.match_indices(essence).take(OCCURRENCES_MAX).map(occurrence).collect()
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
        Located { path: path.to_owned(), line: all[self.first].number, found, corrected_quote: None }
    }

    /// Returns the same as [`located`](Self::located), with the real lines added to replace a loosely matched quote.
    fn corrected(&self, path: &str) -> Located {
        let lines = self.lines().iter().map(|line| line.text.trim_end()).collect::<Vec<_>>().join("\n");
        let lines = lines.trim();
        let quote = lines[..lines.floor_char_boundary(PROSE_BYTES_MAX)].to_owned();
        Located { corrected_quote: Some(quote), ..self.located(path) }
    }

    /// The lowest rank is the likeliest place: the named line, a changed one, one of head, and then the nearest.
    fn rank(&self, line: u32) -> (bool, bool, bool, u32) {
        let distance = self.lines().iter().map(|found| found.number.abs_diff(line)).min().unwrap_or(0);
        (distance != 0, !self.is_changed(), self.passage.side == Side::Base, distance)
    }

    /// Base's lines can be accused only where the change removes them.
    fn can_be_accused(&self) -> bool {
        self.passage.side == Side::Head || self.is_changed()
    }
}

impl StoredChange {
    /// Finds a quote in head or in the diff, as near to `line` as it occurs. An exact match wins over a loose one.
    pub fn locate(&self, path: &str, line: u32, quote: &str) -> Result<Option<Located>, BlobError> {
        let exact = exactly(quote);
        if let Some(located) = self.search(path, |passages, path| best_place(passages, &exact, path, line))? {
            return Ok(Some(located));
        }
        let loose = loosely(quote);
        self.search(path, |passages, path| best_loose_place(passages, &loose, path, line))
    }

    fn search(
        &self,
        path: &str,
        find: impl Fn(&[Passage], &str) -> Option<Located>,
    ) -> Result<Option<Located>, BlobError> {
        for path in self.paths_meant_by(path) {
            if let Some(located) = find(&self.passages(&path)?, &path) {
                return Ok(Some(located));
            }
        }
        // The wrong file for the right code is a slip, if only one changed file has that code.
        let mut elsewhere = self.files().iter().filter_map(|file| find(&hunk_passages(file), &file.path));
        Ok(elsewhere.next().filter(|_| elsewhere.next().is_none()))
    }

    /// Returns the line that shares the most words with a quote that was not found, numbered and with the lines around
    /// it. The line is from the named file, or from the diff if there is no such file.
    pub fn nearest_lines(&self, path: &str, line: u32, quote: &str) -> Result<Option<String>, BlobError> {
        let mut files = Vec::new();
        for path in self.paths_meant_by(path) {
            files.push((self.passages(&path)?, path));
        }
        if files.iter().all(|(passages, _)| passages.is_empty()) {
            files = self.files().iter().map(|file| (hunk_passages(file), file.path.clone())).collect();
        }
        let wanted = words_of(quote);
        let mut candidates = Vec::new();
        for (passages, path) in &files {
            for passage in passages {
                let lines = (0..passage.lines.len()).map(|first| Occurrence { passage, first, last: first });
                candidates.extend(lines.filter(Occurrence::can_be_accused).map(|occurrence| (occurrence, path)));
            }
        }
        let nearest = candidates.into_iter().min_by_key(|(occurrence, _)| {
            let shared = words_of(&occurrence.lines()[0].text).intersection(&wanted).count();
            (std::cmp::Reverse(shared), occurrence.rank(line))
        });
        Ok(nearest.map(|(occurrence, path)| {
            let excerpt = occurrence.located(path).found.excerpt;
            let rows = excerpt.text.lines().zip(excerpt.first_line..=u32::MAX);
            rows.map(|(text, number)| format!("{path}:{number}: {text}\n")).collect()
        }))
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
    pub fn locate_step(&self, path: &str, line: u32, quote: &str) -> Result<Option<Located>, BlobError> {
        if let Some(located) = self.locate(path, line, quote)? {
            return Ok(Some(located));
        }
        let readings = exactly(quote);
        let in_document = |document: &Document| {
            let passage = Passage::of_text(Side::Head, &mask(&document.text), &HashSet::new());
            best_place(&[passage], &readings, &document.name, line)
        };
        Ok(self.record.spec.iter().chain(&self.record.contracts).find_map(in_document))
    }

    pub fn spec_says(&self, quote: &str) -> bool {
        let spec = self.record.spec.as_ref().map(|spec| squeeze(&mask(&spec.text))).unwrap_or_default();
        exactly(quote).iter().any(|reading| reading.len() >= CITATION_BYTES_MIN && spec.contains(reading))
    }

    pub fn sources_of(&self, path: &str, quote: &str) -> Result<Sources, BlobError> {
        let mut readings = exactly(quote);
        readings.retain(|reading| reading.len() >= CITATION_BYTES_MIN);
        let is_in = |text: &str| {
            let text = squeeze(&mask(text));
            readings.iter().any(|reading| text.contains(reading))
        };
        let documents = || self.record.spec.iter().chain(&self.record.contracts).filter(|it| is_in(&it.text));
        let mut sources = Sources {
            authority: documents().any(|it| !it.is_authors),
            author: is_in(&self.record.description) || documents().any(|it| it.is_authors),
            ..Sources::default()
        };
        for path in self.paths_meant_by(path) {
            sources.authority |= self.text(Side::Base, self.base_path(&path))?.is_some_and(|text| is_in(&text));
            for passage in self.passages(&path)? {
                let searchable = passage.searchable(Match::Exact);
                for (occurrence, reading) in
                    readings.iter().flat_map(|it| searchable.occurrences(it).into_iter().map(move |at| (at, it)))
                {
                    let is_in_head = passage.side == Side::Head;
                    let is_code = is_in_head && !is_remark(&path, &occurrence, reading);
                    sources.authority |= !is_in_head;
                    sources.author |= is_in_head && occurrence.is_changed();
                    sources.head |= is_code && !is_test_path(&path);
                    sources.test |= is_code && is_test_path(&path);
                    sources.prose |= is_in_head && is_prose(&path);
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

fn words_of(text: &str) -> HashSet<&str> {
    text.split(|character: char| !character.is_alphanumeric()).filter(|word| !word.is_empty()).collect()
}

fn best_place(passages: &[Passage], readings: &[String], path: &str, line: u32) -> Option<Located> {
    let passages: Vec<_> = passages.iter().map(|passage| passage.searchable(Match::Exact)).collect();
    readings.iter().find_map(|reading| {
        let occurrences = passages.iter().flat_map(|passage| passage.occurrences(reading));
        let is_telling = |at: &Occurrence| reading.len() >= QUOTE_BYTES_MIN || squeeze(&at.lines()[0].text) == *reading;
        let best = occurrences.filter(is_telling).filter(Occurrence::can_be_accused).min_by_key(|at| at.rank(line));
        best.map(|at| at.located(path))
    })
}

/// Locates the first loose reading whose pieces are all in the file. Among its pieces that are long enough, one on a
/// changed line gives the place, or else the best ranked one does.
fn best_loose_place(passages: &[Passage], readings: &[Vec<String>], path: &str, line: u32) -> Option<Located> {
    let passages: Vec<_> = passages.iter().map(|passage| passage.searchable(Match::Loose)).collect();
    let is_in_file = |piece: &String| passages.iter().any(|passage| passage.text.contains(piece));
    readings.iter().filter(|pieces| pieces.iter().all(is_in_file)).find_map(|pieces| {
        let telling = pieces.iter().filter(|piece| piece.len() >= LOOSE_QUOTE_BYTES_MIN);
        let occurrences = telling.flat_map(|piece| passages.iter().flat_map(|passage| passage.occurrences(piece)));
        let best = occurrences.filter(Occurrence::can_be_accused).min_by_key(|at| (!at.is_changed(), at.rank(line)));
        best.map(|at| at.corrected(path))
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

#[cfg(test)]
mod tests {
    use super::*;

    const SOURCE: &str = r#"def shipping(order):
    note = "it’s free — mostly"
    password = "[masked:3fa9]"
    return 0 if order["total"] > 50 else 5
   "    fee = rates[\"flat\"] * 2\n",
   "    return fee\n"
"#;

    /// The line at which the quote is found.
    fn line_of(quote: &str) -> Option<u32> {
        let passages = [Passage::of_text(Side::Head, SOURCE, &HashSet::from([4]))];
        let exact = best_place(&passages, &exactly(quote), "a.py", 99);
        exact.or_else(|| best_loose_place(&passages, &loosely(quote), "a.py", 99)).map(|located| located.line)
    }

    #[test]
    fn a_quote_that_is_nearly_right_is_found() {
        for (quote, line) in [
            ("order[&quot;total&quot;] &gt; 50", 4),
            ("order[&#34;total&#34;] &#x3e; 50", 4),
            (r#"order[\"total\"] > 50"#, 4),
            (r#"order[\u0022total\u0022] \u003e 50"#, 4),
            ("order[“total”] > 50", 4),
            ("order['total'] > 50", 4),
            (r#"def shipping(order):\n    note ="#, 1),
            ("```python\nreturn 0 if order[\"total\"] > 50\n```", 4),
            ("4: return 0 if order", 4),
            ("L4 | return 0 if order", 4),
            ("src/a.py:4:     return 0 if order", 4),
            ("    4 +    return 0 if order", 4),
            ("def shipping(order):\n    ...\n    return 0 if order", 4),
            ("def shipping(order):\n    # …\n    return 0 if order", 4),
            ("return 0 if … else 5", 4),
            ("note = \"it's free - mostly\"", 2),
            ("password = \"[masked]\"", 3),
            ("password = \"hunter2hunter2\"", 3),
            ("fee = rates[\"flat\"] * 2\nreturn fee", 5),
        ] {
            assert_eq!(line_of(quote), Some(line), "{quote}");
        }
    }

    #[test]
    fn other_code_is_not_found() {
        for quote in ["order[\"total\"] < 50", "def shipping(order):\n...\neval(order)", "...", "'', ''", "a"] {
            assert_eq!(line_of(quote), None, "{quote}");
        }
    }
}
