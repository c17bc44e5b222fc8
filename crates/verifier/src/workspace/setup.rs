//! Set-up: the one phase that may be granted the network. What it yields is kept, by all that it read.

use std::cmp::Reverse;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use prosecute_protocol::text::digest;
use prosecute_protocol::versioned;
use prosecute_repo::mask::mask;
use prosecute_repo::{Kind, Project, Tree, file_name, is_lock_file};
use serde::{Deserialize, Serialize};

use super::graft::graft;
use super::loans::{holds_dependencies, is_generated};
use super::setup_inputs::{self, Inputs};
use super::{OWN, Workspace, directories_of, in_directory, toolchains};
use crate::files::{checksum, copy_entry, make_room, remove_tree, walk};
use crate::{Lack, Verifier, VerifierError};

/// What a download needs behind a proxy or a mirror. One that holds a password is passed on only if it is named.
const NETWORK_VARIABLES: &str = "HTTPS_PROXY HTTP_PROXY NO_PROXY https_proxy http_proxy no_proxy PIP_INDEX_URL GOPROXY \
                                 npm_config_registry NPM_CONFIG_REGISTRY";
const CERTIFICATE_VARIABLES: &str = "SSL_CERT_FILE SSL_CERT_DIR NODE_EXTRA_CA_CERTS PIP_CERT REQUESTS_CA_BUNDLE \
                                     CURL_CA_BUNDLE CARGO_HTTP_CAINFO GIT_SSL_CAINFO";
const RECORD: &str = "record.json";
/// Of the stored set-ups with the same command and lock files, so many are compared with a tree.
const CANDIDATES_MAX: usize = 64;

/// What a set-up added to its tree.
#[derive(Serialize, Deserialize)]
struct Record {
    /// The tree's root, as the set-up saw it.
    root: PathBuf,
    dependencies: Vec<PathBuf>,
    other_paths: Vec<PathBuf>,
    /// It made more than dependencies, so what it made may depend on the source.
    is_build: bool,
    /// It had the network, so cargo or Go is to use its downloads and not the user's.
    has_downloads: bool,
    /// Of the stored tree.
    checksum: u32,
    inputs: Inputs,
}

pub(super) struct SetupOutput {
    directory: PathBuf,
    record: Record,
}

/// Makes a directory of the cache appear whole. If another process is quicker, its copy stands.
pub(super) fn publish(directory: &Path, fill: impl FnOnce(&Path) -> io::Result<()>) -> io::Result<()> {
    if directory.exists() {
        return Ok(());
    }
    let staging = tempfile::tempdir_in(directory.parent().unwrap_or(directory))?;
    let staged = staging.path().join("new");
    let outcome = fill(&staged).and_then(|()| fs::rename(&staged, directory));
    remove_tree(staging.path());
    if directory.exists() { Ok(()) } else { outcome }
}

/// Cargo and Go file their downloads by version, so all set-ups of a repository share one place for them.
fn use_downloads(workspace: &mut Workspace, verifier: &Verifier, project: &Project) -> io::Result<Option<PathBuf>> {
    let (variable, name) = match project.kind {
        Some(Kind::Rust) => ("CARGO_HOME", "downloads-cargo"),
        Some(Kind::Go) => ("GOMODCACHE", "downloads-go"),
        _ => return Ok(None),
    };
    let directory = verifier.cache.join(name);
    publish(&directory, |staged| {
        fs::create_dir(staged)?;
        if project.kind == Some(Kind::Rust) {
            fs::write(staged.join("config.toml"), toolchains::cargo_sources())
        } else {
            Ok(())
        }
    })?;
    workspace.set(variable, directory.display());
    // Or no one could delete the cache.
    workspace.set("GOFLAGS", "-modcacherw");
    Ok(Some(directory))
}

/// None if the project is to make do with what can be lent.
pub(super) fn obtain(
    verifier: &Verifier,
    tree: &Tree,
    project: &Project,
    hash: &str,
    is_lendable: bool,
) -> Result<Option<SetupOutput>, VerifierError> {
    let Some(command) = &project.setup else { return Ok(None) };
    if !project.is_setup_configured && is_lendable && verifier.loans.has_dependencies_of(project) {
        return Ok(None);
    }
    let network = verifier.options.setup_network;
    let prefix = format!("setup-{}-", &digest([hash, &project.path, command])[..24]);
    if let Some(stored) = find_stored(verifier, tree, &prefix)? {
        return Ok(Some(stored));
    }
    if !project.is_setup_configured && !network {
        return Ok(None);
    }
    let workspace = run(verifier, tree, project, command)?;
    let mut record = harvest(verifier, &workspace, tree, project)?;
    let variant = digest([&*String::from_utf8_lossy(&versioned::encode(&(&record.inputs, network)))]);
    let directory = verifier.cache.join(format!("{prefix}{}", &variant[..16]));
    publish(&directory, |staged| {
        fs::create_dir_all(staged.join("tree"))?;
        for path in record.dependencies.iter().chain(&record.other_paths) {
            copy_entry(&workspace.root().join(path), &make_room(&staged.join("tree"), path)?)?;
        }
        record.checksum = checksum(&staged.join("tree"))?;
        fs::write(staged.join(RECORD), versioned::encode_checked(&record))
    })?;
    Ok(Some(SetupOutput { directory, record }))
}

/// The newest set-up whose directory's name has this prefix, and that read nothing which is different now.
fn find_stored(verifier: &Verifier, tree: &Tree, prefix: &str) -> Result<Option<SetupOutput>, VerifierError> {
    let entries = fs::read_dir(&verifier.cache)?.flatten();
    let mut candidates: Vec<_> = entries.filter(|it| it.file_name().to_string_lossy().starts_with(prefix)).collect();
    candidates.sort_by_cached_key(|entry| Reverse(entry.metadata().and_then(|it| it.modified()).ok()));
    for directory in candidates.iter().take(CANDIDATES_MAX).map(fs::DirEntry::path) {
        let bytes = unless_missing(fs::read(directory.join(RECORD)))?.unwrap_or_default();
        if let Ok(record) = versioned::decode_checked::<Record>(&bytes) {
            // A set-up that had no network may have gone on without something that it could now fetch.
            let had_as_much = record.has_downloads || !verifier.options.setup_network;
            if !had_as_much || !record.inputs.are_same_in(tree, &verifier.options.setup_variables)? {
                continue;
            }
            if unless_missing(checksum(&directory.join("tree")))? == Some(record.checksum) {
                return Ok(Some(SetupOutput { directory, record }));
            }
        }
        // It is damaged, and would keep a whole one from taking its place.
        remove_tree(&directory);
    }
    Ok(None)
}

fn unless_missing<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(Some),
    }
}

fn run(verifier: &Verifier, tree: &Tree, project: &Project, command: &str) -> Result<Workspace, VerifierError> {
    let network = verifier.options.setup_network;
    let mut workspace = Workspace::of_tree(verifier, tree)?;
    let mut downloads = None;
    if network {
        downloads = use_downloads(&mut workspace, verifier, project)?;
        workspace
            .environment
            .retain(|(name, _)| !["CARGO_NET_OFFLINE", "GOPROXY", "npm_config_offline"].contains(&name.as_str()));
        for (name, value) in NETWORK_VARIABLES.split_whitespace().filter_map(|name| Some((name, env::var(name).ok()?)))
        {
            (mask(&value) == value && !value.contains('@')).then(|| workspace.set(name, &value));
        }
        for (name, path) in CERTIFICATE_VARIABLES
            .split_whitespace()
            .filter_map(|it| Some((it, fs::canonicalize(env::var_os(it)?).ok()?)))
        {
            workspace.set(name, path.display());
            workspace.lend(path, verifier);
        }
    }
    for name in &verifier.options.setup_variables {
        env::var(name).into_iter().for_each(|value| workspace.set(name, value));
    }
    setup_inputs::watch(workspace.root(), tree)?;
    let observed =
        workspace.run_in_place(verifier, &in_directory(&project.path, command), downloads.as_slice(), network)?;
    if observed.passed() {
        return Ok(workspace);
    }
    let remedy = if network { "mend it, or add what it needs" } else { "if it downloads, grant it --setup-network" };
    Err(Lack::new(format!("the set-up `{command}` of ./{} failed ({})", project.path, observed.gist()), remedy).into())
}

fn harvest(
    verifier: &Verifier,
    workspace: &Workspace,
    tree: &Tree,
    project: &Project,
) -> Result<Record, VerifierError> {
    let root = verifier.sandbox.name_in_place(workspace.root());
    let mut record = Record {
        root,
        dependencies: Vec::new(),
        other_paths: Vec::new(),
        is_build: false,
        has_downloads: verifier.options.setup_network,
        checksum: 0,
        inputs: Inputs::of(workspace.root(), tree, project, &verifier.options.setup_variables)?,
    };
    let directories = directories_of(tree);
    walk(workspace.root(), |path, metadata| {
        let name = path.to_string_lossy();
        if directories.contains(path) || path == Path::new(OWN) {
            return Ok(true);
        }
        let is_home = path == Path::new(OWN).join("home");
        if metadata.is_dir() && (is_home || holds_dependencies(&workspace.root().join(path))) {
            // Downloads that have been unpacked are of no more use.
            [".cache", ".npm"]
                .iter()
                .filter(|_| is_home)
                .for_each(|cache| remove_tree(&workspace.root().join(path).join(cache)));
            record.dependencies.push(path.to_owned());
        } else if tree.file(&name).is_none() && !path.starts_with(OWN) && !path.ends_with("__pycache__") {
            let is_harmless = is_generated(&name) || is_lock_file(file_name(&name));
            record.is_build |= !is_harmless && project.is_setup_configured;
            // A package's own install step may build it, and nothing would build it again.
            record.other_paths.extend((is_harmless || project.is_setup_configured).then(|| path.to_owned()));
        }
        Ok(false)
    })?;
    Ok(record)
}

impl SetupOutput {
    pub(super) fn install(
        &self,
        workspace: &mut Workspace,
        verifier: &Verifier,
        project: &mut Project,
    ) -> Result<(), VerifierError> {
        let (record, stored) = (&self.record, self.directory.join("tree"));
        for path in &record.dependencies {
            let is_empty = fs::read_dir(stored.join(path))?.next().is_none();
            if !is_empty {
                graft(workspace, verifier, &stored.join(path), path, &[(&record.root, "".as_ref())])?;
            }
        }
        for path in &record.other_paths {
            copy_entry(&stored.join(path), &make_room(workspace.root(), path)?)?;
        }
        if record.has_downloads
            && let Some(downloads) = use_downloads(workspace, verifier, project)?
        {
            workspace.lend(downloads, verifier);
        }
        if record.is_build && project.build.is_none() {
            // What it built would hide a fix, unless it is built again before each script.
            project.build = project.setup.clone();
        }
        Ok(())
    }
}
