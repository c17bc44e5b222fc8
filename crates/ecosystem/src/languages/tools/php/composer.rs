//! How Composer lays out packages, and how it runs the scripts of a composer.json.

use std::path::Path;

use prosecute_protocol::text::shell_word;
use serde_json::Value;

use super::MANIFEST;
use crate::InstalledPackages;
use crate::host_file::text_under;
use crate::runners::TaskRunner;

/// This callback only lifts Composer's limit on the time of a script.
const NO_TIME_LIMIT: &str = r"Composer\Config::disableProcessTimeout";

pub(super) struct Composer;

/// Parses a JSON file. A broken file gives null.
pub(super) fn parse(json: &str) -> Value {
    serde_json::from_str(json).unwrap_or_default()
}

/// Returns a word of a shell command as a person would type it.
pub(super) fn quoted_if_needed(word: &str) -> String {
    let is_plain = |character: char| character.is_ascii_alphanumeric() || "/.:_-".contains(character);
    if word.chars().all(is_plain) {
        word.to_owned()
    } else {
        shell_word(word)
    }
}

impl InstalledPackages for Composer {
    fn version_of(&self, project: &Path, package: &str) -> Option<String> {
        let installed = parse(&text_under(&project.join("vendor"), "composer/installed.json"));
        // Composer 1 wrote only the list.
        let packages = installed["packages"].as_array().or(installed.as_array())?;
        let entry = packages.iter().find(|entry| entry["name"] == package)?;
        entry["version"].as_str().map(str::to_owned)
    }

    fn program_directories(&self) -> &'static [&'static str] {
        &["vendor/bin"]
    }
}

impl TaskRunner for Composer {
    fn file_name(&self) -> &'static str {
        MANIFEST
    }

    /// A script is left whole if any of its commands can be run only by Composer.
    fn commands_behind(&self, step: &str, definitions: &str) -> Vec<String> {
        let words: Vec<_> = step.split_whitespace().collect();
        let name = match words[..] {
            // Any other single word may be a command of Composer's own, which a script cannot replace.
            ["composer", name @ ("test" | "tests")] | ["composer", "run" | "run-script", name] => name,
            _ => return Vec::new(),
        };
        let manifest = parse(definitions);
        // These settings move the programs that scripts find on their PATH.
        if ["bin-dir", "vendor-dir"]
            .iter()
            .any(|key| !manifest["config"][key].is_null())
        {
            return Vec::new();
        }
        let entries = match &manifest["scripts"][name] {
            Value::Array(entries) => entries.as_slice(),
            Value::Null => &[],
            entry => std::slice::from_ref(entry),
        };
        let entries = entries.iter().filter(|entry| *entry != NO_TIME_LIMIT);
        let commands: Option<_> = entries.map(|entry| as_shell(entry.as_str()?)).collect();
        commands.unwrap_or_default()
    }

    fn in_own_environment(&self, _step: &str, script: &str) -> String {
        format!("PATH=\"$PWD/vendor/bin:$PATH\" sh -c {}", shell_word(script))
    }

    fn with_old_test_settings(&self, old: &str, new: &str) -> Option<String> {
        let old = parse(old);
        let new = parse(new);
        let mut fields = new.as_object()?.clone();
        match old.as_object()?.get("scripts") {
            Some(scripts) => fields.insert("scripts".to_owned(), scripts.clone()),
            None => fields.remove("scripts"),
        };
        let restored = Value::Object(fields);
        (restored != new).then(|| format!("{restored:#}\n"))
    }
}

/// Turns one entry of a script into a shell command. Returns None for a PHP callback and for Composer's directives.
fn as_shell(entry: &str) -> Option<String> {
    let Some(reference) = entry.strip_prefix('@') else {
        let is_callback = !entry.contains(' ') && (entry.contains('\\') || entry.contains("::"));
        return (!is_callback && !entry.contains(" @")).then(|| entry.to_owned());
    };
    match reference.split_once(' ') {
        None => Some(format!("composer run-script {}", quoted_if_needed(reference))),
        // Composer looks on PATH for a script that is named without a directory, which PHP itself does not do.
        Some(("php", rest)) if !rest.contains('@') && names_file(rest) => Some(reference.to_owned()),
        Some(_) => None,
    }
}

fn names_file(arguments: &str) -> bool {
    let script = arguments.split(' ').next().unwrap_or_default();
    script == "artisan" || script.contains(['/', '.'])
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_script_is_split_only_if_a_shell_can_run_all_of_it() {
        for (script, expected) in [
            (json!("phpunit"), &["phpunit"][..]),
            (
                json!([NO_TIME_LIMIT, "@lint", "@php artisan test"]),
                &["composer run-script lint", "php artisan test"],
            ),
            (json!(["@putenv A=1", "phpunit"]), &[]),
            (json!([r"App\Scripts::prepare", "phpunit"]), &[]),
            (json!(["phpcs", "@php phpunit"]), &[]),
            (json!(["phpcs", "phpunit @additional_args"]), &[]),
            (json!(null), &[]),
        ] {
            let manifest = json!({"scripts": {"test": script}}).to_string();
            assert_eq!(
                Composer.commands_behind("composer test", &manifest),
                expected,
                "{script}"
            );
        }
    }

    #[test]
    fn only_the_scripts_are_restored() {
        let manifest = |test, version| json!({"scripts": {"test": test}, "version": version});
        let restore =
            |new: Value| Composer.with_old_test_settings(&manifest("phpunit", 1).to_string(), &new.to_string());
        assert_eq!(restore(manifest("phpunit", 2)), None);
        assert_eq!(parse(&restore(manifest("true", 2)).unwrap()), manifest("phpunit", 2));
    }
}
