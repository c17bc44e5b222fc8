//! Says which projects a run is about, so that a broken project does not fail the runs on other projects.

use prosecute_ecosystem::Kind;
use prosecute_ecosystem::names::is_native_source;
use prosecute_ecosystem::paths::is_within;
use prosecute_protocol::rails::Suite;
use prosecute_repo::Project;

#[derive(Clone)]
pub(crate) enum Subject {
    /// The run may be about any project, as a drafter's own runs are.
    Change,
    /// The run is about these projects, each given by its path and its ecosystem.
    Projects(Vec<(String, Option<Kind>)>),
}

impl Subject {
    pub(crate) fn of<'a>(projects: impl IntoIterator<Item = &'a Project>) -> Self {
        let keys: Vec<_> = projects
            .into_iter()
            .map(|project| (project.path.clone(), project.kind))
            .collect();
        if keys.is_empty() {
            Self::Change
        } else {
            Self::Projects(keys)
        }
    }

    /// Returns the projects whose directories contain the file. If one of those is in the file's language, a project in
    /// another language counts only if it is configured or may compile the file.
    pub(crate) fn of_file(path: &str, projects: &[Project]) -> Self {
        let kind = Kind::of_source(path);
        let mut around: Vec<_> = projects.iter().filter(|project| project.contains(path)).collect();
        if kind.is_some() && around.iter().any(|project| project.kind == kind) {
            let may_compile_it = |project: &Project| is_native_source(path) && project.build.is_some();
            around.retain(|project| project.kind == kind || project.is_configured() || may_compile_it(project));
        }
        Self::of(around)
    }

    /// A detected command tests one project. A configured command may test any project in its directory.
    pub(crate) fn of_suite(suite: &Suite, projects: &[Project]) -> Self {
        let is_tested = |project: &&Project| match &project.suite {
            _ if !suite.detected => is_within(&project.path, &suite.project),
            Some(own) => own.project == suite.project && own.command == suite.command,
            None => false,
        };
        Self::of(projects.iter().filter(is_tested))
    }

    /// Whether a fault of the project may be the cause of a failed run.
    pub(super) fn may_use(&self, project: &Project) -> bool {
        match self {
            Self::Change => true,
            Self::Projects(keys) => keys
                .iter()
                .any(|(path, kind)| *path == project.path && *kind == project.kind),
        }
    }

    pub(super) fn is_about_directory(&self, directory: &str) -> bool {
        matches!(self, Self::Projects(keys) if keys.iter().any(|(path, _)| path == directory))
    }

    /// Whether the run must fail if the project is unusable, in a workspace of `project_count` projects. A run on the
    /// whole change needs a project only if there is no other.
    pub(super) fn needs(&self, project: &Project, project_count: usize) -> bool {
        self.may_use(project) && (project_count == 1 || matches!(self, Self::Projects(_)))
    }
}
