//! A workspace is a tree made ready to run: its dependencies are in place, its build is warm, and its services are
//! known. It is made once for each side, and no run changes it.

mod builds;
mod dependencies;
mod host_files;
mod installed;
mod outputs;
mod prelude;
mod search_paths;
mod services;
mod setup;
mod setup_inputs;
mod subject;
mod toolchains;
mod variables;

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use prosecute_ecosystem::Kind;
use prosecute_protocol::finding::Side;
use prosecute_protocol::text::{digest, shell_word};
use prosecute_repo::{Project, StoredChange, Tree};

pub(crate) use self::host_files::HostFiles;
use self::outputs::OutputKind;
pub(crate) use self::subject::Subject;
pub(crate) use self::toolchains::Toolchains;
use crate::edits::Variant;
use crate::files::{hand_over, make_room, write_entry};
use crate::sandbox::{Copies, HostView, Observed, RunLimits, RunSpec, TREE, Writes};
use crate::scratch::{Temporary, script_user};
use crate::{EnvironmentProblem, Verifier, VerifierError};

/// The verifier's own directory in the tree, for a home and for build caches.
const STATE_DIRECTORY: &str = ".prosecute";
/// The scripts' home, as a path of the tree.
const HOME: &str = ".prosecute/home";

pub(crate) struct Workspace {
    directory: Temporary,
    /// The path under which the runs that prepare the workspace see it.
    place: PathBuf,
    copies: Copies,
    /// What scripts may read of this machine.
    view: HostView,
    environment: Vec<(String, String)>,
    search_path: Vec<String>,
    /// The real paths of the interpreters and compilers that scripts get.
    toolchain_programs: Vec<String>,
    /// The paths that were copied in as dependencies or as the host's files.
    provided: Vec<PathBuf>,
    /// The paths that builds have added.
    build_outputs: Vec<String>,
    projects: Vec<PreparedProject>,
    /// Something that the machine could not lend, which any project may need.
    lending_problem: Option<EnvironmentProblem>,
}

/// One project of a workspace, with the result of preparing it.
struct PreparedProject {
    project: Project,
    /// Shell text that exports the project's variables.
    exports: String,
    rebuild: Option<builds::Rebuild>,
    /// Why a failure in this project may be the fault of the environment, and not of the code.
    problem: Option<EnvironmentProblem>,
    /// Whether the project can be run at all. If it cannot, `problem` says why.
    is_usable: bool,
    dependencies: Dependencies,
}

/// Whether a project has the packages that its tree asks for. The variants are ordered from the best to the worst.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Dependencies {
    AsAsked,
    /// The packages may not be the ones that the tree asks for.
    InDoubt,
    /// The packages are the host's, and were installed for other requirements.
    Foreign,
}

impl PreparedProject {
    fn give_up(&mut self, problem: EnvironmentProblem) {
        self.problem = Some(problem);
        self.is_usable = false;
    }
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
        for project in stored_change.projects() {
            if verifier.runs(project) && tree.files().iter().any(|file| project.contains(&file.path)) {
                workspace.add_project(tree, project)?;
            }
        }
        workspace.install_dependencies(verifier, stored_change, tree)?;
        toolchains::link_home_directories(&workspace, verifier)?;
        installed::check(&mut workspace, stored_change, side, verifier.host_files.working_tree())?;
        search_paths::install(&mut workspace, stored_change, tree);
        // The host's output directories come before the builds, since one project's build may need another's output.
        // The host's libraries come after, and are used only where no build has made a new one.
        outputs::install(OutputKind::Directory, &mut workspace, verifier, stored_change, tree)?;
        builds::install(&mut workspace, verifier, stored_change, tree, side)?;
        outputs::install(OutputKind::NativeLibrary, &mut workspace, verifier, stored_change, tree)?;
        for index in 0..workspace.projects.len() {
            workspace.create_services(verifier, index)?;
        }
        hand_over(workspace.root(), script_user())?;
        Ok(workspace)
    }

    /// Makes a workspace with only the tree's files and the machine's tools.
    fn of_tree(verifier: &Verifier, tree: &Tree) -> Result<Self, VerifierError> {
        let directory = verifier.scratch.temporary()?;
        let machine = verifier.machine();
        let mut workspace = Self {
            place: verifier
                .sandbox
                .place_of(directory.path(), verifier.checkout_as_place()),
            directory,
            copies: Copies::default(),
            view: machine.view.clone(),
            environment: Vec::new(),
            search_path: machine.search_path.clone(),
            toolchain_programs: Vec::new(),
            provided: Vec::new(),
            build_outputs: Vec::new(),
            projects: Vec::new(),
            lending_problem: None,
        };
        for file in tree.files() {
            write_entry(workspace.root(), &file.path, file.kind, &tree.read(file)?)?;
        }
        fs::create_dir(make_room(workspace.root(), HOME.as_ref())?)?;
        workspace.set_variable("HOME", format!("{TREE}/{HOME}"));
        // A set-up puts the package managers that it has to fetch here.
        workspace.search_path.insert(0, format!("{TREE}/{HOME}/.local/bin"));
        for variables in Kind::all().map(|kind| kind.variables()) {
            for (name, value) in variables.always.iter().chain(variables.offline) {
                workspace.set_variable(name, value);
            }
            for (name, directory) in variables.state_directories {
                workspace.set_variable(name, format!("{TREE}/{STATE_DIRECTORY}/{directory}"));
            }
        }
        for (name, value) in &machine.locations {
            workspace.set_variable(name, value);
        }
        verifier.toolchains.lend(tree, &mut workspace, verifier)?;
        verifier.host_files.lend_named_paths(&mut workspace, verifier);
        Ok(workspace)
    }

    fn add_project(&mut self, tree: &Tree, project: &Project) -> Result<(), VerifierError> {
        let exports = services::exports(project) + &variables::install(self, tree, project)?;
        self.projects.push(PreparedProject {
            project: project.clone(),
            exports,
            rebuild: None,
            problem: None,
            is_usable: true,
            dependencies: Dependencies::AsAsked,
        });
        Ok(())
    }

    /// Gives each project its dependencies, from a set-up or else from the host.
    fn install_dependencies(
        &mut self,
        verifier: &Verifier,
        stored_change: &StoredChange,
        tree: &Tree,
    ) -> Result<(), VerifierError> {
        let head = stored_change.tree(Side::Head).ok_or(VerifierError::NoTree)?;
        let host = &verifier.host_files;
        let mut set_up = Vec::new();
        for index in 0..self.projects.len() {
            let project = self.projects[index].project.clone();
            let problem = host.environment_problem(tree, head, &project)?;
            let host_has_dependencies = host.has_dependencies_of(&project, tree);
            if host_has_dependencies && problem.is_none() && !project.is_setup_configured {
                continue;
            }
            // The toolchains are part of the cache's key, since packages that one version installed may not work with
            // another.
            let toolchains = self.toolchain_programs.join(":");
            let hash = digest([
                dependency_hash(tree, &project)?.as_str(),
                &toolchains,
                &self.projects[index].exports,
            ]);
            match setup::obtain(verifier, tree, &project, &hash) {
                Ok(Some(output)) => {
                    output.install(self, verifier, index)?;
                    set_up.push(project);
                }
                Ok(None) if problem.is_some() => {
                    let is_foreign = host_has_dependencies && installed::changes_requirements(stored_change, &project)?;
                    let prepared = &mut self.projects[index];
                    prepared.dependencies = if is_foreign {
                        Dependencies::Foreign
                    } else {
                        Dependencies::InDoubt
                    };
                    prepared.problem = problem;
                }
                Ok(None) => {}
                Err(VerifierError::Environment(problem)) => self.projects[index].give_up(problem),
                Err(error) => return Err(error),
            }
        }
        host.install(self, verifier, stored_change, tree, &set_up)
    }

    /// Creates the data of a project's services. If that fails, every project in the same directory becomes unusable.
    fn create_services(&mut self, verifier: &Verifier, index: usize) -> Result<(), VerifierError> {
        let project = self.projects[index].project.clone();
        if let Some(problem) = services::create(self, verifier, &project)? {
            for prepared in self
                .projects
                .iter_mut()
                .filter(|other| other.project.path == project.path)
            {
                prepared.give_up(problem.clone());
            }
        }
        Ok(())
    }

    /// Fails if the subject cannot be run at all.
    pub(crate) fn check_usable(&self, subject: &Subject) -> Result<(), EnvironmentProblem> {
        let unusable = self.projects.iter().filter(|prepared| !prepared.is_usable);
        let mut needed = unusable.filter(|prepared| subject.needs(&prepared.project, self.projects.len()));
        needed.find_map(|prepared| prepared.problem.clone()).map_or(Ok(()), Err)
    }

    /// Why a failed run on the subject may be the fault of the environment, and not of the code.
    pub(crate) fn problem(&self, subject: &Subject) -> Option<&EnvironmentProblem> {
        let of_projects = || self.used_by(subject).find_map(|prepared| prepared.problem.as_ref());
        self.lending_problem.as_ref().or_else(of_projects)
    }

    /// The worst state of the dependencies that the subject may use.
    pub(crate) fn dependencies(&self, subject: &Subject) -> Dependencies {
        let at_best = if self.lending_problem.is_some() {
            Dependencies::InDoubt
        } else {
            Dependencies::AsAsked
        };
        self.used_by(subject)
            .map(|prepared| prepared.dependencies)
            .fold(at_best, Ord::max)
    }

    fn used_by(&self, subject: &Subject) -> impl Iterator<Item = &PreparedProject> {
        self.projects
            .iter()
            .filter(move |prepared| subject.may_use(&prepared.project))
    }

    /// Whether the workspace has nothing at this path of the tree.
    fn is_free(&self, path: &str) -> bool {
        self.root().join(path).symlink_metadata().is_err()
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

    /// Lets scripts read a path of this machine that they are known to need.
    fn lend(&mut self, path: PathBuf, verifier: &Verifier) {
        if verifier.sandbox.can_reach(&path) {
            self.view.add(path);
        } else {
            let what = format!(
                "the sandbox lacks {}, which root cannot open to its scripts here",
                path.display()
            );
            self.lending_problem
                .get_or_insert(EnvironmentProblem::new(what, "run as an ordinary user"));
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
        let environment = self.variables();
        let limits = verifier.options.limits_for_projects();
        let spec = RunSpec {
            writable: &access.writable,
            environment: &environment,
            network: access.network,
            ..RunSpec::new(self.root(), &self.place, &self.view, script, limits)
        };
        verifier.sandbox.run(&verifier.scratch, &spec)
    }

    /// Runs a script on a variant of the tree. What the script writes is thrown away.
    pub(crate) fn run(
        &self,
        verifier: &Verifier,
        subject: &Subject,
        variant: &Variant,
        script: &str,
        limits: RunLimits,
    ) -> Result<Observed, VerifierError> {
        let environment = self.variables();
        let spec = RunSpec {
            writes: Writes::Discarded(&self.copies),
            files: &variant.files,
            environment: &environment,
            before: &self.prelude(variant, subject),
            after: &self.postlude(),
            ..RunSpec::new(self.root(), &self.place, &self.view, script, limits)
        };
        prelude::check(verifier.sandbox.run(&verifier.scratch, &spec)?)
    }
}
