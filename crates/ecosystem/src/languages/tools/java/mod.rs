//! Java, with Maven and Gradle.

mod detect;
mod results;

use crate::names::Names;
use crate::output::{LineCount, number};
use crate::patterns::Patterns;
use crate::runners::{Probe, Report, RunnerHooks};
use crate::toolchain::{Downloads, Variables};
use crate::{Commands, Ecosystem, ProjectFiles};

/// Offline, Maven refuses a package that came from a mirror which its settings do not name, and the user's settings are
/// not lent. These options hide the files in which Maven has recorded where each package came from.
const OFFLINE_MAVEN_OPTIONS: &str = "-Daether.enhancedLocalRepository.trackingFilename=_untracked \
                                     -Daether.lrm.enhanced.trackingFilename=_untracked";

pub(crate) struct Java;

impl Ecosystem for Java {
    fn name(&self) -> &'static str {
        "java"
    }

    fn program(&self) -> &'static str {
        "javac"
    }

    fn names(&self) -> Names {
        Names {
            manifests: &[
                "pom.xml",
                "build.gradle",
                "build.gradle.kts",
                "settings.gradle",
                "settings.gradle.kts",
            ],
            lock_files: &["gradle.lockfile"],
            toolchain_parts: &["boot", "jmods", "jre", "release"],
            // `settings.xml` and `gradle.properties` lie beside these, and may hold passwords.
            home_directories: &[
                ".m2/repository",
                ".m2/wrapper",
                ".gradle/caches/modules-2",
                ".gradle/jdks",
                ".gradle/wrapper/dists",
            ],
            system_settings: &["maven"],
            secret_prefixes: &["settings.xml", "settings-security.xml"],
            build_outputs: &["target", "build"],
            generated_files: &["maven-wrapper.jar", "gradle-wrapper.jar"],
            runner_prefixes: &["junit-platform.properties", "testng.xml"],
            shared_settings: &[".mvn/maven.config"],
            ..Names::default()
        }
    }

    fn detect(&self, project: &ProjectFiles) -> Commands {
        detect::commands(project)
    }

    fn includes(&self, outer: &ProjectFiles, inner: &ProjectFiles) -> bool {
        detect::includes(outer, inner)
    }

    fn is_other_dependency_list(&self, name: &str) -> bool {
        name.ends_with(".versions.toml")
    }

    fn version_command(&self) -> String {
        "env -u JAVA_TOOL_OPTIONS javac -version".to_owned()
    }

    fn variables(&self) -> Variables {
        Variables {
            always: &[("GRADLE_OPTS", "-Dorg.gradle.daemon=false")],
            offline: &[("JAVA_OFFLINE", "1"), ("MAVEN_OPTS", OFFLINE_MAVEN_OPTIONS)],
            state_directories: &[("GRADLE_USER_HOME", "gradle")],
            script: include_str!("../../../../probes/java/environment.sh"),
            locations: &["JAVA_HOME"],
            mirrors: &["MVNW_REPOURL"],
            ..Variables::default()
        }
    }

    fn downloads(&self) -> Option<Downloads> {
        Some(Downloads {
            name: "downloads-java",
            // The script in `variables` passes this on to each tool.
            variable: "JAVA_DOWNLOADS",
            other_variables: &[],
            settings: None,
        })
    }

    fn dependency_check(&self) -> Option<&'static str> {
        Some(&detect::DEPENDENCY_CHECK)
    }

    fn patterns(&self) -> Patterns {
        Patterns {
            test_declarations: &[
                r"^\s*(?:@Test\b.* |public )void (test\w*)\(",
                r"^\s*@Test\b.* void (\w+)\(",
            ],
            test_attributes: &[r"^\s*@(?:Parameterized|Repeated)?Test(?:\(.*\))?\s*$"],
            attributes: &[r"^\s*@[A-Z]\w*(?:\(.*\))?\s*$"],
            attributed_functions: &[r"^\s*(?:\w+ )*void (\w+)\("],
            test_markers: &[r"^\s*@(?:Parameterized|Repeated)?Test\b"],
            skips: &[r"@(Disabled|Ignore)\b", r"@Test\(.*\benabled *= *false"],
            assertions: &[r"^\s*Assert(?:ions)?\.\w+\("],
            lock_lines: &[r"^(?<name>[^:\s]+:[^:\s]+):(?<version>[^=\s]+)="],
            task_commands: &[r"(?:mvnw?|gradlew?)(?: +-\S+)*"],
            load_failures: &[
                "error: cannot find symbol",
                "COMPILATION ERROR",
                "Compilation failed; see the compiler",
            ],
            start_errors: &["Error: Could not find or load main class "],
            ..Patterns::default()
        }
    }

    fn runner_hooks(&self) -> RunnerHooks {
        RunnerHooks {
            files: &[
                Probe {
                    name: "maven.sh",
                    text: include_str!("../../../../probes/java/maven.sh"),
                },
                Probe {
                    name: "results.gradle",
                    text: include_str!("../../../../probes/java/results.gradle"),
                },
            ],
            activation: include_str!("../../../../probes/java/install.sh"),
            ..RunnerHooks::default()
        }
    }

    fn read_results(&self, format: &str, text: &str, root: &str) -> Option<Report> {
        match format {
            "maven" => Some(results::maven(text, root)),
            "gradle" => Some(results::gradle(text)),
            _ => None,
        }
    }

    /// Surefire prints a line of counts for each class, with its time, and then one for the module, without.
    fn count_tests(&self, _line: &str, words: &[&str]) -> Option<LineCount> {
        let [.., "Tests", "run", all, "Failures", _, "Errors", _, "Skipped", skipped] = words else {
            return None;
        };
        Some(LineCount {
            ran: number(all).saturating_sub(number(skipped)).into(),
            excused: number(skipped),
        })
    }

    #[cfg(test)]
    fn sample(&self) -> crate::conformance::EcosystemSample {
        crate::conformance::EcosystemSample {
            files: &[
                ("pom.xml", "<project/>"),
                (
                    "src/test/java/ATest.java",
                    "class ATest {\n  @Test\n  @Timeout(5)\n  void adds() {}\n  void helps() {}\n}",
                ),
            ],
            source_file: "src/main/java/A.java",
            test_command: "mvn -o test",
            test_file: "src/test/java/ATest.java",
            test_name: "adds",
            skip: "  @Disabled",
            lock_entry: "org.example:pad:1.2.3=compileClasspath",
            summary_of_two_tests: "[INFO] Tests run: 3, Failures: 0, Errors: 0, Skipped: 1, Time elapsed: 0.1 s - in A\n\
                                   [INFO] Tests run: 3, Failures: 0, Errors: 0, Skipped: 1",
            load_failure: "A.java:3: error: cannot find symbol",
            results: results::SAMPLES,
        }
    }
}
