//! `run` and `resume`.

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};
use std::{env, fs};

use prosecute_backend::embedded::{FileBlobs, StateDir};
use prosecute_protocol::{Caps, CaseId, Opening, Plan, REPORT_SCHEMA, Report, Usd, Verdict};
use prosecute_repo::{Change, DiffSource, Input};
use prosecute_report::inert;
use prosecute_worker::{Model, ModelName, ModelSettings, Price, PriceTable, estimate};

use crate::args::{CapArgs, Format, ResumeArgs, RunArgs, SandboxChoice};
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
    conclude(&prosecute(arguments, state, Vec::new())?, format)
}

fn conclude(report: &Report, format: Format) -> Result<u8, CliError> {
    output::report(report, format)?;
    output::suggest(report);
    Ok(report.verdict.exit_code())
}

pub(crate) fn prosecute(arguments: RunArgs, state: &StateDir, mut notes: Vec<String>) -> Result<Report, CliError> {
    let change = Change::gather(&input(&arguments, state))?;
    let name = arguments.model.model.clone().ok_or(CliError::NoModel)?;
    let price = price(&arguments)?;
    let caps = first_caps(&arguments, &change, price)?;
    if price.is_none() {
        notes.push(format!(
            "{name} has no price, so only the caps on tokens, passes and time apply; --price gives it one"
        ));
    }
    if name.recording().is_some() {
        notes.push("the model's replies are recorded ones; the loop and every sandbox run are live".to_owned());
    }
    if arguments.sandbox == SandboxChoice::None && !change.is_bare() {
        notes.push("with --sandbox none nothing is run, so all evidence is traced".to_owned());
    }
    let settings = ModelSettings {
        name: name.recording().map_or(name, |directory| ModelName::replay(&absolute(&directory))),
        base_url: arguments.model.base_url,
        price,
        effort: arguments.model.effort,
        max_output_tokens: arguments.pace.max_output_tokens.unwrap_or(OUTPUT_TOKENS_USUAL),
    };
    let model = Model::prepare(&settings, |name| env::var(name).ok())?;
    state.create()?;
    let executable = arguments.sandbox != SandboxChoice::None && !change.is_bare() && !change.files().is_empty();
    let verifier = executable.then(|| start_verifier(state, arguments.running)).transpose()?;
    let root = change.root().map(|root| root.display().to_string());
    let mut charge = change.store(&FileBlobs::new(state))?;
    charge.notes.splice(..0, notes);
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
    let worker = court.worker(model, &launch)?;
    let case = CaseId::from_random(fastrand::u64(..));
    let opening = Opening {
        case: case.clone(),
        model: launch.model.name.to_string(),
        priced: price.is_some(),
        caps,
        executable,
        charge,
    };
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
    launch.model.base_url = arguments.base_url.or(launch.model.base_url);
    launch.model.max_output_tokens = launch.pace.max_output_tokens.unwrap_or(OUTPUT_TOKENS_USUAL);
    if arguments.caps.max_usd.is_some() && launch.model.price.is_none() {
        return Err(CliError::NoPrice(launch.model.name));
    }
    let court = Court::new(state)?;
    let mut opening = court.wait(court.coordinator.load(&case))?;
    opening.caps = overridden(opening.caps, arguments.caps);
    let worker = court.worker(Model::prepare(&launch.model, |name| env::var(name).ok())?, &launch)?;
    let verifier = opening.executable.then(|| start_verifier(state, launch.running)).transpose()?;
    launch.save(state, &case)?;
    announce(&opening);
    court.wait(court.coordinator.resume(&case, opening.caps))?;
    conclude(&court.sit(&case, &launch, worker, verifier)?, format)
}

fn dry_run(arguments: &RunArgs, state: &StateDir, format: Format) -> Result<(), CliError> {
    let change = Change::gather(&input(arguments, state))?;
    let (sizes, lenses, price) = (change.dossier_sizes(), change.lenses(), price(arguments)?);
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
    output::tell(inert(&format!(
        "case {}: {}, capped at {money}, {time} and pass {passes}",
        opening.case, opening.model
    )));
}

fn absolute(path: &Path) -> PathBuf {
    std::path::absolute(path).unwrap_or_else(|_| path.to_owned())
}

fn input(arguments: &RunArgs, state: &StateDir) -> Input {
    let (given, model) = (&arguments.input, &arguments.model);
    // `prosecute run > report.json` makes the file before we look.
    let redirections = ["/proc/self/fd/1", "/proc/self/fd/2"].into_iter().filter_map(|link| fs::read_link(link).ok());
    let named = [
        model.record.clone(),
        model.model.as_ref().and_then(ModelName::recording),
        model.prices.clone(),
        given.spec.clone(),
    ];
    let source =
        |path: &PathBuf| if path.as_os_str() == "-" { DiffSource::Stdin } else { DiffSource::File(path.clone()) };
    Input {
        directory: given.repo.clone(),
        base: given.base.clone(),
        head: given.head.clone(),
        diff: given.diff.as_ref().map(source),
        spec: given.spec.clone(),
        contracts: given.contract.clone(),
        rails_command: given.rails_command.clone(),
        chunk_lines: given.chunk_lines,
        own_files: named.into_iter().flatten().chain(redirections).chain([state.path().to_owned()]).collect(),
    }
}

fn price(arguments: &RunArgs) -> Result<Option<Price>, CliError> {
    let table = PriceTable::load(arguments.model.prices.as_deref())?;
    Ok(arguments.model.price.or(arguments.model.model.as_ref().and_then(|name| name.price(&table))))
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
