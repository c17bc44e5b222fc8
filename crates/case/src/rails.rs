//! The project's tests, the rails diff, and the leads that they give test-audit.

use std::collections::BTreeMap;

use prosecute_protocol::text::count;
use prosecute_protocol::{
    Audit, Check, ExternalResult, FailureKind, Floor, JobId, Opening, RailsReport, RailsRuns, RailsStatus, Run, Suite,
    SuiteReport,
};

use crate::jobs::{Jobs, Owner, Task};
use crate::routes::pool_of;
use crate::verdict::name_some;

/// A line of a lead, and the file that it is about.
pub(crate) type Lead = (String, String);

#[derive(Debug, Clone, Default)]
pub(crate) struct RailsState {
    /// One for each suite that is being run.
    runs: Vec<Option<RailsRuns>>,
    /// One for each pool that has a green suite.
    audits_issued: usize,
    audit: Option<Audit>,
}

fn is_red_on_base(runs: &RailsRuns) -> bool {
    runs.base.as_ref().is_some_and(|base| !base.passed())
}

fn shortfall(run: &Run, floor: &Floor) -> Option<String> {
    if let Some(tests) = run.tests_run().filter(|tests| *tests < floor.tests) {
        return Some(format!(
            "runs only {tests} of the {} that it ran before the builder",
            count(floor.tests as usize, "test")
        ));
    }
    let more = run.tests_excused()?.checked_sub(floor.excused?).filter(|more| *more > 0)?;
    Some(format!("skips or lets fail {} more than before the builder", count(more as usize, "test")))
}

impl RailsState {
    pub(crate) fn start(opening: &Opening, jobs: &mut Jobs) -> Self {
        let rails = &opening.charge.rails;
        let suites = if opening.executable && rails.external.is_none() { &rails.suites[..] } else { &[] };
        for (index, suite) in suites.iter().enumerate() {
            jobs.issue(JobId::rails(index), Owner::Suite(index), Task::Check(Check::Rails(suite.clone())));
        }
        Self { runs: vec![None; suites.len()], ..Self::default() }
    }

    pub(crate) fn record(&mut self, suite: usize, runs: RailsRuns) {
        self.runs[suite] = Some(runs);
    }

    pub(crate) fn record_audit(&mut self, audit: Audit) {
        let all = self.audit.get_or_insert_default();
        all.hollow.extend(audit.hollow);
        all.survivors.extend(audit.survivors);
        all.mutants_tried = all.mutants_tried.saturating_add(audit.mutants_tried);
        all.untried = all.untried.saturating_add(audit.untried);
    }

    /// Red on both sides blames the machine, which may have been mended since.
    pub(crate) fn revive(&mut self, jobs: &mut Jobs) {
        for (index, runs) in self.runs.iter_mut().enumerate() {
            if runs.take_if(|runs| is_red_on_base(runs)).is_some() {
                jobs.repeat(&JobId::rails(index));
            }
        }
    }

    /// Even a detected command is not passed over for want of room, which says nothing of the project.
    pub(crate) fn storage_failure(&self, jobs: &Jobs) -> Option<String> {
        let mut failures = (0..self.runs.len()).filter_map(|index| jobs.failure(&JobId::rails(index)));
        let failure = failures.find(|failure| failure.kind == FailureKind::Storage)?;
        Some(format!("the tests could not be run: {}", failure.message))
    }

    pub(crate) fn is_running(&self, jobs: &Jobs) -> bool {
        (0..self.runs.len()).any(|index| jobs.is_open(&JobId::rails(index)))
    }

    /// Only green tests can tell of a mutant.
    pub(crate) fn advance(&mut self, opening: &Opening, jobs: &mut Jobs) {
        let rails = &opening.charge.rails;
        if self.audits_issued > 0 || rails.audit_ms == 0 || self.is_running(jobs) {
            return;
        }
        let green =
            rails.suites.iter().zip(&self.runs).filter(|(_, runs)| runs.as_ref().is_some_and(|it| it.head.passed()));
        let mut by_pool = BTreeMap::<_, Vec<_>>::new();
        for (suite, _) in green {
            by_pool.entry(pool_of(opening, &suite.project)).or_default().push(suite.clone());
        }
        for suites in by_pool.into_values() {
            let audit = Check::Audit { suites, time_ms: rails.audit_ms };
            jobs.issue(JobId::audit(self.audits_issued), Owner::Audit, Task::Check(audit));
            self.audits_issued += 1;
        }
    }

    /// None while more may come.
    pub(crate) fn leads(&self, opening: &Opening, jobs: &Jobs) -> Option<Vec<Lead>> {
        let rails = &opening.charge.rails;
        let is_auditing = (0..self.audits_issued).any(|serial| jobs.is_open(&JobId::audit(serial)));
        if rails.audit_ms > 0 && (self.is_running(jobs) || is_auditing) {
            return None;
        }
        let lead = |path: &String, line: u32, what: String| (path.clone(), format!("{path}:{line}: {what}"));
        let mut leads: Vec<_> =
            rails.weakened.iter().map(|it| lead(&it.path, it.line, format!("{}: {}", it.kind, it.text))).collect();
        if let Some(Audit { hollow, survivors, .. }) = &self.audit {
            let hollow = hollow
                .iter()
                .map(|it| lead(&it.path, it.line, format!("the new test {} passes without the change", it.name)));
            let what = |original, mutated| format!("the tests stay green when `{original}` becomes `{mutated}`");
            leads.extend(
                hollow.chain(survivors.iter().map(|it| lead(&it.path, it.line, what(&it.original, &it.mutated)))),
            );
        }
        Some(leads)
    }

    fn suite_report(&self, index: usize, suite: &Suite, floors: &[Floor], jobs: &Jobs) -> SuiteReport {
        let runs = self.runs.get(index).and_then(Option::as_ref);
        let shortfall =
            floors.iter().find(|floor| floor.suite == *suite).and_then(|floor| shortfall(&runs?.head, floor));
        let (status, detail) = match runs {
            Some(RailsRuns { ruling: Some((status, reason)), .. }) => (*status, Some(reason.clone())),
            Some(runs) if runs.head.passed() && shortfall.is_some() => (RailsStatus::Red, shortfall),
            Some(runs) if runs.head.passed() => (RailsStatus::Green, None),
            Some(runs) if !is_red_on_base(runs) => (RailsStatus::Red, None),
            Some(_) if !suite.detected => (RailsStatus::RedOnBase, None),
            Some(_) => (RailsStatus::Skipped, Some("this detected command fails on base too".to_owned())),
            None => (RailsStatus::Skipped, jobs.failure(&JobId::rails(index)).map(|failure| failure.message.clone())),
        };
        SuiteReport { suite: suite.clone(), status, detail, run: runs.map(|runs| runs.head.clone()) }
    }

    pub(crate) fn report(&self, opening: &Opening, jobs: &Jobs) -> RailsReport {
        let rails = opening.charge.rails.clone();
        let own = rails.suites.iter().enumerate().filter(|_| rails.external.is_none());
        let suites: Vec<_> = own.map(|(index, suite)| self.suite_report(index, suite, &rails.floors, jobs)).collect();
        let status = match rails.external {
            Some(ExternalResult::Green) => RailsStatus::Green,
            Some(ExternalResult::Red) => RailsStatus::Red,
            None => suites.iter().map(|suite| suite.status).max().unwrap_or(RailsStatus::NotConfigured),
        };
        RailsReport {
            status,
            external: rails.external.is_some(),
            suites,
            edited: rails.edited,
            hash: rails.hash,
            waiver: rails.waiver,
            weakened: rails.weakened,
            audit: self.audit.clone(),
        }
    }
}

fn command_of(report: &SuiteReport) -> String {
    match report.suite.project.as_str() {
        "" => format!("`{}`", report.suite.command),
        project => format!("`{}` in {project}", report.suite.command),
    }
}

/// Why the rails fail the change.
pub(crate) fn breach(report: &RailsReport) -> Option<String> {
    if let Some(hash) = report.hash.as_ref().filter(|_| report.waiver.is_none()) {
        let edited = name_some(&report.edited);
        return Some(format!(
            "the change edits the rails: {edited}. A maintainer can allow that with --waive-rails {hash}"
        ));
    }
    match report.suites.iter().find(|suite| suite.status >= RailsStatus::Red) {
        Some(suite) => Some(format!(
            "{} {}",
            command_of(suite),
            suite.detail.as_deref().unwrap_or("passes on base and fails on head")
        )),
        None => (report.status == RailsStatus::Red)
            .then(|| "the rails are red, by the result that was handed in".to_owned()),
    }
}

/// Why a configured command has told us nothing.
pub(crate) fn obstacle(report: &RailsReport) -> Option<String> {
    report.suites.iter().filter(|suite| !suite.suite.detected).find_map(|suite| match (suite.status, &suite.detail) {
        (RailsStatus::RedOnBase, _) => Some(format!(
            "{} fails on base too, so it says nothing of this change; mend the command, or add what it needs",
            command_of(suite)
        )),
        (RailsStatus::Skipped, Some(cause)) => Some(format!("{} could not be run: {cause}", command_of(suite))),
        _ => None,
    })
}
