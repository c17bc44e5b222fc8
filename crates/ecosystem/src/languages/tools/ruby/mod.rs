//! Ruby, with Bundler, Rake, Minitest, test-unit, RSpec and Rails's runner.

mod bundler;
mod detect;
mod results;

use std::fs;
use std::path::{Path, PathBuf};

use prosecute_protocol::text::shell_word;

use self::bundler::Bundler;
use crate::names::Names;
use crate::output::{LineCount, number};
use crate::paths::file_name;
use crate::patterns::Patterns;
use crate::runners::{Probe, Report, RunnerHooks};
use crate::toolchain::{Query, Toolchain, UserPackages, Variables};
use crate::{Commands, Ecosystem, InstalledPackages, ProjectFiles, ReadFile};

const GEMFILES: &[&str] = &["Gemfile", "gems.rb"];
const LOCK_FILES: &[&str] = &["Gemfile.lock", "gems.locked"];
/// The directory of a project into which Bundler usually installs.
const BUNDLE: &str = "vendor/bundle";

pub(crate) struct Ruby;

impl Ecosystem for Ruby {
    fn name(&self) -> &'static str {
        "ruby"
    }

    fn program(&self) -> &'static str {
        "ruby"
    }

    fn names(&self) -> Names {
        Names {
            manifests: GEMFILES,
            manifests_with_ranges: GEMFILES,
            lock_files: LOCK_FILES,
            // The gems and engines inside an application are tested with that application's bundle.
            workspace_locks: LOCK_FILES,
            dependency_directories: &[BUNDLE],
            home_caches: &[".bundle/cache"],
            secret_prefixes: &[".gemrc"],
            // The directories above these hold RubyGems's file of credentials.
            home_directories: &[".gem/ruby", ".local/share/gem/ruby"],
            generated_files: LOCK_FILES,
            generated_suffixes: &["_pb.rb"],
            runner_prefixes: &[".rspec"],
            shared_settings: &["Rakefile"],
            ..Names::default()
        }
    }

    fn builds_extensions(&self, project: &ProjectFiles) -> bool {
        self.detect(project).build.is_some()
    }

    fn detect(&self, project: &ProjectFiles) -> Commands {
        detect::commands(project)
    }

    fn marks_project(&self, path: &str) -> bool {
        GEMFILES.contains(&file_name(path)) || is_gemspec(path)
    }

    fn is_other_dependency_list(&self, name: &str) -> bool {
        is_gemspec(name)
    }

    /// A version manager is asked for the version that the repository names, and then for its default.
    fn toolchain_queries(&self, read: ReadFile) -> Vec<Query> {
        // A GEM_HOME of the user's is passed on as one of the `locations`, so only Ruby's own directory is asked for.
        let default = Query {
            program: "ruby",
            arguments: &["-e", "puts RbConfig.ruby; puts Gem.dir unless ENV['GEM_HOME']"],
            variables: vec![("MISE_NOT_FOUND_AUTO_INSTALL", "false".to_owned())],
        };
        let Some(version) = pinned_version(read) else {
            return vec![default];
        };
        let mut pinned = default.clone();
        for name in ["RBENV_VERSION", "ASDF_RUBY_VERSION"] {
            pinned.variables.push((name, version.clone()));
        }
        vec![pinned, default]
    }

    fn toolchain(&self, answer: &[PathBuf]) -> Option<Toolchain> {
        let packages = answer.get(1).cloned().map(|directory| UserPackages {
            directory,
            variable: "GEM_HOME",
        });
        Some(Toolchain {
            program: answer.first()?.clone(),
            packages,
        })
    }

    fn variables(&self) -> Variables {
        Variables {
            // Spring would leave a server running, which outlives the script that started it.
            always: &[("BUNDLE_SILENCE_ROOT_WARNING", "1"), ("DISABLE_SPRING", "1")],
            locations: &["GEM_HOME", "GEM_PATH", "BUNDLE_PATH"],
            mirrors: &["BUNDLE_MIRROR__ALL", "BUNDLE_MIRROR__RUBYGEMS__ORG"],
            certificates: &["BUNDLE_SSL_CA_CERT"],
            ..Variables::default()
        }
    }

    fn installed_packages(&self) -> Option<&'static dyn InstalledPackages> {
        Some(&Bundler)
    }

    fn dependency_check(&self) -> Option<&'static str> {
        Some("bundle check")
    }

    fn import_variable(&self) -> Option<&'static str> {
        Some("RUBYLIB")
    }

    /// A gem's own code must come before any installed version of that gem.
    fn import_roots(&self, project: &Path) -> Vec<&'static str> {
        let mut entries = fs::read_dir(project).into_iter().flatten().flatten();
        let is_gem = entries.any(|entry| is_gemspec(&entry.file_name().to_string_lossy()));
        if is_gem { vec!["lib"] } else { Vec::new() }
    }

    fn patterns(&self) -> Patterns {
        Patterns {
            // Python's pattern finds `def test_adds`.
            test_declarations: &[r#"^\s*[xf]?(?:it|specify|scenario|test) +(?:'([^']+)'|"([^"]+)").* do\b"#],
            skips: &[
                r#"^\s*(?:skip\s*$|(?:skip|pending|omit)(?: +['"]|\(['"]| +if | +unless ))"#,
                r#"^\s*x(?:it|specify|scenario|describe|context) +['"A-Z]"#,
                r", +:(?:skip|pending)\b.* do\b",
            ],
            focuses: &[
                r#"^\s*f(?:it|describe|context) +['"A-Z]"#,
                r", +(?::focus|focus: true)\b.* do\b",
            ],
            assertions: &[
                r"^\s*(?:refute(?:_\w+)?[ (]|expect \{|is_expected\.)",
                r"\.(?:must|wont)_[a-z]",
            ],
            lock_lines: &[r"^    (?<name>\S+) \((?<version>[0-9][^)]*)\)$"],
            checkers: &["rspec|rubocop|standardrb|minitest", "ruby +-w?cw?", "rake +spec"],
            task_commands: &["rake", "rails"],
            load_errors: &[
                "An error occurred while loading ",
                "Could not find .* in locally installed gems",
            ],
            load_failures: &[r"\((?:LoadError|SyntaxError|Bundler::GemNotFound)\)$"],
            start_errors: &[
                r".*cannot load such file -- .* \(LoadError\)$",
                "Could not find .* in locally installed gems",
            ],
            missing_modules: &[r"cannot load such file -- ([\w-]+)", r"Could not find gem '([\w-]+)"],
            causes: &[r"\((?:\w+::)*\w+Error\)$"],
            early_stops: &["errors? occurred outside of examples"],
            ..Patterns::default()
        }
    }

    fn runner_hooks(&self) -> RunnerHooks {
        RunnerHooks {
            files: &[Probe {
                name: "prosecute_probe.rb",
                text: include_str!("../../../../probes/ruby/prosecute_probe.rb"),
            }],
            activation: include_str!("../../../../probes/ruby/activate.sh"),
            ..RunnerHooks::default()
        }
    }

    fn read_results(&self, format: &str, text: &str, root: &str) -> Option<Report> {
        (format == "ruby").then(|| results::read(text, root))
    }

    /// Each runner prints a total that includes the skipped tests, as in `3 runs, 2 assertions, 1 skips`.
    fn count_tests(&self, _line: &str, words: &[&str]) -> Option<LineCount> {
        let ([total, "runs" | "tests", _, "assertions", ..]
        | [total, "example" | "examples", _, "failure" | "failures", ..]) = words
        else {
            return None;
        };
        let counts = words.windows(2);
        let skipped = counts.filter(|pair| matches!(pair[1], "skips" | "pending" | "pendings" | "omissions"));
        let excused = skipped.map(|pair| number(pair[0])).fold(0, u32::saturating_add);
        Some(LineCount {
            ran: number(total).saturating_sub(excused).into(),
            excused,
        })
    }

    fn load_probe(&self, path: &str) -> Option<String> {
        let probe = include_str!("../../../../probes/ruby/loads.sh");
        Some(format!("set -- {}\n{probe}", shell_word(path)))
    }

    #[cfg(test)]
    fn sample(&self) -> crate::conformance::EcosystemSample {
        crate::conformance::EcosystemSample {
            files: &[
                ("Gemfile", "gem 'rspec'"),
                ("spec/a_spec.rb", "describe A do\n  it 'adds' do\n  end\nend"),
            ],
            source_file: "lib/a.rb",
            test_command: "bundle exec rspec",
            test_file: "spec/a_spec.rb",
            test_name: "adds",
            skip: "  xit 'adds' do",
            lock_entry: "    pad (1.2.3)\n      other (>= 2)",
            summary_of_two_tests: "3 runs, 2 assertions, 1 failures, 0 errors, 1 skips",
            load_failure: "a.rb:1:in `require': cannot load such file -- gone (LoadError)",
            results: &[
                (
                    "ruby",
                    "unloaded\t/tree/test/b_test.rb\t\t\t\nstart\nfailed\t/tree/test/a_test.rb\tA\ttest_a\t\nend\n",
                    "test/b_test.rb Failed, A: test_a Failed; finished: true",
                ),
                // A second runner in the same process is cut off.
                (
                    "ruby",
                    "start\npassed\t/tree/test/a_test.rb\tA\ttest_a\t\nend\nstart\n",
                    "A: test_a Passed; finished: false",
                ),
            ],
        }
    }
}

fn is_gemspec(path: &str) -> bool {
    path.ends_with(".gemspec")
}

/// The version that the repository asks a version manager for. Anything but a plain version could name a program of
/// the repository's choice, and is ignored.
fn pinned_version(read: ReadFile) -> Option<String> {
    let own_file = read(".ruby-version");
    let shared_file = read(".tool-versions");
    let in_shared_file = || shared_file.lines().find_map(|line| line.strip_prefix("ruby "));
    let line = own_file.lines().next().or_else(in_shared_file)?;
    let version = line.split_whitespace().next()?.trim_start_matches("ruby-");
    let is_plain = version.starts_with(|first: char| first.is_ascii_digit())
        && version
            .chars()
            .all(|part| part.is_ascii_alphanumeric() || ".-".contains(part));
    is_plain.then(|| version.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::output::count_tests;
    use crate::test_syntax::{focuses_test, skips_test};

    #[test]
    fn only_a_plain_version_is_passed_to_a_version_manager() {
        for (name, text, expected) in [
            (".ruby-version", "3.3.1\n", Some("3.3.1")),
            (".ruby-version", "ruby-3.4.0-preview1", Some("3.4.0-preview1")),
            (".tool-versions", "nodejs 22.1.0\nruby 3.2.2 system\n", Some("3.2.2")),
            (".ruby-version", "3/../../../repo", None),
            (".tool-versions", "ruby path:/tmp/ruby", None),
        ] {
            let read = |path: &str| if path == name { text } else { "" }.to_owned();
            assert_eq!(pinned_version(&read).as_deref(), expected, "{text}");
        }
    }

    #[test]
    fn each_runners_summary_is_counted() {
        for output in [
            "5 examples, 1 failure, 2 pending",
            "5 runs, 9 assertions, 1 failures, 0 errors, 2 skips",
            "5 tests, 9 assertions, 1 failures, 0 errors, 1 pendings, 1 omissions, 0 notifications",
        ] {
            let counts = count_tests(output);
            assert_eq!((counts.ran, counts.excused), (3, Some(2)), "{output}");
        }
    }

    #[test]
    fn ordinary_code_neither_skips_nor_focuses() {
        for line in ["    skip", "skip 'slow'", "pending('a')", "it 'a', :skip do"] {
            assert!(skips_test(line), "{line}");
        }
        for line in ["fit 'a' do", "describe A, :focus do"] {
            assert!(focuses_test(line), "{line}");
        }
        for line in ["skip = 3", "    pending", "update(order, :pending)", "fit (model)"] {
            assert!(!skips_test(line) && !focuses_test(line), "{line}");
        }
    }
}
