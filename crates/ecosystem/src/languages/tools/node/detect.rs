//! Works out the commands of a Node project, and whether its tests need a build.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use super::manager::Manager;
use super::{MANIFEST, Node};
use crate::names::is_test_path;
use crate::{Commands, Ecosystem, Kind, ProjectFiles, split_shell_chain};

const TEST_FILES_READ_MAX: usize = 8;
/// The keys of a manifest that name the files through which others use the package.
const ENTRY_POINTS: [&str; 3] = ["main", "bin", "exports"];
/// Builds a native addon. `--nodedir` names the installed headers, which node-gyp would otherwise download.
const ADDON_BUILD: &str =
    r#"npm exec --call 'node-gyp configure build --nodedir="$(node -p "path.resolve(process.execPath, \"../..\")")"'"#;

pub(super) fn commands(project: &ProjectFiles) -> Commands {
    let manifest: Value = serde_json::from_str(&project.read(MANIFEST)).unwrap_or_default();
    let test_script = manifest["scripts"]["test"].as_str().unwrap_or_default();
    let has_dependencies = project.has("pnpm-workspace.yaml")
        || ["dependencies", "devDependencies", "workspaces"]
            .iter()
            .any(|key| !manifest[key].is_null());
    let has_tests = !test_script.is_empty() && !test_script.contains("no test specified");
    let manager = Manager::of(project, &manifest);
    let mut builds = Vec::new();
    if Node.builds_extensions(project) {
        builds.push(ADDON_BUILD.to_owned());
    }
    if let Some(name) = build_script(&manifest)
        && is_build_needed(project, &manifest, name)
    {
        builds.push(manager.command_for_script(name));
    }
    Commands {
        setup: has_dependencies.then(|| manager.install_command(project)),
        build: (!builds.is_empty()).then(|| builds.join(" && ")),
        tests: has_tests.then(|| format!("{} test", manager.program())),
        one_test: one_test_command(&manager, test_script),
    }
}

/// Whether the `build` script must run before scripts. It must if it is a single `tsc` command, if it starts with `tsc`
/// and the package's entry point is built, or if the tests use its output.
fn is_build_needed(project: &ProjectFiles, manifest: &Value, name: &str) -> bool {
    let script = manifest["scripts"][name].as_str().unwrap_or_default();
    let names_output = |text: &str| names_untracked_output(project, text);
    let has_built_entry_point = ENTRY_POINTS.iter().any(|key| names_output(&manifest[key].to_string()));
    let compiles = script.starts_with("tsc") && !script.contains("--noEmit");
    if compiles && (split_shell_chain(script).len() == 1 || has_built_entry_point) {
        return true;
    }
    let is_test = |path: &&str| is_test_path(path) && Kind::of_source(path) == Kind::of_source("index.js");
    let mut test_files = project.paths().filter(is_test).take(TEST_FILES_READ_MAX);
    let loads_output = |text: &str| {
        static IMPORT: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r#"(?:require\(|import\(|from )\s*['"](?<path>\.[^'"]*)['"]"#).expect("a fixed pattern")
        });
        IMPORT.captures_iter(text).any(|import| {
            let is_of_package = import["path"].trim_end_matches('/') == "..";
            names_output(&import["path"]) || (is_of_package && has_built_entry_point)
        })
    };
    names_output(manifest["scripts"]["test"].as_str().unwrap_or_default())
        || test_files.any(|path| loads_output(&project.read(path)))
}

/// Whether the text has a path through one of the usual output directories, and the project tracks no such directory.
fn names_untracked_output(project: &ProjectFiles, text: &str) -> bool {
    static OUTPUT: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"(?:^|[ "]|\./)(?:(?<name>dist|lib|build|out)/)|\./(?<whole>dist|lib|build|out)$"#)
            .expect("a fixed pattern")
    });
    let is_tracked = |name: &str| project.paths().any(|path| path.split('/').any(|part| part == name));
    let mut names = OUTPUT
        .captures_iter(text)
        .filter_map(|found| found.name("name").or(found.name("whole")));
    names.any(|name| !is_tracked(name.as_str()))
}

pub(super) fn build_of_member(project: &ProjectFiles, member: &ProjectFiles, output: &str) -> Option<String> {
    let manifest_of = |files: &ProjectFiles| serde_json::from_str::<Value>(&files.read(MANIFEST)).unwrap_or_default();
    let manifest = manifest_of(member);
    let is_loaded_from_output = ENTRY_POINTS
        .iter()
        .any(|key| manifest[key].to_string().contains(&format!("{output}/")));
    let manager = Manager::of(project, &manifest_of(project));
    let name = build_script(&manifest)?;
    is_loaded_from_output.then(|| manager.command_for_script(name))
}

/// The name of the script that builds the package. Npm itself runs the last two, when it installs or publishes.
fn build_script(manifest: &Value) -> Option<&'static str> {
    ["build", "compile", "prepare", "prepack"]
        .into_iter()
        .find(|name| manifest["scripts"][name].is_string())
}

fn one_test_command(manager: &Manager, test_script: &str) -> Option<String> {
    // The runner must be the script's last command, or the arguments would go to another program.
    let runner = test_script.rsplit(['&', ';']).next().unwrap_or_default();
    let run_tests = match manager {
        Manager::Npm => "npm test --".to_owned(),
        _ => format!("{} run test", manager.program()),
    };
    if runner.contains("vitest") || runner.contains("jest") {
        Some(format!("{run_tests} {{file}} -t {{name}}"))
    } else if runner.contains("mocha") {
        Some(format!("{run_tests} -f {{name}}"))
    } else if runner.contains("node --test") {
        Some("node --test --test-name-pattern={name} {file}".to_owned())
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::conformance::detect_in;

    #[test]
    fn the_manager_of_the_lock_file_installs_and_tests() {
        for (pin, lock, package, tests) in [
            ("", ("package-lock.json", ""), "npm ci", "npm test"),
            (
                "",
                ("pnpm-lock.yaml", "lockfileVersion: '6.0'"),
                " pnpm@8)",
                "pnpm test",
            ),
            (
                "pnpm@9.4.0+sha512.ab",
                ("pnpm-lock.yaml", ""),
                " pnpm@9.4.0)",
                "pnpm test",
            ),
            ("pnpm@9; rm x", ("pnpm-lock.yaml", ""), " pnpm@10)", "pnpm test"),
            ("", ("yarn.lock", ""), " yarn@1)", "yarn test"),
            (
                "yarn@4.1.0",
                ("yarn.lock", "#\n__metadata:"),
                "cli-dist@4.1.0)",
                "yarn test",
            ),
        ] {
            let manifest = json!({"packageManager": pin, "scripts": {"test": "jest"}, "devDependencies": {}});
            let commands = detect_in(&Node, "", &[(MANIFEST, &manifest.to_string()), lock]);
            assert!(commands.setup.as_ref().unwrap().contains(package), "{commands:?}");
            assert_eq!(commands.tests.as_deref(), Some(tests));
        }
    }

    #[test]
    fn a_build_is_detected_only_if_tests_or_scripts_need_it() {
        for (build, main, test, is_needed) in [
            ("tsc -p .", "", "", true),
            ("tsc && cp a dist", "dist/index.js", "", true),
            ("rollup -c", "", "import a from '../dist/a.js'", true),
            ("rollup -c", "./lib/index.js", "const a = require('..')", true),
            ("rollup -c", "./lib/index.js", "import a from '../src/a.js'", false),
            ("tsc && vite build", "", "import a from '../src/a.js'", false),
            ("tsc --noEmit", "", "", false),
        ] {
            let manifest = json!({"main": main, "scripts": {"build": build, "test": "vitest"}});
            let commands = detect_in(&Node, "", &[(MANIFEST, &manifest.to_string()), ("test/a.js", test)]);
            assert_eq!(commands.build.is_some(), is_needed, "{build} with {test}");
        }
    }
}
