//! The languages that we parse, and where their functions are.

use std::ops::Range;

use tree_sitter::{Node, Parser, Tree};

const SOURCE_BYTES_MAX: usize = 4 * 1024 * 1024;
/// A node's parent is sought from the root, so a walk upwards takes the square of the depth.
const DEPTH_MAX: u32 = 1000;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Language {
    Python,
    JavaScript,
    TypeScript,
    Tsx,
    Rust,
    Go,
    Shell,
}

impl Language {
    /// By its extension, or else by its `#!` line.
    pub(crate) fn of(path: &str, content: &[u8]) -> Option<Self> {
        Some(match path.rsplit_once('.').map_or("", |(_, extension)| extension) {
            "py" => Self::Python,
            "js" | "mjs" | "cjs" | "jsx" => Self::JavaScript,
            "ts" | "mts" | "cts" if !path.ends_with(".d.ts") => Self::TypeScript,
            "tsx" => Self::Tsx,
            "rs" => Self::Rust,
            "go" => Self::Go,
            "sh" | "bash" => Self::Shell,
            _ => {
                let line = content.strip_prefix(b"#!")?.split(|&byte| byte == b'\n').next()?;
                String::from_utf8_lossy(line).split(['/', ' ']).find_map(|word| match word.trim() {
                    "sh" | "bash" => Some(Self::Shell),
                    "node" => Some(Self::JavaScript),
                    word => word.starts_with("python").then_some(Self::Python),
                })?
            }
        })
    }

    pub(crate) fn parse(self, content: &[u8]) -> Option<Tree> {
        let grammar = match self {
            Self::Python => tree_sitter_python::LANGUAGE,
            Self::JavaScript => tree_sitter_javascript::LANGUAGE,
            Self::TypeScript => tree_sitter_typescript::LANGUAGE_TYPESCRIPT,
            Self::Tsx => tree_sitter_typescript::LANGUAGE_TSX,
            Self::Rust => tree_sitter_rust::LANGUAGE,
            Self::Go => tree_sitter_go::LANGUAGE,
            Self::Shell => tree_sitter_bash::LANGUAGE,
        };
        let mut parser = Parser::new();
        parser.set_language(&grammar.into()).ok().filter(|()| content.len() <= SOURCE_BYTES_MAX)?;
        parser.parse(content, None).filter(is_shallow)
    }
}

fn is_shallow(tree: &Tree) -> bool {
    let mut pending = vec![(tree.root_node(), 0)];
    while let Some((node, depth)) = pending.pop() {
        if depth > DEPTH_MAX {
            return false;
        }
        let may_be_deep = |child: &Node| child.descendant_count() > (DEPTH_MAX - depth) as usize;
        pending.extend(node.children(&mut node.walk()).filter(may_be_deep).map(|child| (child, depth + 1)));
    }
    true
}

/// The block of statements of a function. None for any other node, and for a function that is one expression.
pub(crate) fn function_body(node: Node) -> Option<Node> {
    let is_function = matches!(
        node.kind(),
        "function_definition"
            | "function_declaration"
            | "function_expression"
            | "function_item"
            | "generator_function"
            | "generator_function_declaration"
            | "arrow_function"
            | "method_definition"
            | "method_declaration"
            | "func_literal"
    );
    let body = node.child_by_field_name("body").filter(|_| is_function)?;
    matches!(body.kind(), "block" | "statement_block" | "compound_statement").then_some(body)
}

/// The body of the innermost function that holds all of `span`.
pub(crate) fn enclosing_body<'a>(root: Node<'a>, span: &Range<usize>) -> Option<Node<'a>> {
    std::iter::successors(root.descendant_for_byte_range(span.start, span.end), Node::parent).find_map(function_body)
}

/// The bodies of the outermost functions that `span` reaches into.
pub(crate) fn overlapped_bodies<'a>(root: Node<'a>, span: &Range<usize>) -> Vec<Node<'a>> {
    let (mut bodies, mut pending) = (Vec::new(), vec![root]);
    while let Some(node) = pending.pop() {
        match function_body(node) {
            Some(body) => bodies.push(body),
            None => pending.extend(
                node.named_children(&mut node.walk())
                    .filter(|it| it.start_byte() < span.end && span.start < it.end_byte()),
            ),
        }
    }
    bodies
}
