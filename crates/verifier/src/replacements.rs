//! Turns a proven fix into replacements of whole lines of head, which is the form that a forge's suggestions and
//! `git apply` need.

use std::time::{Duration, Instant};

use prosecute_protocol::finding::Replacement;
use prosecute_protocol::limits::FIX_BYTES_MAX;
use prosecute_repo::mask::mask;
use similar::{Algorithm, DiffOp, capture_diff_slices_deadline, group_diff_ops};

use crate::edits::{EditedFile, Variant};

const CONTEXT_LINES: usize = 3;
/// A diff that runs out of this time is still correct, but may not be the shortest.
const DIFF_TIME_MAX: Duration = Duration::from_secs(2);

/// Returns the replacements that make up the fix. Returns none at all if the lines are not UTF-8 or are too long, or if
/// they hold a secret, since a masked line would not apply.
pub(crate) fn of(fixed: &Variant) -> Vec<Replacement> {
    let by_file: Option<Vec<_>> = fixed.files.iter().map(of_file).collect();
    let replacements = by_file.unwrap_or_default().concat();
    let texts: Vec<_> = replacements.iter().map(whole_text).collect();
    let bytes: usize = texts.iter().map(String::len).sum();
    let can_be_shown = bytes <= 2 * FIX_BYTES_MAX && texts.iter().all(|text| mask(text) == *text);
    if can_be_shown { replacements } else { Vec::new() }
}

fn whole_text(replacement: &Replacement) -> String {
    let Replacement {
        before,
        removed,
        added,
        after,
        ..
    } = replacement;
    [before, removed, added, after]
        .into_iter()
        .flatten()
        .map(String::as_str)
        .collect()
}

/// Returns None if the file is not UTF-8, or if a replacement or its context has a masked line.
fn of_file(file: &EditedFile) -> Option<Vec<Replacement>> {
    if file.utf_16_encoder.is_some() {
        return None;
    }
    let old_text = str::from_utf8(file.original.as_deref().unwrap_or_default()).ok()?;
    let new_text = str::from_utf8(&file.content).ok()?;
    let old: Vec<_> = old_text.split_inclusive('\n').collect();
    let new: Vec<_> = new_text.split_inclusive('\n').collect();
    // The whole file is masked, since the mask does not recognise some lines of a private key when it sees them alone.
    let is_masked: Vec<_> = mask(old_text)
        .split_inclusive('\n')
        .zip(&old)
        .map(|(masked, line)| masked != *line)
        .collect();
    let owned = |lines: &[&str]| lines.iter().map(|line| (*line).to_owned()).collect();
    let operations = capture_diff_slices_deadline(Algorithm::Myers, &old, &new, Some(Instant::now() + DIFF_TIME_MAX));
    let replacement = |group: Vec<DiffOp>| {
        let first = group.first()?;
        let last = group.last()?;
        let start = first.old_range().start;
        let end = last.old_range().end;
        let with_context = start.saturating_sub(CONTEXT_LINES)..old.len().min(end + CONTEXT_LINES);
        if is_masked.get(with_context.clone())?.contains(&true) {
            return None;
        }
        Some(Replacement {
            path: file.path.clone(),
            is_new_file: file.original.is_none(),
            line: start as u32 + 1,
            before: owned(&old[with_context.start..start]),
            removed: owned(&old[start..end]),
            added: owned(&new[first.new_range().start..last.new_range().end]),
            after: owned(&old[end..with_context.end]),
        })
    };
    group_diff_ops(operations, 0).into_iter().map(replacement).collect()
}
