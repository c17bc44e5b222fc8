//! Builds a tree once, so that a run rebuilds only its edits. The build starts from the output of an earlier tree with
//! the same dependencies.

use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::time::SystemTime;

use prosecute_ecosystem::names::{is_dependency_directory, is_generated};
use prosecute_ecosystem::paths::join;
use prosecute_ecosystem::toolchain::BuildOutput;
use prosecute_protocol::finding::Ending;
use prosecute_protocol::text::{digest, shell_word};
use prosecute_repo::{FileKind, Project, StoredChange, Tree};

use super::{Access, STATE_DIRECTORY, Workspace, dependency_hash, directories_of, in_directory, setup};
use crate::edits::Variant;
use crate::files::{copy_entry, is_real_directory, make_room, remove_tree, walk};
use crate::{EnvironmentProblem, Verifier, VerifierError};

const OUTPUTS_MAX: usize = 500;

/// The builds that run again before each script, so that no script meets an output that is older than the source.
#[derive(Default)]
pub(super) struct Rebuilds {
    commands: Vec<Rebuild>,
    /// The paths that the builds have added to the tree.
    outputs: Vec<String>,
}

struct Rebuild {
    script: String,
    works_on_unedited_tree: bool,
}

impl Rebuilds {
    /// Returns the shell text that builds a variant before its script.
    pub(super) fn script(&self, variant: &Variant) -> String {
        let log = "\"$TMPDIR/.build-log\"";
        let outputs: Vec<_> = self
            .outputs
            .iter()
            .map(|path| shell_word(&format!("./{path}")))
            .collect();
        let mut script = String::new();
        for rebuild in &self.commands {
            let on_failure = if !rebuild.works_on_unedited_tree {
                // The build fails without edits too. That failure may be the claimed defect, so the script still runs.
                ":".to_owned()
            } else if variant.is_broken_on_purpose {
                // If the spoiled files do not build, the old outputs are deleted and the script still runs. Its result
                // then shows whether it uses those outputs.
                format!("rm -rf {}", outputs.join(" "))
            } else {
                format!("{{ cat {log}; exit 1; }}")
            };
            script += &format!("({}) >{log} 2>&1 || {on_failure}\n", rebuild.script);
        }
        script
    }
}

/// The first build of a project in a workspace.
struct Build<'a> {
    project: &'a Project,
    command: String,
    /// Where the build's output is cached. This is None unless the tool can be trusted to update an older output.
    output: Option<CachedOutput>,
}

struct CachedOutput {
    in_tree: PathBuf,
    in_cache: PathBuf,
}

/// Returns None for a project that needs no build.
fn plan<'a>(verifier: &Verifier, tree: &Tree, project: &'a Project) -> Result<Option<Build<'a>>, VerifierError> {
    let warm_build = project
        .kind
        .and_then(|kind| kind.warm_build(project.build.as_deref().unwrap_or("true")));
    let Some(warm_build) = warm_build else {
        return Ok(project.build.clone().map(|command| Build {
            project,
            command,
            output: None,
        }));
    };
    let in_tree = match warm_build.output {
        BuildOutput::InProject(directory) => join(&project.path, directory),
        BuildOutput::InState(directory) => join(STATE_DIRECTORY, directory),
    };
    let key = digest([dependency_hash(tree, project)?.as_str(), &in_tree]);
    let in_cache = verifier.cache.join(format!("build-{}", &key[..24]));
    let output = CachedOutput {
        in_tree: in_tree.into(),
        in_cache,
    };
    Ok(Some(Build {
        project,
        command: warm_build.command,
        output: Some(output),
    }))
}

pub(super) fn install(
    workspace: &mut Workspace,
    verifier: &Verifier,
    stored_change: &StoredChange,
    tree: &Tree,
    projects: &[Project],
) -> Result<(), VerifierError> {
    let mut builds = Vec::new();
    for project in projects {
        builds.extend(plan(verifier, tree, project)?);
    }
    let outputs = builds.iter().filter_map(|build| build.output.as_ref());
    let cached: Vec<_> = outputs.filter(|output| output.in_cache.exists()).collect();
    for output in &cached {
        copy_entry(&output.in_cache, &make_room(workspace.root(), &output.in_tree)?)?;
    }
    if !cached.is_empty() {
        // Build tools compare modification times, and the cached output of another tree may be newer than this tree's
        // files. The sources are touched so that such an output is rebuilt.
        touch_sources(workspace, tree)?;
    }
    for build in &builds {
        run(workspace, verifier, stored_change, build)?;
    }
    if !workspace.builds.commands.is_empty() {
        workspace.builds.outputs = added_paths(workspace, tree)?;
    }
    Ok(())
}

fn touch_sources(workspace: &Workspace, tree: &Tree) -> io::Result<()> {
    for file in tree
        .files()
        .iter()
        .filter(|file| matches!(file.kind, FileKind::File | FileKind::Executable))
    {
        let path = workspace.root().join(&file.path);
        if path.symlink_metadata().is_ok_and(|metadata| metadata.is_file()) {
            File::open(path)?.set_modified(SystemTime::now())?;
        }
    }
    Ok(())
}

/// Lists what lies in the workspace, and is neither part of the tree nor put there as a dependency.
fn added_paths(workspace: &Workspace, tree: &Tree) -> io::Result<Vec<String>> {
    let directories = directories_of(tree);
    let mut added = Vec::new();
    walk(workspace.root(), |path, _| {
        let name = path.to_string_lossy();
        let is_provided =
            name == STATE_DIRECTORY || is_generated(&name) || is_dependency_directory(&workspace.root().join(path));
        if !directories.contains(path) && tree.file(&name).is_none() && !is_provided && added.len() < OUTPUTS_MAX {
            added.push(name.into_owned());
        }
        Ok(directories.contains(path))
    })?;
    Ok(added)
}

/// Whether a build has failed because the change asks for packages that are not on this machine.
fn lacks_downloads(
    workspace: &Workspace,
    verifier: &Verifier,
    stored_change: &StoredChange,
    project: &Project,
) -> Result<bool, VerifierError> {
    let Some(check) = project.kind.and_then(|kind| kind.dependency_check()) else {
        return Ok(false);
    };
    if !stored_change.files().iter().any(|file| project.depends_on(&file.path)) {
        return Ok(false);
    }
    let script = in_directory(&project.path, &format!("{check} >/dev/null"));
    Ok(!workspace.run_in_place(verifier, &script, &Access::default())?.passed())
}

/// Runs a first build, and caches its output. A failure is no error, but becomes the workspace's environment problem.
fn run(
    workspace: &mut Workspace,
    verifier: &Verifier,
    stored_change: &StoredChange,
    build: &Build,
) -> Result<(), VerifierError> {
    let project = build.project;
    let built = workspace.run_in_place(
        verifier,
        &in_directory(&project.path, &build.command),
        &Access::default(),
    )?;
    if let Some(output) = &build.output
        && is_real_directory(workspace.root(), &output.in_tree)
    {
        let directory = workspace.root().join(&output.in_tree);
        if built.passed() {
            setup::publish(&output.in_cache, |staged| copy_entry(&directory, staged))?;
        } else {
            remove_tree(&directory);
        }
    }
    if !built.passed() {
        let remedy = if built.ending == Ending::Exit(127) {
            "install its toolchain"
        } else {
            "--setup-network fetches dependencies, and `build` in prosecute.toml says how to build"
        };
        let what = format!("./{} does not build in the sandbox ({})", project.path, built.summary());
        workspace
            .environment_problem
            .get_or_insert(EnvironmentProblem::new(what, remedy));
        workspace.has_its_dependencies &= !lacks_downloads(workspace, verifier, stored_change, project)?;
    }
    if let Some(command) = &project.build {
        let script = in_directory(&project.path, command);
        workspace.builds.commands.push(Rebuild {
            script,
            works_on_unedited_tree: built.passed(),
        });
    }
    Ok(())
}
