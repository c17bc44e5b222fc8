//! Turns a test command into a script that runs every step of it, so that a linter at its front hides no test.

use prosecute_ecosystem::runners::TaskRunner;
use prosecute_ecosystem::split_shell_chain;
use prosecute_protocol::text::fold;

use crate::sandbox::RESULTS;

/// A project's named scripts that call each other are followed this deep.
const DEPTH_MAX: usize = 4;
const STEPS_MAX: usize = 64;

/// The file that defines a project's named scripts, such as a package.json.
pub(super) struct TaskFile {
    pub(super) runner: &'static dyn TaskRunner,
    pub(super) text: String,
}

/// A test command, rewritten as a script. In the results directory, the runners of step N write to `N.*`, and the
/// script writes that step's exit code to `N.exit`.
pub(super) struct Steps {
    /// The command of each step, indexed by its number. Step 0 is the whole command.
    pub(super) names: Vec<String>,
    pub(super) script: String,
}

impl Steps {
    /// Splits the command into steps. `tasks` define the named scripts of the project.
    pub(super) fn of(command: &str, tasks: &[TaskFile]) -> Self {
        let mut steps = Self {
            names: vec![fold(command)],
            script: String::new(),
        };
        let has_several = has_several_steps(command, tasks, 0);
        let script = if has_several {
            steps.write(command, tasks, 0)
        } else {
            command.to_owned()
        };
        steps.script = format!("{}\n{script}", results_variable(0));
        steps
    }

    /// As [`Self::write`] for each command. Each gets a shell of its own, as a task runner gives one to each script.
    fn write_each(&mut self, commands: &[String], tasks: &[TaskFile], depth: usize) -> String {
        let mut script = "prosecute_any_failure=0\n".to_owned();
        for command in commands {
            script += &format!(
                "(\n{}\n) || prosecute_any_failure=$?\n",
                self.write(command, tasks, depth)
            );
        }
        script + "exit $prosecute_any_failure"
    }

    /// Adds the steps of the command to `names`. Returns shell text that runs them all, and then fails if any failed.
    fn write(&mut self, command: &str, tasks: &[TaskFile], depth: usize) -> String {
        let mut script = "prosecute_failure=0\n".to_owned();
        let mut tasks = tasks;
        for step in split_shell_chain(command) {
            if self.names.len() >= STEPS_MAX {
                script += &format!("{step}\nprosecute_status=$?\n");
            } else if has_several_steps(step, tasks, depth)
                && let Some((runner, commands)) = commands_behind(step, tasks, depth)
            {
                let inner = self.write_each(&commands, tasks, depth + 1);
                script += &format!("{}\nprosecute_status=$?\n", runner.in_own_environment(step, &inner));
            } else {
                let variable = results_variable(self.names.len());
                self.names.push(fold(step));
                script += &format!("{variable}\nprosecute_results=$PROSECUTE_RESULTS\n{step}\nprosecute_status=$?\n");
                script += "echo $prosecute_status >\"$prosecute_results.exit\"\n";
            }
            script += "[ $prosecute_status = 0 ] || prosecute_failure=$prosecute_status\n";
            // After `cd`, a task runner may read another project's scripts, so later steps are not split.
            if step.starts_with("cd ") {
                tasks = &[];
            }
        }
        script + "exit $prosecute_failure"
    }
}

/// Returns shell text that tells the runners of this step where to write their results.
fn results_variable(step: usize) -> String {
    format!("export PROSECUTE_RESULTS=\"$TMPDIR/{RESULTS}/{step}\"")
}

fn has_several_steps(command: &str, tasks: &[TaskFile], depth: usize) -> bool {
    if split_shell_chain(command).len() > 1 {
        return true;
    }
    commands_behind(command, tasks, depth).is_some_and(|(_, commands)| match &commands[..] {
        [only] => has_several_steps(only, tasks, depth + 1),
        _ => true,
    })
}

/// If the step runs a named script of the project, returns the tool that runs it and the commands that the tool would
/// run.
fn commands_behind(step: &str, tasks: &[TaskFile], depth: usize) -> Option<(&'static dyn TaskRunner, Vec<String>)> {
    if depth >= DEPTH_MAX {
        return None;
    }
    let mut candidates = tasks
        .iter()
        .map(|file| (file.runner, file.runner.commands_behind(step, &file.text)));
    candidates.find(|(_, commands)| !commands.is_empty())
}

#[cfg(test)]
mod tests {
    use prosecute_ecosystem::Kind;
    use serde_json::json;

    use super::*;

    #[test]
    fn a_command_is_split_where_one_step_would_hide_the_next() {
        let scripts = json!({
            "pretest": "tsc", "test": "npm run lint && jest --ci", "lint": "eslint . && prettier -c .",
            "unit": "jest", "loop": "npm run loop",
        });
        let runner = Kind::named("node").unwrap().task_runner().unwrap();
        let tasks = [TaskFile {
            runner,
            text: json!({"scripts": scripts}).to_string(),
        }];
        for (command, expected) in [
            ("pytest -q", &[][..]),
            ("npm run unit", &[]),
            ("npm run loop", &[]),
            ("echo 'a && b'", &[]),
            ("a && b || c", &[]),
            ("a && b; c", &[]),
            ("ruff check . && A=1 pytest", &["ruff check .", "A=1 pytest"]),
            ("npm test", &["tsc", "eslint .", "prettier -c .", "jest --ci"]),
            ("cd web && npm test", &["cd web", "npm test"]),
        ] {
            assert_eq!(Steps::of(command, &tasks).names[1..], *expected, "{command}");
        }
    }
}
