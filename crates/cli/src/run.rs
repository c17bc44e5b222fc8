//! `run`, `rails` and `resume`.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use prosecute_backend::embedded::{FileBlobs, StateDir};
use prosecute_protocol::text::count;
use prosecute_protocol::{Caps, CaseId, Opening, Plan, REPORT_SCHEMA, Report, Score, Waiver};
use prosecute_repo::{Change, DiffSource, Input, user_name};
use prosecute_report::inert;
use prosecute_verifier::Backend;
use prosecute_worker::{ModelName, ModelSettings, Price, estimate};

use crate::args::{
    Format, InputArgs, ModelArgs, ReportArgs, ResumeArgs, RunArgs, SandboxChoice, SigningArgs, WebhookArgs,
};
use crate::calibrate::Archive;
use crate::cases::{self, Launch, Names};
use crate::court::{Court, Outlets, start_verifier};
use crate::error::CliError;
use crate::models::{self, OUTPUT_TOKENS_USUAL, absolute, price};
use crate::{history, manifest, output, submit, webhooks};

const RECORDED: &str = "the model's replies are recorded ones; the loop and every sandbox run are live";

pub(crate) fn run(arguments: RunArgs, state: &StateDir, format: Format) -> Result<u8, CliError> {
    if arguments.dry_run {
        return dry_run(&arguments, state, format).map(|()| 0);
    }
    let reports = arguments.reports.clone();
    conclude(&prosecute(arguments, state)?, &reports, state, format)
}

/// A case with no model and nothing for lenses to read.
pub(crate) fn rails(mut arguments: RunArgs, state: &StateDir, format: Format) -> Result<u8, CliError> {
    arguments.model.model = None;
    if arguments.dry_run {
        return run(arguments, state, format);
    }
    let (change, reports) = (Change::gather(&run_input(&arguments, state)?)?, arguments.reports.clone());
    conclude(&open_case(arguments, change, None, Vec::new(), state)?, &reports, state, format)
}

fn conclude(report: &Report, wanted: &ReportArgs, state: &StateDir, format: Format) -> Result<u8, CliError> {
    report.case.iter().try_for_each(|case| wanted.write_manifest(|| manifest::kept(state, case)))?;
    wanted.deliver(report, format)?;
    output::suggest(report, None, true);
    Ok(report.exit_code())
}

pub(crate) fn prosecute(arguments: RunArgs, state: &StateDir) -> Result<Report, CliError> {
    let change = Change::gather(&run_input(&arguments, state)?)?;
    let (settings, fallbacks) = models::settings(&arguments.model, arguments.pace)?;
    open_case(arguments, change, Some(settings), fallbacks, state)
}

fn notes_on(model: &ModelSettings, change: &Change, executable: bool) -> Vec<String> {
    let unpriced = model.price.is_none().then(|| Opening::note_on_unpriced(&model.name.to_string()));
    let recorded = model.name.recording().map(|_| RECORDED.to_owned());
    unpriced.into_iter().chain(recorded).chain(notes_on_input(change, executable)).collect()
}

pub(crate) fn notes_on_input(change: &Change, executable: bool) -> Vec<String> {
    let has_chunks = !change.readings().is_empty();
    let notes = [
        (change.is_runnable() && !executable, "with --sandbox none nothing is run, so all evidence is traced"),
        (
            has_chunks && !change.has_spec(),
            "no --spec was given, so spec-diff had only the change's own words to hold it to",
        ),
    ];
    notes.into_iter().filter(|(applies, _)| *applies).map(|(_, note)| note.to_owned()).collect()
}

fn open_case(
    arguments: RunArgs,
    change: Change,
    settings: Option<ModelSettings>,
    fallbacks: Vec<ModelSettings>,
    state: &StateDir,
) -> Result<Report, CliError> {
    let price = settings.as_ref().and_then(|settings| settings.price);
    let caps = first_caps(&arguments, &change, price)?;
    let model = settings.as_ref().map(|settings| models::prepare(settings, &fallbacks)).transpose()?;
    let (outlets, names) = (outlets(&arguments.webhooks, &arguments.signing)?, Names::of(&arguments.input, &change));
    state.create()?;
    let has_tests =
        change.projects().iter().any(|project| project.suite.is_some()) && arguments.input.rails_result.is_none();
    let executable = arguments.running.sandbox != Some(SandboxChoice::None)
        && change.is_runnable()
        && (model.is_some() || has_tests);
    let root = change.root().map(|root| root.display().to_string());
    let verifier = executable.then(|| start_verifier(state, &arguments.running, root.as_deref())).transpose()?;
    let mut notes = settings.as_ref().map(|settings| notes_on(settings, &change, executable)).unwrap_or_default();
    let is_fallback = verifier.as_ref().is_some_and(|it| it.backend() == Backend::Landlock)
        && arguments.running.sandbox != Some(SandboxChoice::Landlock);
    notes.extend(
        is_fallback.then(|| {
            "bubblewrap does not run here, so the built-in sandbox was used, which has no loopback".to_owned()
        }),
    );
    let mut charge = change.store(&FileBlobs::new(state))?;
    charge.notes.splice(..0, notes);
    if model.is_none() {
        (charge.chunks, charge.lenses) = (Vec::new(), Vec::new());
    }
    let mut launch = Launch {
        model: settings,
        fallbacks,
        record: arguments.model.record.map(|directory| absolute(&directory).display().to_string()),
        pace: arguments.pace,
        running: arguments.running,
        names: Some(names),
        ..Launch::new(root, charge.subject.clone())
    };
    launch.inputs = history::inputs(&charge, &launch, outlets.signer.is_some());
    if let Some(report) = history::consult(state, &launch, &mut charge, &arguments.input)? {
        verifier.inspect(|verifier| verifier.clean_up());
        return Ok(report);
    }
    let court = Court::new(state)?;
    let worker = model.map(|model| court.worker(model, &launch)).transpose()?;
    let (case, model) = (CaseId::from_random(fastrand::u64(..)), launch.model.as_ref().map(|it| it.name.to_string()));
    let opening = Opening {
        case: case.clone(),
        priced: price.is_some() || model.is_none(),
        model,
        caps,
        executable,
        charge,
        origin: None,
        scores: scores(&launch, state),
    };
    announce(&case, opening.model.as_deref(), opening.caps);
    court.wait(court.coordinator.open(opening))?;
    launch.save(state, &case)?;
    court.sit(&case, &launch, (worker, verifier), outlets)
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
    if let Some(report) = state.report(&case)?.filter(Report::is_final) {
        output::tell(format_args!("case {case} has its verdict already, on the change as it was then"));
        return conclude(&report, &arguments.reports, state, format);
    }
    (launch.pace, launch.running) = (arguments.pace.or(launch.pace), arguments.running.or(launch.running));
    if let Some(model) = &mut launch.model {
        model.base_url = arguments.base_url.or(model.base_url.take());
        model.max_output_tokens = launch.pace.max_output_tokens.unwrap_or(OUTPUT_TOKENS_USUAL);
        launch.fallbacks.iter_mut().for_each(|fallback| fallback.max_output_tokens = model.max_output_tokens);
        if arguments.caps.max_usd.is_some() && model.price.is_none() {
            return Err(CliError::NoPrice(model.name.clone()));
        }
    }
    let court = Court::new(state)?;
    let mut opening = court.wait(court.coordinator.load(&case))?;
    opening.caps = opening.caps.with(arguments.caps.asked());
    let worker =
        launch.model.as_ref().map(|it| court.worker(models::prepare(it, &launch.fallbacks)?, &launch)).transpose()?;
    let verifier =
        opening.executable.then(|| start_verifier(state, &launch.running, launch.root.as_deref())).transpose()?;
    launch.save(state, &case)?;
    announce(&case, opening.model.as_deref(), opening.caps);
    state.set_report(&case, None)?;
    court.wait(court.coordinator.resume(&case, opening.caps, scores(&launch, state)))?;
    conclude(&court.sit(&case, &launch, (worker, verifier), outlets)?, &arguments.reports, state, format)
}

fn dry_run(arguments: &RunArgs, state: &StateDir, format: Format) -> Result<(), CliError> {
    let change = Change::gather(&run_input(arguments, state)?)?;
    let price = price(&arguments.model)?;
    first_caps(arguments, &change, price)?;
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

pub(crate) fn input(given: &InputArgs, model: Option<&ModelArgs>, state: &StateDir) -> Result<Input, CliError> {
    let of_model =
        |it: &ModelArgs| [it.record.clone(), it.model.as_ref().and_then(ModelName::recording), it.prices.clone()];
    let named = model.into_iter().flat_map(of_model).chain([given.spec.clone()]);
    let waiver = |(hash, why)| {
        let by = given.by.clone().or_else(|| user_name(&given.repo)).ok_or(CliError::NoWaiverName)?;
        Ok::<_, CliError>(Waiver { hash, by, why })
    };
    let source =
        |path: &PathBuf| if path.as_os_str() == "-" { DiffSource::Stdin } else { DiffSource::File(path.clone()) };
    Ok(Input {
        directory: given.repo.clone(),
        base: given.base.clone(),
        head: given.head.clone(),
        diff: given.diff.as_ref().map(source),
        spec: given.spec.clone(),
        request: given.ci.as_ref().and_then(|job| job.description.clone()),
        contracts: given.contract.clone(),
        rails_command: given.rails_command.clone(),
        waiver: given.waive_rails.clone().zip(given.why.clone()).map(waiver).transpose()?,
        rails_result: given.rails_result.clone(),
        all_projects: false,
        chunk_lines: given.chunk_lines,
        own_files: named.flatten().chain(redirections()).chain([state.path().to_owned()]).collect(),
    })
}

/// A flag overrides base's policy, and that the default.
fn first_caps(arguments: &RunArgs, change: &Change, price: Option<Price>) -> Result<Caps, CliError> {
    models::caps(arguments.caps.asked().or(change.caps()), arguments.model.model.as_ref(), price)
}
