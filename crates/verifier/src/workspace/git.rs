//! Lets builds and tests ask git about the tree, as in `git ls-files` or `git rev-parse HEAD`.
//!
//! The user's own repository is never lent, since it has the other side's code and may have credentials.

use std::io;

use prosecute_repo::FileKind;

use super::{STATE_DIRECTORY, Workspace};
use crate::files::{remove_tree, write_entry};
use crate::machine::find_program;
use crate::sandbox::TREE;

/// Puts a wrapper on `PATH` that makes a repository when a run first needs one.
pub(super) fn install(workspace: &mut Workspace) -> io::Result<()> {
    if find_program("git").is_none() {
        return Ok(());
    }
    let wrapper = include_bytes!("git.sh");
    write_entry(
        workspace.root(),
        &format!("{STATE_DIRECTORY}/git/git"),
        FileKind::Executable,
        wrapper,
    )?;
    workspace.search_path.insert(0, format!("{TREE}/{STATE_DIRECTORY}/git"));
    Ok(())
}

/// Removes the repository that the wrapper has made during a build. A script could otherwise ask git which files its
/// run has edited.
pub(super) fn forget_repository(workspace: &Workspace) {
    remove_tree(&workspace.root().join(".git"));
}
