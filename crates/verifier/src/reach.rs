//! Whether a script runs any of the code that the change touches.

use prosecute_ecosystem::output::shows_failure_to_start;
use prosecute_ecosystem::{FileType, Grammar, InlineTests};
use prosecute_protocol::finding::{Ending, Side};
use prosecute_repo::{file_name, is_test_path};

use crate::VerifierError;
use crate::bench::Bench;
use crate::edits::Variant;
use crate::tripwire::{MARK, wire};

const FILES_WIRED_MAX: usize = 200;
const TESTS_EMPTIED_MAX: usize = 500;

/// None where that cannot be told.
pub(crate) fn reaches_change(bench: &Bench, script: &str) -> Result<Option<bool>, VerifierError> {
    let tree = bench.stored_change.tree(Side::Head).ok_or(VerifierError::NoTree)?;
    let mut variant = Variant::plain(Side::Head);
    for diff in bench.stored_change.files().iter().filter(|it| !is_test_path(&it.path) && tree.file(&it.path).is_some())
    {
        let touched = diff.touched_lines();
        if touched.is_empty() || variant.files.len() >= FILES_WIRED_MAX {
            continue;
        }
        let Ok(file) = variant.open(tree, &diff.path)? else { continue };
        if Grammar::of(&file.path, &file.content).is_some() {
            let tests = InlineTests::of(&file.path, &file.content);
            let mut start = 0;
            for (line, number) in file.content.split_inclusive(|&byte| byte == b'\n').zip(1..) {
                start += line.len();
                let at = start - line.trim_ascii_start().len();
                if at < start && touched.binary_search(&number).is_ok() && !tests.contains_line(number) {
                    file.spans.push(at..at + 1);
                }
            }
        }
    }
    let wired = wire(&variant, None);
    let can_tell = wired.is_some();
    let mut variant = wired.unwrap_or(Variant::plain(Side::Head));
    // However a script starts the tests, they then reach nothing.
    let is_test = |path: &str| {
        is_test_path(file_name(path)) && Grammar::of(path, b"").is_some_and(|grammar| grammar.can_empty_tests)
    };
    for test in tree.files().iter().filter(|it| is_test(&it.path)).take(TESTS_EMPTIED_MAX) {
        variant.open(tree, &test.path)?.into_iter().for_each(|file| file.content.clear());
    }
    let run = bench.run(&variant, script)?;
    if matches!(run.ending, Ending::Exit(126 | 127)) || shows_failure_to_start(&run.output) {
        return Ok(Some(false));
    }
    if can_tell {
        return Ok(Some(run.left(MARK)));
    }
    // With no tripwire, a script that ends alike without the changed programs has not used them.
    let is_program = |path: &&String| {
        !is_test_path(path) && FileType::of(path).and_then(FileType::tool).is_some() && tree.file(path).is_some()
    };
    let programs: Vec<_> = bench.stored_change.files().iter().map(|it| &it.path).filter(is_program).collect();
    if programs.is_empty() || programs.len() > FILES_WIRED_MAX {
        return Ok(None);
    }
    for path in programs {
        variant.open(tree, path)?.into_iter().for_each(|file| file.content.clear());
    }
    Ok((bench.run(&variant, script)?.kept() == run.kept()).then_some(false))
}
