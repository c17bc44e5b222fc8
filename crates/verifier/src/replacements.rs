//! A proven fix as whole lines of head, which is how a forge suggests one and `git apply` takes one.

use std::time::{Duration, Instant};

use prosecute_protocol::finding::Replacement;
use prosecute_protocol::limits::FIX_BYTES_MAX;
use prosecute_repo::mask::mask;
use similar::{Algorithm, capture_diff_slices_deadline, group_diff_ops};

use crate::edits::{EditedFile, Variant};

const CONTEXT_LINES: usize = 3;
/// After this, the diff is still right, and no longer the shortest.
const DIFF_TIME_MAX: Duration = Duration::from_secs(2);

/// Empty if the lines are not UTF-8, are too long, or hold a secret, since a masked line would not apply.
pub(crate) fn of(fixed: &Variant) -> Vec<Replacement> {
    let all: Vec<_> = fixed.files.iter().map(of_file).collect::<Option<Vec<_>>>().unwrap_or_default().concat();
    let text = |it: &Replacement| [&it.before[..], &it.removed, &it.added, &it.after].concat().concat();
    let can_be_shown = all.iter().map(|it| text(it).len()).sum::<usize>() <= 2 * FIX_BYTES_MAX
        && all.iter().map(text).all(|text| mask(&text) == text);
    if can_be_shown { all } else { Vec::new() }
}

fn of_file(file: &EditedFile) -> Option<Vec<Replacement>> {
    if file.wide.is_some() {
        return None;
    }
    let (old, new) =
        (str::from_utf8(file.original.as_deref().unwrap_or_default()).ok()?, str::from_utf8(&file.content).ok()?);
    let is_masked: Vec<_> =
        mask(old).split_inclusive('\n').zip(old.split_inclusive('\n')).map(|(shown, line)| shown != line).collect();
    let [old, new] = [old, new].map(|text| text.split_inclusive('\n').collect::<Vec<_>>());
    let owned = |lines: &[&str]| lines.iter().map(|line| (*line).to_owned()).collect();
    let operations = capture_diff_slices_deadline(Algorithm::Myers, &old, &new, Some(Instant::now() + DIFF_TIME_MAX));
    let replacement = |group: Vec<similar::DiffOp>| {
        let (first, last) = (group.first()?, group.last()?);
        let (start, end) = (first.old_range().start, last.old_range().end);
        let around = start.saturating_sub(CONTEXT_LINES)..old.len().min(end + CONTEXT_LINES);
        // Some lines of a private key are no secret to a mask that sees them alone.
        is_masked.get(around.clone()).filter(|lines| !lines.contains(&true))?;
        Some(Replacement {
            path: file.path.clone(),
            is_new_file: file.original.is_none(),
            line: start as u32 + 1,
            before: owned(&old[around.start..start]),
            removed: owned(&old[start..end]),
            added: owned(&new[first.new_range().start..last.new_range().end]),
            after: owned(&old[end..around.end]),
        })
    };
    group_diff_ops(operations, 0).into_iter().map(replacement).collect()
}
