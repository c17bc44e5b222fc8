//! Finds the projects that a change touches: those that the policy names, or else those that manifests show.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use prosecute_ecosystem::names::{is_among_dependencies, is_native_source, is_test_path};
use prosecute_ecosystem::paths::{directory_of, is_within, join};
use prosecute_ecosystem::{Commands, Kind, ProjectFiles, ReadFile};
use prosecute_protocol::rails::Suite;

use super::Project;
use crate::RepoError;
use crate::policy::Policy;
use crate::policy::schema::ProjectPolicy;

const DETECTED_MAX: usize = 256;

/// The files of both sides. `read` prefers base's text, so that a change cannot choose its own test command.
pub(crate) struct RepositoryFiles<'a> {
    pub(crate) paths: BTreeSet<&'a str>,
    pub(crate) read: &'a dyn Fn(&str) -> Result<String, RepoError>,
}

/// For each ecosystem, the directories of its projects.
type Roots<'a> = BTreeMap<Kind, Vec<&'a str>>;

impl RepositoryFiles<'_> {
    /// Finds the directory of each project. Manifests among test fixtures and in other people's code do not count.
    fn roots(&self) -> Result<Roots<'_>, RepoError> {
        let mut marked = BTreeMap::<Kind, BTreeSet<&str>>::new();
        for path in &self.paths {
            if let Some(kind) = Kind::all().find(|kind| kind.marks_project(path))
                && !is_test_path(path)
                && !is_among_dependencies(path)
            {
                marked.entry(kind).or_default().insert(directory_of(path));
            }
        }
        let mut roots = Roots::new();
        for (kind, directories) in marked {
            roots.insert(
                kind,
                self.reading(|read_file| self.roots_among(&directories, kind, read_file))?,
            );
        }
        Ok(roots)
    }

    /// Returns the marked directories that are projects, and not parts of a build above them.
    fn roots_among<'r>(&self, marked: &BTreeSet<&'r str>, kind: Kind, read_file: ReadFile) -> Vec<&'r str> {
        let files_in = |directory| ProjectFiles {
            directory,
            tree: &self.paths,
            read_file,
        };
        let mut roots = Vec::new();
        let mut builds: Vec<&str> = Vec::new();
        // A directory sorts before those below it.
        for &directory in marked {
            let mut above = builds.iter().filter(|outer| is_within(directory, outer));
            if above.any(|outer| kind.includes(&files_in(outer), &files_in(directory))) {
                builds.push(directory);
            } else if kind.is_project(&files_in(directory)) {
                builds.push(directory);
                roots.push(directory);
            }
        }
        roots
    }

    /// Returns the nearest root above `path` that is the top of a workspace, or else the nearest root.
    fn root_of<'r>(&self, path: &str, kind: Kind, roots: &Roots<'r>) -> Option<&'r str> {
        let locks = kind.names().workspace_locks;
        let is_workspace = |root: &str| locks.iter().any(|lock| self.paths.contains(join(root, lock).as_str()));
        let above = roots.get(&kind)?.iter().copied().filter(|root| is_within(path, root));
        above.max_by_key(|root| (is_workspace(root), root.len()))
    }

    /// Returns the root and the ecosystem of each project that a file belongs to. A file that is no source, such as a
    /// template, belongs to the nearest project of every ecosystem. So does the source of a native extension.
    fn projects_of<'r>(&self, path: &str, roots: &Roots<'r>) -> Vec<(&'r str, Kind)> {
        let nearest = |kind| Some((self.root_of(path, kind, roots)?, kind));
        match Kind::of_source(path) {
            Some(kind) if kind.runs_without_manifest() => vec![nearest(kind).unwrap_or(("", kind))],
            Some(kind) if !kind.extends_other_languages() => Vec::from_iter(nearest(kind)),
            _ => Kind::all().filter_map(nearest).collect(),
        }
    }

    /// Returns the projects that compile any of these files into an extension module, as Python may do with Rust.
    fn builders_of<'r>(&self, paths: &[&str], roots: &Roots<'r>) -> Result<Vec<(&'r str, Kind)>, RepoError> {
        let mut around = BTreeSet::new();
        for path in paths.iter().filter(|path| is_native_source(path)) {
            around.extend(Kind::all().filter_map(|kind| Some((self.root_of(path, kind, roots)?, kind))));
        }
        let mut builders = Vec::new();
        for (directory, kind) in around {
            let tree = &self.paths;
            if self.reading(|read_file| {
                kind.builds_extensions(&ProjectFiles {
                    directory,
                    tree,
                    read_file,
                })
            })? {
                builders.push((directory, kind));
            }
        }
        Ok(builders)
    }

    /// Calls `ask` with a function that reads files and cannot fail, as ecosystems expect. If a file cannot be read,
    /// that function gives an empty text, and the error is returned in place of the result of `ask`.
    fn reading<T>(&self, ask: impl FnOnce(ReadFile) -> T) -> Result<T, RepoError> {
        let failure = RefCell::new(None);
        let answer = ask(&|path: &str| {
            (self.read)(path).unwrap_or_else(|error| {
                failure.borrow_mut().get_or_insert(error);
                String::new()
            })
        });
        failure.into_inner().map_or(Ok(answer), Err)
    }

    /// Asks the ecosystem for the commands of the project in `directory`.
    fn detect(&self, directory: &str, kind: Kind) -> Result<Project, RepoError> {
        let Commands {
            setup,
            build,
            tests,
            one_test,
        } = self.reading(|read_file| {
            kind.detect(&ProjectFiles {
                directory,
                tree: &self.paths,
                read_file,
            })
        })?;
        let suite = tests.map(|command| Suite {
            project: directory.to_owned(),
            command,
            detected: true,
            pool: None,
        });
        Ok(Project {
            path: directory.to_owned(),
            kind: Some(kind),
            setup,
            build,
            suite,
            one_test,
            ..Project::default()
        })
    }
}

/// Returns the projects that contain the `changed` paths, or all projects if `changed` is None. `command` is the test
/// command that was given as a flag.
pub(crate) fn find(
    files: &RepositoryFiles,
    policy: &Policy,
    command: Option<&str>,
    changed: Option<&[&str]>,
) -> Result<Vec<Project>, RepoError> {
    let all_paths: Vec<_> = files.paths.iter().copied().collect();
    let touched = changed.unwrap_or(&all_paths);
    let roots = files.roots()?;
    let mut projects = Vec::new();
    for configured in &policy.projects {
        if touched.iter().any(|path| is_within(path, &configured.path)) {
            projects.extend(configured_projects(files, &roots, configured)?);
        } else if changed.is_none() {
            let problem = format!("there is no project at {:?}", configured.path);
            return Err(RepoError::Policy {
                side: "base".to_owned(),
                problem,
            });
        }
    }
    let is_configured = |path: &str| {
        policy
            .projects
            .iter()
            .any(|configured| is_within(path, &configured.path))
    };
    let other_paths: Vec<_> = touched.iter().copied().filter(|path| !is_configured(path)).collect();
    let mut detected: BTreeSet<_> = other_paths
        .iter()
        .flat_map(|path| files.projects_of(path, &roots))
        .collect();
    detected.extend(files.builders_of(&other_paths, &roots)?);
    if detected.len() > DETECTED_MAX {
        return Err(RepoError::TooLarge {
            what: "the number of projects".to_owned(),
            limit: DETECTED_MAX.to_string(),
            remedy: "name the directories above them in [[project]]",
        });
    }
    for (root, kind) in detected {
        projects.push(files.detect(root, kind)?);
    }
    if let Some(whole) = command.or(policy.rails.command.as_deref())
        && !touched.is_empty()
    {
        // The policy's command replaces the detected suites. The flag's command replaces the configured ones too.
        for project in &mut projects {
            project.suite.take_if(|suite| suite.detected || command.is_some());
        }
        add_suite_of_whole_tree(&mut projects, whole);
    }
    Ok(projects)
}

/// Returns the projects in a directory that the policy names. The policy applies to the directory's first ecosystem.
/// Each other ecosystem is a project of its own, unless the policy's set-up covers the whole directory.
fn configured_projects(
    files: &RepositoryFiles,
    roots: &Roots,
    policy: &ProjectPolicy,
) -> Result<Vec<Project>, RepoError> {
    let mut kinds = roots
        .iter()
        .filter(|(_, roots)| roots.contains(&policy.path.as_str()))
        .map(|(kind, _)| *kind);
    let first = kinds.next().map(|kind| files.detect(&policy.path, kind)).transpose()?;
    let mut projects = vec![configure(first.unwrap_or_default(), policy)];
    if policy.setup.is_some() {
        return Ok(projects);
    }
    for kind in kinds {
        let mut project = files.detect(&policy.path, kind)?;
        if policy.rails.is_some() {
            project.suite = None;
        }
        projects.push(project);
    }
    Ok(projects)
}

fn add_suite_of_whole_tree(projects: &mut Vec<Project>, command: &str) {
    let suite = Suite {
        project: String::new(),
        command: command.to_owned(),
        detected: false,
        pool: None,
    };
    match projects
        .iter_mut()
        .find(|project| project.path.is_empty() && project.suite.is_none())
    {
        Some(project) => project.suite = Some(suite),
        None => projects.push(Project {
            suite: Some(suite),
            ..Project::default()
        }),
    }
}

/// Lays what the policy says over what was detected.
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
        suite: configured.or(detected.suite).map(|suite| Suite {
            pool: policy.pool.clone(),
            ..suite
        }),
        services: policy.services.iter().map(|service| service.0.clone()).collect(),
        env_file: policy.env_file_in_tree(),
        env: policy.env.clone(),
        before: policy.before.clone(),
        pool: policy.pool.clone(),
        ..detected
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn projects(tree: &[(&str, &str)], policy: &str, changed: &[&str]) -> Vec<String> {
        let read = |path: &str| {
            Ok(tree
                .iter()
                .find(|file| file.0 == path)
                .map_or("", |file| file.1)
                .to_owned())
        };
        let files = RepositoryFiles {
            paths: tree.iter().map(|file| file.0).collect(),
            read: &read,
        };
        let found = find(
            &files,
            &Policy::parse(policy.as_bytes(), "base").unwrap(),
            None,
            Some(changed),
        )
        .unwrap();
        found
            .iter()
            .map(|project| {
                format!(
                    "{}: {}",
                    project.path,
                    project.suite.as_ref().map_or("-", |suite| &suite.command)
                )
            })
            .collect()
    }

    #[test]
    fn the_modules_of_a_java_build_are_one_project() {
        let top = "<project xmlns='x'><artifactId>top</artifactId><modules><module>libs</module></modules></project>";
        let tree = [
            ("pom.xml", top),
            (
                "libs/pom.xml",
                "<project><modules><module>./deep/a/</module></modules></project>",
            ),
            ("libs/deep/a/pom.xml", "<project/>"),
            (
                "added/pom.xml",
                "<project><parent><artifactId>top</artifactId></parent></project>",
            ),
            (
                "example/pom.xml",
                "<project><parent><artifactId>boot</artifactId></parent></project>",
            ),
            ("app/settings.gradle", ""),
            ("app/core/build.gradle", ""),
            ("app/demo/settings.gradle.kts", ""),
        ];
        for (changed, expected) in [
            ("libs/deep/a/A.java", ": mvn -o test"),
            ("added/A.java", ": mvn -o test"),
            ("example/A.java", "example: mvn -o test"),
            ("app/core/A.kt", "app: gradle --offline test"),
            ("app/demo/A.java", "app/demo: gradle --offline test"),
        ] {
            assert_eq!(projects(&tree, "", &[changed]), [expected], "{changed}");
        }
    }

    #[test]
    fn a_c_project_is_its_outermost_build_and_no_other_language_becomes_one() {
        let compiles = "a: a.o\ntest: a";
        let tree = [
            ("Makefile", "test:\n\t./check-all"),
            ("lib/Makefile", compiles),
            ("lib/a.c", ""),
            ("lib/part/CMakeLists.txt", "project(part)\nenable_testing()"),
            ("cli/go.mod", ""),
            ("cli/Makefile", compiles),
            ("cli/main.go", ""),
            ("cli/shim.c", ""),
            ("docs/Makefile", compiles),
            (
                "wheel/pyproject.toml",
                "[build-system]\nbuild-backend = 'mesonpy'\n[project]",
            ),
            ("wheel/meson.build", "project('wheel')"),
            ("wheel/src/meson.build", "test('a', a)"),
            ("wheel/src/fast.c", ""),
            ("wheel/tests/test_a.py", "def test_a(): pass"),
        ];
        for (changed, expected) in [
            ("lib/part/b.c", &["lib: make test"][..]),
            ("cli/shim.c", &["cli: go test ./..."]),
            ("cli/Makefile", &["cli: go test ./..."]),
            ("wheel/src/fast.c", &["wheel: python3 -m pytest -q"]),
            ("docs/index.md", &[]),
        ] {
            assert_eq!(projects(&tree, "", &[changed]), expected, "{changed}");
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
            ("fast/pyproject.toml", "[build-system]\nbuild-backend = 'maturin'"),
            ("fast/Cargo.toml", ""),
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
            ("fast/src/lib.rs", &["fast: -", "fast: cargo test"]),
            ("README.md", &[]),
        ] {
            assert_eq!(projects(&tree, "", &[changed]), expected, "{changed}");
        }
        let policy = "[[project]]\npath = 'cli'\nrails = 'make check'\n[[project]]\npath = 'web/'\nrails = 'make ui'\n";
        assert_eq!(
            projects(&tree, policy, &["cli/main.go", "core/a.rs"]),
            ["cli: make check", "core: cargo test"]
        );
        assert_eq!(
            projects(&tree, "[rails]\ncommand = 'make'", &["cli/main.go"]),
            ["cli: -", ": make"]
        );
    }
}
