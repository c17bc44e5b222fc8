//! `--post`: the commands in a pull request's comments go in, and the report goes out.
//!
//! Invariant: what to post follows from the comments that are there, so a post that failed halfway is just run again.
//! Invariant: trouble with the forge is a warning, and changes no verdict.

use std::collections::HashMap;
use std::env;

use prosecute_backend::embedded::StateDir;
use prosecute_client::ci::{CiChange, detect};
use prosecute_client::github::{Anchor, Comment, ForgeError, PullRequest, Thread};
use prosecute_protocol::text::clip;
use prosecute_protocol::{Event, FindingReport, Report, SANCTION_BYTES_MAX, Sanction, Side, Status, Verdict};
use prosecute_report::comment::{self, Mark};
use prosecute_report::inert;

use crate::args::SigningArgs;
use crate::error::CliError;
use crate::process::Runner;
use crate::{cases, output, sanction, show};

/// GitHub lets 80 be made in a minute. The next run goes on with the rest.
const NEW_COMMENTS_MAX: usize = 50;
const COMMANDERS_MAX: usize = 50;

pub(crate) struct Forge {
    pull: PullRequest,
    head: String,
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

    /// With the case that it shows.
    fn summary(&self) -> Option<(&Comment, &str)> {
        self.ours(&self.conversation).find_map(|(comment, mark, _)| match mark {
            Mark::Summary(case) => Some((comment, case)),
            Mark::Finding { .. } => None,
        })
    }
}

fn warn(what: &str, error: impl std::fmt::Display) {
    output::tell(inert(&format!("warning: {what}: {error}")));
}

/// None unless the comment is a command that would change this report.
fn command(comment: &Comment, summary: &Comment, report: &Report) -> Option<Event> {
    let mut words = comment.body.lines().next()?.split_whitespace();
    let verb = words.next().filter(|word| *word == "/prosecute").and(words.next())?;
    let id = if verb == "dismiss" { words.next()?.trim_matches('`') } else { "" };
    let why = Some(clip(&words.collect::<Vec<_>>().join(" "), SANCTION_BYTES_MAX)).filter(|why| !why.is_empty())?;
    let sanction = Sanction { by: comment.user.as_ref()?.login.clone(), why, at: comment.created_at.clone() };
    // An override is for the head whose summary its author saw.
    let is_overridable =
        comment.created_at > summary.updated_at && report.verdict != Verdict::Pass && report.overridden.is_none();
    match verb {
        "dismiss" => {
            let finding = report.findings.iter().find(|it| it.id.as_str() == id && it.can_be_dismissed())?;
            Some(Event::Dismissed { finding: finding.id.clone(), sanction })
        }
        "override" if is_overridable => Some(Event::Overridden(sanction)),
        _ => None,
    }
}

impl Forge {
    /// None in a job that is about no pull request of GitHub's.
    pub(crate) fn of_job() -> Result<Option<Self>, CliError> {
        let variable = |name: &str| env::var(name).ok();
        let Some(CiChange { name, head, .. }) = detect(variable)? else { return Ok(None) };
        let number = name.strip_prefix('#').filter(|number| number.parse::<u64>().is_ok());
        Ok(number.map(|number| PullRequest::new(number, variable)).transpose()?.map(|pull| Self { pull, head }))
    }

    async fn talk(&self) -> Result<Talk, ForgeError> {
        Ok(Talk {
            own_login: self.pull.own_login().await?,
            conversation: self.pull.comments(Thread::Conversation).await?,
            inline: self.pull.comments(Thread::Inline).await?,
        })
    }

    /// Puts the commands of people with write access on the record of the case that the summary shows.
    pub(crate) fn obey(&self, state: &StateDir, signing: &SigningArgs) {
        let obeying = || {
            let runner = Runner::new()?;
            let talk = runner.wait(self.talk())?;
            let Some((summary, case)) = talk.summary().filter(|(_, case)| *case != "none") else { return Ok(()) };
            let (case, launch) = cases::find(state, Some(case), ".".as_ref())?;
            let (mut report, mut writers) = (show::report_of(state, &case, &launch)?, HashMap::new());
            for comment in talk.conversation.iter().chain(&talk.inline) {
                let Some((word, user)) = command(comment, summary, &report).zip(comment.user.as_ref()) else {
                    continue;
                };
                // A bot may speak for the change under review.
                if user.kind == "User" && !writers.contains_key(&user.login) && writers.len() < COMMANDERS_MAX {
                    writers.insert(&user.login, runner.wait(self.pull.may_write(user))?);
                }
                if writers.get(&user.login) == Some(&true) {
                    report = sanction::record(&word, &case, signing, state)?;
                } else {
                    warn("a command is ignored", format_args!("{} is no person with write access", user.login));
                }
            }
            Ok::<_, CliError>(())
        };
        obeying().unwrap_or_else(|error| warn("commands in comments were not read", error));
    }

    pub(crate) fn post(&self, report: &Report) {
        let posted = Runner::new().and_then(|runner| Ok(runner.wait(self.bring_up_to(report))?));
        posted.unwrap_or_else(|error| warn("the report was not posted in full", error));
    }

    async fn bring_up_to(&self, report: &Report) -> Result<(), ForgeError> {
        if self.pull.head().await? != self.head {
            output::tell("The pull request has a newer head, so nothing is posted.");
            return Ok(());
        }
        let (talk, summary) = (self.talk().await?, comment::summary(report));
        match talk.summary() {
            Some((comment, _)) => self.pull.edit(Thread::Conversation, comment, &summary).await?,
            None => self.pull.say(&summary).await?,
        }
        let mut unsaid: Vec<_> = report.findings.iter().filter(|it| it.status == Status::Verified).collect();
        for (posted, mark, text) in talk.ours(&talk.inline) {
            let Mark::Finding { id, place, is_settled } = mark else { continue };
            // Where the earlier case was lost, its finding has come back under another id.
            let successor =
                || unsaid.iter().copied().find(|it| !is_settled && comment::place(it) == place && it.pass != 0);
            let Some(finding) = report.findings.iter().find(|it| it.id.as_str() == id).or_else(successor) else {
                continue;
            };
            unsaid.retain(|it| it.id != finding.id);
            let body = match finding.status {
                Status::Verified if is_settled || finding.id.as_str() != id => comment::inline(finding, ""),
                Status::Verified | Status::Undecided => continue,
                _ if is_settled => continue,
                _ => comment::settled(finding, text),
            };
            self.pull.edit(Thread::Inline, posted, &body).await?;
        }
        let mut posted = 0;
        for finding in unsaid {
            if posted < NEW_COMMENTS_MAX && self.say_inline(finding).await? {
                posted += 1;
            }
        }
        Ok(())
    }

    /// In the best place that GitHub takes. It takes none outside the diff, and the summary has the finding anyway.
    async fn say_inline(&self, finding: &FindingReport) -> Result<bool, ForgeError> {
        let at_fix = comment::suggestion(finding).map(|(first, last, block)| (Anchor::Added { first, last }, block));
        let at_quote = match finding.side {
            Side::Head => Anchor::Added { first: finding.line, last: finding.last_line },
            Side::Base => Anchor::Removed(finding.line),
        };
        for (anchor, suggestion) in at_fix.into_iter().chain([at_quote, Anchor::File].map(|it| (it, String::new()))) {
            if self.pull.say_at(&self.head, &finding.path, anchor, &comment::inline(finding, &suggestion)).await? {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
