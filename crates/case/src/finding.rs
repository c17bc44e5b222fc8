//! One finding on its way from a claim to a ruling: draft, trial, defence.

use prosecute_protocol::{
    Carried, Check, Claim, Conversation, Defence, DefenceBrief, DraftBrief, Evidence, Expectation, FindingId, JobId,
    KillReason, Lens, Means, MergedFinding, Objection, Opening, Rejection, Reproduction, Role, Sanction, Severity,
    Side, Trial, TrialBrief,
};

use crate::jobs::Task;

/// The pass of a finding from an earlier push, which keeps no pass of this case from being dry.
pub(crate) const CARRIED: u32 = 0;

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
}

#[derive(Debug, Clone)]
pub(crate) struct Finding {
    pub(crate) id: FindingId,
    /// The claim that is being tried. It is among `claims` too.
    pub(crate) lead: Raised,
    pub(crate) claims: Vec<Raised>,
    pub(crate) stage: Stage,
    pub(crate) reproduction: Option<Reproduction>,
    pub(crate) trial: Option<Trial>,
    pub(crate) defences: Vec<Defence>,
    pub(crate) merged: Vec<MergedFinding>,
    pub(crate) dismissal: Option<Sanction>,
    /// Whether its reproduction is still that of an earlier push.
    is_rerun: bool,
    /// The script that stood its trial on an earlier push.
    pub(crate) proven_before: Option<Reproduction>,
    /// That script's runs, where it still shows its symptom and its fix no longer serves.
    fallback: Option<Trial>,
    was_cured: bool,
    jobs_issued: u32,
    redrafted: bool,
    retried: bool,
    script_failed: bool,
}

impl Finding {
    pub(crate) fn new(lead: Raised) -> Self {
        let detail = "the quoted code is neither in the diff nor in head".to_owned();
        Self {
            id: lead.key.clone(),
            claims: vec![lead.clone()],
            lead,
            // So it stays, unless its quote was found and it is given a drafter.
            stage: Stage::Killed(Rejection { reason: KillReason::Misquoted, detail }),
            reproduction: None,
            trial: None,
            defences: Vec::new(),
            merged: Vec::new(),
            dismissal: None,
            is_rerun: false,
            proven_before: None,
            fallback: None,
            was_cured: false,
            jobs_issued: 0,
            redrafted: false,
            retried: false,
            script_failed: false,
        }
    }

    /// It ranks before every claim of this case, and so keeps its id. None if nothing is left to try it with.
    pub(crate) fn carry(carried: &Carried, position: usize, opening: &Opening) -> Option<(Self, Next)> {
        let (Carried { id, lenses, claim, .. }, chunks) = (carried, &opening.charge.chunks);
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
        let mut finding = Self {
            claims: lenses.iter().map(raised).collect(),
            reproduction: carried.reproduction.clone().filter(can_hold),
            dismissal: carried.dismissal.clone(),
            proven_before: carried
                .reproduction
                .clone()
                .filter(|it| carried.was_proven && it.evidence() == Evidence::Executed),
            was_cured: carried.was_fixed,
            ..Self::new(raised(lenses.first()?))
        };
        let next = match finding.evidence() {
            None | Some(Evidence::Traced) if carried.was_fixed => return None,
            None => Next::Draft,
            Some(Evidence::Traced) if finding.dismissal.is_some() => Next::Stand,
            // Nothing can be run, and the push may have broken a step without touching its quote.
            Some(Evidence::Traced) => Next::Defence,
            Some(_) => {
                (finding.is_rerun, finding.defences) = (true, carried.defences.clone());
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
        opening.charge.has_spec && self.raised_by(Lens::SPEC_DIFF)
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
    pub(crate) fn is_grave(&self, opening: &Opening) -> bool {
        let gate = opening.charge.gate;
        let traced = !opening.executable || (self.stands() && self.evidence() == Some(Evidence::Traced));
        self.dismissal.is_none() && self.severity() >= gate.severity && (gate.traced || !traced)
    }

    pub(crate) fn next_job_id(&mut self, kind: &'static str) -> JobId {
        self.jobs_issued += 1;
        JobId::ruling(kind, &self.id, self.jobs_issued)
    }

    pub(crate) fn take_draft(&mut self, reproduction: Reproduction) -> Next {
        let traced = reproduction.evidence() == Evidence::Traced;
        if traced && self.script_failed {
            let detail = "a trace was offered after a script had failed its trial".to_owned();
            return self.reject(Rejection { reason: KillReason::NoValidReproduction, detail });
        }
        self.reproduction = Some(reproduction);
        self.trial = None;
        if traced { Next::Defence } else { Next::Trial }
    }

    pub(crate) fn take_trial(&mut self, trial: Trial) -> Next {
        let shown = trial.accused.as_ref().filter(|tally| tally.as_required > 0 && trial.rejection.is_some());
        if shown.is_some() && self.is_rerun && self.proven_before.is_some() {
            let frozen = Trial { accused: shown.cloned(), on_base: trial.on_base, frozen: true, ..Trial::default() };
            (self.fallback, self.was_cured) = (Some(frozen), false);
        }
        let (rejection, is_cured) = (trial.rejection.clone(), self.is_rerun && (trial.cured || self.was_cured));
        let is_defended = std::mem::take(&mut self.is_rerun) && (!self.defences.is_empty() || self.dismissal.is_some());
        self.trial = Some(trial);
        self.was_cured &= rejection.is_some();
        let Some(mut rejection) = rejection else { return if is_defended { Next::Stand } else { Next::Defence } };
        self.defences.clear();
        if is_cured {
            self.was_cured = true;
            return Next::Kill(rejection);
        }
        if let Some(given_up) =
            self.reproduction.as_ref().filter(|it| it.experiment.script.is_empty() && !it.basis.is_empty())
        {
            rejection.detail = format!("{}: {}", rejection.detail, given_up.basis);
        }
        self.script_failed = true;
        self.reject(rejection)
    }

    /// A failed draft gets one fresh redraft.
    pub(crate) fn reject(&mut self, rejection: Rejection) -> Next {
        if self.redrafted {
            let Some(trial) = self.fallback.take() else { return Next::Kill(rejection) };
            (self.reproduction, self.trial) = (self.proven_before.clone(), Some(trial));
            return Next::Defence;
        }
        self.redrafted = true;
        self.trial.get_or_insert_default().rejection = Some(rejection);
        Next::Draft
    }

    /// A kill takes two fresh defences that agree.
    pub(crate) fn take_defence(&mut self, mut defence: Defence, opening: &Opening) -> Next {
        if defence.objection == Some(Objection::AuthorSaysIntended) && !self.author_may_excuse(opening) {
            defence.objection = None;
        }
        let objection = defence.objection;
        let detail = defence.reason.clone();
        self.defences.push(defence);
        let reason = match objection {
            None => return Next::Stand,
            Some(_) if self.defences.len() < 2 => return Next::Defence,
            Some(Objection::Intended | Objection::AuthorSaysIntended) => KillReason::Intended,
            Some(Objection::Unreachable) => KillReason::Unreachable,
            Some(Objection::Unfounded) => KillReason::Unfounded,
        };
        Next::Kill(Rejection { reason, detail })
    }

    /// The author's word never excuses a crash, a security finding, or a breach of spec or contract.
    fn author_may_excuse(&self, opening: &Opening) -> bool {
        let expectation = self.reproduction.as_ref().and_then(|reproduction| reproduction.expectation);
        let breaches_contract = opening.charge.has_contracts && self.raised_by(Lens::CONTRACT);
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
        self.redrafted = false;
        self.fallback = None;
        self.reproduction = None;
        self.trial = None;
        self.defences.clear();
        true
    }

    pub(crate) fn draft_task(
        &self,
        neighbours: Vec<Claim>,
        verified: Vec<(FindingId, Claim)>,
        opening: &Opening,
    ) -> Task {
        let means = match (opening.executable, self.script_failed) {
            (false, _) => Means::Trace,
            (true, true) => Means::Script,
            (true, false) => Means::ScriptOrTrace,
        };
        let previous = self.trial.clone().map(|trial| (self.reproduction.clone().unwrap_or_default(), trial));
        let (lens, claim) = (self.lead.lens.clone(), self.lead.claim.clone());
        let brief = DraftBrief { lens, claim, neighbours, verified, means, previous };
        self.conversation(Role::Draft(Box::new(brief)), opening)
    }

    pub(crate) fn trial_task(&self) -> Task {
        let claim = &self.lead.claim;
        Task::Check(Check::Trial(Box::new(TrialBrief {
            path: claim.path.clone(),
            line: claim.line,
            side: claim.found.as_ref().map_or(Side::Head, |found| found.side),
            experiment: self.reproduction.clone().unwrap_or_default().experiment,
            last_draft: self.redrafted,
            is_rerun: self.is_rerun,
        })))
    }

    pub(crate) fn defence_task(&self, opening: &Opening) -> Task {
        let reproduction = self.reproduction.clone().unwrap_or_default();
        let brief = DefenceBrief { claim: self.lead.claim.clone(), reproduction, trial: self.trial.clone() };
        self.conversation(Role::Defence(Box::new(brief)), opening)
    }

    fn conversation(&self, role: Role, opening: &Opening) -> Task {
        Task::Converse(Conversation { dossier: opening.charge.chunks[self.lead.chunk].dossier.clone(), role })
    }
}
