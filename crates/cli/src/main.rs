//! The `prosecute` binary: arguments, wiring and progress.
//!
//! Invariant: no rules. It never decides a verdict, and any error of its own exits 1.

mod args;
mod builder;
mod calibrate;
mod cases;
mod casting;
mod ci;
mod court;
mod decisions;
mod demo;
mod doctor;
mod error;
mod export;
mod guard;
mod history;
mod human_decision;
mod manifest;
mod models;
mod output;
mod probes;
mod process;
mod progress;
mod pull_request;
mod reporting;
mod run;
mod serve;
mod show;
mod spend;
mod submit;
mod webhooks;

use std::process::ExitCode;

use clap::Parser;
use prosecute_backend::embedded::StateDir;
use prosecute_protocol::case::{HumanDecision, Stage};
use prosecute_protocol::report::{Report, Verdict};
use prosecute_report::inert;
use prosecute_telemetry::{LogFormat, Telemetry};

use crate::args::{Cli, Command, Format};
use crate::error::CliError;
use crate::human_decision::Keeper;

fn main() -> ExitCode {
    prosecute_verifier::serve_as_helper();
    let is_guard = std::env::args_os().nth(1).is_some_and(|command| command == "guard");
    let blocked = if is_guard { guard::DENIED } else { Verdict::Blocked.exit_code() };
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        // Clap's own code for bad usage is 2, which here means a failed review.
        Err(error) => return if error.print().is_err() || error.use_stderr() { blocked } else { 0 }.into(),
    };
    let (format, reports) = (cli.format, cli.command.reports().cloned());
    let is_review =
        matches!(cli.command, Command::Run(_) | Command::Resume(_) | Command::Rails(_) | Command::Submit(_));
    let (role, log) = cli.command.role();
    let (_telemetry, untraced) = Telemetry::start(role, log);
    untraced.inspect(|error| match log {
        Some(_) => tracing::warn!("no traces are sent: {error}"),
        None => output::tell(inert(&format!("warning: no traces are sent: {error}"))),
    });
    let code = execute(cli).unwrap_or_else(|error| {
        match log {
            Some(LogFormat::Json) => tracing::error!("{error}"),
            _ => output::complain(&error),
        }
        // The error is on stderr already, and the exit code is the same either way.
        let refusal = Report::refusal(error.to_string());
        let _ = reports.iter().try_for_each(|reports| reports.write_files(&refusal));
        reports.iter().for_each(|reports| reports.post(&refusal));
        if is_review && ![Format::Text, Format::Csv].contains(&format) {
            let _ = output::print(&reporting::render(&refusal, format));
        }
        blocked
    });
    if code != 0 && reports.is_some_and(|reports| reports.report_only) {
        output::tell(format_args!("The exit code would be {code}, and --report-only makes it 0."));
        return ExitCode::SUCCESS;
    }
    code.into()
}

fn execute(mut cli: Cli) -> Result<u8, CliError> {
    let prints_report = cli.command.reports().is_some()
        || matches!(cli.command, Command::Show(_) | Command::Demo(_) | Command::Dismiss(_) | Command::Override(_));
    match cli.format {
        Format::Text | Format::Json => {}
        Format::Csv if matches!(cli.command, Command::Spend(_)) => {}
        format if prints_report && format != Format::Csv => {}
        _ => return Err(CliError::NoSuchFormat),
    }
    cli.command.reports().iter().try_for_each(|reports| reports.prepare())?;
    match &mut cli.command {
        Command::Rails(run) if run.builder.fix_with.is_some() => return Err(CliError::OnlyForRun),
        Command::Calibrate(it) if it.run.builder.fix_with.is_some() => return Err(CliError::OnlyForRun),
        // A builder works in the working tree, whatever the job names.
        Command::Run(run) if run.builder.fix_with.is_some() => {}
        Command::Run(arguments) | Command::Rails(arguments) => arguments.input.take_from_ci()?,
        Command::Submit(arguments) => arguments.input.take_from_ci()?,
        _ => {}
    }
    // Workers and verifiers keep nothing, and may have no home.
    let state = cases::state_dir(cli.state_dir);
    if let Some(reports) = cli.command.reports().filter(|reports| reports.post).cloned()
        && let Some(decision) = hear_comments(&mut cli.command, state.as_ref().ok())?
    {
        let reason = "no review of this head is on record".to_owned();
        let report = Report { overridden: Some(decision), ..Report::refusal(reason) };
        return reports.deliver(&report, cli.format).map(|()| report.exit_code());
    }
    match cli.command {
        Command::Run(arguments) => run::run(*arguments, &state?, cli.format),
        Command::Resume(arguments) => run::resume(*arguments, &state?, cli.format),
        Command::Show(arguments) => show::show(&arguments, &state?, cli.format),
        Command::Replay(arguments) => show::replay(&arguments, &state?, cli.format),
        Command::Rails(arguments) => run::rails(*arguments, &state?, cli.format),
        Command::Calibrate(arguments) => calibrate::calibrate(*arguments, &state?, cli.format),
        Command::Verify(arguments) => manifest::verify(&arguments, cli.format),
        Command::Doctor(arguments) => doctor::doctor(*arguments, &state?, cli.format),
        Command::Init(arguments) => doctor::init(&arguments),
        Command::Guard(arguments) => Ok(guard::guard(&arguments)),
        Command::Demo(arguments) => demo::demo(arguments, &state?, cli.format),
        Command::Submit(arguments) => submit::submit(*arguments, &state?, cli.format),
        Command::Cancel(arguments) => submit::cancel(&arguments, cli.format),
        Command::Dismiss(arguments) => human_decision::give(
            (arguments.case.as_deref(), Some(&arguments.finding)),
            &arguments.word,
            &state?,
            cli.format,
        ),
        Command::Override(arguments) => {
            human_decision::give((arguments.case.as_deref(), None), &arguments.word, &state?, cli.format)
        }
        Command::Decisions(arguments) => decisions::decisions(&arguments, &state?, cli.format),
        Command::Spend(arguments) => spend::spend(arguments, &state?, cli.format),
        Command::Coordinator(arguments) => serve::coordinator(*arguments, &state?),
        Command::Worker(arguments) => serve::worker(*arguments),
        Command::Verifier(arguments) => serve::verifier(*arguments),
    }
}

/// Returns an override that no case could take.
fn hear_comments(command: &mut Command, state: Option<&StateDir>) -> Result<Option<HumanDecision>, CliError> {
    let Some(forge) = pull_request::Forge::of_job()? else {
        output::tell("note: this is no job for a pull request on GitHub, so nothing is posted");
        return Ok(None);
    };
    let unsigned = Default::default();
    let (input, keeper) = match (command, state) {
        (Command::Run(run), Some(state)) => (&mut run.input, Keeper { state, server: None, signing: &run.signing }),
        (Command::Submit(submit), Some(state)) => {
            (&mut submit.input, Keeper { state, server: Some(submit.server.clone()), signing: &unsigned })
        }
        _ => return Err(CliError::NotTheJobs),
    };
    // A pull request has one summary, which is of its change.
    let job = input.ci.as_mut().filter(|_| input.stage == Stage::Change).ok_or(CliError::NotTheJobs)?;
    input.heard = forge.obey(&keeper, &input.repo);
    if input.heard.is_outdated {
        // Or it would cancel the newer head's case, and be taken for the last.
        job.name += " (outdated)";
    }
    Ok(input.heard.loose_override.take())
}
