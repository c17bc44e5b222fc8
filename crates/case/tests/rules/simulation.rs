//! Random worlds, with messages duplicated and reordered and the process killed, must end as the calm run does.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use prosecute_case::{Case, Effect};
use prosecute_protocol::case::*;
use prosecute_protocol::finding::*;
use prosecute_protocol::ids::*;
use prosecute_protocol::job::*;
use prosecute_protocol::money::*;
use prosecute_protocol::report::*;

use crate::world::{CHARGED, Calm, Defect, Mention, RESERVED, Truth, World, cost, failed, opening, rails};

const STEPS_MAX: usize = 100_000;

fn random_world(random: &mut Rng) -> World {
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
    ];
    let mut world = World { drafters_merge: random.bool(), ..World::default() };
    for _ in 0..random.usize(..5) {
        let truth = *random.choice(&truths).unwrap();
        // Whether spec-diff raised an old defect changes what it is, so these come from the other lenses.
        let lenses = if truth == PreExisting { 3 } else { 5 };
        let (line, severity) =
            (random.u32(1..5), *random.choice(&[Severity::Low, Severity::High, Severity::High]).unwrap());
        let mentions = (0..random.usize(1..5)).map(|_| Mention {
            pass: random.u32(1..5),
            lens: random.usize(..lenses),
            line: line + random.u32(..2),
            wording: random.u32(..2),
        });
        world.defects.push(Defect { truth, severity, mentions: mentions.collect() });
    }
    for kind in ["review_1_contract", "review_3_security_0", "draft", "defence", "trial", "compare", "rails", "audit"] {
        if random.u8(..8) == 0 {
            let times = if kind.starts_with("review") && random.bool() { u32::MAX } else { random.u32(1..3) };
            world.failures.push((kind.to_owned(), FailureKind::Unavailable, times));
        }
    }
    world
}

#[derive(Clone)]
enum Message {
    ToCase(Event),
    FromCase(Effect),
}

struct Storm<'a> {
    world: &'a World,
    random: Rng,
    case: Case,
    journal: Vec<Entry>,
    network: Vec<Message>,
    awaiting_leave: BTreeMap<ReservationId, Job<Conversation>>,
    /// What the vendor has really charged.
    billed: Usd,
    stored_results: BTreeSet<JobId>,
}

impl<'a> Storm<'a> {
    fn new(opening: Opening, world: &'a World, seed: u64) -> Self {
        let case = Case::open(opening.clone(), 0);
        Self {
            world,
            random: Rng::with_seed(seed),
            network: case.outstanding().into_iter().map(Message::FromCase).collect(),
            case,
            journal: vec![Entry { at: 0, event: Event::Opened(Box::new(opening)) }],
            awaiting_leave: BTreeMap::new(),
            billed: Usd(0),
            stored_results: BTreeSet::new(),
        }
    }

    /// Kills every process at step `cut`. Returns the report, and the steps that it took.
    fn run(mut self, cut: usize) -> (Report, usize) {
        for step in 0..STEPS_MAX {
            if self.case.is_closed() {
                assert!(self.case.report().spend.usd >= self.billed, "the report hides spending");
                return (self.case.report(), step);
            }
            if step == cut {
                self.network.clear();
                self.awaiting_leave.clear();
                self.case = Case::from_journal(self.journal.clone()).unwrap();
                self.store(Event::Resumed { caps: self.case.opening().caps, scores: None });
                continue;
            }
            assert!(!self.network.is_empty(), "the case hangs");
            let message = self.network.swap_remove(self.random.usize(..self.network.len()));
            if self.random.u8(..8) == 0 {
                self.network.push(message.clone());
            }
            match message {
                Message::ToCase(event) => self.store(event),
                Message::FromCase(effect) => self.work(effect),
            }
            assert!(Some(self.billed) <= self.case.opening().caps.usd, "the bill passed the cap");
        }
        panic!("the case does not end");
    }

    fn store(&mut self, event: Event) {
        if let Event::Finished { job, .. } = &event {
            self.stored_results.insert(job.clone());
        }
        self.journal.push(Entry { at: 0, event: event.clone() });
        for effect in self.case.apply(event, 0) {
            assert!(!matches!(&effect, Effect::Converse(job) if self.stored_results.contains(&job.id)), "paid twice");
            self.network.push(Message::FromCase(effect));
        }
    }

    fn work(&mut self, effect: Effect) {
        let events = match effect {
            Effect::Converse(job) => {
                let id = ReservationId::from_random(self.random.u128(..));
                let reserve = Event::Reserve { id: id.clone(), job: job.id.clone(), most: cost(RESERVED) };
                self.awaiting_leave.insert(id, job);
                vec![reserve]
            }
            Effect::Answer(id, leave) => match (self.awaiting_leave.remove(&id), leave) {
                (Some(job), Reservation::Granted) => {
                    let request = if self.random.u8(..4) == 0 { RESERVED } else { CHARGED };
                    self.billed = self.billed + request;
                    let cost = Some(cost(request)).filter(|_| self.random.u8(..8) > 0);
                    vec![Event::Settle { id, cost }, self.world.converse(&job)]
                }
                (Some(job), Reservation::Withheld) => vec![failed(&job, FailureKind::Withheld)],
                (None, _) => Vec::new(),
            },
            Effect::Check(job) => vec![self.world.check(&job)],
            Effect::Close => Vec::new(),
        };
        self.network.extend(events.into_iter().map(Message::ToCase));
    }
}

/// The verdict, and where the case converged, its passes and verified defects.
fn essence(report: &Report) -> (Verdict, Vec<bool>, Vec<(String, u32)>) {
    if report.verdict == Verdict::Blocked {
        return (report.verdict, Vec::new(), Vec::new());
    }
    let verified = report.findings.iter().filter(|finding| finding.status == Status::Verified);
    let mut defects: Vec<_> = verified.map(|it| (it.claim.split(' ').next().unwrap().to_owned(), it.pass)).collect();
    defects.sort();
    (report.verdict, report.passes.iter().map(|pass| pass.dry).collect(), defects)
}

fn scenario(seed: u64) -> (Opening, World) {
    let mut random = Rng::with_seed(seed);
    let mut opening = opening(2);
    opening.caps.passes = random.u32(3..8);
    if random.bool() {
        opening.request.rails = rails("green", false);
    }
    (opening, random_world(&mut random))
}

#[test]
fn duplicated_and_reordered_events_reach_the_calm_verdict() {
    let mut verdicts = BTreeSet::new();
    for seed in 0..1500 {
        let (opening, world) = scenario(seed);
        let calm = Calm::run(opening.clone(), &world).case.report();
        let (stormy, _) = Storm::new(opening, &world, seed).run(usize::MAX);
        assert_eq!(essence(&stormy), essence(&calm), "seed {seed}: {world:#?}");
        verdicts.insert(calm.verdict);
    }
    assert_eq!(verdicts.len(), 4, "the worlds should reach every verdict");
}

#[test]
fn a_cut_at_every_step_reaches_the_calm_verdict() {
    for seed in 0..16 {
        let (opening, world) = scenario(seed);
        let calm = Calm::run(opening.clone(), &world).case.report();
        let (_, steps) = Storm::new(opening.clone(), &world, seed).run(usize::MAX);
        for cut in 0..steps {
            let (stormy, _) = Storm::new(opening.clone(), &world, seed).run(cut);
            assert_eq!(essence(&stormy), essence(&calm), "seed {seed}, cut at {cut}");
        }
    }
}

#[test]
fn a_tight_cap_holds_and_never_turns_a_failure_into_a_pass() {
    let mut escalated = 0;
    for seed in 0..600 {
        let (mut opening, world) = scenario(seed);
        let calm = Calm::run(opening.clone(), &world).case.report();
        let cap = Usd(Rng::with_seed(seed).u64(..Usd::dollars(10).0));
        opening.caps.usd = Some(cap);
        let (stormy, _) = Storm::new(opening, &world, seed).run(seed as usize % 200);
        assert!(stormy.spend.usd <= cap, "seed {seed}");
        assert!(stormy.verdict != Verdict::Pass || calm.verdict == Verdict::Pass, "seed {seed}");
        escalated += usize::from(stormy.cap == Some(Cap::Usd));
    }
    assert!(escalated > 100, "only {escalated} cases met the cap");
}
