//! Works out the commands of a Maven or Gradle build, and which modules belong to it.

use std::sync::LazyLock;

use roxmltree::{Document, Node};

use crate::paths::{clean_path, join};
use crate::{Commands, ProjectFiles};

const POM: &str = "pom.xml";
/// Chooses Maven's wrapper if it starts, and `mvn` otherwise. The wrapper cannot download Maven in the sandbox, so it
/// works only if the user has run it before.
const WRAPPER_OR_MAVEN: &str = "$(./mvnw -v >/dev/null 2>&1 && echo ./mvnw || echo mvn)";

/// A command that fails if a package is missing. Maven and Gradle both mention "offline mode" in that error.
pub(super) static DEPENDENCY_CHECK: LazyLock<String> = LazyLock::new(|| {
    let maven = format!("{WRAPPER_OR_MAVEN} -o test-compile");
    let gradle = "$(test -f gradlew && echo ./gradlew || echo gradle) --offline testClasses";
    format!("! if [ -f {POM} ]; then {maven}; else {gradle}; fi 2>&1 | grep 'offline mode'")
});

/// Maven is preferred in a project that has both builds, since it starts faster.
pub(super) fn commands(project: &ProjectFiles) -> Commands {
    if project.has(POM) {
        maven(if project.has("mvnw") { WRAPPER_OR_MAVEN } else { "mvn" })
    } else {
        gradle(if project.has("gradlew") { "./gradlew" } else { "gradle" })
    }
}

fn maven(mvn: &str) -> Commands {
    // Surefire downloads its runner only when it has tests to run, so the set-up starts them and stops them at once.
    let setup = format!("{mvn} -B test-compile && {mvn} -B --fail-never test -Dsurefire.timeout=1");
    let in_any_module = "-DfailIfNoTests=false -Dsurefire.failIfNoSpecifiedTests=false";
    Commands {
        setup: Some(setup),
        build: Some(format!("{mvn} -o -B -q --fail-at-end test-compile")),
        tests: Some(format!("{mvn} -o test")),
        one_test: Some(format!("{mvn} -o test -Dtest='*#'{{name}} {in_any_module}")),
    }
}

fn gradle(gradle: &str) -> Commands {
    // Gradle downloads the tests' own dependencies only in the test task. So the set-up runs that task with a filter
    // that matches no test, and ignores its failure.
    let setup = format!("{gradle} testClasses && {{ {gradle} --continue test --tests NoSuchTest || true; }}");
    Commands {
        setup: Some(setup),
        build: Some(format!("{gradle} --offline --quiet --continue testClasses")),
        tests: Some(format!("{gradle} --offline test")),
        one_test: Some(format!("{gradle} --offline test --tests '*.'{{name}}")),
    }
}

pub(super) fn includes(outer: &ProjectFiles, inner: &ProjectFiles) -> bool {
    if outer.has(POM) && inner.has(POM) {
        return is_maven_module(outer, inner);
    }
    // Gradle's settings are a program, so which projects they include cannot be read from them.
    let has_settings = |project: &ProjectFiles| project.has("settings.gradle") || project.has("settings.gradle.kts");
    has_settings(outer) && !has_settings(inner) && !inner.has(POM)
}

fn is_maven_module(outer: &ProjectFiles, inner: &ProjectFiles) -> bool {
    let outer_text = outer.read(POM);
    let Ok(outer_pom) = Document::parse(&outer_text) else {
        // The outer build is the one to report that its file is broken.
        return true;
    };
    let modules: Vec<_> = outer_pom
        .descendants()
        .filter(|node| node.has_tag_name("module") && node.parent().is_some_and(|list| list.has_tag_name("modules")))
        .filter_map(|module| clean_path(module.text()?.trim().trim_end_matches(POM)))
        .collect();
    if modules
        .iter()
        .any(|module| join(outer.directory, module) == inner.directory)
    {
        return true;
    }
    // The outer file is read as base has it, so it does not list a module that the change adds.
    let inner_text = inner.read(POM);
    let Ok(inner_pom) = Document::parse(&inner_text) else {
        return false;
    };
    let parent = child(inner_pom.root_element(), "parent").and_then(artifact_id);
    !modules.is_empty() && parent.is_some() && parent == artifact_id(outer_pom.root_element())
}

fn child<'a>(node: Node<'a, 'a>, tag: &str) -> Option<Node<'a, 'a>> {
    node.children().find(|child| child.has_tag_name(tag))
}

fn artifact_id<'a>(node: Node<'a, 'a>) -> Option<&'a str> {
    child(node, "artifactId")?.text().map(str::trim)
}

#[cfg(test)]
mod tests {
    use super::super::Java;
    use crate::conformance::detect_in;

    #[test]
    fn a_project_is_tested_with_its_own_tool_and_wrapper() {
        for (names, expected) in [
            (&["pom.xml", "build.gradle", "gradlew"][..], "mvn -o test"),
            (
                &["pom.xml", "mvnw"],
                "$(./mvnw -v >/dev/null 2>&1 && echo ./mvnw || echo mvn) -o test",
            ),
            (&["build.gradle"], "gradle --offline test"),
            (&["settings.gradle.kts", "gradlew"], "./gradlew --offline test"),
        ] {
            let files: Vec<_> = names.iter().map(|name| (*name, "")).collect();
            assert_eq!(detect_in(&Java, "", &files).tests.unwrap(), expected);
        }
    }
}
