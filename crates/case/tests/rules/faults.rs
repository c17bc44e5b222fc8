//! One fault at a time, at each step of a case with a true finding or a broken test. None may end in `pass`.

use std::collections::{BTreeSet, VecDeque};

use fastrand::Rng;
use prosecute_case::{Case, Effect};
use prosecute_protocol::case::*;
use prosecute_protocol::finding::*;
use prosecute_protocol::fleet::*;
use prosecute_protocol::job::*;
use prosecute_protocol::report::*;

use crate::world::{Defect, Mention, Truth, World, failed, opening, rails};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    MissingTool,
    FullDisk,
    /// Whoever takes the job dies with it.
    LostHolder,
    EmptyReply,
}

const FAULTS: [Fault; 4] = [Fault::MissingTool, Fault::FullDisk, Fault::LostHolder, Fault::EmptyReply];

fn finished<T>(job: &Job<T>, output: Output) -> Event {
    Event::Finished { job: job.id.clone(), output, fallback: None, profile: None }
}

fn lost<T>(job: &Job<T>) -> Vec<Event> {
    (1..=6).map(|holder| Event::Retaken(JobLease { job: job.id.clone(), attempt: job.attempt, holder })).collect()
}

impl Fault {
    /// What a worker reports when the fault strikes its job.
    fn in_conversation(self, job: &Job<Conversation>) -> Vec<Event> {
        let draft = |reproduction| {
            Output::Draft(Draft { covers: Vec::new(), outcome: DraftOutcome::Reproduction(Box::new(reproduction)) })
        };
        let cannot_run = Some("there is no such tool".to_owned());
        let groundless =
            Defence { objection: Some(Objection::Unfounded), reason: String::new(), citation: None, route: None };
        vec![match (self, &job.task.role) {
            (Self::LostHolder, _) => return lost(job),
            (Self::FullDisk, _) => failed(job, FailureKind::Storage),
            (Self::MissingTool, Role::Draft(_)) => {
                finished(job, draft(Reproduction { cannot_run, ..Reproduction::default() }))
            }
            (Self::MissingTool, _) => failed(job, FailureKind::Environment),
            (Self::EmptyReply, Role::Draft(_)) => finished(job, draft(Reproduction::default())),
            (Self::EmptyReply, Role::Defence(_)) => finished(job, Output::Defence(groundless)),
            (Self::EmptyReply, _) => failed(job, FailureKind::NoAnswer),
        }]
    }

    /// What a verifier reports when the fault strikes its job.
    fn in_check(self, job: &Job<Check>) -> Vec<Event> {
        vec![match (self, &job.task) {
            (Self::LostHolder, _) => return lost(job),
            (Self::FullDisk, _) => failed(job, FailureKind::Storage),
            (Self::MissingTool, Check::Trial(_)) => inconclusive(job, Cause::ScriptFailed),
            (Self::MissingTool, _) => failed(job, FailureKind::Environment),
            (Self::EmptyReply, _) => failed(job, FailureKind::Internal),
        }]
    }
}

fn inconclusive(job: &Job<Check>, cause: Cause) -> Event {
    let trial = Trial { rejection: Some(Rejection::inconclusive(cause, "")), ..Trial::default() };
    finished(job, Output::Trial(Box::new(trial)))
}

/// The fault strikes at one step. If it lasts, it also strikes every later job of that kind.
struct Injection {
    fault: Fault,
    step: usize,
    lasts: bool,
}

/// Returns the report, and the kind of job at each step.
fn run(opening: &Opening, world: &World, order: u64, injection: Option<&Injection>) -> (Report, Vec<String>) {
    let mut random = Rng::with_seed(order);
    let mut case = Case::open(opening.clone(), 0);
    let mut pending = VecDeque::from(case.outstanding());
    let mut kinds = Vec::new();
    while let Some(effect) = pending.remove(random.usize(..pending.len().max(1))) {
        let id = match &effect {
            Effect::Converse(job) => &job.id,
            Effect::Check(job) => &job.id,
            Effect::Answer(..) | Effect::Close => continue,
        };
        kinds.push(id.kind().to_owned());
        let strikes = |it: &&Injection| kinds.len() == it.step + 1 || (it.lasts && kinds.get(it.step) == kinds.last());
        let events = match (&effect, injection.filter(strikes)) {
            (Effect::Converse(job), Some(injection)) => injection.fault.in_conversation(job),
            (Effect::Converse(job), None) => vec![world.converse(job)],
            (Effect::Check(job), Some(injection)) => injection.fault.in_check(job),
            (Effect::Check(job), None) => match &job.task {
                Check::Trial(brief) if brief.experiment.script.is_empty() => vec![inconclusive(job, Cause::NoEvidence)],
                _ => vec![world.check(job)],
            },
            _ => unreachable!("only jobs have an id"),
        };
        events.into_iter().for_each(|event| pending.extend(case.apply(event, 0)));
    }
    assert!(case.is_closed(), "the case hangs");
    (case.report(), kinds)
}

/// A change with one true finding or one broken test, among false claims that may share the finding's line.
fn guilty_change(seed: u64) -> (Opening, World) {
    let mut random = Rng::with_seed(seed);
    let has_broken_test = seed.is_multiple_of(3);
    let mut defect = |truth| {
        let mention = |wording| Mention { pass: random.u32(1..3), lens: random.usize(..5), line: 2, wording };
        Defect { truth, severity: Severity::High, mentions: (0..2).map(mention).collect() }
    };
    let mut defects = vec![defect(Truth::False), defect(Truth::FalseUnrun)];
    defects.extend((!has_broken_test).then(|| defect(Truth::Real)));
    let mut opening = opening(1);
    opening.request.rails = rails(if has_broken_test { "red on head" } else { "green" }, random.bool());
    (opening, World { defects, drafters_merge: random.bool(), drafters_overreach: random.bool(), ..World::default() })
}

#[test]
fn no_single_fault_turns_a_true_finding_or_a_broken_test_into_a_pass() {
    let mut struck = BTreeSet::new();
    for seed in 0..24 {
        let (opening, world) = guilty_change(seed);
        let (calm, kinds) = run(&opening, &world, seed, None);
        assert_eq!(calm.verdict, Verdict::Fail, "seed {seed}");
        for (step, kind) in kinds.iter().enumerate() {
            for (fault, lasts) in FAULTS.into_iter().flat_map(|fault| [(fault, false), (fault, true)]) {
                let (report, _) = run(&opening, &world, seed, Some(&Injection { fault, step, lasts }));
                let what = format!("seed {seed}: {fault:?} at step {step}, a {kind}; lasting: {lasts}");
                assert_ne!(report.verdict, Verdict::Pass, "{what}");
                let mut undecided = report.findings.iter().filter(|finding| finding.status == Status::Undecided);
                assert!(undecided.all(|finding| finding.cause.is_some() && finding.remedy.is_some()), "{what}");
                struck.insert(kind.clone());
            }
        }
    }
    assert_eq!(Vec::from_iter(struck), ["audit", "compare", "defence", "draft", "rails", "review", "trial"]);
}
