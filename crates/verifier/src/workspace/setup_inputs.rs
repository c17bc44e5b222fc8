//! Records what a set-up has read, so that its result is used again only while those inputs are unchanged.
//!
//! Before the set-up, each file's access time is set to 1970. A file with any other access time afterwards was read.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File, FileTimes};
use std::path::Path;
use std::time::SystemTime;
use std::{env, io};

use prosecute_protocol::ids::BlobId;
use prosecute_protocol::text::digest;
use prosecute_repo::{FileKind, Project, Tree, TreeFile};
use serde::{Deserialize, Serialize};

use crate::VerifierError;

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Inputs {
    /// The hash of each file that was read, by its path.
    files: BTreeMap<String, String>,
    /// The hash of the names in each directory that the set-up may have searched.
    directories: BTreeMap<String, String>,
    /// The hash of each environment variable that the set-up was given, by its name.
    variables: BTreeMap<String, String>,
}

fn is_plain(file: &TreeFile) -> bool {
    matches!(file.kind, FileKind::File | FileKind::Executable)
}

fn forget_access(path: &Path) -> io::Result<()> {
    File::open(path)?.set_times(FileTimes::new().set_accessed(SystemTime::UNIX_EPOCH))
}

fn is_unread(path: &Path) -> bool {
    fs::symlink_metadata(path)
        .and_then(|metadata| metadata.accessed())
        .is_ok_and(|time| time == SystemTime::UNIX_EPOCH)
}

/// Resets the access time of each file under `root`, so that [`Inputs::of`] can tell which ones the set-up reads. If
/// the file system keeps no access times, this resets nothing, and every file then counts as read.
pub(super) fn watch(root: &Path, tree: &Tree) -> io::Result<()> {
    let sample = tempfile::NamedTempFile::new_in(root)?;
    fs::write(&sample, "sample")?;
    forget_access(sample.path())?;
    fs::read(&sample)?;
    if is_unread(sample.path()) {
        return Ok(());
    }
    let files = tree
        .files()
        .iter()
        .filter(|file| is_plain(file))
        .map(|file| file.path.as_str());
    files
        .chain(directories_below_root(tree))
        .try_for_each(|path| forget_access(&root.join(path)))
}

fn directories_below_root(tree: &Tree) -> BTreeSet<&str> {
    tree.files()
        .iter()
        .flat_map(|file| file.path.match_indices('/').map(|(end, _)| &file.path[..end]))
        .collect()
}

fn hash_of_file(tree: &Tree, file: &TreeFile) -> Result<String, VerifierError> {
    Ok(digest([
        format!("{:?}", file.kind).as_str(),
        BlobId::of(&tree.read(file)?).as_str(),
    ]))
}

fn hash_of_directory(tree: &Tree, directory: &str) -> String {
    let prefix = if directory.is_empty() {
        String::new()
    } else {
        format!("{directory}/")
    };
    let first = tree.files().partition_point(|file| file.path < prefix);
    let within = tree.files()[first..]
        .iter()
        .map_while(|file| file.path.strip_prefix(&prefix));
    digest(
        within
            .filter_map(|path| path.split('/').next())
            .collect::<BTreeSet<_>>(),
    )
}

fn hash_of_variable(name: &str) -> Option<String> {
    Some(digest([name, &env::var(name).ok()?]))
}

impl Inputs {
    /// Collects the inputs of a set-up that has just run in `root`. `variables` are the names given with `--setup-env`.
    pub(super) fn of(root: &Path, tree: &Tree, project: &Project, variables: &[String]) -> Result<Self, VerifierError> {
        let mut inputs = Self::default();
        for file in tree.files().iter().filter(|file| !is_unread(&root.join(&file.path))) {
            inputs.files.insert(file.path.clone(), hash_of_file(tree, file)?);
        }
        // A configured set-up may test whether a file exists, which changes no access time, so the names in its
        // directories are inputs too. A detected set-up is a package manager, which looks only for its manifests.
        if project.is_setup_configured {
            let beside = inputs
                .files
                .keys()
                .map(|path| path.rsplit_once('/').map_or("", |(directory, _)| directory));
            let listed = directories_below_root(tree)
                .into_iter()
                .filter(|directory| !is_unread(&root.join(directory)));
            for directory in beside
                .chain(listed)
                .chain([project.path.as_str()])
                .collect::<BTreeSet<_>>()
            {
                inputs
                    .directories
                    .insert(directory.to_owned(), hash_of_directory(tree, directory));
            }
        }
        inputs.variables = variables
            .iter()
            .filter_map(|name| Some((name.clone(), hash_of_variable(name)?)))
            .collect();
        Ok(inputs)
    }

    /// Whether these inputs are unchanged in `tree`. Only the variables that are passed on now are compared, so a run
    /// with no `--setup-env` may use a set-up that was made with one.
    pub(super) fn are_same_in(&self, tree: &Tree, variables: &[String]) -> Result<bool, VerifierError> {
        for (path, hash) in &self.files {
            let Some(file) = tree.file(path) else { return Ok(false) };
            if hash_of_file(tree, file)? != *hash {
                return Ok(false);
            }
        }
        let is_same = |name: &String| hash_of_variable(name).is_none_or(|hash| self.variables.get(name) == Some(&hash));
        Ok(variables.iter().all(is_same)
            && self
                .directories
                .iter()
                .all(|(directory, hash)| hash_of_directory(tree, directory) == *hash))
    }
}
