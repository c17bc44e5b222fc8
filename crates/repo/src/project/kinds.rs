//! What a path says about a file.

const TEST_DIRECTORIES: [&str; 7] = ["test", "tests", "__tests__", "spec", "testdata", "__snapshots__", "e2e"];
const TEST_SUFFIXES: [&str; 7] = ["_test", "_tests", "_spec", ".test", ".spec", "Test", "Tests"];
/// How their names begin.
const RUNNER_FILES: [&str; 9] = [
    "conftest.py",
    "pytest.ini",
    ".pytest.ini",
    "pytest.toml",
    "tox.ini",
    "jest.config.",
    "vitest.config.",
    "vitest.workspace.",
    ".mocharc",
];
const PROSE_EXTENSIONS: [&str; 5] = ["md", "markdown", "rst", "txt", "adoc"];
const SOURCE_EXTENSIONS: &str = "bash bat c cc cjs cmd cpp cs css cts go h hpp html java js json jsx kt lua mjs mts php pl \
                                 ps1 psm1 py rb rs scala sh sql swift tf toml ts tsx vb vbs vue xml yaml yml";

pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

pub(crate) fn directories(path: &str) -> impl Iterator<Item = &str> {
    path.rsplit('/').skip(1)
}

/// Whether `path` is `directory` or lies under it. The top of the tree is the empty path.
pub fn is_within(path: &str, directory: &str) -> bool {
    directory.is_empty() || path.strip_prefix(directory).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

fn stem_and_extension(path: &str) -> (&str, &str) {
    file_name(path).rsplit_once('.').unwrap_or((file_name(path), ""))
}

pub fn is_source(path: &str) -> bool {
    SOURCE_EXTENSIONS.split_whitespace().any(|extension| extension.eq_ignore_ascii_case(stem_and_extension(path).1))
}

pub(crate) fn is_prose(path: &str) -> bool {
    PROSE_EXTENSIONS.contains(&stem_and_extension(path).1)
}

pub fn is_test_path(path: &str) -> bool {
    let (stem, _) = stem_and_extension(path);
    without_test_affix(stem) != stem || matches!(stem, "test" | "tests" | "conftest") || is_in_test_directory(path)
}

pub fn is_in_test_directory(path: &str) -> bool {
    directories(path).any(|directory| TEST_DIRECTORIES.contains(&directory))
}

/// Whether a file of this name tells a test runner what to run or how, and serves nothing else.
pub fn configures_runner(path: &str) -> bool {
    RUNNER_FILES.iter().any(|name| file_name(path).starts_with(name))
}

fn without_test_affix(stem: &str) -> &str {
    stem.strip_prefix("test_").or_else(|| TEST_SUFFIXES.iter().find_map(|end| stem.strip_suffix(end))).unwrap_or(stem)
}

/// Equal for a source file, its header and its tests.
pub(crate) fn topic(path: &str) -> String {
    match without_test_affix(stem_and_extension(path).0) {
        "mod" | "lib" | "main" | "index" | "__init__" | "tests" | "test" => {
            directories(path).next().unwrap_or_default()
        }
        stem => stem,
    }
    .to_lowercase()
}
