//! A hook for coding agents: may this role make this tool call?
//!
//! Invariant: what cannot be read is denied. It starts no process, since it runs before every call.
//! It keeps an honest agent on its rails. A program can write anywhere, and the rails diff is the real proof.

mod paths;
mod shell;
#[cfg(test)]
mod tests;
mod writes;

use std::path::{Path, PathBuf};

use prosecute_repo::{FrozenPaths, POLICY_FILE, RepoError, is_test_path};
use serde_json::Value;

use crate::paths::{files_under, resolve};

const PATH_FIELDS: [&str; 9] = [
    "file_path",
    "filePath",
    "path",
    "notebook_path",
    "absolute_path",
    "target_file",
    "source",
    "destination",
    "new_path",
];
const READING_WORDS: [&str; 9] = ["read", "view", "grep", "glob", "search", "list", "ls", "find", "fetch"];
const WRITING_WORDS: [&str; 13] = [
    "write", "edit", "replace", "patch", "create", "insert", "delete", "remove", "move", "rename", "bash", "shell",
    "exec",
];
/// They have a writing word in their names, and touch no file.
const HARMLESS_TOOLS: [&str; 6] = ["todowrite", "write_todos", "taskcreate", "bashoutput", "killshell", "killbash"];
const PATCH_HEADERS: [&str; 4] = ["*** Add File: ", "*** Update File: ", "*** Delete File: ", "*** Move to: "];

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Role {
    Implementer,
    TestAuthor,
}

#[derive(Debug, thiserror::Error)]
pub enum Denial {
    #[error("an implementer may not write {0:?}, which is a test or frozen; change the code until the tests pass")]
    Test(String),
    #[error("a test author may not write {0:?}, which is not a test; leave the code to the implementer")]
    NotTest(String),
    #[error("no role may write {POLICY_FILE}, which configures the gate; ask a maintainer")]
    Policy,
    #[error("the call was denied because {0}; spell out the paths that it writes")]
    Unreadable(String),
    #[error("the call was denied because the policy cannot be read. {0}")]
    BadPolicy(#[from] RepoError),
}

/// A path that a call writes.
#[derive(Debug, Clone, PartialEq)]
struct Write {
    path: PathBuf,
    /// If it is a directory, all in it is written too.
    is_deep: bool,
}

fn unreadable<T>(why: impl Into<String>) -> Result<T, Denial> {
    Err(Denial::Unreadable(why.into()))
}

/// `directory` is where the hook runs, which a call may override with its `cwd`.
pub fn check(role: Role, call: &[u8], directory: &Path) -> Result<(), Denial> {
    let call: Value = serde_json::from_slice(call).or_else(|error| unreadable(format!("it is not JSON ({error})")))?;
    let writes = writes_of(&call, &directory.join(call["cwd"].as_str().unwrap_or_default()))?;
    for Write { path, is_deep } in &writes {
        // Removing a link writes the link, and writing to it writes its target.
        for place in [resolve(path, false)?, resolve(path, true)?] {
            let within = if *is_deep { files_under(&place)? } else { Vec::new() };
            let root = root_of(&place)
                .or_else(|| root_of(directory))
                .or(Some(directory))
                .map(|it| resolve(it, true))
                .transpose()?;
            let root = root.unwrap_or_default();
            let frozen = FrozenPaths::of_working_tree(&root)?;
            let files = if within.is_empty() { vec![place] } else { within };
            files.iter().try_for_each(|file| judge(role, file, *is_deep, &root, &frozen))?;
        }
    }
    Ok(())
}

/// Nothing panics. It stops at the words, since what follows looks at the disk.
#[cfg(fuzzing)]
pub fn fuzz_commands(bytes: &[u8]) {
    let _ = shell::tokens(&String::from_utf8_lossy(bytes));
}

fn root_of(path: &Path) -> Option<&Path> {
    path.ancestors().find(|directory| directory.join(".git").exists())
}

fn judge(role: Role, file: &Path, may_be_directory: bool, root: &Path, frozen: &FrozenPaths) -> Result<(), Denial> {
    let Ok(path) = file.strip_prefix(root) else {
        let is_stream = file.starts_with("/dev") || file.starts_with("/proc");
        return if role == Role::Implementer || is_stream {
            Ok(())
        } else {
            Err(Denial::NotTest(file.display().to_string()))
        };
    };
    let path = path.to_string_lossy().into_owned();
    let is_test = |path: &str| is_test_path(path) || frozen.contains(path);
    match (role, is_test(&path) || (may_be_directory && is_test(&format!("{path}/file")))) {
        _ if path == POLICY_FILE => Err(Denial::Policy),
        (Role::Implementer, true) => Err(Denial::Test(path)),
        (Role::TestAuthor, false) => Err(Denial::NotTest(path)),
        _ => Ok(()),
    }
}

fn writes_of(call: &Value, directory: &Path) -> Result<Vec<Write>, Denial> {
    let field = |names: &[&str]| names.iter().find_map(|name| call.get(name));
    let tool = field(&["tool_name", "toolName", "tool", "name"]).and_then(Value::as_str).map(str::to_lowercase);
    let (Some(tool), Some(input)) = (tool, field(&["tool_input", "toolArgs", "input", "arguments", "args"])) else {
        return unreadable("it has no tool_name and tool_input");
    };
    let parsed = input.as_str().and_then(|text| serde_json::from_str::<Value>(text).ok());
    let input = parsed.as_ref().unwrap_or(input);
    let is_writing = WRITING_WORDS.iter().any(|word| tool.contains(word));
    let is_reading =
        !is_writing && tool.split(['_', '-', '.']).any(|part| READING_WORDS.iter().any(|word| part.starts_with(word)));
    if is_reading || HARMLESS_TOOLS.contains(&tool.as_str()) || input["command"] == "view" {
        return Ok(Vec::new());
    }
    let directory = directory
        .join(["workdir", "cwd", "directory"].iter().find_map(|name| input[name].as_str()).unwrap_or_default());
    let write = |path: &str| Write { path: directory.join(path.trim()), is_deep: true };
    let edits = input["edits"].as_array().into_iter().flatten().chain([input]);
    let mut writes: Vec<_> =
        edits.flat_map(|edit| PATH_FIELDS.iter().filter_map(|name| edit[name].as_str())).map(write).collect();
    if writes.is_empty() {
        let texts = [input, &input["command"], &input["input"], &input["patch"]].into_iter().filter_map(Value::as_str);
        let headers =
            texts.flat_map(str::lines).filter_map(|line| PATCH_HEADERS.iter().find_map(|it| line.strip_prefix(it)));
        writes.extend(headers.map(write));
    }
    match input.get("command").or(input.get("cmd")) {
        _ if !writes.is_empty() && !tool.contains("bash") && !tool.contains("shell") => {}
        Some(Value::String(command)) => writes.extend(writes::of_script(command, &directory, 0)?),
        Some(Value::Array(words)) if words.iter().all(Value::is_string) => {
            let words = words.iter().filter_map(Value::as_str).map(shell::Word::plain).collect();
            writes.extend(writes::of_command(words, &mut directory.clone(), 0)?);
        }
        _ if is_writing => return unreadable(format!("no path or command was found in the input of {tool:?}")),
        _ => {}
    }
    Ok(writes)
}
