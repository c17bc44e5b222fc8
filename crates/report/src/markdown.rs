//! The report in Markdown, for a step summary or a comment.

use prosecute_protocol::case::CriterionReport;
use prosecute_protocol::finding::{Side, SideRuns, Status};
use prosecute_protocol::limits::KIB;
use prosecute_protocol::report::{FindingReport, Report, Verdict};
use prosecute_protocol::text::{clip, clip_middle, count};

use crate::finding::{describe_evidence, fate, names_of_sides, other_claims};
use crate::style::{inert, one_line};
use crate::summary::{facts, reason};
use crate::{criteria, rails};

/// A comment on GitHub takes 65,536 characters.
const BYTES_MAX: usize = 60 * KIB;
const BLOCK_BYTES_MAX: usize = 3 * KIB;
const FACT_BYTES_MAX: usize = KIB;
const FACTS_MAX: usize = 24;
/// No forge reads a mention, a reference, an emoji or an address across it.
const JOINER: char = '\u{2060}';

/// One line, in which nothing is markup.
pub(crate) fn escaped(text: &str) -> String {
    let mut safe = String::new();
    for (index, character) in one_line(text).replace("www.", "www\u{2060}.").chars().enumerate() {
        if r"\`*_[]<>&|~$#!".contains(character) || (index == 0 && "+-=".contains(character)) {
            safe.push('\\');
        }
        safe.push(character);
        safe.extend("@#:!".contains(character).then_some(JOINER));
    }
    safe
}

fn block(language: &str, text: &str) -> String {
    fenced(language, inert(&clip_middle(text, BLOCK_BYTES_MAX)).trim_end())
}

/// In a fence that is longer than any within it.
pub(crate) fn fenced(language: &str, text: &str) -> String {
    let longest = text.split(|it| it != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest.max(2) + 1);
    format!("{fence}{language}\n{text}{}{fence}\n\n", if text.is_empty() { "" } else { "\n" })
}

/// `title` is ours, and holds no text of others.
pub(crate) fn folded(title: &str, body: &str) -> String {
    format!("<details><summary>{title}</summary>\n\n{}\n\n</details>\n\n", body.trim_end())
}

fn place(finding: &FindingReport) -> String {
    let removed = if finding.side == Side::Base { " of base" } else { "" };
    format!("{} line {}{removed}", escaped(&finding.path), finding.line)
}

pub(crate) fn proven(finding: &FindingReport) -> String {
    let standing = match (finding.status, finding.gates) {
        (Status::Verified, true) => String::new(),
        (Status::Verified, false) => ", does not gate".to_owned(),
        (status, _) => format!(", {status}"),
    };
    let lenses = finding.lenses.iter().map(|lens| escaped(lens.as_str())).collect::<Vec<_>>().join(", ");
    let mut text = format!("### {}{standing}: {}\n\n", finding.severity, escaped(&finding.claim));
    text +=
        &format!("{}, raised by {lenses}. Finding `{}`.\n\n{}", place(finding), finding.id, block("", &finding.quote));
    if !finding.trigger.is_empty() {
        text += &format!("**Trigger:** {}\n\n", escaped(&finding.trigger));
    }
    text.extend(other_claims(finding).iter().map(|other| format!("**Also raised:** {}\n\n", escaped(other))));
    let title = finding.evidence.map(|evidence| describe_evidence(evidence, finding)).unwrap_or_default();
    text + &folded(&format!("Evidence: {title}"), &evidence(finding))
}

fn evidence(finding: &FindingReport) -> String {
    let Some(reproduction) = &finding.reproduction else { return String::new() };
    let (experiment, mut text) = (&reproduction.draft.experiment, String::new());
    for (step, number) in reproduction.draft.trace.iter().zip(1..) {
        text += &format!(
            "**Step {number},** {} line {}: {}\n\n{}",
            escaped(&step.path),
            step.line,
            escaped(&step.note),
            block("", &step.quote)
        );
    }
    let Some(trial) = &reproduction.trial else { return text };
    let side = |name: &str, what: &str, tally: &Option<SideRuns>| {
        let describe = |SideRuns { runs, as_required, sample }: &SideRuns| {
            let output = if sample.output.is_empty() { String::new() } else { block("text", &sample.output) };
            format!("The script {what} {name} in {as_required} of {runs} runs ({}).\n\n{output}", sample.ending)
        };
        tally.as_ref().map(describe).unwrap_or_default()
    };
    let (accused, control) = names_of_sides(experiment);
    text += &(block("sh", &experiment.script) + &side(accused, "failed", &trial.accused));
    for (kind, edit) in
        experiment.fix.iter().map(|it| ("fix", it)).chain(experiment.mutant.iter().map(|it| ("mutant", it)))
    {
        let rows = edit
            .find
            .lines()
            .map(|line| format!("-{line}\n"))
            .chain(edit.replace.lines().map(|line| format!("+{line}\n")));
        text += &format!("The {kind}, in {}:\n\n{}", escaped(&edit.path), block("diff", &rows.collect::<String>()));
    }
    text + &side(control, "passed", &trial.control)
}

/// A claim without evidence gets one line, and never the look of a finding.
fn unproven(finding: &FindingReport) -> String {
    let claim = escaped(&clip(&finding.claim, 200));
    let detail = escaped(&clip(finding.detail.as_deref().unwrap_or_default(), 400));
    let mut line = format!("- **{}:** {}: {claim} ({detail})", fate(finding), place(finding));
    line.extend(finding.remedy.iter().map(|remedy| format!(" **Remedy:** {}.", escaped(remedy))));
    line.extend(other_claims(finding).iter().map(|other| format!(" **Also raised:** {}", escaped(other))));
    line + "\n"
}

/// As many whole parts as there is room for, and a word on the rest.
fn fitted(parts: Vec<String>, room: &mut usize) -> String {
    let (mut text, mut left_out) = (String::new(), 0);
    for part in parts {
        match room.checked_sub(part.len()).filter(|_| left_out == 0) {
            Some(rest) => (text, *room) = (text + &part, rest),
            None => left_out += 1,
        }
    }
    if left_out > 0 {
        format!("{text}\nThere is no room for {left_out} more, which the JSON report has.\n\n")
    } else {
        text
    }
}

pub fn markdown(report: &Report) -> String {
    let sign = match report.verdict {
        Verdict::Pass => '✅',
        Verdict::Fail => '❌',
        Verdict::Blocked | Verdict::Escalated => '⛔',
    };
    let mut text = format!(
        "## {sign} prosecute: {}\n\n**Reason:** {}\n\n",
        report.verdict,
        escaped(&clip(&reason(report), 4 * FACT_BYTES_MAX))
    );
    let mut room = BYTES_MAX / 4;
    let facts = facts(report)
        .into_iter()
        .take(FACTS_MAX)
        .map(|(name, fact)| format!("- **{name}:** {}\n", escaped(&clip(&fact, FACT_BYTES_MAX))));
    let facts = fitted(facts.collect(), &mut room);
    let mut room = BYTES_MAX.saturating_sub(text.len() + facts.len());
    let with =
        |wanted: &'static [Status]| report.findings.iter().filter(move |finding| wanted.contains(&finding.status));
    text += &fitted(with(&[Status::Verified, Status::PreExisting]).map(proven).collect(), &mut room);
    let [undecided, killed] =
        [&[Status::Undecided], &[Status::Killed]].map(|status| with(status).map(unproven).collect::<Vec<_>>());
    if !undecided.is_empty() {
        text += &format!(
            "### {}, with no evidence yet\n\n{}\n",
            count(undecided.len(), "undecided claim"),
            fitted(undecided, &mut room)
        );
    }
    for (title, names) in rails::test_lists(&report.rails) {
        let rows = names.iter().map(|name| format!("- {}\n", escaped(name))).collect();
        text += &folded(&format!("{title} ({})", names.len()), &fitted(rows, &mut room));
    }
    if !report.criteria.is_empty() {
        let row = |it: &CriterionReport| {
            format!("- **{}:** {} {}\n", it.status, escaped(&criteria::statement(it)), escaped(&criteria::evidence(it)))
        };
        text += &folded(&criteria::title(report), &fitted(report.criteria.iter().map(row).collect(), &mut room));
    }
    let settled: Vec<_> = with(&[Status::Dismissed, Status::Fixed]).map(unproven).collect();
    if !settled.is_empty() {
        text += &format!("### Dismissed or fixed\n\n{}\n", fitted(settled, &mut room));
    }
    if !killed.is_empty() {
        text += &folded(&count(killed.len(), "killed claim"), &fitted(killed, &mut room));
    }
    text + &facts
}
