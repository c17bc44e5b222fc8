//! Drafts the evidence for one claim.

use prosecute_protocol::case::Stage;
use prosecute_protocol::finding::{
    Cause, Claim, Draft, DraftOutcome, Edit, Expectation, Experiment, Rejection, Reproduction, TraceStep,
};
use prosecute_protocol::ids::{FindingId, Lens};
use prosecute_protocol::job::{AllowedEvidence, DraftBrief};
use prosecute_protocol::limits::{SCRIPT_BYTES_MAX, TRACE_STEPS_MAX};
use prosecute_repo::mask::mask;
use prosecute_repo::{Located, StoredChange, fenced};
use serde_json::{Value, json};

use super::{
    Refusal, describe_claim, describe_reproduction, describe_runs, edits, edits_schema, list, list_schema, number,
    object, prose, quote, remark, remark_on, text_schema,
};
use crate::transcript::Tool;

const UNRUNNABLE: [&str; 2] = ["text", "race"];
const COVERS_MAX: usize = 64;

pub(super) fn task(brief: &DraftBrief, stage: Stage) -> String {
    let parts = match (stage, brief.means) {
        (Stage::Tests, _) => vec![include_str!("../../prompts/draft-tests.md")],
        (_, AllowedEvidence::Trace) => vec![include_str!("../../prompts/trace.md"), remark_on(stage)],
        (_, means) => {
            let mutant =
                (brief.lens.as_str() == Lens::TEST_AUDIT).then_some(include_str!("../../prompts/draft-mutant.md"));
            let trace =
                (means == AllowedEvidence::ScriptOrTrace).then_some(include_str!("../../prompts/draft-or-trace.md"));
            [include_str!("../../prompts/draft.md")].into_iter().chain(mutant).chain(trace).collect()
        }
    };
    let mut task = format!("{}\n## The claim\n{}", parts.join("\n"), fenced(&describe_claim(&brief.claim)));
    let listed = |claims: Vec<(FindingId, &Claim)>| {
        fenced(
            &claims.iter().map(|(id, it)| format!("{id}: {} Trigger: {}\n", it.claim, it.trigger)).collect::<String>(),
        )
    };
    if !brief.neighbours.is_empty() {
        task += "## Other claims at this place\nList in `covers` the ids of those that are this same defect in other \
                 words. Leave out any that a different fix would cure: it gets its own trial.\n";
        task += &listed(brief.neighbours.iter().map(|claim| (claim.key(), claim)).collect());
    }
    if !brief.verified.is_empty() {
        task += "## Already verified at this place\nIf the claim is one of these in other words, give its id as \
                 `same_as`, with `covers` if it applies, and leave the rest empty. Two defects on one line are two.\n";
        task += &listed(brief.verified.iter().map(|(id, claim)| (id.clone(), claim)).collect());
    }
    if let Some((reproduction, trial)) = &brief.previous {
        let why = trial.rejection().map(|rejection| rejection.detail.as_str()).unwrap_or_default();
        task +=
            "## An earlier draft failed\nYours is the last. Find out whether the draft was wrong or the claim is.\n";
        task += &fenced(&format!(
            "{}{}It failed because: {why}",
            describe_reproduction(reproduction),
            describe_runs(trial)
        ));
    }
    task + "End with `submit_reproduction`.\n"
}

pub(super) fn ending() -> Tool {
    let text = json!({"type": "string"});
    let step = json!({"path": text, "line": {"type": "integer"}, "quote": text, "note": text});
    let properties = json!({
        "script": text_schema("POSIX sh, run from the root of the tree"),
        "symptom": text_schema("Text that the script prints only while the defect is there"),
        "fix": edits_schema(),
        "expectation": {"type": "string", "enum": Expectation::WORDS},
        "basis": text,
        "covers": list_schema(text.clone()),
        "same_as": text,
        "mutant": edits_schema(),
        "tests": text,
        "unrunnable": {"type": "string", "enum": UNRUNNABLE},
        "trace": list_schema(object(step, &["path", "quote", "note"])),
        "unfounded": {"type": "boolean", "description": "True if the claim is false"},
        "cannot_run": text_schema("Only if the claim cannot be tried here: what the sandbox lacks"),
    });
    Tool {
        name: "submit_reproduction",
        description: "End the task. Of the optional fields, use only those that the task names.",
        parameters: object(properties, &["script", "symptom", "fix"]),
    }
}

pub(super) fn accept(
    brief: &DraftBrief,
    answer: &Value,
    stored_change: &StoredChange,
    is_first_try: bool,
) -> Result<Draft, Refusal> {
    let id = |value: &Value| value.as_str()?.trim().parse::<FindingId>().ok();
    let covers = list(&answer["covers"], "covers")?.iter().filter_map(id).take(COVERS_MAX).collect();
    let script = answer["script"].as_str().map(str::trim);
    let same_as = id(&answer["same_as"])
        .filter(|id| brief.verified.iter().any(|(known, _)| known == id) || script.is_none_or(str::is_empty));
    if let Some(twin) = same_as {
        return Ok(Draft { covers, outcome: DraftOutcome::SameAs(twin) });
    }
    let mut reproduction = Reproduction {
        expectation: Expectation::from_word(&prose(&answer["expectation"])),
        basis: prose(&answer["basis"]),
        cannot_run: cannot_run(answer),
        ..Reproduction::default()
    };
    let mut steps = list(&answer["trace"], "trace")?;
    let is_unfounded = answer["unfounded"] == true;
    let is_traced = match brief.means {
        AllowedEvidence::Trace => true,
        AllowedEvidence::Script => false,
        AllowedEvidence::ScriptOrTrace if stored_change.stage() == Stage::Tests => false,
        AllowedEvidence::ScriptOrTrace => script.is_none_or(str::is_empty) && !steps.is_empty() && !is_unfounded,
    };
    if is_traced {
        let excuse = answer["unrunnable"].as_str().filter(|excuse| UNRUNNABLE.contains(excuse));
        if brief.means == AllowedEvidence::ScriptOrTrace && excuse.is_none() {
            return Err("a trace needs `unrunnable`; if the claim can be run, write a script".to_owned().into());
        }
        if steps.is_empty() {
            // A model that knows only scripts and fixes has still quoted what it would change.
            let step = |edit: &Edit| json!({"path": edit.path, "quote": edit.find, "note": format!("It should be: {}", edit.replace)});
            steps = edits(&answer["fix"])?.iter().filter(|edit| !edit.find.is_empty()).map(step).collect();
        }
        let is_empty = steps.is_empty() && (script == Some("") || reproduction.cannot_run.is_some());
        let has_given_up = is_unfounded || is_empty;
        if steps.is_empty() && !has_given_up {
            return Err("nothing can be run here, and `trace` is missing".to_owned().into());
        }
        let rejection = match trace(&brief.claim, &steps, stored_change)? {
            _ if has_given_up => {
                let detail = format!("the drafter gave no trace. {}", reproduction.basis);
                Rejection::inconclusive(Cause::NoEvidence, detail.trim_end())
            }
            Err(problem) if is_first_try => return Err(problem.into()),
            Err(detail) => Rejection::inconclusive(Cause::NoEvidence, detail),
            Ok(trace) => {
                reproduction.trace = trace;
                return Ok(Draft { covers, outcome: DraftOutcome::Reproduction(Box::new(reproduction)) });
            }
        };
        return Ok(Draft { covers, outcome: DraftOutcome::Rejected(rejection) });
    }
    // A drafter that gives up still goes to the verifier, which looks for what the sandbox lacks.
    let has_given_up = is_unfounded || reproduction.cannot_run.is_some();
    if !has_given_up || script.is_some_and(|script| !script.is_empty()) {
        reproduction.experiment = experiment(script.ok_or("`script` is missing".to_owned())?, answer)?;
    }
    // Where there is an implementation, it is the mutant's control.
    if stored_change.stage() != Stage::Tests && !reproduction.experiment.mutant.is_empty() {
        reproduction.experiment.fix.clear();
    }
    Ok(Draft { covers, outcome: DraftOutcome::Reproduction(Box::new(reproduction)) })
}

/// Some models answer with `true`, and say what is lacking in `basis`.
fn cannot_run(answer: &Value) -> Option<String> {
    match &answer["cannot_run"] {
        Value::Bool(true) => Some(prose(&answer["basis"])),
        other => remark(other).filter(|text| !["false", "no"].contains(&text.to_lowercase().as_str())),
    }
}

fn experiment(script: &str, answer: &Value) -> Result<Experiment, String> {
    let tests = answer["tests"].as_str().map(str::trim).filter(|tests| !tests.is_empty());
    if script.len().max(tests.map_or(0, str::len)) > SCRIPT_BYTES_MAX {
        return Err(format!("a script may have at most {SCRIPT_BYTES_MAX} bytes"));
    }
    Ok(Experiment {
        script: script.to_owned(),
        symptom: quote(&answer["symptom"]),
        fix: edits(&answer["fix"])?,
        mutant: edits(&answer["mutant"])?,
        tests: tests.map(str::to_owned),
    })
}

/// The chain always holds the accused code. The inner error names a step whose quote is not there.
fn trace(
    claim: &Claim,
    steps: &[Value],
    stored_change: &StoredChange,
) -> Result<Result<Vec<TraceStep>, String>, Refusal> {
    if steps.len() > TRACE_STEPS_MAX {
        return Err(format!("a trace may have at most {TRACE_STEPS_MAX} steps").into());
    }
    let mut trace = Vec::new();
    for (step, position) in steps.iter().zip(1..) {
        let quote = quote(&step["quote"]);
        let Some(Located { path, line, corrected_quote, .. }) =
            stored_change.locate_step(&prose(&step["path"]), number(&step["line"]).unwrap_or(0), &quote)?
        else {
            return Ok(Err(format!("the quote of step {position} of the trace is not there")));
        };
        trace.push(TraceStep {
            path,
            line,
            quote: corrected_quote.unwrap_or(mask(&quote).into_owned()),
            note: prose(&step["note"]),
        });
    }
    let last_line = claim.found.as_ref().map_or(claim.line, |found| found.last_line);
    if !trace.iter().any(|step| step.path == claim.path && (claim.line..=last_line).contains(&step.line)) {
        let Claim { path, line, quote, trigger, .. } = claim.clone();
        trace.push(TraceStep { path, line, quote, note: trigger });
    }
    Ok(Ok(trace))
}
