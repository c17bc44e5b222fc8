//! Works out how a PHP project is set up, built and tested.

use serde_json::Value;

use super::composer::{parse, quoted_if_needed};
use super::{LOCK_FILE, MANIFEST, PHPUNIT_SETTINGS};
use crate::paths::is_within;
use crate::{Commands, ProjectFiles};

pub(super) fn commands(project: &ProjectFiles) -> Commands {
    let manifest = parse(&project.read(MANIFEST));
    // A class map lists the classes that existed when it was written, which may have been on the other side.
    let has_class_map = ["autoload", "autoload-dev"].iter().any(|key| {
        manifest[key]["classmap"]
            .as_array()
            .is_some_and(|paths| !paths.is_empty())
    }) || manifest["config"]["classmap-authoritative"] == true;
    let runner = runner(project, &manifest);
    Commands {
        setup: Some("composer install".to_owned()),
        build: has_class_map.then(|| "composer dump-autoload --no-scripts --quiet".to_owned()),
        tests: all_tests(project, &manifest, runner.as_deref()),
        one_test: runner.map(|runner| format!("{runner} --filter {{name}} {{file}}")),
    }
}

/// The command that starts the project's test runner, if that runner is PHPUnit or Pest.
fn runner(project: &ProjectFiles, manifest: &Value) -> Option<String> {
    let lock = project.read(LOCK_FILE);
    let requires = |package: &str| {
        ["require", "require-dev"]
            .iter()
            .any(|key| !manifest[key][package].is_null())
            || lock.contains(&format!(r#""name": "{package}""#))
    };
    let installed = |program: &str| {
        let vendor = manifest["config"]["vendor-dir"].as_str().unwrap_or("vendor");
        let directory = manifest["config"]["bin-dir"].as_str();
        let directory = directory.map_or(format!("{}/bin", vendor.trim_end_matches('/')), str::to_owned);
        quoted_if_needed(&format!("{}/{program}", directory.trim_end_matches('/')))
    };
    if requires("pestphp/pest") {
        Some(installed("pest"))
    } else if requires("phpunit/phpunit") {
        Some(installed("phpunit"))
    } else if !has_phpunit_settings(project) {
        None
    } else if requires("symfony/phpunit-bridge") {
        Some(installed("simple-phpunit"))
    } else if manifest["require-dev"].is_object() {
        // One of those packages is likely to require PHPUnit, as a framework's package for tests does.
        Some(installed("phpunit"))
    } else {
        Some("phpunit".to_owned())
    }
}

fn has_phpunit_settings(project: &ProjectFiles) -> bool {
    PHPUNIT_SETTINGS.iter().any(|name| project.has(name))
}

/// The runner is preferred to the project's script, which often adds linters and a report of coverage. But a runner
/// without a file of settings must be told where the tests are, and the script knows that best.
fn all_tests(project: &ProjectFiles, manifest: &Value, runner: Option<&str>) -> Option<String> {
    if has_phpunit_settings(project) {
        return runner.map(str::to_owned);
    }
    if !manifest["scripts"]["test"].is_null() {
        return Some("composer test".to_owned());
    }
    let has_tests = |directory: &&str| {
        let mut paths = project.paths();
        paths.any(|path| is_within(path, directory) && path.ends_with("Test.php"))
    };
    let directory = ["tests", "test", "Tests"].into_iter().find(has_tests)?;
    Some(format!("{} {directory}", runner?))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::Php;
    use super::*;
    use crate::conformance::detect_in;

    fn detect(manifest: &Value, other_file: &str) -> Commands {
        detect_in(&Php, "", &[(MANIFEST, &manifest.to_string()), (other_file, "")])
    }

    #[test]
    fn the_tests_are_run_as_the_project_runs_them() {
        let phpunit = json!({"phpunit/phpunit": "*"});
        for (manifest, file, expected) in [
            (
                json!({"require-dev": {"pestphp/pest": "*"}}),
                "phpunit.xml",
                Some("vendor/bin/pest"),
            ),
            (
                json!({"require-dev": {"a/testbench": "*"}}),
                "phpunit.xml",
                Some("vendor/bin/phpunit"),
            ),
            (json!({}), "phpunit.dist.xml", Some("phpunit")),
            (
                json!({"require-dev": phpunit}),
                "tests/ATest.php",
                Some("vendor/bin/phpunit tests"),
            ),
            (
                json!({"require-dev": phpunit, "config": {"bin-dir": "bin/"}}),
                "phpunit.xml",
                Some("bin/phpunit"),
            ),
            (
                json!({"require-dev": phpunit, "scripts": {"test": "phpunit -c qa"}}),
                "tests/ATest.php",
                Some("composer test"),
            ),
            (json!({"require-dev": phpunit}), "src/A.php", None),
            (json!([]), "src/A.php", None),
        ] {
            assert_eq!(detect(&manifest, file).tests.as_deref(), expected, "{manifest}");
        }
    }

    #[test]
    fn only_a_class_map_needs_a_build() {
        assert_eq!(detect(&json!({"autoload": {"psr-4": {"A\\": "src"}}}), "a").build, None);
        assert!(detect(&json!({"autoload": {"classmap": ["src"]}}), "a").build.is_some());
    }
}
