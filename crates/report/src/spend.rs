//! The bill, summed by repository, team or change.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use prosecute_protocol::api::{Grouping, SpendRow, SpendTable, SpendTotals};
use prosecute_protocol::case::Origin;
use prosecute_protocol::money::Usd;
use prosecute_protocol::report::REPORT_SCHEMA;

use crate::style::{BOLD, DIM, grouped, one_line, paint};

pub struct Ledger {
    by: Grouping,
    rows: BTreeMap<(String, Option<String>, Option<String>), SpendTotals>,
}

impl Ledger {
    pub fn new(by: Grouping) -> Self {
        Self { by, rows: BTreeMap::new() }
    }

    pub fn enter(&mut self, origin: &Origin, tab: SpendTotals) {
        let repository = (self.by != Grouping::Team).then(|| origin.repository.clone());
        let change = (self.by == Grouping::Change).then(|| origin.change.clone());
        let row = self.rows.entry((origin.team.to_string(), repository, change)).or_default();
        *row = *row + tab;
    }

    pub fn table(self) -> SpendTable {
        let row = |((team, repository, change), tab)| SpendRow { team, repository, change, tab };
        let mut rows: Vec<_> = self.rows.into_iter().map(row).collect();
        rows.sort_by_key(|row| Reverse(row.tab.usd));
        let total = rows.iter().fold(SpendTotals::default(), |total, row| total + row.tab);
        SpendTable { schema: REPORT_SCHEMA, by: self.by, rows, total }
    }
}

fn titles(by: Grouping) -> &'static [&'static str] {
    match by {
        Grouping::Team => &["team"],
        Grouping::Repository => &["team", "repository"],
        Grouping::Change => &["team", "repository", "change"],
    }
}

fn names(row: &SpendRow) -> impl Iterator<Item = String> {
    [&row.team].into_iter().chain(&row.repository).chain(&row.change).map(|name| one_line(name))
}

pub fn spend(table: &SpendTable) -> String {
    let titles = titles(table.by);
    let figures = |tab: &SpendTotals| {
        [tab.cases, tab.calls, tab.input_tokens, tab.output_tokens]
            .map(grouped)
            .into_iter()
            .chain([tab.usd.to_string()])
    };
    let heading = titles.iter().chain(&["cases", "calls", "tokens in", "tokens out", "spent"]).map(|it| it.to_string());
    let total = ["total", "", ""][..titles.len()].iter().map(|it| it.to_string()).chain(figures(&table.total));
    let rows = table.rows.iter().map(|row| names(row).chain(figures(&row.tab)).collect());
    let lines: Vec<Vec<_>> = [heading.collect()].into_iter().chain(rows).chain([total.collect()]).collect();
    let width = |column: usize| lines.iter().filter_map(|line| line.get(column)).map(|it| it.chars().count()).max();
    let widths: Vec<_> = (0..).map_while(width).collect();
    let mut text = String::new();
    for (index, line) in lines.iter().enumerate() {
        let cell = |(column, (cell, width)): (usize, (&String, &usize))| {
            if column < titles.len() { format!("{cell:<width$}") } else { format!("{cell:>width$}") }
        };
        let line = line.iter().zip(&widths).enumerate().map(cell).collect::<Vec<_>>().join("  ");
        text += &match index {
            0 => paint(DIM, line),
            _ if index + 1 == lines.len() => paint(BOLD, line),
            _ => line,
        };
        text += "\n";
    }
    if table.total.unknown_usd > Usd(0) {
        text += &format!("{} of it is for calls that gave no usage, counted at their most\n", table.total.unknown_usd);
    }
    text
}

pub fn spend_csv(table: &SpendTable) -> String {
    // A spreadsheet runs a cell that starts so.
    let as_text =
        |name: String| if name.trim_start().starts_with(['=', '+', '-', '@']) { format!("'{name}") } else { name };
    let exactly = |usd: Usd| format!("{:.9}", usd.as_f64());
    let figures = ["cases", "calls", "input_tokens", "output_tokens", "usd", "unknown_usd"];
    let heading = titles(table.by).iter().chain(&figures).map(|title| title.to_string()).collect();
    let record = |row: &SpendRow| -> Vec<_> {
        let SpendTotals { cases, calls, input_tokens, output_tokens, usd, unknown_usd } = row.tab;
        let counts = [cases, calls, input_tokens, output_tokens].map(|count| count.to_string());
        names(row).map(as_text).chain(counts).chain([usd, unknown_usd].map(exactly)).collect()
    };
    let mut writer = csv::WriterBuilder::new().flexible(true).from_writer(Vec::new());
    for record in [heading].into_iter().chain(table.rows.iter().map(record)) {
        writer.write_record(record).expect("memory takes any record");
    }
    String::from_utf8_lossy(&writer.into_inner().unwrap_or_default()).into_owned()
}
