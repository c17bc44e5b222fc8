//! Drafts a first `prosecute.toml` from the working tree.
//!
//! Invariant: no file that git ignores is read, and the draft holds no secret and no expression of a CI system.

mod ci;
mod compose;
mod draft;
mod proposal;
mod proposer;
mod servers;
mod shell;
mod test_run;
#[cfg(test)]
mod tests;
mod variables;
mod yaml;

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use prosecute_ecosystem::paths::is_within;
use prosecute_protocol::limits::CONFIG_BYTES_MAX;

use self::proposer::Proposer;
pub use self::variables::ENV_TEMPLATES;
use crate::RepoError;
use crate::change::resolve::TreeListings;
use crate::git::Git;
use crate::git::sides::working_tree;
use crate::policy::schema::ProjectPolicy;
use crate::policy::{POLICY_FILE, Policy};
use crate::project::Project;
use crate::text::decode::decode;
use crate::text::text_file;

pub struct StarterPolicy {
    /// The path at which the policy file belongs.
    pub path: PathBuf,
    pub text: String,
    /// One line for each file that could not be read, and from which nothing is proposed.
    pub warnings: Vec<String>,
}

/// The files of the working tree that git does not ignore.
struct Files<'a> {
    paths: BTreeSet<&'a str>,
    /// The paths that git tracks. A file of variables that nobody has added may hold a developer's own keys.
    tracked: BTreeSet<&'a str>,
    read_file: &'a dyn Fn(&str) -> Result<String, RepoError>,
    warnings: RefCell<BTreeSet<String>>,
}

impl Files<'_> {
    /// Returns the text of a file, which is empty if the file is missing or unreadable.
    fn read(&self, path: &str) -> String {
        (self.read_file)(path).unwrap_or_else(|error| {
            self.warn(format!("Nothing is proposed from {path}: {error}"));
            String::new()
        })
    }

    fn warn(&self, warning: String) {
        self.warnings.borrow_mut().insert(warning);
    }
}

/// The directories of all projects.
struct Directories<'a>(BTreeSet<&'a str>);

impl Directories<'_> {
    /// Returns the directory of the nearest project at or above the path.
    fn owner(&self, path: &str) -> Option<&str> {
        let above = self.0.iter().copied().filter(|directory| is_within(path, directory));
        above.max_by_key(|directory| directory.len())
    }
}

pub fn starter_policy(directory: &Path) -> Result<StarterPolicy, RepoError> {
    let git = Git::discover(directory)?.ok_or(RepoError::NoRepository(directory.to_owned()))?;
    let path = git.root.as_ref().ok_or(RepoError::NoWorkTree)?.join(POLICY_FILE);
    git.copy_user_index()?;
    let tracked = git.text(&["ls-files", "-z"])?;
    let head = git.list(&working_tree(&git, &[])?.tree)?;
    let trees = TreeListings {
        git: git.into(),
        base: Vec::new(),
        head,
    };
    let read_file = |path: &str| {
        let bytes = trees.read(&trees.head, path, CONFIG_BYTES_MAX)?.unwrap_or_default();
        Ok(text_file::normalise(&decode(&bytes), path)?)
    };
    let files = Files {
        paths: trees.head.iter().map(|entry| entry.path.as_str()).collect(),
        tracked: tracked.split('\0').collect(),
        read_file: &read_file,
        warnings: RefCell::default(),
    };
    let text = policy_text(&files, |policy| trees.projects(policy, None, None))?;
    Ok(StarterPolicy {
        path,
        text,
        warnings: Vec::from_iter(files.warnings.into_inner()),
    })
}

/// Returns the text of the policy. `find_projects` returns the projects that the tree has under a policy.
fn policy_text(
    files: &Files,
    find_projects: impl Fn(&Policy) -> Result<Vec<Project>, RepoError>,
) -> Result<String, RepoError> {
    let detected = find_projects(&Policy::default())?;
    let directories = Directories(detected.iter().map(|project| project.path.as_str()).collect());
    let name = |path: &&str| ProjectPolicy {
        path: (*path).to_owned(),
        ..ProjectPolicy::default()
    };
    let once_named = find_projects(&Policy {
        projects: directories.0.iter().map(name).collect(),
        ..Policy::default()
    })?;
    let jobs = ci::jobs(files);
    let table = |path: &&str| draft::Table {
        path: (*path).to_owned(),
        tests: test_commands(&detected, path),
        is_detected_once_named: test_commands(&detected, path) == test_commands(&once_named, path),
        proposal: Proposer::new(files, &directories, &jobs, path).propose(),
    };
    Ok(draft::render(&Vec::from_iter(directories.0.iter().map(table))))
}

fn test_commands(projects: &[Project], path: &str) -> Vec<String> {
    let here = projects.iter().filter(|project| project.path == path);
    here.filter_map(|project| Some(project.suite.as_ref()?.command.clone()))
        .collect()
}
