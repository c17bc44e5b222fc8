//! Decides whether a claim is killed when its drafts did not prove it, and whether a defence's objection counts.
//!
//! Invariant: nothing here kills a claim without positive evidence, which is a refuting run or two checked objections.

use prosecute_protocol::finding::{Cause, Defence, Objection, Rejection, Reproduction, Trial};

/// One draft that did not prove its claim.
#[derive(Debug, Clone, Copy)]
pub(crate) struct FailedDraft<'a> {
    pub(crate) rejection: &'a Rejection,
    pub(crate) reproduction: Option<&'a Reproduction>,
    pub(crate) trial: Option<&'a Trial>,
}

impl FailedDraft<'_> {
    /// Whether the claim may still be true, given this draft, even if an earlier draft refuted it.
    fn leaves_claim_open(&self) -> bool {
        let has_shown_symptom = self.trial.is_some_and(Trial::has_shown_symptom);
        let is_said_unrunnable = self.reproduction.is_some_and(|draft| draft.cannot_run.is_some());
        // A run that was stopped at a limit may have met the very hang or leak that is claimed.
        has_shown_symptom || is_said_unrunnable || self.rejection.cause == Some(Cause::Limit)
    }
}

/// Returns the rejection that refutes the claim, if there is one. `earlier` is the rejection of the first draft.
pub(crate) fn refuting_rejection<'a>(earlier: Option<&'a Rejection>, last: FailedDraft<'a>) -> Option<&'a Rejection> {
    if last.rejection.refutes && last.reproduction.is_none_or(|draft| draft.cannot_run.is_none()) {
        return Some(last.rejection);
    }
    if last.leaves_claim_open() {
        return None;
    }
    earlier.filter(|rejection| rejection.refutes)
}

/// Returns the rejection that best tells a reader why the claim is undecided. That is `last`, unless the last draft
/// offered no evidence and the earlier draft was inconclusive.
pub(crate) fn most_informative<'a>(earlier: Option<&'a Rejection>, last: &'a Rejection) -> &'a Rejection {
    let is_empty = last.cause == Some(Cause::NoEvidence) && last.remedy.is_none();
    match earlier {
        Some(earlier) if is_empty && !earlier.refutes => earlier,
        _ => last,
    }
}

/// Returns the defence's objection if it has both a citation and a reason. The case checks this itself, because a
/// worker of the first release accepts an objection that cites nothing.
pub(crate) fn grounded_objection(defence: &Defence) -> Option<Objection> {
    let is_grounded = defence.citation.is_some() && !defence.reason.trim().is_empty();
    if is_grounded { defence.objection } else { None }
}

#[cfg(test)]
mod tests {
    use prosecute_protocol::finding::{Ending, KillReason, Run, SideRuns, TrialOutcome};

    use super::*;

    #[derive(Debug, Clone, Copy)]
    enum Draft {
        Refutes,
        RefutesYetCannotRun,
        CannotRun,
        ShowsSymptom,
        Fails(Cause),
    }

    fn is_killed(first: Draft, last: Draft) -> bool {
        let rejection = |draft| match draft {
            Draft::Refutes | Draft::RefutesYetCannotRun => Rejection::refutation(KillReason::NotReproduced, ""),
            Draft::CannotRun => Rejection::inconclusive(Cause::CannotRun, ""),
            Draft::ShowsSymptom => Rejection::inconclusive(Cause::FailsOnBothSides, ""),
            Draft::Fails(cause) => Rejection::inconclusive(cause, ""),
        };
        let cannot_run = matches!(last, Draft::CannotRun | Draft::RefutesYetCannotRun).then(String::new);
        let reproduction = Reproduction {
            cannot_run,
            ..Reproduction::default()
        };
        let sample = Run {
            ending: Ending::Exit(1),
            output: String::new(),
        };
        let accused = matches!(last, Draft::ShowsSymptom).then_some(SideRuns {
            runs: 3,
            as_required: 3,
            sample,
        });
        let trial = Trial {
            accused,
            ..Trial::new(TrialOutcome::Rejected(rejection(last)))
        };
        let last = FailedDraft {
            rejection: &rejection(last),
            reproduction: Some(&reproduction),
            trial: Some(&trial),
        };
        refuting_rejection(Some(&rejection(first)), last).is_some()
    }

    #[test]
    fn only_a_refuting_run_that_the_redraft_does_not_better_kills() {
        use Draft::*;
        for (first, last, expected) in [
            (Refutes, Refutes, true),
            (Fails(Cause::ScriptFailed), Refutes, true),
            (Refutes, Fails(Cause::NoEvidence), true),
            (Refutes, Fails(Cause::ScriptFailed), true),
            (Refutes, ShowsSymptom, false),
            (Refutes, CannotRun, false),
            (Refutes, RefutesYetCannotRun, false),
            (Refutes, Fails(Cause::Limit), false),
        ] {
            assert_eq!(is_killed(first, last), expected, "{first:?}, then {last:?}");
        }
    }

    #[test]
    fn no_two_drafts_that_prove_nothing_kill() {
        let causes = || Cause::WORDS.iter().map(|word| Cause::from_word(word).unwrap());
        for (first, last) in causes().flat_map(|first| causes().map(move |last| (first, last))) {
            assert!(
                !is_killed(Draft::Fails(first), Draft::Fails(last)),
                "{first}, then {last}"
            );
        }
    }
}
