//! The diff of two trees, with the programs that git takes for binary shown as text.

use std::collections::HashSet;

use prosecute_protocol::FileStatus;
use prosecute_protocol::limits::FILE_BYTES_MAX;

use crate::diff::{FileDiff, Hunk};
use crate::git::Git;
use crate::kinds::is_source;
use crate::text_file::Wide;
use crate::{RepoError, patch};

/// UTF-16, or one NUL byte in a comment, must not hide a program from review.
pub(crate) fn is_disguised(file: &FileDiff) -> bool {
    file.status == FileStatus::Binary && is_source(&file.path)
}

pub(crate) fn diff(git: &Git, base: &str, head: &str) -> Result<Vec<FileDiff>, RepoError> {
    let (disguised, mut files): (Vec<_>, Vec<_>) = run(git, base, head, &[])?.into_iter().partition(is_disguised);
    if disguised.is_empty() {
        return Ok(files);
    }
    let paths: Vec<_> = disguised.iter().flat_map(|file| [file.base_path(), &file.path]).collect();
    let shown = run(git, &in_utf_8(git, base, &paths)?, &in_utf_8(git, head, &paths)?, &paths)?;
    let shown_paths: HashSet<_> = shown.iter().flat_map(|file| [file.base_path(), &file.path]).collect();
    files.extend(disguised.iter().filter(|file| !shown_paths.contains(file.path.as_str())).map(only_encoded_anew));
    Ok([files, shown].concat())
}

fn run(git: &Git, base: &str, head: &str, as_text: &[&str]) -> Result<Vec<FileDiff>, RepoError> {
    let output = git.diff(base, head, as_text)?;
    patch::files_of(&output).map_err(|source| RepoError::Patch { name: "git's diff".to_owned(), source })
}

/// The tree, with those of the files that are UTF-16 turned into UTF-8.
fn in_utf_8(git: &Git, tree: &str, paths: &[&str]) -> Result<String, RepoError> {
    let (listing, paths) = (git.list(tree)?, paths.iter().copied().collect::<HashSet<_>>());
    let files: Vec<_> =
        listing.iter().filter(|it| it.is_file() && it.size <= FILE_BYTES_MAX && paths.contains(&*it.path)).collect();
    let mut entries = String::new();
    git.read_each(&files, |index, content| {
        if let Some(wide) = Wide::of(&content) {
            let object = git.feed(&["hash-object", "-w", "--stdin"], &wide.decode(&content))?;
            let (file, object) = (files[index], String::from_utf8_lossy(&object));
            entries += &format!("{} {}\t{}\0", file.mode, object.trim(), file.path);
        }
        Ok(())
    })?;
    if entries.is_empty() {
        return Ok(tree.to_owned());
    }
    git.text(&["read-tree", tree])?;
    git.feed(&["update-index", "-z", "--index-info"], entries.as_bytes())?;
    git.text(&["write-tree"])
}

fn only_encoded_anew(file: &FileDiff) -> FileDiff {
    let lines = vec!["\\ The text is the same, and its encoding has changed to or from UTF-16".to_owned()];
    let hunks = vec![Hunk { old_start: 1, new_start: 1, section: String::new(), lines }];
    FileDiff { status: FileStatus::Modified, hunks, ..file.clone() }
}
