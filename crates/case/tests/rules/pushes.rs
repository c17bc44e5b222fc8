//! Tests the rules for findings that an earlier push has left open.

use prosecute_case::{Case, Effect};
use prosecute_protocol::case::*;
use prosecute_protocol::finding::*;
use prosecute_protocol::job::*;
use prosecute_protocol::report::*;

use crate::calm::Calm;
use crate::fixtures::{claim, decision, opening, proven_earlier};
use crate::world::{Defect, Mention, Truth, World};

/// Returns a finding about the first defect of its world, raised by a lens that this case does not have.
fn carried() -> CarriedFinding {
    CarriedFinding {
        also_raised: vec![AlsoRaised {
            path: "a.py".into(),
            line: 3,
            claim: "in other words".into(),
            quote: "b".into(),
            trigger: String::new(),
            reproduction: None,
        }],
        ..proven_earlier(
            0,
            Claim {
                found: None,
                ..claim(0, 2, 0, Severity::High)
            },
        )
    }
}

fn after(carried: CarriedFinding) -> Opening {
    let mut opening = opening(1);
    opening.request.history.carried = vec![carried];
    opening
}

fn report(opening: Opening, truth: Truth) -> Report {
    let defects = vec![Defect {
        truth,
        severity: Severity::High,
        mentions: Vec::new(),
    }];
    Calm::run(
        opening,
        &World {
            defects,
            ..World::default()
        },
    )
    .case
    .report()
}

fn first_trial(carried: CarriedFinding) -> TrialBrief {
    let trial = |effect| match effect {
        Effect::Check(Job {
            task: Check::Trial(brief),
            ..
        }) => Some(*brief),
        _ => None,
    };
    Case::open(after(carried), 0)
        .outstanding()
        .into_iter()
        .find_map(trial)
        .unwrap()
}

#[test]
fn a_finding_outlives_the_lens_that_raised_it() {
    let finding = report(after(carried()), Truth::Real).findings.remove(0);
    assert_eq!(
        (finding.lenses, finding.also_raised),
        (carried().lenses, carried().also_raised)
    );
    assert_eq!(
        report(
            after(CarriedFinding {
                lenses: Vec::new(),
                ..carried()
            }),
            Truth::Real
        )
        .verdict,
        Verdict::Fail
    );
}

#[test]
fn a_flaky_finding_stays_known_as_flaky() {
    let flaky = CarriedFinding {
        was_flaky: true,
        ..carried()
    };
    assert!(first_trial(flaky.clone()).was_flaky);
    assert!(report(after(flaky), Truth::RealUnrun).findings[0].flaky);
}

#[test]
fn only_a_script_that_once_showed_the_defect_can_show_a_fix() {
    assert!(first_trial(carried()).is_rerun);
    assert!(
        !first_trial(CarriedFinding {
            was_proven: false,
            ..carried()
        })
        .is_rerun
    );
}

#[test]
fn a_verified_finding_that_becomes_undecided_blocks_whatever_policy_says() {
    let mut opening = after(carried());
    opening.request.gate.undecided = UndecidedPolicy::Warn;
    let report = report(opening, Truth::RealUnrun);
    assert_eq!(
        (report.verdict, report.findings[0].proven_before.is_some()),
        (Verdict::Blocked, true)
    );
}

#[test]
fn a_dismissed_defect_stays_dismissed_in_other_words_however_slow_its_trial_is() {
    let mentions = vec![Mention {
        pass: 1,
        lens: 0,
        line: 8,
        wording: 1,
    }];
    let world = World {
        defects: vec![Defect {
            truth: Truth::Real,
            severity: Severity::High,
            mentions,
        }],
        ..World::default()
    };
    let verdict_under = |rules| {
        let opening = Opening {
            rules,
            ..after(CarriedFinding {
                dismissal: Some(decision()),
                ..carried()
            })
        };
        let mut case = Case::open(opening, 0);
        let mut pending = case.outstanding();
        // The dismissed finding's trial is the first job, so it ends last.
        while let Some(effect) = pending.pop() {
            let event = match effect {
                Effect::Converse(job) => world.converse(&job),
                Effect::Check(job) => world.check(&job),
                Effect::Answer(..) | Effect::Close => continue,
            };
            pending.extend(case.apply(event, 0));
        }
        case.report().verdict
    };
    assert_eq!(verdict_under(RULES), Verdict::Pass);
    assert_eq!(verdict_under(1), Verdict::Fail, "an older journal keeps its verdict");
}
