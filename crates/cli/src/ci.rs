//! In a job of CI, the change that no flag names is the one that started the job.

use prosecute_client::ci::{CiChange, detect, is_job};
use prosecute_repo::{Change, has_commit, work_tree_root};

use crate::args::InputArgs;
use crate::error::CliError;
use crate::output;

const FORK: &str = "note: this change comes from a fork, whose jobs usually get no secrets, and so no key or token. A \
                    maintainer can push it to a branch of this repository, once they have read its changes to the CI";

impl InputArgs {
    /// A job that no change has started, or that fetched no base, would compare its checkout with itself. Stray files
    /// would then be all that is reviewed.
    pub(crate) fn check_against_job(&self, change: &Change) -> Result<(), CliError> {
        let has_named_base = self.base.is_some() || self.diff.is_some();
        let has_no_change = change.has_no_commits() || change.files().is_empty();
        if !has_named_base && has_no_change && is_job(|name| std::env::var(name).ok()) {
            return Err(CliError::NoChangeInJob);
        }
        Ok(())
    }

    /// In a merge queue, the pull request that is being merged.
    pub(crate) fn queued(&self) -> Option<&str> {
        self.ci.as_ref()?.queued.as_deref()
    }

    pub(crate) fn take_from_ci(&mut self) -> Result<(), CliError> {
        if self.base.is_some() || self.head.is_some() || self.diff.is_some() {
            return Ok(());
        }
        let real = |path: std::path::PathBuf| path.canonicalize().ok();
        // A job may check out other repositories beside its own.
        let is_about_repo = |job: &CiChange| {
            let (root, workspace) = (work_tree_root(&self.repo).and_then(real), real(job.workspace.clone()));
            root.is_some() && (root == workspace || has_commit(&self.repo, &job.head))
        };
        let Some(job) = detect(|name| std::env::var(name).ok())?.filter(is_about_repo) else { return Ok(()) };
        if job.is_from_fork {
            output::tell(FORK);
        }
        if let Some(missing) = [&job.head, &job.base].into_iter().find(|name| !has_commit(&self.repo, name)) {
            return Err(CliError::NotFetched(missing.trim_start_matches("origin/").to_owned()));
        }
        (self.base, self.head, self.ci) = (Some(job.base.clone()), Some(job.head.clone()), Some(job));
        Ok(())
    }
}
