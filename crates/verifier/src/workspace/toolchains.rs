//! Mounts toolchains that lie outside the system's directories, where version managers install them.
//!
//! Each toolchain is asked where it lives. The query runs in `/`, where no file of the repository can make it fetch or
//! run anything.

use std::collections::BTreeMap;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs, io};

use parking_lot::Mutex;
use prosecute_ecosystem::Kind;
use prosecute_ecosystem::names::toolchain_parts;
use prosecute_ecosystem::toolchain::{Query, Settings, ToolHome};
use prosecute_protocol::text::digest;
use prosecute_repo::mask::mask;
use prosecute_repo::{Tree, raw_text};

use super::{Workspace, setup};
use crate::{Verifier, VerifierError};

/// The toolchains of this machine. Each is asked only once.
#[derive(Default)]
pub(crate) struct Toolchains {
    /// The lines that were printed for each list of queries.
    answers: Mutex<BTreeMap<Vec<Query>, Vec<PathBuf>>>,
}

impl Toolchains {
    /// Lets scripts use the toolchain of an ecosystem, if this machine has one.
    pub(super) fn mount(
        &self,
        kind: Kind,
        tree: &Tree,
        workspace: &mut Workspace,
        verifier: &Verifier,
    ) -> Result<(), VerifierError> {
        let read = |path: &str| {
            tree.file(path)
                .and_then(|file| raw_text(tree, file).ok()?)
                .unwrap_or_default()
        };
        let Some(toolchain) = kind.toolchain(&self.answer(kind.toolchain_queries(&read))) else {
            return Ok(());
        };
        let Ok(program) = toolchain.program.canonicalize() else {
            return Ok(());
        };
        mount_prefix(&program, workspace, verifier);
        let directory = program.parent().unwrap_or(&program).display().to_string();
        if directory != "/usr/bin" {
            workspace.search_path.insert(0, directory);
        }
        if let Some(home) = kind.tool_home() {
            mount_tool_home(&home, workspace, verifier)?;
        }
        if let Some(packages) = toolchain.packages.filter(|packages| packages.directory.is_dir()) {
            workspace.set_variable(packages.variable, packages.directory.display());
            workspace.mount(packages.directory, verifier);
        }
        Ok(())
    }

    /// Returns the lines of the first query that succeeds.
    fn answer(&self, queries: Vec<Query>) -> Vec<PathBuf> {
        let mut answers = self.answers.lock();
        answers
            .entry(queries)
            .or_insert_with_key(|queries| queries.iter().find_map(ask).unwrap_or_default())
            .clone()
    }
}

/// Returns None if the program is not installed, or fails.
fn ask(query: &Query) -> Option<Vec<PathBuf>> {
    let user_path = env::var_os("PATH").unwrap_or_default();
    let directories = env::split_paths(&user_path).filter(|directory| directory.is_absolute());
    let program = directories
        .map(|directory| directory.join(query.program))
        .find(|program| program.is_file())?;
    let mut command = Command::new(program);
    command
        .args(query.arguments)
        .envs(query.variables.iter().cloned())
        .current_dir("/")
        .stdin(Stdio::null());
    let output = command.output().ok().filter(|output| output.status.success())?;
    Some(
        String::from_utf8_lossy(&output.stdout)
            .lines()
            .map(PathBuf::from)
            .collect(),
    )
}

/// Mounts what was installed together with `PREFIX/bin/program`. A prefix that also contains the user's own files is
/// not mounted, and scripts then get only the program.
pub(super) fn mount_prefix(program: &Path, workspace: &mut Workspace, verifier: &Verifier) {
    let Some(prefix) = program.parent().and_then(Path::parent) else {
        return;
    };
    if env::home_dir().is_some_and(|home| home.starts_with(prefix) || prefix == home.join(".local")) {
        workspace.mount(program.to_owned(), verifier);
        return;
    }
    for part in toolchain_parts()
        .map(|part| prefix.join(part))
        .filter(|part| part.exists())
    {
        workspace.mount(part, verifier);
    }
}

/// The text of a tool's settings, or nothing if it contains a secret.
pub(super) fn safe_text(settings: &Settings) -> &str {
    if mask(&settings.text) == settings.text {
        &settings.text
    } else {
        ""
    }
}

/// Gives a tool a home with the user's downloads and without their credentials. Its path is the same for every
/// workspace, since a tool may rebuild everything when that path changes.
fn mount_tool_home(home: &ToolHome, workspace: &mut Workspace, verifier: &Verifier) -> io::Result<()> {
    let settings = safe_text(&home.settings);
    let key = digest([&*home.directory.to_string_lossy(), settings]);
    let stand_in = verifier.cache.join(format!("{}-{}", home.name, &key[..12]));
    setup::publish(&stand_in, |staged| {
        fs::create_dir(staged)?;
        for name in home.downloads {
            symlink(home.directory.join(name), staged.join(name))?;
        }
        fs::write(staged.join(home.settings.file_name), settings)
    })?;
    workspace.set_variable(home.variable, stand_in.display());
    let downloads = home.downloads.iter().map(|name| home.directory.join(name));
    for path in downloads.chain([stand_in]).filter(|path| path.exists()) {
        workspace.mount(path, verifier);
    }
    Ok(())
}
