//! What a laptop's working tree has that git ignores and the code needs. It is lent by name, never wholesale.

use std::path::{Path, PathBuf};
use std::{env, fs};

use prosecute_protocol::limits::FILE_BYTES_MAX;
use prosecute_repo::{Kind, Project, Tree, file_name, ignored_paths};

use super::graft::{graft, is_secret, without_secrets};
use super::{Workspace, toolchains};
use crate::files::{copy_entry, make_room};
use crate::sandbox::TREE;
use crate::{Lack, Verifier, VerifierError};

const GENERATED_NAMES: [&str; 5] = ["_version.py", "version.py", "__version__.py", "Cargo.lock", "next-env.d.ts"];
const GENERATED_ENDINGS: [&str; 9] =
    ["_pb2.py", "_pb2.pyi", "_pb2_grpc.py", ".pb.go", "_gen.go", ".gen.go", ".gen.ts", ".generated.ts", ".egg-info"];

#[derive(Default)]
pub(crate) struct Loans {
    working_tree: PathBuf,
    /// Directories of packages, by their path in the working tree.
    dependencies: Vec<String>,
    generated: Vec<String>,
    /// A virtual environment that is active, and lies elsewhere.
    active_environment: Option<PathBuf>,
    /// What the operator named, outside the working tree.
    outside: Vec<PathBuf>,
}

pub(super) fn holds_dependencies(directory: &Path) -> bool {
    directory.is_dir()
        && (directory.ends_with("node_modules")
            || directory.ends_with("vendor")
            || directory.join("pyvenv.cfg").is_file())
}

pub(super) fn is_generated(path: &str) -> bool {
    let name = file_name(path);
    GENERATED_NAMES.contains(&name) || GENERATED_ENDINGS.iter().any(|ending| name.ends_with(ending))
}

impl Loans {
    pub(crate) fn discover(working_tree: Option<&Path>, named: &[PathBuf]) -> Result<Self, VerifierError> {
        let mut loans = Self::default();
        // The repository may have gone since the case was opened, and then has nothing to lend.
        if let Some(root) = working_tree.and_then(|root| root.canonicalize().ok()) {
            for path in ignored_paths(&root).unwrap_or_default() {
                // An environment that ignores itself from within is listed by its files.
                let path = path.trim_end_matches('/').trim_end_matches("/pyvenv.cfg").to_owned();
                if holds_dependencies(&root.join(&path)) {
                    loans.dependencies.push(path);
                } else if is_generated(&path) {
                    loans.generated.push(path);
                }
            }
            loans.dependencies.dedup();
            loans.active_environment = env::var_os("VIRTUAL_ENV").and_then(|path| fs::canonicalize(path).ok());
            loans.active_environment.take_if(|path| path.starts_with(&root) || !holds_dependencies(path));
            loans.working_tree = root;
        }
        for path in named {
            let path = path.canonicalize().map_err(|cause| VerifierError::Loan { path: path.clone(), cause })?;
            match path.strip_prefix(&loans.working_tree).ok().filter(|it| it.is_relative()).and_then(Path::to_str) {
                Some("") => {
                    return Err(VerifierError::Loan { path, cause: std::io::Error::other("it is the working tree") });
                }
                Some(inside) => loans.generated.push(inside.to_owned()),
                None => loans.outside.push(path),
            }
        }
        Ok(loans)
    }

    pub(super) fn has_dependencies_of(&self, project: &Project) -> bool {
        let is_its_kind = |path: &&String| path.ends_with("node_modules") == (project.kind == Some(Kind::Node));
        match project.kind {
            Some(Kind::Python) if self.active_environment.is_some() => true,
            Some(Kind::Python | Kind::Node) => {
                self.dependencies.iter().filter(is_its_kind).any(|path| project.holds(path))
            }
            _ => false,
        }
    }

    /// Why what is installed on this machine may not be what this tree asks for. Cargo and Go check that themselves.
    pub(super) fn doubt(
        &self,
        tree: &Tree,
        project: &Project,
        is_as_head: bool,
    ) -> Result<Option<Lack>, VerifierError> {
        if !matches!(project.kind, Some(Kind::Python | Kind::Node)) {
            return Ok(None);
        }
        let mut is_as_installed = is_as_head;
        if self.has_dependencies_of(project) {
            is_as_installed = true;
            for file in tree.files().iter().filter(|file| project.depends_on(&file.path)) {
                let words =
                    |bytes: Vec<u8>| bytes.into_iter().filter(|byte| !byte.is_ascii_whitespace()).collect::<Vec<_>>();
                let path = self.working_tree.join(&file.path);
                let is_comparable =
                    fs::metadata(&path).is_ok_and(|it| it.is_file() && it.len() <= FILE_BYTES_MAX as u64);
                let installed = is_comparable.then(|| fs::read(path).ok()).flatten();
                is_as_installed &= installed.map(words) == Some(words(tree.read(file)?));
            }
        }
        let what = format!("./{} asks for other dependencies than are installed here", project.path);
        Ok((!is_as_installed).then(|| Lack::new(what, "--setup-network fetches them")))
    }

    pub(super) fn lend_outside(&self, workspace: &mut Workspace, verifier: &Verifier) {
        let is_lent = |directory: &PathBuf| self.outside.iter().any(|lent| directory.starts_with(lent));
        let programs = env::split_paths(&env::var_os("PATH").unwrap_or_default()).filter(is_lent).collect::<Vec<_>>();
        workspace.search_path.splice(..0, programs.iter().map(|directory| directory.display().to_string()));
        self.outside.iter().flat_map(|path| without_secrets(path)).for_each(|path| workspace.lend(path, verifier));
    }

    /// A project that was set up has its own dependencies, and borrows only generated files.
    pub(super) fn install(
        &self,
        workspace: &mut Workspace,
        verifier: &Verifier,
        set_up: &[Project],
    ) -> Result<(), VerifierError> {
        let is_free = |workspace: &Workspace, path: &str| workspace.root().join(path).symlink_metadata().is_err();
        let is_replaced = |path: &str| {
            let is_for = |project: &Project| {
                project.kind == Some(if path.ends_with("node_modules") { Kind::Node } else { Kind::Python })
            };
            set_up.iter().any(|project| project.holds(path) && is_for(project))
        };
        let inside = self.dependencies.iter().map(|path| (self.working_tree.join(path), path.clone()));
        let active = self.active_environment.iter().map(|path| (path.clone(), ".venv".to_owned()));
        for (source, path) in inside.chain(active) {
            if is_free(workspace, &path) && !is_replaced(&path) {
                let old_names = [(source.as_path(), path.as_ref()), (self.working_tree.as_path(), "".as_ref())];
                graft(workspace, verifier, &source.canonicalize()?, path.as_ref(), &old_names)?;
                if let Some(interpreter) = toolchains::interpreter_of(&source) {
                    toolchains::lend_prefix(&interpreter, workspace, verifier);
                    workspace.search_path.insert(0, format!("{TREE}/{path}/bin"));
                }
            }
        }
        for path in &self.generated {
            let source = self.working_tree.join(path);
            if is_free(workspace, path) && !is_secret(&source) && source.exists() {
                copy_entry(&source, &make_room(workspace.root(), path.as_ref())?)?;
            }
        }
        Ok(())
    }
}
