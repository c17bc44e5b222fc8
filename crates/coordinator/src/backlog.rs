//! The jobs of one lane that are not in its queue yet, and the order in which they get there.
//!
//! Teams take turns job by job. Within a team, cases take turns of several jobs, so that a case's dossier is used again
//! while the vendor still has it cached.

use std::collections::{HashMap, VecDeque};
use std::time::Instant;

use prosecute_backend::QueueDepth;
use prosecute_protocol::ids::{CaseId, JobId, Team};

/// How many jobs a case gets in one turn. This is enough for two passes of the five lenses over one chunk.
const JOBS_IN_A_TURN: usize = 10;

/// One attempt of a job that needs a ticket.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct PendingJob {
    pub(crate) team: Team,
    pub(crate) case: CaseId,
    pub(crate) job: JobId,
    pub(crate) attempt: u32,
    pub(crate) kind: JobKind,
}

/// Rulings go before reviews, so that a case that reaches its cap has verified findings to show for the money.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum JobKind {
    /// A lens reads a chunk.
    Review,
    /// Any other job, such as a draft, a trial or a defence.
    Ruling,
}

/// Whether a job is offered for the first time.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Offer {
    First,
    /// The job is offered again in case a crash dropped it. Its ticket is most likely in the queue already.
    Repeat,
}

#[derive(Default)]
pub(crate) struct Backlog {
    /// The teams in the order of their turns, each with its cases in the order of theirs.
    teams: VecDeque<(Team, VecDeque<CaseJobs>)>,
    /// Every job in the backlog, with the time when it was added. A repeated offer has no time.
    known: HashMap<PendingJob, Option<Instant>>,
}

struct CaseJobs {
    case: CaseId,
    rulings: VecDeque<PendingJob>,
    reviews: VecDeque<PendingJob>,
    /// How many jobs have left the backlog. The case's turn ends at each multiple of [`JOBS_IN_A_TURN`].
    taken: usize,
}

impl Backlog {
    pub(crate) fn is_empty(&self) -> bool {
        self.teams.is_empty()
    }

    /// Measures the backlog. Repeated offers are left out, since their tickets are counted in the queue.
    pub(crate) fn depth(&self) -> QueueDepth {
        let added_at = self.known.values().flatten();
        QueueDepth {
            waiting: added_at.clone().count(),
            held: 0,
            age: added_at.min().map(Instant::elapsed).unwrap_or_default(),
        }
    }

    /// Adds a job, unless the job is in the backlog already.
    pub(crate) fn add(&mut self, job: PendingJob, offer: Offer) {
        if self.known.contains_key(&job) {
            return;
        }
        self.known
            .insert(job.clone(), (offer == Offer::First).then(Instant::now));
        let team = self
            .teams
            .iter()
            .position(|(team, _)| *team == job.team)
            .unwrap_or_else(|| {
                self.teams.push_back((job.team.clone(), VecDeque::new()));
                self.teams.len() - 1
            });
        let (_, cases) = &mut self.teams[team];
        let place = cases.iter().rposition(|jobs| jobs.case == job.case).unwrap_or_else(|| {
            // A case that enters the backlog with a ruling is nearly done, so it goes to the front. At the back, it
            // would wait for every other case's turn before each of its rulings.
            let place = if job.kind == JobKind::Ruling { 0 } else { cases.len() };
            cases.insert(
                place,
                CaseJobs {
                    case: job.case.clone(),
                    rulings: [].into(),
                    reviews: [].into(),
                    taken: 0,
                },
            );
            place
        });
        match job.kind {
            JobKind::Ruling => cases[place].rulings.push_back(job),
            JobKind::Review => cases[place].reviews.push_back(job),
        }
    }

    /// Removes and returns the job whose turn it is.
    pub(crate) fn next(&mut self) -> Option<PendingJob> {
        let (team, mut cases) = self.teams.pop_front()?;
        let mut jobs = cases.pop_front()?;
        let job = jobs.rulings.pop_front().or_else(|| jobs.reviews.pop_front())?;
        jobs.taken += 1;
        if !jobs.rulings.is_empty() || !jobs.reviews.is_empty() {
            if jobs.taken.is_multiple_of(JOBS_IN_A_TURN) {
                cases.push_back(jobs);
            } else {
                cases.push_front(jobs);
            }
        }
        if !cases.is_empty() {
            self.teams.push_back((team, cases));
        }
        self.known.remove(&job);
        Some(job)
    }

    /// Removes all jobs of a case.
    pub(crate) fn withdraw(&mut self, case: &CaseId) {
        self.teams.retain_mut(|(_, cases)| {
            if let Some(place) = cases.iter().position(|jobs| jobs.case == *case)
                && let Some(jobs) = cases.remove(place)
            {
                for job in jobs.rulings.iter().chain(&jobs.reviews) {
                    self.known.remove(job);
                }
            }
            !cases.is_empty()
        });
    }
}

#[cfg(test)]
mod tests {
    use super::JobKind::{Review, Ruling};
    use super::*;

    fn add(backlog: &mut Backlog, team: &str, case: &str, jobs: usize, kind: JobKind) {
        for job in (0..jobs).map(JobId::rails) {
            let job = PendingJob {
                team: team.parse().unwrap(),
                case: case.parse().unwrap(),
                job,
                attempt: 1,
                kind,
            };
            backlog.add(job, Offer::First);
        }
    }

    /// Empties the backlog, and returns the name of each job's case in order.
    fn order(backlog: &mut Backlog) -> String {
        std::iter::from_fn(|| backlog.next())
            .map(|job| job.case.to_string())
            .collect()
    }

    #[test]
    fn a_small_case_waits_for_one_turn_of_a_large_one() {
        let mut backlog = Backlog::default();
        add(&mut backlog, "web", "l", 25, Review);
        add(&mut backlog, "web", "s", 3, Review);
        assert_eq!(order(&mut backlog), "llllllllllssslllllllllllllll");
    }

    #[test]
    fn a_team_with_many_cases_gets_no_more_than_one_with_few() {
        let mut backlog = Backlog::default();
        for case in ["a", "b", "c"] {
            add(&mut backlog, "web", case, 2, Review);
        }
        add(&mut backlog, "data", "x", 3, Review);
        assert_eq!(order(&mut backlog), "axaxbxbcc");
    }

    #[test]
    fn a_job_is_added_once_and_a_withdrawn_case_leaves_no_jobs() {
        let mut backlog = Backlog::default();
        for (case, kind) in [("a", Review), ("a", Review), ("b", Review), ("r", Ruling)] {
            add(&mut backlog, "web", case, 2, kind);
        }
        backlog.withdraw(&"b".parse().unwrap());
        assert_eq!(order(&mut backlog), "rraa");
        assert!(backlog.is_empty() && backlog.known.is_empty());
    }
}
