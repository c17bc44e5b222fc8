//! Turns a project's `env_file` and `env` into shell text.
//!
//! The shell in the sandbox expands each `${NAME}`. A dotenv library would expand references in the verifier's process,
//! and so let a repository read the verifier's own variables.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use prosecute_ecosystem::Kind;
use prosecute_ecosystem::paths::{directory_of, join};
use prosecute_protocol::text::shell_word;
use prosecute_repo::{Project, Tree, raw_text};
use regex::Regex;

use super::Workspace;
use super::host_files::ENV_FILE;
use crate::VerifierError;
use crate::files::write_entry;

/// Matches `$NAME`, `${NAME}` and `${NAME:-default}`, and `$$`, which stands for a dollar sign.
static REFERENCE: LazyLock<Regex> = LazyLock::new(|| {
    let name = "([A-Za-z_][A-Za-z0-9_]*)";
    Regex::new(&format!(r"\$\$|\${name}|\$\{{{name}(?::?-[\w.:/@ -]*)?\}}")).expect("a fixed pattern")
});

/// Returns the shell text that exports the project's variables. Also copies `env_file` to `.env` in its directory,
/// unless the workspace has that file.
pub(super) fn install(workspace: &Workspace, tree: &Tree, project: &Project) -> Result<String, VerifierError> {
    let mut exports = String::new();
    if let Some(file) = project.env_file.as_ref().and_then(|path| tree.file(path)) {
        let text = raw_text(tree, file)?.unwrap_or_default();
        exports += &exports_of_file(&text);
        let usual_path = join(directory_of(&file.path), ENV_FILE);
        if workspace.is_free(&usual_path) {
            write_entry(workspace.root(), &usual_path, file.kind, &tree.read(file)?)?;
        }
    }
    for (name, value) in in_order_of_reference(&project.env) {
        exports += &export(name, &with_references(value));
    }
    // The ecosystems add their own options to variables that the project may just have replaced.
    if !exports.is_empty() {
        exports.extend(Kind::all().map(|kind| kind.variables().script));
    }
    Ok(exports)
}

/// Sorts the variables so that each comes after those that it refers to. The variables of a cycle stay in the order of
/// their names.
fn in_order_of_reference(table: &BTreeMap<String, String>) -> Vec<(&String, &String)> {
    let mut pending: Vec<_> = table.iter().collect();
    let mut ordered = Vec::new();
    while !pending.is_empty() {
        let is_pending = |name: &str| pending.iter().any(|(other, _)| *other == name);
        let is_ready = |(name, value): &(&String, &String)| {
            let mut referred = REFERENCE
                .captures_iter(value)
                .filter_map(|found| found.get(1).or(found.get(2)));
            referred.all(|referred| referred.as_str() == *name || !is_pending(referred.as_str()))
        };
        let position = pending.iter().position(is_ready).unwrap_or(0);
        ordered.push(pending.remove(position));
    }
    ordered
}

fn export(name: &str, word: &str) -> String {
    format!("export {}={word}\n", shell_word(name))
}

fn exports_of_file(text: &str) -> String {
    static ASSIGNMENT: LazyLock<Regex> = LazyLock::new(|| {
        let name = r"(?m)^[ \t]*(?:export[ \t]+)?(?<name>[A-Za-z_][A-Za-z0-9_]*)[ \t]*=";
        let value = r#"(?:[ \t]*'(?<single>[^']*)'|[ \t]*"(?<double>(?:[^"\\]|\\.)*)"|(?<bare>.*))"#;
        Regex::new(&format!("{name}{value}")).expect("a fixed pattern")
    });
    let text = text.replace('\0', "");
    let export_of = |found: regex::Captures| {
        let word = if let Some(single) = found.name("single") {
            shell_word(single.as_str())
        } else if let Some(double) = found.name("double") {
            with_references(&double.as_str().replace("\\n", "\n").replace("\\\"", "\""))
        } else {
            let before_comment = found["bare"].split(" #").next().unwrap_or_default();
            with_references(before_comment.trim())
        };
        export(&found["name"], &word)
    };
    ASSIGNMENT.captures_iter(&text).map(export_of).collect()
}

/// Returns a shell word in which each [`REFERENCE`] is expanded, and all else is text.
fn with_references(value: &str) -> String {
    let mut word = String::new();
    let mut copied = 0;
    for reference in REFERENCE.find_iter(value) {
        word += &shell_word(&value[copied..reference.start()]);
        word += &match reference.as_str() {
            "$$" => "'$'".to_owned(),
            variable => format!("\"{variable}\""),
        };
        copied = reference.end();
    }
    word + &shell_word(&value[copied..])
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    #[test]
    fn a_variable_is_exported_after_those_that_it_refers_to() {
        let table = [
            ("A", "${C}"),
            ("B", "$B:more"),
            ("C", "$D"),
            ("D", "d"),
            ("X", "$Y"),
            ("Y", "$X"),
        ];
        let table = table.map(|(name, value)| (name.to_owned(), value.to_owned())).into();
        let names: String = in_order_of_reference(&table)
            .iter()
            .map(|(name, _)| name.as_str())
            .collect();
        assert_eq!(names, "BDCAXY");
    }

    #[test]
    fn a_file_of_variables_is_read_as_applications_read_it_and_runs_nothing() {
        for (text, value) in [
            ("A=two words # a comment", "two words"),
            ("export A = 'single $B' # a comment", "single $B"),
            ("B=b\r\nA=\"x\\n\\\"${B}\\\"\"\r\n", "x\n\"b\""),
            ("A=\"first\nB=second\"", "first\nB=second"),
            ("A=${UNSET:-fallback}/$UNSET/a#b", "fallback//a#b"),
            ("A=$(echo ran) `echo ran` it's ${", "$(echo ran) `echo ran` it's ${"),
            ("A=a$$b", "a$b"),
            ("A=old\n# A=commented\nnot a line\nA= # nothing", ""),
        ] {
            let script = exports_of_file(text) + "printf %s \"$A\"";
            let output = Command::new("/bin/sh")
                .env_clear()
                .args(["-c", &script])
                .output()
                .unwrap();
            assert_eq!(String::from_utf8_lossy(&output.stdout), value, "{text}");
            assert_eq!(output.stderr, b"", "{text}");
        }
    }
}
