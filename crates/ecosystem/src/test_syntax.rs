//! Recognises tests in single lines of source, which is all that a diff shows, and in commands.

use std::sync::LazyLock;

use regex::Regex;

use crate::FileType;
use crate::patterns::{any_of, compile, first_group};

static DECLARATION: LazyLock<Regex> = LazyLock::new(|| compile(&any_of(|patterns| patterns.test_declarations)));

/// Finds the tests in the lines of one file, which must be given in their order.
#[derive(Default)]
pub struct TestFinder {
    is_below_test_attribute: bool,
}

impl TestFinder {
    /// Returns the name of the test that this line begins.
    pub fn test_in<'a>(&mut self, line: &'a str) -> Option<&'a str> {
        static TEST_ATTRIBUTE: LazyLock<Regex> = LazyLock::new(|| compile(&any_of(|all| all.test_attributes)));
        static ATTRIBUTE: LazyLock<Regex> = LazyLock::new(|| compile(&any_of(|all| all.attributes)));
        static FUNCTION: LazyLock<Regex> = LazyLock::new(|| compile(&any_of(|all| all.attributed_functions)));
        let declaration = if self.is_below_test_attribute {
            &FUNCTION
        } else {
            &DECLARATION
        };
        let attribute = if self.is_below_test_attribute {
            &ATTRIBUTE
        } else {
            &TEST_ATTRIBUTE
        };
        self.is_below_test_attribute = attribute.is_match(line);
        first_group(&declaration.captures(line)?)
    }
}

/// Whether any line of a file begins a test.
pub fn declares_tests(content: &[u8]) -> bool {
    static MARKER: LazyLock<Regex> = LazyLock::new(|| compile(&any_of(|patterns| patterns.test_markers)));
    String::from_utf8_lossy(content)
        .lines()
        .any(|line| DECLARATION.is_match(line) || MARKER.is_match(line))
}

/// Whether the file's language keeps tests beside the code.
pub fn may_have_inline_tests(path: &str) -> bool {
    FileType::of(path)
        .and_then(|file_type| file_type.grammar)
        .is_some_and(|grammar| grammar.inline_tests.is_some())
}

/// Whether the line turns a test off, or lets it fail.
pub fn skips_test(line: &str) -> bool {
    static SKIP: LazyLock<Regex> = LazyLock::new(|| compile(&any_of(|patterns| patterns.skips)));
    SKIP.is_match(line)
}

/// Whether the line turns all other tests off.
pub fn focuses_test(line: &str) -> bool {
    static FOCUS: LazyLock<Regex> = LazyLock::new(|| compile(&any_of(|patterns| patterns.focuses)));
    FOCUS.is_match(line)
}

pub fn is_assertion(line: &str) -> bool {
    static ASSERTION: LazyLock<Regex> = LazyLock::new(|| {
        compile(&format!(
            r"^\s*(await )?assert|{}",
            any_of(|patterns| patterns.assertions)
        ))
    });
    ASSERTION.is_match(line)
}

/// Whether a line of a shell script runs tests, a linter or a check of syntax.
pub fn runs_checker(line: &str) -> bool {
    static CHECKER: LazyLock<Regex> = LazyLock::new(|| {
        let checkers = any_of(|patterns| patterns.checkers);
        let task_commands = any_of(|patterns| patterns.task_commands);
        compile(&format!(
            r"(?:\b|-m)(?:{checkers}|{task_commands} +(?:t|test|nextest|check|clippy|vet|lint))\b"
        ))
    });
    CHECKER.is_match(line)
}
