//! Drafts a first `prosecute.toml` from the projects in the working tree.

use std::fmt::Write;
use std::path::{Path, PathBuf};

use crate::RepoError;
use crate::change::resolve::TreeListings;
use crate::git::Git;
use crate::git::sides::working_tree;
use crate::policy::{POLICY_FILE, Policy};

/// Returns the path at which the policy file belongs, and its text.
pub fn starter_policy(directory: &Path) -> Result<(PathBuf, String), RepoError> {
    let git = Git::discover(directory)?.ok_or(RepoError::NoRepository(directory.to_owned()))?;
    let path = git.root.as_ref().ok_or(RepoError::NoWorkTree)?.join(POLICY_FILE);
    let head = git.list(&working_tree(&git, &[])?.tree)?;
    let mut projects = TreeListings {
        git: git.into(),
        base: Vec::new(),
        head,
    }
    .projects(&Policy::default(), None, None)?;
    projects.retain(|project| project.suite.is_some());
    let mut text =
        String::from("# Read from the base of each change, so it takes effect once it is merged.\nversion = 1\n");
    let quoted = |text: &str| toml::Value::from(text).to_string();
    for group in projects.chunk_by(|one, next| one.path == next.path) {
        let commands: Vec<_> = group
            .iter()
            .filter_map(|project| Some(project.suite.as_ref()?.command.as_str()))
            .collect();
        let path = if group[0].path.is_empty() { "." } else { &group[0].path };
        let _ = write!(
            text,
            "\n[[project]]\npath = {}\nrails = {}\n",
            quoted(path),
            quoted(&commands.join(" && "))
        );
    }
    if projects.is_empty() {
        text += "\n# No tests were detected. Say how to get the dependencies, and how to run the tests.\n\
                 # [[project]]\n# path = \".\"\n# setup = \"make dependencies\"\n# rails = \"make test\"\n";
    }
    text += "\n[rails]\n# Files that a change may not edit, delete or rename, such as [\"tests\"].\nfrozen = []\n";
    Ok((path, text))
}
