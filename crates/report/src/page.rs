//! Pages of HTML, with no script and nothing to fetch. The templates escape all that they are given.

use askama::Template;
use prosecute_protocol::api::{CaseState, CaseSummary};
use prosecute_protocol::calibration::{Freshness, Recall};
use prosecute_protocol::finding::{Evidence, Side, SideRuns, Status};
use prosecute_protocol::ids::{Lens, Team};
use prosecute_protocol::report::{DecisionList, FindingReport, GridCell, Report};
use prosecute_protocol::time::rfc3339;

use crate::finding::{describe_evidence, names_of_sides};
use crate::style::{grouped, inert, spent};
use crate::summary::{facts, subject};

#[derive(Template)]
#[template(path = "report.html")]
struct Page<'a> {
    report: &'a Report,
    /// None outside a service.
    summary: Option<&'a CaseSummary>,
    is_open: bool,
    change: String,
    figures: Vec<(String, &'static str)>,
    /// By lens, and then by pass.
    grid: Vec<(&'a str, Vec<Cell>)>,
    recall: Vec<(&'a str, Recall)>,
    is_stale: bool,
    proven: Vec<Card<'a>>,
    undecided: Vec<&'a FindingReport>,
    settled: Vec<&'a FindingReport>,
    killed: Vec<&'a FindingReport>,
    facts: Vec<(&'static str, String)>,
}

#[derive(Template)]
#[template(path = "overview.html")]
struct Overview<'a> {
    team: &'a Team,
    queue: &'a DecisionList,
    cases: &'a [CaseSummary],
}

/// The word is for those who cannot see the colour.
struct Cell {
    class: &'static str,
    word: String,
}

struct Card<'a> {
    finding: &'a FindingReport,
    evidence: String,
    lines: Vec<Line<'a>>,
    runs: Vec<(String, &'static str, &'a SideRuns)>,
    /// The fix or the mutant, as its title and its rows.
    edits: Vec<(String, Vec<Line<'a>>)>,
}

struct Line<'a> {
    number: String,
    mark: char,
    text: &'a str,
    is_accused: bool,
}

impl Line<'_> {
    fn class(&self) -> &'static str {
        match self.mark {
            '+' => "added",
            '-' => "removed",
            _ => "same",
        }
    }
}

fn card(finding: &FindingReport) -> Card<'_> {
    let changed = if finding.side == Side::Base { '-' } else { '+' };
    let lines = finding.excerpt.iter().flat_map(|excerpt| {
        (excerpt.first_line..=u32::MAX).zip(excerpt.text.lines()).map(move |(number, text)| Line {
            number: number.to_string(),
            mark: if excerpt.changed.contains(&number) { changed } else { ' ' },
            text,
            is_accused: (finding.line..=finding.last_line).contains(&number),
        })
    });
    let (mut runs, mut edits) = (Vec::new(), Vec::new());
    if let Some((experiment, trial)) =
        finding.reproduction.as_ref().and_then(|it| Some((&it.draft.experiment, it.trial.as_ref()?)))
    {
        let (accused, control) = names_of_sides(experiment);
        runs.extend(trial.accused.iter().map(|tally| (format!("Fails {accused}"), "fails", tally)));
        runs.extend(trial.control.iter().map(|tally| (format!("Passes {control}"), "passes", tally)));
        let (kind, all) = if finding.evidence == Some(Evidence::Mutant) {
            ("mutant", &experiment.mutant)
        } else {
            ("fix", &experiment.fix)
        };
        for edit in all {
            let rows = [('-', &edit.find), ('+', &edit.replace)].into_iter().flat_map(|(mark, text)| {
                text.lines().map(move |text| Line { number: String::new(), mark, text, is_accused: false })
            });
            edits.push((format!("The {kind}, in {}", edit.path), rows.collect()));
        }
    }
    let evidence = finding.evidence.map(|evidence| describe_evidence(evidence, finding)).unwrap_or_default();
    Card { finding, evidence, lines: lines.collect(), runs, edits }
}

fn cell(cell: &GridCell) -> Cell {
    let (class, word) = match (cell.verified, cell.is_finished, cell.claims) {
        (1.., ..) => ("wet", format!("{} new", cell.verified)),
        (_, false, _) => ("open", "unfinished".to_owned()),
        (_, _, 1..) => ("damp", format!("{} raised", cell.claims)),
        _ => ("dry", "nothing".to_owned()),
    };
    Cell { class, word }
}

fn render(page: &impl Template) -> String {
    // Direction marks would reorder code on the page, as they do in a terminal.
    inert(&page.render().expect("the template only formats, which cannot fail")) + "\n"
}

fn minute(summary: &CaseSummary) -> String {
    rfc3339(summary.opened_at).replace('T', " ").chars().take("2031-04-01 12:00".len()).collect()
}

/// A team's decisions and last cases.
pub fn overview_html(team: &Team, queue: &DecisionList, cases: &[CaseSummary]) -> String {
    render(&Overview { team, queue, cases })
}

pub fn html(report: &Report) -> String {
    render(&page(report, None))
}

/// The page of an open case shows no verdict, and loads itself again.
pub fn live_html(report: &Report, summary: &CaseSummary) -> String {
    render(&page(report, Some(summary)))
}

fn page<'a>(report: &'a Report, summary: Option<&'a CaseSummary>) -> Page<'a> {
    let with =
        |wanted: &'static [Status]| report.findings.iter().filter(move |finding| wanted.contains(&finding.status));
    let (coverage, calibration) = (&report.coverage, report.calibration.as_ref());
    let score = calibration.and_then(|calibration| calibration.score.as_ref());
    let categories = score.iter().flat_map(|score| &score.categories).map(|(name, recall)| (name.as_str(), *recall));
    let row = |lens: &Lens| coverage.grid.iter().filter(|it| it.lens == *lens).map(cell).collect();
    Page {
        report,
        summary,
        is_open: summary.is_some_and(|it| it.state == CaseState::Open),
        change: subject(report),
        figures: vec![
            (with(&[Status::Verified]).count().to_string(), "verified"),
            (with(&[Status::Killed]).count().to_string(), "killed"),
            (spent(&report.spend), "spent"),
            (grouped(report.spend.calls), "model calls"),
            (format!("{:.0} s", report.elapsed_ms as f64 / 1000.0), "elapsed"),
        ],
        grid: coverage.lenses.iter().map(|lens| (lens.as_str(), row(lens))).collect(),
        recall: score.map(|score| ("all plants", score.overall)).into_iter().chain(categories).collect(),
        is_stale: calibration.is_some_and(|it| it.status == Freshness::Stale),
        proven: with(&[Status::Verified, Status::PreExisting]).map(card).collect(),
        undecided: with(&[Status::Undecided]).collect(),
        settled: with(&[Status::Dismissed, Status::Fixed]).collect(),
        killed: with(&[Status::Killed]).collect(),
        facts: facts(report),
    }
}
