//! The tests that Rust keeps inside a source file: each item under `#[cfg(test)]`, wherever it stands.

use std::ops::Range;

use tree_sitter::{Node, Parser};

const MARK: &str = "cfg(test)";
const SOURCE_BYTES_MAX: usize = 4 * 1024 * 1024;

/// Where the tests of one file lie.
#[derive(Debug, Default)]
pub struct InlineTests {
    bytes: Vec<Range<usize>>,
    /// Counted from 1.
    lines: Vec<Range<u32>>,
}

impl InlineTests {
    /// A file in another language has none.
    pub fn of(path: &str, content: &[u8]) -> Self {
        let mut tests = Self::default();
        let may_have_some = path.ends_with(".rs")
            && content.len() <= SOURCE_BYTES_MAX
            && String::from_utf8_lossy(content).contains(MARK);
        let mut parser = Parser::new();
        if !may_have_some || parser.set_language(&tree_sitter_rust::LANGUAGE.into()).is_err() {
            return tests;
        }
        let Some(tree) = parser.parse(content, None) else { return tests };
        let mut containers = vec![tree.root_node()];
        while let Some(container) = containers.pop() {
            containers.extend(tests.add_items_of(container, content));
        }
        tests.bytes.sort_by_key(|range| range.start);
        tests
    }

    /// Adds the tests among the items of a file, a module or an `impl`. Returns the bodies of the other items.
    fn add_items_of<'a>(&mut self, container: Node<'a>, content: &[u8]) -> Vec<Node<'a>> {
        let mut bodies = Vec::new();
        let mut mark = None;
        for node in container.named_children(&mut container.walk()) {
            let is_mark = || content[node.byte_range()].ends_with(format!("[{MARK}]").as_bytes());
            match node.kind() {
                "inner_attribute_item" if is_mark() => {
                    self.add(container, container);
                    return Vec::new();
                }
                "attribute_item" if is_mark() => mark = mark.or(Some(node)),
                "attribute_item" | "line_comment" | "block_comment" => {}
                _ => match mark.take() {
                    Some(mark) => self.add(mark, node),
                    None => {
                        bodies.extend(node.child_by_field_name("body").filter(|it| it.kind() == "declaration_list"))
                    }
                },
            }
        }
        bodies
    }

    fn add(&mut self, first: Node, last: Node) {
        self.bytes.push(first.start_byte()..last.end_byte());
        self.lines.push(first.start_position().row as u32 + 1..last.end_position().row as u32 + 2);
    }

    pub fn holds_line(&self, line: u32) -> bool {
        self.lines.iter().any(|lines| lines.contains(&line))
    }

    /// Splits the content that this was made of into its code and its tests.
    pub fn split(&self, content: &[u8]) -> (Vec<u8>, Vec<u8>) {
        let mut code = Vec::new();
        let mut tests = Vec::new();
        let mut end = 0;
        for range in &self.bytes {
            let start = range.start.max(end);
            code.extend(&content[end..start]);
            end = range.end.max(start);
            tests.extend(&content[start..end]);
            tests.push(b'\n');
        }
        code.extend(&content[end..]);
        (code, tests)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_items_under_the_attribute_are_tests() {
        let source = "#[cfg(test)]\nmod more;\nfn code() { \"#[cfg(test)]\"; }\nimpl A {\n    #[cfg(test)]\n    fn fake() {}\n}\n\
                      #[cfg(test)]\n#[allow(unused)]\nmod tests {\n    const BRACE: char = '}';\n}\nfn after() {}\n";
        let tests = InlineTests::of("a.rs", source.as_bytes());
        let lines: Vec<_> = (1..=13).filter(|line| tests.holds_line(*line)).collect();
        assert_eq!(lines, [1, 2, 5, 6, 8, 9, 10, 11, 12]);
        let (code, tests) = tests.split(source.as_bytes());
        let has = |text: &[u8], word: &str| String::from_utf8_lossy(text).contains(word);
        assert!(has(&code, "fn code") && has(&code, "fn after") && !has(&code, "BRACE"));
        assert!(has(&tests, "mod more") && has(&tests, "BRACE") && !has(&tests, "fn after"));
        assert!(!InlineTests::of("a.py", source.as_bytes()).holds_line(1));
    }
}
