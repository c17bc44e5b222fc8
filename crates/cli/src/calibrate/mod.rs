//! `calibrate`.

mod archive;
mod venues;

use std::path::{Path, PathBuf};

use prosecute_backend::embedded::StateDir;
use prosecute_backend::now;
use prosecute_calibration::{Counsel, Order, PlantSet, Terms, choose_diff, read_measurement, score_of};
use prosecute_protocol::calibration::Measurement;
use prosecute_protocol::case::Stage;
use prosecute_protocol::ids::BlobId;
use prosecute_protocol::text::digest;
use prosecute_repo::Change;
use prosecute_report::inert;
use prosecute_telemetry::spans;

pub(crate) use self::archive::Archive;
use self::venues::{Chambers, Service};
use crate::args::{CalibrateArgs, Format, SandboxChoice};
use crate::cases::{Launch, Names};
use crate::error::CliError;
use crate::{models, output, run, submit};

const PLANTS_USUAL: usize = 12;
/// What its cases are billed under.
const CHANGE: &str = "(calibration)";

pub(crate) fn calibrate(arguments: CalibrateArgs, state: &StateDir, format: Format) -> Result<u8, CliError> {
    let given = &arguments.run;
    if given.model.record.is_some()
        || given.reports.files().next().is_some()
        || given.reports.report_only
        || given.reports.post
    {
        return Err(CliError::NotOneCase);
    }
    if given.input.stage != Stage::Change {
        return Err(CliError::OnlyForChange("calibrate"));
    }
    if given.running.sandbox == Some(SandboxChoice::None) {
        return Err(CliError::NeedsSandbox);
    }
    let archive = Archive::of(state, &given.input.repo);
    let against = arguments.against.as_deref().map(|name| earlier(name, &archive)).transpose()?;
    let set =
        arguments.plants_file.as_deref().map(PlantSet::read).transpose()?.or(against.as_ref().map(PlantSet::from));
    let concealed =
        [arguments.plants_file.clone(), arguments.save_plants.clone(), arguments.against.clone().map(PathBuf::from)];
    let (input, concealed) = (run::run_input(given, state)?, concealed.into_iter().flatten().collect::<Vec<_>>());
    let site = choose_diff(&input, set.as_ref(), arguments.plants.unwrap_or(PLANTS_USUAL), &concealed)?;
    let change = site.change(&[])?;
    if given.dry_run {
        output::tell("This is one case. A calibration has one for every one to three plants, and one with none.");
        return run::print_plan(&change, models::price(&given.model)?, format).map(|()| 0);
    }
    let repository = arguments.repository.clone().unwrap_or(Names::of(&given.input, &change).repository);
    let span = spans::calibration(&repository).entered();
    let mut chambers = chambers(&arguments, &change, repository, state)?;
    let seed = arguments.seed.or(set.as_ref().and_then(|set| set.seed)).unwrap_or_else(|| fastrand::u32(..).into());
    output::tell(inert(&format!("planting in {}, with seed {seed}", prosecute_report::compared(change.compared()))));

    let mut counsel = Counsel::new(&site, &mut chambers, given.caps.asked())?;
    let mut order =
        Order { plants: arguments.plants.unwrap_or(PLANTS_USUAL), sources: arguments.sources.clone(), seed };
    order.sources.sort();
    order.sources.dedup();
    // A model would not write the same plants twice, so what a seed gave is kept.
    let key = digest([&site.identity()?, &format!("{} {seed} {:?}", order.plants, order.sources)].map(String::as_str));
    let supply = match set.or_else(|| archive.plants(&key)) {
        Some(set) => counsel.take(set, arguments.plants.unwrap_or(usize::MAX))?,
        None => {
            let supply = counsel.make(&order)?;
            supply.is_repeatable().then(|| archive.keep_plants(&key, &counsel.set_of(&supply, seed))).transpose()?;
            supply
        }
    };
    if let Some(path) = &arguments.save_plants {
        output::write_file(path, &prosecute_report::json(&counsel.set_of(&supply, seed)))?;
    }
    let measured =
        counsel.measure(supply, &Terms { seed, floors: &arguments.min_recall, against: against.as_ref() })?;
    spans::note_measurement(&span, &measured);
    // First, so that what was paid for is seen even if it cannot be stored.
    output::print(&match format {
        Format::Json => prosecute_report::json(&measured),
        _ => prosecute_report::measurement(&measured, output::width()),
    })?;
    if let Some(score) = score_of(&measured, now()) {
        chambers.enter(score, &archive)?;
        archive.keep_measurement(&measured)?;
    }
    Ok(measured.verdict.exit_code())
}

fn earlier(name: &str, archive: &Archive) -> Result<Measurement, CliError> {
    if Path::new(name).is_file() {
        return Ok(read_measurement(Path::new(name))?);
    }
    archive.measurement(name)?.ok_or(CliError::NoMeasurement(name.to_owned()))
}

fn chambers<'a>(
    arguments: &CalibrateArgs,
    change: &Change,
    repository: String,
    state: &'a StateDir,
) -> Result<Chambers<'a>, CliError> {
    let given = &arguments.run;
    let names = Names { repository, change: CHANGE.to_owned() };
    let mut launch = Launch {
        pace: given.pace,
        running: given.running.clone(),
        names: Some(names.clone()),
        server: arguments.server.clone(),
        is_calibration: true,
        ..Launch::new(change.root().map(|root| root.display().to_string()), BlobId::of(b""))
    };
    let Some(server) = &arguments.server else {
        launch.hire(given, change)?;
        return Chambers::new(state, launch, None);
    };
    let remote = submit::remote(server, None)?;
    let (model, cast, _) = submit::cast(&remote, given.model.model.clone(), &given.casting, change)?;
    Chambers::new(state, launch, Some(Service { remote, names, model, cast }))
}
