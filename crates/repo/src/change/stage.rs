//! What is on trial before there is code: documents, or tests alone.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use prosecute_ecosystem::names::is_test_path;
use prosecute_protocol::case::Compared;
use prosecute_protocol::finding::Side;
use prosecute_protocol::limits::{CONTRACTS_MAX, DOCUMENT_BYTES_MAX};

use crate::change::Input;
use crate::change::comparison::{Comparison, Trees};
use crate::diff::FileDiff;
use crate::git::Git;
use crate::git::sides::{Sides, within};
use crate::project::Project;
use crate::rails::test_lines::new_tests;
use crate::text::text_file;
use crate::{RepoError, StoredChange};

/// The spec and its plans, each as a file that is added. A repository gives its policy, and code to look up.
pub(crate) fn compare_documents(input: &Input) -> Result<Comparison, RepoError> {
    let spec = input
        .spec
        .as_ref()
        .ok_or(RepoError::Stage("--stage spec needs the document to attack; give it with --spec"))?;
    if input.diff.is_some() {
        return Err(RepoError::Stage("--stage spec reads no diff; leave out --diff"));
    }
    if input.plans.len() > CONTRACTS_MAX {
        let (what, limit) = ("the number of plans".to_owned(), CONTRACTS_MAX.to_string());
        return Err(RepoError::TooLarge { what, limit, remedy: "name fewer" });
    }
    let git = Git::discover(&input.directory)?;
    let read = |path: &Path| {
        let inside = git.as_ref().and_then(|git| within(git.root.as_deref()?, path));
        let namesakes = [spec].into_iter().chain(&input.plans).filter(|it| it.file_name() == path.file_name());
        let parts: Vec<_> = path.iter().collect();
        let short: PathBuf = parts[parts.len().saturating_sub(namesakes.count().min(2))..].iter().collect();
        let name = inside.unwrap_or(short);
        let name = name.to_string_lossy();
        Ok(FileDiff::whole(&name, &text_file::read(path, DOCUMENT_BYTES_MAX)?))
    };
    let files = [spec].into_iter().chain(&input.plans).map(|path| read(path)).collect::<Result<Vec<_>, RepoError>>()?;
    let head = files.iter().map(|file| file.path.as_str()).collect::<Vec<_>>().join(", ");
    let mut comparison = Comparison::bare(files, Compared { base: None, head }, String::new());
    if let Some(git) = git {
        let Sides { base, head, .. } =
            Sides::of_refs(&git, input.base.as_deref(), input.head.as_deref(), &input.own_files)?;
        comparison.snapshots = Some((git.snapshot(&base)?, git.snapshot(&head)?));
        comparison.trees = Some(Trees { base: git.list(&base)?, head: git.list(&head)?, git: Arc::new(git) });
    }
    Ok(comparison)
}

/// Leaves only the suites that hold the change's tests, which must then give a result.
pub(crate) fn keep_tested(projects: &mut [Project], files: &[FileDiff], input: &Input) -> Result<(), RepoError> {
    if input.rails_result.is_some() {
        return Err(RepoError::Stage("--stage tests must see why the tests are red; leave out --rails-result"));
    }
    let is_written = |file: &&FileDiff| is_test_path(&file.path) && !file.added_lines().is_empty();
    let mut tests: Vec<_> = new_tests(files).into_iter().map(|(path, ..)| path).collect();
    tests.extend(files.iter().filter(is_written).map(|file| file.path.as_str()));
    tests.retain(|path| files.iter().any(|file| file.path == *path && file.left_out.is_none()));
    if tests.is_empty() {
        return Err(RepoError::Stage("--stage tests found no test in the change; write them first, or check --base"));
    }
    for project in projects.iter_mut() {
        let suite = project.suite.take().filter(|_| tests.iter().any(|path| project.contains(path)));
        project.suite = suite.map(|suite| prosecute_protocol::rails::Suite { detected: false, ..suite });
    }
    if projects.iter().all(|project| project.suite.is_none()) {
        return Err(RepoError::Stage(
            "--stage tests knows no command that runs these tests; in a repository, give --rails-command",
        ));
    }
    Ok(())
}

impl StoredChange {
    /// A red suite says something of base only if base has tests.
    pub fn had_tests(&self, project: &str) -> bool {
        let files = self.tree(Side::Base).map_or(&[][..], |tree| tree.files());
        files
            .iter()
            .any(|it| crate::is_within(&it.path, project) && it.size > 0 && is_test_path(crate::file_name(&it.path)))
    }
}
