//! `run`, `rails` and `resume`.

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};
use std::{env, fs};

use prosecute_backend::embedded::{FileBlobs, StateDir};
use prosecute_protocol::text::count;
use prosecute_protocol::{Caps, CaseId, Opening, Plan, REPORT_SCHEMA, Report, Usd, Verdict, Waiver};
use prosecute_repo::{Change, DiffSource, Input, user_name};
use prosecute_report::inert;
use prosecute_verifier::Backend;
use prosecute_worker::{Model, ModelName, ModelSettings, Price, PriceTable, estimate};

use crate::args::{CapArgs, Format, InputArgs, ModelArgs, ResumeArgs, RunArgs, SandboxChoice};
use crate::cases::{self, Launch};
use crate::court::{Court, start_verifier};
use crate::error::CliError;
use crate::output;

const CAPS_USUAL: Caps = Caps { passes: 8, usd: Some(Usd::dollars(20)), tokens: 30_000_000, time_ms: 60 * 60 * 1000 };
const OUTPUT_TOKENS_USUAL: u64 = 16_000;

pub(crate) fn run(arguments: RunArgs, state: &StateDir, format: Format) -> Result<u8, CliError> {
    if arguments.dry_run {
        return dry_run(&arguments, state, format).map(|()| 0);
    }
    conclude(&prosecute(arguments, state)?, format)
}

/// A case with no model and nothing for lenses to read.
pub(crate) fn rails(mut arguments: RunArgs, state: &StateDir, format: Format) -> Result<u8, CliError> {
    arguments.model.model = None;
    if arguments.dry_run {
        return run(arguments, state, format);
    }
    let change = Change::gather(&input(&arguments.input, Some(&arguments.model), state)?)?;
    conclude(&open_case(arguments, change, None, state)?, format)
}

fn conclude(report: &Report, format: Format) -> Result<u8, CliError> {
    output::report(report, format)?;
    output::suggest(report);
    Ok(report.verdict.exit_code())
}

pub(crate) fn prosecute(arguments: RunArgs, state: &StateDir) -> Result<Report, CliError> {
    let change = Change::gather(&input(&arguments.input, Some(&arguments.model), state)?)?;
    let name = arguments.model.model.clone().ok_or(CliError::NoModel)?;
    let settings = ModelSettings {
        name: name.recording().map_or(name, |directory| ModelName::replay(&absolute(&directory))),
        base_url: arguments.model.base_url.clone(),
        price: price(&arguments.model)?,
        effort: arguments.model.effort.clone(),
        max_output_tokens: arguments.pace.max_output_tokens.unwrap_or(OUTPUT_TOKENS_USUAL),
    };
    open_case(arguments, change, Some(settings), state)
}

fn notes_on(model: &ModelSettings, change: &Change, executable: bool) -> Vec<String> {
    let unpriced =
        format!("{} has no price, so only the caps on tokens, passes and time apply; --price gives it one", model.name);
    let has_chunks = !change.dossier_sizes().is_empty();
    let notes = [
        (model.price.is_none(), unpriced.as_str()),
        (
            model.name.recording().is_some(),
            "the model's replies are recorded ones; the loop and every sandbox run are live",
        ),
        (change.is_runnable() && !executable, "with --sandbox none nothing is run, so all evidence is traced"),
        (
            has_chunks && !change.has_spec(),
            "no --spec was given, so spec-diff had only the change's own words to hold it to",
        ),
    ];
    notes.into_iter().filter(|(applies, _)| *applies).map(|(_, note)| note.to_owned()).collect()
}

fn prepare(settings: Option<&ModelSettings>) -> Result<Option<Model>, CliError> {
    Ok(settings.map(|settings| Model::prepare(settings, |name| env::var(name).ok())).transpose()?)
}

fn open_case(
    arguments: RunArgs,
    change: Change,
    settings: Option<ModelSettings>,
    state: &StateDir,
) -> Result<Report, CliError> {
    let price = settings.as_ref().and_then(|settings| settings.price);
    let caps = first_caps(&arguments, &change, price)?;
    let model = prepare(settings.as_ref())?;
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
    let launch = Launch {
        started: SystemTime::now(),
        root,
        subject: charge.subject.clone(),
        model: settings,
        record: arguments.model.record.map(|directory| absolute(&directory).display().to_string()),
        pace: arguments.pace,
        running: arguments.running,
    };
    let court = Court::new(state)?;
    let worker = model.map(|model| court.worker(model, &launch)).transpose()?;
    let (case, model) = (CaseId::from_random(fastrand::u64(..)), launch.model.as_ref().map(|it| it.name.to_string()));
    let opening =
        Opening { case: case.clone(), priced: price.is_some() || model.is_none(), model, caps, executable, charge };
    announce(&opening);
    court.wait(court.coordinator.open(opening))?;
    launch.save(state, &case)?;
    court.sit(&case, &launch, worker, verifier)
}

pub(crate) fn resume(arguments: ResumeArgs, state: &StateDir, format: Format) -> Result<u8, CliError> {
    let (case, mut launch) = cases::find(state, arguments.case.as_deref(), &arguments.repo)?;
    let is_final = |report: &Report| {
        matches!(report.verdict, Verdict::Pass | Verdict::Fail) && report.passes.iter().all(|pass| pass.complete)
    };
    if let Some(report) = state.report(&case)?.filter(is_final) {
        output::tell(format_args!("case {case} has its verdict already, on the change as it was then"));
        return conclude(&report, format);
    }
    (launch.pace, launch.running) = (arguments.pace.or(launch.pace), arguments.running.or(launch.running));
    if let Some(model) = &mut launch.model {
        model.base_url = arguments.base_url.or(model.base_url.take());
        model.max_output_tokens = launch.pace.max_output_tokens.unwrap_or(OUTPUT_TOKENS_USUAL);
        if arguments.caps.max_usd.is_some() && model.price.is_none() {
            return Err(CliError::NoPrice(model.name.clone()));
        }
    }
    let court = Court::new(state)?;
    let mut opening = court.wait(court.coordinator.load(&case))?;
    opening.caps = overridden(opening.caps, arguments.caps);
    let worker = prepare(launch.model.as_ref())?.map(|model| court.worker(model, &launch)).transpose()?;
    let verifier =
        opening.executable.then(|| start_verifier(state, &launch.running, launch.root.as_deref())).transpose()?;
    launch.save(state, &case)?;
    announce(&opening);
    court.wait(court.coordinator.resume(&case, opening.caps))?;
    conclude(&court.sit(&case, &launch, worker, verifier)?, format)
}

fn dry_run(arguments: &RunArgs, state: &StateDir, format: Format) -> Result<(), CliError> {
    let change = Change::gather(&input(&arguments.input, Some(&arguments.model), state)?)?;
    let (sizes, lenses, price) = (change.dossier_sizes(), change.lenses(), price(&arguments.model)?);
    first_caps(arguments, &change, price)?;
    let plan = Plan {
        schema: REPORT_SCHEMA,
        compared: change.compared().clone(),
        files: change.files().to_vec(),
        chunks: sizes.len(),
        estimate: estimate(&sizes, lenses.len(), price),
        lenses,
        notes: change.notes().to_vec(),
    };
    match format {
        Format::Json => output::print(&prosecute_report::json(&plan)),
        Format::Text => output::print(&prosecute_report::plan(&plan, output::width())),
    }
}

fn announce(opening: &Opening) {
    let Caps { passes, usd, tokens, time_ms } = opening.caps;
    let money = usd.map_or(format!("{tokens} tokens"), |usd| usd.to_string());
    let time = humantime::format_duration(Duration::from_millis(time_ms));
    let what = match &opening.model {
        Some(model) => format!("{model}, capped at {money}, {time} and {}", count(passes as usize, "pass")),
        None => "the rails alone".to_owned(),
    };
    output::tell(inert(&format!("case {}: {what}", opening.case)));
}

fn absolute(path: &Path) -> PathBuf {
    std::path::absolute(path).unwrap_or_else(|_| path.to_owned())
}

pub(crate) fn input(given: &InputArgs, model: Option<&ModelArgs>, state: &StateDir) -> Result<Input, CliError> {
    // `prosecute run > report.json` makes the file before we look.
    let redirections = ["/proc/self/fd/1", "/proc/self/fd/2"].into_iter().filter_map(|link| fs::read_link(link).ok());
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
        contracts: given.contract.clone(),
        rails_command: given.rails_command.clone(),
        waiver: given.waive_rails.clone().zip(given.why.clone()).map(waiver).transpose()?,
        rails_result: given.rails_result.clone(),
        all_projects: false,
        chunk_lines: given.chunk_lines,
        own_files: named.flatten().chain(redirections).chain([state.path().to_owned()]).collect(),
    })
}

pub(crate) fn price(model: &ModelArgs) -> Result<Option<Price>, CliError> {
    let table = PriceTable::load(model.prices.as_deref())?;
    Ok(model.price.or(model.model.as_ref().and_then(|name| name.price(&table))))
}

/// A flag overrides base's policy, and that the default.
fn first_caps(arguments: &RunArgs, change: &Change, price: Option<Price>) -> Result<Caps, CliError> {
    let policy = change.caps();
    let policy =
        CapArgs { max_passes: policy.passes, max_usd: policy.usd, max_tokens: policy.tokens, max_time: policy.time };
    let usual = Caps { usd: price.and(CAPS_USUAL.usd), ..CAPS_USUAL };
    let caps = overridden(overridden(usual, policy), arguments.caps);
    match &arguments.model.model {
        Some(name) if caps.usd.is_some() && price.is_none() => Err(CliError::NoPrice(name.clone())),
        _ => Ok(caps),
    }
}

fn overridden(caps: Caps, given: CapArgs) -> Caps {
    Caps {
        passes: given.max_passes.unwrap_or(caps.passes),
        usd: given.max_usd.or(caps.usd),
        tokens: given.max_tokens.unwrap_or(caps.tokens),
        time_ms: given.max_time.map_or(caps.time_ms, |time| time.as_millis().try_into().unwrap_or(u64::MAX)),
    }
}
