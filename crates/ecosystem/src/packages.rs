//! Describes directories of installed packages, such as `node_modules` or a virtual environment.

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

    /// The project's packages, if the user keeps them outside the project.
    fn directory_elsewhere(&self, _project: &Path) -> Option<DirectoryElsewhere> {
        None
    }

    /// The interpreter that a directory of packages is tied to.
    fn interpreter_of(&self, _directory: &Path) -> Option<Interpreter> {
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

pub struct DirectoryElsewhere {
    pub directory: PathBuf,
    /// Where the tools would also look for the directory, relative to the project. A tree gets its copy there.
    pub path_in_project: &'static str,
}

pub struct Interpreter {
    /// The path of the interpreter, which may be a link.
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
