//! Checks a defence's citations: finds where the cited text stands, and what kind of text it is there.

use prosecute_ecosystem::is_prose;
use prosecute_ecosystem::names::is_test_path;
use prosecute_protocol::blob::BlobError;
use prosecute_protocol::finding::Side;

use super::passage::{Occurrence, without_white_space};
use super::search_terms::{Strictness, exact_terms};
use crate::change::stored::StoredChange;
use crate::text::mask::mask;

/// A citation shorter than this does not count, since a word or two can be found in any file and prove nothing.
const CITATION_BYTES_MIN: usize = 8;
const COMMENT_STARTS: [&str; 8] = ["#", "//", "/*", "* ", "--", "\"\"\"", "'''", "<!--"];

/// The kinds of text in which a citation was found. Each ground of objection accepts only some of these kinds.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Sources {
    /// The spec, a contract or base: texts that the change did not write.
    pub authority: bool,
    /// Code in head that is neither a test nor a comment.
    pub head: bool,
    /// Code of a test in head.
    pub test: bool,
    /// A document in head, such as a README.
    pub prose: bool,
    /// The description, or a line that the change added.
    pub author: bool,
}

impl StoredChange {
    /// Whether the spec contains the quote.
    pub fn spec_says(&self, quote: &str) -> bool {
        let spec = self
            .record
            .spec
            .as_ref()
            .map(|spec| without_white_space(&mask(&spec.text)))
            .unwrap_or_default();
        exact_terms(quote)
            .iter()
            .any(|term| term.len() >= CITATION_BYTES_MIN && spec.contains(term))
    }

    /// Returns the kinds of source that contain the quote, among the documents and both sides of the file at `path`.
    pub fn sources_of(&self, path: &str, quote: &str) -> Result<Sources, BlobError> {
        let mut terms = exact_terms(quote);
        terms.retain(|term| term.len() >= CITATION_BYTES_MIN);
        let is_in = |text: &str| {
            let text = without_white_space(&mask(text));
            terms.iter().any(|term| text.contains(term))
        };
        let documents = || {
            self.record
                .spec
                .iter()
                .chain(&self.record.contracts)
                .filter(|document| is_in(&document.text))
        };
        let mut sources = Sources {
            authority: documents().any(|document| !document.is_authors),
            author: is_in(&self.record.description) || documents().any(|document| document.is_authors),
            ..Sources::default()
        };
        for path in self.paths_meant_by(path) {
            sources.authority |= self
                .text(Side::Base, self.base_path(&path))?
                .is_some_and(|text| is_in(&text));
            for passage in self.passages(&path)? {
                let searchable = passage.searchable(Strictness::Exact);
                for term in &terms {
                    for occurrence in searchable.occurrences(term) {
                        let is_in_head = passage.side == Side::Head;
                        let is_code = is_in_head && !is_commentary(&path, &occurrence, term);
                        sources.authority |= !is_in_head;
                        sources.author |= is_in_head && occurrence.is_changed();
                        sources.head |= is_code && !is_test_path(&path);
                        sources.test |= is_code && is_test_path(&path);
                        sources.prose |= is_in_head && is_prose(&path);
                    }
                }
            }
        }
        Ok(sources)
    }
}

/// Whether the quoted text is commentary, not code that runs: prose, a comment, or a sentence in a docstring.
fn is_commentary(path: &str, occurrence: &Occurrence, term: &str) -> bool {
    let is_comment = |text: &str| COMMENT_STARTS.iter().any(|start| text.trim_start().starts_with(start));
    let is_sentence =
        |text: &str| !text.contains(['(', '=', '{', ';', '[', '<', '>']) && text.split_whitespace().count() > 4;
    let in_trailing_comment = |text: &str| {
        [" #", " //", " /*"]
            .iter()
            .filter_map(|start| text.find(start))
            .any(|at| without_white_space(&text[at..]).contains(term))
    };
    let is_not_code =
        |text: &str| text.trim().is_empty() || is_comment(text) || is_sentence(text) || in_trailing_comment(text);
    is_prose(path) || occurrence.lines().iter().all(|line| is_not_code(&line.text))
}
