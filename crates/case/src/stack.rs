//! Works out the stack (models, charters and settings) that really reviewed a case, and finds that stack's score.

use std::collections::BTreeSet;

use prosecute_protocol::calibration::{Calibration, Freshness, Score, Stack, WorkerProfile};
use prosecute_protocol::case::CaseKind;
use prosecute_protocol::text::{count, digest};
use prosecute_protocol::versioned;

use crate::Case;

const DAY_MS: u64 = 24 * 60 * 60 * 1000;

impl Case {
    /// Returns the stack, or None until a review has finished.
    pub(crate) fn stack(&self) -> Option<Stack> {
        let opening = &self.opening;
        let request = &opening.request;
        if self.passes.reviews().iter().all(|review| review.places.is_none()) {
            return None;
        }
        let others = opening
            .cast
            .models()
            .into_iter()
            .map(|model| &model.name)
            .filter(|name| opening.model.as_ref() != Some(*name));
        let stack = Stack {
            fingerprint: String::new(),
            models: opening
                .model
                .iter()
                .chain(others)
                .chain(self.fallbacks.keys())
                .cloned()
                .collect(),
            cast: opening.cast.clone(),
            charters: request.charters.clone(),
            worker_profiles: self.worker_profiles.iter().cloned().collect(),
            lenses: request.lenses.clone(),
            chunk_lines: request.chunk_lines,
            executable: opening.executable,
        };
        let fingerprint = digest([&*String::from_utf8_lossy(&versioned::encode(&stack))])[..16].to_owned();
        Some(Stack { fingerprint, ..stack })
    }

    /// Returns what is known of the stack's recall on this repository.
    pub(crate) fn calibration(&self) -> Option<Calibration> {
        if self.opening.kind() == CaseKind::Calibration {
            return None;
        }
        let stack = self.stack()?;
        // The score whose stack differs least is chosen. Scores are listed newest first, so a tie goes to the newest.
        let nearest = self
            .opening
            .scores
            .iter()
            .min_by_key(|score| differences(&score.stack, &stack));
        let Some(score) = nearest else {
            return Some(Calibration {
                status: Freshness::NotCalibrated,
                reason: None,
                score: None,
            });
        };
        let reason = self.staleness(score, &stack);
        let status = if reason.is_some() {
            Freshness::Stale
        } else {
            Freshness::Calibrated
        };
        Some(Calibration {
            status,
            reason,
            score: Some(score.clone()),
        })
    }

    /// Returns why a score does not apply to this stack, or None if the score applies.
    fn staleness(&self, score: &Score, stack: &Stack) -> Option<String> {
        let age = self.last_event_at.saturating_sub(score.measured_at);
        let differences = differences(&score.stack, stack);
        if differences.in_models {
            Some("the model changed".to_owned())
        } else if differences.in_charters {
            Some("the charters changed".to_owned())
        } else if differences.in_anything {
            Some("the settings changed".to_owned())
        } else if age > self.opening.request.recall_requirement.max_age_ms? {
            Some(format!(
                "it is {} old, which is over the policy's max_age",
                count((age / DAY_MS) as usize, "day")
            ))
        } else {
            None
        }
    }

    /// Returns why policy does not let this stack pass a change.
    pub(crate) fn unmet_recall_requirement(&self) -> Option<String> {
        let recall_requirement = self.opening.request.recall_requirement;
        let calibration = self.calibration()?;
        let recall = match &calibration.score {
            Some(score) if calibration.status == Freshness::Calibrated => Some(score.overall),
            _ => None,
        };
        match (recall, recall_requirement.min_recall) {
            (None, least) if recall_requirement.required || least.is_some() => Some(format!(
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

/// How two stacks differ. The weightiest field comes first, so the derived order puts the most similar stack first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Differences {
    in_models: bool,
    in_charters: bool,
    in_anything: bool,
}

fn differences(one: &Stack, other: &Stack) -> Differences {
    let differ_in = |field: fn(&WorkerProfile) -> Option<&String>| {
        let all = |stack: &Stack| {
            stack
                .worker_profiles
                .iter()
                .filter_map(field)
                .cloned()
                .collect::<BTreeSet<_>>()
        };
        all(one) != all(other)
    };
    Differences {
        in_models: one.models != other.models || differ_in(|profile| profile.served.as_ref()),
        in_charters: one.charters != other.charters || differ_in(|profile| Some(&profile.charters)),
        in_anything: one.fingerprint != other.fingerprint,
    }
}
