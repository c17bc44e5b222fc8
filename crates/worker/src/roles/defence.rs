//! Argues that a finding is no defect: against its evidence, or by reading where no run decided.
//! The citation is checked here; the case rules weigh it.

use prosecute_protocol::case::Stage;
use prosecute_protocol::finding::{Citation, Defence, Objection, Trial, Tripwire};
use prosecute_protocol::job::DefenceBrief;
use prosecute_protocol::text::fold;
use prosecute_repo::mask::mask;
use prosecute_repo::{Sources, StoredChange, fenced};
use serde_json::{Value, json};

use super::{
    Refusal, describe_claim, describe_reproduction, describe_runs, object, prose, quote, remark, remark_on, text_schema,
};
use crate::transcript::Tool;

const GROUNDS: [&str; 3] = ["intended", "unreachable", "unfounded"];
/// A citation of a word or two is in any script, and shows nothing.
const SCRIPT_CITATION_BYTES_MIN: usize = 8;

pub(super) fn task(brief: &DefenceBrief, stage: Stage) -> String {
    let task = if brief.is_unproven { reading_task(brief, stage) } else { task_against_evidence(brief, stage) };
    task + "End with `submit_defence`.\n"
}

fn reading_task(brief: &DefenceBrief, stage: Stage) -> String {
    let mut attempt = describe_reproduction(&brief.reproduction);
    if let Some(trial) = &brief.trial {
        attempt += &describe_runs(trial);
        attempt.extend(trial.rejection().map(|rejection| format!("It proves nothing: {}", rejection.detail)));
    }
    format!(
        "{}\n{}## The claim\n{}## The last attempt to prove it\n{}",
        include_str!("../../prompts/defence-reading.md"),
        remark_on(stage),
        fenced(&describe_claim(&brief.claim)),
        fenced(&attempt),
    )
}

fn task_against_evidence(brief: &DefenceBrief, stage: Stage) -> String {
    let mut task = format!(
        "{}\n{}## The finding\n{}## Its evidence\n{}",
        include_str!("../../prompts/defence.md"),
        remark_on(stage),
        fenced(&describe_claim(&brief.claim)),
        fenced(&describe_reproduction(&brief.reproduction)),
    );
    let edits = if brief.reproduction.experiment.mutant.is_empty() { "fix" } else { "mutant" };
    match &brief.trial {
        Some(trial) => {
            task += &format!("## The verifier's runs\n{}{}", fenced(&describe_runs(trial)), remarks(trial, edits))
        }
        None => task += "Nothing was run. Each quote was found where it is said to be; the reasoning is unchecked.\n",
    }
    task
}

fn remarks(trial: &Trial, edits: &str) -> String {
    let tripwire = match trial.tripwire {
        Some(Tripwire::Fired) => "The script was seen to run the code in question.\n",
        _ => "We could not check that the script runs the code in question. Read it, and see that it does.\n",
    };
    let tests = match &trial.tests {
        None => "The project's tests were not run with the edits.\n".to_owned(),
        Some(run) if run.passed() => format!("The tests stay green with the {edits} applied.\n"),
        Some(run) => {
            format!("The tests fail with the fix, so they may demand the accused behaviour:\n{}", fenced(&run.output))
        }
    };
    let on_base = "The same script fails on base too, and the same fix cures it there. If the change opened a new way \
                   to this defect, or was required to remove it, say how in `route`. Otherwise leave `route` out.\n";
    let decoy = "We could not check that the script judges behaviour and not the source text. See that it does.\n";
    let decoy = if trial.decoy_skipped { decoy } else { "" };
    format!("{tripwire}{decoy}{tests}{}", if trial.on_base { on_base } else { "" })
}

pub(super) fn ending() -> Tool {
    let citation = json!({"path": text_schema("A file, or `spec`, `contract`, `description` or `script`"), "quote": {"type": "string"}});
    let properties = json!({
        "stands": {"type": "boolean", "description": "True if the finding is a real defect"},
        "reason": {"type": "string"},
        "ground": {"type": "string", "enum": GROUNDS},
        "citation": object(citation, &["path", "quote"]),
        "route": text_schema("Only for a defect that base has too: how the change opened a new way to it"),
    });
    Tool {
        name: "submit_defence",
        description: "End the task. If the finding does not stand, give `ground` and `citation` too.",
        parameters: object(properties, &["stands", "reason"]),
    }
}

/// An objection that lacks a ground, a reason or a checked citation is sent back once. After that the finding stands.
pub(super) fn accept(
    brief: &DefenceBrief,
    answer: &Value,
    stored_change: &StoredChange,
    is_first_try: bool,
) -> Result<Defence, Refusal> {
    let stands = answer["stands"].as_bool().or_else(|| answer["stands"].as_str()?.parse().ok());
    let stands = stands.ok_or("`stands` must be true or false".to_owned())?;
    let cited =
        Citation { path: prose(&answer["citation"]["path"]), quote: mask(&quote(&answer["citation"]["quote"])).into() };
    let citation = Some(cited).filter(|citation| !citation.quote.is_empty());
    let mut defence =
        Defence { objection: None, reason: prose(&answer["reason"]), citation, route: remark(&answer["route"]) };
    // With no route, a defect that base has too stops gating. An empty answer must not decide that.
    let is_on_base = brief.trial.as_ref().is_some_and(|trial| trial.on_base);
    if is_on_base && defence.route.is_none() && remark(&answer["reason"]).is_none() {
        return Err("`reason` is empty; say whether the change opened a new way to this defect".to_owned().into());
    }
    if stands {
        return Ok(defence);
    }
    let ground = prose(&answer["ground"]).to_lowercase();
    let problem = match &defence.citation {
        _ if !GROUNDS.contains(&ground.as_str()) => "an objection needs one of the three grounds as `ground`",
        _ if remark(&answer["reason"]).is_none() => "an objection needs a `reason`",
        None => "an objection needs a `citation`",
        Some(citation) => {
            let sources = stored_change.sources_of(&citation.path, &citation.quote)?;
            let is_of_accused_text = sources.prose && citation.path == brief.claim.path;
            defence.objection = weigh(&ground, sources, is_of_accused_text || is_of_evidence(citation, brief));
            "that ground needs a citation of exact words, with at least 8 characters besides blanks, from a source \
             that it allows"
        }
    };
    if defence.objection.is_some() {
        return Ok(defence);
    }
    if is_first_try {
        return Err(problem.to_owned().into());
    }
    defence.reason = format!("void, since {problem}: {}", defence.reason);
    Ok(defence)
}

/// Whether the citation is from the evidence that is being attacked. A flaw in a draft that failed refutes no claim.
fn is_of_evidence(citation: &Citation, brief: &DefenceBrief) -> bool {
    let words = fold(&citation.quote);
    let evidence = fold(&mask(&describe_reproduction(&brief.reproduction)));
    let is_meant = citation.path.eq_ignore_ascii_case("script");
    is_meant && !brief.is_unproven && words.len() >= SCRIPT_CITATION_BYTES_MIN && evidence.contains(&words)
}

/// What an objection on this ground amounts to, given where its citation was found.
fn weigh(ground: &str, sources: Sources, is_of_what_is_judged: bool) -> Option<Objection> {
    match ground {
        "intended" if sources.authority => Some(Objection::Intended),
        "intended" if sources.author => Some(Objection::AuthorSaysIntended),
        "unreachable" if sources.head => Some(Objection::Unreachable),
        "unfounded" if sources.authority || sources.head || sources.test || is_of_what_is_judged => {
            Some(Objection::Unfounded)
        }
        _ => None,
    }
}
