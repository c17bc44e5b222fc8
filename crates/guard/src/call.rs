//! Reads the tool calls of the various coding agents, and finds the paths that a call writes.

use std::path::Path;

use serde_json::Value;

use crate::shell::Word;
use crate::{Denial, Write, unreadable, writes};

/// The fields of a tool's input that name a file to write.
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
/// A tool with one of these words in its name only reads, unless the name also has one of [`WRITING_WORDS`].
const READING_WORDS: [&str; 9] = ["read", "view", "grep", "glob", "search", "list", "ls", "find", "fetch"];
const WRITING_WORDS: [&str; 13] = [
    "write", "edit", "replace", "patch", "create", "insert", "delete", "remove", "move", "rename", "bash", "shell",
    "exec",
];
/// These tools have a writing word in their names, but change no file.
const HARMLESS_TOOLS: [&str; 6] = [
    "todowrite",
    "write_todos",
    "taskcreate",
    "bashoutput",
    "killshell",
    "killbash",
];
const PATCH_HEADERS: [&str; 4] = [
    "*** Add File: ",
    "*** Update File: ",
    "*** Delete File: ",
    "*** Move to: ",
];

/// The paths that the call writes. Relative paths start from `directory`, unless the call names another.
pub(crate) fn writes_of(call: &Value, directory: &Path) -> Result<Vec<Write>, Denial> {
    let field = |names: &[&str]| names.iter().find_map(|name| call.get(name));
    let tool = field(&["tool_name", "toolName", "tool", "name"])
        .and_then(Value::as_str)
        .map(str::to_lowercase);
    let input = field(&["tool_input", "toolArgs", "input", "arguments", "args"]);
    let (Some(tool), Some(input)) = (tool, input) else {
        return unreadable("it has no tool_name and tool_input");
    };
    // Some agents send the input as a string of JSON.
    let parsed = input.as_str().and_then(|text| serde_json::from_str::<Value>(text).ok());
    let input = parsed.as_ref().unwrap_or(input);
    let is_writing = WRITING_WORDS.iter().any(|word| tool.contains(word));
    let is_reading = !is_writing
        && tool
            .split(['_', '-', '.'])
            .any(|part| READING_WORDS.iter().any(|word| part.starts_with(word)));
    if is_reading || HARMLESS_TOOLS.contains(&tool.as_str()) || input["command"] == "view" {
        return Ok(Vec::new());
    }
    let named_directory = ["workdir", "cwd", "directory"]
        .iter()
        .find_map(|name| input[name].as_str());
    let mut directory = directory.join(named_directory.unwrap_or_default());
    let mut writes: Vec<_> = named_paths(input)
        .iter()
        .map(|path| Write::deep(directory.join(path.trim())))
        .collect();
    // The `command` of an editing tool is a patch or a verb, and must not be read as shell text.
    let is_shell = tool.contains("bash") || tool.contains("shell");
    if !writes.is_empty() && !is_shell {
        return Ok(writes);
    }
    match input.get("command").or(input.get("cmd")) {
        Some(Value::String(command)) => writes.extend(writes::of_script(command, &directory, 0)?),
        Some(Value::Array(words)) if words.iter().all(Value::is_string) => {
            let words = words.iter().filter_map(Value::as_str).map(Word::plain).collect();
            writes.extend(writes::of_command(words, &mut directory, 0)?);
        }
        _ if is_writing => return unreadable(format!("no path or command was found in the input of {tool:?}")),
        _ => {}
    }
    Ok(writes)
}

/// The paths in the input's fields, or else the paths in the headers of a patch that the input holds.
fn named_paths(input: &Value) -> Vec<&str> {
    let edits = input["edits"].as_array().into_iter().flatten().chain([input]);
    let in_fields: Vec<_> = edits
        .flat_map(|edit| PATH_FIELDS.iter().filter_map(|name| edit[name].as_str()))
        .collect();
    if !in_fields.is_empty() {
        return in_fields;
    }
    let texts = [input, &input["command"], &input["input"], &input["patch"]]
        .into_iter()
        .filter_map(Value::as_str);
    let lines = texts.flat_map(str::lines);
    lines
        .filter_map(|line| PATCH_HEADERS.iter().find_map(|header| line.strip_prefix(header)))
        .collect()
}
