//! The checks of `prosecute doctor` for one project: its toolchain starts, its tests run, and a broken file is noticed.
//!
//! Tests can pass without touching the tree, for example on an installed copy of the project. Only a broken file that
//! changes their result shows that a review would run the code under trial.

use std::cmp::Reverse;
use std::collections::HashSet;

use prosecute_ecosystem::names::{is_among_dependencies, is_native_source, is_test_path, may_configure_runner, topic};
use prosecute_ecosystem::paths::directory_of;
use prosecute_ecosystem::{FileType, Kind};
use prosecute_protocol::finding::{Ending, Side};
use prosecute_protocol::rails::Suite;
use prosecute_repo::{Project, Tree, TreeFile, raw_text};

use crate::decoy::spoiled;
use crate::edits::Variant;
use crate::runner::ChangeRunner;
use crate::suite::SuiteRun;
use crate::workspace::{in_directory, with_project_files};
use crate::{EnvironmentProblem, VerifierError, diagnosis};

/// The most files of one language that are broken in turn. Each broken file costs one more run of the tests.
const FILES_BROKEN_MAX: usize = 3;
const TEST_FILES_READ_MAX: usize = 100;
const CANDIDATES_MAX: usize = 2000;

pub struct Examination<'a> {
    pub(crate) runner: ChangeRunner<'a>,
    pub(crate) project: &'a Project,
}

/// A run of the project's tests on the unedited tree.
pub struct TestRun {
    pub ending: Ending,
    /// The number of tests that passed, if the runner has named its tests.
    pub passed: Option<u32>,
    /// The whole output, if the run has failed.
    pub output: String,
    /// What the sandbox may have lacked, if the run has failed.
    pub hint: Option<String>,
}

/// The result of breaking a project's files of one language, one file at a time.
pub enum Breakage {
    Noticed {
        path: String,
    },
    /// Each of these files was broken, and the result of the run stayed the same.
    Unnoticed {
        paths: Vec<String>,
    },
}

impl TestRun {
    pub fn has_passed_anything(&self) -> bool {
        self.passed.map_or(self.ending == Ending::Exit(0), |passed| passed > 0)
    }
}

impl Examination<'_> {
    /// Prepares the project, and returns the version of its toolchain as a script sees it.
    pub fn toolchain_version(&self) -> Result<String, VerifierError> {
        self.runner.require_sound_environment(Side::Head)?;
        let Some(kind) = self.project.kind else {
            return Ok("set up".to_owned());
        };
        let run = self.runner.run(&Variant::plain(Side::Head), &kind.version_command())?;
        match run.ending {
            Ending::Exit(0) => Ok(run.for_report().output.lines().next().unwrap_or_default().to_owned()),
            Ending::Exit(127) => Err(diagnosis::missing_from_sandbox(&format!("`{}`", kind.program())).into()),
            _ => Err(EnvironmentProblem::of_run("no script can start", &run, "fix the error in that output").into()),
        }
    }

    pub fn run_tests(&self, suite: &Suite) -> Result<TestRun, VerifierError> {
        let baseline = self.runner.baseline(suite)?;
        let failed_run = Some(&baseline.run).filter(|run| !run.passed());
        let hint = failed_run.and_then(|run| diagnosis::guess_from_run(&self.runner, run));
        Ok(TestRun {
            ending: baseline.run.ending,
            passed: baseline.passed_tests(),
            output: baseline.output_of_failure.clone(),
            hint: hint.map(|problem| problem.to_string()),
        })
    }

    /// Breaks a file in the project's own language. If the project builds extension modules, a source file of those is
    /// broken too. Returns an empty list for a project that has no source file.
    pub fn break_sources(&self) -> Result<Vec<Breakage>, VerifierError> {
        let tree = self
            .runner
            .stored_change
            .tree(Side::Head)
            .ok_or(VerifierError::NoTree)?;
        let sources = self.likeliest_sources(tree)?;
        let is_own = |path: &&str| self.project.kind.is_none_or(|kind| Kind::of_source(path) == Some(kind));
        let (own, mut native): (Vec<_>, Vec<_>) = sources.into_iter().partition(is_own);
        let builds_extensions = self.builds_extensions(tree);
        native.retain(|path| builds_extensions && is_native_source(path));
        let groups = [own, native].into_iter().filter(|paths| !paths.is_empty());
        groups.map(|paths| self.break_one_of(&paths)).collect()
    }

    fn builds_extensions(&self, tree: &Tree) -> bool {
        let builds = |kind: Kind| with_project_files(tree, &self.project.path, |files| kind.builds_extensions(files));
        self.project.kind.is_some_and(builds)
    }

    fn break_one_of(&self, paths: &[&str]) -> Result<Breakage, VerifierError> {
        let paths: Vec<_> = paths
            .iter()
            .take(FILES_BROKEN_MAX)
            .map(|path| (*path).to_owned())
            .collect();
        for path in &paths {
            if self.is_noticed(path)? {
                return Ok(Breakage::Noticed { path: path.clone() });
            }
        }
        Ok(Breakage::Unnoticed { paths })
    }

    fn is_noticed(&self, path: &str) -> Result<bool, VerifierError> {
        let sound = Variant::plain(Side::Head).with_file(&self.runner.stored_change, path)?;
        let mut broken = spoiled(&sound);
        if let Some(suite) = &self.project.suite {
            let before = self.runner.baseline(suite)?;
            let after = SuiteRun::of(&self.runner, suite, &broken, &[])?;
            // A linter in the test command would fail on any broken file. So if the runner names its tests, the file
            // counts as noticed only when fewer tests pass.
            return Ok(match before.passed_tests() {
                Some(passed) => after.passed_tests().unwrap_or(0) < passed,
                None => before.run.passed() && !after.run.passed(),
            });
        }
        // Without tests, the file is loaded or compiled by itself. A build that fails on it has noticed it too.
        broken.is_broken_on_purpose = false;
        let compile = |kind: Kind| Some(in_directory(directory_of(path), kind.compile_check()?));
        let script = Kind::of_source(path).and_then(|kind| kind.load_probe(path).or(compile(kind)));
        let script = script.unwrap_or("true".to_owned());
        Ok(self.runner.run(&sound, &script)?.passed() && !self.runner.run(&broken, &script)?.passed())
    }

    /// The project's files of code, starting with those that the most test files mention.
    fn likeliest_sources<'t>(&self, tree: &'t Tree) -> Result<Vec<&'t str>, VerifierError> {
        let projects = self.runner.stored_change.projects();
        let is_of_inner_project = |path: &str| {
            let mut others = projects
                .iter()
                .filter(|other| other.path.len() > self.project.path.len());
            others.any(|other| other.contains(path))
        };
        let is_own_code = |file: &&TreeFile| {
            let path = &file.path;
            let is_code = is_native_source(path)
                || FileType::of(path).is_some_and(|file_type| file_type.line_comment().is_some());
            is_code && file.size > 0 && self.project.contains(path) && !is_among_dependencies(path)
        };
        let code = tree.files().iter().filter(is_own_code);
        let (tests, mut sources): (Vec<_>, Vec<_>) = code.partition(|file| is_test_path(&file.path));
        // The runner's settings and the manifests are read even when the tests use an installed copy of the project, so
        // breaking those files would prove nothing.
        sources.retain(|file| !may_configure_runner(&file.path) && !self.project.depends_on(&file.path));
        if sources.iter().any(|file| !is_of_inner_project(&file.path)) {
            sources.retain(|file| !is_of_inner_project(&file.path));
        }
        sources.truncate(CANDIDATES_MAX);
        let mut words_of_tests = Vec::new();
        for test in tests.iter().take(TEST_FILES_READ_MAX) {
            let text = raw_text(tree, test)?.unwrap_or_default();
            words_of_tests.push((topic(&test.path), words(&text)));
        }
        sources.sort_by_cached_key(|file| {
            let topic = topic(&file.path);
            let has_own_test = words_of_tests.iter().any(|(of_test, _)| *of_test == topic);
            let mentions = words_of_tests
                .iter()
                .filter(|(_, words)| words.contains(&topic))
                .count();
            Reverse((has_own_test, mentions, file.size))
        });
        Ok(sources.into_iter().map(|file| file.path.as_str()).collect())
    }
}

fn words(text: &str) -> HashSet<String> {
    let is_separator = |character: char| !character.is_alphanumeric() && !matches!(character, '_' | '-');
    text.split(is_separator).map(str::to_lowercase).collect()
}
