//! Reads reports in JUnit's XML format, which the test runners of many languages can write.

use roxmltree::{Document, Node};

use crate::paths::clean_path;
use crate::runners::{Outcome, Report, Test};

/// Reads a report. A runner writes its report as it ends, so a text that does not parse means that the run was cut off.
pub(crate) fn read(text: &str, root: &str) -> Report {
    read_with(text, root, outcome_of)
}

/// As [`read`], for a runner that marks outcomes in its own way.
pub(crate) fn read_with(text: &str, root: &str, outcome_of: fn(Node) -> Outcome) -> Report {
    let Ok(document) = Document::parse(text.trim_start()) else {
        return Report::default();
    };
    let cases = document.descendants().filter(|node| node.has_tag_name("testcase"));
    Report {
        tests: cases.map(|case| test_of(case, root, outcome_of(case))).collect(),
        is_finished: true,
    }
}

fn test_of(case: Node, root: &str, outcome: Outcome) -> Test {
    let class = case.attribute("classname").unwrap_or_default();
    let title = case.attribute("name").unwrap_or_default();
    let file = case
        .attribute("file")
        .and_then(|path| clean_path(path.strip_prefix(root)?));
    Test {
        file,
        ..test_named(class, title, outcome)
    }
}

pub(crate) fn test_named(class: &str, title: &str, outcome: Outcome) -> Test {
    let name = if class.is_empty() || class == title {
        title.to_owned()
    } else {
        format!("{class}: {title}")
    };
    // The parameters of a test follow the name of its function.
    let function = title.split(['(', '[', '{', ' ']).next().unwrap_or(title);
    Test::new(name, function, outcome)
}

fn outcome_of(case: Node) -> Outcome {
    let has_child = |tag| case.children().any(|child| child.has_tag_name(tag));
    if has_child("failure") || has_child("error") {
        Outcome::Failed
    } else if has_child("skipped") {
        Outcome::Skipped
    } else {
        Outcome::Passed
    }
}
