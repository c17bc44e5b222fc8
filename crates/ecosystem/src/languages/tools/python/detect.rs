//! Works out how a Python project is built, and which runner its tests need.

use prosecute_protocol::text::shell_word;

use super::setup;
use crate::paths::{directory_of, file_name, join};
use crate::{Commands, ProjectFiles};

const TEST_FILES_READ_MAX: usize = 8;

pub(super) fn commands(project: &ProjectFiles) -> Commands {
    let manifest = project.read("pyproject.toml");
    let is_test =
        |path: &&str| path.ends_with(".py") && (file_name(path).starts_with("test") || path.ends_with("_test.py"));
    let test_files: Vec<_> = project.paths().filter(is_test).take(TEST_FILES_READ_MAX).collect();
    let has_tests = !test_files.is_empty();
    let is_for_unittest = uses_unittest(project, &manifest, &test_files);
    let (runner, selector) = if is_for_unittest {
        let runner = django_command(project).unwrap_or_else(|| unittest_command(project, &test_files));
        (runner, "-k \\*.{name}")
    } else {
        ("python3 -m pytest -q".to_owned(), "{file} -k {name}")
    };
    let build = native_build(project, &manifest);
    let needs = setup::Needs {
        pytest: has_tests && !is_for_unittest,
        build_tools: build.is_some(),
    };
    Commands {
        setup: setup::command(project, &manifest, needs),
        build: build.map(str::to_owned),
        one_test: Some(format!("{runner} {selector}")),
        tests: has_tests.then_some(runner),
    }
}

/// Returns the command that compiles the project's extension modules into its source, if it has any.
pub(super) fn native_build(project: &ProjectFiles, manifest: &str) -> Option<&'static str> {
    let table: toml::Table = toml::from_str(manifest).unwrap_or_default();
    let backend = table
        .get("build-system")
        .and_then(|system| system.get("build-backend")?.as_str());
    let setup_script = project.read("setup.py");
    match backend.unwrap_or_default() {
        // Maturin and plain cargo would each discard the other's work in a shared directory.
        "maturin" => Some("maturin develop --quiet --skip-install --target-dir build/maturin"),
        "mesonpy" | "scikit_build_core.build" => {
            Some("python3 -m pip install --quiet --no-build-isolation --no-deps --editable .")
        }
        _ if setup_script.contains("ext_modules") || setup_script.contains("rust_extensions") => {
            Some("python3 setup.py --quiet build_ext --inplace")
        }
        _ if manifest.contains("ext-modules") => {
            Some("python3 -c 'import setuptools; setuptools.setup()' --quiet build_ext --inplace")
        }
        _ => None,
    }
}

/// Django's tests need its own runner, which loads the settings and makes a database. An application starts that runner
/// through manage.py, and a library through a script of its own.
fn django_command(project: &ProjectFiles) -> Option<String> {
    let is_of_django = |path: &&str| project.read(path).to_lowercase().contains("django");
    let is_near_top = |path: &&str| file_name(path) == "manage.py" && path.matches('/').count() <= 1;
    let managers = project.paths().filter(is_near_top).filter(is_of_django);
    if let Some(manager) = managers.min_by_key(|path| path.len()) {
        let command = "python3 manage.py test --noinput";
        return Some(match directory_of(manager) {
            "" => command.to_owned(),
            directory => format!("cd {} && {command}", shell_word(directory)),
        });
    }
    let script = ["runtests.py", "tests/runtests.py"].into_iter().find(is_of_django)?;
    Some(format!("python3 {script}"))
}

/// Whether the tests are written for unittest or for Django, and the project shows no sign of using pytest.
fn uses_unittest(project: &ProjectFiles, manifest: &str, test_files: &[&str]) -> bool {
    let texts: Vec<_> = test_files.iter().map(|path| project.read(path)).collect();
    let needs_pytest = |text: &String| text.contains("pytest") || format!("\n{text}").contains("\ndef test");
    let mentions_pytest = |path: &str| project.read(path).contains("pytest]");
    let configures_pytest = project.has("pytest.ini") || project.has("conftest.py") || manifest.contains("tool.pytest");
    // A Django project may list pytest among its tools, but pytest cannot run its tests without settings.
    let uses_pytest = match django_command(project) {
        Some(_) => configures_pytest || mentions_pytest("setup.cfg") || mentions_pytest("tox.ini"),
        None => configures_pytest || manifest.contains("pytest") || !texts.iter().any(|text| text.contains("TestCase")),
    };
    !uses_pytest && !texts.iter().any(needs_pytest)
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

#[cfg(test)]
mod tests {
    use super::super::Python;
    use crate::conformance::detect_in;

    #[test]
    fn django_gets_its_own_runner_unless_pytest_is_configured() {
        let tests = ("shop/tests.py", "from shop.testing import Base");
        let manage = "os.environ.setdefault('DJANGO_SETTINGS_MODULE', 'site.settings')";
        for (files, expected) in [
            (&[("manage.py", manage)][..], "python3 manage.py test --noinput"),
            (
                &[("src/manage.py", manage)],
                "cd 'src' && python3 manage.py test --noinput",
            ),
            (&[("runtests.py", "import django")], "python3 runtests.py"),
            (
                &[("manage.py", manage), ("setup.cfg", "[tool:pytest]")],
                "python3 -m pytest -q",
            ),
            (&[("manage.py", "import flask")], "python3 -m pytest -q"),
        ] {
            let commands = detect_in(&Python, "", &[files, &[tests]].concat());
            assert_eq!(commands.tests.as_deref(), Some(expected));
        }
    }

    #[test]
    fn only_a_project_with_extension_modules_is_built() {
        for (file, expected) in [
            (("setup.py", "setup(ext_modules=[a])"), Some("setup.py")),
            (
                ("pyproject.toml", "[[tool.setuptools.ext-modules]]"),
                Some("setuptools.setup()"),
            ),
            (
                ("pyproject.toml", "[build-system]\nbuild-backend = 'maturin'"),
                Some("maturin develop"),
            ),
            (("setup.py", "setup(name='plain')"), None),
        ] {
            let build = detect_in(&Python, "", &[file]).build;
            assert_eq!(build.is_some(), expected.is_some(), "{file:?}");
            assert!(
                build.unwrap_or_default().contains(expected.unwrap_or_default()),
                "{file:?}"
            );
        }
    }
}
