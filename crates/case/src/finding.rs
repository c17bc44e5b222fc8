//! One finding on its way from a claim to a ruling: draft, trial, defence.

use std::collections::BTreeMap;

use prosecute_protocol::case::{CarriedFinding, HumanDecision, Opening, UndecidedPolicy};
use prosecute_protocol::finding::{
    Cause, Claim, Defence, Evidence, Expectation, KillReason, Objection, Rejection, Reproduction, Severity, Side,
    Trial, TrialOutcome,
};
use prosecute_protocol::ids::{FindingId, JobId, Lens};
use prosecute_protocol::job::{AllowedEvidence, Check, Conversation, DefenceBrief, DraftBrief, Role, TrialBrief};
use prosecute_protocol::report::{AlsoRaised, MergedFinding};

use crate::fate::{self, FailedDraft};
use crate::jobs::Task;

/// The pass of a finding from an earlier push, which keeps no pass of this case from being dry.
pub(crate) const CARRIED: u32 = 0;
/// No further trigger is added to a claim whose triggers are this long.
const TRIGGERS_BYTES_MAX: usize = 1000;

/// A claim, and who made it.
#[derive(Debug, Clone)]
pub(crate) struct Raised {
    pub(crate) claim: Claim,
    pub(crate) key: FindingId,
    pub(crate) pass: u32,
    pub(crate) lens: Lens,
    pub(crate) chunk: usize,
    /// Orders claims by pass, chunk, lens and position, however their results arrived.
    pub(crate) rank: (usize, usize),
}

#[derive(Debug, Clone)]
pub(crate) enum Stage {
    /// Waiting for this job, which may have failed.
    Awaiting(JobId),
    /// It stands, and this job looks for a finding that is the same defect.
    Comparing(JobId),
    Stands,
    Killed(Rejection),
    /// No run decided it, for this reason, and the defence's reading did not refute it.
    Undecided(Rejection),
    /// Its claims now belong to the finding at this index.
    Merged(usize),
}

/// What a finding needs next.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Next {
    Draft,
    Trial,
    Defence,
    Stand,
    Kill(Rejection),
    LeaveUndecided(Rejection),
}

#[derive(Debug, Clone)]
pub(crate) struct Finding {
    pub(crate) id: FindingId,
    /// The claim that is being tried. It is among `claims` too.
    pub(crate) lead: Raised,
    pub(crate) claims: Vec<Raised>,
    /// The claims that became part of it on earlier pushes.
    pub(crate) earlier_claims: Vec<AlsoRaised>,
    /// Those of the earlier claims that are tried by themselves if this finding is fixed or killed.
    pub(crate) parts: Vec<CarriedFinding>,
    /// The finding of which this one was a part. It becomes a part again if it is fixed too.
    pub(crate) part_of: Option<usize>,
    /// The script of each finding that was merged into this one, by the key of its claim.
    pub(crate) merged_scripts: BTreeMap<FindingId, Reproduction>,
    pub(crate) stage: Stage,
    pub(crate) reproduction: Option<Reproduction>,
    pub(crate) trial: Option<Trial>,
    pub(crate) defences: Vec<Defence>,
    pub(crate) merged: Vec<MergedFinding>,
    pub(crate) dismissal: Option<HumanDecision>,
    /// The claims that its last drafter took for the same defect. They join it only once it is verified.
    pub(crate) covers: Vec<FindingId>,
    /// Whether its reproduction is still the one that was proven on an earlier push.
    is_rerun: bool,
    /// The script that stood its trial on an earlier push.
    pub(crate) proven_before: Option<Reproduction>,
    /// That script's runs, where it still shows its symptom and its fix no longer serves.
    fallback: Option<Trial>,
    was_cured: bool,
    was_flaky: bool,
    /// Whether an earlier push verified it, by any kind of evidence.
    was_proven: bool,
    jobs_issued: u32,
    /// Why the first draft failed, once the second is asked for.
    first_rejection: Option<Rejection>,
    /// Why no run decided it, while the defence is reading.
    inconclusive: Option<Rejection>,
    retried: bool,
    script_failed: bool,
}

impl Finding {
    pub(crate) fn new(lead: Raised) -> Self {
        let detail = "the quoted code is neither in the diff nor in head";
        Self {
            id: lead.key.clone(),
            claims: vec![lead.clone()],
            earlier_claims: Vec::new(),
            parts: Vec::new(),
            part_of: None,
            merged_scripts: BTreeMap::new(),
            lead,
            // A finding starts as misquoted. The docket moves it on if its quote was found.
            stage: Stage::Killed(Rejection::refutation(KillReason::Misquoted, detail)),
            reproduction: None,
            trial: None,
            defences: Vec::new(),
            merged: Vec::new(),
            dismissal: None,
            covers: Vec::new(),
            is_rerun: false,
            proven_before: None,
            fallback: None,
            was_cured: false,
            was_flaky: false,
            was_proven: false,
            jobs_issued: 0,
            first_rejection: None,
            inconclusive: None,
            retried: false,
            script_failed: false,
        }
    }

    /// A finding of the last push ranks before every claim of this case, and so keeps its id. Returns None only for
    /// a fixed finding with no script to run, and in a case that reviews nothing.
    pub(crate) fn carry(carried: &CarriedFinding, position: usize, opening: &Opening) -> Option<(Self, Next)> {
        let (CarriedFinding { id, lenses, claim, .. }, chunks) = (carried, &opening.request.chunks);
        let chunk = chunks.iter().position(|it| it.paths.contains(&claim.path)).or(chunks.len().checked_sub(1))?;
        let raised = |lens: &Lens| Raised {
            claim: claim.clone(),
            key: id.clone(),
            pass: CARRIED,
            lens: lens.clone(),
            chunk,
            rank: (0, position),
        };
        let can_hold = |it: &Reproduction| match it.evidence() {
            Evidence::Traced => !(opening.executable && carried.was_unrun && carried.dismissal.is_none()),
            _ => opening.executable,
        };
        let mut claims: Vec<_> = lenses.iter().map(raised).collect();
        // The first release named no lens for a finding whose lens took no part in its case.
        if claims.is_empty() && opening.needs_evidence_to_pass() {
            claims.push(raised(opening.request.lenses.first()?));
        }
        let lead = claims.first()?.clone();
        let mut finding = Self {
            claims,
            earlier_claims: carried.also_raised.clone(),
            parts: carried.parts.clone(),
            reproduction: carried.reproduction.clone().filter(can_hold),
            dismissal: carried.dismissal.clone(),
            proven_before: carried
                .reproduction
                .clone()
                .filter(|it| carried.was_proven && it.evidence() != Evidence::Traced),
            was_cured: carried.was_fixed,
            was_flaky: carried.was_flaky,
            was_proven: carried.was_proven && !carried.was_fixed,
            ..Self::new(lead)
        };
        let next = match finding.evidence() {
            None | Some(Evidence::Traced) if carried.was_fixed => return None,
            None => Next::Draft,
            Some(Evidence::Traced) if finding.dismissal.is_some() => Next::Stand,
            // Nothing can be run, and the push may have broken a step without touching its quote.
            Some(Evidence::Traced) => Next::Defence,
            Some(_) => {
                // A script that never showed the defect gets a whole trial, since its passing would show no fix.
                finding.is_rerun = carried.was_proven || !opening.needs_evidence_to_pass();
                finding.defences = carried.defences.clone();
                Next::Trial
            }
        };
        Some((finding, next))
    }

    pub(crate) fn is_fixed(&self) -> bool {
        self.was_cured && matches!(self.stage, Stage::Killed(_))
    }

    pub(crate) fn pass(&self) -> u32 {
        self.claims.iter().map(|raised| raised.pass).min().unwrap_or(self.lead.pass)
    }

    pub(crate) fn severity(&self) -> Severity {
        self.claims.iter().map(|raised| raised.claim.severity).max().unwrap_or(self.lead.claim.severity)
    }

    pub(crate) fn evidence(&self) -> Option<Evidence> {
        self.reproduction.as_ref().map(Reproduction::evidence)
    }

    pub(crate) fn stands(&self) -> bool {
        matches!(self.stage, Stage::Stands | Stage::Comparing(_))
    }

    fn raised_by(&self, lens: &str) -> bool {
        self.claims.iter().any(|raised| raised.lens.as_str() == lens)
    }

    fn breaches_spec(&self, opening: &Opening) -> bool {
        opening.request.has_spec && self.raised_by(Lens::SPEC_DIFF)
    }

    pub(crate) fn is_pre_existing(&self, opening: &Opening) -> bool {
        self.trial.as_ref().is_some_and(|trial| trial.on_base)
            && self.defences.iter().all(|defence| defence.route.is_none())
            && !self.breaches_spec(opening)
    }

    pub(crate) fn is_verified(&self, opening: &Opening) -> bool {
        self.stands() && !self.is_pre_existing(opening)
    }

    /// Whether it gates if it is verified, or may if it is undecided.
    pub(crate) fn can_gate(&self, opening: &Opening) -> bool {
        let gate = opening.request.gate;
        let traced = !opening.executable || (self.stands() && self.evidence() == Some(Evidence::Traced));
        self.dismissal.is_none() && self.severity() >= gate.severity && (gate.traced || !traced)
    }

    /// Whether it is undecided and would gate, and policy lets the change pass all the same. A finding that an
    /// earlier push verified is never let through without a ruling.
    pub(crate) fn only_warns(&self, opening: &Opening) -> bool {
        matches!(self.stage, Stage::Undecided(_))
            && self.can_gate(opening)
            && opening.request.gate.undecided == UndecidedPolicy::Warn
            && !self.was_proven
    }

    /// Whether other claims may become part of it without a trial of their own. They must not gate less for that.
    pub(crate) fn can_absorb(&self, opening: &Opening) -> bool {
        let is_ignored_trace =
            self.evidence() == Some(Evidence::Traced) && opening.executable && !opening.request.gate.traced;
        self.is_verified(opening) && !(is_ignored_trace && opening.needs_evidence_to_pass())
    }

    /// Whether its script shows the defect in some runs only, in this case or when it was last proven.
    pub(crate) fn is_flaky(&self) -> bool {
        match &self.trial {
            Some(trial) if self.stands() && !trial.still_fails() => trial.flaky || self.was_flaky,
            _ => self.was_flaky,
        }
    }

    pub(crate) fn next_job_id(&mut self, kind: &'static str) -> JobId {
        self.jobs_issued += 1;
        JobId::ruling(kind, &self.id, self.jobs_issued)
    }

    pub(crate) fn take_draft(&mut self, reproduction: Reproduction, opening: &Opening) -> Next {
        let traced = reproduction.evidence() == Evidence::Traced;
        if traced && self.script_failed {
            let detail = "a trace was offered after a script had failed its trial";
            return self.reject(Rejection::inconclusive(Cause::InvalidDraft, detail), opening);
        }
        self.reproduction = Some(reproduction);
        self.trial = None;
        if traced { Next::Defence } else { Next::Trial }
    }

    pub(crate) fn take_trial(&mut self, trial: Trial, opening: &Opening) -> Next {
        let was_rerun = std::mem::take(&mut self.is_rerun);
        self.trial = Some(trial.clone());
        let Some(mut rejection) = trial.rejection().cloned() else {
            self.was_cured = false;
            let is_defended = was_rerun && (!self.defences.is_empty() || self.dismissal.is_some());
            return if is_defended { Next::Stand } else { Next::Defence };
        };
        self.defences.clear();
        let shown = trial.accused.filter(|tally| tally.as_required > 0);
        let has_proven_script = self.proven_before.as_ref().is_some_and(|it| it.evidence() == Evidence::Executed);
        if was_rerun && has_proven_script && shown.is_some() {
            self.fallback =
                Some(Trial { accused: shown, on_base: trial.on_base, ..Trial::new(TrialOutcome::StillFails) });
            self.was_cured = false;
        }
        if was_rerun && (matches!(trial.outcome, TrialOutcome::Cured(_)) || self.was_cured) {
            self.was_cured = true;
            return Next::Kill(rejection);
        }
        if let Some(draft) = &self.reproduction {
            add_drafters_account(&mut rejection, draft);
        }
        self.script_failed = true;
        self.reject(rejection, opening)
    }

    /// A failed draft gets one fresh redraft. After that, a refuting run kills the claim, or else the defence reads it.
    pub(crate) fn reject(&mut self, rejection: Rejection, opening: &Opening) -> Next {
        let could_another_run = rejection.cause != Some(Cause::SetupFailed);
        if self.first_rejection.is_none() && could_another_run {
            self.trial.get_or_insert(Trial::new(TrialOutcome::Reproduced)).outcome =
                TrialOutcome::Rejected(rejection.clone());
            self.first_rejection = Some(rejection);
            return Next::Draft;
        }
        if let Some(trial) = self.fallback.take() {
            self.reproduction = self.proven_before.clone();
            self.trial = Some(trial);
            return Next::Defence;
        }
        if !opening.needs_evidence_to_pass() {
            return Next::Kill(rejection);
        }
        let last =
            FailedDraft { rejection: &rejection, reproduction: self.reproduction.as_ref(), trial: self.trial.as_ref() };
        if let Some(refutation) = fate::refutation(self.first_rejection.as_ref(), last) {
            return Next::Kill(refutation.clone());
        }
        self.inconclusive = Some(fate::most_telling(self.first_rejection.as_ref(), &rejection).clone());
        self.trial.get_or_insert(Trial::new(TrialOutcome::Reproduced)).outcome = TrialOutcome::Rejected(rejection);
        // A person may dismiss a finding that has a draft, and this one has had its drafts.
        self.reproduction.get_or_insert_default();
        Next::Defence
    }

    /// A kill takes two fresh defences that both object.
    pub(crate) fn take_defence(&mut self, mut defence: Defence, opening: &Opening) -> Next {
        if opening.needs_evidence_to_pass() {
            defence.objection = fate::grounded_objection(&defence);
        }
        if defence.objection == Some(Objection::AuthorSaysIntended) && !self.author_may_excuse(opening) {
            defence.objection = None;
        }
        let objection = defence.objection;
        let detail = defence.reason.clone();
        self.defences.push(defence);
        let reason = match objection {
            None => return self.inconclusive.take().map_or(Next::Stand, Next::LeaveUndecided),
            Some(_) if self.defences.len() < 2 => return Next::Defence,
            Some(Objection::Intended | Objection::AuthorSaysIntended) => KillReason::Intended,
            Some(Objection::Unreachable) => KillReason::Unreachable,
            Some(Objection::Unfounded) => KillReason::Unfounded,
        };
        Next::Kill(Rejection::refutation(reason, detail))
    }

    /// The author's word never excuses a crash, a security finding, or a breach of spec or contract.
    fn author_may_excuse(&self, opening: &Opening) -> bool {
        let expectation = self.reproduction.as_ref().and_then(|reproduction| reproduction.expectation);
        let breaches_contract = opening.request.has_contracts && self.raised_by(Lens::CONTRACT);
        let is_inexcusable = self.raised_by(Lens::SECURITY) || self.breaches_spec(opening) || breaches_contract;
        !is_inexcusable
            && matches!(expectation, Some(Expectation::Caller | Expectation::Test | Expectation::Documentation))
    }

    /// A killed finding that a later pass raised too gets one more trial, in that pass's words.
    pub(crate) fn reopen(&mut self) -> bool {
        if self.retried || !matches!(self.stage, Stage::Killed(_)) {
            return false;
        }
        let first_pass = self.pass();
        let later = self.claims.iter().filter(|raised| raised.pass > first_pass && raised.claim.found.is_some());
        let Some(later) = later.min_by_key(|raised| raised.rank) else { return false };
        self.lead = later.clone();
        self.retried = true;
        self.reproduction = None;
        self.forget_rulings();
        true
    }

    /// A resumed case tries an undecided finding again, since what the sandbox lacked may be there now.
    pub(crate) fn try_again(&mut self, opening: &Opening) -> Option<Next> {
        if !matches!(self.stage, Stage::Undecided(_)) || !self.can_gate(opening) {
            return None;
        }
        self.forget_rulings();
        self.reproduction.take_if(|draft| draft.experiment.script.is_empty());
        let Some(draft) = &mut self.reproduction else { return Some(Next::Draft) };
        draft.cannot_run = None;
        Some(Next::Trial)
    }

    fn forget_rulings(&mut self) {
        self.first_rejection = None;
        self.inconclusive = None;
        self.fallback = None;
        self.trial = None;
        self.defences.clear();
    }

    /// Returns the claim on trial, with the trigger of each equal claim. One true trigger makes the claim true.
    pub(crate) fn whole_claim(&self, opening: &Opening) -> Claim {
        let mut equal: Vec<_> = self.claims.iter().filter(|raised| raised.key == self.lead.key).collect();
        equal.sort_by_key(|raised| raised.rank);
        let mut claim = self.lead.claim.clone();
        for raised in equal.into_iter().filter(|_| opening.needs_evidence_to_pass()) {
            if claim.trigger.len() < TRIGGERS_BYTES_MAX && !claim.trigger.contains(&raised.claim.trigger) {
                claim.trigger = format!("{}; or {}", claim.trigger, raised.claim.trigger);
            }
        }
        claim
    }

    pub(crate) fn draft_task(
        &self,
        neighbours: Vec<Claim>,
        verified: Vec<(FindingId, Claim)>,
        opening: &Opening,
    ) -> Task {
        let means = match (opening.executable, self.script_failed) {
            (false, _) => AllowedEvidence::Trace,
            (true, true) => AllowedEvidence::Script,
            (true, false) => AllowedEvidence::ScriptOrTrace,
        };
        let previous = self.trial.clone().map(|trial| (self.reproduction.clone().unwrap_or_default(), trial));
        let (lens, claim) = (self.lead.lens.clone(), self.whole_claim(opening));
        let brief = DraftBrief { lens, claim, neighbours, verified, means, previous };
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
            is_rerun: self.is_rerun,
            was_flaky: self.was_flaky,
            takes_inconclusive: opening.needs_evidence_to_pass(),
        })))
    }

    pub(crate) fn defence_task(&self, opening: &Opening) -> Task {
        let reproduction = self.reproduction.clone().unwrap_or_default();
        let brief = DefenceBrief {
            claim: self.whole_claim(opening),
            reproduction,
            trial: self.trial.clone(),
            is_reading: self.inconclusive.is_some(),
        };
        self.conversation(Role::Defence(Box::new(brief)), opening)
    }

    fn conversation(&self, role: Role, opening: &Opening) -> Task {
        Task::Converse(Conversation { dossier: opening.request.chunks[self.lead.chunk].dossier.clone(), role })
    }
}

/// The verifier sees only the script. The drafter may have said why there is none, or why it cannot work.
fn add_drafters_account(rejection: &mut Rejection, draft: &Reproduction) {
    if let Some(lack) = &draft.cannot_run {
        rejection.detail = format!("the drafter cannot run it here: {lack}");
        if !matches!(rejection.cause, Some(Cause::Environment | Cause::SetupFailed)) {
            rejection.cause = Some(Cause::CannotRun);
        }
    } else if draft.experiment.script.is_empty() && !draft.basis.is_empty() {
        rejection.detail = format!("{}: {}", rejection.detail, draft.basis);
    }
}
