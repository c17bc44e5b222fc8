//! Whether a script runs any of the code that the change touches.

use prosecute_protocol::Side;
use prosecute_repo::{is_test_path, tests_start};

use crate::VerifierError;
use crate::bench::Bench;
use crate::edits::Variant;
use crate::syntax::Language;
use crate::tripwire::{MARK, wire};

const FILES_WIRED_MAX: usize = 200;

/// None where that cannot be told.
pub(crate) fn reaches_change(bench: &Bench, script: &str) -> Result<Option<bool>, VerifierError> {
    let tree = bench.subject.tree(Side::Head).ok_or(VerifierError::NoTree)?;
    let mut variant = Variant::plain(Side::Head);
    for diff in bench.subject.files().iter().filter(|it| !is_test_path(&it.path) && tree.file(&it.path).is_some()) {
        let touched = diff.touched_lines();
        if touched.is_empty() || variant.files.len() >= FILES_WIRED_MAX {
            continue;
        }
        let Ok(file) = variant.open(tree, &diff.path)? else { continue };
        if Language::of(&file.path, &file.content).is_some() {
            let (mut start, end) = (0, tests_start(&file.path, &file.content));
            for (line, number) in file.content[..end].split_inclusive(|&byte| byte == b'\n').zip(1..) {
                start += line.len();
                let at = start - line.trim_ascii_start().len();
                file.spans.extend((at < start && touched.binary_search(&number).is_ok()).then(|| at..at + 1));
            }
        }
    }
    let Some(wired) = wire(&variant, None) else { return Ok(None) };
    Ok(Some(bench.run(&wired, script)?.left(MARK)))
}
