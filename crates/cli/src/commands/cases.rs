//! `dismiss`, `override`, `decisions`, `spend` and `cancel`: the small commands on cases that exist already.

use prosecute_backend::now;
use prosecute_client::{Console, decide};
use prosecute_local::{CaseStore, LocalOptions};
use prosecute_process::Runtime;
use prosecute_protocol::case::HumanDecision;
use prosecute_protocol::report::Verdict;
use prosecute_protocol::time::{Span, rfc3339};
use prosecute_repo::user_name;

use crate::args::{CancelArgs, DecisionArgs, DecisionsArgs, DismissArgs, Format, OverrideArgs, SpendArgs};
use crate::error::CliError;
use crate::terminal::TERMINAL;
use crate::{hosts, output, reporting};

pub(super) fn dismiss(arguments: &DismissArgs, store: &CaseStore, format: Format) -> Result<u8, CliError> {
    record_decision(
        arguments.case.as_deref(),
        Some(&arguments.finding),
        &arguments.decision,
        store,
        format,
    )
}

pub(super) fn override_verdict(arguments: &OverrideArgs, store: &CaseStore, format: Format) -> Result<u8, CliError> {
    record_decision(arguments.case.as_deref(), None, &arguments.decision, store, format)
}

/// Dismisses the finding whose id starts with `finding_prefix`. With no prefix, overrides the verdict.
fn record_decision(
    named_case: Option<&str>,
    finding_prefix: Option<&str>,
    arguments: &DecisionArgs,
    store: &CaseStore,
    format: Format,
) -> Result<u8, CliError> {
    let (case, server) = if let (Some(id), Some(server)) = (named_case, &arguments.server) {
        (id.parse()?, Some(server.clone()))
    } else {
        let stored = match named_case {
            Some(prefix) => store.case_by_prefix(prefix)?,
            None => store.last_review_of_branch(&arguments.repo)?,
        };
        if finding_prefix.is_some()
            && let Some(newer) = store.newer_review(&stored)?
        {
            TERMINAL.warn(&format!(
                "this change has a newer case, which takes nothing from {}; for later pushes, dismiss it with --case {newer}",
                stored.id
            ));
        }
        (stored.id, stored.launch.server)
    };
    let local_options = || {
        Ok(LocalOptions {
            signer: arguments.signing.to_signer()?,
            ..LocalOptions::default()
        })
    };
    let host = hosts::at(store, server.as_deref(), local_options)?;
    let by = arguments
        .by
        .clone()
        .or_else(|| user_name(&arguments.repo))
        .ok_or(CliError::NoUserName)?;
    let decision = HumanDecision {
        by,
        why: arguments.why.clone(),
        at: rfc3339(now()),
    };
    let report = decide(&*host, &case, finding_prefix, decision)?;
    output::print(&reporting::render(&report, format))?;
    Ok(0)
}

pub(super) fn decisions(arguments: &DecisionsArgs, store: &CaseStore, format: Format) -> Result<u8, CliError> {
    let list = hosts::for_reading(store, arguments.server.as_deref())?.pending_decisions()?;
    output::print(&match format {
        Format::Json => prosecute_report::json(&list),
        _ => prosecute_report::decisions(&list, output::width()),
    })?;
    Ok(0)
}

pub(super) fn spend(arguments: SpendArgs, store: &CaseStore, format: Format) -> Result<u8, CliError> {
    let span = Span {
        since: arguments.since,
        until: arguments.until,
    };
    let table = hosts::for_reading(store, arguments.server.as_deref())?.spend(arguments.by, &span)?;
    output::print(&match format {
        Format::Json => prosecute_report::json(&table),
        Format::Csv => prosecute_report::spend_csv(&table),
        _ => prosecute_report::spend(&table),
    })?;
    Ok(0)
}

pub(super) fn cancel(arguments: &CancelArgs, format: Format) -> Result<u8, CliError> {
    let service = hosts::service(&arguments.server, hosts::PATIENCE_DEFAULT)?;
    let summary = Runtime::new()?.block_on(service.cancel(&arguments.case))?;
    output::print(&match format {
        Format::Json => prosecute_report::json(&summary),
        _ => format!(
            "case {} is closed: {}\n",
            summary.case,
            summary.verdict.map_or("no verdict", Verdict::as_str)
        ),
    })?;
    Ok(0)
}
