//! The regular expressions that an ecosystem supplies.
//!
//! The lists of all ecosystems are joined, and applied to every file and every output. A suite may run any tools, and
//! languages borrow each other's conventions.

use regex::Regex;

use crate::Kind;
use crate::languages::unsupported_patterns;

type List = &'static [&'static str];

/// Each list holds regular expressions for one line, unless its comment says otherwise.
#[derive(Default)]
pub struct Patterns {
    /// A line that begins a test. A group captures the test's name.
    pub test_declarations: List,
    /// An attribute that makes a test of the function below it.
    pub test_attributes: List,
    /// Any attribute, which may stand between a test attribute and its function.
    pub attributes: List,
    /// The line that begins the function below a test attribute. A group captures the function's name.
    pub attributed_functions: List,
    /// A line that names no test, and yet proves that its file has one.
    pub test_markers: List,
    /// A line that turns a test off, or lets it fail.
    pub skips: List,
    /// A line that turns all other tests off.
    pub focuses: List,
    pub assertions: List,

    /// A line of a lock file. The groups `name` and `version` capture a package's name, the version of the package that
    /// was named last, or both. The first pattern that matches counts.
    pub lock_lines: List,

    /// A command that runs tests or a linter, as opposed to a command that runs the project's own program.
    pub checkers: List,
    /// A command whose subcommands, such as `test` and `lint`, are checkers.
    pub task_commands: List,

    /// The beginning of an error that shows that the tests did not load.
    pub load_errors: List,
    /// Words anywhere in a line that show that the tests did not load.
    pub load_failures: List,
    /// The beginning of an error that shows that a program did not even start.
    pub start_errors: List,
    /// An error that says that a module is not installed. A group captures the module's name.
    pub missing_modules: List,
    /// Words that mark the line with the cause of a failure, besides the usual `error:`.
    pub causes: List,
    /// The beginning of the name that a runner gives to a file that did not load, as if that were a test.
    pub unloaded_test_names: List,
    /// Words that show that a runner stopped before it had met all tests.
    pub early_stops: List,
}

/// Joins one of the lists of every ecosystem, in their order.
pub(crate) fn all(list: fn(&Patterns) -> List) -> Vec<&'static str> {
    let patterns = Kind::all().map(|kind| kind.patterns()).chain([unsupported_patterns()]);
    patterns.flat_map(|patterns| list(&patterns)).copied().collect()
}

/// Returns one pattern that matches whatever any ecosystem's list matches.
pub(crate) fn any_of(list: fn(&Patterns) -> List) -> String {
    format!("(?:{})", all(list).join("|"))
}

pub(crate) fn compile(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the conformance test compiles every pattern")
}

/// The text of the first group that took part in a match.
pub(crate) fn first_group<'a>(found: &regex::Captures<'a>) -> Option<&'a str> {
    found.iter().skip(1).flatten().next().map(|group| group.as_str())
}
