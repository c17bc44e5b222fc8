//! Set-up: the one phase that may be granted the network. What it yields is kept, by the hash of the lock files.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use prosecute_protocol::text::digest;
use prosecute_protocol::versioned;
use prosecute_repo::mask::mask;
use prosecute_repo::{Kind, Project, Tree, file_name, is_lock_file};
use serde::{Deserialize, Serialize};

use super::graft::graft;
use super::loans::{holds_dependencies, is_generated};
use super::{OWN, Workspace, in_directory, toolchains};
use crate::files::{checksum, copy_entry, make_room, remove_tree, walk};
use crate::{Verifier, VerifierError};

/// What a download needs behind a proxy or a mirror. One that holds a password is passed on only if it is named.
const NETWORK_VARIABLES: &str = "HTTPS_PROXY HTTP_PROXY NO_PROXY https_proxy http_proxy no_proxy PIP_INDEX_URL GOPROXY \
                                 npm_config_registry NPM_CONFIG_REGISTRY";
const CERTIFICATE_VARIABLES: &str = "SSL_CERT_FILE SSL_CERT_DIR NODE_EXTRA_CA_CERTS PIP_CERT REQUESTS_CA_BUNDLE \
                                     CURL_CA_BUNDLE CARGO_HTTP_CAINFO GIT_SSL_CAINFO";
const RECORD: &str = "record.json";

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
    #[serde(default)]
    checksum: Option<u32>,
}

pub(super) struct Yield {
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
) -> Result<Option<Yield>, VerifierError> {
    let Some(command) = &project.setup else { return Ok(None) };
    if !project.is_setup_configured && is_lendable && verifier.loans.has_dependencies_of(project) {
        return Ok(None);
    }
    let network = verifier.options.setup_network;
    let place =
        |more: &str| verifier.cache.join(format!("setup-{}", &digest([hash, &project.path, command, more])[..24]));
    let (for_any_tree, for_this_tree) = (place(""), place(tree.id().as_str()));
    for directory in [&for_any_tree, &for_this_tree] {
        if let Some(record) = intact_record(directory)? {
            return Ok(Some(Yield { directory: directory.clone(), record }));
        }
    }
    if !project.is_setup_configured && !network {
        return Ok(None);
    }
    let workspace = run(verifier, tree, project, command)?;
    let mut record = harvest(verifier, &workspace, tree, project)?;
    let directory = if record.is_build { for_this_tree } else { for_any_tree };
    publish(&directory, |staged| {
        fs::create_dir_all(staged.join("tree"))?;
        for path in record.dependencies.iter().chain(&record.other_paths) {
            copy_entry(&workspace.root().join(path), &make_room(&staged.join("tree"), path)?)?;
        }
        record.checksum = Some(checksum(&staged.join("tree"))?);
        fs::write(staged.join(RECORD), versioned::encode_checked(&record))
    })?;
    Ok(Some(Yield { directory, record }))
}

/// A damaged set-up is removed, since every script would fail with it and kill its finding.
fn intact_record(directory: &Path) -> io::Result<Option<Record>> {
    if !directory.exists() {
        return Ok(None);
    }
    let read = || {
        let (bytes, sum) = (fs::read(directory.join(RECORD))?, checksum(&directory.join("tree"))?);
        Ok(versioned::decode_checked::<Record>(&bytes).ok().filter(|it| it.checksum.is_none_or(|known| known == sum)))
    };
    let record =
        read().or_else(|it: io::Error| if it.kind() == io::ErrorKind::NotFound { Ok(None) } else { Err(it) })?;
    if record.is_none() {
        remove_tree(directory);
    }
    Ok(record)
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
    let observed =
        workspace.run_in_place(verifier, &in_directory(&project.path, command), downloads.as_slice(), network)?;
    if observed.passed() {
        return Ok(workspace);
    }
    let remedy = if network { "mend it, or add what it needs" } else { "if it downloads, grant it --setup-network" };
    Err(VerifierError::Environment(format!(
        "the set-up `{command}` of ./{} failed ({}); {remedy}",
        project.path,
        observed.gist()
    )))
}

fn harvest(verifier: &Verifier, workspace: &Workspace, tree: &Tree, project: &Project) -> io::Result<Record> {
    let root = verifier.sandbox.name_in_place(workspace.root());
    let mut record = Record {
        root,
        dependencies: Vec::new(),
        other_paths: Vec::new(),
        is_build: false,
        has_downloads: verifier.options.setup_network,
        checksum: None,
    };
    let directories: HashSet<_> =
        tree.files().iter().flat_map(|file| Path::new(&file.path).ancestors().skip(1)).collect();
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

impl Yield {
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
