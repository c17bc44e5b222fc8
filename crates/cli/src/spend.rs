//! `spend`: a service's ledger, or the cases of this machine.

use prosecute_backend::embedded::StateDir;
use prosecute_protocol::api::{Grouping, SpendTable, SpendTotals};
use prosecute_protocol::report::Spend;
use prosecute_protocol::time::{Span, timestamp};
use prosecute_report::Ledger;

use crate::args::{Format, SpendArgs};
use crate::error::CliError;
use crate::process::Runner;
use crate::{cases, output, show, submit};

pub(crate) fn spend(arguments: SpendArgs, state: &StateDir, format: Format) -> Result<u8, CliError> {
    let span = Span { since: arguments.since, until: arguments.until };
    let table = match &arguments.server {
        Some(server) => Runner::new()?.wait(submit::remote(server, None)?.spend(arguments.by, &span))?,
        None => of_this_machine(state, arguments.by, &span)?,
    };
    output::print(&match format {
        Format::Json => prosecute_report::json(&table),
        Format::Csv => prosecute_report::spend_csv(&table),
        _ => prosecute_report::spend(&table),
    })?;
    Ok(0)
}

fn of_this_machine(state: &StateDir, by: Grouping, span: &Span) -> Result<SpendTable, CliError> {
    let mut ledger = Ledger::new(by);
    for (case, launch) in
        cases::all(state)?.iter().filter(|(_, it)| it.server.is_none() && span.holds(timestamp(it.started)))
    {
        match show::report_of(state, case, launch) {
            Ok(report) => ledger.enter(&launch.origin(&report), SpendTotals::between(Spend::default(), report.spend)),
            Err(error) => output::tell(format_args!("warning: case {case} is left out: {error}")),
        }
    }
    Ok(ledger.table())
}
