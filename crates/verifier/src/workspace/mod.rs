//! A workspace is a tree made ready to run: its dependencies are in place, its build is warm, and its services are
//! known. It is made once for each side, and no run changes it.

mod builds;
mod host_files;
mod installed;
mod link_dependencies;
mod search_paths;
mod services;
mod setup;
mod setup_inputs;
mod toolchains;

use std::collections::{BTreeSet, HashSet};
use std::fs;
use std::path::{Path, PathBuf};

use prosecute_ecosystem::Kind;
use prosecute_protocol::finding::Side;
use prosecute_protocol::text::{digest, shell_word};
use prosecute_repo::{Project, StoredChange, Tree};

pub(crate) use self::host_files::HostFiles;
pub(crate) use self::toolchains::Toolchains;
use crate::edits::{EditedFile, Variant};
use crate::files::{hand_over, make_room, write_entry};
use crate::sandbox::{Observed, RunLimits, RunSpec, TREE};
use crate::scratch::{Temporary, script_user};
use crate::{EnvironmentProblem, Verifier, VerifierError};

/// The verifier's own directory in the tree, for a home and for build caches.
const STATE_DIRECTORY: &str = ".prosecute";

pub(crate) struct Workspace {
    directory: Temporary,
    /// The paths of this machine that scripts may read.
    host_mounts: Vec<PathBuf>,
    /// The files that contain the path of the tree, such as those of an editable install. Each run gets them with the
    /// path of its own tree.
    files_naming_tree: Vec<EditedFile>,
    environment: Vec<(String, String)>,
    search_path: Vec<String>,
    builds: builds::Rebuilds,
    /// Shell text that starts the services before a script.
    start_services: String,
    /// Shell text that stops them afterwards.
    stop_services: String,
    /// Why a failure here may be the fault of the environment, and not of the code.
    pub(crate) environment_problem: Option<EnvironmentProblem>,
    pub(crate) has_its_dependencies: bool,
    /// Whether the workspace uses the host's packages, although those were installed for other requirements.
    pub(crate) has_foreign_dependencies: bool,
}

/// What a command that prepares the workspace may use besides the workspace itself.
#[derive(Default)]
struct Access {
    network: bool,
    writable: Vec<PathBuf>,
}

/// Returns shell text that runs a command in a directory of the tree.
pub(crate) fn in_directory(directory: &str, command: &str) -> String {
    format!("cd ./{} && sh -c {}", shell_word(directory), shell_word(command))
}

/// Returns a hash that is the same for two trees in which the project gets the same dependencies.
fn dependency_hash(tree: &Tree, project: &Project) -> Result<String, VerifierError> {
    let mut parts = Vec::new();
    for file in tree.files().iter().filter(|file| project.depends_on(&file.path)) {
        parts.extend([
            file.path.clone(),
            String::from_utf8_lossy(&tree.read(file)?).into_owned(),
        ]);
    }
    Ok(digest(parts.iter().map(String::as_str)))
}

/// The directories that contain the tree's files.
fn directories_of(tree: &Tree) -> HashSet<&Path> {
    tree.files()
        .iter()
        .flat_map(|file| Path::new(&file.path).ancestors().skip(1))
        .collect()
}

/// Whether the project's tools install packages inside the project. Such tools do not check that the installed versions
/// are the ones that the tree asks for.
fn installs_packages_inside(project: &Project) -> bool {
    project.kind.is_some_and(|kind| kind.installed_packages().is_some())
}

impl Workspace {
    pub(crate) fn prepare(
        verifier: &Verifier,
        stored_change: &StoredChange,
        side: Side,
    ) -> Result<Self, VerifierError> {
        let tree = stored_change.tree(side).ok_or(VerifierError::NoTree)?;
        let mut workspace = Self::of_tree(verifier, tree)?;
        let mut projects = stored_change.projects().to_vec();
        projects
            .retain(|project| verifier.runs(project) && tree.files().iter().any(|file| project.contains(&file.path)));
        workspace.install_dependencies(verifier, stored_change, tree, &mut projects)?;
        for project in projects.iter().filter(|project| installs_packages_inside(project)) {
            if let Some(wrong) = installed::wrong_version(&workspace, stored_change, side, project)? {
                return Err(EnvironmentProblem::new(
                    format!("on {side}, {wrong}"),
                    "--setup-network installs each side's own",
                )
                .into());
            }
            installed::link_local_packages(&workspace, project)?;
            installed::write_settings(&workspace, project, verifier.host_files.working_tree())?;
        }
        search_paths::install(&mut workspace, stored_change, tree, &projects);
        builds::install(&mut workspace, verifier, stored_change, tree, &projects)?;
        services::install(&mut workspace, verifier, &projects)?;
        hand_over(workspace.root(), script_user())?;
        Ok(workspace)
    }

    /// Makes a workspace with only the tree's files and their toolchains.
    fn of_tree(verifier: &Verifier, tree: &Tree) -> Result<Self, VerifierError> {
        let mut workspace = Self {
            directory: verifier.scratch.temporary()?,
            host_mounts: Vec::new(),
            files_naming_tree: Vec::new(),
            environment: Vec::new(),
            search_path: vec!["/usr/local/bin:/usr/bin:/bin".to_owned()],
            builds: builds::Rebuilds::default(),
            start_services: String::new(),
            stop_services: String::new(),
            environment_problem: None,
            has_its_dependencies: true,
            has_foreign_dependencies: false,
        };
        for file in tree.files() {
            write_entry(workspace.root(), &file.path, file.kind, &tree.read(file)?)?;
        }
        fs::create_dir(make_room(workspace.root(), &Path::new(STATE_DIRECTORY).join("home"))?)?;
        workspace.set_variable("HOME", format!("{TREE}/{STATE_DIRECTORY}/home"));
        for variables in Kind::all().map(|kind| kind.variables()) {
            for (name, value) in variables.always.iter().chain(variables.offline) {
                workspace.set_variable(name, value);
            }
            for (name, directory) in variables.state_directories {
                workspace.set_variable(name, format!("{TREE}/{STATE_DIRECTORY}/{directory}"));
            }
        }
        let kinds: BTreeSet<_> = tree
            .files()
            .iter()
            .filter_map(|file| Kind::of_source(&file.path))
            .collect();
        for kind in kinds {
            verifier.toolchains.mount(kind, tree, &mut workspace, verifier)?;
        }
        verifier.host_files.mount_named_paths(&mut workspace, verifier);
        Ok(workspace)
    }

    /// Gives each project its dependencies, from a set-up or else from the host. A set-up that also builds becomes its
    /// project's build command.
    fn install_dependencies(
        &mut self,
        verifier: &Verifier,
        stored_change: &StoredChange,
        tree: &Tree,
        projects: &mut [Project],
    ) -> Result<(), VerifierError> {
        let head = stored_change.tree(Side::Head).ok_or(VerifierError::NoTree)?;
        let host = &verifier.host_files;
        let mut set_up = Vec::new();
        for project in projects {
            let environment_problem = host.environment_problem(tree, head, project)?;
            let host_has_dependencies = host.has_dependencies_of(project);
            if host_has_dependencies && environment_problem.is_none() && !project.is_setup_configured {
                continue;
            }
            // What one toolchain installed is of no use to another.
            let hash = digest([dependency_hash(tree, project)?.as_str(), &self.search_path.join(":")]);
            if let Some(output) = setup::obtain(verifier, tree, project, &hash)? {
                output.install(self, verifier, project)?;
                set_up.push(project.clone());
            } else if let Some(environment_problem) = environment_problem {
                self.has_foreign_dependencies |=
                    host_has_dependencies && installed::changes_requirements(stored_change, project)?;
                self.environment_problem.get_or_insert(environment_problem);
            }
        }
        host.install(self, verifier, &set_up)?;
        self.has_its_dependencies = self.environment_problem.is_none();
        Ok(())
    }

    fn root(&self) -> &Path {
        self.directory.path()
    }

    fn variable(&self, name: &str) -> Option<&str> {
        self.environment
            .iter()
            .find(|(known, _)| known == name)
            .map(|(_, value)| value.as_str())
    }

    fn set_variable(&mut self, name: &str, value: impl ToString) {
        self.remove_variable(name);
        self.environment.push((name.to_owned(), value.to_string()));
    }

    fn remove_variable(&mut self, name: &str) {
        self.environment.retain(|(known, _)| known != name);
    }

    /// Lets scripts read a path of this machine.
    fn mount(&mut self, path: PathBuf, verifier: &Verifier) {
        if !verifier.sandbox.can_reach(&path) {
            let what = format!(
                "the sandbox lacks {}, which root cannot open to its scripts here",
                path.display()
            );
            self.environment_problem
                .get_or_insert(EnvironmentProblem::new(what, "run as an ordinary user"));
        } else if !self.host_mounts.iter().any(|mounted| path.starts_with(mounted)) && !path.starts_with("/usr") {
            self.host_mounts.push(path);
        }
    }

    fn variables(&self) -> Vec<(String, String)> {
        self.environment
            .iter()
            .cloned()
            .chain([("PATH".to_owned(), self.search_path.join(":"))])
            .collect()
    }

    /// Runs a script that prepares the workspace, and so changes the workspace itself.
    fn run_in_place(&self, verifier: &Verifier, script: &str, access: &Access) -> Result<Observed, VerifierError> {
        let files: Vec<_> = self.files_naming_tree.iter().collect();
        let environment = self.variables();
        let spec = RunSpec {
            in_place: true,
            files: &files,
            readable: &self.host_mounts,
            writable: &access.writable,
            environment: &environment,
            network: access.network,
            ..RunSpec::new(self.root(), script, verifier.options.limits_for_projects())
        };
        verifier.sandbox.run(&verifier.scratch, &spec)
    }

    /// Runs a script on a variant of the tree. What the script writes is thrown away.
    pub(crate) fn run(
        &self,
        verifier: &Verifier,
        variant: &Variant,
        script: &str,
        limits: RunLimits,
    ) -> Result<Observed, VerifierError> {
        let files: Vec<_> = self.files_naming_tree.iter().chain(&variant.files).collect();
        let environment = self.variables();
        let before = self.builds.script(variant) + &self.start_services;
        let spec = RunSpec {
            files: &files,
            readable: &self.host_mounts,
            environment: &environment,
            before: &before,
            after: &self.stop_services,
            ..RunSpec::new(self.root(), script, limits)
        };
        services::check(verifier.sandbox.run(&verifier.scratch, &spec)?)
    }
}
