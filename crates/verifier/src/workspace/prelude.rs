//! Writes the shell text that runs before each script: every project's variables, build, services and `before`.
//!
//! Every run gets the steps of all projects. If a service or `before` fails, the run stops only if it is about that
//! project.

use prosecute_ecosystem::names::is_native_source;
use prosecute_ecosystem::paths::is_within;
use prosecute_protocol::text::shell_word;

use super::{PreparedProject, Subject, Workspace, in_directory, services};
use crate::edits::Variant;
use crate::sandbox::{MARKS, Observed};
use crate::{EnvironmentProblem, VerifierError, tripwire};

/// The mark that a run leaves if a service did not start.
const SERVICE_FAILED: &str = "service-failed";
const LOG: &str = "\"$TMPDIR/.prosecute-log\"";

/// Returns shell text that runs `command` in a shell of its own, and runs `on_failure` if that fails. The command's
/// output is kept out of the run's.
fn step(command: &str, on_failure: &str) -> String {
    format!("rm -f {LOG}\n(\n{command}\n) >{LOG} 2>&1 || {{ {on_failure}; }}\n")
}

fn show_log_and_exit() -> String {
    format!("cat {LOG}; exit 1")
}

impl Workspace {
    pub(super) fn prelude(&self, variant: &Variant, subject: &Subject) -> String {
        let mut projects: Vec<_> = self.projects.iter().collect();
        let mut text = String::new();
        for prepared in &projects {
            text += &self.rebuild_step(prepared, variant, subject);
        }
        for prepared in &projects {
            // A `[[project]]` table describes a directory, so its services are needed by every project in that
            // directory.
            let mut in_same_directory = self
                .projects
                .iter()
                .filter(|other| other.project.path == prepared.project.path);
            let is_needed = in_same_directory.any(|other| subject.needs(&other.project, self.projects.len()));
            text += &application_steps(prepared, variant, is_needed);
        }
        // Where two projects set one variable, the script gets the value of the project that it is about.
        projects.sort_by_key(|prepared| subject.is_about_directory(&prepared.project.path));
        text.extend(projects.iter().map(|prepared| prepared.exports.as_str()));
        // A build or a migration may have fired the tripwire. The mark is removed, so that it shows only what the
        // script runs.
        text + &format!("[ ! -e '{MARKS}/{0}' ] || rm -rf '{MARKS}/{0}'\n", tripwire::MARK)
    }

    /// Returns shell text that runs after each script.
    pub(super) fn postlude(&self) -> String {
        self.projects
            .iter()
            .map(|prepared| services::stop(&prepared.project))
            .collect()
    }

    fn rebuild_step(&self, prepared: &PreparedProject, variant: &Variant, subject: &Subject) -> String {
        let Some(rebuild) = &prepared.rebuild else {
            return String::new();
        };
        let is_edited = |directory: &String| variant.files.iter().any(|file| is_within(&file.path, directory));
        if prepared
            .member_sources
            .as_ref()
            .is_some_and(|sources| !sources.iter().any(is_edited))
        {
            return String::new();
        }
        let on_failure = if !rebuild.works_on_unedited_tree {
            if prepared.member_sources.is_none() && !subject.may_use(&prepared.project) {
                return String::new();
            }
            // The build fails without edits too. That failure may be the claimed defect, so the script still runs.
            ":".to_owned()
        } else if variant.is_broken_on_purpose {
            // If the spoiled files do not build, the old outputs are deleted and the script still runs. Its result then
            // shows whether it uses those outputs.
            removal_command(&self.build_outputs)
        } else {
            show_log_and_exit()
        };
        let mut command = rebuild.script.clone();
        if variant.files.iter().any(|file| is_native_source(&file.path)) {
            // A build may treat an extension module as optional, and succeed with the old one still in place.
            command = format!("{}\n{command}", removal_command(&rebuild.libraries));
        }
        step(&command, &on_failure)
    }
}

fn removal_command(paths: &[String]) -> String {
    let words: Vec<_> = paths.iter().map(|path| shell_word(&format!("./{path}"))).collect();
    format!("rm -rf {}", words.join(" "))
}

/// Starts the project's services, and then runs its `before`.
fn application_steps(prepared: &PreparedProject, variant: &Variant, is_needed: bool) -> String {
    let project = &prepared.project;
    let with_variables = |command: String| format!("{}{command}", prepared.exports);
    let mut text = String::new();
    for service in &project.services {
        let give_up = format!(": >'{MARKS}/{SERVICE_FAILED}'; {}", show_log_and_exit());
        let on_failure = if is_needed { &give_up } else { ":" };
        text += &step(&with_variables(services::start(service, project)), on_failure);
    }
    if let Some(before) = &project.before {
        // A migration is part of the code under review, so its failure is the run's and not the sandbox's.
        let notice = shell_word(&format!("`before` of ./{} failed:", project.path));
        let give_up = format!("echo {notice}; {}", show_log_and_exit());
        let on_failure = if is_needed && !variant.is_broken_on_purpose {
            &give_up
        } else {
            ":"
        };
        text += &step(&with_variables(in_directory(&project.path, before)), on_failure);
    }
    text
}

/// Fails if a service did not start, since such a run says nothing of the code.
pub(super) fn check(observed: Observed) -> Result<Observed, VerifierError> {
    if observed.has_mark(SERVICE_FAILED) {
        let remedy = "install its server, or correct `services` in prosecute.toml";
        return Err(EnvironmentProblem::of_run("a service did not start", &observed, remedy).into());
    }
    Ok(observed)
}
