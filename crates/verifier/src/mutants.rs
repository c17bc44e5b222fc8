//! Small wrong edits, found in the syntax tree so that none lands in a comment or a string.

use std::ops::Range;

use tree_sitter::Node;

use crate::syntax::Language;

const SWAPS: [(&str, &str); 20] = [
    ("<", "<="),
    ("<=", "<"),
    (">", ">="),
    (">=", ">"),
    ("==", "!="),
    ("!=", "=="),
    ("===", "!=="),
    ("!==", "==="),
    ("+", "-"),
    ("-", "+"),
    ("*", "+"),
    ("/", "*"),
    ("//", "*"),
    ("%", "*"),
    ("+=", "-="),
    ("-=", "+="),
    ("&&", "||"),
    ("||", "&&"),
    ("and", "or"),
    ("or", "and"),
];
const OPERATIONS: [&str; 8] = [
    "binary_expression",
    "binary_operator",
    "boolean_operator",
    "comparison_operator",
    "augmented_assignment",
    "augmented_assignment_expression",
    "compound_assignment_expr",
    "assignment_statement",
];

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Mutation {
    pub(crate) line: u32,
    pub(crate) range: Range<usize>,
    pub(crate) text: String,
}

fn replacement(token: Node, parent: &str, text: &str) -> Option<String> {
    Some(match (token.kind(), text) {
        ("true", "True") => "False".to_owned(),
        ("false", "False") => "True".to_owned(),
        ("true", _) => "false".to_owned(),
        ("false", _) => "true".to_owned(),
        ("not", _) if parent == "not_operator" => String::new(),
        ("!", _) if parent == "unary_expression" => String::new(),
        ("integer" | "number" | "integer_literal" | "int_literal", _) => {
            text.parse::<u64>().ok()?.checked_add(1)?.to_string()
        }
        _ => SWAPS
            .iter()
            .find(|(from, _)| *from == text && !token.is_named() && OPERATIONS.contains(&parent))?
            .1
            .to_owned(),
    })
}

/// All that lie on the given lines, in the order of the file.
pub(crate) fn mutations(path: &str, content: &[u8], is_wanted: impl Fn(u32) -> bool) -> Vec<Mutation> {
    let language = Language::of(path, content).filter(|language| *language != Language::Shell);
    let Some(tree) = language.and_then(|language| language.parse(content)) else { return Vec::new() };
    let (mut found, mut pending) = (Vec::new(), vec![(tree.root_node(), "")]);
    while let Some((node, parent)) = pending.pop() {
        let line = node.start_position().row as u32 + 1;
        if node.child_count() == 0 && is_wanted(line) {
            let text = replacement(node, parent, node.utf8_text(content).unwrap_or_default());
            found.extend(text.map(|text| Mutation { line, range: node.byte_range(), text }));
        }
        pending.extend(node.children(&mut node.walk()).map(|child| (child, node.kind())));
    }
    found.sort_by_key(|mutation| mutation.range.start);
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn operators_are_mutated_and_text_and_types_are_not() {
        for (path, source, expected) in [
            ("a.py", "x = not a < 1 and '1 < 2'  # 3 + 4", "not> <><= 1>2 and>or"),
            ("a.ts", "const x: Array<T> = !a || b === true", "!> ||>&& ===>!== true>false"),
            ("a.rs", "fn f(v: &Vec<u8>) { *n += a * 2; m!(); }", "+=>-= *>+ 2>3"),
            ("a.go", "package a; func f(p *T) bool { return a-1 >= b }", "->+ 1>2 >=>>"),
        ] {
            let found = mutations(path, source.as_bytes(), |line| line == 1);
            let found: Vec<_> = found.into_iter().map(|it| format!("{}>{}", &source[it.range], it.text)).collect();
            assert_eq!(found.join(" "), expected);
        }
        assert_eq!(mutations("a.py", b"a = 1\nb = 2\n", |line| line == 2).len(), 1);
    }
}
