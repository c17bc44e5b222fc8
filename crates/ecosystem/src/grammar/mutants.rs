//! Finds small wrong edits in the syntax tree, so that none lands in a comment or a string.

use std::ops::Range;

use tree_sitter::Node;

use super::Source;
use super::source::line_of;

/// The operators that most languages share, each with its replacement.
const COMMON_SWAPS: [(&str, &str); 15] = [
    ("<", "<="),
    ("<=", "<"),
    (">", ">="),
    (">=", ">"),
    ("==", "!="),
    ("!=", "=="),
    ("+", "-"),
    ("-", "+"),
    ("*", "+"),
    ("/", "*"),
    ("%", "*"),
    ("+=", "-="),
    ("-=", "+="),
    ("&&", "||"),
    ("||", "&&"),
];

/// The spellings of the Boolean literals.
const BOOLEANS: [[&str; 2]; 3] = [["true", "false"], ["True", "False"], ["TRUE", "FALSE"]];

/// Which tokens of a language are mutated.
pub(crate) struct MutationRules {
    /// The kinds whose operator is swapped.
    pub(crate) operations: &'static [&'static str],
    /// The operators that the language has besides the common ones, each with its replacement.
    pub(crate) swaps: &'static [(&'static str, &'static str)],
    /// The kinds of the Boolean literals, which are turned into their opposites.
    pub(crate) booleans: &'static [&'static str],
    /// The kinds of integer literals, which are raised by one.
    pub(crate) integers: &'static [&'static str],
    /// The negation, which is dropped.
    pub(crate) negation: Option<Negation>,
    /// Whether a token is left alone, because its mutant would most likely not compile.
    pub(crate) is_left_alone: fn(&Source, Node) -> bool,
}

pub(crate) struct Negation {
    pub(crate) token: &'static str,
    /// The kind of the expression that the token is part of.
    pub(crate) expression: &'static str,
}

impl MutationRules {
    pub(crate) const NONE: Self = Self {
        operations: &[],
        swaps: &[],
        booleans: &[],
        integers: &[],
        negation: None,
        is_left_alone: |_, _| false,
    };

    /// The literals and the negation of most languages with braces.
    pub(crate) const C_LIKE: Self = Self {
        booleans: &["true", "false"],
        negation: Some(Negation {
            token: "!",
            expression: "unary_expression",
        }),
        ..Self::NONE
    };

    fn replacement(&self, token: Node, parent_kind: &str, text: &str) -> Option<String> {
        let kind = token.kind();
        if self.booleans.contains(&kind) {
            return opposite_in(&BOOLEANS, text).map(str::to_owned);
        }
        if self
            .negation
            .as_ref()
            .is_some_and(|negation| negation.token == kind && negation.expression == parent_kind)
        {
            return Some(String::new());
        }
        if self.integers.contains(&kind) {
            return Some(text.parse::<u64>().ok()?.checked_add(1)?.to_string());
        }
        if token.is_named() || !self.operations.contains(&parent_kind) {
            return None;
        }
        let (_, swapped) = self
            .swaps
            .iter()
            .chain(&COMMON_SWAPS)
            .find(|(operator, _)| *operator == text)?;
        Some(swapped.to_string())
    }
}

/// Returns the other word of the pair that has `word`.
pub(super) fn opposite_in(pairs: &[[&'static str; 2]], word: &str) -> Option<&'static str> {
    let [first, second] = pairs.iter().find(|pair| pair.contains(&word))?;
    Some(if *first == word { second } else { first })
}

/// An edit that replaces a range of bytes within one line.
#[derive(Debug, Clone, PartialEq)]
pub struct Mutation {
    pub line: u32,
    pub range: Range<usize>,
    pub text: String,
}

impl Source<'_> {
    /// Returns the mutations of the wanted lines, in the order of the file.
    pub fn mutations(&self, is_wanted: impl Fn(u32) -> bool) -> Vec<Mutation> {
        let mut found = Vec::new();
        let mut pending = vec![(self.root(), "")];
        while let Some((node, parent_kind)) = pending.pop() {
            let line = line_of(node);
            if node.child_count() == 0
                && is_wanted(line)
                && let Some(text) = self.grammar.mutations.replacement(node, parent_kind, self.text(node))
                && !(self.grammar.mutations.is_left_alone)(self, node)
            {
                found.push(Mutation {
                    line,
                    range: node.byte_range(),
                    text,
                });
            }
            pending.extend(node.children(&mut node.walk()).map(|child| (child, node.kind())));
        }
        found.sort_by_key(|mutation| mutation.range.start);
        found
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_wanted_lines_are_mutated() {
        assert_eq!(
            Source::parse("a.py", b"a = 1\nb = 2\n")
                .unwrap()
                .mutations(|line| line == 2)
                .len(),
            1
        );
    }
}
