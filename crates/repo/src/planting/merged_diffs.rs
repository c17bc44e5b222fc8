//! Lists the diffs that were merged into the default branch.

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
    /// The number of lines added outside tests, in languages that have a grammar here.
    pub code_lines: usize,
    pub changed_lines: usize,
}

/// Returns the merged diffs, newest first. A merge counts as the diff from its first parent.
pub fn merged_diffs(directory: &Path) -> Result<Vec<MergedDiff>, RepoError> {
    let git = Git::discover(directory)?.ok_or(RepoError::NoRepository(directory.to_owned()))?;
    let Some(tip) = default_branch_tip(&git).or_else(|| git.try_text(&["rev-parse", "--verify", "--quiet", "HEAD"]))
    else {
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
    let log = git.text(
        &[
            &["log", COMMITS_READ_MAX, "--format=%x00%H %P"],
            &options[..],
            &[&tip, "--"],
        ]
        .concat(),
    )?;
    let diff = |entry: &str| {
        let mut lines = entry.lines();
        let mut commits = lines.next()?.split(' ').map(str::to_owned);
        let mut diff = MergedDiff {
            head: commits.next()?,
            base: commits.next()?,
            code_lines: 0,
            changed_lines: 0,
        };
        for line in lines {
            let [added, removed, path] = line.splitn(3, '\t').collect::<Vec<_>>()[..] else {
                continue;
            };
            // Git writes a rename as `{old => new}`, and quotes unusual names. A binary file has `-` for its counts.
            let path = path.trim_end_matches(['}', '"']);
            let [added, removed] = [added, removed].map(|count| count.parse().unwrap_or(0));
            diff.changed_lines += added + removed;
            if Kind::of_source(path).is_some() && !is_test_path(path) {
                diff.code_lines += added;
            }
        }
        Some(diff)
    };
    Ok(log.split('\0').filter_map(diff).collect())
}
