//! Finds the projects that a change touches: those that policy names, or else those that their manifests show.

use std::collections::{BTreeMap, BTreeSet};

use prosecute_protocol::rails::Suite;
use serde_json::Value;

use super::{Kind, Project};
use crate::RepoError;
use crate::policy::{Policy, ProjectPolicy};
use crate::project::kinds::{file_name, is_test_path, is_within};

const DETECTED_MAX: usize = 256;
const TEST_FILES_READ_MAX: usize = 8;
const NODE_LOCKS: [(&str, &str); 4] = [
    ("package-lock.json", "npm ci"),
    ("npm-shrinkwrap.json", "npm ci"),
    ("pnpm-lock.yaml", "npx --yes pnpm install --frozen-lockfile"),
    ("yarn.lock", "npx --yes yarn install --frozen-lockfile"),
];

/// The files of both sides. Base's text comes first, so that a change cannot choose its own test command.
pub(crate) struct Files<'a> {
    pub(crate) paths: BTreeSet<&'a str>,
    pub(crate) read: &'a dyn Fn(&str) -> Result<String, RepoError>,
}

fn join(directory: &str, name: &str) -> String {
    if directory.is_empty() { name.to_owned() } else { format!("{directory}/{name}") }
}

fn directory_of(path: &str) -> &str {
    path.rsplit_once('/').map_or("", |(directory, _)| directory)
}

impl Files<'_> {
    fn has(&self, directory: &str, name: &str) -> bool {
        self.paths.contains(join(directory, name).as_str())
    }

    /// The directories that have a manifest, less those of fixtures, of other people's code, and of a manual's tools.
    fn roots(&self) -> BTreeMap<Kind, Vec<&str>> {
        let mut roots = BTreeMap::<_, Vec<_>>::new();
        let is_own =
            |path: &&&str| !is_test_path(path) && !path.split('/').any(|it| ["node_modules", "vendor"].contains(&it));
        let is_for_manual = |path: &&&str| {
            file_name(path) == "requirements.txt"
                && directory_of(path).split('/').any(|it| ["docs", "doc"].contains(&it))
        };
        for path in self.paths.iter().filter(|path| is_own(path) && !is_for_manual(path)) {
            if let Some(kind) = Kind::ALL.into_iter().find(|kind| kind.is_manifest(file_name(path))) {
                roots.entry(kind).or_default().push(directory_of(path));
            }
        }
        roots
    }

    /// The nearest that has a lock file, since that is a workspace; or else the nearest.
    fn root_of<'r>(&self, path: &str, kind: Kind, roots: &[&'r str]) -> Option<&'r str> {
        let is_locked = |root: &str| match kind {
            Kind::Rust => self.has(root, "Cargo.lock"),
            Kind::Node => NODE_LOCKS.iter().any(|(lock, _)| self.has(root, lock)),
            Kind::Python | Kind::Go => false,
        };
        roots.iter().copied().filter(|root| is_within(path, root)).max_by_key(|root| (is_locked(root), root.len()))
    }
}

/// With no `changed`, all the projects.
pub(crate) fn find(
    files: &Files,
    policy: &Policy,
    command: Option<&str>,
    changed: Option<&[&str]>,
) -> Result<Vec<Project>, RepoError> {
    let all: Vec<_> = files.paths.iter().copied().collect();
    let (roots, touched) = (files.roots(), changed.unwrap_or(&all));
    if let Some(lost) =
        policy.projects.iter().find(|it| changed.is_none() && !all.iter().any(|path| is_within(path, &it.path)))
    {
        return Err(RepoError::Policy {
            side: "base".to_owned(),
            problem: format!("there is no project at {:?}", lost.path),
        });
    }
    let mut projects = Vec::new();
    for configured in policy.projects.iter().filter(|it| touched.iter().any(|path| is_within(path, &it.path))) {
        let kinds: Vec<_> =
            roots.iter().filter(|(_, at)| at.contains(&configured.path.as_str())).map(|(kind, _)| *kind).collect();
        let first = kinds.first().map(|&kind| detect(files, &configured.path, kind)).transpose()?;
        projects.push(configure(first.unwrap_or_default(), configured));
        for &kind in kinds.iter().skip(1).filter(|_| configured.setup.is_none()) {
            let other = detect(files, &configured.path, kind)?;
            projects.push(Project { suite: other.suite.filter(|_| configured.rails.is_none()), ..other });
        }
    }
    let mut found = BTreeSet::new();
    for path in touched.iter().filter(|path| !policy.projects.iter().any(|it| is_within(path, &it.path))) {
        let root = |kind| files.root_of(path, kind, roots.get(&kind)?).map(|root| (root, kind));
        match Kind::of_source(path) {
            // Python and Node run without a manifest.
            Some(kind @ (Kind::Python | Kind::Node)) => found.extend([root(kind).unwrap_or(("", kind))]),
            Some(kind) => found.extend(root(kind)),
            None => found.extend(Kind::ALL.into_iter().filter_map(root)),
        }
    }
    if found.len() > DETECTED_MAX {
        let (what, remedy) = ("the number of projects".to_owned(), "name the directories above them in [[project]]");
        return Err(RepoError::TooLarge { what, limit: DETECTED_MAX.to_string(), remedy });
    }
    for (root, kind) in found {
        projects.push(detect(files, root, kind)?);
    }
    if let Some(whole) = command.or(policy.rails.command.as_deref()).filter(|_| !touched.is_empty()) {
        // It stands for every suite that was only detected, and a flag for all.
        for project in &mut projects {
            project.suite.take_if(|suite| suite.detected || command.is_some());
        }
        let suite = Suite { project: String::new(), command: whole.to_owned(), detected: false, pool: None };
        match projects.iter_mut().find(|project| project.path.is_empty() && project.suite.is_none()) {
            Some(project) => project.suite = Some(suite),
            None => projects.push(Project { suite: Some(suite), ..Project::default() }),
        }
    }
    Ok(projects)
}

fn configure(detected: Project, policy: &ProjectPolicy) -> Project {
    let configured = policy.rails.clone().map(|command| Suite {
        project: policy.path.clone(),
        command,
        detected: false,
        pool: None,
    });
    Project {
        path: policy.path.clone(),
        is_setup_configured: policy.setup.is_some(),
        setup: policy.setup.clone().or(detected.setup),
        build: policy.build.clone().or(detected.build),
        suite: configured.or(detected.suite).map(|suite| Suite { pool: policy.pool.clone(), ..suite }),
        services: policy.services.iter().map(|service| service.0.clone()).collect(),
        pool: policy.pool.clone(),
        ..detected
    }
}

/// Set-up, build, tests, and one test.
type Commands = [Option<String>; 4];

fn detect(files: &Files, path: &str, kind: Kind) -> Result<Project, RepoError> {
    let [setup, build, tests, one_test] = match kind {
        Kind::Python => python(files, path)?,
        Kind::Node => node(files, path)?,
        Kind::Rust => {
            ["cargo fetch", "cargo build --quiet", "cargo test", "cargo test {name}"].map(|it| Some(it.to_owned()))
        }
        Kind::Go => [Some("go mod download"), None, Some("go test ./..."), Some("go test -run ^{name}$ ./{directory}")]
            .map(|it| it.map(str::to_owned)),
    };
    let suite = tests.map(|command| Suite { project: path.to_owned(), command, detected: true, pool: None });
    Ok(Project { path: path.to_owned(), kind: Some(kind), setup, build, suite, one_test, ..Project::default() })
}

fn python(files: &Files, path: &str) -> Result<Commands, RepoError> {
    let manifest = (files.read)(&join(path, "pyproject.toml"))?;
    let is_test =
        |file: &&&str| file.ends_with(".py") && (file_name(file).starts_with("test") || file.ends_with("_test.py"));
    let tests: Vec<_> =
        files.paths.iter().filter(|file| is_within(file, path)).filter(is_test).take(TEST_FILES_READ_MAX).collect();
    let texts = tests.iter().map(|test| (files.read)(test)).collect::<Result<Vec<_>, _>>()?;
    let is_pytest = |text: &String| text.contains("pytest") || format!("\n{text}").contains("\ndef test");
    let has_settings = manifest.contains("pytest") || files.has(path, "pytest.ini") || files.has(path, "conftest.py");
    let is_unittest =
        !has_settings && !texts.iter().any(is_pytest) && texts.iter().any(|text| text.contains("TestCase"));
    let within = tests
        .first()
        .map(|test| directory_of(test))
        .filter(|it| ["tests", "test"].iter().any(|name| *it == join(path, name)));
    let (all, one) = match within.filter(|directory| !files.has(directory, "__init__.py")).map(file_name) {
        _ if !is_unittest => ("python3 -m pytest -q".to_owned(), "{file} -k {name}"),
        Some(directory) => (format!("python3 -m unittest discover -s {directory}"), "-k \\*.{name}"),
        None => ("python3 -m unittest discover".to_owned(), "-k \\*.{name}"),
    };
    let lists = ["requirements.txt", "requirements-dev.txt", "requirements-test.txt"]
        .into_iter()
        .filter(|it| files.has(path, it));
    let mut wanted: Vec<_> = lists.map(|list| format!("-r {list}")).collect();
    let has_extra = |extra: &&str| {
        let table: toml::Value = toml::from_str(&manifest).unwrap_or(toml::Value::Boolean(false));
        table.get("project").and_then(|project| project.get("optional-dependencies")?.get(extra)).is_some()
    };
    if files.has(path, "setup.py") || manifest.contains("[project]") || manifest.contains("[build-system]") {
        wanted.push(
            ["tests", "test", "dev"]
                .into_iter()
                .find(has_extra)
                .map_or("-e .".to_owned(), |extra| format!("-e '.[{extra}]'")),
        );
    }
    wanted.extend((!is_unittest && !tests.is_empty()).then(|| "pytest".to_owned()));
    // These ask git for the version, and a tree on trial has no `.git`.
    let build_settings = [manifest.as_str(), &(files.read)(&join(path, "setup.py"))?].concat().replace('_', "-");
    let asks_git = ["setuptools-scm", "hatch-vcs"].iter().any(|tool| build_settings.contains(tool));
    let version = if asks_git && !files.has(path, "PKG-INFO") { "SETUPTOOLS_SCM_PRETEND_VERSION=999.0.0 " } else { "" };
    let setup = format!("python3 -m venv .venv && {version}.venv/bin/pip install --quiet {}", wanted.join(" "));
    Ok([
        (!wanted.is_empty()).then_some(setup),
        None,
        (!tests.is_empty()).then(|| all.clone()),
        Some(format!("{all} {one}")),
    ])
}

fn node(files: &Files, path: &str) -> Result<Commands, RepoError> {
    let manifest: Value = serde_json::from_str(&(files.read)(&join(path, "package.json"))?).unwrap_or_default();
    let install =
        NODE_LOCKS.iter().find(|(lock, _)| files.has(path, lock)).map_or("npm install --no-package-lock", |it| it.1);
    let has_dependencies = ["dependencies", "devDependencies", "workspaces"].iter().any(|key| !manifest[key].is_null());
    let script = |name| manifest["scripts"][name].as_str().unwrap_or_default();
    let tests = Some(script("test")).filter(|test| !test.is_empty() && !test.contains("no test specified"));
    // The runner must be the script's last command, or the arguments would go to another.
    let runner = script("test").rsplit(['&', ';']).next().unwrap_or_default();
    let selectors = [
        ("vitest", "npm test -- {file} -t {name}"),
        ("jest", "npm test -- {file} -t {name}"),
        ("mocha", "npm test -- -f {name}"),
    ];
    let one = selectors.iter().find(|(word, _)| runner.contains(word)).map(|it| it.1);
    let one = one.or(runner.contains("node --test").then_some("node --test --test-name-pattern={name} {file}"));
    let build = script("build").starts_with("tsc").then_some("npm run --silent build");
    Ok([has_dependencies.then_some(install), build, tests.map(|_| "npm test"), one].map(|it| it.map(str::to_owned)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn projects(tree: &[(&str, &str)], policy: &str, changed: &[&str]) -> Vec<String> {
        let read = |path: &str| Ok(tree.iter().find(|file| file.0 == path).map_or("", |file| file.1).to_owned());
        let files = Files { paths: tree.iter().map(|file| file.0).collect(), read: &read };
        let found = find(&files, &Policy::parse(policy.as_bytes(), "base").unwrap(), None, Some(changed)).unwrap();
        found
            .iter()
            .map(|it| format!("{}: {}", it.path, it.suite.as_ref().map_or("-", |suite| &suite.command)))
            .collect()
    }

    #[test]
    fn a_package_that_asks_git_for_its_version_is_given_one_unless_it_has_its_own() {
        for (manifest, other, is_given) in [
            ("[project]\n[tool.setuptools_scm]", "README", true),
            ("[project]\n[build-system]\nrequires = ['hatch-vcs']", "README", true),
            ("[project]\n[tool.setuptools_scm]", "PKG-INFO", false),
            ("[project]", "README", false),
        ] {
            let read = |path: &str| Ok(if path == "pyproject.toml" { manifest } else { "" }.to_owned());
            let files = Files { paths: ["pyproject.toml", other].into_iter().collect(), read: &read };
            let [setup, ..] = python(&files, "").unwrap();
            assert_eq!(setup.unwrap().contains("PRETEND_VERSION"), is_given, "{manifest} beside {other}");
        }
    }

    #[test]
    fn only_touched_projects_are_found_each_with_its_tests() {
        let tree = [
            ("api/pyproject.toml", "[project]"),
            ("api/tests/test_a.py", "def test_a(): pass"),
            ("api/tests/fixtures/go.mod", ""),
            ("api/docs/requirements.txt", "sphinx"),
            ("old/setup.py", ""),
            ("old/tests/test_b.py", "class B(unittest.TestCase): pass"),
            ("web/package.json", r#"{"scripts": {"test": "vitest run"}}"#),
            ("web/package-lock.json", ""),
            ("web/ui/package.json", "{}"),
            ("core/Cargo.toml", ""),
            ("core/Cargo.lock", ""),
            ("core/sub/Cargo.toml", ""),
            ("cli/go.mod", ""),
        ];
        for (changed, expected) in [
            ("api/src/a.py", &["api: python3 -m pytest -q"][..]),
            ("api/tests/fixtures/a.txt", &["api: python3 -m pytest -q"]),
            ("api/docs/index.md", &["api: python3 -m pytest -q"]),
            ("old/b.py", &["old: python3 -m unittest discover -s tests"]),
            ("web/ui/a.tsx", &["web: npm test"]),
            ("core/sub/src/lib.rs", &["core: cargo test"]),
            ("cli/main.go", &["cli: go test ./..."]),
            ("README.md", &[]),
        ] {
            assert_eq!(projects(&tree, "", &[changed]), expected, "{changed}");
        }
        let policy = "[[project]]\npath = 'cli'\nrails = 'make check'\n[[project]]\npath = 'web/'\nrails = 'make ui'\n";
        assert_eq!(projects(&tree, policy, &["cli/main.go", "core/a.rs"]), ["cli: make check", "core: cargo test"]);
        assert_eq!(projects(&tree, "[rails]\ncommand = 'make'", &["cli/main.go"]), ["cli: -", ": make"]);
    }
}
