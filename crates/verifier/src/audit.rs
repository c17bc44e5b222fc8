//! Asks how much green tests are worth: hollow tests and surviving mutants, within a time.

use std::time::{Duration, Instant};

use prosecute_ecosystem::{InlineTests, Mutation, Source};
use prosecute_protocol::finding::{Ending, Side};
use prosecute_protocol::rails::{Audit, HollowTest, Mutant, Suite};
use prosecute_protocol::text::{clip, shell_word};
use prosecute_repo::mask::mask;
use prosecute_repo::{FileKind, Kind, Project, Tree, is_test_path, new_tests};

use crate::VerifierError;
use crate::bench::{Bench, script_of};
use crate::edits::Variant;
use crate::sandbox::Limits;
use crate::workspace::in_directory;

const LEADS_MAX: usize = 50;
/// A mutant may loop for ever, so it gets a few times what the tests took, and this much more.
const TIME_FACTOR: u32 = 4;
const TIME_MARGIN: Duration = Duration::from_secs(5);

struct Auditor<'a> {
    bench: &'a Bench<'a>,
    head: &'a Tree,
    deadline: Instant,
    audit: Audit,
}

pub(crate) fn audit(bench: &Bench, suites: &[Suite], time: Duration) -> Result<Audit, VerifierError> {
    let head = bench.stored_change.tree(Side::Head).ok_or(VerifierError::NoTree)?;
    let mut auditor = Auditor { bench, head, deadline: Instant::now() + time, audit: Audit::default() };
    for (project, suite) in
        bench.stored_change.projects().iter().filter_map(|project| Some((project, project.suite.as_ref()?)))
    {
        if suites.contains(suite) {
            let usual = bench.baseline(suite)?.time;
            auditor.find_hollow(project, suite, usual)?;
            auditor.find_survivors(project, suite, usual)?;
        }
    }
    auditor.audit.hollow.truncate(LEADS_MAX);
    auditor.audit.survivors.truncate(LEADS_MAX);
    Ok(auditor.audit)
}

fn is_of(project: &Project, suite: &Suite, path: &str) -> bool {
    project.contains(path) && Kind::of_source(path).is_some_and(|kind| !suite.detected || project.kind == Some(kind))
}

/// Runs one test of the project, where its runner is known.
pub(crate) fn script_of_one(project: &Project, path: &str, name: &str) -> Option<String> {
    let file = path[project.path.len()..].trim_start_matches('/');
    let directory = file.rsplit_once('/').map_or(".", |(directory, _)| directory);
    let fields = [("{file}", file), ("{directory}", directory), ("{name}", name)];
    let fill = |word: &str| match fields.iter().find(|(field, _)| word.contains(field)) {
        Some((field, value)) => word.replace(field, &shell_word(value)),
        None => word.to_owned(),
    };
    Some(in_directory(&project.path, &project.one_test.as_ref()?.split(' ').map(fill).collect::<Vec<_>>().join(" ")))
}

/// What an edited tree gets for tests that usually take this long.
pub(crate) fn fair_time(usual: Duration) -> Duration {
    usual * TIME_FACTOR + TIME_MARGIN
}

impl Auditor<'_> {
    /// None if there was no time to find out.
    fn passes(&self, variant: &Variant, script: &str, usual: Duration) -> Result<Option<bool>, VerifierError> {
        let left = self.deadline.saturating_duration_since(Instant::now());
        if left < usual {
            return Ok(None);
        }
        let fair = fair_time(usual);
        let limits = Limits { time: fair.min(left), ..self.bench.verifier.options.limits_for_projects() };
        let observed = self.bench.run_within(variant, script, limits)?;
        Ok((observed.ending != Ending::TimedOut || fair <= left).then(|| observed.passed()))
    }

    /// Base's source under head's tests. None if the change has no source to revert.
    fn reverted(&self, project: &Project, suite: &Suite) -> Result<Option<Variant>, VerifierError> {
        let stored_change = &self.bench.stored_change;
        let base = stored_change.tree(Side::Base).ok_or(VerifierError::NoTree)?;
        let (mut variant, mut has_source) = (Variant::plain(Side::Base), false);
        for file in stored_change
            .files()
            .iter()
            .filter_map(|file| self.head.file(&file.path))
            .filter(|it| project.contains(&it.path))
        {
            let is_test = is_test_path(&file.path);
            let split = |content: Vec<u8>| match is_test {
                true => (Vec::new(), content),
                false => InlineTests::of(&file.path, &content).split(&content),
            };
            let (new_code, new_tests) = split(self.head.read(file)?);
            let is_copied = is_test || (!new_tests.is_empty() && base.file(&file.path).is_some());
            if is_copied
                && matches!(file.kind, FileKind::File | FileKind::Executable)
                && let Ok(old) = variant.open(base, &file.path)?
            {
                let (old_code, _) = split(std::mem::take(&mut old.content));
                has_source |= old_code.trim_ascii() != new_code.trim_ascii();
                old.content = [old_code, new_tests].concat();
            } else {
                has_source |= !is_test && is_of(project, suite, &file.path);
            }
        }
        Ok(has_source.then_some(variant))
    }

    fn find_hollow(&mut self, project: &Project, suite: &Suite, usual: Duration) -> Result<(), VerifierError> {
        let mut tests = new_tests(self.bench.stored_change.files());
        // An inline test in a new file has no place in base.
        let in_base = |path| self.bench.stored_change.tree(Side::Base).is_some_and(|base| base.file(path).is_some());
        tests.retain(|&(path, ..)| is_of(project, suite, path) && (is_test_path(path) || in_base(path)));
        let Some(reverted) = self.reverted(project, suite)?.filter(|_| !tests.is_empty()) else { return Ok(()) };
        let all_pass = self.passes(&reverted, &script_of(suite), usual)?;
        for (path, line, name) in tests {
            let passes = match (all_pass, script_of_one(project, path, name)) {
                (Some(false), Some(script)) => self.passes(&reverted, &script, usual)?,
                (Some(false), None) => None,
                (known, _) => known,
            };
            self.audit.untried += usize::from(passes.is_none());
            self.audit.hollow.extend((passes == Some(true)).then(|| HollowTest {
                path: path.into(),
                line,
                name: clip(name, 200),
            }));
        }
        Ok(())
    }

    /// The tests pass for a survivor, so it builds.
    fn find_survivors(&mut self, project: &Project, suite: &Suite, usual: Duration) -> Result<(), VerifierError> {
        let mut candidates = Vec::new();
        for diff in self
            .bench
            .stored_change
            .files()
            .iter()
            .filter(|it| is_of(project, suite, &it.path) && !is_test_path(&it.path))
        {
            let Some(file) = self.head.file(&diff.path) else { continue };
            let (content, added) = (self.head.read(file)?, diff.added_lines());
            let Some(source) = Source::parse(&file.path, &content) else { continue };
            let mut found = source.mutations(|line| added.binary_search(&line).is_ok());
            let tests = InlineTests::of(&file.path, &content);
            found.retain(|mutation| !tests.contains_line(mutation.line));
            for line in found.chunk_by(|one, next| one.line == next.line) {
                candidates.extend(
                    line.iter().enumerate().map(|(round, mutation)| (round, file.path.as_str(), mutation.clone())),
                );
            }
        }
        // One on each line before a second on any, since time may run out.
        candidates.sort_by_key(|(round, ..)| *round);
        let total = candidates.len();
        for (tried, (_, path, mutation)) in candidates.into_iter().enumerate() {
            let mut variant = Variant::plain(Side::Head);
            let Ok(file) = variant.open(self.head, path)? else { continue };
            let original = line_at(&file.content, &mutation);
            file.content.splice(mutation.range.clone(), mutation.text.bytes());
            let mutant =
                Mutant { path: path.into(), line: mutation.line, original, mutated: line_at(&file.content, &mutation) };
            let Some(survives) = self.passes(&variant, &script_of(suite), usual)? else {
                self.audit.untried += total - tried;
                break;
            };
            self.audit.mutants_tried += 1;
            self.audit.survivors.extend(survives.then_some(mutant));
        }
        Ok(())
    }
}

fn line_at(content: &[u8], mutation: &Mutation) -> String {
    let line = content.split(|&byte| byte == b'\n').nth(mutation.line as usize - 1).unwrap_or_default();
    clip(&mask(String::from_utf8_lossy(line).trim()), 200)
}
