//! Random series of pushes. Only the first push has a lens that sees the defects, so all later verdicts rest on what is
//! carried from case to case.

use std::collections::BTreeSet;

use fastrand::Rng;
use prosecute_case::change::carry::inherit;
use prosecute_case::change::comments::CommentHistory;
use prosecute_case::change::decision::{self, DecisionCommand, DecisionTarget};
use prosecute_case::change::next_push::{EarlierCase, NextStep, Start, plan};
use prosecute_protocol::case::*;
use prosecute_protocol::finding::*;
use prosecute_protocol::ids::*;
use prosecute_protocol::job::FailureKind;
use prosecute_protocol::money::Usd;
use prosecute_protocol::report::*;

use super::{MovedCode, raised};
use crate::calm::Calm;
use crate::fixtures::{decision, opening};
use crate::world::{Truth, World, defect_of};

const SEEDS: u64 = 150;
const PUSHES: u64 = 8;
const DEFECTS: usize = 3;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Trouble {
    None,
    NoMoney,
    VerifiersDown,
}

/// One change, as it is pushed again and again.
struct Change {
    world: World,
    /// The reports so far, newest first.
    reports: Vec<Report>,
    dismissed: BTreeSet<usize>,
    overridden_heads: BTreeSet<String>,
}

impl Change {
    fn new() -> Self {
        let defects = (0..DEFECTS).map(|index| raised(index, Truth::Real)).collect();
        let world = World {
            defects,
            ..World::default()
        };
        Self {
            world,
            reports: Vec::new(),
            dismissed: BTreeSet::new(),
            overridden_heads: BTreeSet::new(),
        }
    }

    /// The tree of head is named by the defects that it has, so a revert comes back to an earlier tree.
    fn head(&self) -> String {
        format!(
            "{:?}",
            self.world.defects.iter().map(|defect| defect.truth).collect::<Vec<_>>()
        )
    }

    fn has_open_defect(&self) -> bool {
        (0..DEFECTS).any(|index| self.world.defects[index].truth == Truth::Real && !self.dismissed.contains(&index))
    }

    /// Returns None if an override lets the head through.
    fn push(&self, number: u64, trouble: Trouble) -> Option<Calm> {
        let mut opening = opening(1);
        opening.case = CaseId::from_random(number);
        let history = &mut opening.request.history;
        history.rounds_max = Some(u32::MAX);
        history.lineage = Lineage {
            head: Some(self.head()),
            diff: self.head(),
            ..Lineage::default()
        };

        let earlier = self
            .reports
            .iter()
            .map(|report| EarlierCase::Reported(Box::new(report.clone())))
            .collect();
        let plan = plan(&history.lineage, earlier, &CommentHistory::default(), Start::Continue).unwrap();
        let NextStep::Open(continuation) = plan else {
            return None;
        };
        if let Some(last) = continuation.last {
            inherit(&mut opening.request, &last, continuation.inheritance, &MovedCode).unwrap();
        }
        let mut world = self.world.clone();
        match trouble {
            Trouble::None => {}
            Trouble::NoMoney => opening.caps.usd = Some(Usd(1)),
            Trouble::VerifiersDown => world
                .failures
                .push(("trial".to_owned(), FailureKind::Sandbox, u32::MAX)),
        }
        Some(Calm::run(opening, &world))
    }

    /// Lets a maintainer decide on a random finding or on the verdict, where the rules allow that.
    fn decide(&mut self, calm: &mut Calm, random: &mut Rng) {
        let report = calm.case.report();
        let finding = report.findings.get(random.usize(..=DEFECTS));
        let target = finding.map_or(DecisionTarget::Verdict, |finding| {
            DecisionTarget::Finding(finding.id.clone())
        });
        if decision::check(&report, &target).is_err() {
            return;
        }
        calm.case.apply(
            DecisionCommand {
                target,
                decision: decision(),
            }
            .into_event(),
            0,
        );
        match finding {
            Some(finding) => self.dismissed.insert(defect_of(&finding.claim)),
            None => self.overridden_heads.insert(self.head()),
        };
    }
}

fn ids(report: &Report) -> BTreeSet<&FindingId> {
    report.findings.iter().map(|finding| &finding.id).collect()
}

#[test]
fn a_change_passes_exactly_when_each_proven_defect_is_fixed_or_dismissed() {
    let mut seen = BTreeSet::new();
    for seed in 0..SEEDS {
        let mut random = Rng::with_seed(seed);
        let mut change = Change::new();
        let first = change.push(0, Trouble::None).unwrap().case.report();
        change.reports.push(first.clone());

        for number in 1..PUSHES {
            for defect in &mut change.world.defects {
                defect.mentions.clear();
                defect.truth = if random.bool() { Truth::Mended } else { Truth::Real };
            }
            let troubles = [Trouble::None, Trouble::None, Trouble::NoMoney, Trouble::VerifiersDown];
            let trouble = random.choice(troubles).unwrap();
            let pushed = change.push(number, trouble);
            let context = format!("seed {seed}, push {number}, {trouble:?}");
            assert_eq!(
                pushed.is_none(),
                change.overridden_heads.contains(&change.head()),
                "{context}"
            );
            let Some(mut calm) = pushed else {
                seen.insert("let through".to_owned());
                continue;
            };

            let report = calm.case.report();
            assert_eq!(ids(&report), ids(&first), "{context}");
            if trouble == Trouble::None {
                let expected = if change.has_open_defect() {
                    Verdict::Fail
                } else {
                    Verdict::Pass
                };
                assert_eq!(report.verdict, expected, "{context}");
            } else if change.has_open_defect() {
                assert_ne!(report.verdict, Verdict::Pass, "{context}");
            }
            seen.insert(report.verdict.to_string());
            seen.extend(report.findings.iter().map(|finding| finding.status.to_string()));

            if random.u8(..4) == 0 {
                change.decide(&mut calm, &mut random);
            }
            change.reports.insert(0, calm.case.report());
        }
    }
    for expected in ["pass", "fail", "blocked", "escalated", "let through"] {
        assert!(seen.contains(expected), "no seed ends in {expected}");
    }
    for expected in [Status::Verified, Status::Fixed, Status::Dismissed, Status::Undecided] {
        assert!(
            seen.contains(expected.as_str()),
            "no seed has a finding that is {expected}"
        );
    }
}
