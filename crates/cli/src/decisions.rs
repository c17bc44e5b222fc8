//! `decisions`: what waits for a person, in a service or on this machine.

use std::collections::BTreeSet;

use prosecute_backend::embedded::StateDir;
use prosecute_protocol::report::{DecisionList, REPORT_SCHEMA};

use crate::args::{DecisionsArgs, Format};
use crate::error::CliError;
use crate::process::Runner;
use crate::{cases, output, show, submit};

pub(crate) fn decisions(arguments: &DecisionsArgs, state: &StateDir, format: Format) -> Result<u8, CliError> {
    let list = match &arguments.server {
        Some(server) => Runner::new()?.wait(submit::remote(server, None)?.decisions())?,
        None => of_this_machine(state)?,
    };
    output::print(&match format {
        Format::Json => prosecute_report::json(&list),
        _ => prosecute_report::decisions(&list, output::width()),
    })?;
    Ok(0)
}

fn of_this_machine(state: &StateDir) -> Result<DecisionList, CliError> {
    let (mut seen, mut decisions) = (BTreeSet::new(), Vec::new());
    let reviews = cases::all(state)?.into_iter().filter(|(_, it)| it.model.is_some() && !it.is_calibration);
    for (case, launch) in reviews.filter(|(_, launch)| launch.server.is_none()) {
        let change = launch.names.as_ref().map(|names| (launch.root.clone(), names.change.clone()));
        if change.is_some_and(|change| !seen.insert(change)) {
            continue;
        }
        match show::report_of(state, &case, &launch) {
            Ok(report) => decisions.extend(prosecute_report::decision(&report, &launch.origin(&report), None)),
            Err(error) => output::tell(format_args!("warning: case {case} is left out: {error}")),
        }
    }
    Ok(DecisionList { schema: REPORT_SCHEMA, decisions })
}
