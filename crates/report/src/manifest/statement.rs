//! The in-toto statement. It holds hashes, and no code, claim or output.

use prosecute_protocol::calibration::Freshness;
use prosecute_protocol::case::{HumanDecision, Opening, Provenance};
use prosecute_protocol::finding::{Run, Status, Tripwire};
use prosecute_protocol::ids::BlobId;
use prosecute_protocol::rails::RailsStatus;
use prosecute_protocol::report::{FindingReport, Report};
use prosecute_protocol::text::count;
use prosecute_protocol::time::Timestamp;
use prosecute_protocol::time::rfc3339;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Attested, ManifestError};

const STATEMENT_TYPE: &str = "https://in-toto.io/Statement/v1";
const PREDICATE_TYPE: &str = "urn:prosecute:manifest:v1";

fn subject(provenance: &Provenance) -> Value {
    let Some(head) = &provenance.head else { return json!([{"name": "diff", "digest": {"sha256": provenance.diff}}]) };
    let mut digest = json!({"gitTree": head.tree});
    if let Some(commit) = &head.commit {
        digest["gitCommit"] = commit.as_str().into();
    }
    json!([{"name": "head", "digest": digest}])
}

fn hash(text: &str) -> BlobId {
    BlobId::of(text.as_bytes())
}

fn run(run: &Run) -> Value {
    json!({"ending": run.ending, "output_sha256": hash(&run.output)})
}

fn ruling(finding: &FindingReport) -> Value {
    let (draft, trial) = finding.reproduction.as_ref().map(|it| (&it.draft, it.trial.as_ref())).unzip();
    let (script, trial) = (draft.map(|it| it.experiment.script.as_str()).filter(|it| !it.is_empty()), trial.flatten());
    let tally = |it: &prosecute_protocol::finding::SideRuns| json!({"runs": it.runs, "as_required": it.as_required, "sample": run(&it.sample)});
    json!({
        "id": finding.id,
        "path": finding.path,
        "line": finding.line,
        "pass": finding.pass,
        "lenses": finding.lenses,
        "severity": finding.severity,
        "status": finding.status,
        "gates": finding.gates,
        "evidence": finding.evidence,
        "kill_reason": finding.kill_reason,
        "cause": finding.cause,
        "claim_sha256": hash(&finding.claim),
        "script_sha256": script.map(hash),
        "accused": trial.and_then(|trial| trial.accused.as_ref()).map(tally),
        "control": trial.and_then(|trial| trial.control.as_ref()).map(tally),
        "tests": trial.and_then(|trial| trial.tests.as_ref()).map(run),
        "tripwire": trial.and_then(|trial| trial.tripwire),
        "defences": finding.defences.iter().map(|it| json!({"objection": it.objection, "reason_sha256": hash(&it.reason)})).collect::<Value>(),
    })
}

fn dismissal(finding: &FindingReport) -> Option<Value> {
    let HumanDecision { by, why, at } = finding.dismissal.as_ref().filter(|_| finding.status == Status::Dismissed)?;
    Some(json!({"finding": finding.id, "by": by, "why": why, "at": at}))
}

/// All that a reader might take for done, and that was not.
fn skipped(opening: &Opening, report: &Report) -> Value {
    let (rails, coverage) = (&report.rails, &report.coverage);
    let when = |check, applies: bool, detail: &str| applies.then(|| (check, detail.to_owned()));
    let untried = rails.audit.as_ref().map_or(0, |audit| audit.untried);
    let whole = [
        when("review", opening.model.is_none(), "this is a case of the rails alone"),
        when("execution", !opening.executable, "nothing was run"),
        when("spec", !opening.request.has_spec, "none was given"),
        when("rails", rails.status == RailsStatus::NotConfigured, "no tests are configured, detected or due"),
        when("rails", rails.external, "their result was handed in"),
        when("audit", rails.audit.is_none(), "hollow tests and mutants were not looked for"),
        when("audit", untried > 0, &format!("there was no time for {}", count(untried, "check"))),
        report
            .calibration
            .as_ref()
            .and_then(|it| when("calibration", it.status != Freshness::Calibrated, &it.to_string())),
    ];
    let suites = rails
        .suites
        .iter()
        .filter(|it| it.status == RailsStatus::Skipped)
        .map(|it| ("rails", format!("`{}` gave no result", it.suite.command)));
    let files =
        coverage.files.iter().filter_map(|it| Some(("review", format!("{} is left out: {}", it.path, it.left_out?))));
    let reviews = coverage.reviews_unfinished.iter().map(|it| ("review", format!("{} did not finish", it.job)));
    let has_none = |it: &&FindingReport| {
        it.reproduction.as_ref().and_then(|it| it.trial.as_ref()?.tripwire) == Some(Tripwire::Skipped)
    };
    let tripwires =
        report.findings.iter().filter(has_none).map(|it| ("tripwire", format!("finding {} had none", it.id)));
    let all = whole.into_iter().flatten().chain(suites).chain(files).chain(reviews).chain(tripwires);
    all.map(|(check, detail)| json!({"check": check, "detail": detail})).collect()
}

pub(super) fn write(opening: &Opening, report: &Report, at: Timestamp) -> Value {
    let (provenance, rails) = (&opening.request.provenance, &report.rails);
    let suites = rails.suites.iter().map(|it| {
        json!({"project": it.suite.project, "command": it.suite.command, "status": it.status, "run": it.run.as_ref().map(run)})
    });
    let predicate = json!({
        "case": opening.case,
        "origin": opening.origin,
        "at": rfc3339(at),
        "version": env!("CARGO_PKG_VERSION"),
        "stage": report.stage,
        "verdict": report.verdict,
        "reason": report.reason,
        "base": provenance.base,
        "head": provenance.head,
        "diff": provenance.diff,
        "spec": provenance.spec,
        "contracts": provenance.contracts,
        "policy": provenance.policy,
        "gate": opening.request.gate,
        "model": report.model,
        "cast": report.cast,
        "stack": report.stack,
        "calibration": report.calibration,
        "passes": report.passes,
        "rulings": report.findings.iter().map(ruling).collect::<Value>(),
        "tests": provenance.tests,
        "tests_unlisted": provenance.tests_unlisted,
        "rails": {
            "status": rails.status,
            "external": rails.external,
            "suites": suites.collect::<Value>(),
            "edited": rails.edited,
            "waiver": rails.waiver,
        },
        "skipped": skipped(opening, report),
        "dismissals": report.findings.iter().filter_map(dismissal).collect::<Value>(),
        "override": report.overridden,
        "spend": report.spend,
    });
    json!({"_type": STATEMENT_TYPE, "subject": subject(provenance), "predicateType": PREDICATE_TYPE, "predicate": predicate})
}

#[derive(Deserialize)]
struct Statement {
    #[serde(rename = "_type")]
    statement_type: String,
    #[serde(rename = "predicateType")]
    predicate_type: String,
    subject: Value,
    predicate: Value,
}

pub(super) fn read(payload: &[u8]) -> Result<Attested, ManifestError> {
    let statement: Statement = serde_json::from_slice(payload).map_err(ManifestError::malformed)?;
    for (given, known) in [(statement.statement_type, STATEMENT_TYPE), (statement.predicate_type, PREDICATE_TYPE)] {
        if given != known {
            return Err(ManifestError::Foreign(given));
        }
    }
    let attested: Attested = serde_json::from_value(statement.predicate).map_err(ManifestError::malformed)?;
    if statement.subject != subject(&attested.provenance) {
        return Err(ManifestError::malformed("its subject is not its head"));
    }
    Ok(attested)
}
