//! Who is there, by their heartbeats.
//!
//! Time here is counted in our own heartbeats as they come back. While we cannot hear ourselves, nobody is missed.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use futures_util::stream::{BoxStream, StreamExt};
use prosecute_backend::{HEARTBEAT, RpcServer, announce};
use prosecute_protocol::api::Fleet;
use prosecute_protocol::calibration::WorkerProfile;
use prosecute_protocol::fleet::{Lane, Party, Presence, Readiness, ServedModel};
use prosecute_protocol::ids::ProcessId;
use prosecute_protocol::text::digest;
use tokio_util::sync::CancellationToken;

const BEATS_MISSED_MAX: u64 = 4;
/// By now every process has been heard.
const BEATS_TO_SETTLE: u64 = 3;
const MEMBERS_MAX: usize = 65_536;
const SLOTS_COUNTED_MAX: usize = 4096;

pub(crate) struct Roster {
    desk: Arc<RpcServer>,
    /// In beats.
    patience: u64,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    beat: u64,
    heard_self: Option<Instant>,
    /// By party too, so that nobody can speak for a process of another role.
    members: HashMap<(Party, ProcessId), (Presence, u64)>,
}

impl State {
    fn present(&self) -> impl Iterator<Item = (&Party, &Presence)> {
        let is_here = |presence: &Presence, beat| {
            presence.readiness != Readiness::Leaving && self.beat - beat <= BEATS_MISSED_MAX
        };
        self.members
            .iter()
            .filter(move |(_, (presence, beat))| is_here(presence, beat))
            .map(|((party, _), (presence, _))| (party, presence))
    }
}

fn lane_of(party: &Party, presence: &Presence) -> Option<Lane> {
    match party {
        Party::Worker => presence.model.clone().map(Lane::Conversations),
        Party::Verifier(pool) => Some(Lane::Checks(pool.clone())),
        Party::Coordinator => None,
    }
}

impl Roster {
    pub(crate) fn new(desk: Arc<RpcServer>, patience: Duration) -> Self {
        Self { desk, patience: patience.div_duration_f64(HEARTBEAT).ceil() as u64, state: Mutex::default() }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) async fn keep(&self, mut presences: BoxStream<'static, (Party, Presence)>) {
        while let Some((party, presence)) = presences.next().await {
            let mut state = self.state();
            if party == Party::Coordinator && presence.process == *self.desk.id() {
                (state.beat, state.heard_self) = (state.beat + 1, Some(Instant::now()));
                let oldest = state.beat.saturating_sub(self.patience.max(BEATS_MISSED_MAX));
                state.members.retain(|_, (_, beat)| *beat >= oldest);
            }
            let (key, beat) = ((party, presence.process.clone()), state.beat);
            if state.members.len() < MEMBERS_MAX || state.members.contains_key(&key) {
                state.members.insert(key, (presence, beat));
            }
        }
    }

    /// Says that we are here until `stop`, and then that we are not, so that another takes our cases at once.
    pub(crate) async fn be_present(&self, webhooks: Vec<String>, stop: CancellationToken) {
        let presence = |readiness| Presence {
            process: self.desk.id().clone(),
            model: None,
            profile: None,
            slots: 0,
            readiness,
            webhooks: webhooks.clone(),
        };
        while !stop.is_cancelled() {
            announce(&**self.desk.bus(), &presence(Readiness::Ready)).await;
            stop.run_until_cancelled(tokio::time::sleep(HEARTBEAT)).await;
        }
        announce(&**self.desk.bus(), &presence(Readiness::Leaving)).await;
    }

    pub(crate) fn is_connected(&self) -> bool {
        self.state().heard_self.is_some_and(|heard| heard.elapsed() < HEARTBEAT * BEATS_MISSED_MAX as u32)
    }

    pub(crate) fn beat(&self) -> u64 {
        self.state().beat
    }

    pub(crate) fn has_heard_everyone_since(&self, beat: u64) -> bool {
        self.beat() >= beat + BEATS_TO_SETTLE
    }

    pub(crate) fn has_lost_patience_since(&self, beat: u64) -> bool {
        self.beat() > beat + self.patience
    }

    /// Those that someone is waiting at, whether or not it can pull yet.
    pub(crate) fn lanes(&self) -> BTreeSet<Lane> {
        self.state().present().filter_map(|(party, presence)| lane_of(party, presence)).collect()
    }

    /// How many jobs of a lane the fleet can hold at a time.
    pub(crate) fn slots(&self, lane: &Lane) -> usize {
        let state = self.state();
        let serving = state.present().filter(|(party, presence)| {
            presence.readiness == Readiness::Ready && lane_of(party, presence).as_ref() == Some(lane)
        });
        serving.map(|(_, presence)| presence.slots).fold(0, usize::saturating_add).min(SLOTS_COUNTED_MAX)
    }

    /// Those that take a lane's jobs, or are finishing some.
    pub(crate) fn processes(&self, lane: &Lane) -> usize {
        let state = self.state();
        state
            .present()
            .filter(|(party, it)| it.readiness != Readiness::Unready && lane_of(party, it).as_ref() == Some(lane))
            .count()
    }

    /// The webhooks of the coordinators that were here lately.
    pub(crate) fn webhooks(&self) -> BTreeSet<String> {
        let state = self.state();
        let coordinators = state.members.iter().filter(|((party, _), _)| *party == Party::Coordinator);
        coordinators.flat_map(|(_, (presence, _))| presence.webhooks.iter().cloned()).collect()
    }

    /// Those that are served now. With `lately`, also those whose workers may be restarting.
    pub(crate) fn models(&self, lately: bool) -> BTreeSet<ServedModel> {
        let state = self.state();
        let all = state.members.iter().map(|((party, _), (presence, _))| (party, presence)).filter(|_| lately);
        let present = state.present().filter(|(_, presence)| presence.readiness != Readiness::Draining);
        let workers = present.chain(all).filter(|(party, _)| **party == Party::Worker);
        workers.filter_map(|(_, presence)| presence.model.clone()).collect()
    }

    /// Those of the workers that would take the model's next job.
    pub(crate) fn briefings(&self, model: &str) -> BTreeSet<Option<WorkerProfile>> {
        let serves =
            |it: &Presence| it.readiness != Readiness::Draining && it.model.as_ref().is_some_and(|it| it.name == model);
        let state = self.state();
        state
            .present()
            .filter(|(party, it)| **party == Party::Worker && serves(it))
            .map(|(_, it)| it.profile.clone())
            .collect()
    }

    pub(crate) fn fleet(&self) -> Fleet {
        let mut fleet = Fleet { models: self.models(false).into_iter().collect(), ..Fleet::default() };
        let mut pools = BTreeSet::new();
        for (party, _) in self.state().present() {
            match party {
                Party::Coordinator => fleet.coordinators += 1,
                Party::Worker => fleet.workers += 1,
                Party::Verifier(pool) => {
                    fleet.verifiers += 1;
                    pools.insert(pool.clone());
                }
            }
        }
        Fleet { pools: pools.into_iter().collect(), ..fleet }
    }

    /// Whether a chore is ours: its keeper's while that lives, and else that of whoever its name picks.
    /// Two may think so for a moment, which is harmless.
    pub(crate) fn is_ours(&self, chore: &str, keeper: Option<&ProcessId>) -> bool {
        let state = self.state();
        let coordinators =
            || state.present().filter(|(party, _)| **party == Party::Coordinator).map(|(_, it)| &it.process);
        let picked = || coordinators().max_by_key(|process| digest([chore, process.as_str()]));
        let owner = coordinators().find(|process| Some(*process) == keeper).or_else(picked);
        owner == Some(self.desk.id()) && (keeper == owner || state.beat >= BEATS_TO_SETTLE)
    }
}
