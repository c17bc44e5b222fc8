//! Builds a tree once, from what an earlier tree with the same dependencies built, so that a run rebuilds only its edits.

use std::fs::File;
use std::path::PathBuf;
use std::time::SystemTime;

use prosecute_protocol::finding::Ending;
use prosecute_protocol::text::{digest, shell_word};
use prosecute_repo::{FileKind, Kind, Project, StoredChange, Tree};

use super::loans::{holds_dependencies, is_generated};
use super::{OWN, Workspace, dependency_hash, directories_of, in_directory, setup, within};
use crate::files::{copy_entry, is_real_directory, make_room, remove_tree, walk};
use crate::{Lack, Verifier, VerifierError};

const OUTPUTS_MAX: usize = 500;

/// The builds that run again before each script, so that no script meets what is older than the source.
#[derive(Default)]
pub(super) struct Rebuilds {
    /// Each with whether it worked on the unedited tree.
    commands: Vec<(String, bool)>,
    /// What they have added to the tree.
    outputs: Vec<String>,
}

impl Rebuilds {
    /// A spoiled variant may not build. Its script then runs without the outputs, which shows whether it uses them.
    pub(super) fn script(&self, is_spoiled: bool) -> String {
        let log = "\"$TMPDIR/.build-log\"";
        let outputs: Vec<_> = self.outputs.iter().map(|path| shell_word(&format!("./{path}"))).collect();
        let mut script = String::new();
        for (command, has_worked) in &self.commands {
            let otherwise = match (has_worked, is_spoiled) {
                // The script may be about just this failure.
                (false, _) => ":".to_owned(),
                (true, true) => format!("rm -rf {}", outputs.join(" ")),
                (true, false) => format!("{{ cat {log}; exit 1; }}"),
            };
            script += &format!("({command}) >{log} 2>&1 || {otherwise}\n");
        }
        script
    }
}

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
    stored_change: &StoredChange,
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
    builds.iter().try_for_each(|build| warm(workspace, verifier, stored_change, build))?;
    if !workspace.builds.commands.is_empty() {
        workspace.builds.outputs = outputs(workspace, tree)?;
    }
    Ok(())
}

/// What lies in the workspace and is neither in the tree nor lent.
fn outputs(workspace: &Workspace, tree: &Tree) -> std::io::Result<Vec<String>> {
    let directories = directories_of(tree);
    let mut outputs = Vec::new();
    walk(workspace.root(), |path, _| {
        let name = path.to_string_lossy();
        let is_lent = name == OWN || is_generated(&name) || holds_dependencies(&workspace.root().join(path));
        if !directories.contains(path) && tree.file(&name).is_none() && !is_lent && outputs.len() < OUTPUTS_MAX {
            outputs.push(name.into_owned());
        }
        Ok(directories.contains(path))
    })?;
    Ok(outputs)
}

/// Whether a build has failed because the change asks for packages that are not on this machine.
fn lacks_downloads(
    workspace: &Workspace,
    verifier: &Verifier,
    stored_change: &StoredChange,
    project: &Project,
) -> Result<bool, VerifierError> {
    let listing = match project.kind {
        Some(Kind::Rust) => "cargo tree",
        Some(Kind::Go) => "go list -deps ./...",
        _ => return Ok(false),
    };
    if !stored_change.files().iter().any(|file| project.depends_on(&file.path)) {
        return Ok(false);
    }
    let script = in_directory(&project.path, &format!("{listing} >/dev/null"));
    Ok(!workspace.run_in_place(verifier, &script, &[], false)?.passed())
}

fn warm(
    workspace: &mut Workspace,
    verifier: &Verifier,
    stored_change: &StoredChange,
    build: &Build,
) -> Result<(), VerifierError> {
    let project = build.project;
    let built = workspace.run_in_place(verifier, &in_directory(&project.path, &build.command), &[], false)?;
    let output = build.reusable.as_ref().filter(|(output, _)| is_real_directory(workspace.root(), output));
    match output.map(|(output, cached)| (workspace.root().join(output), cached)) {
        Some((output, cached)) if built.passed() => setup::publish(cached, |staged| copy_entry(&output, staged))?,
        Some((output, _)) => remove_tree(&output),
        None => {}
    }
    if !built.passed() {
        let remedy = if built.ending == Ending::Exit(127) {
            "install its toolchain"
        } else {
            "--setup-network fetches dependencies, and `build` in prosecute.toml says how to build"
        };
        let what = format!("./{} does not build in the sandbox ({})", project.path, built.gist());
        workspace.doubt.get_or_insert(Lack::new(what, remedy));
        workspace.has_its_dependencies &= !lacks_downloads(workspace, verifier, stored_change, project)?;
    }
    if let Some(command) = &project.build {
        workspace.builds.commands.push((in_directory(&project.path, command), built.passed()));
    }
    Ok(())
}
