//! Makes random cases from a seed: the defects, the findings of the last push, and what a maintainer dismisses.

use fastrand::Rng;
use prosecute_case::Case;
use prosecute_protocol::case::*;
use prosecute_protocol::finding::*;
use prosecute_protocol::job::*;
use prosecute_protocol::report::*;

use crate::calm::Calm;
use crate::fixtures::{claim, configured_rails, decision, defence, opening, proven_earlier, trace};
use crate::world::{Defect, Mention, Truth, World, defect_of};

/// What the last push made of a carried finding.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum LastPush {
    /// A script proved the finding, and the finding must be defended again.
    Proven,
    /// A script proved the finding, and its defence still applies.
    Defended,
    Fixed,
    Flaky,
    /// The finding had a script, and was left undecided.
    Undecided,
    /// A trace proved the finding, although scripts could be run.
    Traced,
    /// A trace proved the finding, in a case that could run nothing.
    Unrun,
    Dismissed,
    /// The finding was part of another finding, and has a script of its own.
    Part,
}

impl LastPush {
    pub(crate) const ALL: [Self; 9] = [
        Self::Proven,
        Self::Defended,
        Self::Fixed,
        Self::Flaky,
        Self::Undecided,
        Self::Traced,
        Self::Unrun,
        Self::Dismissed,
        Self::Part,
    ];

    /// Adds a finding about this defect to `history`. A part joins the finding that was added last, if there is any.
    pub(crate) fn carry(self, defect: usize, claim: Claim, history: &mut History) {
        let mut finding = proven_earlier(defect, claim);
        match self {
            Self::Proven => {}
            Self::Defended => finding.defences = vec![defence(None)],
            Self::Fixed => finding.was_fixed = true,
            Self::Flaky => finding.was_flaky = true,
            Self::Undecided => finding.was_proven = false,
            Self::Traced | Self::Unrun => {
                finding.reproduction = Some(trace());
                finding.had_no_sandbox = self == Self::Unrun;
            }
            Self::Dismissed => finding.dismissal = Some(decision()),
            Self::Part => {
                if let Some(whole) = history.carried.last_mut().filter(|whole| whole.dismissal.is_none()) {
                    let Claim {
                        path,
                        line,
                        claim,
                        quote,
                        trigger,
                        ..
                    } = finding.claim.clone();
                    let reproduction = finding.reproduction.clone().map(Box::new);
                    whole.also_raised.push(AlsoRaised {
                        path,
                        line,
                        claim,
                        quote,
                        trigger,
                        reproduction,
                    });
                    whole.parts.push(finding);
                    return;
                }
            }
        }
        history.carried.push(finding);
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum DismissalTime {
    Never,
    /// The maintainer watches the open case, and dismisses whatever is left after the verdict.
    WhileOpen,
    AfterVerdict,
}

#[derive(Debug, Clone)]
pub(crate) struct Scenario {
    pub(crate) opening: Opening,
    pub(crate) world: World,
    /// The index of each carried defect, with what the last push made of that defect.
    pub(crate) carried: Vec<(usize, LastPush)>,
    /// When the maintainer dismisses the findings about the first defect.
    pub(crate) dismissal_time: DismissalTime,
}

impl Scenario {
    pub(crate) fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let mut opening = opening(2);
        opening.caps.passes = random.u32(3..8);
        if random.bool() {
            opening.request.rails = configured_rails("green");
        }
        opening.executable = random.u8(..10) > 0;
        opening.request.gate.traced = random.u8(..6) > 0;
        let dismissal_time = match random.u8(..6) {
            0 => DismissalTime::WhileOpen,
            1 => DismissalTime::AfterVerdict,
            _ => DismissalTime::Never,
        };
        let world = World {
            drafters_merge: random.bool(),
            ..World::default()
        };
        let mut scenario = Self {
            opening,
            world,
            carried: Vec::new(),
            dismissal_time,
        };
        let is_later_push = random.bool();
        for _ in 0..random.usize(..5) {
            scenario.add_defect(&mut random);
            if is_later_push && random.u8(..4) > 0 {
                scenario.carry_last_defect(&mut random);
            }
        }
        scenario.add_failures(&mut random);
        scenario
    }

    /// A dismissal in an open case may come before or after a third pass is launched. Such scenarios therefore put
    /// all mentions and failures into the first two passes, which every order of events runs.
    fn last_eventful_pass(&self) -> u32 {
        if self.dismissal_time == DismissalTime::WhileOpen {
            2
        } else {
            4
        }
    }

    fn add_defect(&mut self, random: &mut Rng) {
        use Truth::*;
        let truths = [
            Real,
            Real,
            Real,
            Real,
            Tricky,
            Disputed,
            PreExisting,
            False,
            False,
            Misquoted,
            Intended,
            Untriable,
            RealUnrun,
            FalseUnrun,
            Flaky,
            Traced,
            Traced,
            FalseTrace,
            Mended,
            Mended,
            Mended,
            StaleFix,
        ];
        let truth = random.choice(truths).unwrap();
        // An old defect gates once spec-diff has raised it, so old defects come from the lenses before spec-diff.
        let lenses = if truth == PreExisting { 3 } else { 5 };
        let line = random.u32(1..5);
        let severity = random.choice([Severity::Low, Severity::High, Severity::High]).unwrap();
        let mentions = (0..random.usize(1..5)).map(|_| Mention {
            pass: random.u32(1..=self.last_eventful_pass()),
            lens: random.usize(..lenses),
            line: line + random.u32(..2),
            wording: random.u32(..2),
        });
        let mentions = mentions.collect();
        self.world.defects.push(Defect {
            truth,
            severity,
            mentions,
        });
    }

    /// The carried claim may or may not have the place and the words of a claim that this case's lenses raise.
    fn carry_last_defect(&mut self, random: &mut Rng) {
        let index = self.world.defects.len() - 1;
        let defect = &mut self.world.defects[index];
        let claim = claim(index, defect.mentions[0].line, random.u32(..2), defect.severity);
        let last_push = if !self.carried.is_empty() && random.u8(..4) == 0 {
            LastPush::Part
        } else {
            random.choice(LastPush::ALL).unwrap()
        };
        // A part whose defect is raised again belongs to pass 0 or to that later pass, whichever gets to the part
        // first. Both are safe, but the number of passes differs, so no lens raises a part here.
        if last_push == LastPush::Part || random.u8(..3) == 0 {
            defect.mentions.clear();
        }
        last_push.carry(index, claim, &mut self.opening.request.history);
        self.carried.push((index, last_push));
    }

    fn add_failures(&mut self, random: &mut Rng) {
        let late_review = format!("review_{}_security_0", self.last_eventful_pass().min(3));
        for prefix in [
            "review_1_contract",
            &late_review,
            "draft",
            "defence",
            "trial",
            "compare",
            "rails",
            "audit",
        ] {
            if random.u8(..8) == 0 {
                let times = if prefix.starts_with("review") && random.bool() {
                    u32::MAX
                } else {
                    random.u32(1..3)
                };
                self.world
                    .failures
                    .push((prefix.to_owned(), FailureKind::Unavailable, times));
            }
        }
    }

    /// Returns the dismissals that the maintainer would send on seeing the case as it is now.
    pub(crate) fn dismissals(&self, case: &Case) -> Vec<Event> {
        if self.dismissal_time == DismissalTime::Never {
            return Vec::new();
        }
        let is_unwanted = |finding: &FindingReport| defect_of(&finding.claim) == 0 && finding.can_be_dismissed();
        let findings = case.report().findings.into_iter().filter(is_unwanted);
        findings
            .map(|finding| Event::Dismissed {
                finding: finding.id,
                decision: decision(),
            })
            .collect()
    }

    /// Whether the case closed early for a finding that has since been dismissed.
    pub(crate) fn needs_resuming(&self, case: &Case) -> bool {
        self.dismissal_time != DismissalTime::Never && case.report().reason_code == Some(ReasonCode::Stopped)
    }

    /// Runs the scenario with no disturbance. The maintainer always waits for the verdict, dismisses, and resumes.
    pub(crate) fn calm_report(&self) -> Report {
        let mut calm = Calm::run(self.opening.clone(), &self.world);
        loop {
            let dismissals = self.dismissals(&calm.case);
            if dismissals.is_empty() {
                return calm.case.report();
            }
            for dismissal in dismissals {
                assert_eq!(calm.case.apply(dismissal, 0), []);
            }
            assert!(calm.case.is_amended());
            calm = calm.resume(self.opening.caps, &self.world);
        }
    }
}
