//! Sums what cases have spent by team, repository or change, and renders the sums as a table or as CSV.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use prosecute_protocol::api::{Grouping, SpendRow, SpendTable, SpendTotals};
use prosecute_protocol::case::Origin;
use prosecute_protocol::money::Usd;
use prosecute_protocol::report::REPORT_SCHEMA;

use crate::style::{BOLD, DIM, grouped, one_line, paint};

/// Adds up the spend of cases into the rows of a table.
pub struct Ledger {
    by: Grouping,
    /// The key is the team, the repository and the change. A part that is finer than the grouping is None.
    rows: BTreeMap<(String, Option<String>, Option<String>), SpendTotals>,
}

impl Ledger {
    pub fn new(by: Grouping) -> Self {
        Self {
            by,
            rows: BTreeMap::new(),
        }
    }

    pub fn add(&mut self, origin: &Origin, totals: SpendTotals) {
        let repository = if self.by == Grouping::Team {
            None
        } else {
            Some(origin.repository.clone())
        };
        let change = if self.by == Grouping::Change {
            Some(origin.change.clone())
        } else {
            None
        };
        let row = self
            .rows
            .entry((origin.team.to_string(), repository, change))
            .or_default();
        *row = *row + totals;
    }

    /// Returns the table, with the most expensive row first.
    pub fn table(self) -> SpendTable {
        let row = |((team, repository, change), totals)| SpendRow {
            team,
            repository,
            change,
            totals,
        };
        let mut rows: Vec<_> = self.rows.into_iter().map(row).collect();
        rows.sort_by_key(|row| Reverse(row.totals.usd));
        let total = rows
            .iter()
            .fold(SpendTotals::default(), |total, row| total + row.totals);
        SpendTable {
            schema: REPORT_SCHEMA,
            by: self.by,
            rows,
            total,
        }
    }
}

/// Returns the titles of the columns that name a row.
fn name_titles(by: Grouping) -> &'static [&'static str] {
    match by {
        Grouping::Team => &["team"],
        Grouping::Repository => &["team", "repository"],
        Grouping::Change => &["team", "repository", "change"],
    }
}

fn row_names(row: &SpendRow) -> impl Iterator<Item = String> {
    [&row.team]
        .into_iter()
        .chain(&row.repository)
        .chain(&row.change)
        .map(|name| one_line(name))
}

fn figures(totals: &SpendTotals) -> [String; 5] {
    [
        grouped(totals.cases),
        grouped(totals.calls),
        grouped(totals.input_tokens),
        grouped(totals.output_tokens),
        totals.usd.to_string(),
    ]
}

/// Pads the values of one line to the widths of their columns. Names go to the left, and figures to the right.
fn align(values: &[String], widths: &[usize], name_columns: usize) -> String {
    let mut padded = Vec::new();
    for (column, (value, &width)) in values.iter().zip(widths).enumerate() {
        padded.push(if column < name_columns {
            format!("{value:<width$}")
        } else {
            format!("{value:>width$}")
        });
    }
    padded.join("  ")
}

/// Renders the table for a terminal.
pub fn spend(table: &SpendTable) -> String {
    let titles = name_titles(table.by);
    let heading = titles
        .iter()
        .chain(&["cases", "calls", "tokens in", "tokens out", "spent"]);
    let mut lines: Vec<Vec<String>> = vec![heading.map(ToString::to_string).collect()];
    for row in &table.rows {
        lines.push(row_names(row).chain(figures(&row.totals)).collect());
    }
    let total_names = ["total", "", ""][..titles.len()].iter().map(ToString::to_string);
    lines.push(total_names.chain(figures(&table.total)).collect());

    let column_width = |column: usize| {
        lines
            .iter()
            .filter_map(|line| line.get(column))
            .map(|value| value.chars().count())
            .max()
    };
    let widths: Vec<_> = (0..).map_while(column_width).collect();
    let mut text = String::new();
    for (index, values) in lines.iter().enumerate() {
        let line = align(values, &widths, titles.len());
        text += &match index {
            0 => paint(DIM, line),
            _ if index + 1 == lines.len() => paint(BOLD, line),
            _ => line,
        };
        text += "\n";
    }
    if table.total.unknown_usd > Usd(0) {
        text += &format!(
            "{} of it is for calls that gave no usage, counted at their most\n",
            table.total.unknown_usd
        );
    }
    text
}

pub fn spend_csv(table: &SpendTable) -> String {
    // A spreadsheet would run a value that starts with one of these characters as a formula.
    let as_text = |name: String| {
        if name.trim_start().starts_with(['=', '+', '-', '@']) {
            format!("'{name}")
        } else {
            name
        }
    };
    let exact_dollars = |usd: Usd| format!("{:.9}", usd.as_f64());
    let figures = ["cases", "calls", "input_tokens", "output_tokens", "usd", "unknown_usd"];
    let heading = name_titles(table.by)
        .iter()
        .chain(&figures)
        .map(|title| title.to_string())
        .collect();
    let record = |row: &SpendRow| -> Vec<_> {
        let SpendTotals {
            cases,
            calls,
            input_tokens,
            output_tokens,
            usd,
            unknown_usd,
        } = row.totals;
        let counts = [cases, calls, input_tokens, output_tokens].map(|count| count.to_string());
        row_names(row)
            .map(as_text)
            .chain(counts)
            .chain([usd, unknown_usd].map(exact_dollars))
            .collect()
    };
    let mut writer = csv::WriterBuilder::new().flexible(true).from_writer(Vec::new());
    for record in [heading].into_iter().chain(table.rows.iter().map(record)) {
        writer.write_record(record).expect("memory takes any record");
    }
    String::from_utf8_lossy(&writer.into_inner().unwrap_or_default()).into_owned()
}
