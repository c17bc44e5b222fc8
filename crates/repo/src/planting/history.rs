//! The diffs that were merged into the default branch.

use std::path::Path;

use prosecute_ecosystem::names::is_test_path;

use crate::git::Git;
use crate::git::sides::default_branch_tip;
use crate::{Kind, RepoError};

const COMMITS_READ_MAX: &str = "--max-count=200";

#[derive(Debug, Clone)]
pub struct MergedDiff {
    pub base: String,
    pub head: String,
    /// Lines added to code that is no test, in a language that we parse.
    pub code_lines: usize,
    pub changed_lines: usize,
}

/// Newest first. A merge is the diff from its first parent.
pub fn merged_diffs(directory: &Path) -> Result<Vec<MergedDiff>, RepoError> {
    let git = Git::discover(directory)?.ok_or(RepoError::NoRepository(directory.to_owned()))?;
    let Some(tip) = default_branch_tip(&git).or_else(|| git.ask(&["rev-parse", "--verify", "--quiet", "HEAD"])) else {
        return Ok(Vec::new());
    };
    let options = [
        "--first-parent",
        "-m",
        "--min-parents=1",
        "--numstat",
        "-M",
        "--no-show-signature",
        "--no-ext-diff",
        "--no-textconv",
    ];
    let log = git.text(&[&["log", COMMITS_READ_MAX, "--format=%x00%H %P"], &options[..], &[&tip, "--"]].concat())?;
    let diff = |entry: &str| {
        let mut lines = entry.lines();
        let mut commits = lines.next()?.split(' ').map(str::to_owned);
        let mut diff = MergedDiff { head: commits.next()?, base: commits.next()?, code_lines: 0, changed_lines: 0 };
        for line in lines {
            let [added, removed, path] = line.splitn(3, '\t').collect::<Vec<_>>()[..] else { continue };
            let (path, [added, removed]) =
                (path.trim_end_matches(['}', '"']), [added, removed].map(|it| it.parse().unwrap_or(0)));
            diff.changed_lines += added + removed;
            diff.code_lines += if Kind::of_source(path).is_some() && !is_test_path(path) { added } else { 0 };
        }
        Some(diff)
    };
    Ok(log.split('\0').filter_map(diff).collect())
}
