//! Gives each project of a workspace its dependencies and services, and remembers what went wrong for which project.

use prosecute_protocol::finding::Side;
use prosecute_protocol::text::digest;
use prosecute_repo::{Project, StoredChange, Tree};

use super::builds::Rebuild;
use super::{Subject, Workspace, dependency_hash, installed, services, setup, variables};
use crate::{EnvironmentProblem, Verifier, VerifierError};

/// One project of a workspace, with the result of preparing it.
pub(super) struct PreparedProject {
    pub(super) project: Project,
    /// Shell text that exports the project's variables.
    pub(super) exports: String,
    pub(super) rebuild: Option<Rebuild>,
    /// Why a failure in this project may be the fault of the environment, and not of the code.
    pub(super) problem: Option<EnvironmentProblem>,
    /// Whether the project can be run at all. If it cannot, `problem` says why.
    pub(super) is_usable: bool,
    pub(super) dependencies: Dependencies,
    /// This is set for a mere package of another project, which is here so that it is built. It lists the directories
    /// that the package is built from.
    pub(super) member_sources: Option<Vec<String>>,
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
    fn new(project: Project, exports: String) -> Self {
        Self {
            project,
            exports,
            rebuild: None,
            problem: None,
            is_usable: true,
            dependencies: Dependencies::AsAsked,
            member_sources: None,
        }
    }

    pub(super) fn of_member(project: Project, sources: Vec<String>) -> Self {
        Self {
            member_sources: Some(sources),
            ..Self::new(project, String::new())
        }
    }

    pub(super) fn give_up(&mut self, problem: EnvironmentProblem) {
        self.problem = Some(problem);
        self.is_usable = false;
    }
}

impl Workspace {
    pub(super) fn add_project(&mut self, tree: &Tree, project: &Project) -> Result<(), VerifierError> {
        let exports = services::exports(project) + &variables::install(self, tree, project)?;
        self.projects.push(PreparedProject::new(project.clone(), exports));
        Ok(())
    }

    /// Gives each project its dependencies, from a set-up or else from the host.
    pub(super) fn install_dependencies(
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
    pub(super) fn create_services(&mut self, verifier: &Verifier, index: usize) -> Result<(), VerifierError> {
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
}
