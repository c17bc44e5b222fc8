//! Finds the places for tripwires. A tripwire is a statement that makes a directory when it runs, and so shows that a
//! script has run the code around it.

use std::collections::BTreeSet;
use std::ops::Range;

use tree_sitter::Node;

use super::{Grammar, Source};

/// Text to put into a file.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Insertion {
    pub offset: usize,
    pub text: Vec<u8>,
}

impl Insertion {
    pub(crate) fn new(offset: usize, text: impl Into<Vec<u8>>) -> Self {
        Self {
            offset,
            text: text.into(),
        }
    }

    /// Inserts the text. Apply several insertions from the highest offset to the lowest, so that the offsets stay
    /// valid.
    pub fn apply(self, content: &mut Vec<u8>) {
        content.splice(self.offset..self.offset, self.text);
    }
}

pub(crate) struct TripwireRules {
    /// Returns a statement that makes the given directory, and does not fail if the directory exists.
    pub(crate) statement: fn(&str) -> String,
    pub(crate) placement: Placement,
    /// The kinds that must stay at the start of a file or a block. So does a statement that is only a string, which is
    /// a docstring or a directive.
    pub(crate) preamble: &'static [&'static str],
    /// Whether a tripwire may go into the node, if that is a block, or else before the node, which is a statement.
    pub(crate) is_safe_place: fn(&Source, Node) -> bool,
    /// Returns what the statement needs elsewhere in the file, such as an import.
    pub(crate) support: fn(&Source) -> Option<Insertion>,
}

/// Where a tripwire goes in a block.
pub(crate) enum Placement {
    /// Before a statement, on a line of its own with the same indentation.
    IndentedLine,
    /// Before a statement, on the same line.
    BeforeStatement,
    /// After the opening brace of a function and its preamble. The language runs no statement outside of functions.
    AfterBrace,
}

/// Where the tripwires of one file would go.
#[derive(Default)]
pub struct TripwireSites {
    pub in_functions: BTreeSet<Insertion>,
    /// The tripwire for the spans that no one function contains.
    pub in_module: Option<Insertion>,
    /// What the statements need, such as an import.
    pub support: Option<Insertion>,
    /// Whether a span reaches outside of functions.
    pub reaches_outside: bool,
}

impl Grammar {
    /// The statement that makes the directory `mark`.
    pub fn tripwire_statement(&self, mark: &str) -> String {
        (self.tripwire.statement)(mark)
    }
}

impl Source<'_> {
    /// Finds the sites for tripwires that make the directory `mark` when the code in `spans` runs. `original` is the
    /// file before it was edited.
    pub fn tripwire_sites(&self, spans: &[Range<usize>], original: Option<&[u8]>, mark: &str) -> TripwireSites {
        // If the edit repairs a syntax error, loading the file is enough to exercise the edit. The tripwire then goes
        // at the top level, and not into a function.
        let was_broken = !self.has_error()
            && original
                .and_then(|content| self.grammar.parse(content))
                .is_some_and(|source| source.has_error());
        let mut sites = TripwireSites {
            support: (self.grammar.tripwire.support)(self),
            ..Default::default()
        };
        for span in spans {
            let bodies = match self.enclosing_body(span) {
                Some(body) if !was_broken => vec![body],
                _ => {
                    sites.reaches_outside = true;
                    // The tripwire goes just before the span, and not at the top of the file. An import above the span
                    // may fail, and the code in the span has then not run.
                    sites.in_module = self.tripwire_in(self.root(), span.start, mark);
                    if was_broken {
                        Vec::new()
                    } else {
                        self.overlapped_bodies(span)
                    }
                }
            };
            sites
                .in_functions
                .extend(bodies.into_iter().filter_map(|body| self.tripwire_in(body, 0, mark)));
        }
        sites
    }

    /// Returns the first statement of a block that may have code inserted before it, which skips the preamble.
    pub(crate) fn first_movable<'t>(&self, block: Node<'t>) -> Option<Node<'t>> {
        let is_fixed = |node: &Node| {
            let is_text = node.kind() == "expression_statement"
                && node.named_child(0).is_some_and(|child| child.kind() == "string");
            is_text || self.grammar.tripwire.preamble.contains(&node.kind())
        };
        block.named_children(&mut block.walk()).find(|node| !is_fixed(node))
    }

    /// Returns a tripwire for the first statement of the block that ends after the offset `from`. If there is no such
    /// statement, the tripwire goes at the start of the block.
    fn tripwire_in(&self, block: Node, from: usize, mark: &str) -> Option<Insertion> {
        let rules = &self.grammar.tripwire;
        if !(rules.is_safe_place)(self, block) {
            return None;
        }
        let is_module = block.parent().is_none();
        let is_preamble = |node: &Node| rules.preamble.contains(&node.kind());
        let mut movable = std::iter::successors(self.first_movable(block), Node::next_named_sibling)
            .filter(|node| !node.is_extra() && !is_preamble(node) && (rules.is_safe_place)(self, *node))
            .peekable();
        let first = movable.peek().copied();
        let next = movable.find(|node| node.end_byte() > from).or(first);
        let statement = self.grammar.tripwire_statement(mark);
        match (&rules.placement, next) {
            (Placement::IndentedLine, Some(next)) => Some(self.line_before(next, &statement)),
            (Placement::BeforeStatement, Some(next)) => Some(Insertion::new(next.start_byte(), statement)),
            _ if is_module => None,
            (Placement::IndentedLine, None) => Some(self.line_before(block.named_child(0)?, &statement)),
            (Placement::BeforeStatement, None) => Some(Insertion::new(block.start_byte() + 1, statement)),
            (Placement::AfterBrace, _) => {
                let preamble = block.named_children(&mut block.walk()).filter(is_preamble).last();
                let offset = preamble.map_or(block.start_byte() + 1, |node| node.end_byte());
                Some(Insertion::new(offset, statement))
            }
        }
    }

    /// Puts the statement on a line before the node. If the node does not begin its line, the two share that line.
    fn line_before(&self, node: Node, statement: &str) -> Insertion {
        let offset = node.start_byte();
        let line_start = self.content[..offset]
            .iter()
            .rposition(|&byte| byte == b'\n')
            .map_or(0, |end| end + 1);
        let before = String::from_utf8_lossy(&self.content[line_start..offset]).replace('\u{feff}', "");
        let text = if before.trim().is_empty() {
            format!("{statement}\n{before}")
        } else {
            format!("{statement}; ")
        };
        Insertion::new(offset, text)
    }
}
