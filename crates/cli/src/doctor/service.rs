//! `doctor --server`: a known defect goes to trial in each pool of a service. No model is called.

use std::fs;
use std::path::Path;

use clap::Parser;
use prosecute_backend::embedded::{FileBlobs, StateDir};
use prosecute_client::{Listing, Remote};
use prosecute_protocol::api::{Fleet, Submission};
use prosecute_protocol::calibration::{CalibrationJob, CalibrationOutput};
use prosecute_protocol::case::{AskedCaps, ReviewRequest, Route};
use prosecute_protocol::finding::{Edit, Experiment, Side};
use prosecute_protocol::ids::Pool;
use prosecute_protocol::job::TrialBrief;
use prosecute_protocol::rails::Rails;
use prosecute_protocol::text::count;
use prosecute_repo::Change;

use super::Diagnosis;
use crate::args::RunArgs;
use crate::error::CliError;
use crate::process::Runner;
use crate::{demo, run, submit};

const NAME: &str = "(doctor)";
const PATH: &str = "sum.sh";
const SOUND: &str = "echo $(($1 + $2))\n";
const WRONG: &str = "echo $(($1 - $2))\n";
const TIME_MS_MAX: u64 = 4 * 60 * 1000;

pub(super) fn examine(diagnosis: &mut Diagnosis, server: &str, pools: &[Pool]) -> Result<(), CliError> {
    let (runner, remote) = (Runner::new()?, submit::remote(server, None)?);
    let fleet = runner.wait(remote.fleet()).map_err(CliError::from).map(|fleet| {
        let roles = [(fleet.coordinators, "coordinator"), (fleet.workers, "worker"), (fleet.verifiers, "verifier")];
        (fleet, roles.map(|(processes, role)| count(processes, role)).join(", "))
    });
    let Some(Fleet { models, pools: served, .. }) = diagnosis.record("service", fleet) else { return Ok(()) };
    let scratch = tempfile::tempdir().map_err(CliError::Runtime)?;
    let state = StateDir::at(scratch.path().join("state"));
    let blobs = Listing::new(FileBlobs::new(&state));
    let request = request(&scratch.path().join("repository"), &state, &blobs)?;
    let usual = [Pool::default()];
    for pool in [pools, &served, &usual].into_iter().find(|pools| !pools.is_empty()).unwrap_or_default() {
        let submission = Submission {
            repository: NAME.to_owned(),
            change: NAME.to_owned(),
            model: models.first().map(|model| model.name.clone()),
            cast: Default::default(),
            caps: AskedCaps { time_ms: Some(TIME_MS_MAX), ..AskedCaps::default() },
            executable: true,
            request: ReviewRequest {
                routes: vec![Route { project: String::new(), pool: Some(pool.to_string()) }],
                ..request.clone()
            },
            blobs: blobs.blobs(),
            supersedes: false,
            reuses: false,
        };
        diagnosis
            .record(&format!("pool {pool}"), runner.wait(try_pool(&remote, &submission, &blobs)).map(|it| ((), it)));
    }
    Ok(())
}

fn request(repository: &Path, state: &StateDir, blobs: &Listing<FileBlobs>) -> Result<ReviewRequest, CliError> {
    let make = || {
        fs::create_dir(repository)?;
        fs::write(repository.join(PATH), SOUND)?;
        demo::begin_repository(repository, "Add")?;
        fs::write(repository.join(PATH), WRONG)
    };
    make().map_err(CliError::Runtime)?;
    let mut input = RunArgs::parse_from(["run", "--base", "main"]).input;
    input.repo = repository.into();
    let mut request = Change::gather(&run::input(&input, None, state)?)?.store(blobs)?;
    let experiment = Experiment {
        script: format!("sum=$(sh {PATH} 2 3); echo \"sum: $sum\"; test \"$sum\" = 5"),
        symptom: "sum: -1".to_owned(),
        fix: vec![Edit { path: PATH.to_owned(), find: WRONG.to_owned(), replace: SOUND.to_owned() }],
        ..Experiment::default()
    };
    let brief = TrialBrief {
        path: PATH.to_owned(),
        line: 1,
        side: Side::Head,
        experiment,
        last_draft: true,
        is_rerun: false,
        was_flaky: false,
        takes_inconclusive: false,
    };
    (request.chunks, request.files, request.rails) = (Vec::new(), Vec::new(), Rails::default());
    Ok(ReviewRequest {
        calibration_jobs: vec![CalibrationJob::Trial(Box::new(brief))],
        is_calibration: true,
        ..request
    })
}

async fn try_pool(remote: &Remote, submission: &Submission, blobs: &Listing<FileBlobs>) -> Result<String, CliError> {
    let (accepted, _) = remote.submit(submission, &format!("{:x}", fastrand::u128(..)), blobs).await?;
    let mut report = remote.follow(&accepted.summary, drop).await?;
    match report.calibration_jobs.pop() {
        Some(CalibrationOutput::Trial(trial)) => match trial.rejection() {
            None => Ok("a known defect showed in its sandbox, and its fix cured it".to_owned()),
            Some(rejection) => Err(CliError::Trial(format!("a known defect was not reproduced: {}", rejection.detail))),
        },
        _ => Err(CliError::Trial(report.reason)),
    }
}
