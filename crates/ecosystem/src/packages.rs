//! Describes directories of installed packages, such as `node_modules` or a virtual environment.
//!
//! The verifier does not copy such a directory into a tree. It makes a new directory with a link to each package.

use std::path::{Path, PathBuf};

use crate::toolchain::Settings;

/// How an ecosystem lays out the packages that it installs inside a project. Every `&Path` named `project` or
/// `directory` is a path on this machine, which a method may read.
pub trait InstalledPackages: Sync {
    /// The version in which a package is installed for the project.
    fn version_of(&self, project: &Path, package: &str) -> Option<String>;

    /// The directories, relative to a project, that may hold the programs of its packages. A directory that comes later
    /// in the list is searched earlier.
    fn program_directories(&self) -> &'static [&'static str] {
        &[]
    }

    /// Whether one of [`Self::program_directories`] is really there.
    fn has_programs(&self, directory: &Path) -> bool {
        directory.is_dir()
    }

    /// How the user's shell names a directory of packages that may lie outside the working tree.
    fn active_directory(&self) -> Option<ActiveDirectory> {
        None
    }

    /// The interpreter that a directory of packages is tied to.
    fn interpreter_of(&self, _directory: &Path) -> Option<Interpreter> {
        None
    }

    /// Whether the subdirectory `entry` holds packages or links to them, and is not itself a package. Such a
    /// subdirectory is made anew, and not linked whole.
    fn groups_packages(&self, _directory: &Path, _entry: &Path) -> bool {
        false
    }

    /// Whether the file `entry` may contain the absolute path of the tree that it was installed for. Such a file is
    /// copied, with the new tree's path put in.
    fn may_name_tree(&self, _directory: &Path, _entry: &Path) -> bool {
        false
    }

    /// The subdirectory with small scripts in which users keep keys. If there is one, the sandbox can read neither the
    /// originals of those scripts nor the files at the top of `directory`.
    fn private_scripts(&self, _directory: &Path) -> Option<PathBuf> {
        None
    }

    /// The links that make the project's dependencies on its own packages lead to the tree, and not to a copy.
    fn links_to_local_packages(&self, _project: &Path) -> Vec<Link> {
        Vec::new()
    }

    /// The file, named relative to the project, that tells the tool where the installed packages are. Git ignores the
    /// user's own file, which may hold credentials. `checkout` is the project's directory in the user's working tree.
    fn settings(&self, _project: &Path, _checkout: Option<&Path>) -> Option<Settings> {
        None
    }
}

pub struct ActiveDirectory {
    /// The environment variable that holds the directory's path.
    pub variable: &'static str,
    /// Where the directory is put in a tree.
    pub path_in_tree: &'static str,
}

pub struct Interpreter {
    /// The real path of the interpreter.
    pub program: PathBuf,
    /// The subdirectory of the packages' directory that must be on `PATH` for the interpreter to find them.
    pub launchers: &'static str,
}

/// A symbolic link that is to be made.
pub struct Link {
    /// The link's path, relative to the project.
    pub path: String,
    pub target: String,
}
