//! A checkout, as a manifest is checked against it.

use std::path::{Path, PathBuf};

use prosecute_protocol::case::{FileHash, Provenance};
use prosecute_protocol::limits::DOCUMENT_BYTES_MAX;

use crate::RepoError;
use crate::git::sides::{Sides, commit, working_tree};
use crate::git::{Git, Listed};
use crate::text::text_file;

pub struct Checkout {
    git: Git,
    head: Option<String>,
    tree: String,
    /// Repositories within it whose files no tree shows.
    nested: Vec<String>,
}

pub(crate) fn hashes(git: &Git, files: &[&Listed]) -> Result<Vec<FileHash>, RepoError> {
    let mut hashes = Vec::new();
    git.read_each(files, |index, content| {
        hashes.push(FileHash::of(&files[index].path, &content));
        Ok(())
    })?;
    Ok(hashes)
}

impl Checkout {
    /// Without `head`, the working tree, less the untracked files under `ignored`.
    pub fn open(directory: &Path, head: Option<&str>, ignored: &[PathBuf]) -> Result<Self, RepoError> {
        let mut git = Git::discover(directory)?.ok_or(RepoError::NoRepository(directory.to_owned()))?;
        git.trusts_index = false;
        let (object, nested) = match head {
            Some(name) => (commit(&git, name)?, Vec::new()),
            None => working_tree(&git, ignored)?,
        };
        Ok(Self { tree: git.snapshot(&object)?.tree, head: head.map(str::to_owned), nested, git })
    }

    /// Each way in which it is not what was reviewed. `base` and `spec` are compared only if they are given.
    pub fn differences(
        &self,
        reviewed: &Provenance,
        base: Option<&str>,
        spec: Option<&Path>,
    ) -> Result<Vec<String>, RepoError> {
        let Some((their_base, their_head)) = reviewed.base.as_ref().zip(reviewed.head.as_ref()) else {
            return Ok(vec!["it is of a bare diff, which names no tree".to_owned()]);
        };
        let mut differences = Vec::new();
        if their_head.tree != self.tree {
            differences.push(format!("it is of the tree {}, and this is {}", their_head.tree, self.tree));
            // Only if the reviewed tree was ever committed here.
            let listing =
                self.git.ask(&["diff-tree", "-r", "--name-status", "--end-of-options", &their_head.tree, &self.tree]);
            differences.extend(listing.iter().flat_map(|it| it.lines()).filter_map(|line| {
                let (status, path) = line.split_once('\t')?;
                Some(format!(
                    "{path} {}",
                    match status {
                        "A" => "is new",
                        "D" => "is missing",
                        _ => "has changed",
                    }
                ))
            }));
        }
        if differences.len() < 2 {
            differences.extend(self.differences_in_tests(&reviewed.tests)?);
        }
        differences.extend(
            self.nested
                .iter()
                .map(|path| format!("{path} is a repository of its own, with work that was not reviewed")),
        );
        match base {
            Some(base) => {
                let fork =
                    Sides::of_refs(&self.git, Some(base), Some(self.head.as_deref().unwrap_or("HEAD")), &[])?.base;
                let is_same = self.git.snapshot(&fork)?.tree == their_base.tree;
                differences.extend((!is_same).then(|| format!("its base is not where head left {base}")));
            }
            None if their_base.tree == their_head.tree => {
                differences
                    .push("its base is its head, so nothing was reviewed; --base accepts that if it is so".to_owned());
            }
            None => {}
        }
        if let Some(path) = spec {
            let ours = FileHash::of("", &text_file::read_bytes(path, DOCUMENT_BYTES_MAX)?).sha256;
            let is_same = reviewed.spec.as_ref().is_some_and(|spec| spec.sha256 == ours);
            differences.extend((!is_same).then(|| format!("it was not held to {}", path.display())));
        }
        Ok(differences)
    }

    fn differences_in_tests(&self, tests: &[FileHash]) -> Result<Vec<String>, RepoError> {
        let listing = self.git.list(&self.tree)?;
        let wanted: std::collections::HashSet<_> = tests.iter().map(|test| &test.name).collect();
        let ours: Vec<_> = listing.iter().filter(|listed| wanted.contains(&listed.path) && listed.is_file()).collect();
        let ours: std::collections::HashMap<_, _> =
            hashes(&self.git, &ours)?.into_iter().map(|it| (it.name, it.sha256)).collect();
        let difference = |test: &FileHash| match ours.get(&test.name) {
            None => Some(format!("{} is missing", test.name)),
            Some(hash) => (*hash != test.sha256).then(|| format!("{} has changed", test.name)),
        };
        Ok(tests.iter().filter_map(difference).collect())
    }
}
