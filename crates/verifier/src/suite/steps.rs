//! Turns a test command into a script that runs every step of it, so that a linter at its front hides no test.

use prosecute_protocol::text::{fold, shell_word};
use serde_json::Value;

use crate::sandbox::RESULTS;
use crate::syntax::Language;

/// Scripts of package.json that call each other are followed this deep.
const DEPTH_MAX: usize = 4;
const STEPS_MAX: usize = 64;

/// A test command, rewritten as a script. In the results directory, the runners of step N write to `N.*`, and the
/// script writes that step's exit code to `N.exit`.
pub(super) struct Steps {
    /// The command of each step, indexed by its number. Step 0 is the whole command.
    pub(super) names: Vec<String>,
    pub(super) script: String,
}

impl Steps {
    /// `npm_scripts` is the `scripts` of the project's package.json.
    pub(super) fn of(command: &str, npm_scripts: &Value) -> Self {
        let mut steps = Self { names: vec![fold(command)], script: String::new() };
        let has_several = has_several_steps(command, npm_scripts, 0);
        let script = if has_several { steps.write(command, npm_scripts, 0) } else { command.to_owned() };
        steps.script = format!("{}\n{script}", results_variable(0));
        steps
    }

    /// As [`Self::write`] for each command. Each gets a shell of its own, as npm gives one to each script.
    fn write_each(&mut self, commands: &[&str], npm_scripts: &Value, depth: usize) -> String {
        let mut script = "prosecute_any_failure=0\n".to_owned();
        for command in commands {
            script += &format!("(\n{}\n) || prosecute_any_failure=$?\n", self.write(command, npm_scripts, depth));
        }
        script + "exit $prosecute_any_failure"
    }

    /// Adds the steps of the command to `names`. Returns shell text that runs them all, and then fails if any failed.
    fn write(&mut self, command: &str, npm_scripts: &Value, depth: usize) -> String {
        let mut script = "prosecute_failure=0\n".to_owned();
        let mut npm_scripts = npm_scripts;
        for step in chain(command) {
            let inner = commands_behind(step, npm_scripts, depth);
            if self.names.len() >= STEPS_MAX {
                script += &format!("{step}\nprosecute_status=$?\n");
            } else if has_several_steps(step, npm_scripts, depth) {
                // `npm exec` gives the inner steps the variables and the PATH that npm gives its scripts.
                let inner = self.write_each(&inner, npm_scripts, depth + 1);
                script += &format!("npm exec --call {}\nprosecute_status=$?\n", shell_word(&inner));
            } else {
                let variable = results_variable(self.names.len());
                self.names.push(fold(step));
                script += &format!("{variable}\nprosecute_results=$PROSECUTE_RESULTS\n{step}\nprosecute_status=$?\n");
                script += "echo $prosecute_status >\"$prosecute_results.exit\"\n";
            }
            script += "[ $prosecute_status = 0 ] || prosecute_failure=$prosecute_status\n";
            // After `cd`, npm may read another package.json, so later npm steps are not split.
            if step.starts_with("cd ") {
                npm_scripts = &Value::Null;
            }
        }
        script + "exit $prosecute_failure"
    }
}

fn results_variable(step: usize) -> String {
    format!("export PROSECUTE_RESULTS=\"$TMPDIR/{RESULTS}/{step}\"")
}

fn has_several_steps(command: &str, npm_scripts: &Value, depth: usize) -> bool {
    match (chain(command).len(), &commands_behind(command, npm_scripts, depth)[..]) {
        (1, []) => false,
        (1, [only]) => has_several_steps(only, npm_scripts, depth + 1),
        _ => true,
    }
}

/// Returns the scripts that npm would run for `npm test` or `npm run NAME`, and nothing for any other step.
fn commands_behind<'a>(step: &str, npm_scripts: &'a Value, depth: usize) -> Vec<&'a str> {
    let words: Vec<_> = step.split_whitespace().filter(|word| !["--silent", "-s"].contains(word)).collect();
    let name = match words[..] {
        ["npm", "test" | "t"] => "test",
        ["npm", "run" | "run-script", name] => name,
        _ => return Vec::new(),
    };
    if depth >= DEPTH_MAX || !npm_scripts[name].is_string() {
        return Vec::new();
    }
    ["pre", "", "post"].iter().filter_map(|prefix| npm_scripts[format!("{prefix}{name}")].as_str()).collect()
}

/// The parts of `a && b && c`. A command of any other form is one part.
fn chain(command: &str) -> Vec<&str> {
    let whole = vec![command.trim()];
    let Some(tree) = Language::Shell.parse(command.as_bytes()) else { return whole };
    let root = tree.root_node();
    let Some(mut node) = root.named_child(0).filter(|_| root.child_count() == 1 && !root.has_error()) else {
        return whole;
    };
    let mut parts = Vec::new();
    while let ("list", Some(left), Some(operator), Some(right)) =
        (node.kind(), node.child(0), node.child(1), node.child(2))
        && operator.kind() == "&&"
    {
        parts.push(&command[right.start_byte()..node.end_byte()]);
        node = left;
    }
    parts.push(&command[node.byte_range()]);
    parts.reverse();
    parts
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_command_is_split_where_one_step_would_hide_the_next() {
        let scripts = json!({
            "pretest": "tsc", "test": "npm run lint && jest --ci", "lint": "eslint . && prettier -c .",
            "unit": "jest", "loop": "npm run loop",
        });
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
            assert_eq!(Steps::of(command, &scripts).names[1..], *expected, "{command}");
        }
    }
}
