//! Finds the CI job that runs a project's tests, and what that job does before them.

use std::sync::LazyLock;

use prosecute_ecosystem::frameworks::{Purpose, purpose, without_environment_runner};
use prosecute_ecosystem::paths::{directory_of, file_name, is_within};
use regex::Regex;

use super::ci::Job;
use super::servers::Container;
use super::shell::{self, Command};
use super::variables::{LIVE_ENV_FILES, Variables};
use super::{Directories, Files};

/// How a CI job runs the tests of a project.
pub(super) struct TestRun<'a> {
    pub(super) job: &'a Job,
    pub(super) tests: &'a Command,
    earlier: &'a [Command],
    project: &'a str,
    directories: &'a Directories<'a>,
}

impl<'a> TestRun<'a> {
    /// Returns the first job that tests the project with a server, or else the first that tests it at all.
    pub(super) fn find(jobs: &'a [Job], project: &'a str, directories: &'a Directories) -> Option<Self> {
        let tests_project = |command: &Command| {
            purpose(&command.text) == Purpose::RunsTests && project_of(command, directories) == Some(project)
        };
        let runs = jobs.iter().filter_map(|job| {
            let position = job.commands.iter().position(tests_project)?;
            Some(Self {
                job,
                tests: &job.commands[position],
                earlier: &job.commands[..position],
                project,
                directories,
            })
        });
        runs.min_by_key(|run| !run.uses_servers())
    }

    pub(super) fn starts_compose(&self) -> bool {
        static COMPOSE: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"docker[ -]compose\b.* (up|run)\b").expect("a fixed pattern"));
        let mut commands = self.earlier.iter().chain([self.tests]);
        commands.any(|command| COMPOSE.is_match(&command.text))
    }

    /// Returns the servers that the job starts without Compose.
    pub(super) fn servers(&self) -> impl Iterator<Item = &Container> {
        self.job
            .containers
            .iter()
            .filter(|container| container.server.is_some())
    }

    pub(super) fn uses_servers(&self) -> bool {
        self.servers().next().is_some() || self.starts_compose()
    }

    /// Returns the file that the job copies to `.env`, in the project's directory or above it.
    pub(super) fn copied_env_file(&self) -> Option<String> {
        self.earlier.iter().find_map(|command| {
            let [program, original, copy] = <[String; 3]>::try_from(Vec::from_iter(command.paths())).ok()?;
            let is_copy = matches!(file_name(&program), "cp" | "mv" | "ln");
            let is_read = LIVE_ENV_FILES.contains(&file_name(&copy)) && is_within(self.project, directory_of(&copy));
            (is_copy && is_read).then_some(original)
        })
    }

    /// Returns the commands by which the job prepares the project's database, directly or through a shell script.
    pub(super) fn preparation(&self, files: &Files) -> Vec<&'a Command> {
        let is_own = |command: &&Command| project_of(command, self.directories) == Some(self.project);
        let prepares = |command: &&Command| prepares_database(command) || runs_preparing_script(command, files);
        self.earlier.iter().filter(is_own).filter(prepares).collect()
    }
}

/// Returns the directory of the project that the command names, or else of the project in which it runs.
fn project_of<'a>(command: &Command, directories: &'a Directories) -> Option<&'a str> {
    let here = directories.owner(&command.directory);
    let mut named = command.paths().filter_map(|path| directories.owner(&path));
    named.find(|owner| Some(*owner) != here).or(here)
}

fn prepares_database(command: &Command) -> bool {
    purpose(&command.text) == Purpose::PreparesDatabase
}

fn runs_preparing_script(command: &Command, files: &Files) -> bool {
    let text = without_environment_runner(&command.text);
    let program = text.split(' ').next().unwrap_or_default();
    if !matches!(program, "sh" | "bash") && !program.ends_with(".sh") {
        return false;
    }
    let Some(script) = command.paths().find(|path| path.ends_with(".sh")) else {
        return false;
    };
    let commands = shell::commands(&files.read(&script), String::new(), Variables::new());
    commands.iter().any(prepares_database) && !commands.iter().any(Command::needs_docker)
}
