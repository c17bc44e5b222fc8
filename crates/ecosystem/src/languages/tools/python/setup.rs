//! Writes the command that installs a Python project from its lock file, with the manager that wrote that file.

use std::collections::HashSet;

use prosecute_protocol::text::shell_word;
use toml::{Table, Value};

use crate::ProjectFiles;
use crate::paths::file_name;

/// The names that projects give to the extra, group or list of requirements that their tests need, the best first.
const FOR_TESTS: [&str; 4] = ["tests", "test", "testing", "dev"];

/// The tools that the detected commands need, which the project may not list among its dependencies.
#[derive(Clone, Copy)]
pub(super) struct Needs {
    pub(super) pytest: bool,
    /// The requirements of the build system, since the project is built again without an installer.
    pub(super) build_tools: bool,
}

pub(super) fn command(project: &ProjectFiles, manifest_text: &str, needs: Needs) -> Option<String> {
    let manifest = Value::Table(toml::from_str::<Table>(manifest_text).unwrap_or_default());
    let build_tools = if needs.build_tools {
        build_tools(&manifest)
    } else {
        Vec::new()
    };
    let is_package = manifest.get("project").is_some();
    let (manager, install, install_more) = if is_package && project.nearest("uv.lock").is_some() {
        ("uv", uv_command(&manifest), "uv pip install --quiet")
    } else if project.has("poetry.lock") || lookup(&manifest, "tool.poetry.dependencies").is_some() {
        ("poetry", poetry_command(&manifest), "poetry run pip install --quiet")
    } else if project.has("Pipfile") {
        let action = if project.has("Pipfile.lock") { "sync" } else { "install" };
        (
            "pipenv",
            format!("pipenv {action} --dev"),
            "pipenv run pip install --quiet",
        )
    } else {
        let install = pip_command(project, &manifest, needs, build_tools)?;
        return Some(with_version(project, manifest_text, install));
    };
    let mut command = format!("{} && {install}", obtain(manager));
    let mut more = build_tools;
    if needs.pytest && !lists_pytest(project, manifest_text) {
        more.push("pytest".to_owned());
    }
    if !more.is_empty() {
        command += &format!(" && {install_more} {}", more.join(" "));
    }
    Some(with_version(project, manifest_text, command))
}

/// Returns the value at a path of keys with dots between them.
fn lookup<'a>(manifest: &'a Value, path: &str) -> Option<&'a Value> {
    path.split('.').try_fold(manifest, |value, key| value.get(key))
}

/// Whether a manager's own files ask for pytest. Its settings in the manifest do not count.
fn lists_pytest(project: &ProjectFiles, manifest: &str) -> bool {
    let lock_files = ["uv.lock", "poetry.lock", "Pipfile.lock"]
        .into_iter()
        .filter_map(|name| project.nearest(name));
    let mut locked = lock_files.map(|path| (project.read_file)(&path));
    let declared = [manifest.replace("tool.pytest", ""), project.read("Pipfile")];
    locked.any(|text| text.contains("\"pytest\"")) || declared.iter().any(|text| text.contains("pytest"))
}

fn name_for_tests(manifest: &Value, table: &str) -> Option<&'static str> {
    let table = lookup(manifest, table)?;
    FOR_TESTS.into_iter().find(|name| table.get(name).is_some())
}

/// Returns a command that installs the manager into the home, unless the machine has one that works.
fn obtain(manager: &str) -> String {
    let place = format!("~/.local/{manager}");
    format!(
        "{{ {manager} --version || {{ python3 -m venv {place} && {place}/bin/pip install --quiet {manager} && \
         mkdir -p ~/.local/bin && ln -s {place}/bin/{manager} ~/.local/bin && PATH=~/.local/bin:$PATH; }}; }}"
    )
}

/// Returns uv's command. It names only the group and the extra for tests, since uv installs the default groups by
/// itself.
fn uv_command(manifest: &Value) -> String {
    let mut command = "uv sync --frozen".to_owned();
    if let Some(group) = name_for_tests(manifest, "dependency-groups") {
        command += &format!(" --group {group}");
    }
    if let Some(extra) = name_for_tests(manifest, "project.optional-dependencies") {
        command += &format!(" --extra {extra}");
    }
    command
}

fn poetry_command(manifest: &Value) -> String {
    let mut command = "poetry install --no-interaction --no-root".to_owned();
    if let Some(group) = name_for_tests(manifest, "tool.poetry.group") {
        command += &format!(" --with {group}");
    }
    let extra = name_for_tests(manifest, "project.optional-dependencies");
    if let Some(extra) = extra.or(name_for_tests(manifest, "tool.poetry.extras")) {
        command += &format!(" --extras {extra}");
    }
    // Many applications are not packages, and Poetry fails to install those.
    command + " && { poetry install --only-root || true; }"
}

/// Returns None if there is nothing to install.
fn pip_command(project: &ProjectFiles, manifest: &Value, needs: Needs, build_tools: Vec<String>) -> Option<String> {
    let lists = project.paths().filter(|path| lists_requirements_of_tests(path));
    let mut arguments: Vec<_> = lists.map(|path| format!("-r {}", shell_word(path))).collect();
    if project.has("setup.py") || manifest.get("project").is_some() || manifest.get("build-system").is_some() {
        arguments.push(match name_for_tests(manifest, "project.optional-dependencies") {
            Some(extra) => format!("-e '.[{extra}]'"),
            None => "-e .".to_owned(),
        });
    }
    if let Some(group) = name_for_tests(manifest, "dependency-groups") {
        arguments.extend(members_of_group(manifest, group));
    }
    arguments.extend(build_tools);
    if needs.pytest {
        arguments.push("pytest".to_owned());
    }
    let install = "python3 -m venv .venv && .venv/bin/pip install --quiet";
    (!arguments.is_empty()).then(|| format!("{install} {}", arguments.join(" ")))
}

/// Whether the file is a list of requirements for the code or its tests, as `requirements.txt`, `dev-requirements.txt`
/// and `requirements/test.txt` are.
fn lists_requirements_of_tests(path: &str) -> bool {
    let Some(stem) = path.strip_suffix(".txt") else {
        return false;
    };
    let is_at_top = file_name(path) == path || path.strip_prefix("requirements/") == Some(file_name(path));
    let words: Vec<_> = stem.split(['-', '_', '.', '/']).collect();
    match words[..] {
        ["requirements"] => true,
        ["requirements", purpose] | [purpose, "requirements"] => {
            (is_at_top || purpose.starts_with("test")) && (FOR_TESTS.contains(&purpose) || purpose == "base")
        }
        _ => false,
    }
}

/// The requirements of a dependency group, as shell words. Only recent versions of pip can read such a group.
fn members_of_group(manifest: &Value, name: &str) -> Vec<String> {
    let mut seen = HashSet::from([name]);
    let mut pending = vec![name];
    let mut members = Vec::new();
    while let Some(name) = pending.pop() {
        let group = manifest
            .get("dependency-groups")
            .and_then(|groups| groups.get(name)?.as_array());
        for member in group.into_iter().flatten() {
            members.extend(member.as_str().map(shell_word));
            let included = member.get("include-group").and_then(Value::as_str);
            pending.extend(included.filter(|included| seen.insert(included)));
        }
    }
    members
}

fn build_tools(manifest: &Value) -> Vec<String> {
    match lookup(manifest, "build-system.requires").and_then(Value::as_array) {
        Some(tools) => tools.iter().filter_map(Value::as_str).map(shell_word).collect(),
        None => vec!["setuptools".to_owned()],
    }
}

/// Makes the command give the package a made-up version if its build would ask git, since a tree in the sandbox has no
/// `.git`.
fn with_version(project: &ProjectFiles, manifest: &str, command: String) -> String {
    let build_settings = [manifest, &project.read("setup.py")].concat().replace('_', "-");
    let asks_git = ["setuptools-scm", "hatch-vcs"]
        .iter()
        .any(|tool| build_settings.contains(tool));
    if asks_git && !project.has("PKG-INFO") {
        format!("export SETUPTOOLS_SCM_PRETEND_VERSION=999.0.0 && {command}")
    } else {
        command
    }
}

#[cfg(test)]
mod tests {
    use super::super::Python;
    use crate::conformance::detect_in;

    #[test]
    fn the_manager_of_the_lock_file_installs_what_the_tests_need() {
        let groups =
            "[project]\n[dependency-groups]\ntest = ['a>1', {include-group = 'b'}]\nb = ['c', {include-group = 'x'}]";
        for (files, ending) in [
            (
                &[("pyproject.toml", groups), ("uv.lock", "")][..],
                "uv sync --frozen --group test",
            ),
            (&[("pyproject.toml", groups)], "-e . 'a>1' 'c'"),
            (
                &[("pyproject.toml", "[tool.poetry.group.test]"), ("poetry.lock", "")],
                "--no-root --with test && { poetry install --only-root || true; }",
            ),
            (&[("Pipfile", ""), ("Pipfile.lock", "")], "pipenv sync --dev"),
            (
                &[("Pipfile", ""), ("test_a.py", "")],
                "pipenv install --dev && pipenv run pip install --quiet pytest",
            ),
            (
                &[
                    ("requirements/test.txt", ""),
                    ("requirements/docs.txt", ""),
                    ("docs/requirements.txt", ""),
                ],
                "--quiet -r 'requirements/test.txt'",
            ),
            (
                &[
                    ("pyproject.toml", "[project]"),
                    ("uv.lock", ""),
                    ("setup.py", "ext_modules"),
                ],
                "uv sync --frozen && uv pip install --quiet setuptools",
            ),
        ] {
            let setup = detect_in(&Python, "", files).setup.unwrap();
            assert!(setup.replace('\'', "").ends_with(&ending.replace('\'', "")), "{setup}");
        }
    }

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
