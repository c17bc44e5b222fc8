//! Builds a tree once, from what an earlier tree with the same dependencies built, so that a run rebuilds only its edits.

use std::fs::File;
use std::path::PathBuf;
use std::time::SystemTime;

use prosecute_protocol::Ending;
use prosecute_protocol::text::digest;
use prosecute_repo::{FileKind, Kind, Project, Tree};

use super::{OWN, Workspace, dependency_hash, in_directory, setup, within};
use crate::files::{copy_entry, is_real_directory, make_room, remove_tree};
use crate::{Verifier, VerifierError};

struct Build<'a> {
    project: &'a Project,
    command: String,
    /// Its output in the tree and its place in the cache, where the tool can be trusted to bring that up to date.
    reusable: Option<(PathBuf, PathBuf)>,
}

fn plan<'a>(verifier: &Verifier, tree: &Tree, project: &'a Project) -> Result<Option<Build<'a>>, VerifierError> {
    let build = project.build.as_deref().unwrap_or("true");
    let (command, output) = match project.kind {
        // Examples are built here and not before each script, so they would go stale.
        Some(Kind::Rust) => (
            format!("{build} && {{ cargo test --no-run; rm -rf target/debug/examples; }}"),
            Some(within(project, "target")),
        ),
        Some(Kind::Go) => (
            format!("{build} && go build -o /dev/null ./... && {{ go test -run '^$' ./...; :; }}"),
            Some(format!("{OWN}/go-build")),
        ),
        _ if project.build.is_some() => (build.to_owned(), None),
        _ => return Ok(None),
    };
    let hash = dependency_hash(tree, project)?;
    let cached = |output: &str| verifier.cache.join(format!("build-{}", &digest([&hash, output])[..24]));
    Ok(Some(Build { project, command, reusable: output.map(|output| (PathBuf::from(&output), cached(&output))) }))
}

pub(super) fn install(
    workspace: &mut Workspace,
    verifier: &Verifier,
    tree: &Tree,
    projects: &[Project],
) -> Result<(), VerifierError> {
    let builds: Vec<_> =
        projects.iter().filter_map(|it| plan(verifier, tree, it).transpose()).collect::<Result<_, _>>()?;
    let stored: Vec<_> =
        builds.iter().filter_map(|build| build.reusable.as_ref()).filter(|(_, cached)| cached.exists()).collect();
    for (output, cached) in &stored {
        copy_entry(cached, &make_room(workspace.root(), output)?)?;
    }
    // Build tools go by time, and another tree may have been built since this one was written.
    let sources = tree.files().iter().filter(|file| matches!(file.kind, FileKind::File | FileKind::Executable));
    for path in sources.filter(|_| !stored.is_empty()).map(|file| workspace.root().join(&file.path)) {
        if path.symlink_metadata().is_ok_and(|metadata| metadata.is_file()) {
            File::open(path)?.set_modified(SystemTime::now())?;
        }
    }
    builds.iter().try_for_each(|build| warm(workspace, verifier, build))
}

fn warm(workspace: &mut Workspace, verifier: &Verifier, build: &Build) -> Result<(), VerifierError> {
    let project = build.project;
    let built = workspace.run_in_place(verifier, &in_directory(&project.path, &build.command), &[], false)?;
    let output = build.reusable.as_ref().filter(|(output, _)| is_real_directory(workspace.root(), output));
    match output.map(|(output, cached)| (workspace.root().join(output), cached)) {
        Some((output, cached)) if built.passed() => setup::publish(cached, |staged| copy_entry(&output, staged))?,
        Some((output, _)) => remove_tree(&output),
        None => {}
    }
    if !built.passed() {
        let hint = if built.ending == Ending::Exit(127) {
            "install its toolchain"
        } else {
            "--setup-network fetches dependencies"
        };
        workspace.doubt.get_or_insert(format!(
            "./{} does not build in the sandbox ({}); {hint}",
            project.path,
            built.gist()
        ));
        // Cargo and Go say so in these words when a download is all that is missing.
        workspace.has_its_dependencies &= !["offline", "GOPROXY=off"].iter().any(|words| built.output.contains(words));
    }
    if let Some(command) = &project.build {
        let (command, log) = (in_directory(&project.path, command), "\"$TMPDIR/.build-log\"");
        // A script must not go on to meet what an earlier build made. If none worked, it may be about just that.
        let otherwise = if built.passed() { format!("{{ cat {log}; exit 1; }}") } else { ":".to_owned() };
        workspace.before += &format!("({command}) >{log} 2>&1 || {otherwise}\n");
    }
    Ok(())
}
