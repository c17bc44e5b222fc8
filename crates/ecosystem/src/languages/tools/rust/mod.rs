//! Rust, with rustup and cargo.

mod results;

use std::path::{Path, PathBuf};
use std::{env, fs};

use crate::names::{Names, VendorMarker};
use crate::patterns::Patterns;
use crate::runners::{Probe, Report, RunnerHooks};
use crate::toolchain::{BuildOutput, Downloads, Query, Settings, ToolHome, Toolchain, Variables, WarmBuild};
use crate::{Commands, Ecosystem, ProjectFiles, ReadFile};

const HOME_VARIABLE: &str = "CARGO_HOME";
const SETTINGS_FILE: &str = "config.toml";

pub(crate) struct Rust;

impl Ecosystem for Rust {
    fn name(&self) -> &'static str {
        "rust"
    }

    fn program(&self) -> &'static str {
        "cargo"
    }

    fn names(&self) -> Names {
        Names {
            manifests: &["Cargo.toml"],
            lock_files: &["Cargo.lock"],
            workspace_locks: &["Cargo.lock"],
            // Cargo marks each crate that it vendors, and the directory may have any name.
            vendor_markers: &[VendorMarker {
                file: ".cargo-checksum.json",
                directory: None,
            }],
            generated_files: &["Cargo.lock"],
            module_stems: &["mod", "lib"],
            shared_settings: &[".cargo/config.toml", ".cargo/config"],
            ..Names::default()
        }
    }

    fn detect(&self, _project: &ProjectFiles) -> Commands {
        Commands {
            setup: Some("cargo fetch".to_owned()),
            build: Some("cargo build --quiet".to_owned()),
            tests: Some("cargo test".to_owned()),
            one_test: Some("cargo test {name}".to_owned()),
        }
    }

    /// Asks for the toolchain that the tree pins, and then for the default one.
    fn toolchain_queries(&self, read: ReadFile) -> Vec<Query> {
        let default = Query {
            program: "rustc",
            arguments: &["--print", "sysroot"],
            variables: vec![("RUSTUP_AUTO_INSTALL", "0".to_owned())],
        };
        let Some(channel) = pinned_channel(&read("rust-toolchain.toml")) else {
            return vec![default];
        };
        let mut pinned = default.clone();
        pinned.variables.push(("RUSTUP_TOOLCHAIN", channel));
        vec![pinned, default]
    }

    fn toolchain(&self, answer: &[PathBuf]) -> Option<Toolchain> {
        Some(Toolchain {
            program: answer.first()?.join("bin/cargo"),
            packages: None,
        })
    }

    fn tool_home(&self) -> Option<ToolHome> {
        Some(ToolHome {
            name: "cargo",
            variable: HOME_VARIABLE,
            directory: cargo_home()?,
            downloads: &["registry", "git"],
            settings: mirror_settings(),
        })
    }

    fn variables(&self) -> Variables {
        Variables {
            offline: &[("CARGO_NET_OFFLINE", "true")],
            certificates: &["CARGO_HTTP_CAINFO"],
            ..Variables::default()
        }
    }

    fn downloads(&self) -> Option<Downloads> {
        Some(Downloads {
            name: "downloads-cargo",
            variable: HOME_VARIABLE,
            other_variables: &[],
            settings: Some(mirror_settings()),
        })
    }

    fn dependency_check(&self) -> Option<&'static str> {
        Some("cargo tree")
    }

    fn warm_build(&self, build: &str) -> Option<WarmBuild> {
        // `cargo test --no-run` builds the examples, but the build before each script does not. They are deleted so
        // that no script runs a stale example.
        let command = format!("{build} && {{ cargo test --no-run; rm -rf target/debug/examples; }}");
        Some(WarmBuild {
            command,
            output: BuildOutput::InProject("target"),
        })
    }

    fn patterns(&self) -> Patterns {
        Patterns {
            test_attributes: &[r"^\s*#\[(test|.*(\[test|::test))"],
            attributes: &[r"^\s*#\["],
            attributed_functions: &[r"^\s*(?:pub )?(?:async )?fn (\w+)"],
            test_markers: &[r"^\s*#\[test\]\s*$"],
            skips: &[r"^\s*#\[(cfg_attr\(.*)?ignore"],
            task_commands: &["cargo"],
            load_errors: &["error: could not compile "],
            causes: &["panicked at"],
            ..Patterns::default()
        }
    }

    fn runner_hooks(&self) -> RunnerHooks {
        RunnerHooks {
            wrappers: &[Probe {
                name: "cargo",
                text: include_str!("../../../../probes/rust/cargo.sh"),
            }],
            ..RunnerHooks::default()
        }
    }

    fn read_results(&self, format: &str, text: &str, _root: &str) -> Option<Report> {
        (format == "cargo").then(|| results::cargo(text))
    }

    #[cfg(test)]
    fn sample(&self) -> crate::conformance::EcosystemSample {
        crate::conformance::EcosystemSample {
            files: &[
                ("Cargo.toml", ""),
                ("tests/a.rs", "#[test]\n#[should_panic]\nfn adds() {}"),
            ],
            source_file: "src/lib.rs",
            test_command: "cargo test",
            test_file: "tests/a.rs",
            test_name: "adds",
            skip: "#[ignore]",
            lock_entry: "name = \"pad\"\nversion = \"1.2.3\"",
            summary_of_two_tests: "test result: ok. 1 passed; 0 failed; 1 ignored\ntest result: FAILED. 0 passed; 1 failed",
            load_failure: "error: could not compile `cache` (test \"a\") due to 1 previous error",
            results: &[
                // A target crashes, and the next one runs.
                (
                    "cargo",
                    "     Running tests/a.rs (target/debug/deps/a-12ef)\ntest x ... FAILED\n\
                     \x20    Running tests/b.rs (target/debug/deps/b-34ab)\ntest y ... ok\ntest result: ok.\n",
                    "tests/a.rs (a): x Failed, tests/b.rs (b): y Passed; finished: false",
                ),
                // A test aborts the last target.
                (
                    "cargo",
                    "     Running tests/a.rs (target/debug/deps/a-12ef)\ntest x ... ok\ntest y ... error: test failed\n",
                    "tests/a.rs (a): x Passed, tests/a.rs (a): y Failed; finished: false",
                ),
                // What a test prints is not taken for its outcome.
                (
                    "cargo",
                    "     Running unittests src/lib.rs (target/debug/deps/shop-12ef)\ntest a ... noise ok\nFAILED\n\
                     test b ... ignored, slow\nfailures:\n    a\n\ntest result: FAILED.\n   Doc-tests shop\n\
                     test src/lib.rs - f (line 3) ... ok\ntest result: ok.\n",
                    "src/lib.rs (shop): a Failed, src/lib.rs (shop): b Skipped, \
                     Doc-tests shop: src/lib.rs - f Passed; finished: true",
                ),
            ],
        }
    }
}

/// Reads the channel from a rust-toolchain.toml. Only a plain name is taken, since rustup would run a path.
fn pinned_channel(toolchain_file: &str) -> Option<String> {
    let table: toml::Table = toml::from_str(toolchain_file).ok()?;
    let channel = table.get("toolchain")?.get("channel")?.as_str()?;
    let is_plain = channel
        .bytes()
        .all(|byte| byte.is_ascii_alphanumeric() || b".-".contains(&byte));
    (is_plain && !channel.is_empty() && !channel.starts_with('.')).then(|| channel.to_owned())
}

fn cargo_home() -> Option<PathBuf> {
    env::var_os(HOME_VARIABLE)
        .map(PathBuf::from)
        .or_else(|| Some(env::home_dir()?.join(".cargo")))
}

/// Returns the user's settings for mirrors, which cargo needs because it stores downloaded crates under their mirror's
/// name. The rest of the file is left out, since it may hold tokens.
fn mirror_settings() -> Settings {
    let text = cargo_home().and_then(|home| source_tables(&home.join(SETTINGS_FILE)));
    Settings {
        file_name: SETTINGS_FILE,
        text: text.unwrap_or_default(),
    }
}

fn source_tables(settings_file: &Path) -> Option<String> {
    let mut settings: toml::Table = toml::from_str(&fs::read_to_string(settings_file).ok()?).ok()?;
    settings.retain(|name, _| name == "source");
    Some(settings.to_string())
}
