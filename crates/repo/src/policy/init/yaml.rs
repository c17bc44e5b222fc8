//! Reads YAML files, and the forms of value that Compose files and CI workflows share.

use serde_json::Value;

use super::Files;
use super::variables::Variables;

/// Returns the last document of a file, with anchors and merge keys resolved. A file that does not parse gives null and
/// a warning.
pub(super) fn read(files: &Files, path: &str) -> Value {
    // A snippet could show a secret in the warning.
    let options = serde_saphyr::options! {
        with_snippet: false,
        strict_booleans: true,
        leading_zero_numbers_as_strings: true,
    };
    match serde_saphyr::from_multiple_with_options::<Value>(&files.read(path), options) {
        Ok(mut documents) => documents.pop().unwrap_or_default(),
        Err(error) => {
            files.warn(format!(
                "Nothing is proposed from {path}, which cannot be read as YAML: {error}; correct it, remove \
                 prosecute.toml and run `init` again"
            ));
            Value::Null
        }
    }
}

/// Returns a text, a number or a boolean as text.
pub(super) fn scalar(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    }
}

/// Returns the items of a list. Any other value stands for a list of one.
pub(super) fn items(value: &Value) -> &[Value] {
    match value {
        Value::Array(items) => items,
        Value::Null => &[],
        one => std::slice::from_ref(one),
    }
}

pub(super) fn entries(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

/// Returns the text of a value that has a short form, such as `redis`, and a long form, such as `{name: redis}`.
pub(super) fn short_or(value: &Value, key: &str) -> Option<String> {
    scalar(value).or_else(|| scalar(&value[key]))
}

/// Reads variables from a mapping, or from a list of `NAME=value`.
pub(super) fn variables(value: &Value) -> Variables {
    let mapped = entries(value).filter_map(|(name, value)| Some((name.clone(), short_or(value, "value")?)));
    let listed = items(value).iter().filter_map(|item| item.as_str()?.split_once('='));
    let listed = listed.map(|(name, value)| (name.to_owned(), value.to_owned()));
    mapped.chain(listed).collect()
}

/// Lays one value over another. Mappings are merged key by key, and anything else is replaced.
pub(super) fn merge(below: &mut Value, above: &Value) {
    match (below, above) {
        (Value::Object(below), Value::Object(above)) => {
            for (key, value) in above {
                merge(below.entry(key).or_insert(Value::Null), value);
            }
        }
        (below, above) => *below = above.clone(),
    }
}
