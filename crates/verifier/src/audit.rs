//! Measures how much a passing test suite is worth, within a time limit.
//!
//! The audit looks for two things. A hollow test is a new test that passes without the change's code too. A surviving
//! mutant is a small edit of an added line that no test notices.

use std::time::{Duration, Instant};

use bstr::ByteSlice;
use prosecute_ecosystem::{InlineTests, Mutation, Source};
use prosecute_protocol::finding::{Ending, Side};
use prosecute_protocol::rails::{Audit, HollowTest, Mutant, Suite};
use prosecute_protocol::text::{clip, shell_word};
use prosecute_repo::mask::mask;
use prosecute_repo::{FileKind, Kind, Project, Tree, is_test_path, new_tests};

use crate::VerifierError;
use crate::edits::Variant;
use crate::runner::{ChangeRunner, script_of};
use crate::sandbox::RunLimits;
use crate::workspace::in_directory;

/// The audit reports at most this many hollow tests, and this many surviving mutants.
const LEADS_MAX: usize = 50;
const TIME_FACTOR: u32 = 4;
const TIME_MARGIN: Duration = Duration::from_secs(5);
const TEXT_BYTES_MAX: usize = 200;

struct Auditor<'a> {
    runner: &'a ChangeRunner<'a>,
    head: &'a Tree,
    deadline: Instant,
    audit: Audit,
}

/// A mutation that has yet to be tried.
struct Candidate<'a> {
    path: &'a str,
    mutation: Mutation,
    /// How many other mutations of the same line come before this one.
    rank_in_line: usize,
}

pub(crate) fn audit(runner: &ChangeRunner, suites: &[Suite], time: Duration) -> Result<Audit, VerifierError> {
    let head = runner.stored_change.tree(Side::Head).ok_or(VerifierError::NoTree)?;
    let mut auditor = Auditor {
        runner,
        head,
        deadline: Instant::now() + time,
        audit: Audit::default(),
    };
    for project in runner.stored_change.projects() {
        if let Some(suite) = &project.suite
            && suites.contains(suite)
        {
            let usual_time = runner.baseline(suite)?.time;
            auditor.find_hollow(project, suite, usual_time)?;
            auditor.find_survivors(project, suite, usual_time)?;
        }
    }
    auditor.audit.hollow.truncate(LEADS_MAX);
    auditor.audit.survivors.truncate(LEADS_MAX);
    Ok(auditor.audit)
}

/// Whether the path is a source file that the suite may test. A detected suite tests only its project's language.
fn is_tested_source(project: &Project, suite: &Suite, path: &str) -> bool {
    project.contains(path) && Kind::of_source(path).is_some_and(|kind| !suite.detected || project.kind == Some(kind))
}

/// Returns a script that runs a single test, or None if the project has no command for that.
pub(crate) fn single_test_script(project: &Project, path: &str, name: &str) -> Option<String> {
    let file = path[project.path.len()..].trim_start_matches('/');
    let directory = file.rsplit_once('/').map_or(".", |(directory, _)| directory);
    let fields = [("{file}", file), ("{directory}", directory), ("{name}", name)];
    let fill = |word: &str| match fields.iter().find(|(field, _)| word.contains(field)) {
        Some((field, value)) => word.replace(field, &shell_word(value)),
        None => word.to_owned(),
    };
    let words: Vec<_> = project.one_test.as_ref()?.split(' ').map(fill).collect();
    Some(in_directory(&project.path, &words.join(" ")))
}

/// Returns the time limit for tests on an edited tree, given how long they usually take. An edit may loop for ever.
pub(crate) fn time_limit_after_edit(usual_time: Duration) -> Duration {
    usual_time * TIME_FACTOR + TIME_MARGIN
}

impl<'a> Auditor<'a> {
    /// Whether the script passes on the variant. Returns None if the audit's deadline left too little time to find out.
    fn passes(&self, variant: &Variant, script: &str, usual_time: Duration) -> Result<Option<bool>, VerifierError> {
        let left = self.deadline.saturating_duration_since(Instant::now());
        if left < usual_time {
            return Ok(None);
        }
        let full_limit = time_limit_after_edit(usual_time);
        let limits = RunLimits {
            time: full_limit.min(left),
            ..self.runner.verifier.options.limits_for_projects()
        };
        let observed = self.runner.run_within(variant, script, limits)?;
        if observed.ending == Ending::TimedOut && left < full_limit {
            return Ok(None);
        }
        Ok(Some(observed.passed()))
    }

    /// Returns a variant with base's source and head's tests, or None if the change has no source to revert.
    fn reverted(&self, project: &Project, suite: &Suite) -> Result<Option<Variant>, VerifierError> {
        let stored_change = &self.runner.stored_change;
        let base = stored_change.tree(Side::Base).ok_or(VerifierError::NoTree)?;
        let mut variant = Variant::plain(Side::Base);
        let mut has_source = false;
        let changed_files = stored_change
            .files()
            .iter()
            .filter_map(|diff| self.head.file(&diff.path));
        for file in changed_files.filter(|file| project.contains(&file.path)) {
            let is_test = is_test_path(&file.path);
            // This splits a file into its code and its tests.
            let split = |content: Vec<u8>| match is_test {
                true => (Vec::new(), content),
                false => InlineTests::of(&file.path, &content).split(&content),
            };
            let (new_code, new_tests) = split(self.head.read(file)?);
            let is_copied = is_test || (!new_tests.is_empty() && base.file(&file.path).is_some());
            if is_copied
                && matches!(file.kind, FileKind::File | FileKind::Executable)
                && let Some(old) = variant.open(base, &file.path)?
            {
                let (old_code, _) = split(std::mem::take(&mut old.content));
                has_source |= old_code.trim_ascii() != new_code.trim_ascii();
                old.content = [old_code, new_tests].concat();
            } else {
                has_source |= !is_test && is_tested_source(project, suite, &file.path);
            }
        }
        Ok(has_source.then_some(variant))
    }

    /// Records the project's new tests that pass with base's source too.
    fn find_hollow(&mut self, project: &Project, suite: &Suite, usual_time: Duration) -> Result<(), VerifierError> {
        let mut tests = new_tests(self.runner.stored_change.files());
        // An inline test in a new file cannot be copied to base, which has no such file.
        let in_base = |path| {
            self.runner
                .stored_change
                .tree(Side::Base)
                .is_some_and(|base| base.file(path).is_some())
        };
        tests.retain(|&(path, ..)| is_tested_source(project, suite, path) && (is_test_path(path) || in_base(path)));
        let Some(reverted) = self.reverted(project, suite)? else {
            return Ok(());
        };
        if tests.is_empty() {
            return Ok(());
        }
        let all_pass = self.passes(&reverted, &script_of(suite), usual_time)?;
        for (path, line, name) in tests {
            let passes = match (all_pass, single_test_script(project, path, name)) {
                (Some(false), Some(script)) => self.passes(&reverted, &script, usual_time)?,
                (Some(false), None) => None,
                (known, _) => known,
            };
            match passes {
                Some(true) => {
                    self.audit.hollow.push(HollowTest {
                        path: path.into(),
                        line,
                        name: clip(name, TEXT_BYTES_MAX),
                    });
                }
                Some(false) => {}
                None => self.audit.untried += 1,
            }
        }
        Ok(())
    }

    /// Records the mutants with which the suite still passes. A passing suite also shows that the mutant builds.
    fn find_survivors(&mut self, project: &Project, suite: &Suite, usual_time: Duration) -> Result<(), VerifierError> {
        let candidates = self.candidates(project, suite)?;
        let total = candidates.len();
        for (tried, Candidate { path, mutation, .. }) in candidates.into_iter().enumerate() {
            let mut variant = Variant::plain(Side::Head);
            let Some(file) = variant.open(self.head, path)? else {
                continue;
            };
            let original = line_at(&file.content, &mutation);
            file.content.splice(mutation.range.clone(), mutation.text.bytes());
            let mutated = line_at(&file.content, &mutation);
            let Some(survives) = self.passes(&variant, &script_of(suite), usual_time)? else {
                self.audit.untried += total - tried;
                break;
            };
            self.audit.mutants_tried += 1;
            if survives {
                self.audit.survivors.push(Mutant {
                    path: path.into(),
                    line: mutation.line,
                    original,
                    mutated,
                });
            }
        }
        Ok(())
    }

    /// Returns the mutations of the lines that the change adds outside tests, in the order in which to try them.
    fn candidates(&self, project: &Project, suite: &Suite) -> Result<Vec<Candidate<'a>>, VerifierError> {
        let mut candidates = Vec::new();
        for diff in self.runner.stored_change.files() {
            if !is_tested_source(project, suite, &diff.path) || is_test_path(&diff.path) {
                continue;
            }
            let Some(file) = self.head.file(&diff.path) else {
                continue;
            };
            let content = self.head.read(file)?;
            let added = diff.added_lines();
            let Some(source) = Source::parse(&file.path, &content) else {
                continue;
            };
            let mut mutations = source.mutations(|line| added.binary_search(&line).is_ok());
            let tests = InlineTests::of(&file.path, &content);
            mutations.retain(|mutation| !tests.contains_line(mutation.line));
            for of_one_line in mutations.chunk_by(|one, next| one.line == next.line) {
                for (rank_in_line, mutation) in of_one_line.iter().enumerate() {
                    candidates.push(Candidate {
                        path: &file.path,
                        mutation: mutation.clone(),
                        rank_in_line,
                    });
                }
            }
        }
        // Time may run out, so every line gets its first mutant before any line gets a second.
        candidates.sort_by_key(|candidate| candidate.rank_in_line);
        Ok(candidates)
    }
}

/// Returns the line of `content` on which the mutation lies, masked and clipped for the report.
fn line_at(content: &[u8], mutation: &Mutation) -> String {
    let line = content.lines().nth(mutation.line as usize - 1).unwrap_or_default();
    clip(&mask(String::from_utf8_lossy(line).trim()), TEXT_BYTES_MAX)
}
