//! A tree made ready to run: its dependencies in place, its build warm, its services known. Made once, and never
//! changed by a run.

mod builds;
mod graft;
mod installed;
mod loans;
mod services;
mod setup;
mod setup_inputs;
mod toolchains;

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use prosecute_protocol::finding::Side;
use prosecute_protocol::text::{digest, shell_word};
use prosecute_repo::{Kind, Project, StoredChange, Tree};

pub(crate) use self::loans::Loans;
pub(crate) use self::toolchains::Toolchains;
use crate::edits::{EditedFile, Variant};
use crate::files::{hand_over, make_room, write_entry};
use crate::sandbox::{Limits, Observed, Setting, TREE};
use crate::scratch::{Temporary, script_user};
use crate::{Lack, Verifier, VerifierError};

/// Our own directory in the tree, for a home and for build caches.
const OWN: &str = ".prosecute";
const PROGRAM_DIRECTORIES: [&str; 5] = ["node_modules/.bin", ".venv/bin", "venv/bin", "env/bin", ".env/bin"];

pub(crate) struct Workspace {
    directory: Temporary,
    readable: Vec<PathBuf>,
    /// Files that name the tree's root, such as an editable install's. Each run gets them with its own root.
    pointers: Vec<EditedFile>,
    environment: Vec<(String, String)>,
    search_path: Vec<String>,
    builds: builds::Rebuilds,
    /// Shell text that starts and stops the services.
    before: String,
    after: String,
    /// Why a failure here may be ours, and not the code's.
    pub(crate) doubt: Option<Lack>,
    pub(crate) has_its_dependencies: bool,
    /// It is lent packages that were installed for other requirements than its own.
    pub(crate) has_foreign_dependencies: bool,
}

pub(crate) fn within(project: &Project, path: &str) -> String {
    if project.path.is_empty() { path.to_owned() } else { format!("{}/{path}", project.path) }
}

pub(crate) fn in_directory(directory: &str, command: &str) -> String {
    format!("cd ./{} && sh -c {}", shell_word(directory), shell_word(command))
}

/// Equal for two trees that get the same dependencies.
fn dependency_hash(tree: &Tree, project: &Project) -> Result<String, VerifierError> {
    let mut parts = Vec::new();
    for file in tree.files().iter().filter(|file| project.depends_on(&file.path)) {
        parts.extend([file.path.clone(), String::from_utf8_lossy(&tree.read(file)?).into_owned()]);
    }
    Ok(digest(parts.iter().map(String::as_str)))
}

/// The directories that hold the tree's files.
fn directories_of(tree: &Tree) -> HashSet<&Path> {
    tree.files().iter().flat_map(|file| Path::new(&file.path).ancestors().skip(1)).collect()
}

impl Workspace {
    pub(crate) fn prepare(
        verifier: &Verifier,
        stored_change: &StoredChange,
        side: Side,
    ) -> Result<Self, VerifierError> {
        let tree_of = |side| stored_change.tree(side).ok_or(VerifierError::NoTree);
        let (tree, head) = (tree_of(side)?, tree_of(Side::Head)?);
        let mut workspace = Self::of_tree(verifier, tree)?;
        let has_files = |project: &&Project| tree.files().iter().any(|file| project.holds(&file.path));
        let mut projects: Vec<_> =
            stored_change.projects().iter().filter(|it| verifier.runs(it)).filter(has_files).cloned().collect();
        let mut set_up = Vec::new();
        for project in &mut projects {
            let hash = dependency_hash(tree, project)?;
            let doubt = verifier.loans.doubt(tree, project, hash == dependency_hash(head, project)?)?;
            // What one toolchain installed is of no use to another.
            let hash = digest([hash.as_str(), &workspace.search_path.join(":")]);
            match setup::obtain(verifier, tree, project, &hash, doubt.is_none())? {
                Some(yielded) => {
                    yielded.install(&mut workspace, verifier, project)?;
                    set_up.push(project.clone());
                }
                None => {
                    workspace.has_foreign_dependencies |= doubt.is_some()
                        && verifier.loans.has_dependencies_of(project)
                        && installed::changes_requirements(stored_change, project)?;
                    workspace.doubt = workspace.doubt.take().or(doubt);
                }
            }
        }
        verifier.loans.install(&mut workspace, verifier, &set_up)?;
        workspace.has_its_dependencies = workspace.doubt.is_none();
        for project in projects.iter().filter(|project| matches!(project.kind, Some(Kind::Python | Kind::Node))) {
            if let Some(wrong) = installed::wrong_version(&workspace, stored_change, side, project)? {
                return Err(Lack::new(format!("on {side}, {wrong}"), "--setup-network installs each side's own").into());
            }
            installed::link_local_packages(&workspace, project)?;
        }
        installed::package_roots(stored_change, tree).iter().for_each(|root| workspace.import_from(root));
        let owners = projects.iter().filter(|project| workspace.put_in_reach(project)).count();
        if owners > 1 {
            // Relative, so that a command gets the programs of the project that it runs in.
            workspace.search_path.insert(0, PROGRAM_DIRECTORIES.join(":"));
        }
        builds::install(&mut workspace, verifier, stored_change, tree, &projects)?;
        services::install(&mut workspace, verifier, &projects)?;
        hand_over(workspace.root(), script_user())?;
        Ok(workspace)
    }

    /// The files and the toolchains, and no more.
    fn of_tree(verifier: &Verifier, tree: &Tree) -> Result<Self, VerifierError> {
        let fixed =
            [("PYTHONDONTWRITEBYTECODE", "1"), ("npm_config_update_notifier", "false"), ("GOTOOLCHAIN", "local")];
        let offline = [("CARGO_NET_OFFLINE", "true"), ("GOPROXY", "off"), ("npm_config_offline", "true")];
        let mut workspace = Self {
            directory: verifier.scratch.temporary()?,
            readable: Vec::new(),
            pointers: Vec::new(),
            environment: Vec::new(),
            search_path: vec!["/usr/local/bin:/usr/bin:/bin".to_owned()],
            builds: builds::Rebuilds::default(),
            before: String::new(),
            after: String::new(),
            doubt: None,
            has_its_dependencies: true,
            has_foreign_dependencies: false,
        };
        for file in tree.files() {
            write_entry(workspace.root(), &file.path, file.kind, &tree.read(file)?)?;
        }
        fs::create_dir(make_room(workspace.root(), &Path::new(OWN).join("home"))?)?;
        fixed.into_iter().chain(offline).for_each(|(name, value)| workspace.set(name, value));
        workspace.set("HOME", format!("{TREE}/{OWN}/home"));
        workspace.set("GOCACHE", format!("{TREE}/{OWN}/go-build"));
        for kind in
            Kind::ALL.into_iter().filter(|&kind| tree.files().iter().any(|it| Kind::of_source(&it.path) == Some(kind)))
        {
            verifier.toolchains.lend(kind, tree, &mut workspace, verifier)?;
        }
        verifier.loans.lend_outside(&mut workspace, verifier);
        Ok(workspace)
    }

    fn root(&self) -> &Path {
        self.directory.path()
    }

    fn set(&mut self, name: &str, value: impl ToString) {
        self.environment.retain(|(known, _)| known != name);
        self.environment.push((name.to_owned(), value.to_string()));
    }

    /// Lets scripts read a path of this machine.
    fn lend(&mut self, path: PathBuf, verifier: &Verifier) {
        if !verifier.sandbox.can_reach(&path) {
            let what = format!("the sandbox lacks {}, which root cannot open to its scripts here", path.display());
            self.doubt.get_or_insert(Lack::new(what, "run as an ordinary user"));
        } else if !self.readable.iter().any(|lent| path.starts_with(lent)) && !path.starts_with("/usr") {
            self.readable.push(path);
        }
    }

    /// The tree's own code comes before any installed copy of it. Returns whether the project has programs of its own.
    fn put_in_reach(&mut self, project: &Project) -> bool {
        let known = self.search_path.len();
        for directory in PROGRAM_DIRECTORIES.map(|it| within(project, it)) {
            let is_environment =
                directory.ends_with(".bin") || self.root().join(&directory).with_file_name("pyvenv.cfg").exists();
            if is_environment && self.root().join(&directory).is_dir() {
                self.search_path.insert(0, format!("{TREE}/{directory}"));
            }
        }
        for directory in ["", "src"].map(|it| within(project, it)).iter().filter(|_| project.kind == Some(Kind::Python))
        {
            if self.root().join(directory).is_dir() && !self.root().join(directory).join("__init__.py").exists() {
                self.import_from(directory);
            }
        }
        self.search_path.len() > known
    }

    fn import_from(&mut self, directory: &str) {
        let known =
            self.environment.iter().filter(|(name, _)| name == "PYTHONPATH").map(|(_, value)| format!(":{value}"));
        self.set(
            "PYTHONPATH",
            format!("{TREE}/{directory}").trim_end_matches('/').to_owned() + &known.collect::<String>(),
        );
    }

    fn variables(&self) -> Vec<(String, String)> {
        self.environment.iter().cloned().chain([("PATH".to_owned(), self.search_path.join(":"))]).collect()
    }

    fn run_in_place(
        &self,
        verifier: &Verifier,
        script: &str,
        writable: &[PathBuf],
        network: bool,
    ) -> Result<Observed, VerifierError> {
        let (files, environment): (Vec<_>, _) = (self.pointers.iter().collect(), self.variables());
        let usual = Setting::new(self.root(), script, verifier.options.limits_for_projects());
        let setting = Setting {
            in_place: true,
            files: &files,
            readable: &self.readable,
            writable,
            environment: &environment,
            network,
            ..usual
        };
        verifier.sandbox.run(&verifier.scratch, &setting)
    }

    pub(crate) fn run(
        &self,
        verifier: &Verifier,
        variant: &Variant,
        script: &str,
        limits: Limits,
    ) -> Result<Observed, VerifierError> {
        let (files, environment): (Vec<_>, _) =
            (self.pointers.iter().chain(&variant.files).collect(), self.variables());
        let before = self.builds.script(variant.is_spoiled) + &self.before;
        let setting = Setting {
            files: &files,
            readable: &self.readable,
            environment: &environment,
            before: &before,
            after: &self.after,
            ..Setting::new(self.root(), script, limits)
        };
        services::check(verifier.sandbox.run(&verifier.scratch, &setting)?)
    }
}
