//! Works out how a Ruby project is set up, built and tested.

use std::sync::LazyLock;

use regex::Regex;

use super::{BUNDLE, GEMFILES, LOCK_FILES, is_gemspec};
use crate::paths::{directory_of, file_name, is_within};
use crate::patterns::first_group;
use crate::{Commands, ProjectFiles};

/// The option that selects one test of Minitest or test-unit. The runners turn a test's title into a method's name in
/// different ways, so the pattern allows anything between the title's words.
const NAME_FILTER: &str = r#"-n "/$(printf %s {name} | sed -E 's/[^[:alnum:]_]+/.*/g')\b/""#;

/// How one framework's tests are run.
struct Runner {
    all: String,
    one: String,
}

struct RubyProject<'a> {
    files: &'a ProjectFiles<'a>,
    /// The text of the Gemfile, its lock file and the gemspecs.
    dependencies: String,
    rakefile: String,
    uses_bundler: bool,
}

pub(super) fn commands(files: &ProjectFiles) -> Commands {
    let project = RubyProject::of(files);
    let runners: Vec<_> = [project.rspec(), project.minitest()].into_iter().flatten().collect();
    let all: Vec<_> = runners.iter().map(|runner| runner.all.as_str()).collect();
    Commands {
        setup: project.setup(),
        build: project.build(),
        tests: (!all.is_empty()).then(|| all.join(" && ")),
        // A runner passes if it finds no test of its own in a file, so it must not get another runner's file.
        one_test: match &runners[..] {
            [only] => Some(only.one.clone()),
            _ => None,
        },
    }
}

impl<'a> RubyProject<'a> {
    fn of(files: &'a ProjectFiles) -> Self {
        let lists_gems = |path: &&str| {
            GEMFILES.contains(path) || LOCK_FILES.contains(path) || (is_gemspec(path) && !path.contains('/'))
        };
        // Bundler looks for a Gemfile in the directories above, too.
        let is_gemfile_in_reach =
            |path: &&str| GEMFILES.contains(&file_name(path)) && is_within(files.directory, directory_of(path));
        Self {
            files,
            dependencies: files.paths().filter(lists_gems).map(|path| files.read(path)).collect(),
            rakefile: ["Rakefile", "rakefile", "Rakefile.rb"]
                .map(|name| files.read(name))
                .concat(),
            uses_bundler: files.tree.iter().any(is_gemfile_in_reach),
        }
    }

    fn command(&self, command: &str) -> String {
        let prefix = if self.uses_bundler { "bundle exec " } else { "" };
        format!("{prefix}{command}")
    }

    /// Returns the set-up's command. A project with no Ruby code gets none, since its Gemfile only installs a tool such
    /// as Jekyll or Fastlane.
    fn setup(&self) -> Option<String> {
        if !self
            .files
            .paths()
            .any(|path| path.ends_with(".rb") && path != "gems.rb")
        {
            None
        } else if self.uses_bundler {
            Some(format!("bundle config set --local path {BUNDLE} && bundle install"))
        } else if self.dependencies.contains("_dependency") {
            // RubyGems reads a Gemfile of one line from the pipe, which stands for the gemspec's dependencies.
            let install = format!("gem install --user-install --bindir {BUNDLE}/bin --no-lock --file /dev/stdin");
            Some(format!("mkdir -p {BUNDLE}/bin && echo gemspec | {install}"))
        } else {
            None
        }
    }

    fn build(&self) -> Option<String> {
        let has_extension = self.files.paths().any(|path| file_name(path) == "extconf.rb");
        let has_task = ["ExtensionTask", "task :compile", "task compile:"]
            .iter()
            .any(|task| self.rakefile.contains(task));
        (has_extension && has_task).then(|| self.command("rake compile"))
    }

    fn has_tests_in(&self, directory: &str) -> bool {
        let is_test = |name: &str| {
            let stem = name.strip_suffix(".rb").unwrap_or_default();
            let has_prefix = ["test_", "spec_", "tc_"].iter().any(|prefix| stem.starts_with(prefix));
            (has_prefix || stem.ends_with("_test") || stem.ends_with("_spec")) && !stem.ends_with("_helper")
        };
        self.files
            .paths()
            .any(|path| is_within(path, directory) && is_test(file_name(path)))
    }

    fn uses_rspec(&self) -> bool {
        let mentions_rspec = |text: &str| text.to_lowercase().contains("rspec");
        self.has_tests_in("spec")
            && (self.files.has(".rspec")
                || mentions_rspec(&self.dependencies)
                || mentions_rspec(&self.files.read("spec/spec_helper.rb")))
    }

    fn rspec(&self) -> Option<Runner> {
        self.uses_rspec().then(|| Runner {
            all: self.command("rspec"),
            one: self.command("rspec {file} -e {name}"),
        })
    }

    /// Returns the runner of the tests that are written for Minitest or test-unit.
    fn minitest(&self) -> Option<Runner> {
        let directory = ["test", "tests", "spec"]
            .into_iter()
            .find(|directory| self.has_tests_in(directory) && !(*directory == "spec" && self.uses_rspec()))?;
        if directory == "test" && self.files.has("bin/rails") && self.files.has("config/application.rb") {
            return Some(Runner {
                all: "bin/rails test".to_owned(),
                one: format!("bin/rails test {{file}} {NAME_FILTER}"),
            });
        }
        let ruby = self.command(&format!("ruby -Ilib -I{directory}"));
        let all = match test_task(&self.rakefile) {
            Some(task) => self.command(&format!("rake {task}")),
            None => {
                let files = format!("./{directory}/**/{{test_*,spec_*,tc_*,*_test,*_spec}}.rb");
                format!(r#"{ruby} -e 'Dir["{files}"].sort.each {{ |file| require file }}'"#)
            }
        };
        Some(Runner {
            all,
            one: format!("{ruby} {{file}} {NAME_FILTER}"),
        })
    }
}

/// The name of the Rake task that runs the tests. That is `test` if there is such a task, or else the first test task.
fn test_task(rakefile: &str) -> Option<&str> {
    static TASK: LazyLock<Regex> = LazyLock::new(|| {
        let from_library = r#"(?:Rake|Minitest)::TestTask\.(?:new|create)(?:[( ] *[:'"]([\w:]+)|\( *(\w+):)?"#;
        let by_hand = r#"\s*task[( ] *[:'"]?test['"]?(?:[\s,)]|:\s|$)"#;
        Regex::new(&format!("(?m)^(?:{from_library}|{by_hand})")).expect("a fixed pattern")
    });
    let names: Vec<_> = TASK
        .captures_iter(rakefile)
        .map(|found| first_group(&found).unwrap_or("test"))
        .collect();
    names.iter().find(|name| **name == "test").or(names.first()).copied()
}

#[cfg(test)]
mod tests {
    use super::super::Ruby;
    use super::*;
    use crate::conformance::detect_in;

    #[test]
    fn the_tests_are_run_as_the_project_runs_them() {
        let gemfile = ("Gemfile", "");
        let test = ("test/a_test.rb", "");
        let spec = ("spec/a_spec.rb", "");
        let rakefile = ("Rakefile", "Rake::TestTask.new do |task|");
        let rails = [gemfile, test, ("bin/rails", ""), ("config/application.rb", "")];
        for (files, expected) in [
            (&[gemfile, test, rakefile][..], Some("bundle exec rake test")),
            (&[("a.gemspec", ""), test, rakefile], Some("rake test")),
            (&[("a.gemspec", "add_dependency 'rspec'"), spec], Some("rspec")),
            (
                &[gemfile, spec, ("Rakefile", "Rake::TestTask.new(:spec)")],
                Some("bundle exec rake spec"),
            ),
            (
                &[gemfile, (".rspec", ""), spec, test, rakefile],
                Some("bundle exec rspec && bundle exec rake test"),
            ),
            (&rails, Some("bin/rails test")),
            (
                &[("a.gemspec", ""), test],
                Some(concat!(
                    r#"ruby -Ilib -Itest -e 'Dir["./test/**/{test_*,spec_*,tc_*,*_test,*_spec}.rb"]"#,
                    ".sort.each { |file| require file }'"
                )),
            ),
            (&[gemfile, rakefile, ("test/test_helper.rb", "")], None),
        ] {
            assert_eq!(detect_in(&Ruby, "", files).tests.as_deref(), expected, "{files:?}");
        }
    }

    #[test]
    fn the_test_task_is_found_by_its_name() {
        for (rakefile, expected) in [
            ("Minitest::TestTask.create", Some("test")),
            ("Rake::TestTask.new(unit: :compile) do", Some("unit")),
            ("Rake::TestTask.new('test:fast')\ntask test: 'test:fast'", Some("test")),
            ("task :test => :compile", Some("test")),
            ("task 'test:slow' do\ntask :test_data", None),
            // The name of a task inside a namespace is not known.
            ("namespace :a do\n  Rake::TestTask.new(:b)", None),
        ] {
            assert_eq!(test_task(rakefile), expected, "{rakefile}");
        }
    }

    #[test]
    fn only_what_the_tests_need_is_installed_and_built() {
        assert_eq!(
            detect_in(&Ruby, "", &[("Gemfile", "gem 'jekyll'")]),
            Commands::default()
        );
        let rakefile = ("Rakefile", "Rake::ExtensionTask.new('a')");
        let native = detect_in(&Ruby, "", &[("Gemfile", ""), rakefile, ("ext/a/extconf.rb", "")]);
        assert_eq!(native.build.as_deref(), Some("bundle exec rake compile"));
        assert!(native.setup.unwrap().ends_with("bundle install"));
    }
}
