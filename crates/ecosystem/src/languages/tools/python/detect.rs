//! Works out how a Python project is set up, and which runner its tests need.

use crate::paths::{directory_of, file_name, join};
use crate::{Commands, ProjectFiles};

const TEST_FILES_READ_MAX: usize = 8;

pub(super) fn commands(project: &ProjectFiles) -> Commands {
    let manifest = project.read("pyproject.toml");
    let is_test =
        |path: &&str| path.ends_with(".py") && (file_name(path).starts_with("test") || path.ends_with("_test.py"));
    let test_files: Vec<_> = project.paths().filter(is_test).take(TEST_FILES_READ_MAX).collect();
    let has_tests = !test_files.is_empty();
    let mut requirements = requirements(project, &manifest);
    let runner;
    let selector;
    if uses_unittest(project, &manifest, &test_files) {
        runner = unittest_command(project, &test_files);
        selector = "-k \\*.{name}";
    } else {
        runner = "python3 -m pytest -q".to_owned();
        selector = "{file} -k {name}";
        if has_tests {
            requirements.push("pytest".to_owned());
        }
    }
    Commands {
        setup: setup_command(project, &manifest, &requirements),
        build: None,
        one_test: Some(format!("{runner} {selector}")),
        tests: has_tests.then_some(runner),
    }
}

/// Whether the tests are written for unittest, and nothing speaks of pytest.
fn uses_unittest(project: &ProjectFiles, manifest: &str, test_files: &[&str]) -> bool {
    let texts: Vec<_> = test_files.iter().map(|path| project.read(path)).collect();
    let needs_pytest = |text: &String| text.contains("pytest") || format!("\n{text}").contains("\ndef test");
    let configures_pytest = manifest.contains("pytest") || project.has("pytest.ini") || project.has("conftest.py");
    !configures_pytest && !texts.iter().any(needs_pytest) && texts.iter().any(|text| text.contains("TestCase"))
}

/// Returns the command that runs unittest. Discovery skips a directory that is not a package, so the command must name
/// such a directory as the place to start.
fn unittest_command(project: &ProjectFiles, test_files: &[&str]) -> String {
    match test_files.first().map(|path| directory_of(path)) {
        Some(directory @ ("tests" | "test")) if !project.has(&join(directory, "__init__.py")) => {
            format!("python3 -m unittest discover -s {directory}")
        }
        _ => "python3 -m unittest discover".to_owned(),
    }
}

/// The arguments that make pip install the project and what it asks for.
fn requirements(project: &ProjectFiles, manifest: &str) -> Vec<String> {
    let lists = ["requirements.txt", "requirements-dev.txt", "requirements-test.txt"];
    let mut arguments: Vec<_> = lists
        .iter()
        .filter(|list| project.has(list))
        .map(|list| format!("-r {list}"))
        .collect();
    if project.has("setup.py") || manifest.contains("[project]") || manifest.contains("[build-system]") {
        let table: toml::Table = toml::from_str(manifest).unwrap_or_default();
        let extras = table
            .get("project")
            .and_then(|project| project.get("optional-dependencies"));
        let has_extra = |name: &&str| extras.is_some_and(|extras| extras.get(name).is_some());
        arguments.push(match ["tests", "test", "dev"].into_iter().find(has_extra) {
            Some(extra) => format!("-e '.[{extra}]'"),
            None => "-e .".to_owned(),
        });
    }
    arguments
}

fn setup_command(project: &ProjectFiles, manifest: &str, requirements: &[String]) -> Option<String> {
    if requirements.is_empty() {
        return None;
    }
    // These tools ask git for the version, and a tree in the sandbox has no `.git`.
    let build_settings = [manifest, &project.read("setup.py")].concat().replace('_', "-");
    let asks_git = ["setuptools-scm", "hatch-vcs"]
        .iter()
        .any(|tool| build_settings.contains(tool));
    let version = if asks_git && !project.has("PKG-INFO") {
        "SETUPTOOLS_SCM_PRETEND_VERSION=999.0.0 "
    } else {
        ""
    };
    Some(format!(
        "python3 -m venv .venv && {version}.venv/bin/pip install --quiet {}",
        requirements.join(" ")
    ))
}

#[cfg(test)]
mod tests {
    use super::super::Python;
    use crate::conformance::detect_in;

    #[test]
    fn a_package_that_asks_git_for_its_version_is_given_one_unless_it_has_its_own() {
        for (manifest, other, is_given) in [
            ("[project]\n[tool.setuptools_scm]", "README", true),
            ("[project]\n[build-system]\nrequires = ['hatch-vcs']", "README", true),
            ("[project]\n[tool.setuptools_scm]", "PKG-INFO", false),
            ("[project]", "README", false),
        ] {
            let setup = detect_in(&Python, "", &[("pyproject.toml", manifest), (other, "")]).setup;
            assert_eq!(
                setup.unwrap().contains("PRETEND_VERSION"),
                is_given,
                "{manifest} beside {other}"
            );
        }
    }
}
