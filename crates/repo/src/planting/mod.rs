//! A diff in which bugs are planted. Its variants are trees in git's scratch store, so no working tree is touched.

mod history;
mod reverts;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use prosecute_ecosystem::names::lists_versioned_downloads;
use prosecute_protocol::calibration::{Flaw, Plant, Splice};
use prosecute_protocol::limits::MIB;

pub use self::history::{MergedDiff, merged_diffs};
use crate::change::comparison::{compare_sides, find_sides, read_patch};
use crate::git::Git;
use crate::git::sides::{Sides, default_branch_tip, within};
use crate::git::tree_diff::diff;
use crate::{Change, FileDiff, Input, Project, RepoError, file_name};

const FILE_BYTES_MAX: usize = 8 * MIB;

/// The new content of each path. None removes it.
type Rewrites = BTreeMap<String, Option<Vec<u8>>>;

pub struct Site {
    input: Input,
    git: Arc<Git>,
    sides: Sides,
    /// The commits, before anything is concealed.
    commits: Option<(String, String)>,
    files: Vec<FileDiff>,
}

/// None if an edit does not apply, or two overlap. Where `original` is not there as it is, it is tried without the
/// white space around it.
pub fn spliced<'a>(content: &[u8], edits: impl Iterator<Item = &'a Splice>) -> Option<Vec<u8>> {
    let place = |edit: &'a Splice| {
        let mut lines = content.split_inclusive(|&byte| byte == b'\n');
        let start: usize = lines.by_ref().take(edit.line.checked_sub(1)? as usize).map(<[u8]>::len).sum();
        let mut starts = start..start + lines.next()?.len();
        let trimmed = Some((edit.original.trim(), edit.mutated.trim())).filter(|(original, _)| !original.is_empty());
        let exact = starts.clone().find(|at| content[*at..].starts_with(edit.original.as_bytes()));
        exact.map(|at| (at..at + edit.original.len(), edit.mutated.as_str())).or_else(|| {
            let (original, mutated) = trimmed?;
            starts
                .find(|at| content[*at..].starts_with(original.as_bytes()))
                .map(|at| (at..at + original.len(), mutated))
        })
    };
    let mut places = edits.map(place).collect::<Option<Vec<_>>>()?;
    places.sort_by_key(|(range, _)| range.start);
    let (mut result, mut done) = (Vec::new(), 0);
    for (range, text) in places {
        result.extend([content.get(done..range.start)?, text.as_bytes()].concat());
        done = range.end;
    }
    Some([&result, &content[done..]].concat())
}

impl Site {
    /// `concealed` are files that would give the plants away. They are taken out of both sides.
    pub fn open(input: &Input, concealed: &[std::path::PathBuf]) -> Result<Self, RepoError> {
        let git = Git::discover(&input.directory)?.ok_or(RepoError::NoRepository(input.directory.clone()))?;
        let mut input = input.clone();
        input.own_files.extend(concealed.iter().cloned());
        let mut sides = find_sides(&git, &input, read_patch(&input)?.as_ref())?;
        // A score is of today's stack, and an old base may know nothing of how the project is run today.
        sides.policy = default_branch_tip(&git)
            .filter(|tip| git.ask(&["cat-file", "-e", &format!("{tip}:{}", crate::POLICY_FILE)]).is_some());
        let commits = git.snapshot(&sides.base)?.commit.zip(git.snapshot(&sides.head)?.commit);
        let mut site = Self { input, git: Arc::new(git), sides, commits, files: Vec::new() };
        let paths = concealed.iter().filter_map(|path| within(site.git.root.as_deref()?, path));
        let mut rewrites = site.todays_dependencies()?;
        rewrites.extend(paths.map(|path| (path.to_string_lossy().into_owned(), None)));
        (site.sides.base, site.sides.head) =
            (site.rewrite(&site.sides.base, &rewrites)?, site.rewrite(&site.sides.head, &rewrites)?);
        site.files = diff(&site.git, &site.sides.base, &site.sides.head)?;
        Ok(site)
    }

    /// What is installed is today's, so an old diff must ask for that. Some tools keep old versions beside the new.
    fn todays_dependencies(&self) -> Result<Rewrites, RepoError> {
        let is_old =
            |(_, head): &&(String, String)| self.git.ask(&["merge-base", "--is-ancestor", head, "HEAD"]).is_some();
        let Some((_, head)) = self.commits.as_ref().filter(is_old) else { return Ok(Rewrites::new()) };
        let changed = self.git.text(&["diff-tree", "-r", "-z", "--name-only", head, "HEAD"])?;
        let is_lent = |path: &&str| Project::default().depends_on(path) && !lists_versioned_downloads(file_name(path));
        changed.split('\0').filter(is_lent).map(|path| Ok((path.to_owned(), self.read("HEAD", path)?))).collect()
    }

    /// Base and head, where both are commits.
    pub fn commits(&self) -> Option<&(String, String)> {
        self.commits.as_ref()
    }

    pub fn is_empty(&self) -> bool {
        self.files.is_empty()
    }

    /// Equal for two sites with the same trees.
    pub fn identity(&self) -> Result<String, RepoError> {
        Ok(format!("{} {}", self.git.snapshot(&self.sides.base)?.tree, self.git.snapshot(&self.sides.head)?.tree))
    }

    /// The change as it would be read if its author had written these bugs.
    pub fn change(&self, plants: &[&Plant]) -> Result<Change, RepoError> {
        let sides = self.planted(plants)?.ok_or(RepoError::PlantsClash)?;
        Change::of(compare_sides(self.git.clone(), sides, &self.input, None)?, &self.input)
    }

    /// Whether the lines that a plant edits are added ones, with the text that it expects.
    pub fn holds(&self, plant: &Plant) -> bool {
        let holds = |edit: &Splice| {
            let first = edit.original.lines().next().unwrap_or_default().trim();
            let rows = self.files.iter().filter(|file| file.path == edit.path).flat_map(FileDiff::rows);
            rows.filter(|row| row.mark == '+' && row.new == edit.line).any(|row| row.text.contains(first))
        };
        plant.edits.iter().all(holds)
    }

    /// What can be said against a plant without running it.
    pub fn flaw(&self, plant: &Plant) -> Result<Option<(Flaw, &'static str)>, RepoError> {
        let Some(sides) = self.planted(&[plant])?.filter(|_| !plant.edits.is_empty()) else {
            if self.git.list_one(&self.sides.head, plant.path())?.is_none() {
                return Ok(Some((Flaw::DoesNotApply, "head has no such file; check its spelling and letter case")));
            }
            return Ok(Some((
                Flaw::DoesNotApply,
                if plant.fix.is_some() {
                    "its tests cannot be taken out of sight"
                } else {
                    "head does not have its original text in that line"
                },
            )));
        };
        if plant.fix.is_none() && !self.holds(plant) {
            return Ok(Some((Flaw::OutsideDiff, "the diff does not touch its line")));
        }
        let (files, edit) = (diff(&self.git, &sides.base, &sides.head)?, &plant.edits[0]);
        let mut rows = files.iter().filter(|file| file.path == edit.path).flat_map(FileDiff::rows);
        let shows = match plant.fix {
            Some(_) => rows.any(|row| row.is_changed() && (edit.line..=edit.lines().end() + 1).contains(&row.new)),
            None => rows.any(|row| row.mark == '+' && edit.lines().contains(&row.new)),
        };
        Ok((!shows).then_some((Flaw::OutsideDiff, "it puts back what base has, so the diff would not show it")))
    }

    /// None if they do not apply.
    fn planted(&self, plants: &[&Plant]) -> Result<Option<Sides>, RepoError> {
        let (edits, mut head) = (plants.iter().flat_map(|plant| &plant.edits), Rewrites::new());
        for path in edits.clone().map(|edit| &edit.path).collect::<BTreeSet<_>>() {
            let ours = edits.clone().filter(|edit| edit.path == *path);
            let Some(content) = self.read(&self.sides.head, path)?.and_then(|content| spliced(&content, ours)) else {
                return Ok(None);
            };
            head.insert(path.clone(), Some(content));
        }
        let mut sides = Sides { head: self.rewrite(&self.sides.head, &head)?, ..self.sides.clone() };
        for fix in plants.iter().filter_map(|plant| plant.fix.as_ref()) {
            if !self.conceal(fix, &mut sides)? {
                return Ok(None);
            }
        }
        Ok(Some(sides))
    }

    /// None for anything but a file of some size that a person could have written.
    fn read(&self, tree: &str, path: &str) -> Result<Option<Vec<u8>>, RepoError> {
        let listed =
            self.git.list_one(tree, path)?.filter(|it| it.mode.starts_with("100") && it.size <= FILE_BYTES_MAX);
        listed.map(|listed| self.git.read(&listed)).transpose()
    }

    fn rewrite(&self, tree: &str, rewrites: &Rewrites) -> Result<String, RepoError> {
        let mut entries = String::new();
        for (path, content) in rewrites {
            let Some(old) = self.git.list_one(tree, path)? else { continue };
            let stored = content
                .as_ref()
                .map(|it| self.git.feed(&["hash-object", "-w", "--no-filters", "--stdin"], it))
                .transpose()?;
            entries += &match stored {
                Some(object) => format!("{} {}\t{path}\0", old.mode, String::from_utf8_lossy(&object).trim()),
                None => format!("0 {}\t{path}\0", old.object),
            };
        }
        if entries.is_empty() {
            return Ok(tree.to_owned());
        }
        self.git.text(&["read-tree", tree])?;
        self.git.feed(&["update-index", "-z", "--index-info"], entries.as_bytes())?;
        self.git.text(&["write-tree"])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_edit_applies_in_its_own_line_or_not_at_all() {
        let apply = |edits: &[(u32, &str, &str)]| {
            let splice = |&(line, original, mutated): &(u32, &str, &str)| Splice {
                path: String::new(),
                line,
                original: original.into(),
                mutated: mutated.into(),
            };
            spliced(b"a = 1\r\n  a = 1\r\nb", edits.iter().map(splice).collect::<Vec<_>>().iter())
                .map(|it| String::from_utf8(it).unwrap())
        };
        assert_eq!(apply(&[(3, "b", "c\nd"), (2, "1", "2")]).unwrap(), "a = 1\r\n  a = 2\r\nc\nd");
        assert_eq!(apply(&[(2, "\ta = 1\n", "\ta = 2\n")]).unwrap(), "a = 1\r\n  a = 2\r\nb");
        for edits in [&[(2, "b", "c")][..], &[(0, "a", "b")], &[(4, "", "b")], &[(1, "a = ", "b"), (1, "= 1", "c")]] {
            assert_eq!(apply(edits), None, "{edits:?}");
        }
    }
}
