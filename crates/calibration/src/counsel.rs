//! Brings a calibration's cases, one after another, each capped at what the earlier ones have left.

use prosecute_protocol::calibration::{CalibrationJob, CalibrationOutput};
use prosecute_protocol::case::{AskedCaps, Cap, Caps, ReviewRequest};
use prosecute_protocol::limits::ERRANDS_MAX;
use prosecute_protocol::money::Dollars;
use prosecute_protocol::rails::Rails;
use prosecute_protocol::report::{Report, Spend};
use prosecute_repo::{Project, Site};

use crate::{CalibrationError, Venue};

pub struct Counsel<'a, V> {
    pub(crate) site: &'a Site,
    pub(crate) venue: &'a mut V,
    /// Of the diff with no plant in it. Errands run on its trees.
    pub(crate) unplanted: ReviewRequest,
    pub(crate) projects: Vec<Project>,
    /// Dollars and tokens are for all cases together.
    caps: AskedCaps,
    /// The cap that a review has where no flag sets one.
    pub(crate) usual_passes: u32,
    pub(crate) spend: Spend,
    /// Set once a call has not fitted what is left.
    pub(crate) exhausted: Option<String>,
    pub(crate) notes: Vec<String>,
}

impl<'a, V: Venue> Counsel<'a, V> {
    pub fn new(site: &'a Site, venue: &'a mut V, caps: AskedCaps) -> Result<Self, V::Error> {
        let change = site.change(&[])?;
        if change.readings().is_empty() {
            return Err(CalibrationError::NothingToReview(change.compared().head.clone()).into());
        }
        let (caps, projects) = (caps.or(change.caps()), change.projects().to_vec());
        let usual_passes = Caps::usual(false).with(change.caps()).passes;
        let unplanted = change.store(venue.blobs())?;
        Ok(Self {
            site,
            venue,
            unplanted,
            projects,
            caps,
            usual_passes,
            spend: Spend::default(),
            exhausted: None,
            notes: Vec::new(),
        })
    }

    pub(crate) fn hear(&mut self, request: ReviewRequest) -> Result<(Report, Caps), V::Error> {
        let used = self.spend.input_tokens.saturating_add(self.spend.output_tokens);
        let left = AskedCaps {
            usd: self.caps.usd.map(|Dollars(usd)| Dollars(usd.saturating_sub(self.spend.usd))),
            tokens: self.caps.tokens.map(|tokens| tokens.saturating_sub(used)),
            ..self.caps
        };
        let (report, caps) = self.venue.hear(ReviewRequest { is_calibration: true, ..request }, left)?;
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
    pub(crate) fn send(&mut self, calibration_jobs: Vec<CalibrationJob>) -> Result<Vec<CalibrationOutput>, V::Error> {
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
            let (mut report, _) = self.hear(request)?;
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
