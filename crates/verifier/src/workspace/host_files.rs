//! Finds what the user's working tree has that git ignores and the code needs, and gives it to a workspace.
//!
//! Only files and directories with known names are given, since other ignored files may contain secrets.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

use prosecute_ecosystem::Kind;
use prosecute_ecosystem::names::{is_dependency_directory, is_generated, without_dependency_marker};
use prosecute_protocol::limits::FILE_BYTES_MAX;
use prosecute_repo::{Project, Tree, ignored_paths};

use super::link_dependencies::{Relocation, is_secret, link_dependencies, without_secrets};
use super::{Workspace, dependency_hash, installs_packages_inside, toolchains};
use crate::files::{copy_entry, make_room};
use crate::sandbox::TREE;
use crate::{EnvironmentProblem, Verifier, VerifierError};

/// The files of this machine that workspaces may use.
#[derive(Default)]
pub(crate) struct HostFiles {
    working_tree: PathBuf,
    /// The directories of packages, by their paths in the working tree.
    dependencies: Vec<String>,
    /// The paths in the working tree that are copied: generated files, and those that `--lend` names.
    copied: Vec<String>,
    active_directories: Vec<ActiveDependencies>,
    /// The paths outside the working tree that `--lend` names.
    named_outside: Vec<PathBuf>,
}

/// A directory of packages that is active in the user's shell, and lies outside the working tree.
struct ActiveDependencies {
    kind: Kind,
    directory: PathBuf,
    path_in_tree: &'static str,
}

impl ActiveDependencies {
    fn of(kind: Kind, working_tree: &Path) -> Option<Self> {
        let active = kind.installed_packages()?.active_directory()?;
        let directory = fs::canonicalize(env::var_os(active.variable)?).ok()?;
        if directory.starts_with(working_tree) || !is_dependency_directory(&directory) {
            return None;
        }
        Some(Self {
            kind,
            directory,
            path_in_tree: active.path_in_tree,
        })
    }
}

/// Whether the directory of packages at this path is one that the project's own tools use.
fn serves(path: &str, project: &Project) -> bool {
    project.contains(path) && project.kind.is_some() && project.kind == Kind::of_dependency_directory(path)
}

fn without_white_space(mut bytes: Vec<u8>) -> Vec<u8> {
    bytes.retain(|byte| !byte.is_ascii_whitespace());
    bytes
}

impl HostFiles {
    /// `named` are the paths that the operator gave with `--lend`.
    pub(crate) fn discover(working_tree: Option<&Path>, named: &[PathBuf]) -> Result<Self, VerifierError> {
        // The repository may have gone since the case was opened, and then has nothing to give.
        let working_tree = working_tree.and_then(|root| root.canonicalize().ok());
        let mut files = working_tree.map(Self::of_working_tree).unwrap_or_default();
        for path in named {
            let path = path.canonicalize().map_err(|cause| VerifierError::UnusableHostPath {
                path: path.clone(),
                cause,
            })?;
            let relative = path
                .strip_prefix(&files.working_tree)
                .ok()
                .filter(|relative| relative.is_relative());
            match relative.and_then(Path::to_str) {
                Some("") => {
                    return Err(VerifierError::UnusableHostPath {
                        path,
                        cause: io::Error::other("it is the working tree"),
                    });
                }
                Some(inside) => files.copied.push(inside.to_owned()),
                None => files.named_outside.push(path),
            }
        }
        Ok(files)
    }

    fn of_working_tree(working_tree: PathBuf) -> Self {
        let mut files = Self::default();
        for path in ignored_paths(&working_tree).unwrap_or_default() {
            // If a directory is ignored by a .gitignore inside it, git lists its files and not the directory. The path
            // of a marker file is therefore turned into the path of its directory.
            let path = without_dependency_marker(path.trim_end_matches('/')).to_owned();
            if is_dependency_directory(&working_tree.join(&path)) {
                files.dependencies.push(path);
            } else if is_generated(&path) {
                files.copied.push(path);
            }
        }
        files.dependencies.dedup();
        files.active_directories = Kind::all()
            .filter_map(|kind| ActiveDependencies::of(kind, &working_tree))
            .collect();
        Self { working_tree, ..files }
    }

    /// Returns None if this machine has no checkout of the repository.
    pub(super) fn working_tree(&self) -> Option<&Path> {
        Some(self.working_tree.as_path()).filter(|root| root.is_absolute())
    }

    pub(super) fn has_dependencies_of(&self, project: &Project) -> bool {
        self.active_directories
            .iter()
            .any(|active| Some(active.kind) == project.kind)
            || self.dependencies.iter().any(|path| serves(path, project))
    }

    /// Says why the packages on this machine may not be what the project asks for in `tree`. Tools that keep their
    /// downloads outside the project check that themselves.
    pub(super) fn environment_problem(
        &self,
        tree: &Tree,
        head: &Tree,
        project: &Project,
    ) -> Result<Option<EnvironmentProblem>, VerifierError> {
        if !installs_packages_inside(project) {
            return Ok(None);
        }
        let is_as_installed = if self.has_dependencies_of(project) {
            self.has_same_manifests(tree, project)?
        } else {
            // Whatever the system has installed is taken to be what head asks for.
            dependency_hash(tree, project)? == dependency_hash(head, project)?
        };
        if is_as_installed {
            return Ok(None);
        }
        let what = format!("./{} asks for other dependencies than are installed here", project.path);
        Ok(Some(EnvironmentProblem::new(what, "--setup-network fetches them")))
    }

    /// Whether the working tree has the same manifests and lock files as `tree`, apart from white space.
    fn has_same_manifests(&self, tree: &Tree, project: &Project) -> Result<bool, VerifierError> {
        for file in tree.files().iter().filter(|file| project.depends_on(&file.path)) {
            let on_host = self.read_small_file(&file.path).map(without_white_space);
            if on_host != Some(without_white_space(tree.read(file)?)) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn read_small_file(&self, path: &str) -> Option<Vec<u8>> {
        let path = self.working_tree.join(path);
        let metadata = fs::metadata(&path).ok()?;
        if metadata.is_file() && metadata.len() <= FILE_BYTES_MAX as u64 {
            fs::read(path).ok()
        } else {
            None
        }
    }

    /// Mounts the named paths outside the working tree. Their directories that are on the user's `PATH` go on the
    /// scripts' `PATH` too.
    pub(super) fn mount_named_paths(&self, workspace: &mut Workspace, verifier: &Verifier) {
        let is_named = |directory: &PathBuf| self.named_outside.iter().any(|named| directory.starts_with(named));
        let user_path = env::var_os("PATH").unwrap_or_default();
        let programs = env::split_paths(&user_path)
            .filter(is_named)
            .map(|directory| directory.display().to_string());
        workspace.search_path.splice(..0, programs);
        for path in self.named_outside.iter().flat_map(|path| without_secrets(path)) {
            workspace.mount(path, verifier);
        }
    }

    /// Links the host's dependencies into the workspace, and copies its generated files. The projects in `set_up` have
    /// their own dependencies, and get only generated files.
    pub(super) fn install(
        &self,
        workspace: &mut Workspace,
        verifier: &Verifier,
        set_up: &[Project],
    ) -> Result<(), VerifierError> {
        let is_free = |workspace: &Workspace, path: &str| workspace.root().join(path).symlink_metadata().is_err();
        let inside = self
            .dependencies
            .iter()
            .map(|path| (self.working_tree.join(path), path.as_str()));
        let active = self
            .active_directories
            .iter()
            .map(|active| (active.directory.clone(), active.path_in_tree));
        for (source, path) in inside.chain(active) {
            if is_free(workspace, path) && !set_up.iter().any(|project| serves(path, project)) {
                self.install_dependencies(workspace, verifier, &source, path)?;
            }
        }
        for path in &self.copied {
            let source = self.working_tree.join(path);
            if is_free(workspace, path) && !is_secret(&source) && source.exists() {
                copy_entry(&source, &make_room(workspace.root(), path.as_ref())?)?;
            }
        }
        Ok(())
    }

    fn install_dependencies(
        &self,
        workspace: &mut Workspace,
        verifier: &Verifier,
        source: &Path,
        path: &str,
    ) -> io::Result<()> {
        let relocations = [
            Relocation {
                from: source,
                to: path.as_ref(),
            },
            Relocation {
                from: &self.working_tree,
                to: "".as_ref(),
            },
        ];
        link_dependencies(
            workspace,
            verifier,
            &source.canonicalize()?,
            path.as_ref(),
            &relocations,
        )?;
        if let Some(interpreter) = Kind::all().find_map(|kind| kind.installed_packages()?.interpreter_of(source)) {
            toolchains::mount_prefix(&interpreter.program, workspace, verifier);
            workspace
                .search_path
                .insert(0, format!("{TREE}/{path}/{}", interpreter.launchers));
        }
        Ok(())
    }
}
