//! A calibration's cases are heard as those of `run` are, or as those of `submit`.

use std::collections::BTreeMap;

use prosecute_backend::embedded::{FileBlobs, StateDir};
use prosecute_calibration::Venue;
use prosecute_client::{Listing, Remote};
use prosecute_protocol::api::{RepositoryScore, Submission};
use prosecute_protocol::blob::BlobStore;
use prosecute_protocol::calibration::Score;
use prosecute_protocol::case::{AskedCaps, Caps, ReviewRequest};
use prosecute_protocol::report::Report;
use prosecute_report::inert;

use super::Archive;
use crate::cases::{Launch, Names};
use crate::court::{Court, Outlets, start_verifier};
use crate::error::CliError;
use crate::process::{Interruptions, Runner};
use crate::{output, submit};

pub(super) struct Chambers<'a> {
    state: &'a StateDir,
    /// Each case is started as this says.
    launch: Launch,
    service: Option<Service>,
    blobs: Listing<FileBlobs>,
    /// They outlast each case, so that a signal between two is not lost.
    interruptions: Interruptions,
    runner: Runner,
}

pub(super) struct Service {
    pub(super) remote: Remote,
    pub(super) names: Names,
    pub(super) model: Option<String>,
    pub(super) cast: BTreeMap<String, Vec<String>>,
}

impl<'a> Chambers<'a> {
    pub(super) fn new(state: &'a StateDir, launch: Launch, service: Option<Service>) -> Result<Self, CliError> {
        let runner = Runner::new()?;
        let interruptions = runner.wait(async { Interruptions::listen() })?;
        state.create()?;
        Ok(Self { state, launch, service, blobs: Listing::new(FileBlobs::new(state)), interruptions, runner })
    }

    /// Where the reports that are to show it are made.
    pub(super) fn enter(&self, score: Score, archive: &Archive) -> Result<(), CliError> {
        let Some(Service { remote, names, .. }) = &self.service else { return archive.enter(&score) };
        Ok(self.runner.wait(remote.enter_score(&RepositoryScore { repository: names.repository.clone(), score }))?)
    }

    fn hear_here(&self, launch: &Launch, request: ReviewRequest, asked: AskedCaps) -> Result<(Report, Caps), CliError> {
        let (caps, court) = (launch.caps(asked)?, Court::new(self.state)?);
        let workers = court.workers(launch.prepare()?, launch)?;
        let verifier = start_verifier(self.state, &launch.running, launch.root.as_deref())?;
        let opening = launch.opening(caps, true, request);
        let case = opening.case.clone();
        court.wait(court.coordinator.open(opening))?;
        launch.save(self.state, &case)?;
        Ok((court.sit(&case, launch, (workers, Some(verifier)), Outlets::default())?, caps))
    }

    fn hear_there(
        &self,
        service: &Service,
        launch: &Launch,
        request: ReviewRequest,
        caps: AskedCaps,
    ) -> Result<(Report, Caps), CliError> {
        let (Service { remote, model, .. }, Names { repository, change }) = (service, service.names.clone());
        let submission = Submission {
            supersedes: false,
            reuses: false,
            repository,
            change,
            model: model.clone(),
            cast: service.cast.clone(),
            caps,
            executable: true,
            request,
            blobs: self.blobs.blobs(),
        };
        self.runner.wait(async {
            let (accepted, _) = remote.submit(&submission, &format!("{:x}", fastrand::u128(..)), &self.blobs).await?;
            launch.save(self.state, &accepted.summary.case)?;
            let report = submit::follow(remote, &accepted).await?;
            self.state.set_report(&accepted.summary.case, Some(&report))?;
            Ok((report, Caps::usual(false).with(accepted.caps)))
        })
    }

    fn stop_if_interrupted(&mut self) -> Result<(), CliError> {
        if self.runner.wait(self.interruptions.have_come()) { Err(CliError::Interrupted) } else { Ok(()) }
    }
}

impl Venue for Chambers<'_> {
    type Error = CliError;

    fn blobs(&self) -> &dyn BlobStore {
        &self.blobs
    }

    fn hear(&mut self, request: ReviewRequest, caps: AskedCaps) -> Result<(Report, Caps), CliError> {
        self.stop_if_interrupted()?;
        let launch = Launch {
            started: std::time::SystemTime::now(),
            stored_change: request.stored_change.clone(),
            ..self.launch.clone()
        };
        let heard = match &self.service {
            Some(service) => self.hear_there(service, &launch, request, caps)?,
            None => self.hear_here(&launch, request, caps)?,
        };
        heard.0.case.iter().for_each(prosecute_telemetry::spans::link_to);
        self.stop_if_interrupted().map(|()| heard)
    }

    fn tell(&self, news: &str) {
        output::tell(inert(news));
    }
}
