//! Writes the tasks that a finding's drafter, trial and defence are given.

use prosecute_protocol::case::Opening;
use prosecute_protocol::finding::{Claim, Side};
use prosecute_protocol::ids::FindingId;
use prosecute_protocol::job::{AllowedEvidence, Check, Conversation, DefenceBrief, DraftBrief, Role, TrialBrief};

use super::{Finding, State, Step};
use crate::jobs::Task;

impl Finding {
    /// `neighbours` are the waiting claims at the finding's place, and `verified` are the verified findings there.
    pub(crate) fn draft_task(
        &self,
        neighbours: Vec<Claim>,
        verified: Vec<(FindingId, Claim)>,
        opening: &Opening,
    ) -> Task {
        let allowed_evidence = match (opening.executable, self.has_failed_script) {
            (false, _) => AllowedEvidence::Trace,
            (true, true) => AllowedEvidence::Script,
            (true, false) => AllowedEvidence::ScriptOrTrace,
        };
        let previous = self
            .trial
            .clone()
            .map(|trial| (self.reproduction.clone().unwrap_or_default(), trial));
        let lens = self.lead.lens.clone();
        let claim = self.whole_claim(opening);
        let brief = DraftBrief {
            lens,
            claim,
            neighbours,
            verified,
            allowed_evidence,
            previous,
        };
        self.conversation(Role::Draft(Box::new(brief)), opening)
    }

    pub(crate) fn trial_task(&self, opening: &Opening) -> Task {
        let claim = &self.lead.claim;
        Task::Check(Check::Trial(Box::new(TrialBrief {
            path: claim.path.clone(),
            line: claim.line,
            side: claim.found.as_ref().map_or(Side::Head, |found| found.side),
            experiment: self.reproduction.clone().unwrap_or_default().experiment,
            last_draft: self.first_rejection.is_some(),
            is_rerun: matches!(self.state, State::Awaiting { step: Step::Rerun, .. }),
            was_flaky: self.origin.was_flaky(),
            accepts_inconclusive: opening.needs_evidence_to_pass(),
        })))
    }

    pub(crate) fn defence_task(&self, opening: &Opening) -> Task {
        let reproduction = self.reproduction.clone().unwrap_or_default();
        let brief = DefenceBrief {
            claim: self.whole_claim(opening),
            reproduction,
            trial: self.trial.clone(),
            is_unproven: matches!(
                self.state,
                State::Awaiting {
                    step: Step::DefenceWithoutEvidence(_),
                    ..
                }
            ),
        };
        self.conversation(Role::Defence(Box::new(brief)), opening)
    }

    fn conversation(&self, role: Role, opening: &Opening) -> Task {
        Task::Converse(Conversation {
            dossier: opening.request.chunks[self.lead.chunk].dossier.clone(),
            role,
        })
    }
}
