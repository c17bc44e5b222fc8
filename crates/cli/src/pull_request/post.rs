//! Brings a pull request's comments up to a report.
//!
//! Invariant: what to post follows from the comments that are there, so a post that failed halfway is just run again.

use prosecute_client::github::{Anchor, ForgeError, Thread};
use prosecute_protocol::finding::{Side, Status};
use prosecute_protocol::report::{FindingReport, Report, Verdict};
use prosecute_report::comment::{self, Posted};

use super::{Forge, warn};
use crate::output;
use crate::process::Runner;

/// GitHub lets 80 be made in a minute. The next run goes on with the rest.
const NEW_COMMENTS_MAX: usize = 50;

fn is_up_to_date(posted: &Posted, finding: &FindingReport) -> bool {
    let experiment = |it: &FindingReport| it.reproduction.as_ref().map(|it| it.draft.experiment.clone());
    posted.id == finding.id.as_str()
        && posted.status == finding.status
        && (finding.status != Status::Verified
            || posted.finding().is_none_or(|it| experiment(&it) == experiment(finding)))
}

/// An empty change has no case that could try the finding again.
fn taken_back(posted: &Posted, report: &Report) -> Option<FindingReport> {
    let is_empty = report.verdict == Verdict::Pass && report.coverage.files.is_empty();
    let finding = (is_empty && posted.status == Status::Verified).then(|| posted.finding())??;
    Some(FindingReport { status: Status::Killed, detail: Some("the change is empty now".to_owned()), ..finding })
}

impl Forge {
    pub(crate) fn post(&self, report: &Report) {
        if self.is_queued {
            return;
        }
        let posted = Runner::new().and_then(|runner| Ok(runner.wait(self.bring_up_to(report))?));
        posted.unwrap_or_else(|error| warn("the report was not posted in full", error));
    }

    async fn bring_up_to(&self, report: &Report) -> Result<(), ForgeError> {
        if self.pull.head().await? != self.head {
            output::tell("The pull request has a newer head, so nothing is posted.");
            return Ok(());
        }
        let talk = self.talk().await?;
        let is_said = |finding: &FindingReport| talk.findings().any(|(_, it, _)| it.id == finding.id.as_str());
        // What this case did not rule on stays as it was.
        let ruled = || report.findings.iter().filter(|it| it.status != Status::Undecided);
        let unruled = talk.held().filter(|held| ruled().all(|it| it.id != held.id));
        let mut uncommented: Vec<_> = ruled().cloned().chain(unruled).collect();
        uncommented.retain(|it| matches!(it.status, Status::Verified | Status::Dismissed) && !is_said(it));
        let is_in_diff = |finding: &FindingReport| {
            report
                .coverage
                .files
                .iter()
                .any(|it| it.path == finding.path || it.old_path.as_ref() == Some(&finding.path))
        };
        // The others first, since they will never get one.
        uncommented.sort_by_key(is_in_diff);
        let summary = comment::summary(report, &self.head, &uncommented);
        if talk.summaries().next().is_none() {
            self.pull.say(&summary).await?;
        }
        for (comment, _) in talk.summaries() {
            self.pull.edit(Thread::Conversation, comment, &summary).await?;
        }
        let mut unsaid: Vec<_> =
            report.findings.iter().filter(|it| it.status == Status::Verified && !is_said(it)).collect();
        for (comment, posted, text) in talk.findings() {
            // After a fresh start, its finding has come back under another id.
            let successor = || {
                let is_successor =
                    |it: &&FindingReport| posted.status == Status::Verified && comment::place(it) == posted.place;
                unsaid.iter().position(is_successor).map(|index| unsaid.remove(index))
            };
            let gone = taken_back(&posted, report);
            let finding =
                report.findings.iter().find(|it| it.id.as_str() == posted.id).or_else(successor).or(gone.as_ref());
            let body = match finding.filter(|it| it.status != Status::Undecided && !is_up_to_date(&posted, it)) {
                None => continue,
                // With no suggestion, since the comment may no longer stand on the lines of the fix.
                Some(finding) if finding.status == Status::Verified => comment::inline(finding, ""),
                Some(finding) => comment::settled(finding, text),
            };
            self.pull.edit(Thread::Inline, comment, &body).await?;
        }
        let mut posted = 0;
        for finding in unsaid {
            if posted < NEW_COMMENTS_MAX && is_in_diff(finding) && self.say_inline(finding).await? {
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
