//! Reads the results of PHPUnit and Pest.

use std::sync::LazyLock;

use regex::Regex;

use crate::junit;
use crate::paths::clean_path;
use crate::runners::{Report, Test};

/// Reads the report of `--log-junit`.
pub(super) fn phpunit(text: &str, root: &str) -> Report {
    // PHPUnit 9 reports a risky test, such as one with no assertion, as an error, although the run passes.
    static RISK: LazyLock<Regex> = LazyLock::new(|| {
        let kinds = "RiskyTestError|OutputError|UnintentionallyCoveredCodeError";
        Regex::new(&format!(
            r#"<error type="PHPUnit\\Framework\\(?:{kinds})">[^<]*</error>"#
        ))
        .expect("a fixed pattern")
    });
    let mut report = junit::read(&RISK.replace_all(text, ""), root);
    for test in &mut report.tests {
        // Pest adds a test's title to the name of its file, or names the code that it has generated for the file.
        test.file
            .take_if(|file| !file.ends_with(".php") && !file.ends_with(".phpt"));
        // The title of a test of Pest's is a sentence, and `it` adds its own name to the sentence.
        let title = test
            .name
            .split_once(": ")
            .map_or(test.name.as_str(), |(_, title)| title);
        let title = title.split(" with data set ").next().unwrap_or(title);
        test.declared_as = title.strip_prefix("it ").unwrap_or(title).to_owned();
    }
    report
}

/// Reads the list of the files that the probe has set aside, because each ended the runner with a fatal error.
pub(super) fn unloaded_files(text: &str, root: &str) -> Report {
    let failure = |path: &str| {
        let file = path.strip_prefix(root).and_then(clean_path);
        let test = Test::failure_to_build(file.as_deref().unwrap_or(path));
        Test { file, ..test }
    };
    Report {
        tests: text.lines().map(failure).collect(),
        is_finished: !text.is_empty(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::runners::Outcome;

    fn only_test(case: &str) -> Test {
        phpunit(&format!("<testsuites>{case}</testsuites>"), "/tree/")
            .tests
            .remove(0)
    }

    #[test]
    fn a_risky_test_has_not_failed() {
        for (error, expected) in [
            (r"PHPUnit\Framework\RiskyTestError", Outcome::Passed),
            ("TypeError", Outcome::Failed),
        ] {
            let case = format!(r#"<testcase name="testA"><error type="{error}">A::testA</error></testcase>"#);
            assert_eq!(only_test(&case).outcome, expected);
        }
    }

    #[test]
    fn a_test_is_declared_as_its_source_spells_it() {
        for (title, path, declared_as, file) in [
            (
                "testAdds with data set #1",
                "/tree/ATest.php",
                "testAdds",
                Some("ATest.php"),
            ),
            ("it adds two", "/tree/ATest.php::it adds two", "adds two", None),
        ] {
            let test = only_test(&format!(r#"<testcase name="{title}" classname="A" file="{path}"/>"#));
            assert_eq!((test.declared_as.as_str(), test.file.as_deref()), (declared_as, file));
        }
    }
}
