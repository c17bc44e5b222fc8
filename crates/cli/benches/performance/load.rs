//! Many clients of one service, in this process.

use std::time::{Duration, Instant};

use futures_util::{StreamExt, stream};
use prosecute_backend::embedded::{FileBlobs, StateDir};
use prosecute_client::Console;
use prosecute_client::remote::{ListingStore, Service};
use prosecute_protocol::api::Submission;
use prosecute_protocol::report::{Progress, Verdict};
use prosecute_repo::{Change, DiffSource, Input};

use crate::support::*;
use crate::workload::module;

const LINES: usize = 40;
/// Two passes of five lenses.
pub(crate) const JOBS_A_CASE: usize = 10;
/// Under what one coordinator takes from a team.
const SUBMITTED_AT_ONCE: usize = 16;

/// The benchmark prints only its figures.
struct Silent;

impl Console for Silent {
    fn tell(&self, _message: &str) {}

    fn progress_display(&self) -> Box<dyn FnMut(Progress)> {
        Box::new(drop)
    }
}

pub(crate) struct Clients {
    machine: Project,
    made: usize,
}

impl Clients {
    pub(crate) fn new() -> Self {
        Self { machine: Project::bare(), made: 0 }
    }

    fn store(&self) -> FileBlobs {
        FileBlobs::new(&StateDir::at(self.machine.home().join("state")))
    }

    /// Each of a bare diff of its own.
    pub(crate) fn prepare(&mut self, cases: usize) -> Vec<Submission> {
        self.made += cases;
        let submission = |number: usize| {
            let rows: String = module(number, LINES).lines().map(|line| format!("+{line}\n")).collect();
            self.machine.write("diff", format!("--- /dev/null\n+++ b/m{number}.py\n@@ -0,0 +1,{LINES} @@\n{rows}"));
            let (diff, blobs) = (
                Some(DiffSource::File(self.machine.root().join("diff"))),
                ListingStore::new(std::sync::Arc::new(self.store())),
            );
            let input = Input { directory: self.machine.root(), diff, chunk_lines: 500, ..Input::default() };
            let request = Change::gather(&input).and_then(|change| change.store(&blobs)).expect("a diff");
            let (model, cast, caps, executable) = Default::default();
            let (repository, change, blobs) = ("acme/shop".to_owned(), format!("#{number}"), blobs.ids());
            Submission {
                repository,
                change,
                model,
                cast,
                caps,
                executable,
                request,
                blobs,
                supersedes: true,
                reuses: true,
            }
        };
        (self.made - cases..self.made).map(submission).collect()
    }

    /// Opens them all, calls `then`, and follows each to its `pass`. Returns the seconds of the opening and of the rest.
    pub(crate) fn submit(&self, fleet: &Fleet, submissions: &[Submission], then: impl FnOnce()) -> [f64; 2] {
        let (remote, store) =
            (&Service::new(&fleet.url(), None, Duration::from_secs(600), &Silent).unwrap(), &self.store());
        let (runtime, started) = (tokio::runtime::Runtime::new().unwrap(), Instant::now());
        let open = async |it: &Submission| remote.submit(it, &it.change, store).await.expect("it is taken").0.summary;
        let cases: Vec<_> = runtime.block_on(stream::iter(submissions).map(open).buffered(SUBMITTED_AT_ONCE).collect());
        let opening = started.elapsed();
        then();
        let started = Instant::now();
        runtime.block_on(stream::iter(&cases).for_each_concurrent(None, async |case| {
            let report = remote.follow(case, drop).await.expect("it ends");
            assert_eq!(
                (report.verdict, report.coverage.reviews_finished),
                (Verdict::Pass, JOBS_A_CASE),
                "{}",
                report.reason
            );
        }));
        [opening, started.elapsed()].map(|time| time.as_secs_f64())
    }
}
