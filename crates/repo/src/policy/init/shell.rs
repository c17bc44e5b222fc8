//! Follows the shell text of a CI job far enough to know where each command runs, and with which variables.

use std::sync::LazyLock;

use prosecute_ecosystem::paths::resolve;
use prosecute_ecosystem::split_shell_chain;
use regex::Regex;

use super::variables::{Variables, unquote};

const COMMANDS_MAX: usize = 200;

/// One simple command of a CI job.
#[derive(Debug, Clone)]
pub(super) struct Command {
    /// The command, without the variables in front of it.
    pub(super) text: String,
    pub(super) directory: String,
    pub(super) variables: Variables,
}

impl Command {
    pub(super) fn needs_docker(&self) -> bool {
        self.text.contains("docker")
    }

    /// Returns each word of the command as a path in the tree.
    pub(super) fn paths(&self) -> impl Iterator<Item = String> {
        let words = self.text.split_whitespace().filter(|word| !word.starts_with('-'));
        words.filter_map(|word| resolve(&self.directory, unquote(word)))
    }
}

/// Splits a script into its commands. `cd` and `export` take effect on the commands that follow them.
pub(super) fn commands(script: &str, mut directory: String, mut exported: Variables) -> Vec<Command> {
    static COMMENT: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#"(?m)^[ \t]*#.*|[ \t]#[^"'\n]*$"#).expect("a fixed pattern"));
    let script = script.replace("\\\n", " ");
    let script = COMMENT.replace_all(&script, "");
    let lines = script.lines().map(str::trim).filter(|line| !line.is_empty());
    let mut commands = Vec::new();
    for text in lines.flat_map(split_shell_chain).take(COMMANDS_MAX) {
        if let Some(target) = text.strip_prefix("cd ") {
            let Some(target) = resolve(&directory, unquote(target.trim())) else {
                break;
            };
            directory = target;
            continue;
        }
        let (assigned, rest) = split_assignments(text.strip_prefix("export ").unwrap_or(text));
        if rest.is_empty() {
            exported.extend(assigned);
            continue;
        }
        commands.push(Command {
            text: rest.to_owned(),
            directory: directory.clone(),
            variables: exported.clone().into_iter().chain(assigned).collect(),
        });
    }
    commands
}

/// Splits `A=1 B=2 command` into the variables and the command.
fn split_assignments(mut text: &str) -> (Variables, &str) {
    static ASSIGNMENT: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = r#"^([A-Za-z_]\w*)=("[^"]*"|'[^']*'|(?:\$\{\{.*?\}\}|\$\(.*?\)|\S)*)\s*"#;
        Regex::new(pattern).expect("a fixed pattern")
    });
    let mut variables = Variables::new();
    while let Some(found) = ASSIGNMENT.captures(text) {
        variables.insert(found[1].to_owned(), unquote(&found[2]).to_owned());
        text = &text[found[0].len()..];
    }
    (variables, text)
}
