//! Prosecutes the plants, a few to a case, and finds out what became of each.

use prosecute_protocol::calibration::{
    CalibrationJob, CalibrationOutput, Outcome, Plant, PlantCheck, ScoredPlant, Splice, Stack, Suspect, Unplanted,
};
use prosecute_protocol::case::Caps;
use prosecute_protocol::finding::{Cause, Evidence, Side, Status};
use prosecute_protocol::job::FailureKind;
use prosecute_protocol::money::Usd;
use prosecute_protocol::rails::RailsStatus;
use prosecute_protocol::report::{FindingReport, MergedFinding, Report};
use prosecute_protocol::text::{count, fold};

use crate::calibrator::excuse;
use crate::{CalibrationError, Calibrator, Supply};

const PLANTS_A_CASE_MAX: usize = 3;
/// So that a claim's place is that of one plant.
const LINES_APART_MIN: u32 = 4;

#[derive(Default)]
pub(crate) struct Heard {
    pub(crate) plants: Vec<ScoredPlant>,
    /// That of the first case that finished. A case with another is spoiled.
    pub(crate) stack: Option<Stack>,
    /// Of the cases that were scored, as is `usd`.
    pub(crate) passes: usize,
    pub(crate) usd: Usd,
    /// Whether a plant was missed in a case that more passes would have gone on with.
    pub(crate) is_cut_short: bool,
    pub(crate) unplanted: Option<Unplanted>,
}

type Member = (Plant, Option<bool>);

/// The project's tests fail for any plant that they catch, so they could not tell two such apart.
fn may_share((one, one_is_caught): &Member, (other, other_is_caught): &Member) -> bool {
    let is_simple = |plant: &Plant| {
        plant.fix.is_none() && plant.edits.iter().all(|it| !it.original.contains('\n') && !it.mutated.contains('\n'))
    };
    let are_apart = |edit: &Splice| {
        other.edits.iter().all(|it| it.path != edit.path || it.line.abs_diff(edit.line) >= LINES_APART_MIN)
    };
    is_simple(one)
        && is_simple(other)
        && one.edits.iter().all(are_apart)
        && !(*one_is_caught == Some(true) && *other_is_caught == Some(true))
}

fn blame(script: &str, flaky: bool, group: &[Member]) -> CalibrationJob {
    let plants = group.iter().map(|(plant, _)| plant.edits.clone()).collect();
    CalibrationJob::Check(PlantCheck::Blame { script: script.to_owned(), flaky, plants })
}

/// Why the case says nothing of recall.
fn spoilage(report: &Report, caps: Caps, stack: Option<&Stack>) -> Option<String> {
    let has_ended = has_converged(report) || report.passes.len() >= caps.passes as usize;
    if !(is_the_models_fault(report) || (has_ended && report.passes.iter().all(|pass| pass.complete))) {
        // With red rails, the reason is about those.
        let review = report.coverage.reviews_unfinished.iter().map(|review| &review.cause);
        let ruling =
            report.findings.iter().filter(|it| it.status == Status::Undecided).filter_map(|it| it.detail.as_ref());
        return Some(review.chain(ruling).next().filter(|_| report.cap.is_none()).unwrap_or(&report.reason).clone());
    }
    match (report.fallbacks.first(), &report.stack) {
        (Some(fallback), _) => Some(format!("{} stood in, which is another stack", fallback.model)),
        (_, Some(own)) if own.briefings.len() == 1 && stack.is_none_or(|stack| stack == own) => None,
        _ => Some("another version of the model, or a worker with other charters or settings, took part".to_owned()),
    }
}

/// Every script that stood its trial for a verified finding: its own, and those of the findings that became it.
fn scripts_of(finding: &FindingReport) -> Vec<(&FindingReport, MergedFinding)> {
    let is_executed = finding.status == Status::Verified && finding.evidence == Some(Evidence::Executed);
    let Some(reproduction) = finding.reproduction.as_ref().filter(|_| is_executed) else { return Vec::new() };
    let script = reproduction.draft.experiment.script.clone();
    let own = MergedFinding { script, flaky: finding.flaky, pass: finding.pass, lenses: finding.lenses.clone() };
    [own].into_iter().chain(finding.merged.iter().cloned()).map(|script| (finding, script)).collect()
}

/// A model that answers, and cannot be understood, has lost the plant by itself.
fn is_the_models_fault(report: &Report) -> bool {
    let is_its_own = |kind: &FailureKind| matches!(kind, FailureKind::NoAnswer | FailureKind::CutOff);
    !report.failures.is_empty() && report.failures.iter().all(is_its_own) && report.cap.is_none()
}

/// A plant's witness runs in this sandbox, so a draft that proves nothing there has lost the plant by itself.
fn is_the_drafts_fault(cause: Cause) -> bool {
    match cause {
        Cause::CannotRun
        | Cause::NoEvidence
        | Cause::InvalidDraft
        | Cause::NotReached
        | Cause::ScriptFailed
        | Cause::FailsOnBothSides
        | Cause::ReadsSource
        | Cause::Unsteady => true,
        Cause::Limit
        | Cause::Environment
        | Cause::SetupFailed
        | Cause::ModelFailed
        | Cause::VerifierFailed
        | Cause::CaseEnded => false,
    }
}

fn has_converged(report: &Report) -> bool {
    report.passes.iter().rev().take_while(|pass| pass.dry).count() >= 2
}

fn lies_at(finding: &FindingReport, plant: &Plant) -> bool {
    let (quote, mut moved) = (fold(&finding.quote), 0_i64);
    let also_lies_at =
        |edit: &Splice| finding.also_raised.iter().any(|it| it.path == edit.path && edit.lines().contains(&it.line));
    plant.edits.iter().any(also_lies_at)
        || plant.edits.iter().filter(|edit| edit.path == finding.path).any(|edit| {
            let (first, last) = (i64::from(*edit.lines().start()) + moved, i64::from(*edit.lines().end()) + moved);
            moved += last - first - edit.original.matches('\n').count() as i64;
            match finding.side {
                Side::Head => i64::from(finding.line) <= last && first <= i64::from(finding.last_line),
                Side::Base => fold(&edit.original).contains(&quote),
            }
        })
}

/// For a plant that no script was about.
fn how_it_was_lost<'a>(plant: &Plant, report: &'a Report) -> (Outcome, Option<&'a FindingReport>, Option<String>) {
    let fate = |finding: &'a FindingReport| match (finding.status, finding.evidence, finding.kill_reason) {
        (Status::Undecided, ..) if is_the_models_fault(report) || finding.cause.is_some_and(is_the_drafts_fault) => {
            (Outcome::Killed, Some(finding), finding.detail.clone())
        }
        (Status::Undecided, ..) => (Outcome::Spoiled, Some(finding), finding.detail.clone()),
        (Status::Verified, Some(Evidence::Traced), _) => (Outcome::Traced, Some(finding), None),
        (_, _, Some(reason)) => (
            Outcome::Killed,
            Some(finding),
            Some(format!("{reason}: {}", finding.detail.as_deref().unwrap_or_default())),
        ),
        (Status::PreExisting, ..) => (Outcome::Killed, Some(finding), Some("it was ruled pre-existing".to_owned())),
        _ => (
            Outcome::Killed,
            Some(finding),
            Some("a finding there was verified, but its script does not turn on the plant".to_owned()),
        ),
    };
    let fates = report.findings.iter().filter(|finding| lies_at(finding, plant)).map(fate);
    fates.min_by_key(|(outcome, ..)| (*outcome != Outcome::Spoiled, *outcome)).unwrap_or((
        Outcome::NeverRaised,
        None,
        None,
    ))
}

fn scored((plant, caught_by_tests): Member, outcome: Outcome, detail: Option<String>) -> ScoredPlant {
    // A real plant's own tests are out of sight in its case, so only that can say whether others catch it.
    let caught_by_tests = caught_by_tests.filter(|_| plant.fix.is_none());
    ScoredPlant {
        id: plant.id(),
        plant,
        caught_by_tests,
        outcome,
        detail,
        case: None,
        finding: None,
        pass: None,
        lenses: Vec::new(),
    }
}

pub(crate) fn unheard(members: Vec<Member>, why: &str) -> impl Iterator<Item = ScoredPlant> {
    members.into_iter().map(move |member| scored(member, Outcome::Spoiled, Some(why.to_owned())))
}

impl Calibrator<'_> {
    pub(crate) fn prosecute(&mut self, supply: &Supply) -> Result<Heard, CalibrationError> {
        let (groups, mut heard) = (self.group(&supply.valid)?, Heard::default());
        let cases = groups.len();
        for (group, number) in groups.into_iter().zip(1..) {
            if let Some(why) = &self.exhausted {
                heard.plants.extend(unheard(group, why));
                continue;
            }
            self.host
                .console()
                .tell(&format!("planted case {number} of {cases}, with {}", count(group.len(), "plant")));
            let change = self.site.change(&group.iter().map(|(plant, _)| plant).collect::<Vec<_>>())?;
            let (report, caps) = self.review(change)?;
            let plants: Vec<_> = match spoilage(&report, caps, heard.stack.as_ref()) {
                Some(why) => unheard(group, self.exhausted.as_ref().unwrap_or(&why)).collect(),
                None => {
                    (heard.stack, heard.usd) = (report.stack.clone(), heard.usd + report.spend.usd);
                    heard.passes = heard.passes.max(report.passes.len());
                    let plants = self.judge(group, &report)?;
                    let has_few_passes = !has_converged(&report)
                        && report.passes.len() >= caps.passes as usize
                        && caps.passes < self.usual_passes;
                    heard.is_cut_short |= has_few_passes && plants.iter().any(|plant| plant.outcome != Outcome::Caught);
                    plants
                }
            };
            let by_rails = [RailsStatus::Green, RailsStatus::Red]
                .contains(&report.rails.status)
                .then_some(report.rails.status == RailsStatus::Red);
            for plant in plants {
                self.host.console().tell(&format!("{}:{} {}", plant.plant.path(), plant.plant.line(), plant.outcome));
                let caught_by_tests = if plant.plant.fix.is_some() { by_rails } else { plant.caught_by_tests };
                heard.plants.push(ScoredPlant { case: report.case.clone(), caught_by_tests, ..plant });
            }
        }
        heard.unplanted = Some(self.prosecute_unplanted(heard.stack.as_ref())?);
        Ok(heard)
    }

    /// One plant can hide another. Each stays in a group only if its witness still turns on it alone.
    fn group(&mut self, valid: &[Member]) -> Result<Vec<Vec<Member>>, CalibrationError> {
        let mut groups = Vec::<Vec<Member>>::new();
        for member in valid {
            match groups
                .iter_mut()
                .find(|group| group.len() < PLANTS_A_CASE_MAX && group.iter().all(|it| may_share(it, member)))
            {
                Some(group) => group.push(member.clone()),
                None => groups.push(vec![member.clone()]),
            }
        }
        let (shared, mut groups): (Vec<_>, Vec<_>) = groups.into_iter().partition(|group| group.len() > 1);
        let calibration_jobs = shared.iter().flat_map(|group| {
            group.iter().map(|(it, _)| blame(it.witness.as_deref().unwrap_or_default(), false, group))
        });
        let mut blamed = self.send(calibration_jobs.collect())?.into_iter();
        for group in shared {
            let tangled = (0..group.len())
                .zip(blamed.by_ref())
                .filter(|(index, it)| *it != CalibrationOutput::Blamed(vec![*index]))
                .count();
            if tangled == 0 { groups.push(group) } else { groups.extend(group.into_iter().map(|member| vec![member])) }
        }
        Ok(groups)
    }

    fn judge(&mut self, group: Vec<Member>, report: &Report) -> Result<Vec<ScoredPlant>, CalibrationError> {
        let scripts: Vec<_> = report.findings.iter().flat_map(scripts_of).collect();
        let blamed = self.send(scripts.iter().map(|(_, it)| blame(&it.script, it.flaky, &group)).collect())?;
        let failure = blamed.iter().find(|it| !matches!(it, CalibrationOutput::Blamed(_))).cloned().map(excuse);
        let judge = |(index, member): (usize, Member)| {
            let is_about_it = |blamed: &CalibrationOutput| matches!(blamed, CalibrationOutput::Blamed(plants) if plants.contains(&index));
            let catches =
                || scripts.iter().zip(&blamed).filter(|(_, blamed)| is_about_it(blamed)).map(|(script, _)| script);
            if let Some((first, MergedFinding { pass, .. })) = catches().min_by_key(|(_, it)| it.pass) {
                let lenses = report
                    .coverage
                    .lenses
                    .iter()
                    .filter(|lens| catches().any(|(_, it)| it.lenses.contains(lens)))
                    .cloned()
                    .collect();
                let detail =
                    catches().all(|(finding, _)| !finding.gates).then(|| "its severity is below the gate".to_owned());
                return ScoredPlant {
                    finding: Some(first.id.clone()),
                    pass: Some(*pass),
                    lenses,
                    ..scored(member, Outcome::Caught, detail)
                };
            }
            let (outcome, finding, detail) = if failure.is_some() {
                (Outcome::Spoiled, None, failure.clone())
            } else {
                how_it_was_lost(&member.0, report)
            };
            ScoredPlant { finding: finding.map(|finding| finding.id.clone()), ..scored(member, outcome, detail) }
        };
        Ok(group.into_iter().enumerate().map(judge).collect())
    }

    fn prosecute_unplanted(&mut self, stack: Option<&Stack>) -> Result<Unplanted, CalibrationError> {
        if self.exhausted.is_some() {
            return Ok(Unplanted { spoiled: self.exhausted.clone(), ..Unplanted::default() });
        }
        self.host.console().tell("the diff with no plant");
        let (report, caps) = self.run_case(self.unplanted.clone())?;
        let with = |status| report.findings.iter().filter(move |finding| finding.status == status);
        let suspect = |it: &FindingReport| {
            let FindingReport { id, path, line, severity, evidence, claim, .. } = it.clone();
            Suspect { id, path, line, severity, evidence, claim }
        };
        Ok(Unplanted {
            case: report.case.clone(),
            spoiled: spoilage(&report, caps, stack).map(|why| self.exhausted.clone().unwrap_or(why)),
            verified: with(Status::Verified).map(suspect).collect(),
            killed: with(Status::Killed).count(),
        })
    }
}
