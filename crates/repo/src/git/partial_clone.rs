//! Gets the files that a partial clone lacks in one request. Left to itself, git would make one request for each file.

use std::io;

use super::Git;
use super::process::{MemoryLimit, stream};
use crate::RepoError;

/// A clone may lack directories too. The first round then gets those, and the second round the files in them.
const ROUNDS_MAX: usize = 2;

impl Git {
    /// Fetches what is missing from the trees of these commits or trees into the scratch store.
    pub(crate) fn fetch_missing(&self, objects: &[&str]) -> Result<(), RepoError> {
        if !self.is_partial_clone() {
            return Ok(());
        }
        let mut trees = String::new();
        for object in objects {
            trees += &self.snapshot(object)?.tree;
            trees.push('\n');
        }
        for _ in 0..ROUNDS_MAX {
            let missing = self.missing_objects(&trees)?;
            if missing.is_empty() {
                break;
            }
            self.fetch(&missing)?;
        }
        Ok(())
    }

    fn is_partial_clone(&self) -> bool {
        let keys = r"^(extensions\.partialclone|remote\..*\.promisor)$";
        let ask = || self.try_text(&["config", "--get-regexp", keys]).is_some();
        *self.is_partial_clone.get_or_init(ask)
    }

    /// Takes the ids of trees, and returns the ids of the objects that they lack. Both lists have one id a line.
    fn missing_objects(&self, trees: &str) -> Result<String, RepoError> {
        let query = ["rev-list", "--objects", "--quiet", "--missing=print", "--stdin"];
        let listing = self.run_with_input(&query, trees.as_bytes())?;
        let listing = String::from_utf8_lossy(&listing);
        let missing = listing.lines().filter_map(|line| line.strip_prefix('?'));
        Ok(missing.flat_map(|id| [id, "\n"]).collect())
    }

    /// Fetches the objects by asking git to pack them, and discards the pack. Before git packs, it fetches all the
    /// missing objects in one request. Unlike `git fetch`, this lets git's own settings decide which remote is asked,
    /// and whether any is.
    fn fetch(&self, ids: &str) -> Result<(), RepoError> {
        let mut command = self.command(["pack-objects", "--quiet", "--stdout", "--window=0"]);
        let discard = |mut pack| io::copy(&mut pack, &mut io::sink()).map_err(RepoError::NoGit);
        match stream(&mut command, ids.as_bytes(), MemoryLimit::Unlimited, discard) {
            Err(RepoError::Git { stderr, .. }) => Err(RepoError::PartialClone(stderr)),
            result => result.map(drop),
        }
    }
}
