//! Finds out whether a script runs any of the code that the change touches.

use bstr::ByteSlice;
use prosecute_ecosystem::output::shows_failure_to_start;
use prosecute_ecosystem::{FileType, Grammar, InlineTests};
use prosecute_protocol::finding::{Ending, Side};
use prosecute_repo::{Tree, file_name, is_test_path};

use crate::VerifierError;
use crate::edits::{EditedFile, Variant};
use crate::runner::ChangeRunner;
use crate::tripwire::{MARK, wire};

const FILES_WIRED_MAX: usize = 200;
const TESTS_EMPTIED_MAX: usize = 500;

/// Whether the script runs changed code without the help of the project's tests. Returns None if that cannot be told.
pub(crate) fn reaches_change(runner: &ChangeRunner, script: &str) -> Result<Option<bool>, VerifierError> {
    let head = runner.stored_change.tree(Side::Head).ok_or(VerifierError::NoTree)?;
    let wired = wire(&with_touched_lines_marked(runner, head)?, None);
    let has_tripwire = wired.is_some();
    let mut variant = wired.unwrap_or(Variant::plain(Side::Head));
    // The test files are emptied, so that a script which only starts the tests reaches nothing, however it starts them.
    let is_test = |path: &str| {
        is_test_path(file_name(path)) && Grammar::of(path, b"").is_some_and(|grammar| grammar.can_empty_tests)
    };
    for test in head
        .files()
        .iter()
        .filter(|file| is_test(&file.path))
        .take(TESTS_EMPTIED_MAX)
    {
        empty_file(&mut variant, head, &test.path)?;
    }
    let run = runner.run(&variant, script)?;
    if matches!(run.ending, Ending::Exit(126 | 127)) || shows_failure_to_start(&run.output) {
        return Ok(Some(false));
    }
    if has_tripwire {
        return Ok(Some(run.has_mark(MARK)));
    }
    // There is no tripwire. If the run is the same once the changed programs are emptied, the script has not used them.
    let is_program = |path: &&String| {
        !is_test_path(path) && FileType::of(path).and_then(FileType::tool).is_some() && head.file(path).is_some()
    };
    let programs: Vec<_> = runner
        .stored_change
        .files()
        .iter()
        .map(|diff| &diff.path)
        .filter(is_program)
        .collect();
    if programs.is_empty() || programs.len() > FILES_WIRED_MAX {
        return Ok(None);
    }
    for path in programs {
        empty_file(&mut variant, head, path)?;
    }
    let is_same_run = runner.run(&variant, script)?.for_report() == run.for_report();
    Ok(if is_same_run { Some(false) } else { None })
}

/// Returns head with a span on each line of code that the change touches. The spans tell [`wire`] where tripwires go.
fn with_touched_lines_marked(runner: &ChangeRunner, head: &Tree) -> Result<Variant, VerifierError> {
    let mut variant = Variant::plain(Side::Head);
    for diff in runner.stored_change.files() {
        if is_test_path(&diff.path) || head.file(&diff.path).is_none() {
            continue;
        }
        let touched = diff.touched_lines();
        if touched.is_empty() || variant.files.len() >= FILES_WIRED_MAX {
            continue;
        }
        if let Some(file) = variant.open(head, &diff.path)?
            && Grammar::of(&file.path, &file.content).is_some()
        {
            mark_lines(file, &touched);
        }
    }
    Ok(variant)
}

/// Adds a span on the first non-blank byte of each of these lines, except in inline tests. `numbers` must be sorted.
fn mark_lines(file: &mut EditedFile, numbers: &[u32]) {
    let tests = InlineTests::of(&file.path, &file.content);
    let mut line_end = 0;
    for (line, number) in file.content.lines_with_terminator().zip(1..) {
        line_end += line.len();
        let text_start = line_end - line.trim_ascii_start().len();
        if text_start < line_end && numbers.binary_search(&number).is_ok() && !tests.contains_line(number) {
            file.spans.push(text_start..text_start + 1);
        }
    }
}

fn empty_file(variant: &mut Variant, tree: &Tree, path: &str) -> Result<(), VerifierError> {
    if let Some(file) = variant.open(tree, path)? {
        file.content.clear();
    }
    Ok(())
}
