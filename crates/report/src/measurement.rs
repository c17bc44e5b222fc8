//! A calibration, for a terminal: the plants that got through, the table of recall, and the verdict.

use prosecute_protocol::calibration::{Comparison, Measurement, Outcome, Plant, Recall, Stack, Unplanted};
use prosecute_protocol::text::{clip, count};

use crate::style::{BOLD, DIM, labelled, one_line, paint, verdict_style};
use crate::summary::{compared, fact_line, spend};

const BAR_CELLS: usize = 20;
const DETAIL_BYTES_MAX: usize = 300;

pub fn measurement(measured: &Measurement, width: usize) -> String {
    let entry = |plant: &Plant, word: &str, detail: Option<&String>| {
        let what = format!("{}:{} ({}, {}) {}", plant.path(), plant.line(), plant.category, plant.source, plant.defect);
        let detail = detail.map(|detail| {
            paint(DIM, labelled(&" ".repeat(18), &clip(detail, DETAIL_BYTES_MAX), width).trim_end()) + "\n"
        });
        labelled(&format!("  {word:<16}"), &clip(&what, DETAIL_BYTES_MAX), width) + &detail.unwrap_or_default()
    };
    let lost = measured.plants.iter().filter(|it| it.outcome != Outcome::Caught);
    let mut text = section("not caught:", lost.map(|it| entry(&it.plant, it.outcome.as_str(), it.detail.as_ref())));
    text +=
        &section("not counted:", measured.apart.iter().map(|it| entry(&it.plant, it.flaw.as_str(), Some(&it.detail))));
    let suspects = measured.unplanted.iter().flat_map(|it| &it.verified);
    text += &section(
        "verified with no plant, so each is a false positive or a real bug:",
        suspects.map(|it| {
            labelled(
                &format!("  {:<16}", it.id),
                &format!("{}:{} ({}) {}", it.path, it.line, it.severity, it.claim),
                width,
            )
        }),
    );
    if measured.overall.total > 0 {
        text += &table(measured);
    }
    text.extend(
        facts(measured).iter().filter(|(_, fact)| !fact.is_empty()).map(|(name, fact)| fact_line(name, fact, width)),
    );
    let verdict = paint(verdict_style(measured.verdict), format!("{}:", measured.verdict));
    text + "\n" + &labelled(&format!("{verdict} "), &measured.reason, width)
}

fn section(title: &str, entries: impl Iterator<Item = String>) -> String {
    let entries: String = entries.collect();
    if entries.is_empty() { entries } else { format!("{}\n{entries}\n", paint(BOLD, title)) }
}

fn table(measured: &Measurement) -> String {
    let groups: [(&str, Vec<(String, Recall)>); 5] = [
        (
            "",
            vec![
                ("all plants".to_owned(), measured.overall),
                ("those the tests miss".to_owned(), measured.beyond_tests),
            ],
        ),
        ("category", measured.categories.iter().map(|(name, recall)| (one_line(name), *recall)).collect()),
        ("source", measured.sources.iter().map(|(name, recall)| (name.to_string(), *recall)).collect()),
        ("lens", measured.lenses.iter().map(|(name, recall)| (name.to_string(), *recall)).collect()),
        ("by pass", measured.passes.iter().zip(1..).map(|(recall, number)| (format!("{number}"), *recall)).collect()),
    ];
    let name_width = groups.iter().flat_map(|(_, rows)| rows).map(|(name, _)| name.chars().count()).max().unwrap_or(0);
    let mut text = paint(DIM, format!("{:9}  {:name_width$}  {:>10}  recall  95% interval", "", "", "caught")) + "\n";
    for (group, rows) in groups {
        for (index, (name, recall)) in rows.iter().filter(|(_, recall)| recall.total > 0).enumerate() {
            let (Recall { caught, total, interval: [low, high], .. }, share) = (recall, recall.recall.unwrap_or(0.0));
            let row = format!(
                "{name:name_width$}  {:>10}  {share:>6.2}  {low:.2} to {high:.2}",
                format!("{caught} of {total}")
            );
            let row = if group.is_empty() && index == 0 { paint(BOLD, row) } else { row };
            text += &format!(
                "{}  {row}  {}\n",
                paint(DIM, format!("{:>9}", if index == 0 { group } else { "" })),
                bar(recall)
            );
        }
    }
    text + "\n"
}

/// From 0 to 1, with the interval as a line and the recall as a dot.
fn bar(recall: &Recall) -> String {
    let cell = |share: f64| (share * BAR_CELLS as f64).round() as usize;
    let mark = |at| match at {
        _ if Some(at) == recall.recall.map(cell) => '●',
        _ if (cell(recall.interval[0])..=cell(recall.interval[1])).contains(&at) => '─',
        _ => '·',
    };
    (0..=BAR_CELLS).map(mark).collect()
}

pub(crate) fn stack(stack: &Stack) -> String {
    format!("{} ({})", stack.models.join(" and "), stack.fingerprint)
}

fn facts(measured: &Measurement) -> Vec<(&'static str, String)> {
    let with = |outcome| measured.outcomes.get(&outcome).copied().unwrap_or(0);
    let plants = format!(
        "{} valid, of which the project's tests catch {}; {} not counted. Seed {}",
        measured.plants.len(),
        measured.caught_by_tests,
        measured.apart.len(),
        measured.seed
    );
    let lost = [
        (Outcome::NeverRaised, "never raised"),
        (Outcome::Killed, "raised and killed"),
        (Outcome::Traced, "only traced"),
    ];
    let lost: Vec<_> =
        lost.into_iter().filter(|(it, _)| with(*it) > 0).map(|(it, words)| format!("{} {words}", with(it))).collect();
    let spoiled = Some(with(Outcome::Spoiled)).filter(|number| *number > 0 && measured.unplanted.is_some());
    let per_catch = measured.usd_per_catch.map(|usd| format!("; ${usd:.2} a catch")).unwrap_or_default();
    let facts = [
        ("change", compared(&measured.compared)),
        ("stack", measured.stack.as_ref().map(stack).unwrap_or_default()),
        ("plants", plants),
        ("lost", lost.join(", ")),
        (
            "spoiled",
            spoiled
                .map(|it| format!("{} by our own failure or a cap, and in no total", count(it, "plant")))
                .unwrap_or_default(),
        ),
        ("unplanted", measured.unplanted.as_ref().map(unplanted).unwrap_or_default()),
        ("against", measured.comparison.as_ref().map(comparison).unwrap_or_default()),
        ("spent", spend(&measured.spend) + &per_catch),
    ];
    facts.into_iter().chain(measured.notes.iter().map(|note| ("note", note.clone()))).collect()
}

fn unplanted(unplanted: &Unplanted) -> String {
    let spoiled = unplanted.spoiled.as_ref().map(|why| format!("; it did not finish: {why}")).unwrap_or_default();
    format!(
        "{} and {}{spoiled}",
        count(unplanted.verified.len(), "verified finding"),
        count(unplanted.killed, "killed claim")
    )
}

fn comparison(Comparison { other_stack, this, other, only_this, only_other, p, beyond_noise }: &Comparison) -> String {
    let conclusion = match (beyond_noise, only_this > only_other) {
        (false, _) => "The difference is within noise",
        (true, true) => "This stack is better, beyond noise",
        (true, false) => "This stack is worse, beyond noise",
    };
    format!(
        "{}: of {} that both scored, this stack caught {} and that one {}; {only_this} only this, {only_other} only that. \
         {conclusion} (p = {p:.3})",
        other_stack.as_ref().map_or("another stack".to_owned(), stack),
        count(this.total as usize, "plant"),
        this.caught,
        other.caught,
    )
}
