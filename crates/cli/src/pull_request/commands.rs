//! What a pull request's comments say to the next case: people's commands, and the findings that were posted.

use std::collections::HashMap;
use std::path::Path;

use prosecute_client::github::{Comment, ForgeError};
use prosecute_protocol::case::{DECISION_BYTES_MAX, HumanDecision};
use prosecute_protocol::finding::Status;
use prosecute_protocol::ids::{CaseId, FindingId};
use prosecute_protocol::report::{FindingReport, Report, Verdict};
use prosecute_protocol::text::clip;
use prosecute_repo::have_one_tree;

use super::{Forge, Talk, warn};
use crate::error::CliError;
use crate::human_decision::Keeper;
use crate::process::Runner;

const COMMANDERS_MAX: usize = 50;
const USAGE: &str = "write `/prosecute dismiss ID why` or `/prosecute override why` on its first line";
const TOO_EARLY: &str = "an override is for the head that the summary showed when it was written; if this head needs \
                         one, write it again once its summary is there";

/// It outlasts CI's cache.
#[derive(Debug, Default)]
pub(crate) struct Heard {
    findings: Vec<FindingReport>,
    /// With no finding, an override.
    commands: Vec<(Option<FindingId>, HumanDecision)>,
    /// The pull request has a newer head than this job.
    pub(crate) is_outdated: bool,
    /// Why the comments could not be read, where another try may do.
    pub(crate) outage: Option<String>,
    /// Of this head, where there is no case to record it in.
    pub(crate) loose_override: Option<HumanDecision>,
}

impl Heard {
    /// Adds what the report lacks. Returns whether that could change its verdict.
    pub(crate) fn amend(&self, report: &mut Report) -> bool {
        let mut has_news = false;
        for finding in &self.findings {
            if report.findings.iter().all(|known| known.id != finding.id) {
                has_news |= finding.status != Status::Fixed;
                report.findings.push(finding.clone());
            }
        }
        for finding in report.findings.iter_mut().filter(|finding| finding.can_be_dismissed()) {
            if let Some((_, decision)) = self.commands.iter().find(|(id, _)| id.as_ref() == Some(&finding.id)) {
                (finding.status, finding.dismissal, has_news) = (Status::Dismissed, Some(decision.clone()), true);
            }
        }
        has_news
    }
}

fn tell_ignored(login: &str, why: &str) {
    warn(&format!("a command of {login} is ignored"), why);
}

fn command(comment: &Comment, by: &str) -> Option<(Option<FindingId>, HumanDecision)> {
    let mut words = comment.body.lines().next()?.split_whitespace().skip(1);
    let finding = match words.next()? {
        "dismiss" => Some(words.next()?.trim_matches('`').parse().ok()?),
        "override" => None,
        _ => return None,
    };
    let why = Some(clip(&words.collect::<Vec<_>>().join(" "), DECISION_BYTES_MAX)).filter(|why| !why.is_empty())?;
    Some((finding, HumanDecision { by: by.to_owned(), why, at: comment.created_at.clone() }))
}

impl Forge {
    /// Puts the commands of people with write access on the record of the case that the summary shows.
    pub(crate) fn obey(&self, keeper: &Keeper, repository: &Path) -> Heard {
        let talk = Runner::new().and_then(|runner| runner.wait(self.listen()));
        let (talk, mut heard) = match talk {
            Ok(both) => both,
            Err(error) => {
                warn("the pull request's comments were not read", &error);
                let is_outage = matches!(error, CliError::Forge(ForgeError::Unreachable(_)));
                return Heard { outage: is_outage.then(|| error.to_string()), ..Heard::default() };
            }
        };
        let Some((_, shown)) = talk.summaries().next().filter(|_| !heard.commands.is_empty()) else {
            return heard;
        };
        // With CI's cache the case is lost, and the comments speak for it.
        let case = shown.case.parse().ok().filter(|_| !self.is_queued);
        let report = case.and_then(|case| Some((keeper.report(&case).ok()?, case)));
        let recorded = report.map(|(report, case)| record(&case, report, &heard, keeper));
        if let Some(Err(error)) = &recorded {
            warn("commands in comments were not recorded", error);
        }
        let is_same =
            shown.head == self.head || (self.is_queued && have_one_tree(repository, [shown.head, &self.head]));
        if !matches!(recorded, Some(Ok(()))) && is_same {
            heard.loose_override = heard.commands.iter().find(|(id, _)| id.is_none()).map(|(_, word)| word.clone());
        }
        heard
    }

    async fn listen(&self) -> Result<(Talk, Heard), CliError> {
        let talk = self.talk().await?;
        let heard = Heard {
            findings: talk.findings().filter_map(|(_, posted, _)| posted.finding()).chain(talk.held()).collect(),
            commands: self.commands(&talk).await?,
            is_outdated: !self.is_queued && self.pull.head().await? != self.head,
            ..Heard::default()
        };
        Ok((talk, heard))
    }

    async fn commands(&self, talk: &Talk) -> Result<Vec<(Option<FindingId>, HumanDecision)>, CliError> {
        let (mut commands, mut writers, mut too_early) = (Vec::new(), HashMap::new(), None);
        let summary = talk.summaries().next();
        for comment in talk.conversation.iter().chain(&talk.inline) {
            let is_for_us = comment.body.split_whitespace().next() == Some("/prosecute");
            let Some(user) = comment.user.as_ref().filter(|_| is_for_us) else { continue };
            let is_new = summary.is_some_and(|(summary, _)| comment.created_at > summary.updated_at);
            let ignore = |why: &str| (is_new || summary.is_none()).then(|| tell_ignored(&user.login, why));
            let Some(command) = command(comment, &user.login) else {
                ignore(USAGE);
                continue;
            };
            let is_in_force = is_new || summary.is_some_and(|(_, shown)| shown.overridden_at == comment.created_at);
            if command.0.is_none() && !is_in_force {
                // A new push needs no reminder of the overrides of older ones.
                too_early = summary.is_none_or(|(_, shown)| shown.head == self.head).then_some(&user.login);
                continue;
            }
            let is_named = |id: &FindingId| {
                summary.is_some_and(|(it, _)| it.body.split([' ', '`']).any(|word| word == id.as_str()))
            };
            if command.0.as_ref().is_some_and(|id| !is_named(id) && talk.findings().all(|it| it.1.id != id.as_str())) {
                ignore("no finding has that id; copy the whole of it from its comment");
            }
            // A bot may speak for the change under review.
            if user.kind == "User" && !writers.contains_key(&user.login) && writers.len() < COMMANDERS_MAX {
                writers.insert(&user.login, self.pull.may_write(user).await?);
            }
            if writers.get(&user.login) == Some(&true) {
                commands.push(command);
            } else {
                ignore("that is no person with write access");
            }
        }
        if let Some(login) = too_early.filter(|_| commands.iter().all(|(id, _)| id.is_some())) {
            tell_ignored(login, TOO_EARLY);
        }
        Ok(commands)
    }
}

fn record(case: &CaseId, mut report: Report, heard: &Heard, keeper: &Keeper) -> Result<(), CliError> {
    for (finding, decision) in &heard.commands {
        let is_news = match finding {
            Some(id) => report.findings.iter().any(|it| it.id == *id && it.can_be_dismissed()),
            None => report.verdict != Verdict::Pass && report.overridden.is_none(),
        };
        if is_news {
            report = keeper.record(case, finding.clone(), decision.clone())?;
        }
    }
    Ok(())
}
