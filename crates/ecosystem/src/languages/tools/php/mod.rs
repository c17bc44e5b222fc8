//! PHP, with Composer, PHPUnit and Pest.

mod composer;
mod detect;
mod results;

use prosecute_protocol::text::shell_word;

use self::composer::Composer;
use crate::names::{Names, VendorMarker};
use crate::output::{LineCount, number};
use crate::patterns::Patterns;
use crate::runners::{Probe, Report, RunnerHooks, TaskRunner};
use crate::toolchain::{Query, Variables};
use crate::{Commands, Ecosystem, InstalledPackages, ProjectFiles, ReadFile};

const MANIFEST: &str = "composer.json";
const LOCK_FILE: &str = "composer.lock";
const PHPUNIT_SETTINGS: &[&str] = &["phpunit.xml", "phpunit.xml.dist", "phpunit.dist.xml"];
const WRAPPER: &str = include_str!("../../../../probes/php/php.sh");

pub(crate) struct Php;

impl Ecosystem for Php {
    fn name(&self) -> &'static str {
        "php"
    }

    fn program(&self) -> &'static str {
        "php"
    }

    fn names(&self) -> Names {
        Names {
            manifests: &[MANIFEST],
            manifests_with_ranges: &[MANIFEST],
            lock_files: &[LOCK_FILE],
            // The packages inside an application are tested with that application's dependencies.
            workspace_locks: &[LOCK_FILE],
            // The name `vendor` does not tell Composer's directory from Go's, and a project may choose another name.
            dependency_markers: &["composer/autoload_real.php"],
            vendor_directories: &["vendor"],
            vendor_markers: &[VendorMarker {
                file: "composer/installed.json",
                directory: None,
            }],
            home_caches: &[".composer/cache"],
            secret_prefixes: &["auth.json"],
            // The directories above these hold Composer's file of credentials.
            home_directories: &[".composer/vendor", ".config/composer/vendor"],
            system_settings: &["php.ini", "php.d"],
            generated_files: &[LOCK_FILE],
            test_directories: &["Tests"],
            runner_prefixes: &["phpunit.xml", "phpunit.dist.xml", "Pest.php"],
            ..Names::default()
        }
    }

    fn detect(&self, project: &ProjectFiles) -> Commands {
        detect::commands(project)
    }

    fn toolchain_queries(&self, _read: ReadFile) -> Vec<Query> {
        vec![Query {
            program: "php",
            arguments: &["-n", "-r", "echo PHP_BINARY;"],
            variables: Vec::new(),
        }]
    }

    fn variables(&self) -> Variables {
        Variables {
            always: &[
                // Composer would otherwise switch its plugins off where a script's user is root.
                ("COMPOSER_ALLOW_SUPERUSER", "1"),
                ("COMPOSER_NO_INTERACTION", "1"),
                // The sandbox has its own limit on time.
                ("COMPOSER_PROCESS_TIMEOUT", "0"),
            ],
            offline: &[("COMPOSER_DISABLE_NETWORK", "1")],
            certificates: &["COMPOSER_CAFILE"],
            ..Variables::default()
        }
    }

    fn installed_packages(&self) -> Option<&'static dyn InstalledPackages> {
        Some(&Composer)
    }

    fn patterns(&self) -> Patterns {
        Patterns {
            // Node's pattern finds Pest's `it('adds', …)`.
            test_declarations: &[r"^\s*(?:final )?public function (test\w*) *\("],
            test_attributes: &[r"^\s*#\[(?:[\w\\]+\\)?Test\]", r"^\s*/?\*+ @test(?:\s|$)"],
            attributes: &[r"^\s*\*"],
            attributed_functions: &[r"^\s*(?:final )?public function (\w+)"],
            test_markers: &[r"^\s*#\[Test\]\s*$", r"^\s*/?\*+ @test(?:\s|$)"],
            skips: &[
                r"(?:->|::)markTest(?:Skipped|Incomplete)\(",
                r"^\s*\}\)->(?:skip|todo)\(",
            ],
            focuses: &[r"^\s*\}\)->only\(\)"],
            assertions: &[r"^\s*(?:\$this->|self::|static::)(?:assert|expectException)"],
            checkers: &["phpunit|paratest|phpstan|psalm|phpcs", "bin/pest", "php +-l"],
            task_commands: &["composer", "composer run", "composer run-script", "artisan"],
            load_errors: &[
                "(?:PHP )?Parse error: ",
                "No tests executed!",
                "An error occurred inside PHPUnit",
            ],
            load_failures: &[
                r#"Error: (?:Class|Interface|Trait) ["'].*["'] not found"#,
                "Error: Call to undefined (?:function|method) ",
                "Failed opening required '",
            ],
            start_errors: &[
                "Could not open input file: ",
                r".*Failed opening required '.*autoload\.php'",
            ],
            missing_modules: &[r"Failed opening required '[^']*\b(vendor)/autoload\.php'"],
            ..Patterns::default()
        }
    }

    /// A system-wide `phpunit` starts PHP by its full path and so misses the wrapper of `php`. It gets a wrapper of its
    /// own.
    fn runner_hooks(&self) -> RunnerHooks {
        RunnerHooks {
            wrappers: &[
                Probe {
                    name: "php",
                    text: WRAPPER,
                },
                Probe {
                    name: "phpunit",
                    text: WRAPPER,
                },
            ],
            activation: include_str!("../../../../probes/php/activate.sh"),
            ..RunnerHooks::default()
        }
    }

    fn read_results(&self, format: &str, text: &str, root: &str) -> Option<Report> {
        match format {
            "phpunit" => Some(results::phpunit(text, root)),
            "phpunit-unloaded" => Some(results::unloaded_files(text, root)),
            _ => None,
        }
    }

    /// PHPUnit prints `OK (2 tests, 2 assertions)`, or a total that includes the skipped tests.
    fn count_tests(&self, _line: &str, words: &[&str]) -> Option<LineCount> {
        let (["OK", total, "test" | "tests", ..] | ["Tests", total, "Assertions", ..]) = words else {
            return None;
        };
        let skipped = words
            .windows(2)
            .filter(|pair| matches!(pair[0], "Skipped" | "Incomplete"));
        let excused = skipped.map(|pair| number(pair[1])).fold(0, u32::saturating_add);
        Some(LineCount {
            ran: number(total).saturating_sub(excused).into(),
            excused,
        })
    }

    fn task_runner(&self) -> Option<&'static dyn TaskRunner> {
        Some(&Composer)
    }

    fn load_probe(&self, path: &str) -> Option<String> {
        let probe = include_str!("../../../../probes/php/loads.sh");
        Some(format!("set -- {}\n{probe}", shell_word(path)))
    }

    #[cfg(test)]
    fn sample(&self) -> crate::conformance::EcosystemSample {
        crate::conformance::EcosystemSample {
            files: &[
                (MANIFEST, r#"{"require-dev": {"phpunit/phpunit": "^11"}}"#),
                ("phpunit.xml.dist", ""),
                (
                    "tests/ATest.php",
                    "    /**\n     * @test\n     */\n    public function adds(): void",
                ),
            ],
            source_file: "src/A.php",
            test_command: "vendor/bin/phpunit",
            test_file: "tests/ATest.php",
            test_name: "adds",
            skip: "        $this->markTestSkipped();",
            lock_entry: "\"name\": \"pad\",\n\"version\": \"v1.2.3\",\n\"source\": {",
            summary_of_two_tests: "Tests: 3, Assertions: 2, Failures: 1, Skipped: 1.",
            load_failure: "PHP Fatal error:  Uncaught Error: Class \"Gone\" not found in /tree/tests/ATest.php:3",
            results: &[
                (
                    "phpunit",
                    r#"<testsuites><testcase name="testA" classname="A"><failure/></testcase></testsuites>"#,
                    "A: testA Failed; finished: true",
                ),
                ("phpunit", "", "; finished: false"),
                (
                    "phpunit-unloaded",
                    "/tree/tests/BTest.php\n",
                    "tests/BTest.php Failed; finished: true",
                ),
            ],
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::output::count_tests;

    #[test]
    fn the_summary_of_a_clean_run_is_counted() {
        assert_eq!(count_tests("OK (12 tests, 30 assertions)").ran, 12);
    }
}
