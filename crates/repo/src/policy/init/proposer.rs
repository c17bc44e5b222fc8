//! Works out what one project needs besides its dependencies.
//!
//! A CI job that runs the project's tests counts most, since the tests are known to pass there. Compose files come
//! next, and the conventions of a framework last.

use prosecute_ecosystem::ProjectFiles;
use prosecute_ecosystem::frameworks::{Conventions, conventions, is_about_ci_machine};
use prosecute_ecosystem::paths::{file_name, join};

use super::ci::Job;
use super::compose::{Compose, Usage};
use super::proposal::{Proposal, relative};
use super::servers::{Container, Server};
use super::test_run::TestRun;
use super::variables::{self, ENV_TEMPLATES, LIVE_ENV_FILES, Rewriter, Variables};
use super::{Directories, Files};

/// All that the repository says of one project.
pub(super) struct Proposer<'a> {
    files: &'a Files<'a>,
    project: &'a str,
    run: Option<TestRun<'a>>,
    compose: Option<Compose>,
    /// The part of `compose` that the tests use.
    usage: Usage,
}

impl<'a> Proposer<'a> {
    pub(super) fn new(files: &'a Files, directories: &'a Directories, jobs: &'a [Job], project: &'a str) -> Self {
        let run = TestRun::find(jobs, project, directories);
        let compose = Compose::nearest(files, project);
        let usage = match &compose {
            Some(compose) => used_by_tests(compose, compose.usage(project, directories), run.as_ref()),
            None => Usage::default(),
        };
        Self {
            files,
            project,
            run,
            compose,
            usage,
        }
    }

    pub(super) fn propose(&self) -> Proposal {
        let env_file = self.env_file();
        let text = env_file.as_ref().map(|path| self.files.read(path));
        let of_file = variables::parse_file(&text.unwrap_or_default());
        let mut of_containers = self.variables_of_containers(env_file.is_some());
        // Compose often only passes on the values of the file.
        of_containers.retain(|name, _| !of_file.contains_key(name));
        let preparation = self
            .run
            .as_ref()
            .map(|run| run.preparation(self.files))
            .unwrap_or_default();
        let commands = preparation
            .iter()
            .copied()
            .chain(self.run.as_ref().map(|run| run.tests));
        let mut of_ci: Variables = commands.flat_map(|command| command.variables.clone()).collect();
        of_ci.retain(|name, _| !is_about_ci_machine(name));
        let exported = layered([&of_file, &of_containers, &of_ci]);
        let framework = self.conventions(&exported);

        let mut proposal = Proposal::default();
        proposal
            .services
            .extend(self.servers().filter_map(|container| container.server));
        if proposal.services.is_empty() {
            proposal
                .services
                .extend(exported.values().filter_map(|value| variables::server_of_url(value)));
            proposal.services.extend(framework.database.map(Server::from));
        }
        // The variables in the CI job of a library are about its tools, and its tests run without them.
        if !framework.is_application && proposal.services.is_empty() && env_file.is_none() && preparation.is_empty() {
            return proposal;
        }
        let rewriter = Rewriter {
            containers: &self.containers(),
        };
        let wanted = layered([&of_containers, &framework.variables, &of_ci]);
        proposal.set_variables(&rewriter, &of_file, wanted);

        proposal.before = proposal.join_commands(self.project, &preparation, &of_file);
        let has_database = proposal.services.iter().any(|server| *server != Server::Redis);
        // A job that passes with a server and without a migration shows that the tests need none.
        let is_needless = preparation.is_empty() && self.run.as_ref().is_some_and(TestRun::uses_servers);
        if proposal.before.is_none() && has_database && !is_needless {
            proposal.before = framework.migration;
        }
        // An application reads a file such as `.env` by itself. Such a file is named as `env_file` only if CI copies
        // it, or if there are other settings, which may need its variables.
        let is_copied = env_file == self.run.as_ref().and_then(TestRun::copied_env_file);
        let is_found_anyway = |path: &str| !is_copied && LIVE_ENV_FILES.contains(&file_name(path));
        let env_file = env_file.filter(|path| proposal.has_settings() || !is_found_anyway(path));
        proposal.env_file = env_file.as_ref().map(|path| relative(self.project, path));
        proposal.sources = self.sources().chain(env_file).collect();
        proposal
    }

    /// Returns the containers of the servers that the tests use.
    fn servers(&self) -> impl Iterator<Item = &Container> {
        self.usage
            .servers
            .iter()
            .chain(self.run.iter().flat_map(TestRun::servers))
    }

    /// Returns all containers that a variable may name.
    fn containers(&self) -> Vec<Container> {
        let of_job = self.run.iter().flat_map(|run| &run.job.containers);
        let of_compose = self.compose.iter().flat_map(Compose::containers);
        of_job.chain(of_compose).cloned().collect()
    }

    /// Returns the Compose files if they supply a server.
    fn used_compose(&self) -> Option<&Compose> {
        self.compose.as_ref().filter(|_| !self.usage.servers.is_empty())
    }

    fn sources(&self) -> impl Iterator<Item = String> {
        let of_compose = self.used_compose().into_iter().flat_map(|compose| &compose.paths);
        self.run.iter().map(|run| &run.job.path).chain(of_compose).cloned()
    }

    fn conventions(&self, exported: &Variables) -> Conventions {
        let project = ProjectFiles {
            directory: self.project,
            tree: &self.files.paths,
            read_file: &|path| self.files.read(path),
        };
        conventions(&project, exported)
    }

    /// Returns the accounts of the servers, and the variables that Compose gives to the project.
    fn variables_of_containers(&self, has_env_file: bool) -> Variables {
        let mut of_project = self.usage.variables.clone();
        // Most of these variables describe a deployment. So if a CI job or a file of variables says what the tests
        // need, or if Compose has no server for the project, only those about connections are kept.
        if self.run.is_some() || has_env_file || self.usage.servers.is_empty() {
            of_project.retain(|name, value| variables::is_about_connection(name, value));
        }
        self.servers().flat_map(Container::account).chain(of_project).collect()
    }

    /// Returns the path in the tree of the project's file of variables.
    fn env_file(&self) -> Option<String> {
        let mut names = LIVE_ENV_FILES.to_vec();
        // A job that passes without a copy of the template shows that the tests need none.
        if self.run.is_none() {
            names.extend(ENV_TEMPLATES);
        }
        let mut candidates = Vec::from_iter(self.run.as_ref().and_then(TestRun::copied_env_file));
        if !self.usage.is_for_others {
            candidates.extend(names.iter().map(|name| join(self.project, name)));
        }
        candidates.extend(self.usage.env_files.iter().cloned());
        if let Some(compose) = self.used_compose() {
            candidates.extend(names.iter().map(|name| join(&compose.home, name)));
        }
        let is_tracked = |path: &str| self.files.tracked.contains(path) && self.files.paths.contains(path);
        candidates.into_iter().find(|path| is_tracked(path))
    }
}

/// Corrects what Compose says of a project by what the project's CI job starts.
fn used_by_tests(compose: &Compose, mut usage: Usage, run: Option<&TestRun>) -> Usage {
    let Some(run) = run else { return usage };
    if run.starts_compose() {
        if usage.servers.is_empty() {
            let servers = compose.containers().filter(|container| container.server.is_some());
            usage.servers = servers.cloned().collect();
            usage.is_for_others = false;
        }
        return usage;
    }
    // A server on the runner itself has no host name, and only Compose can say which accounts it needs.
    let on_runner: Vec<_> = run.servers().filter(|server| server.hosts.is_empty()).collect();
    if on_runner.is_empty() {
        return Usage {
            is_for_others: usage.is_for_others,
            ..Usage::default()
        };
    }
    usage
        .servers
        .retain(|server| on_runner.iter().any(|started| started.server == server.server));
    usage
}

/// Merges sets of variables. A later set takes precedence.
fn layered(layers: [&Variables; 3]) -> Variables {
    layers.into_iter().flat_map(Clone::clone).collect()
}
