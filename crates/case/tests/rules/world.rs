//! Workers and verifiers whose every answer follows from a script, and a calm way to run a case against them.

use std::collections::VecDeque;

use prosecute_case::{Case, Effect};
use prosecute_protocol::calibration::*;
use prosecute_protocol::case::*;
use prosecute_protocol::finding::*;
use prosecute_protocol::ids::*;
use prosecute_protocol::job::*;
use prosecute_protocol::money::*;
use prosecute_protocol::rails::*;
use prosecute_protocol::report::*;

pub(crate) const RESERVED: Usd = Usd(400_000_000);
pub(crate) const CHARGED: Usd = Usd(50_000_000);

/// What is really so of a claim.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Truth {
    Real,
    /// Real, and its first draft fails.
    Tricky,
    /// Real, and one defence of two is against it.
    Disputed,
    PreExisting,
    False,
    Misquoted,
    Intended,
    /// The author says that it is meant, and its expectation has this source.
    Excused(Expectation),
    /// The sandbox lacks what it needs.
    Untriable,
    /// Real, and no script of it gets to the code.
    RealUnrun,
    /// No script of it gets to the code, and a reading refutes it.
    FalseUnrun,
}

#[derive(Debug, Clone)]
pub(crate) struct Defect {
    pub(crate) truth: Truth,
    pub(crate) severity: Severity,
    pub(crate) mentions: Vec<Mention>,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Mention {
    pub(crate) pass: u32,
    pub(crate) lens: usize,
    pub(crate) line: u32,
    pub(crate) wording: u32,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct World {
    pub(crate) defects: Vec<Defect>,
    /// Jobs whose id starts so fail in this way, on this many attempts.
    pub(crate) failures: Vec<(String, FailureKind, u32)>,
    /// Whether drafters use `covers` and `same_as`.
    pub(crate) drafters_merge: bool,
    /// Whether drafters say that they cover every claim at their place, whatever it is about.
    pub(crate) drafters_overreach: bool,
}

pub(crate) fn opening(chunks: usize) -> Opening {
    let file = FileSummary {
        path: "a.py".into(),
        old_path: None,
        status: FileStatus::Modified,
        added: Some(1),
        removed: Some(1),
        left_out: None,
    };
    let request = ReviewRequest {
        stored_change: BlobId::of(b"subject"),
        chunks: vec![
            Chunk { dossier: BlobId::of(b"dossier"), paths: vec!["a.py".into()], excused: Vec::new() };
            chunks
        ],
        lenses: Lens::of_stage(Default::default()),
        gate: Gate::default(),
        rails: Rails::default(),
        has_spec: true,
        has_contracts: false,
        compared: Compared { base: Some("main".into()), head: "topic".into() },
        files: vec![file],
        notes: Vec::new(),
        routes: Vec::new(),
        chunk_lines: 500,
        provenance: Provenance::default(),
        demand: RecallRequirement::default(),
        is_calibration: false,
        calibration_jobs: Vec::new(),
        history: Default::default(),
        stage: Default::default(),
        criteria: Default::default(),
        charters: None,
    };
    let caps = Caps { passes: 8, usd: Some(Usd::dollars(1000)), tokens: u64::MAX, time_ms: u64::MAX };
    Opening {
        case: CaseId::from_random(1),
        model: Some("fake/model".into()),
        priced: true,
        cast: Default::default(),
        caps,
        executable: true,
        request,
        origin: None,
        scores: Vec::new(),
        rules: RULES,
    }
}

fn defect_of(text: &str) -> usize {
    text.split(' ').next().unwrap().parse().unwrap()
}

pub(crate) fn rails(command: &str, detected: bool) -> Rails {
    let suite = Suite { project: String::new(), command: command.into(), detected, pool: None };
    Rails { suites: vec![suite], audit_ms: 1000, ..Rails::default() }
}

pub(crate) fn cost(usd: Usd) -> Cost {
    Cost { usd, usage: Usage { output: usd.0 / 1000, ..Usage::default() } }
}

impl World {
    pub(crate) fn converse(&self, job: &Job<Conversation>) -> Event {
        self.end(job, || {
            Ok(match &job.task.role {
                Role::Review(brief) => Output::Review(self.review(brief, job.id.as_str())),
                Role::Plant(_) => Output::CalibrationJob(CalibrationOutput::Plants(Vec::new())),
                Role::Draft(brief) => Output::Draft(self.draft(brief)),
                Role::Criteria => Output::Criteria(Vec::new()),
                Role::Defence(brief) => Output::Defence(self.defend(brief, job.id.as_str())),
            })
        })
    }

    pub(crate) fn check(&self, job: &Job<Check>) -> Event {
        self.end(job, || match &job.task {
            Check::Trial(brief) => self.try_script(brief).map(|trial| Output::Trial(Box::new(trial))),
            Check::Compare { experiment, others, .. } => Ok(Output::Compare(
                others.iter().find(|(_, other)| other.script == experiment.script).map(|it| it.0.clone()),
            )),
            Check::Plant(_) => Ok(Output::CalibrationJob(CalibrationOutput::Blamed(Vec::new()))),
            Check::Audit { .. } => Ok(Output::Audit(Audit {
                hollow: vec![HollowTest { path: "a.py".into(), line: 1, name: "test_nothing".into() }],
                ..Audit::default()
            })),
            Check::Rails(Suite { command, .. }) => {
                let run = |side| Run { ending: Ending::Exit(command.contains(side).into()), output: String::new() };
                let (head, base) = (run("red on head"), Some(run("and base")));
                Ok(Output::Rails(Box::new(RailsRuns { head, base, ruling: None, tests: None, counts: None })))
            }
        })
    }

    fn end<T>(&self, job: &Job<T>, work: impl FnOnce() -> Result<Output, FailureKind>) -> Event {
        let failure =
            self.failures.iter().find(|(start, _, times)| job.id.as_str().starts_with(start) && job.attempt <= *times);
        match failure.map_or_else(work, |(_, kind, _)| Err(*kind)) {
            Ok(output) => Event::Finished { job: job.id.clone(), output, fallback: None, profile: None },
            Err(kind) => failed(job, kind),
        }
    }

    /// Odd lines lie in the last chunk that a case has of two, and even lines in the first.
    fn review(&self, brief: &ReviewBrief, job: &str) -> Vec<Claim> {
        let mut claims = Vec::new();
        for (index, defect) in self.defects.iter().enumerate() {
            for &Mention { pass, lens, line, wording } in &defect.mentions {
                if pass == brief.pass
                    && Lens::built_in()[lens] == brief.lens
                    && job.ends_with(&format!("_{}", line % 2))
                {
                    let excerpt = Excerpt { first_line: line, text: "code".into(), changed: Vec::new() };
                    claims.push(Claim {
                        criterion: None,
                        path: "a.py".into(),
                        line,
                        quote: "code".into(),
                        severity: defect.severity,
                        claim: format!("{index} in words {wording}"),
                        trigger: String::new(),
                        found: (defect.truth != Truth::Misquoted).then_some(Found {
                            side: Side::Head,
                            last_line: line,
                            excerpt,
                        }),
                    });
                }
            }
        }
        claims
    }

    fn draft(&self, brief: &DraftBrief) -> Draft {
        let defect = defect_of(&brief.claim.claim);
        let is_same = |claim: &Claim| self.drafters_merge && defect_of(&claim.claim) == defect;
        let covers =
            brief.neighbours.iter().filter(|claim| self.drafters_overreach || is_same(claim)).map(Claim::key).collect();
        if let Some((id, _)) = brief.verified.iter().find(|(_, claim)| is_same(claim)) {
            return Draft { covers, outcome: DraftOutcome::SameAs(id.clone()) };
        }
        let expectation = match self.defects[defect].truth {
            Truth::Excused(source) => source,
            _ => Expectation::Spec,
        };
        let experiment = Experiment { script: defect.to_string(), ..Experiment::default() };
        let reproduction = Reproduction { experiment, expectation: Some(expectation), ..Reproduction::default() };
        Draft { covers, outcome: DraftOutcome::Reproduction(Box::new(reproduction)) }
    }

    fn try_script(&self, brief: &TrialBrief) -> Result<Trial, FailureKind> {
        let rejection = Some(Rejection::refutation(KillReason::NotReproduced, ""));
        let inconclusive = Some(Rejection::inconclusive(Cause::ScriptFailed, "it lacks a tool"));
        Ok(match self.defects[defect_of(&brief.experiment.script)].truth {
            Truth::Untriable => return Err(FailureKind::Environment),
            Truth::Tricky if !brief.last_draft => Trial { rejection, ..Trial::default() },
            Truth::RealUnrun | Truth::FalseUnrun => Trial { rejection: inconclusive, ..Trial::default() },
            Truth::False => Trial { rejection, ..Trial::default() },
            truth => Trial { on_base: truth == Truth::PreExisting, ..Trial::default() },
        })
    }

    fn defend(&self, brief: &DefenceBrief, job: &str) -> Defence {
        let objection = match self.defects[defect_of(&brief.claim.claim)].truth {
            Truth::FalseUnrun if brief.is_reading => Some(Objection::Unfounded),
            Truth::Intended => Some(Objection::Intended),
            Truth::Excused(_) => Some(Objection::AuthorSaysIntended),
            Truth::Disputed if job.ends_with("_3") => Some(Objection::Unfounded),
            _ => None,
        };
        let citation = Some(Citation { path: "a.py".into(), quote: "code".into() });
        Defence { objection, reason: "The code shows it.".into(), citation, route: None }
    }
}

pub(crate) fn failed<T>(job: &Job<T>, kind: FailureKind) -> Event {
    Event::Failed { job: job.id.clone(), attempt: job.attempt, failure: Failure::new(kind, format!("{kind:?}")) }
}

/// A case in which every message arrives once and in order.
pub(crate) struct Calm {
    pub(crate) case: Case,
    pub(crate) conversations: Vec<Job<Conversation>>,
}

impl Calm {
    pub(crate) fn run(opening: Opening, world: &World) -> Self {
        let case = Case::open(opening, 0);
        let effects = case.outstanding();
        Self { case, conversations: Vec::new() }.serve(effects, world)
    }

    pub(crate) fn resume(mut self, caps: Caps, world: &World) -> Self {
        let effects = self.case.apply(Event::Resumed { caps, scores: None }, 0);
        self.serve(effects, world)
    }

    fn serve(mut self, effects: Vec<Effect>, world: &World) -> Self {
        let mut pending = VecDeque::from(effects);
        while let Some(effect) = pending.pop_front() {
            let event = match effect {
                Effect::Converse(job) => {
                    let id = ReservationId::from_random(fastrand::u128(..));
                    let asked = self
                        .case
                        .apply(Event::Reserve { id: id.clone(), job: job.id.clone(), most: cost(RESERVED) }, 0);
                    if asked == [Effect::Answer(id.clone(), Reservation::Granted)] {
                        self.case.apply(Event::Settle { id, cost: Some(cost(CHARGED)) }, 0);
                        world.converse(self.conversations.push_mut(job))
                    } else {
                        failed(&job, FailureKind::Withheld)
                    }
                }
                Effect::Check(job) => world.check(&job),
                Effect::Answer(..) | Effect::Close => continue,
            };
            pending.extend(self.case.apply(event, 0));
        }
        assert!(self.case.is_closed(), "the case hangs");
        self
    }

    pub(crate) fn count(&self, kind: &str) -> usize {
        self.conversations.iter().filter(|job| job.id.as_str().starts_with(kind)).count()
    }

    /// Such as `fail, passes wet dry dry: verified in 1`.
    pub(crate) fn summary(&self) -> String {
        let report = self.case.report();
        let pass = |pass: &PassReport| match (pass.dry, pass.complete) {
            (true, _) => " dry",
            (_, true) => " wet",
            _ => " open",
        };
        let finding = |found: &FindingReport| {
            format!("{} in {}", found.kill_reason.map_or(found.status.as_str(), KillReason::as_str), found.pass)
        };
        let findings: Vec<_> = report.findings.iter().map(finding).collect();
        let passes: String = report.passes.iter().map(pass).collect();
        format!("{}, passes{passes}: {}", report.verdict, findings.join(", "))
    }
}
