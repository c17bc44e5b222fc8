//! Reads the lines that the probe writes for Minitest, test-unit and RSpec.

use std::sync::LazyLock;

use regex::Regex;

use crate::paths::clean_path;
use crate::runners::{Outcome, Report, Test};
use crate::test_syntax::TestFinder;

pub(super) fn read(text: &str, root: &str) -> Report {
    Report {
        tests: text.lines().filter_map(|line| test_of(line, root)).collect(),
        is_finished: text.lines().last() == Some("end"),
    }
}

fn test_of(line: &str, root: &str) -> Option<Test> {
    let fields: Vec<_> = line.split('\t').collect();
    let [outcome, path, group, title, source] = fields[..] else {
        return None;
    };
    let file = path.strip_prefix(root).and_then(clean_path);
    let test = match outcome {
        "unloaded" => Test::failure_to_build(file.as_deref().unwrap_or(path)),
        "passed" => named_test(group, title, source, Outcome::Passed),
        "failed" => named_test(group, title, source, Outcome::Failed),
        _ => named_test(group, title, source, Outcome::Skipped),
    };
    Some(Test { file, ..test })
}

/// `source` is the line that declares the test. It stands in for the title of a test that has none.
fn named_test(group: &str, title: &str, source: &str, outcome: Outcome) -> Test {
    // Minitest numbers the tests of a `describe`, so a new test would rename those after it. A title that inspects an
    // object holds an address, which differs in every run.
    static UNSTABLE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new("^test_[0-9]{4}_|:0x[0-9a-f]{8,}").expect("a fixed pattern"));
    let title = if title.is_empty() { source.trim() } else { title };
    let title = UNSTABLE.replace_all(title, "");
    let name = match group {
        "" => title.to_string(),
        _ => format!("{}: {title}", UNSTABLE.replace_all(group, "")),
    };
    let declared_as = TestFinder::default().test_in(source).unwrap_or(&title);
    Test::new(name, declared_as, outcome)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_test_has_the_same_name_in_every_run_and_is_declared_as_its_source_spells_it() {
        for (title, source, name, declared_as) in [
            ("test_0007_adds two", "it 'adds two' do", "A: adds two", "adds two"),
            ("test_adds_two", "test \"adds two\" do", "A: test_adds_two", "adds two"),
            ("takes #<B:0x000055d0c0a8>", "", "A: takes #<B>", "takes #<B>"),
            ("", "  it { should be }", "A: it { should be }", "it { should be }"),
        ] {
            let test = test_of(&format!("passed\t/tree/a.rb\tA\t{title}\t{source}"), "/tree/").unwrap();
            assert_eq!([test.name, test.declared_as], [name, declared_as]);
            assert_eq!(test.file.as_deref(), Some("a.rb"));
        }
    }
}
