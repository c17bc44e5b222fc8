//! Turns a quote that a model has copied imperfectly into the terms to search for.
//!
//! A claim goes to trial before it counts, so a loose match of its quote costs little. A defence's citation can kill a
//! finding, so a citation is searched for only by its [`exact_terms`].

use std::sync::LazyLock;

use regex::{Captures, Regex};

use crate::text::mask::mask;

/// How much of a text must agree with a quote.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Strictness {
    /// Everything must agree except white space.
    Exact,
    /// HTML entities are decoded, and what copying tends to change is ignored too: escapes, quotation marks, commas,
    /// dashes, and characters beyond ASCII.
    Loose,
}

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("a fixed pattern")
}

impl Strictness {
    /// Returns the text without the characters that this kind of match ignores.
    pub(super) fn normalise(self, text: &str) -> String {
        static ESCAPE: LazyLock<Regex> = LazyLock::new(|| pattern(r"\\+(?:[nrt]|u(?<code>[0-9a-fA-F]{4}))"));
        match self {
            Self::Exact => text.chars().filter(|character| !character.is_whitespace()).collect(),
            Self::Loose => {
                let is_kept = |character: &char| character.is_ascii_graphic() && !"\\'\"`,-".contains(*character);
                let decode = |escape: &Captures| {
                    let code = escape
                        .name("code")
                        .and_then(|code| u32::from_str_radix(code.as_str(), 16).ok());
                    code.and_then(char::from_u32).map(String::from).unwrap_or_default()
                };
                ESCAPE
                    .replace_all(&html_escape::decode_html_entities(text), decode)
                    .chars()
                    .filter(is_kept)
                    .collect()
            }
        }
    }
}

/// Returns the quote as given, without its Markdown fence, and without its margins. A margin is the path, number and
/// diff mark that a model copies before a line. If the quote shows both sides of a diff, each side is one term.
fn without_margins(quote: &str) -> Vec<String> {
    static MARGIN: LazyLock<Regex> = LazyLock::new(|| {
        let number = r"(?:\S+?:)?(?:L|[Ll]ine )?[0-9]+(?::[0-9]+)?(?:\s*[:|\u{2192}\u{2502}]|[.)]?[ \t])";
        pattern(&format!(r"^\s*(?:> )?(?:{number} ?)?(?<mark>[-+]?)(?<text>.*)$"))
    });
    let is_fence = |line: &&str| {
        let line = line.trim();
        let language = line.strip_prefix("```").or(line.strip_prefix("~~~"));
        quote.contains('\n') && language.is_some_and(|name| !name.trim().contains([' ', '(', '=']))
    };
    let unfenced = quote
        .lines()
        .filter(|line| !is_fence(line))
        .collect::<Vec<_>>()
        .join("\n");
    let unfenced = unfenced.trim().trim_matches('`');
    let without = |dropped_mark: &str| {
        let rows = unfenced.lines().filter_map(|line| MARGIN.captures(line));
        let kept = rows.filter(|row| &row["mark"] != dropped_mark);
        kept.map(|row| row["text"].to_owned()).collect::<Vec<_>>().join("\n")
    };
    vec![quote.to_owned(), unfenced.to_owned(), without("-"), without("+")]
}

/// Returns the terms that differ from the quoted text in white space and margins only.
pub(super) fn exact_terms(quote: &str) -> Vec<String> {
    // Whether a value is masked depends on the text around it, so a quoted part of a line may be masked differently
    // from the whole line. The quote is therefore tried both masked and as it is.
    let forms = [mask(quote).into_owned(), quote.to_owned()];
    let mut terms = Vec::new();
    for term in forms.iter().flat_map(|form| without_margins(form)) {
        let term = Strictness::Exact.normalise(&term);
        if !term.is_empty() && !terms.contains(&term) {
            terms.push(term);
        }
    }
    terms
}

/// Returns the loose terms of a quote. Each is a list of pieces, split where the quote has an ellipsis or a mask.
pub(super) fn loose_terms(quote: &str) -> Vec<Vec<String>> {
    static GAP: LazyLock<Regex> = LazyLock::new(|| {
        let ellipsis = r"(?:(?:#|//|/\*|--)\s*)?[\[(]?(?:\.{3,}|\u{2026})[\])]?(?:\s*\*/)?";
        pattern(&format!(
            r"{ellipsis}|(?i)[\[<](?:masked|redacted)[^\]>]*[\]>]|\*{{3,}}"
        ))
    });
    let mut terms = Vec::new();
    for form in [quote.to_owned(), mask(quote).into_owned(), quote.replace("\\n", "\n")] {
        for term in without_margins(&form) {
            let whole = vec![Strictness::Loose.normalise(&term)];
            let pieces = GAP.split(&term).map(|piece| Strictness::Loose.normalise(piece));
            for term in [whole, pieces.filter(|piece| !piece.is_empty()).collect()] {
                if !terms.contains(&term) {
                    terms.push(term);
                }
            }
        }
    }
    terms
}
