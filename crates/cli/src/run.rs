//! `run`, `rails` and `resume`.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use prosecute_backend::embedded::{FileBlobs, StateDir};
use prosecute_protocol::calibration::Score;
use prosecute_protocol::case::{AskedCaps, Caps, Opening, ReviewRequest, Stage};
use prosecute_protocol::ids::{BlobId, CaseId, Lens};
use prosecute_protocol::money::Dollars;
use prosecute_protocol::rails::Waiver;
use prosecute_protocol::report::{Plan, REPORT_SCHEMA, Report};
use prosecute_protocol::text::count;
use prosecute_repo::{Change, DiffSource, Input, user_name};
use prosecute_report::inert;
use prosecute_verifier::Backend;
use prosecute_worker::{ModelName, Price, estimate};

use crate::args::{
    Format, InputArgs, ModelArgs, ReportArgs, ResumeArgs, RunArgs, SandboxChoice, SigningArgs, WebhookArgs,
};
use crate::builder::{self, Round};
use crate::calibrate::Archive;
use crate::cases::{self, Launch, Names};
use crate::court::{Court, Outlets, start_verifier};
use crate::error::CliError;
use crate::models::{self, absolute, price};
use crate::{history, manifest, output, submit, webhooks};

pub(crate) fn run(arguments: RunArgs, state: &StateDir, format: Format) -> Result<u8, CliError> {
    if arguments.dry_run {
        return dry_run(&arguments, state, format).map(|()| 0);
    }
    let report = match &arguments.builder.fix_with {
        Some(command) => builder::work_with(command, &arguments, state)?,
        None => prosecute(&arguments, state)?,
    };
    conclude(&report, &arguments.reports, state, format)
}

/// A case with no model and nothing for lenses to read.
pub(crate) fn rails(mut arguments: RunArgs, state: &StateDir, format: Format) -> Result<u8, CliError> {
    arguments.model.model = None;
    if arguments.input.stage == Stage::Spec {
        return Err(CliError::OnlyForChange("rails"));
    }
    if arguments.dry_run {
        return run(arguments, state, format);
    }
    let change = Change::gather(&run_input(&arguments, state)?)?;
    conclude(&hear(&arguments, change, Hearing::Rails, state)?.0, &arguments.reports, state, format)
}

fn conclude(report: &Report, wanted: &ReportArgs, state: &StateDir, format: Format) -> Result<u8, CliError> {
    report.case.iter().try_for_each(|case| wanted.write_manifest(|| manifest::kept(state, case)))?;
    wanted.deliver(report, format)?;
    output::suggest(report, None, true);
    Ok(report.exit_code())
}

pub(crate) fn prosecute(arguments: &RunArgs, state: &StateDir) -> Result<Report, CliError> {
    Ok(hear(arguments, Change::gather(&run_input(arguments, state)?)?, Hearing::Review, state)?.0)
}

pub(crate) fn notes_on_input(change: &Change, executable: bool) -> Result<Vec<String>, CliError> {
    if let Some(what) = change.needs_sandbox_for().filter(|_| !executable) {
        return Err(CliError::MustRun(what));
    }
    let lacks_spec = !change.readings().is_empty() && !change.has_spec();
    let reader = if change.stage() == Stage::Tests { Lens::TEST_STRENGTH } else { Lens::SPEC_DIFF };
    let unrun = "with --sandbox none nothing is run, so all evidence is traced";
    let notes = [
        (change.is_runnable() && !executable).then(|| unrun.to_owned()),
        lacks_spec.then(|| {
            format!("no --spec was given, so {reader} had no criteria, and only the change's own words to hold it to")
        }),
    ];
    Ok(notes.into_iter().flatten().collect())
}

pub(crate) enum Hearing<'a> {
    Rails,
    Review,
    /// Of what a builder has made of the last.
    Round(&'a Round<'a>),
}

/// Returns the report, and the charge that it answers.
pub(crate) fn hear(
    arguments: &RunArgs,
    change: Change,
    hearing: Hearing,
    state: &StateDir,
) -> Result<(Report, ReviewRequest), CliError> {
    arguments.input.check_against_job(&change)?;
    let is_review = !matches!(hearing, Hearing::Rails);
    let mut launch = Launch {
        record: arguments.model.record.as_ref().map(|directory| absolute(directory).display().to_string()),
        pace: arguments.pace,
        running: arguments.running.clone(),
        names: Some(Names::of(&arguments.input, &change)),
        ..Launch::new(change.root().map(|root| root.display().to_string()), BlobId::of(b""))
    };
    let mut notes = if is_review { launch.hire(arguments, &change)? } else { Vec::new() };
    let (mut caps, models) = (launch.caps(arguments.caps.asked().or(change.caps()))?, launch.prepare()?);
    let outlets = outlets(&arguments.webhooks, &arguments.signing)?;
    let has_tests =
        change.projects().iter().any(|project| project.suite.is_some()) && arguments.input.rails_result.is_none();
    let executable =
        arguments.running.sandbox != Some(SandboxChoice::None) && change.is_runnable() && (is_review || has_tests);
    notes.extend(is_review.then(|| notes_on_input(&change, executable)).transpose()?.unwrap_or_default());
    state.create()?;
    let verifier = executable.then(|| start_verifier(state, &launch.running, launch.root.as_deref())).transpose()?;
    let is_fallback = verifier.as_ref().is_some_and(|it| it.backend() == Backend::Landlock)
        && arguments.running.sandbox != Some(SandboxChoice::Landlock);
    notes.extend(
        is_fallback.then(|| {
            "bubblewrap does not run here, so the built-in sandbox was used, which has no loopback".to_owned()
        }),
    );
    let mut request = change.store(&FileBlobs::new(state))?;
    request.notes.splice(..0, notes);
    if !is_review {
        (request.chunks, request.lenses, request.criteria) = Default::default();
    }
    launch.stored_change = request.stored_change.clone();
    if let Hearing::Round(round) = hearing {
        round.follow_on(&mut request, &mut launch, state)?;
        let whole = AskedCaps { usd: caps.usd.map(Dollars), tokens: Some(caps.tokens), ..AskedCaps::default() };
        caps = caps.with(launch.left_of(whole));
    } else {
        launch.inputs = history::inputs(&request, &launch, outlets.signer.is_some());
        if let Some(report) = history::consult(state, &mut launch, &mut request, &arguments.input)? {
            verifier.inspect(|verifier| verifier.clean_up());
            return Ok((report, request));
        }
    }
    let court = Court::new(state)?;
    let workers = court.workers(models, &launch)?;
    let opening = Opening { scores: scores(&launch, state), ..launch.opening(caps, executable, request.clone()) };
    let case = opening.case.clone();
    announce(&case, opening.model.as_deref(), opening.caps);
    court.wait(court.coordinator.open(opening))?;
    launch.save(state, &case)?;
    Ok((court.sit(&case, &launch, (workers, verifier), outlets)?, request))
}

fn outlets(webhooks: &WebhookArgs, signing: &SigningArgs) -> Result<Outlets, CliError> {
    Ok(Outlets {
        webhooks: webhooks::prepare(webhooks, |warning| output::tell(format_args!("warning: {warning}")))?,
        signer: signing.signer()?,
    })
}

fn scores(launch: &Launch, state: &StateDir) -> Vec<Score> {
    launch.root.as_ref().map(|root| Archive::of(state, root.as_ref()).scores()).unwrap_or_default()
}

pub(crate) fn resume(arguments: ResumeArgs, state: &StateDir, format: Format) -> Result<u8, CliError> {
    let wanted = (&arguments.reports, format);
    if let Some((server, case)) = arguments.server.as_ref().zip(arguments.case.as_ref()) {
        let case = case.parse()?;
        return submit::resume(server, &case, arguments.caps, state.cases()?.contains(&case).then_some(state), wanted);
    }
    let (case, mut launch) = cases::find(state, arguments.case.as_deref(), &arguments.repo)?;
    if let Some(server) = &launch.server {
        return submit::resume(server, &case, arguments.caps, Some(state), wanted);
    }
    let outlets = outlets(&arguments.webhooks, &arguments.signing)?;
    if let Some(report) = cases::filed_report(state, &case)?.filter(Report::is_final) {
        output::tell(format_args!("case {case} has its verdict already, on the change as it was then"));
        return conclude(&report, &arguments.reports, state, format);
    }
    launch.adjust(arguments.pace, arguments.base_url);
    launch.running = arguments.running.or(launch.running);
    let court = Court::new(state)?;
    let mut opening = court.wait(court.coordinator.load(&case))?;
    // A dollar cap that binds only the priced models of the case can still be raised.
    if opening.caps.usd.is_none() {
        launch.caps(arguments.caps.asked())?;
    }
    opening.caps = opening.caps.with(launch.left_of(arguments.caps.asked()));
    let workers = court.workers(launch.prepare()?, &launch)?;
    let verifier =
        opening.executable.then(|| start_verifier(state, &launch.running, launch.root.as_deref())).transpose()?;
    launch.save(state, &case)?;
    announce(&case, opening.model.as_deref(), opening.caps);
    state.set_report(&case, None)?;
    court.wait(court.coordinator.resume(&case, opening.caps, scores(&launch, state)))?;
    conclude(&court.sit(&case, &launch, (workers, verifier), outlets)?, &arguments.reports, state, format)
}

fn dry_run(arguments: &RunArgs, state: &StateDir, format: Format) -> Result<(), CliError> {
    let change = Change::gather(&run_input(arguments, state)?)?;
    let price = price(&arguments.model)?;
    models::caps(arguments.caps.asked().or(change.caps()), arguments.model.model.iter().map(|name| (name, price)))?;
    print_plan(&change, price, format)
}

pub(crate) fn print_plan(change: &Change, price: Option<Price>, format: Format) -> Result<(), CliError> {
    let readings = change.readings();
    let plan = Plan {
        schema: REPORT_SCHEMA,
        compared: change.compared().clone(),
        files: change.files().to_vec(),
        chunks: readings.len(),
        estimate: estimate(&readings, price),
        lenses: change.lenses(),
        notes: change.notes().to_vec(),
    };
    match format {
        Format::Json => output::print(&prosecute_report::json(&plan)),
        _ => output::print(&prosecute_report::plan(&plan, output::width())),
    }
}

pub(crate) fn announce(case: &CaseId, model: Option<&str>, Caps { passes, usd, tokens, time_ms }: Caps) {
    let money = usd.map_or(format!("{tokens} tokens"), |usd| usd.to_string());
    let time = humantime::format_duration(Duration::from_millis(time_ms));
    let what = match model {
        Some(model) => format!("{model}, capped at {money}, {time} and {}", count(passes as usize, "pass")),
        None => "the rails alone".to_owned(),
    };
    output::tell(inert(&format!("case {case}: {what}")));
}

/// `prosecute run > report.json` makes the file before we look.
pub(crate) fn redirections() -> impl Iterator<Item = PathBuf> {
    ["/proc/self/fd/1", "/proc/self/fd/2"].into_iter().filter_map(|link| fs::read_link(link).ok())
}

pub(crate) fn run_input(arguments: &RunArgs, state: &StateDir) -> Result<Input, CliError> {
    let mut input = input(&arguments.input, Some(&arguments.model), state)?;
    input.own_files.extend(arguments.reports.files().chain(arguments.signing.file()));
    Ok(input)
}

pub(crate) fn waiver(given: &InputArgs) -> Result<Option<Waiver>, CliError> {
    let Some((hash, why)) = given.waive_rails.clone().zip(given.why.clone()) else { return Ok(None) };
    let by = given.by.clone().or_else(|| user_name(&given.repo)).ok_or(CliError::NoWaiverName)?;
    Ok(Some(Waiver { hash, by, why }))
}

pub(crate) fn input(given: &InputArgs, model: Option<&ModelArgs>, state: &StateDir) -> Result<Input, CliError> {
    let of_model =
        |it: &ModelArgs| [it.record.clone(), it.model.as_ref().and_then(ModelName::recording), it.prices.clone()];
    let named = model.into_iter().flat_map(of_model).chain([given.spec.clone()]);
    let source =
        |path: &PathBuf| if path.as_os_str() == "-" { DiffSource::Stdin } else { DiffSource::File(path.clone()) };
    Ok(Input {
        directory: given.repo.clone(),
        base: given.base.clone(),
        head: given.head.clone(),
        diff: given.diff.as_ref().map(source),
        stage: given.stage,
        spec: given.spec.clone(),
        plans: given.plan.clone(),
        wants_surface: given.lens.is_some(),
        is_builders: false,
        request: given.ci.as_ref().and_then(|job| job.description.clone()),
        contracts: given.contract.clone(),
        rails_command: given.rails_command.clone(),
        waiver: waiver(given)?,
        rails_result: given.rails_result.clone(),
        all_projects: false,
        chunk_lines: given.chunk_lines,
        own_files: named.flatten().chain(redirections()).chain([state.path().to_owned()]).collect(),
    })
}
