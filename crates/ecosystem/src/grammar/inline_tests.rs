//! Finds the tests that a language keeps inside its source files.

use std::ops::Range;

use bstr::ByteSlice;

use super::Source;
use crate::FileType;

pub(crate) struct InlineTestSyntax {
    /// Every file with inline tests contains this text. Other files are not parsed.
    pub(crate) marker: &'static str,
    /// Returns the range of each piece of test code.
    pub(crate) find: fn(&Source) -> Vec<tree_sitter::Range>,
}

/// Where the tests of one file lie.
#[derive(Debug, Default)]
pub struct InlineTests {
    bytes: Vec<Range<usize>>,
    /// Lines are counted from 1.
    lines: Vec<Range<u32>>,
}

impl InlineTests {
    /// Finds the inline tests of a file. There are none if the file's language keeps tests apart from the code.
    pub fn of(path: &str, content: &[u8]) -> Self {
        let mut ranges = find(path, content).unwrap_or_default();
        ranges.sort_by_key(|range| range.start_byte);
        let lines_of = |range: &tree_sitter::Range| range.start_point.row as u32 + 1..range.end_point.row as u32 + 2;
        Self {
            bytes: ranges.iter().map(|range| range.start_byte..range.end_byte).collect(),
            lines: ranges.iter().map(lines_of).collect(),
        }
    }

    pub fn contains_line(&self, line: u32) -> bool {
        self.lines.iter().any(|lines| lines.contains(&line))
    }

    /// Splits the content in which these tests were found. Returns its code, and then its tests.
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

fn find(path: &str, content: &[u8]) -> Option<Vec<tree_sitter::Range>> {
    let grammar = FileType::of(path)?.grammar?;
    let syntax = grammar
        .inline_tests
        .as_ref()
        .filter(|syntax| content.contains_str(syntax.marker))?;
    Some((syntax.find)(&grammar.parse_at_any_depth(content)?))
}
