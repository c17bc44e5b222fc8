//! Works out the commands of a project that CMake, Meson or make builds. Each build goes on after an error, so that a
//! broken target leaves no other target stale.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use prosecute_protocol::text::shell_word;
use regex::Regex;

use super::roots::{Tool, tool_of};
use super::{CMAKE_FILE, MESON_FILE};
use crate::paths::{directory_of, file_name, is_within, join};
use crate::patterns::compile;
use crate::{Commands, ProjectFiles};

/// The number of compilers that run at once. One for each core could use up the sandbox's memory on a large machine.
const JOBS: u32 = 4;
/// At most this many files are searched for a sign that the project has tests.
const FILES_READ_MAX: usize = 200;

/// Configures the project in a temporary directory, and fails if the tool says that a library is not installed.
pub(super) const DEPENDENCY_CHECK: &str = r#"! { cmake -B "$TMPDIR/cmake"; meson setup "$TMPDIR/meson"; } 2>&1 |
    grep -E 'ERROR: (Dependency|C.* library) .* not found|^  (Could NOT find|Could not find a package|By not providing)'"#;

/// Many Makefiles do not say which objects depend on a header. So everything is built again if a header is newer than
/// the last build.
const MAKE_ALL_AFTER_HEADER_EDIT: &str =
    r"make -k $(find . -name '*.h*' -newer .built -exec echo -B \; 2>/dev/null) && touch .built";

pub(super) fn of(project: &ProjectFiles) -> Commands {
    match tool_of(project) {
        Some(Tool::CMake) => cmake(project),
        Some(Tool::Meson) => meson(project),
        Some(Tool::Make { makefile }) => make(&makefile),
        None => Commands::default(),
    }
}

fn build_directory(project: &ProjectFiles) -> &'static str {
    let is_taken = project.paths().any(|path| is_within(path, "build"));
    if is_taken { "_build" } else { "build" }
}

/// Returns the path of the outermost build file whose text matches.
fn find_file<'a>(project: &'a ProjectFiles, is_build_file: fn(&str) -> bool, pattern: &Regex) -> Option<&'a str> {
    let mut paths: Vec<_> = project.paths().filter(|path| is_build_file(file_name(path))).collect();
    paths.sort_by_key(|path| path.matches('/').count());
    paths.truncate(FILES_READ_MAX);
    paths.into_iter().find(|path| pattern.is_match(&project.read(path)))
}

/// Returns the arguments that turn on the options which decide whether tests are built. The first group of `option`
/// captures the name of an option that is off by default.
fn test_switches(text: &str, option: &Regex, on: &str) -> String {
    static BUILDS_TESTS: LazyLock<Regex> = LazyLock::new(|| {
        compile(r"(?i)^(?:[a-z0-9]+[_-])?(?:(?:build|enable|with)[_-]?)?(?:unit[_-]?)?test(?:s|ing)?$")
    });
    let names = option.captures_iter(text).filter_map(|found| found.get(1));
    let names: BTreeSet<_> = names
        .map(|name| name.as_str())
        .filter(|name| BUILDS_TESTS.is_match(name))
        .collect();
    names.iter().map(|name| format!(" -D{name}={on}")).collect()
}

fn cmake(project: &ProjectFiles) -> Commands {
    static OPTION: LazyLock<Regex> =
        LazyLock::new(|| compile(r#"(?mi)^\s*option\s*\(\s*(\w+)\s+"[^"]*"\s*(?:OFF|FALSE|NO|0)?\s*\)"#));
    static ENABLES_TESTS: LazyLock<Regex> =
        LazyLock::new(|| compile(r"(?mi)^\s*(?:enable_testing\s*\(|include\s*\(\s*CTest\s*\))"));
    let build = build_directory(project);
    let switches = test_switches(&project.read(CMAKE_FILE), &OPTION, "ON");
    // With relative run paths, the programs in a copy of the tree load that copy's libraries.
    let configure = format!("cmake -B {build} -DCMAKE_BUILD_RPATH_USE_ORIGIN=ON{switches}");
    let is_build_file = |name: &str| name == CMAKE_FILE || name.ends_with(".cmake");
    // ctest finds only the tests below the directory that enables them. A module acts where it is included.
    let ctest = find_file(project, is_build_file, &ENABLES_TESTS).map(|path| {
        let directory = match directory_of(path) {
            below if !below.is_empty() && path.ends_with(CMAKE_FILE) => shell_word(&join(build, below)),
            _ => build.to_owned(),
        };
        format!("ctest --test-dir {directory} --output-on-failure")
    });
    Commands {
        setup: None,
        build: Some(format!("{configure} && MAKEFLAGS=-k cmake --build {build} -j {JOBS}")),
        tests: ctest.as_ref().map(|ctest| format!("cmake --build {build} && {ctest}")),
        one_test: ctest.map(|ctest| format!("{ctest} --no-tests=error -R {{name}}")),
    }
}

fn meson(project: &ProjectFiles) -> Commands {
    static OPTION: LazyLock<Regex> =
        LazyLock::new(|| compile(r"(?m)^\s*option\s*\(\s*'([\w-]+)'[^)]*\bvalue\s*:\s*false"));
    static DECLARES_TEST: LazyLock<Regex> = LazyLock::new(|| compile(r"(?m)^\s*test\s*\("));
    let build = build_directory(project);
    let options = project.read("meson.options") + &project.read("meson_options.txt");
    let configure = format!("meson setup {build}{}", test_switches(&options, &OPTION, "true"));
    let has_downloads = project
        .paths()
        .any(|path| directory_of(path) == "subprojects" && path.ends_with(".wrap"));
    let has_tests = find_file(project, |name| name == MESON_FILE, &DECLARES_TEST).is_some();
    Commands {
        setup: has_downloads.then(|| "meson subprojects download".to_owned()),
        // Meson stores the paths of its tests in binary files, so a copy of the tree must be configured again. Older
        // versions refuse to do that the first time.
        build: Some(format!(
            "{configure} --reconfigure || {configure} && ninja -C {build} -k 0 -j {JOBS} all meson-test-prereq"
        )),
        tests: has_tests.then(|| format!("meson test -C {build} --print-errorlogs")),
        // Meson knows only whole programs, and not the tests that their sources declare.
        one_test: None,
    }
}

fn make(makefile: &str) -> Commands {
    static RULE: LazyLock<Regex> = LazyLock::new(|| compile(r"(?m)^([^\s.#:=%][^#:=\n]*)::?([^:=\n][^=\n]*)?$"));
    static LISTS_HEADERS: LazyLock<Regex> = LazyLock::new(|| compile(r"[\s=]-MM?D\b"));
    let is_test = |target: &str| matches!(target, "test" | "check");
    let rules: Vec<_> = RULE.captures_iter(makefile).collect();
    let targets: BTreeSet<_> = rules.iter().flat_map(|rule| rule[1].split_whitespace()).collect();
    let test_target = ["test", "check", "tests"]
        .into_iter()
        .find(|name| targets.contains(name));
    // If plain `make` runs the tests, the project gets no build, since a failed test would look like a broken build.
    let runs_tests = rules
        .first()
        .is_some_and(|rule| rule[0].split([' ', '\t', ':']).any(is_test));
    let build = if LISTS_HEADERS.is_match(makefile) {
        "make -k"
    } else {
        MAKE_ALL_AFTER_HEADER_EDIT
    };
    Commands {
        build: (!runs_tests).then(|| build.to_owned()),
        tests: test_target.map(|target| format!("make {target}")),
        ..Commands::default()
    }
}

#[cfg(test)]
mod tests {
    use super::super::C;
    use super::*;
    use crate::conformance::detect_in;

    #[test]
    fn the_options_that_build_tests_are_turned_on_and_no_others() {
        let lists = "project(a)\noption(A_BUILD_TESTS \"Tests\" OFF)\noption(A_FUZZ_TESTS \"Fuzz\" OFF)\n\
                     option(A_TEST \"On already\" ON)\noption(A_DOCS \"Docs\")";
        let build = detect_in(&C, "", &[(CMAKE_FILE, lists)]).build.unwrap();
        assert!(build.contains("ORIGIN=ON -DA_BUILD_TESTS=ON &&"), "{build}");
        let options = "option('tests', type: 'boolean',\n value: false)\noption('docs', type: 'boolean', value: false)";
        let files = [(MESON_FILE, "project('a')"), ("meson.options", options)];
        let build = detect_in(&C, "", &files).build.unwrap();
        assert!(
            build.starts_with("meson setup build -Dtests=true --reconfigure"),
            "{build}"
        );
    }

    #[test]
    fn tests_are_run_only_where_the_project_has_them() {
        for (files, expected) in [
            (&[(CMAKE_FILE, "project(a)\n# enable_testing()")][..], None),
            (
                &[
                    (CMAKE_FILE, "project(a)"),
                    ("cmake/tests.cmake", "include(CTest)"),
                    ("build/notes", ""),
                ],
                Some("cmake --build _build && ctest --test-dir _build --output-on-failure"),
            ),
            (
                &[(CMAKE_FILE, "project(a)"), ("t/CMakeLists.txt", "enable_testing()")],
                Some("cmake --build build && ctest --test-dir 'build/t' --output-on-failure"),
            ),
            (&[(MESON_FILE, "project('a')")], None),
            (
                &[(MESON_FILE, "project('a')"), ("t/meson.build", "test('a', a)")],
                Some("meson test -C build --print-errorlogs"),
            ),
            (&[("Makefile", "test := 1\na: a.o\n\techo test: no")], None),
            (&[("Makefile", "a: a.o\nlint check: a")], Some("make check")),
        ] {
            assert_eq!(detect_in(&C, "", files).tests.as_deref(), expected, "{files:?}");
        }
    }

    #[test]
    fn make_builds_without_testing_and_never_misses_a_header() {
        for (makefile, expected) in [
            ("CFLAGS = -MMD\na: a.o\ntest: a", Some("make -k")),
            (
                "CC := cc\n.PHONY: test\na: a.o\ntest: a",
                Some(MAKE_ALL_AFTER_HEADER_EDIT),
            ),
            ("test: a.o", None),
            ("all: a.o test\ntest:", None),
        ] {
            assert_eq!(make(makefile).build.as_deref(), expected, "{makefile}");
        }
    }
}
