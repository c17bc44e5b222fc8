//! The stack that really reviewed a case, and whether its repository has a score for it.

use std::collections::BTreeSet;

use prosecute_protocol::calibration::{Calibration, Freshness, Score, Stack, WorkerProfile};
use prosecute_protocol::text::{count, digest};
use prosecute_protocol::versioned;

use crate::Case;

const DAY_MS: u64 = 24 * 60 * 60 * 1000;

impl Case {
    /// None until a review has finished.
    pub(crate) fn stack(&self) -> Option<Stack> {
        let (opening, request) = (&self.opening, &self.opening.request);
        self.passes.reviews().iter().find(|review| review.places.is_some())?;
        let others =
            opening.cast.models().into_iter().map(|it| &it.name).filter(|it| opening.model.as_ref() != Some(*it));
        let stack = Stack {
            fingerprint: String::new(),
            models: opening.model.iter().chain(others).chain(self.fallbacks.keys()).cloned().collect(),
            cast: opening.cast.clone(),
            charters: request.charters.clone(),
            briefings: self.briefings.iter().cloned().collect(),
            lenses: request.lenses.clone(),
            chunk_lines: request.chunk_lines,
            executable: opening.executable,
        };
        let fingerprint = digest([&*String::from_utf8_lossy(&versioned::encode(&stack))])[..16].to_owned();
        Some(Stack { fingerprint, ..stack })
    }

    pub(crate) fn calibration(&self) -> Option<Calibration> {
        let stack = self.stack().filter(|_| !self.opening.request.is_calibration)?;
        // Of equals, the newest, which comes first.
        let nearest = self.opening.scores.iter().min_by_key(|score| differences(&score.stack, &stack));
        let Some(score) = nearest else {
            return Some(Calibration { status: Freshness::NotCalibrated, reason: None, score: None });
        };
        let reason = self.staleness(score, &stack);
        let status = if reason.is_some() { Freshness::Stale } else { Freshness::Calibrated };
        Some(Calibration { status, reason, score: Some(score.clone()) })
    }

    fn staleness(&self, score: &Score, stack: &Stack) -> Option<String> {
        let age = self.last_event_at.saturating_sub(score.measured_at);
        match differences(&score.stack, stack) {
            [true, ..] => Some("the model changed".to_owned()),
            [_, true, _] => Some("the charters changed".to_owned()),
            [.., true] => Some("the settings changed".to_owned()),
            _ => (age > self.opening.request.demand.max_age_ms?).then(|| {
                format!("it is {} old, which is over the policy's max_age", count((age / DAY_MS) as usize, "day"))
            }),
        }
    }

    /// Why policy does not let this stack pass a change.
    pub(crate) fn unmet_demand(&self) -> Option<String> {
        let (demand, calibration) = (self.opening.request.demand, self.calibration()?);
        let recall =
            calibration.score.as_ref().filter(|_| calibration.status == Freshness::Calibrated).map(|it| it.overall);
        match (recall, demand.min_recall) {
            (None, least) if demand.required || least.is_some() => Some(format!(
                "nothing was found, but policy demands a fresh score, and this stack's is: {calibration}; run \
                 `prosecute calibrate` with the same model and settings, then resume"
            )),
            (Some(recall), Some(least)) if recall.is_below(least) => Some(format!(
                "nothing was found, but policy demands a recall of {least}, and this stack has {recall}; use a stack \
                 that scores higher"
            )),
            _ => None,
        }
    }
}

/// In the models, in the charters, and in anything at all.
fn differences(one: &Stack, other: &Stack) -> [bool; 3] {
    let differ_in = |field: fn(&WorkerProfile) -> Option<&String>| {
        let all = |stack: &Stack| stack.briefings.iter().filter_map(field).cloned().collect::<BTreeSet<_>>();
        all(one) != all(other)
    };
    let is_another_model = one.models != other.models || differ_in(|it| it.served.as_ref());
    [
        is_another_model,
        one.charters != other.charters || differ_in(|it| Some(&it.charters)),
        one.fingerprint != other.fingerprint,
    ]
}
