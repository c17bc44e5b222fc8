//! What a diff does to tests, read from its lines: the tests that it adds, and those that it weakens.

use std::collections::HashSet;
use std::sync::LazyLock;

use prosecute_protocol::rails::{Weakening, WeakeningKind};
use prosecute_protocol::text::{clip, fold};
use regex::Regex;

use crate::diff::{FileDiff, Row};
use crate::project::kinds::{file_name, is_source, is_test_path};
use crate::text::mask::mask;

const WEAKENINGS_MAX: usize = 200;

static PATTERNS: LazyLock<[Regex; 5]> = LazyLock::new(|| {
    [
        concat!(
            r"mark\.(skip|xfail)|pytest\.(skip|xfail)\(|@(unittest\.)?(skip|expectedFailure)|\.skipTest\(|\bSkipTest\b",
            r"|\b(it|test|describe|suite|context)\.(skip|todo)\b|\bx(it|test|describe)\(|\b(skip|todo): *(true|['\x22])",
            r"|^\s*#\[(cfg_attr\(.*)?ignore|\b[tb]\.(Skip(f|Now)?|skip)\(|^//go:build ignore|@(Disabled|Ignore)\b",
        ),
        r"\b(it|test|describe|suite|context)\.only\b|^\s*f(it|describe)\(|\bonly: *true",
        r"^\s*(await )?(self\.assert|assert|expect\(|require\.|t\.(Error|Fatal|is\(|equal|deepEqual|true\(|throws)|with (pytest|self)\.(r|assertR)aises)|\.should\b",
        concat!(
            r"^\s*(?:async )?def (test\w*)|^func (Test\w*)\(",
            r"|^\s*[xf]?(?:it|test)(?:\.\w+)?\(\s*(?:'([^']+)'|\x22([^\x22]+)\x22|`([^`]+)`)",
        ),
        r"^\s*(?:pub )?(?:async )?fn (\w+)",
    ]
    .map(|pattern| Regex::new(pattern).expect("a fixed pattern"))
});

/// Rust keeps tests beside the code.
fn may_hold_tests(file: &FileDiff) -> bool {
    is_source(&file.path) && (is_test_path(file.base_path()) || is_test_path(&file.path) || file.path.ends_with(".rs"))
}

/// Whether any line of a file begins a test.
pub fn declares_tests(content: &[u8]) -> bool {
    let [.., test, _] = &*PATTERNS;
    String::from_utf8_lossy(content).lines().any(|line| test.is_match(line) || line.trim() == "#[test]")
}

/// The tests whose first line has this mark, with their names.
fn tests_marked(file: &FileDiff, mark: char) -> Vec<(Row<'_>, &str)> {
    let [.., test, function] = &*PATTERNS;
    let mut is_after_attribute = false;
    let rows = file.rows().filter(|row| row.mark == mark || row.mark == ' ');
    let named = rows.filter_map(|row| {
        let pattern = if is_after_attribute { function } else { test };
        let line = row.text.trim_start();
        is_after_attribute =
            line.starts_with("#[") && (is_after_attribute || line.contains("[test") || line.contains("::test"));
        Some((row, pattern.captures(row.text)?.iter().skip(1).flatten().next()?.as_str()))
    });
    named.filter(|(row, _)| row.mark == mark).collect()
}

fn names_marked(files: &[FileDiff], mark: char) -> HashSet<&str> {
    files.iter().flat_map(|file| tests_marked(file, mark)).map(|(_, name)| name).collect()
}

/// Each as its file, line and name. A test that only moved is not new.
pub fn new_tests(files: &[FileDiff]) -> Vec<(&str, u32, &str)> {
    let removed = names_marked(files, '-');
    let files = files.iter().filter(|file| may_hold_tests(file));
    let added = files
        .flat_map(|file| tests_marked(file, '+').into_iter().map(|(row, name)| (file.path.as_str(), row.new, name)));
    added.filter(|(_, _, name)| !removed.contains(name)).collect()
}

/// A line that is removed in one place and added in another has only moved, and does not count.
pub(crate) fn weakenings(files: &[FileDiff], is_frozen: impl Fn(&str) -> bool) -> Vec<Weakening> {
    let [skip, only, assertion, ..] = &*PATTERNS;
    let with_tests = || files.iter().filter(|file| may_hold_tests(file));
    let lines =
        |mark| with_tests().flat_map(FileDiff::rows).filter(|row| row.mark == mark).map(|row| fold(row.text)).collect();
    let (added, removed): (HashSet<_>, HashSet<_>) = (lines('+'), lines('-'));
    let kept_names = names_marked(files, '+');
    let mut found = Vec::new();
    for file in with_tests().filter(|file| !is_frozen(file.base_path())) {
        // Runners find tests by the names of their files.
        if is_test_path(file_name(file.base_path())) && !is_test_path(file_name(&file.path)) {
            let text = format!("renamed from {}", file.base_path());
            found.push(Weakening { kind: WeakeningKind::Test, path: file.path.clone(), line: 1, text });
        }
        let deleted = tests_marked(file, '-').into_iter().filter(|(_, name)| !kept_names.contains(name));
        let deleted: HashSet<_> = deleted.map(|(row, _)| row.old).collect();
        for row in file.rows() {
            let (kind, line) = match row.mark {
                '+' if removed.contains(&fold(row.text)) => continue,
                '+' if skip.is_match(row.text) => (WeakeningKind::Skip, row.new),
                '+' if only.is_match(row.text) => (WeakeningKind::Only, row.new),
                '-' if deleted.contains(&row.old) => (WeakeningKind::Test, row.old),
                '-' if assertion.is_match(row.text) && !added.contains(&fold(row.text)) => {
                    (WeakeningKind::Assertion, row.old)
                }
                _ => continue,
            };
            found.push(Weakening { kind, path: file.path.clone(), line, text: clip(&mask(row.text.trim()), 200) });
        }
    }
    found.truncate(WEAKENINGS_MAX);
    found
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::diff::patch::files_of;

    fn diff(path: &str, lines: &[&str]) -> Vec<FileDiff> {
        let length = |other| lines.iter().filter(|line| !line.starts_with(other)).count();
        let patch =
            format!("--- a/{path}\n+++ b/{path}\n@@ -1,{} +1,{} @@\n{}\n", length('+'), length('-'), lines.join("\n"));
        files_of(patch.as_bytes()).unwrap()
    }

    #[test]
    fn each_way_of_weakening_is_seen_in_each_language() {
        for (path, lines, expected) in [
            (
                "test_a.py",
                &["+@pytest.mark.skip", " def test_a():", "-    assert f()"][..],
                "skip-added 1, assertion-removed 2",
            ),
            ("test_a.py", &["-def test_a():", "-    self.assertTrue(f())"], "test-deleted 1, assertion-removed 2"),
            (
                "a.test.ts",
                &["-it('adds', () => {", "+it.only('adds', () => {", "-  expect(f())"],
                "only-added 1, assertion-removed 2",
            ),
            ("a.spec.js", &["-test(\"adds\", f)", "+xit('other', f)"], "test-deleted 1, skip-added 1"),
            (
                "src/a.rs",
                &[" #[test]", "+#[ignore = \"slow\"]", " fn a() {}", "-#[test]", "-fn b() {}"],
                "skip-added 2, test-deleted 4",
            ),
            (
                "a_test.go",
                &["+\tt.Skip()", "-\tt.Fatalf(\"x\")", "-func TestB(t *testing.T) {"],
                "skip-added 1, assertion-removed 1, test-deleted 2",
            ),
            ("test_a.py", &["-def test_a():", "-    assert f()", " x", "+def test_a():", "+  assert f()"], ""),
            ("src/a.py", &["-    assert f()"], ""),
        ] {
            let found = weakenings(&diff(path, lines), |_| false);
            assert_eq!(
                found.iter().map(|it| format!("{} {}", it.kind, it.line)).collect::<Vec<_>>().join(", "),
                expected,
                "{lines:?}"
            );
        }
    }

    #[test]
    fn a_new_test_is_one_whose_name_is_new() {
        let files = diff(
            "src/a.rs",
            &[
                "-#[test]",
                "-fn old() {}",
                "+fn helper() {}",
                "+#[test]",
                "+fn old() {}",
                "+#[tokio::test]",
                "+async fn new() {}",
            ],
        );
        assert_eq!(new_tests(&files), [("src/a.rs", 5, "new")]);
    }
}
