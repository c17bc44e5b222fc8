//! A parsed file, and the ways to find its functions.

use std::ops::Range;

use tree_sitter::{Node, Parser, Tree};

use super::{Grammar, Insertion};

const SOURCE_BYTES_MAX: usize = 4 * 1024 * 1024;
/// The deepest syntax tree that is worked on. Tree-sitter finds a node's parent by searching from the root, so the time
/// to walk upwards grows with the square of the depth.
const DEPTH_MAX: u32 = 1000;

/// The content of a file, with its syntax tree.
pub struct Source<'a> {
    pub(crate) grammar: &'static Grammar,
    pub(crate) content: &'a [u8],
    tree: Tree,
}

impl Grammar {
    /// Returns None for a file that is too large or too deeply nested to work on.
    pub fn parse<'a>(&'static self, content: &'a [u8]) -> Option<Source<'a>> {
        self.parse_at_any_depth(content).filter(Source::is_shallow)
    }

    /// As [`Self::parse`], for a caller that never walks upwards.
    pub(super) fn parse_at_any_depth<'a>(&'static self, content: &'a [u8]) -> Option<Source<'a>> {
        if content.len() > SOURCE_BYTES_MAX {
            return None;
        }
        let mut parser = Parser::new();
        parser.set_language(&(self.language)()).ok()?;
        Some(Source {
            grammar: self,
            content,
            tree: parser.parse(content, None)?,
        })
    }
}

impl<'a> Source<'a> {
    /// Parses a file with its own grammar. Returns None if it has none, or as [`Grammar::parse`] does.
    pub fn parse(path: &str, content: &'a [u8]) -> Option<Self> {
        Grammar::of(path, content)?.parse(content)
    }

    pub fn has_error(&self) -> bool {
        self.root().has_error()
    }

    /// The text of every comment, in an order that depends only on the syntax tree.
    pub fn comments(&self) -> Vec<&'a [u8]> {
        let mut comments = Vec::new();
        let mut pending = vec![self.root()];
        while let Some(node) = pending.pop() {
            if node.kind().ends_with("comment") {
                comments.push(&self.content[node.byte_range()]);
            }
            pending.extend(node.named_children(&mut node.walk()));
        }
        comments
    }

    /// Returns an insertion that copies the function at `offset` in `other`, as dead code, into the function at the
    /// same offset in this file. Returns None for a language in which no program can read the source of a single
    /// function.
    pub fn function_decoy(&self, other: &[u8], offset: usize) -> Option<Insertion> {
        let make_decoy = self.grammar.function_decoy?;
        let other = self.grammar.parse(other)?;
        let span = offset..offset;
        make_decoy(self, self.enclosing_body(&span)?, &other, other.enclosing_body(&span)?)
    }

    pub(crate) fn root(&self) -> Node<'_> {
        self.tree.root_node()
    }

    pub(crate) fn text(&self, node: Node) -> &'a str {
        node.utf8_text(self.content).unwrap_or_default()
    }

    fn is_shallow(&self) -> bool {
        let mut pending = vec![(self.root(), 0)];
        while let Some((node, depth)) = pending.pop() {
            if depth > DEPTH_MAX {
                return false;
            }
            let may_be_deep = |child: &Node| child.descendant_count() > (DEPTH_MAX - depth) as usize;
            pending.extend(
                node.children(&mut node.walk())
                    .filter(may_be_deep)
                    .map(|child| (child, depth + 1)),
            );
        }
        true
    }

    /// The block of statements of a function. Returns None for any other node, and for a function of one expression.
    pub(super) fn function_body<'t>(&self, node: Node<'t>) -> Option<Node<'t>> {
        if !self.grammar.functions.contains(&node.kind()) {
            return None;
        }
        node.child_by_field_name("body")
            .filter(|body| self.grammar.blocks.contains(&body.kind()))
    }

    /// The body of the innermost function that contains all of `span`.
    pub(super) fn enclosing_body(&self, span: &Range<usize>) -> Option<Node<'_>> {
        let innermost = self.root().descendant_for_byte_range(span.start, span.end)?;
        ancestors(innermost).find_map(|node| self.function_body(node))
    }

    /// The bodies of the outermost functions that `span` reaches into.
    pub(super) fn overlapped_bodies(&self, span: &Range<usize>) -> Vec<Node<'_>> {
        let overlaps = |node: &Node| node.start_byte() < span.end && span.start < node.end_byte();
        let mut bodies = Vec::new();
        let mut pending = vec![self.root()];
        while let Some(node) = pending.pop() {
            match self.function_body(node) {
                Some(body) => bodies.push(body),
                None => pending.extend(node.named_children(&mut node.walk()).filter(overlaps)),
            }
        }
        bodies
    }
}

/// The node itself, and then each node above it.
pub(crate) fn ancestors(node: Node) -> impl Iterator<Item = Node> {
    std::iter::successors(Some(node), Node::parent)
}

/// The line on which the node starts, counted from 1.
pub(super) fn line_of(node: Node) -> u32 {
    node.start_position().row as u32 + 1
}
