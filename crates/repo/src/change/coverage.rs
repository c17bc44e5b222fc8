//! Writes notes on the parts of a change that the lenses do not see as they are.

use prosecute_protocol::case::FileStatus;
use prosecute_protocol::text::{count, name_some};

use crate::diff::FileDiff;
use crate::git::lfs::Pointer;
use crate::text::mask::mask;

/// Returns the notes on submodules, Git LFS files, lock files and masked lines. `excerpts` are the parts of lock files
/// that the lenses read.
pub(crate) fn notes(files: &[FileDiff], excerpts: &[FileDiff]) -> Vec<String> {
    let reviewed = || files.iter().filter(|file| file.left_out.is_none());
    let mut notes = Vec::new();
    let submodules: Vec<_> = reviewed()
        .filter(|file| file.status == FileStatus::Submodule)
        .map(|file| file.path.clone())
        .collect();
    if !submodules.is_empty() {
        notes.push(format!(
            "the code inside the submodule {} is unread: the lenses saw only which commit it points to. Review that \
             change in the submodule's own repository",
            name_some(&submodules)
        ));
    }
    let pointers: Vec<_> = reviewed()
        .filter(|file| is_lfs_pointer_in_head(file))
        .map(|file| file.path.clone())
        .collect();
    if !pointers.is_empty() {
        notes.push(format!(
            "the new content of {} is unread: it is kept in Git LFS, so the diff shows only its hash and size",
            name_some(&pointers)
        ));
    }
    let lock_files: Vec<_> = excerpts.iter().map(|excerpt| excerpt.path.clone()).collect();
    if !lock_files.is_empty() {
        notes.push(format!(
            "the lenses read the lines of {} that no change of version explains, such as a new source or hash",
            name_some(&lock_files)
        ));
    }
    let masked: Vec<_> = reviewed().chain(excerpts).flat_map(masked_lines).collect();
    if !masked.is_empty() {
        notes.push(format!(
            "what looks like a secret was masked on {}, so no lens saw its value: {}",
            count(masked.len(), "changed line"),
            name_some(&masked)
        ));
    }
    notes
}

/// Whether head has a Git LFS pointer for this file. A pointer is so short that one hunk shows all of it.
fn is_lfs_pointer_in_head(file: &FileDiff) -> bool {
    let [hunk] = &file.hunks[..] else { return false };
    let rows = hunk.rows().filter(|row| matches!(row.mark, ' ' | '+'));
    let text: String = rows.flat_map(|row| [row.text, "\n"]).collect();
    Pointer::parse(&text).is_some()
}

/// Returns each changed line that has a mask, as `path:line`. A hunk is masked as a whole, since a private key spans
/// lines.
fn masked_lines(file: &FileDiff) -> Vec<String> {
    let mut places = Vec::new();
    for hunk in &file.hunks {
        let text: String = hunk.rows().map(|row| row.render()).collect();
        let masked = mask(&text);
        for (row, (line, shown)) in hunk.rows().zip(text.split('\n').zip(masked.split('\n'))) {
            match row.mark {
                '+' if line != shown => places.push(format!("{}:{}", file.path, row.new)),
                '-' if line != shown => places.push(format!("{}:{} of base", file.path, row.old)),
                _ => {}
            }
        }
    }
    places
}
