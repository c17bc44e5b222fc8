//! `--post`: the commands in a pull request's comments go in, and the report goes out.
//!
//! Invariant: trouble with the forge is a warning, unless its comments are the only history that there is.

mod commands;
mod post;

use std::env;

use prosecute_client::ci::{CiChange, detect};
use prosecute_client::github::{Comment, ForgeError, PullRequest, Thread};
use prosecute_protocol::report::FindingReport;
use prosecute_report::comment::{Mark, Posted, Shown, held};
use prosecute_report::inert;

pub(crate) use self::commands::Heard;
use crate::error::CliError;
use crate::output;

pub(crate) struct Forge {
    pull: PullRequest,
    head: String,
    /// A merge queue only reads the comments.
    is_queued: bool,
}

/// The comments that are there.
struct Talk {
    own_login: Option<String>,
    conversation: Vec<Comment>,
    inline: Vec<Comment>,
}

impl Talk {
    /// Anybody can write a mark, so it counts only in a comment of ours.
    fn ours<'a>(&'a self, comments: &'a [Comment]) -> impl Iterator<Item = (&'a Comment, Mark<'a>, &'a str)> {
        let is_ours = |comment: &&Comment| {
            comment
                .user
                .as_ref()
                .is_some_and(|it| self.own_login.as_ref().map_or(it.kind == "Bot", |own| *own == it.login))
        };
        comments.iter().filter(is_ours).filter_map(|it| Mark::read(&it.body).map(|(mark, rest)| (it, mark, rest)))
    }

    /// Jobs that overlap may each have made one.
    fn summaries(&self) -> impl Iterator<Item = (&Comment, Shown<'_>)> {
        self.ours(&self.conversation).filter_map(|(comment, mark, _)| match mark {
            Mark::Summary(shown) => Some((comment, shown)),
            Mark::Finding(_) => None,
        })
    }

    /// Those that had no comment of their own when the summary was written.
    fn held(&self) -> impl Iterator<Item = FindingReport> {
        self.ours(&self.conversation).flat_map(|(_, _, rest)| held(rest)).filter_map(|posted| posted.finding())
    }

    /// Each with its text.
    fn findings(&self) -> impl Iterator<Item = (&Comment, Posted<'_>, &str)> {
        self.ours(&self.inline).filter_map(|(comment, mark, text)| match mark {
            Mark::Finding(posted) => Some((comment, posted, text)),
            Mark::Summary(_) => None,
        })
    }
}

fn warn(what: &str, error: impl std::fmt::Display) {
    output::tell(inert(&format!("warning: {what}: {error}")));
}

impl Forge {
    /// None in a job that is about no pull request of GitHub's.
    pub(crate) fn of_job() -> Result<Option<Self>, CliError> {
        let variable = |name: &str| env::var(name).ok();
        let Some(CiChange { name, head, queued, .. }) = detect(variable)? else { return Ok(None) };
        let number = queued.as_ref().unwrap_or(&name).strip_prefix('#').filter(|number| number.parse::<u64>().is_ok());
        let pull = number.map(|number| PullRequest::new(number, variable)).transpose()?;
        Ok(pull.map(|pull| Self { pull, head, is_queued: queued.is_some() }))
    }

    async fn talk(&self) -> Result<Talk, ForgeError> {
        Ok(Talk {
            own_login: self.pull.own_login().await?,
            conversation: self.pull.comments(Thread::Conversation).await?,
            inline: self.pull.comments(Thread::Inline).await?,
        })
    }
}
