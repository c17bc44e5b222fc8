//! The jobs of one lane that are not in its queue yet, and whose turn is next.
//!
//! Teams take turns job by job. Within a team, cases take turns of a few jobs, so that a dossier is used while cached.

use std::collections::{HashMap, VecDeque};
use std::time::Instant;

use prosecute_backend::QueueDepth;
use prosecute_protocol::ids::{CaseId, JobId, Team};

/// Two passes of the five lenses over one chunk.
const JOBS_IN_A_TURN: usize = 10;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct PendingJob {
    pub(crate) team: Team,
    pub(crate) case: CaseId,
    pub(crate) job: JobId,
    pub(crate) attempt: u32,
    /// Rulings go first, so that a case that meets its cap has verified findings to show for it.
    pub(crate) is_ruling: bool,
}

#[derive(Default)]
pub(crate) struct Backlog {
    teams: VecDeque<(Team, VecDeque<Turn>)>,
    /// With the time of its coming, unless it is a repeat.
    known: HashMap<PendingJob, Option<Instant>>,
}

struct Turn {
    case: CaseId,
    rulings: VecDeque<PendingJob>,
    reviews: VecDeque<PendingJob>,
    taken: usize,
}

impl Backlog {
    pub(crate) fn is_empty(&self) -> bool {
        self.teams.is_empty()
    }

    pub(crate) fn depth(&self) -> QueueDepth {
        let waiting = self.known.values().flatten();
        QueueDepth {
            waiting: waiting.clone().count(),
            held: 0,
            age: waiting.min().map(Instant::elapsed).unwrap_or_default(),
        }
    }

    /// A repeat is most likely in the queue already, and is counted there.
    pub(crate) fn add(&mut self, owed: PendingJob, is_repeat: bool) {
        if self.known.contains_key(&owed) {
            return;
        }
        self.known.insert(owed.clone(), (!is_repeat).then(Instant::now));
        let team = self.teams.iter().position(|(team, _)| *team == owed.team).unwrap_or_else(|| {
            self.teams.push_back((owed.team.clone(), VecDeque::new()));
            self.teams.len() - 1
        });
        let turns = &mut self.teams[team].1;
        let place = turns.iter().rposition(|turn| turn.case == owed.case).unwrap_or_else(|| {
            // A case with only rulings left is nearly done, and would otherwise wait a whole round for each.
            let place = if owed.is_ruling { 0 } else { turns.len() };
            turns.insert(place, Turn { case: owed.case.clone(), rulings: [].into(), reviews: [].into(), taken: 0 });
            place
        });
        let turn = &mut turns[place];
        if owed.is_ruling { &mut turn.rulings } else { &mut turn.reviews }.push_back(owed);
    }

    pub(crate) fn next(&mut self) -> Option<PendingJob> {
        let (team, mut turns) = self.teams.pop_front()?;
        let mut turn = turns.pop_front()?;
        let owed = turn.rulings.pop_front().or_else(|| turn.reviews.pop_front())?;
        turn.taken += 1;
        match (turn.rulings.len() + turn.reviews.len(), turn.taken % JOBS_IN_A_TURN) {
            (0, _) => {}
            (_, 0) => turns.push_back(turn),
            _ => turns.push_front(turn),
        }
        self.teams.extend((!turns.is_empty()).then_some((team, turns)));
        self.known.remove(&owed);
        Some(owed)
    }

    pub(crate) fn withdraw(&mut self, case: &CaseId) {
        self.teams.retain_mut(|(_, turns)| {
            let turn = turns.iter().position(|turn| turn.case == *case).and_then(|place| turns.remove(place));
            for owed in turn.iter().flat_map(|turn| turn.rulings.iter().chain(&turn.reviews)) {
                self.known.remove(owed);
            }
            !turns.is_empty()
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn add(backlog: &mut Backlog, team: &str, case: &str, jobs: usize, is_ruling: bool) {
        for job in 0..jobs {
            let (team, case) = (team.parse().unwrap(), case.parse().unwrap());
            backlog.add(PendingJob { team, case, job: JobId::rails(job), attempt: 1, is_ruling }, false);
        }
    }

    fn order(backlog: &mut Backlog) -> String {
        std::iter::from_fn(|| backlog.next()).map(|owed| owed.case.to_string()).collect()
    }

    #[test]
    fn a_small_case_waits_for_one_turn_of_a_large_one() {
        let mut backlog = Backlog::default();
        add(&mut backlog, "web", "l", 25, false);
        add(&mut backlog, "web", "s", 3, false);
        assert_eq!(order(&mut backlog), "llllllllllssslllllllllllllll");
    }

    #[test]
    fn a_team_with_many_cases_gets_no_more_than_one_with_few() {
        let mut backlog = Backlog::default();
        ["a", "b", "c"].into_iter().for_each(|case| add(&mut backlog, "web", case, 2, false));
        add(&mut backlog, "data", "x", 3, false);
        assert_eq!(order(&mut backlog), "axaxbxbcc");
    }

    #[test]
    fn a_job_is_owed_once_and_a_closed_case_not_at_all() {
        let mut backlog = Backlog::default();
        for (case, is_ruling) in [("a", false), ("a", false), ("b", false), ("r", true)] {
            add(&mut backlog, "web", case, 2, is_ruling);
        }
        backlog.withdraw(&"b".parse().unwrap());
        assert_eq!(order(&mut backlog), "rraa");
        assert!(backlog.is_empty() && backlog.known.is_empty());
    }
}
