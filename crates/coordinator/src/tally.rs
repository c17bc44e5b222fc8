//! Counts what a coordinator has just stored. Only one can store an event, so the fleet counts each once.

use prosecute_case::Case;
use prosecute_protocol::case::ROLES;
use prosecute_protocol::finding::{KillReason, Status};
use prosecute_protocol::fleet::Lane;
use prosecute_protocol::ids::{FindingId, JobId, Lens, Team};
use prosecute_protocol::job::FailureKind;
use prosecute_protocol::money::Cost;
use prosecute_protocol::report::Verdict;
use prosecute_telemetry::{metrics, spans};

/// A client names its lenses, and so could name any number.
const OTHER_LENS: &str = "other";

fn team_and_model(case: &Case) -> (Team, &str) {
    let opening = case.opening();
    (
        opening.origin.as_ref().map(|it| it.team.clone()).unwrap_or_default(),
        opening.model.as_deref().unwrap_or_default(),
    )
}

fn add_cost([team, model, lens, role]: [&str; 4], Cost { usd, usage }: Cost) {
    metrics::USD.add(usd.as_f64(), [team, model, lens, role]);
    let (input, output) = (("input", usage.uncached_input), ("output", usage.output));
    for (kind, tokens) in [input, ("cache_read", usage.cache_read), ("cache_write", usage.cache_write), output] {
        metrics::TOKENS.add(tokens as f64, [team, model, lens, kind]);
    }
}

pub(crate) fn call(case: &Case, job: &JobId, fallback: Option<&str>, cost: Cost) {
    let ((team, model), lens) = (team_and_model(case), case.place(job).lens.filter(|it| Lens::built_in().contains(it)));
    let role = if case.opening().request.is_calibration { "calibration" } else { job.kind() };
    let cast = if let Some(Lane::Conversations(cast)) = case.lane(job) { cast.name } else { model.to_owned() };
    add_cost([team.as_str(), fallback.unwrap_or(&cast), lens.as_ref().map_or(OTHER_LENS, Lens::as_str), role], cost);
}

/// The end of a sitting: at the verdict, or when its only process is stopped.
pub(crate) fn session(case: &Case) {
    let (report, session, (team, model)) = (case.report(), case.session(), team_and_model(case));
    let team = team.as_str();
    spans::case(case.opening(), &report, &session);
    metrics::UNKNOWN_USD
        .add(report.spend.unknown_usd.saturating_sub(session.before.unknown_usd).as_f64(), [team, model]);
    metrics::DEAD_LETTERS.add(report.failures.contains(&FailureKind::Lost).into(), [team]);
    // Its findings are plants.
    if case.opening().request.is_calibration {
        return;
    }
    metrics::VERDICTS.add(1.0, [team, model, report.verdict.as_str()]);
    metrics::CASE_SECONDS.record(session.ended_at.saturating_sub(session.began_at) as f64 / 1000.0, [model]);
    if report.is_final() && !report.passes.is_empty() {
        metrics::PASSES_TO_DRY.record(report.passes.len() as f64, [model]);
    }
    let was_fixed =
        |id: &FindingId| case.opening().request.history.carried.iter().any(|it| it.was_fixed && it.id == *id);
    let new = report.findings.iter().filter(|it| it.pass > 0 || (it.status == Status::Fixed && !was_fixed(&it.id)));
    for finding in new.filter(|it| !session.settled_before.contains(&it.id)) {
        metrics::FINDINGS.add(1.0, [team, finding.status.as_str(), finding.kill_reason.map_or("", KillReason::as_str)]);
    }
}

pub(crate) fn word(team: &Team, is_dismissal: bool) {
    metrics::FINDINGS.add(is_dismissal.into(), [team.as_str(), Status::Dismissed.as_str(), ""]);
    metrics::OVERRIDES.add((!is_dismissal).into(), [team.as_str()]);
}

/// Starts every series at nothing, so that its first event is an increase.
pub(crate) fn prime(team: &Team, model: &str) {
    let (team, lenses) = (team.as_str(), Lens::built_in());
    for lens in lenses.iter().map(Lens::as_str).chain([OTHER_LENS]) {
        ROLES.into_iter().chain(["calibration"]).for_each(|role| add_cost([team, model, lens, role], Cost::default()));
    }
    Verdict::WORDS.iter().for_each(|verdict| metrics::VERDICTS.add(0.0, [team, model, verdict]));
    let statuses = Status::WORDS.iter().filter(|it| **it != Status::Killed.as_str()).map(|status| (*status, ""));
    for (status, reason) in statuses.chain(KillReason::WORDS.iter().map(|reason| (Status::Killed.as_str(), *reason))) {
        metrics::FINDINGS.add(0.0, [team, status, reason]);
    }
    metrics::UNKNOWN_USD.add(0.0, [team, model]);
    [&metrics::DEAD_LETTERS, &metrics::OVERRIDES].into_iter().for_each(|counter| counter.add(0.0, [team]));
}
