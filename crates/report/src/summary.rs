//! The report for a terminal: the findings, then what was and was not done, then the verdict.

use std::collections::BTreeSet;

use prosecute_protocol::calibration::{Calibration, Freshness};
use prosecute_protocol::case::{Compared, FileSummary, Stage};
use prosecute_protocol::finding::Status;
use prosecute_protocol::report::{PassReport, Report, Spend, Verdict};
use prosecute_protocol::text::{clip, count};

use crate::finding::{fate, finding, other_claims};
use crate::measurement::stack;
use crate::style::{BOLD, DIM, grouped, labelled, paint, verdict_style};
use crate::{criteria, rails};

pub(crate) const LISTED_MAX: usize = 12;

pub fn report(report: &Report, width: usize) -> String {
    let shown = report.findings.iter().filter(|found| matches!(found.status, Status::Verified | Status::PreExisting));
    let mut text: String = shown.map(|found| finding(found, width) + "\n").collect();
    text.extend(
        [Status::Undecided, Status::Dismissed, Status::Fixed, Status::Killed].map(|it| unproven(report, it, width)),
    );
    text += &criteria::for_terminal(report, width);
    text += &rails::details(&report.rails);
    text.extend(facts(report).iter().map(|(name, fact)| fact_line(name, fact, width)));
    let verdict = paint(verdict_style(report.verdict), format!("{}:", report.verdict));
    text + "\n" + &labelled(&format!("{verdict} "), &reason(report), width)
}

/// With the override, which must be seen wherever the verdict is.
pub(crate) fn reason(report: &Report) -> String {
    // A later dismissal may have made it needless.
    match report.overridden.as_ref().filter(|_| report.verdict != Verdict::Pass) {
        Some(decision) => {
            format!("overridden {}. Without that: {}", decision.to_string().trim_end_matches('.'), report.reason)
        }
        None => report.reason.clone(),
    }
}

pub(crate) fn fact_line(name: &str, fact: &str, width: usize) -> String {
    labelled(&paint(DIM, format!("{name:>9}  ")), fact, width)
}

/// A claim without evidence gets a few lines, and never the look of a finding.
fn unproven(report: &Report, status: Status, width: usize) -> String {
    let findings: Vec<_> = report.findings.iter().filter(|found| found.status == status).collect();
    if findings.is_empty() {
        return String::new();
    }
    let mut text = paint(BOLD, format!("{status}, {}:", count(findings.len(), "claim"))) + "\n";
    for found in findings.iter().take(LISTED_MAX) {
        let claim = format!("{}:{} {}", found.path, found.line, clip(&found.claim, 200));
        text += &labelled(&format!("  {} ", paint(DIM, &found.id)), &claim, width);
        let reason = if fate(found) == status.as_str() { String::new() } else { format!("{}: ", fate(found)) };
        let mut lines = vec![reason + &clip(found.detail.as_deref().unwrap_or_default(), 400)];
        lines.extend(found.remedy.iter().map(|remedy| format!("remedy: {remedy}")));
        lines.extend(other_claims(found).iter().map(|other| format!("also raised: {other}")));
        for line in lines {
            text += &paint(DIM, labelled(&" ".repeat(found.id.as_str().len() + 3), &line, width).trim_end());
            text += "\n";
        }
    }
    if findings.len() > LISTED_MAX {
        text += &format!("  and {} more, in --format json\n", findings.len() - LISTED_MAX);
    }
    text + "\n"
}

pub fn compared(compared: &Compared) -> String {
    match &compared.base {
        Some(base) => format!("{} against {base}", compared.head),
        None => format!("{}, as a bare diff", compared.head),
    }
}

/// What was on trial.
pub(crate) fn subject(report: &Report) -> String {
    let Some(sides) = &report.compared else { return String::new() };
    let change = format!("{}: {}", compared(sides), size(&report.coverage.files));
    match report.stage {
        Stage::Spec => format!("{}, at the spec stage; no code was reviewed", sides.head),
        Stage::Tests => format!("{change}, at the tests stage; no implementation was reviewed"),
        Stage::Change => change,
    }
}

pub(crate) fn size(files: &[FileSummary]) -> String {
    let reviewed = || files.iter().filter(|file| file.left_out.is_none());
    let sum = |side: fn(&FileSummary) -> Option<usize>| reviewed().filter_map(side).sum::<usize>();
    format!("{} (+{} -{})", count(reviewed().count(), "file"), sum(|file| file.added), sum(|file| file.removed))
}

pub(crate) fn some_of(names: Vec<String>) -> String {
    let shown = names[..names.len().min(LISTED_MAX)].join(", ");
    if names.len() > LISTED_MAX { format!("{shown} and {} more", names.len() - LISTED_MAX) } else { shown }
}

pub(crate) fn facts(report: &Report) -> Vec<(&'static str, String)> {
    let coverage = &report.coverage;
    let mut facts = Vec::new();
    facts.extend(report.case.as_ref().map(|case| ("case", case.to_string())));
    facts.push(("change", subject(report)));
    let after = |case| match report.lineage.round {
        0 => format!("case {case}"),
        round => format!("case {case}; this is round {round} of fixes"),
    };
    facts.extend(report.lineage.earlier.as_ref().map(|case| ("after", after(case))));
    facts.extend(report.model.as_ref().map(|model| ("model", model.clone())));
    let given = report.cast.iter().map(|it| format!("{} had {}", it.model, count(it.jobs.len(), "job")));
    facts.push(("cast", some_of(given.collect())));
    let stood_in =
        report.fallbacks.iter().map(|it| format!("{} stood in for {}", it.model, count(it.jobs.len(), "job")));
    facts.push(("fallback", some_of(stood_in.collect())));
    facts.extend(
        report
            .calibration
            .as_ref()
            .filter(|_| report.stage == Stage::Change)
            .map(|calibration| ("recall", recall(calibration))),
    );
    let left_out = coverage.files.iter().filter_map(|file| Some(format!("{} ({})", file.path, file.left_out?)));
    facts.push(("left out", some_of(left_out.collect())));
    facts.push(("passes", report.passes.iter().map(pass).collect::<Vec<_>>().join(", ")));
    let unread = coverage.reviews_unfinished.iter().map(|review| {
        let paths = if review.paths.is_empty() { "the whole change".to_owned() } else { some_of(review.paths.clone()) };
        if coverage.chunks > 1 { paths } else { review.lens.to_string() }
    });
    facts.push(("unread", some_of(unread.collect::<BTreeSet<_>>().into_iter().collect())));
    facts.extend(rails::facts(&report.rails).into_iter().filter(|_| report.stage != Stage::Spec));
    facts.push(("spent", format!("{}, in {:.1} s", spend(&report.spend), report.elapsed_ms as f64 / 1000.0)));
    facts.extend(report.notes.iter().map(|note| ("note", note.clone())));
    facts.retain(|(_, fact)| !fact.is_empty());
    facts
}

fn recall(calibration: &Calibration) -> String {
    match (calibration.status, &calibration.score) {
        (Freshness::Calibrated, _) => calibration.to_string(),
        (_, Some(score)) => format!("{calibration}; it was {} for {}", score.overall, stack(&score.stack)),
        _ => format!("{calibration}; `prosecute calibrate` measures it"),
    }
}

pub(crate) fn pass(pass: &PassReport) -> String {
    match (pass.verified, pass.complete) {
        (0, true) => format!("{} dry", pass.number),
        (0, false) => format!("{} unfinished", pass.number),
        (verified, true) => format!("{} found {verified}", pass.number),
        (verified, false) => format!("{} found {verified} and is unfinished", pass.number),
    }
}

pub(crate) fn spend(spend: &Spend) -> String {
    if spend.calls == 0 {
        return "nothing".to_owned();
    }
    let dollars =
        if spend.priced { spend.usd.to_string() } else { "an unknown sum (the model has no price)".to_owned() };
    let (input, cached, output) =
        (grouped(spend.input_tokens), grouped(spend.cached_input_tokens), grouped(spend.output_tokens));
    let mut text = format!(
        "{dollars} on {}: {input} tokens in ({cached} cached), {output} out",
        count(spend.calls as usize, "call")
    );
    if spend.unknown_calls > 0 {
        let calls = count(spend.unknown_calls as usize, "call");
        let sum = if spend.priced { format!(" ({})", spend.unknown_usd) } else { String::new() };
        text += &format!("; {calls} gave no usage, so the most possible was counted{sum}");
    }
    text
}
