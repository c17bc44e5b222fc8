//! JavaScript and TypeScript, with Node, npm and its relatives, Jest, Vitest, Mocha and Node's own test runner.

mod detect;
mod manager;
mod npm;
mod results;
mod workspaces;

use prosecute_protocol::text::shell_word;

use self::npm::Npm;
use crate::names::{Names, VendorMarker};
use crate::output::{LineCount, number};
use crate::patterns::Patterns;
use crate::runners::{Probe, Report, RunnerHooks, TaskRunner};
use crate::toolchain::{Query, Variables};
use crate::{Commands, Ecosystem, InstalledPackages, ProjectFiles, ReadFile};

const MANIFEST: &str = "package.json";
const PACKAGES: &str = "node_modules";

pub(crate) struct Node;

impl Ecosystem for Node {
    fn name(&self) -> &'static str {
        "node"
    }

    fn program(&self) -> &'static str {
        "node"
    }

    fn names(&self) -> Names {
        Names {
            manifests: &[MANIFEST],
            manifests_with_ranges: &[MANIFEST],
            lock_files: &[
                "package-lock.json",
                "npm-shrinkwrap.json",
                "pnpm-lock.yaml",
                "yarn.lock",
                "bun.lock",
                "deno.lock",
            ],
            workspace_locks: &[
                "package-lock.json",
                "npm-shrinkwrap.json",
                "pnpm-lock.yaml",
                "yarn.lock",
            ],
            dependency_directories: &[PACKAGES, ".yarn/cache", ".yarn/unplugged"],
            vendor_markers: &[
                VendorMarker {
                    file: ".package-lock.json",
                    directory: Some(PACKAGES),
                },
                VendorMarker {
                    file: ".modules.yaml",
                    directory: Some(PACKAGES),
                },
                VendorMarker {
                    file: ".yarn-integrity",
                    directory: Some(PACKAGES),
                },
                VendorMarker {
                    file: ".yarn-state.yml",
                    directory: Some(PACKAGES),
                },
            ],
            package_caches: &[".vite", ".vite-temp", ".npm"],
            home_caches: &[".npm", ".local/share/pnpm"],
            home_directories: &[
                ".cache/node/corepack",
                ".cache/node-gyp",
                ".cache/ms-playwright",
                ".yarn/berry/cache",
            ],
            build_outputs: &["dist", "lib", "build", "es", "esm", "cjs", ".nuxt", ".svelte-kit"],
            secret_prefixes: &[".npmrc", ".yarnrc"],
            generated_files: &["next-env.d.ts", ".pnp.cjs", ".pnp.loader.mjs", "install-state.gz"],
            generated_suffixes: &[".gen.ts", ".generated.ts"],
            minified_suffixes: &[".min.js", ".min.css", ".js.map", ".css.map"],
            test_directories: &["__tests__", "__snapshots__"],
            module_stems: &["index"],
            runner_prefixes: &["jest.config.", "vitest.config.", "vitest.workspace.", ".mocharc"],
            shared_settings: &[".npmrc"],
            ..Names::default()
        }
    }

    fn detect(&self, project: &ProjectFiles) -> Commands {
        detect::commands(project)
    }

    fn builds_extensions(&self, project: &ProjectFiles) -> bool {
        project.has("binding.gyp")
    }

    fn local_dependencies(&self, project: &ProjectFiles, member: &str) -> Vec<String> {
        workspaces::local_dependencies(project, member)
    }

    fn build_of_member(&self, project: &ProjectFiles, member: &ProjectFiles, output: &str) -> Option<String> {
        detect::build_of_member(project, member, output)
    }

    fn runs_without_manifest(&self) -> bool {
        true
    }

    fn toolchain_queries(&self, _read: ReadFile) -> Vec<Query> {
        vec![Query {
            program: "node",
            arguments: &["-p", "process.execPath"],
            variables: Vec::new(),
        }]
    }

    fn variables(&self) -> Variables {
        Variables {
            always: &[("npm_config_update_notifier", "false")],
            offline: &[
                ("npm_config_offline", "true"),
                // Pnpm would otherwise fetch the version of itself that the project pins, or install the packages
                // again.
                ("npm_config_manage_package_manager_versions", "false"),
                ("npm_config_verify_deps_before_run", "false"),
                ("pnpm_config_verify_deps_before_run", "false"),
                ("COREPACK_ENABLE_NETWORK", "0"),
            ],
            script: include_str!("../../../../probes/node/environment.sh"),
            locations: &["COREPACK_HOME", "NODE_PATH", "PLAYWRIGHT_BROWSERS_PATH"],
            mirrors: &[
                "npm_config_registry",
                "NPM_CONFIG_REGISTRY",
                "YARN_REGISTRY",
                "YARN_NPM_REGISTRY_SERVER",
            ],
            certificates: &["NODE_EXTRA_CA_CERTS"],
            ..Variables::default()
        }
    }

    fn installed_packages(&self) -> Option<&'static dyn InstalledPackages> {
        Some(&Npm)
    }

    fn patterns(&self) -> Patterns {
        Patterns {
            test_declarations: &[r#"^\s*[xf]?(?:it|test)(?:\.\w+)?\(\s*(?:'([^']+)'|"([^"]+)"|`([^`]+)`)"#],
            skips: &[
                r"\b(it|test|describe|suite|context)\.(skip|todo)\b|\bx(it|test|describe)\(",
                r#"\b(skip|todo): *(true|['"])|\b[tb]\.skip\("#,
            ],
            focuses: &[r"\b(it|test|describe|suite|context)\.only\b|^\s*f(it|describe)\(|\bonly: *true"],
            assertions: &[
                r"^\s*(await )?(expect\(|t\.(is\(|equal|deepEqual|true\(|throws))",
                r"\.should\b",
            ],
            lock_lines: &[
                // Yarn.
                r#"^"?(?<name>@?[^@\s"]+)@.*:$"#,
                // pnpm.
                r"^  '?/?(?<name>@?[^@\s']+)@(?<version>[0-9][^(':\s]*).*:",
                // npm, and any other lock file in JSON that has an object for each package.
                r#"^\s*"(?:[^"]*node_modules/)?(?<name>[^"]+)": \{"#,
            ],
            checkers: &["jest|vitest|mocha|eslint", "node +--(?:test|check)"],
            task_commands: &["npm", "npm run", "pnpm", "yarn"],
            load_errors: &[
                "(?:Syntax|Reference)Error: ",
                ".* is not a (?:function|constructor)'?$",
                r"Error(?: \[\w+\])?: (?:Cannot find|Failed to (?:load|resolve))",
                "Cannot find module ",
                "No test(?:s| files) found",
            ],
            load_failures: &[r"error TS\d+:"],
            start_errors: &["Error.*: Cannot find (?:module|package) "],
            missing_modules: &[r"Cannot find (?:module|package) '([@\w][^']*)'"],
            early_stops: &["Test suite failed to run"],
            ..Patterns::default()
        }
    }

    fn runner_hooks(&self) -> RunnerHooks {
        RunnerHooks {
            wrappers: &[Probe {
                name: "node",
                text: include_str!("../../../../probes/node/node.sh"),
            }],
            ..RunnerHooks::default()
        }
    }

    fn read_results(&self, format: &str, text: &str, root: &str) -> Option<Report> {
        match format {
            "jest" => Some(results::jest(text, root)),
            "tap" => Some(results::tap(text, root)),
            _ => None,
        }
    }

    /// Node's own runner prints each count on a line of its own, as in `# pass 2`.
    fn count_tests(&self, _line: &str, words: &[&str]) -> Option<LineCount> {
        match words {
            ["pass" | "fail", count] => Some(LineCount {
                ran: number(count).into(),
                excused: 0,
            }),
            ["skipped" | "todo", count] => Some(LineCount {
                ran: 0,
                excused: number(count),
            }),
            _ => None,
        }
    }

    fn task_runner(&self) -> Option<&'static dyn TaskRunner> {
        Some(&Npm)
    }

    fn load_probe(&self, path: &str) -> Option<String> {
        let probe = include_str!("../../../../probes/node/dependencies.sh");
        Some(format!("set -- {}\n{probe}", shell_word(path)))
    }

    fn misses_built_file(&self, output: &str, root: &str) -> bool {
        let misses_file_under = |start: &&str| output.contains(&format!("cannot find module '{start}"));
        [root, "./", "../"].iter().any(misses_file_under)
            && ["dist/", "lib/", "build/"]
                .iter()
                .any(|directory| output.contains(directory))
    }

    #[cfg(test)]
    fn sample(&self) -> crate::conformance::EcosystemSample {
        crate::conformance::EcosystemSample {
            files: &[
                (MANIFEST, r#"{"scripts": {"test": "vitest run"}}"#),
                ("a.test.ts", "it('adds', () => {})"),
            ],
            source_file: "src/a.ts",
            test_command: "npm test",
            test_file: "a.test.ts",
            test_name: "adds",
            skip: "it.skip('adds', () => {})",
            lock_entry: "\"node_modules/pad\": {\n  \"version\": \"1.2.3\",",
            summary_of_two_tests: "# tests 3\n# pass 1\n# fail 1\n# skipped 1",
            load_failure: "# Error [ERR_MODULE_NOT_FOUND]: Cannot find module '/tree/a.js'",
            results: &[
                ("jest", r#"{"testResults": [{"na"#, "; finished: false"),
                (
                    "jest",
                    r#"{"testResults": [{"name": "/tree/a.test.js", "status": "failed", "assertionResults": []}]}"#,
                    "a.test.js Failed; finished: true",
                ),
                ("tap", "# Subtest: a\nok 1 - a\n", "a Passed; finished: false"),
                // What a test prints is not taken for an outcome.
                (
                    "tap",
                    "# Subtest: cart\n    # Subtest: adds\n    not ok 1 - adds\n      ---\n      error: |-\n\
                     \x20       ok 9 - fake\n      ...\n    # Subtest: later\n    ok 2 - later # SKIP\nnot ok 1 - cart\n1..1\n",
                    "cart > adds Failed, cart > later Skipped; finished: true",
                ),
            ],
        }
    }
}
