//! Toolchains outside the system's directories, as version managers install them. Each is asked where it lives.
//!
//! They are asked from `/`, where no file of the repository can have them fetch or run anything.

use std::collections::BTreeMap;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Mutex, PoisonError};
use std::{env, fs};

use prosecute_protocol::text::digest;
use prosecute_repo::mask::mask;
use prosecute_repo::{Kind, Tree, raw_text};

use super::{Workspace, setup};
use crate::{Verifier, VerifierError};

/// Not `etc` or `share`, where settings and other programs' data lie.
const PREFIX_PARTS: &str = "bin include lib lib64 libexec pkg src ssl VERSION go.env";

#[derive(Default)]
pub(crate) struct Toolchains {
    /// The lines that each printed, by its kind and the version that was asked for.
    answers: Mutex<BTreeMap<(Kind, String), Vec<PathBuf>>>,
}

fn ask(kind: Kind, version: &str) -> Vec<PathBuf> {
    let (program, arguments): (_, &[&str]) = match kind {
        Kind::Python => (
            "python3",
            &["-I", "-c", "import site, sys; print(sys._base_executable, site.getusersitepackages(), sep='\\n')"],
        ),
        Kind::Node => ("node", &["-p", "process.execPath"]),
        Kind::Rust => ("rustc", &["--print", "sysroot"]),
        Kind::Go => ("go", &["env", "GOROOT", "GOMODCACHE"]),
    };
    let search_path =
        env::split_paths(&env::var_os("PATH").unwrap_or_default()).filter(|it| it.is_absolute()).collect::<Vec<_>>();
    let Some(program) = search_path.iter().map(|it| it.join(program)).find(|it| it.is_file()) else {
        return Vec::new();
    };
    let mut command = Command::new(program);
    command
        .args(arguments)
        .current_dir("/")
        .stdin(Stdio::null())
        .env("RUSTUP_AUTO_INSTALL", "0")
        .env("GOTOOLCHAIN", "local");
    if !version.is_empty() {
        command.env("RUSTUP_TOOLCHAIN", version);
    }
    match command.output().ok().filter(|output| output.status.success()) {
        Some(output) => String::from_utf8_lossy(&output.stdout).lines().map(PathBuf::from).collect(),
        None if version.is_empty() => Vec::new(),
        None => ask(kind, ""),
    }
}

/// Only a plain name, since rustup would take a path for a toolchain to run.
fn pinned_rust(tree: &Tree) -> Option<String> {
    let text = raw_text(tree, tree.file("rust-toolchain.toml")?).ok()??;
    let channel = toml::from_str::<toml::Value>(&text).ok()?.get("toolchain")?.get("channel")?.as_str()?.to_owned();
    let is_plain = channel.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-".contains(&byte));
    (is_plain && !channel.starts_with('.')).then_some(channel)
}

/// The interpreter that a virtual environment was made from.
pub(super) fn interpreter_of(environment: &Path) -> Option<PathBuf> {
    environment.join("pyvenv.cfg").is_file().then(|| environment.join("bin/python").canonicalize().ok()).flatten()
}

/// Lends what was installed with `PREFIX/bin/program`.
pub(super) fn lend_prefix(program: &Path, workspace: &mut Workspace, verifier: &Verifier) {
    let Some(prefix) = program.parent().and_then(Path::parent) else { return };
    let is_shared = env::home_dir().is_some_and(|home| home.starts_with(prefix) || prefix == home.join(".local"));
    let parts = PREFIX_PARTS.split(' ').map(|part| prefix.join(part)).filter(|part| part.exists());
    for path in if is_shared { vec![program.to_owned()] } else { parts.collect() } {
        workspace.lend(path, verifier);
    }
}

impl Toolchains {
    pub(super) fn lend(
        &self,
        kind: Kind,
        tree: &Tree,
        workspace: &mut Workspace,
        verifier: &Verifier,
    ) -> Result<(), VerifierError> {
        let version = pinned_rust(tree).filter(|_| kind == Kind::Rust).unwrap_or_default();
        let mut answers = self.answers.lock().unwrap_or_else(PoisonError::into_inner);
        let answer = answers.entry((kind, version.clone())).or_insert_with(|| ask(kind, &version));
        let Some(first) = answer.first() else { return Ok(()) };
        let program =
            if matches!(kind, Kind::Rust | Kind::Go) { first.join("bin").join(kind.tool()) } else { first.clone() };
        let Ok(program) = program.canonicalize() else { return Ok(()) };
        lend_prefix(&program, workspace, verifier);
        let directory = program.parent().unwrap_or(&program).display().to_string();
        if directory != "/usr/bin" {
            workspace.search_path.insert(0, directory);
        }
        let packages = answer.get(1).filter(|directory| directory.is_dir());
        match (kind, packages) {
            (Kind::Python, Some(packages)) => workspace.set("PYTHONPATH", packages.display()),
            (Kind::Go, Some(packages)) => workspace.set("GOMODCACHE", packages.display()),
            (Kind::Rust, _) => lend_crates(workspace, verifier)?,
            _ => {}
        }
        packages.into_iter().for_each(|packages| workspace.lend(packages.clone(), verifier));
        Ok(())
    }
}

fn cargo_home() -> Option<PathBuf> {
    env::var_os("CARGO_HOME").map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(".cargo")))
}

/// The user's mirrors, by which downloaded crates are filed, without the tokens that may stand beside them.
pub(super) fn cargo_sources() -> String {
    let sources = || {
        let mut config: toml::Table =
            toml::from_str(&fs::read_to_string(cargo_home()?.join("config.toml")).ok()?).ok()?;
        config.retain(|name, _| name == "source");
        Some(config.to_string()).filter(|text| mask(text) == *text)
    };
    sources().unwrap_or_default()
}

/// A home for cargo with the user's downloads and not their credentials. Its path is fixed, or cargo would rebuild.
fn lend_crates(workspace: &mut Workspace, verifier: &Verifier) -> Result<(), VerifierError> {
    let Some(theirs) = cargo_home() else { return Ok(()) };
    let sources = cargo_sources();
    let ours = verifier.cache.join(format!("cargo-{}", &digest([&*theirs.to_string_lossy(), &sources])[..12]));
    setup::publish(&ours, |staged| {
        fs::create_dir(staged)?;
        ["registry", "git"].iter().try_for_each(|name| symlink(theirs.join(name), staged.join(name)))?;
        fs::write(staged.join("config.toml"), &sources)
    })?;
    for path in [theirs.join("registry"), theirs.join("git"), ours.clone()].into_iter().filter(|path| path.exists()) {
        workspace.lend(path, verifier);
    }
    workspace.set("CARGO_HOME", ours.display());
    Ok(())
}
