//! Runs a calibration's cases on a host, one after another. Each is capped at what the earlier ones have left.

use prosecute_case::change::caps;
use prosecute_client::{CaseLabel, Host, NewCase, Opened};
use prosecute_process::InterruptionWatch;
use prosecute_protocol::calibration::{CalibrationJob, CalibrationOutput, Score};
use prosecute_protocol::case::{AskedCaps, Cap, Caps, ReviewRequest};
use prosecute_protocol::limits::ERRANDS_MAX;
use prosecute_protocol::rails::Rails;
use prosecute_protocol::report::{Report, Spend};
use prosecute_repo::{Change, Project, Site};

use crate::CalibrationError;

/// The name of the change under which the cases of a calibration are billed.
const CHANGE_NAME: &str = "(calibration)";

pub struct Calibrator<'a> {
    pub(crate) site: &'a Site,
    pub(crate) host: &'a mut dyn Host,
    label: CaseLabel,
    interruptions: InterruptionWatch,
    /// The request for the diff with no plant in it. Calibration jobs run on its trees.
    pub(crate) unplanted: ReviewRequest,
    pub(crate) projects: Vec<Project>,
    /// The caps on dollars and tokens are for all cases together.
    caps: AskedCaps,
    /// The cap that a review has where no flag sets one.
    pub(crate) usual_passes: u32,
    pub(crate) spend: Spend,
    /// Set once a call has not fitted what is left.
    pub(crate) exhausted: Option<String>,
    pub(crate) notes: Vec<String>,
}

impl<'a> Calibrator<'a> {
    /// `label` names the repository that is calibrated.
    pub fn new(
        site: &'a Site,
        host: &'a mut dyn Host,
        label: &CaseLabel,
        caps: AskedCaps,
    ) -> Result<Self, CalibrationError> {
        let change = site.change(&[])?;
        let caps = caps.or(change.caps());
        host.choose_models(&change, caps)?;
        if change.readings().is_empty() {
            return Err(CalibrationError::NothingToReview(change.compared().head.clone()));
        }
        Ok(Self {
            site,
            label: label.for_change(CHANGE_NAME),
            interruptions: InterruptionWatch::start()?,
            projects: change.projects().to_vec(),
            caps,
            usual_passes: Caps::usual(false).with(change.caps()).passes,
            unplanted: change.store(&*host.blobs()?)?,
            host,
            spend: Spend::default(),
            exhausted: None,
            notes: Vec::new(),
        })
    }

    /// Stores the score with the host, whose reports on this repository then show it.
    pub fn store_score(&self, score: Score) -> Result<(), CalibrationError> {
        Ok(self.host.store_score(&self.label, score)?)
    }

    /// Has the change reviewed like any other. Returns the report, and the caps that applied.
    pub(crate) fn review(&mut self, change: Change) -> Result<(Report, Caps), CalibrationError> {
        let request = change.store(&*self.host.blobs()?)?;
        self.run_case(request)
    }

    fn stop_if_interrupted(&mut self) -> Result<(), CalibrationError> {
        if self.interruptions.was_interrupted() { Err(CalibrationError::Interrupted) } else { Ok(()) }
    }

    /// Takes a case to its verdict. Returns its report, and the caps that applied.
    pub(crate) fn run_case(&mut self, request: ReviewRequest) -> Result<(Report, Caps), CalibrationError> {
        self.stop_if_interrupted()?;
        let request = ReviewRequest { is_calibration: true, ..request };
        let case = NewCase::standalone(self.label.clone(), request, caps::remaining(self.caps, self.spend));
        let (report, caps) = match self.host.open(case)? {
            Opened::Running(running) => {
                let caps = running.heading().caps;
                (running.follow()?, caps)
            }
            Opened::Settled(report) => {
                let caps = Caps::usual(false).with(report.caps);
                (*report, caps)
            }
        };
        if let Some(case) = &report.case {
            prosecute_telemetry::spans::link_to(case);
        }
        self.stop_if_interrupted()?;
        // The first case shows what the defaults are.
        (self.caps, self.spend) = (self.caps.or(caps.into()), self.spend + report.spend);
        let cap = match report.cap {
            Some(Cap::Usd) => Some(format!(
                "the cap of {} (--max-usd)",
                caps.usd.unwrap_or_default() + self.spend.usd.saturating_sub(report.spend.usd)
            )),
            Some(Cap::Tokens) => Some("the cap on tokens (--max-tokens)".to_owned()),
            Some(Cap::Budget) => Some("the team's budget".to_owned()),
            _ => None,
        };
        self.exhausted = self.exhausted.take().or(cap.map(|cap| format!("{cap} came first")));
        Ok((report, caps))
    }

    /// One yield for each.
    pub(crate) fn send(
        &mut self,
        calibration_jobs: Vec<CalibrationJob>,
    ) -> Result<Vec<CalibrationOutput>, CalibrationError> {
        let mut yields = Vec::new();
        for calibration_jobs in calibration_jobs.chunks(ERRANDS_MAX) {
            let request = ReviewRequest {
                calibration_jobs: calibration_jobs.to_vec(),
                chunks: Vec::new(),
                files: Vec::new(),
                rails: Rails::default(),
                provenance: Default::default(),
                criteria: Default::default(),
                ..self.unplanted.clone()
            };
            let (mut report, _) = self.run_case(request)?;
            // The reason of the case says more than that an errand was not reached.
            report.calibration_jobs.resize(calibration_jobs.len(), CalibrationOutput::Unfinished(String::new()));
            let has_one_cause = report.cap.is_some()
                || report.calibration_jobs.iter().all(|it| matches!(it, CalibrationOutput::Unfinished(_)));
            yields.extend(report.calibration_jobs.into_iter().map(|yielded| match yielded {
                CalibrationOutput::Unfinished(_) if has_one_cause => {
                    CalibrationOutput::Unfinished(self.exhausted.clone().unwrap_or(report.reason.clone()))
                }
                yielded => yielded,
            }));
        }
        Ok(yields)
    }
}

/// Why an errand did not bring what it was sent for.
pub(crate) fn excuse(yielded: CalibrationOutput) -> String {
    if let CalibrationOutput::Unfinished(cause) = yielded {
        cause
    } else {
        "its job gave an answer of another kind".to_owned()
    }
}
