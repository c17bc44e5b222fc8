//! Handles the stages before there is code, at which documents or tests alone are reviewed.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use prosecute_ecosystem::names::is_test_path;
use prosecute_ecosystem::paths::{file_name, is_within};
use prosecute_protocol::case::Compared;
use prosecute_protocol::finding::Side;
use prosecute_protocol::limits::{CONTRACTS_MAX, DOCUMENT_BYTES_MAX};

use crate::change::Input;
use crate::change::resolve::{ResolvedDiff, TreeListings};
use crate::diff::FileDiff;
use crate::git::Git;
use crate::git::sides::{Sides, within};
use crate::project::Project;
use crate::rails::test_lines::new_tests;
use crate::text::text_file;
use crate::{RepoError, StoredChange};

/// Returns a diff that adds the spec and its plans as files. A repository, if there is one, supplies the policy and
/// the code that a lens may look up.
pub(crate) fn resolve_documents(input: &Input) -> Result<ResolvedDiff, RepoError> {
    let spec = input.spec.as_ref().ok_or(RepoError::Stage(
        "--stage spec needs the document to attack; give it with --spec",
    ))?;
    if input.diff.is_some() {
        return Err(RepoError::Stage("--stage spec reads no diff; leave out --diff"));
    }
    if input.plans.len() > CONTRACTS_MAX {
        let what = "the number of plans".to_owned();
        let limit = CONTRACTS_MAX.to_string();
        return Err(RepoError::TooLarge {
            what,
            limit,
            remedy: "name fewer",
        });
    }
    let git = Git::discover(&input.directory)?;
    let read = |path: &Path| {
        let inside = git.as_ref().and_then(|git| within(git.root.as_deref()?, path));
        // A document outside the repository is named by its file name. If another document has the same file name, the
        // name of the parent directory is added.
        let namesakes = [spec]
            .into_iter()
            .chain(&input.plans)
            .filter(|other| other.file_name() == path.file_name());
        let parts: Vec<_> = path.iter().collect();
        let short: PathBuf = parts[parts.len().saturating_sub(namesakes.count().min(2))..]
            .iter()
            .collect();
        let name = inside.unwrap_or(short);
        let name = name.to_string_lossy();
        Ok(FileDiff::whole(&name, &text_file::read(path, DOCUMENT_BYTES_MAX)?))
    };
    let files = [spec]
        .into_iter()
        .chain(&input.plans)
        .map(|path| read(path))
        .collect::<Result<Vec<_>, RepoError>>()?;
    let head = files
        .iter()
        .map(|file| file.path.as_str())
        .collect::<Vec<_>>()
        .join(", ");
    let mut resolved = ResolvedDiff::bare(files, Compared { base: None, head }, String::new());
    if let Some(git) = git {
        let Sides { base, head, .. } =
            Sides::of_refs(&git, input.base.as_deref(), input.head.as_deref(), &input.own_files)?;
        resolved.snapshots = Some((git.snapshot(&base)?, git.snapshot(&head)?));
        resolved.trees = Some(TreeListings {
            base: git.list(&base)?,
            head: git.list(&head)?,
            git: Arc::new(git),
        });
    }
    Ok(resolved)
}

/// Keeps only the suites that hold the change's tests. Those suites count as configured, so they must give a result.
pub(crate) fn keep_tested(projects: &mut [Project], files: &[FileDiff], input: &Input) -> Result<(), RepoError> {
    if input.rails_result.is_some() {
        return Err(RepoError::Stage(
            "--stage tests must see why the tests are red; leave out --rails-result",
        ));
    }
    let is_written = |file: &&FileDiff| is_test_path(&file.path) && !file.added_lines().is_empty();
    let mut tests: Vec<_> = new_tests(files).into_iter().map(|(path, ..)| path).collect();
    tests.extend(files.iter().filter(is_written).map(|file| file.path.as_str()));
    tests.retain(|path| files.iter().any(|file| file.path == *path && file.left_out.is_none()));
    if tests.is_empty() {
        return Err(RepoError::Stage(
            "--stage tests found no test in the change; write them first, or check --base",
        ));
    }
    for project in projects.iter_mut() {
        if !tests.iter().any(|path| project.contains(path)) {
            project.suite = None;
        } else if let Some(suite) = &mut project.suite {
            suite.detected = false;
        }
    }
    if projects.iter().all(|project| project.suite.is_none()) {
        return Err(RepoError::Stage(
            "--stage tests knows no command that runs these tests; in a repository, give --rails-command",
        ));
    }
    Ok(())
}

impl StoredChange {
    /// Whether the project has tests in base. If it has none, a suite that fails without the new tests does not show
    /// that an old test fails.
    pub fn had_tests(&self, project: &str) -> bool {
        let files = self.tree(Side::Base).map_or(&[][..], |tree| tree.files());
        files
            .iter()
            .any(|file| is_within(&file.path, project) && file.size > 0 && is_test_path(file_name(&file.path)))
    }
}
