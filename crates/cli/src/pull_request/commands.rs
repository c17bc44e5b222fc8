//! What a pull request's comments say to the next case: people's commands, and the findings that were posted.

use std::collections::HashMap;

use prosecute_client::github::Comment;
use prosecute_protocol::text::clip;
use prosecute_protocol::{FindingId, FindingReport, Report, SANCTION_BYTES_MAX, Sanction, Status, Verdict};

use super::{Forge, Talk, warn};
use crate::error::CliError;
use crate::process::Runner;
use crate::sanction::Keeper;

const COMMANDERS_MAX: usize = 50;
const USAGE: &str = "write `/prosecute dismiss ID why` or `/prosecute override why` on its first line";

/// It outlasts CI's cache.
#[derive(Debug, Default)]
pub(crate) struct Heard {
    findings: Vec<FindingReport>,
    /// With no finding, an override.
    commands: Vec<(Option<FindingId>, Sanction)>,
}

impl Heard {
    /// Adds what the report lacks. Returns whether that was a dismissal.
    pub(crate) fn amend(&self, report: &mut Report) -> bool {
        for finding in &self.findings {
            if report.findings.iter().all(|known| known.id != finding.id) {
                report.findings.push(finding.clone());
            }
        }
        let mut has_dismissed = false;
        for finding in report.findings.iter_mut().filter(|finding| finding.can_be_dismissed()) {
            if let Some((_, sanction)) = self.commands.iter().find(|(id, _)| id.as_ref() == Some(&finding.id)) {
                (finding.status, finding.dismissal, has_dismissed) = (Status::Dismissed, Some(sanction.clone()), true);
            }
        }
        has_dismissed
    }
}

fn command(comment: &Comment, by: &str) -> Option<(Option<FindingId>, Sanction)> {
    let mut words = comment.body.lines().next()?.split_whitespace().skip(1);
    let finding = match words.next()? {
        "dismiss" => Some(words.next()?.trim_matches('`').parse().ok()?),
        "override" => None,
        _ => return None,
    };
    let why = Some(clip(&words.collect::<Vec<_>>().join(" "), SANCTION_BYTES_MAX)).filter(|why| !why.is_empty())?;
    Some((finding, Sanction { by: by.to_owned(), why, at: comment.created_at.clone() }))
}

impl Forge {
    /// Puts the commands of people with write access on the record of the case that the summary shows.
    pub(crate) fn obey(&self, keeper: &Keeper) -> Heard {
        let mut heard = Heard::default();
        let mut obeying = || {
            let runner = Runner::new()?;
            let talk = runner.wait(self.talk())?;
            heard.findings = talk.findings().filter_map(|(_, posted, _)| posted.finding()).collect();
            heard.commands = runner.wait(self.commands(&talk))?;
            record(&talk, &heard, keeper)
        };
        obeying().unwrap_or_else(|error| warn("commands in comments were not recorded", error));
        heard
    }

    async fn commands(&self, talk: &Talk) -> Result<Vec<(Option<FindingId>, Sanction)>, CliError> {
        let (mut commands, mut writers) = (Vec::new(), HashMap::new());
        for comment in talk.conversation.iter().chain(&talk.inline) {
            let is_for_us = comment.body.split_whitespace().next() == Some("/prosecute");
            let Some(user) = comment.user.as_ref().filter(|_| is_for_us) else { continue };
            let is_new = talk.summary().is_some_and(|(summary, _)| comment.created_at > summary.updated_at);
            let ignore = |why: &str| is_new.then(|| warn(&format!("a command of {} is ignored", user.login), why));
            // An override is for the head whose summary its author saw.
            let Some(command) = command(comment, &user.login).filter(|(finding, _)| finding.is_some() || is_new) else {
                ignore(USAGE);
                continue;
            };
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
        Ok(commands)
    }
}

fn record(talk: &Talk, heard: &Heard, keeper: &Keeper) -> Result<(), CliError> {
    let Some((_, case)) = talk.summary().filter(|(_, case)| *case != "none" && !heard.commands.is_empty()) else {
        return Ok(());
    };
    let case = case.parse()?;
    let mut report = keeper.report(&case)?;
    for (finding, sanction) in &heard.commands {
        let is_news = match finding {
            Some(id) => report.findings.iter().any(|it| it.id == *id && it.can_be_dismissed()),
            None => report.verdict != Verdict::Pass && report.overridden.is_none(),
        };
        if is_news {
            report = keeper.record(&case, finding.clone(), sanction.clone())?;
        }
    }
    Ok(())
}
