//! One finding, like a compiler's diagnostic, with its evidence below.

use annotate_snippets::{AnnotationKind, Level, Origin, Renderer, Snippet};
use anstyle::Style;
use prosecute_protocol::finding::{Edit, Evidence, Experiment, Side, SideRuns, Status, Tripwire};
use prosecute_protocol::report::{FindingReport, ReproductionReport};

use crate::style::{BOLD, DIM, GREEN, RED, inert, labelled, one_line, paint};

const OUTPUT_LINES_SHOWN: usize = 12;

pub fn finding(finding: &FindingReport, width: usize) -> String {
    let field = |name: &str, text: &str| labelled(&format!("  {} ", paint(BOLD, format!("{name}:"))), text, width);
    let mut text = heading(finding, width) + "\n";
    if !finding.trigger.is_empty() {
        text += &field("trigger", &finding.trigger);
    }
    if let Some(detail) = &finding.detail {
        text += &field(fate(finding), detail);
    }
    if let Some(remedy) = &finding.remedy {
        text += &field("remedy", remedy);
    }
    if let Some(evidence) = finding.evidence {
        text += &field("evidence", &describe_evidence(evidence, finding));
    }
    if let Some(reproduction) = finding
        .reproduction
        .as_ref()
        .filter(|_| finding.evidence.is_some() || matches!(finding.status, Status::Killed | Status::Undecided))
    {
        text += &evidence(reproduction, width);
    }
    for other in other_claims(finding) {
        text += &field("also raised", &other);
    }
    text
}

/// One word for what became of a finding: the reason for its kill, the cause that leaves it undecided, or its status.
pub(crate) fn fate(finding: &FindingReport) -> &'static str {
    let reason = finding.kill_reason.map(|reason| reason.as_str());
    reason.or(finding.cause.map(|cause| cause.as_str())).unwrap_or(finding.status.as_str())
}

/// The claims that have become part of this finding, each with its place. Every format shows them.
pub(crate) fn other_claims(finding: &FindingReport) -> Vec<String> {
    finding.also_raised.iter().map(|other| format!("{} ({}:{})", other.claim, other.path, other.line)).collect()
}

fn heading(finding: &FindingReport, width: usize) -> String {
    let level = match finding.status {
        Status::Verified if finding.gates => Level::ERROR,
        Status::Verified | Status::Undecided => Level::WARNING,
        Status::PreExisting | Status::Dismissed | Status::Fixed | Status::Killed => Level::NOTE,
    };
    let name = match (finding.status, finding.evidence) {
        (Status::Verified, Some(Evidence::Traced)) => format!("{}, traced", finding.severity),
        (Status::Verified, _) => finding.severity.to_string(),
        (status, _) => format!("{}, {status}", finding.severity),
    };
    let title = level.with_name(Some(name)).primary_title(one_line(&finding.claim)).id(finding.id.as_str());
    let lenses = finding.lenses.iter().map(|lens| lens.as_str()).collect::<Vec<_>>().join(", ");
    let removed = if finding.side == Side::Base { "removed by this change; " } else { "" };
    let path = one_line(&finding.path);
    let group = match &finding.excerpt {
        Some(excerpt) => {
            let source = inert(&excerpt.text);
            let accused = accused_bytes(&source, excerpt.first_line, finding);
            let annotation = AnnotationKind::Primary.span(accused).label(format!("{removed}raised by {lenses}"));
            let snippet = Snippet::source(source).line_start(excerpt.first_line as usize).path(path).fold(false);
            title.element(snippet.annotation(annotation))
        }
        None => title.element(Origin::path(path).line(finding.line as usize)),
    };
    Renderer::styled().term_width(width).render(&[group])
}

/// The quote where it stands on one line as written, or else its whole lines.
fn accused_bytes(source: &str, first_line: u32, finding: &FindingReport) -> std::ops::Range<usize> {
    let offset =
        |line: u32| source.split_inclusive('\n').take(line.saturating_sub(first_line) as usize).map(str::len).sum();
    let (start, end): (usize, usize) =
        (offset(finding.line), offset(finding.last_line.max(finding.line).saturating_add(1)));
    let lines = &source[start..end];
    let text = if lines.contains(&finding.quote) { &finding.quote } else { lines.trim() };
    let start = start + lines.find(text).unwrap_or(0);
    start..start + text.len()
}

pub(crate) fn describe_evidence(evidence: Evidence, finding: &FindingReport) -> String {
    let trial = finding.reproduction.as_ref().and_then(|reproduction| reproduction.trial.as_ref());
    let mut text = match evidence {
        Evidence::Executed => "executed",
        Evidence::Mutant => "mutant: the tests stay green with a wrong implementation",
        Evidence::Traced => "traced: nothing was run, and each quote below was checked",
    }
    .to_owned();
    for (applies, remark) in [
        (finding.flaky, "; flaky"),
        (
            trial.is_some_and(|trial| trial.still_fails()),
            "; proven in an earlier round, and its frozen script still does not pass",
        ),
        (finding.status == Status::PreExisting, "; it fails on base too"),
        (trial.is_some_and(|trial| trial.tripwire == Some(Tripwire::Skipped)), "; the tripwire was skipped"),
        (
            trial.and_then(|trial| trial.tests.as_ref()).is_some_and(|run| !run.passed()),
            "; the rails are red with the fix",
        ),
    ] {
        text += if applies { remark } else { "" };
    }
    text
}

fn evidence(reproduction: &ReproductionReport, width: usize) -> String {
    let mut text = String::new();
    for (step, number) in reproduction.draft.trace.iter().zip(1..) {
        text += &block(&format!("{number}. {}:{}", one_line(&step.path), step.line), &step.quote, Style::new());
        text += &labelled("    ", &step.note, width);
    }
    let trial = reproduction.trial.as_ref();
    let (accused, control) = (trial.and_then(|it| it.accused.as_ref()), trial.and_then(|it| it.control.as_ref()));
    text + &runs(&reproduction.draft.experiment, accused, control)
}

/// A stored reproduction that was run again.
pub fn replayed(experiment: &Experiment, accused: &SideRuns, control: Option<&SideRuns>) -> String {
    runs(experiment, Some(accused), control)
}

/// Where the script fails, and where it passes.
pub(crate) fn names_of_sides(experiment: &Experiment) -> (&'static str, &'static str) {
    match (experiment.mutant.is_empty(), experiment.fix.is_empty()) {
        (false, true) => ("with the mutant", "on head"),
        (false, false) => ("with the mutant", "with a faithful implementation"),
        (_, false) => ("on head", "with the fix"),
        _ => ("on head", "on base"),
    }
}

fn runs(experiment: &Experiment, accused: Option<&SideRuns>, control: Option<&SideRuns>) -> String {
    if experiment.script.is_empty() {
        return String::new();
    }
    let (accused_name, control_name) = names_of_sides(experiment);
    let side = |name: &str, what: &str, tally: Option<&SideRuns>, style| {
        let Some(SideRuns { runs, as_required, sample }) = tally else { return String::new() };
        let title = format!("{name}, {what} in {as_required} of {runs} runs ({}):", sample.ending);
        block(&title, &last_lines(&sample.output), style)
    };
    let (kind, edits) =
        if experiment.mutant.is_empty() { ("fix", &experiment.fix) } else { ("mutant", &experiment.mutant) };
    let files = edits.chunk_by(|one, next| one.path == next.path).filter(|_| control.is_some());
    let edits: String = files.map(|edits| changes(kind, edits)).collect();
    let script = block("script:", &experiment.script, Style::new());
    let (failing, passing) =
        (side(accused_name, "it failed", accused, RED), side(control_name, "it passed", control, GREEN));
    if experiment.mutant.is_empty() {
        script + &failing + &edits + &passing
    } else {
        edits + &script + &failing + &passing
    }
}

fn last_lines(output: &str) -> String {
    let lines: Vec<_> = output.lines().collect();
    match lines.len().saturating_sub(OUTPUT_LINES_SHOWN) {
        0 => output.to_owned(),
        hidden => format!("[{hidden} more lines in --format json]\n{}", lines[hidden..].join("\n")),
    }
}

/// Of one file.
fn changes(kind: &str, edits: &[Edit]) -> String {
    let rows = edits.iter().map(change).collect::<Vec<_>>().join(&format!("    {}\n", paint(DIM, "...")));
    format!("  {}\n{rows}", paint(BOLD, format!("{kind}, in {}:", one_line(&edits[0].path))))
}

fn change(edit: &Edit) -> String {
    let (old, new) = (inert(&edit.find), inert(&edit.replace));
    let (old, new): (Vec<_>, Vec<_>) = (old.lines().collect(), new.lines().collect());
    let same_start = old.iter().zip(&new).take_while(|(old, new)| old == new).count();
    let ends = old[same_start..].iter().rev().zip(new[same_start..].iter().rev());
    let same_end = ends.take_while(|(old, new)| old == new).count();
    let parts = [
        (' ', DIM, &old[..same_start]),
        ('-', RED, &old[same_start..old.len() - same_end]),
        ('+', GREEN, &new[same_start..new.len() - same_end]),
        (' ', DIM, &old[old.len() - same_end..]),
    ];
    let rows = parts
        .iter()
        .flat_map(|&(mark, style, lines)| lines.iter().map(move |line| paint(style, format!("{mark} {line}"))));
    rows.map(|row| format!("    {row}\n")).collect()
}

/// Every line has a margin, so that no output can pass for a line of ours.
fn block(title: &str, body: &str, style: Style) -> String {
    let lines: String =
        inert(body).lines().map(|line| format!("    {} {}\n", paint(DIM, "|"), paint(style, line))).collect();
    format!("  {}\n{lines}", paint(BOLD, if lines.is_empty() { title.trim_end_matches(':') } else { title }))
}
