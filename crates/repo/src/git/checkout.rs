//! Compares a checkout with what a manifest says was reviewed.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use prosecute_protocol::case::{FileHash, Provenance};
use prosecute_protocol::limits::DOCUMENT_BYTES_MAX;

use crate::RepoError;
use crate::git::sides::{HeadTree, Sides, commit, working_tree};
use crate::git::{Git, TreeEntry};
use crate::text::text_file;

pub struct Checkout {
    git: Git,
    head: Option<String>,
    tree: String,
    /// The repositories inside the checkout, whose files no tree shows.
    nested: Vec<String>,
}

pub(crate) fn hashes(git: &Git, files: &[&TreeEntry]) -> Result<Vec<FileHash>, RepoError> {
    let mut hashes = Vec::new();
    git.read_each(files, |index, content| {
        hashes.push(FileHash::of(&files[index].path, &content));
        Ok(())
    })?;
    Ok(hashes)
}

impl Checkout {
    /// Opens the commit `head`, or else the working tree without the untracked files under `ignored`.
    pub fn open(directory: &Path, head: Option<&str>, ignored: &[PathBuf]) -> Result<Self, RepoError> {
        let mut git = Git::discover(directory)?.ok_or(RepoError::NoRepository(directory.to_owned()))?;
        git.trusts_index = false;
        let HeadTree { tree: object, nested } = match head {
            Some(name) => HeadTree {
                tree: commit(&git, name)?,
                nested: Vec::new(),
            },
            None => working_tree(&git, ignored)?,
        };
        Ok(Self {
            tree: git.snapshot(&object)?.tree,
            head: head.map(str::to_owned),
            nested,
            git,
        })
    }

    /// Lists each way in which the checkout differs from what was reviewed.
    /// `base` and `spec` are compared only if they are given.
    pub fn differences(
        &self,
        reviewed: &Provenance,
        base: Option<&str>,
        spec: Option<&Path>,
    ) -> Result<Vec<String>, RepoError> {
        let Some((reviewed_base, reviewed_head)) = reviewed.base.as_ref().zip(reviewed.head.as_ref()) else {
            return Ok(vec!["it is of a bare diff, which names no tree".to_owned()]);
        };
        let mut differences = Vec::new();
        if reviewed_head.tree != self.tree {
            differences.push(format!(
                "it is of the tree {}, and this is {}",
                reviewed_head.tree, self.tree
            ));
            // Git can name the files only if the reviewed tree was ever committed here.
            let listing = self.git.try_text(&[
                "diff-tree",
                "-r",
                "--name-status",
                "--end-of-options",
                &reviewed_head.tree,
                &self.tree,
            ]);
            for (status, path) in listing
                .unwrap_or_default()
                .lines()
                .filter_map(|line| line.split_once('\t'))
            {
                let difference = match status {
                    "A" => "is new",
                    "D" => "is missing",
                    _ => "has changed",
                };
                differences.push(format!("{path} {difference}"));
            }
        }
        // If git has named no file, the hashes of the tests may still name some.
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
                let is_same = self.git.snapshot(&fork)?.tree == reviewed_base.tree;
                if !is_same {
                    differences.push(format!("its base is not where head left {base}"));
                }
            }
            None if reviewed_base.tree == reviewed_head.tree => {
                differences
                    .push("its base is its head, so nothing was reviewed; --base accepts that if it is so".to_owned());
            }
            None => {}
        }
        if let Some(path) = spec {
            let hash = FileHash::of("", &text_file::read_bytes(path, DOCUMENT_BYTES_MAX)?).sha256;
            let is_same = reviewed.spec.as_ref().is_some_and(|spec| spec.sha256 == hash);
            if !is_same {
                differences.push(format!("it was not held to {}", path.display()));
            }
        }
        Ok(differences)
    }

    fn differences_in_tests(&self, tests: &[FileHash]) -> Result<Vec<String>, RepoError> {
        let listing = self.git.list(&self.tree)?;
        let wanted: HashSet<_> = tests.iter().map(|test| &test.name).collect();
        let entries: Vec<_> = listing
            .iter()
            .filter(|entry| wanted.contains(&entry.path) && entry.is_file())
            .collect();
        let current: HashMap<_, _> = hashes(&self.git, &entries)?
            .into_iter()
            .map(|hash| (hash.name, hash.sha256))
            .collect();
        let difference = |test: &FileHash| match current.get(&test.name) {
            None => Some(format!("{} is missing", test.name)),
            Some(hash) if *hash != test.sha256 => Some(format!("{} has changed", test.name)),
            Some(_) => None,
        };
        Ok(tests.iter().filter_map(difference).collect())
    }
}
