//! C and C++, with CMake, Meson and make.

mod commands;
mod results;
mod roots;

use crate::names::Names;
use crate::output::{LineCount, number};
use crate::paths::file_name;
use crate::patterns::Patterns;
use crate::runners::{Probe, Report, RunnerHooks};
use crate::toolchain::Variables;
use crate::{Commands, Ecosystem, ProjectFiles};

const CMAKE_FILE: &str = "CMakeLists.txt";
const MESON_FILE: &str = "meson.build";
/// These are in the order in which make looks for them.
const MAKEFILES: [&str; 3] = ["GNUmakefile", "makefile", "Makefile"];

pub(crate) struct C;

impl Ecosystem for C {
    fn name(&self) -> &'static str {
        "c"
    }

    fn program(&self) -> &'static str {
        "cc"
    }

    fn names(&self) -> Names {
        Names {
            // A Makefile is not listed, since an edit of one would then count as a change of any project's
            // dependencies.
            manifests: &[CMAKE_FILE, MESON_FILE],
            // Meson keeps the archives of its subprojects here, and unpacks them without the network.
            dependency_directories: &["packagecache"],
            build_outputs: &["build", "_build", "builddir"],
            ..Names::default()
        }
    }

    fn detect(&self, project: &ProjectFiles) -> Commands {
        commands::of(project)
    }

    fn marks_project(&self, path: &str) -> bool {
        let name = file_name(path);
        name == CMAKE_FILE || name == MESON_FILE || MAKEFILES.contains(&name)
    }

    fn is_project(&self, project: &ProjectFiles) -> bool {
        roots::is_project(project)
    }

    fn includes(&self, _outer: &ProjectFiles, _inner: &ProjectFiles) -> bool {
        true
    }

    fn extends_other_languages(&self) -> bool {
        true
    }

    fn variables(&self) -> Variables {
        Variables {
            locations: &["CMAKE_PREFIX_PATH"],
            ..Variables::default()
        }
    }

    fn dependency_check(&self) -> Option<&'static str> {
        Some(commands::DEPENDENCY_CHECK)
    }

    fn build_prelude(&self) -> String {
        include_str!("../../../../probes/c/moved.sh").to_owned()
    }

    fn patterns(&self) -> Patterns {
        Patterns {
            test_declarations: &[
                r"^\s*TEST(?:_F|_P)?\(\s*\w+\s*,\s*(\w+)\s*\)",
                r#"^\s*TEST_CASE\(\s*"([^"]+)""#,
                r"^(?:static )?void (test_\w+)\(void\)\s*(?:\{|$)",
            ],
            skips: &[
                r"\b(?:GTEST_SKIP|TEST_IGNORE|TEST_IGNORE_MESSAGE)\(",
                r"^\s*TEST(?:_F|_P)?\(.*\bDISABLED_",
                r"\bPROPERTIES\b.*\b(?:DISABLED|WILL_FAIL) +(?i:true|on|1)\b",
                r"\bshould_fail *: *true",
            ],
            assertions: &[r"^\s*(?:(?:TEST_)?ASSERT|EXPECT|REQUIRE|CHECK)(?:_[A-Z0-9_]+)?\("],
            checkers: &["ctest"],
            task_commands: &["make", "meson"],
            load_failures: &[
                r"fatal error: \S+: No such file or directory",
                "undefined reference to `",
                "error while loading shared libraries: ",
            ],
            ..Patterns::default()
        }
    }

    fn runner_hooks(&self) -> RunnerHooks {
        RunnerHooks {
            wrappers: &[
                Probe {
                    name: "ctest",
                    text: include_str!("../../../../probes/c/ctest.sh"),
                },
                Probe {
                    name: "meson",
                    text: include_str!("../../../../probes/c/meson.sh"),
                },
            ],
            ..RunnerHooks::default()
        }
    }

    fn read_results(&self, format: &str, text: &str, root: &str) -> Option<Report> {
        match format {
            "ctest" => Some(results::ctest(text, root)),
            "meson" => Some(results::meson(text)),
            _ => None,
        }
    }

    /// Reads the summary of ctest, which `make test` starts by its path and so without the probe.
    fn count_tests(&self, _line: &str, words: &[&str]) -> Option<LineCount> {
        let [_, "tests", "passed", _, "tests", "failed", "out", "of", all] = words else {
            return None;
        };
        Some(LineCount {
            ran: number(all).into(),
            excused: 0,
        })
    }

    #[cfg(test)]
    fn sample(&self) -> crate::conformance::EcosystemSample {
        crate::conformance::EcosystemSample {
            files: &[
                (CMAKE_FILE, "project(a)\nenable_testing()"),
                ("tests/a.cc", "TEST(Sums, Adds) {\n}"),
            ],
            source_file: "a.c",
            test_command: "cmake --build build && ctest --test-dir build --output-on-failure",
            test_file: "tests/a.cc",
            test_name: "Adds",
            skip: "  GTEST_SKIP();",
            lock_entry: "",
            summary_of_two_tests: "50% tests passed, 1 tests failed out of 2",
            load_failure: "a.c:1:10: fatal error: b.h: No such file or directory",
            results: results::SAMPLES,
        }
    }
}
