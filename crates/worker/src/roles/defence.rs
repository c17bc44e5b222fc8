//! Argues that reproduced behaviour is no defect. Its citation is checked here; the case rules weigh it.

use prosecute_protocol::{Citation, Defence, DefenceBrief, Objection, Stage, Trial, Tripwire};
use prosecute_repo::mask::mask;
use prosecute_repo::{Sources, Subject, fenced};
use serde_json::{Value, json};

use super::{
    Refusal, describe_claim, describe_reproduction, describe_runs, object, prose, quote, remark, remark_on, text_schema,
};
use crate::transcript::Tool;

pub(super) fn task(brief: &DefenceBrief, stage: Stage) -> String {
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
    task + "End with `submit_defence`.\n"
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
    format!("{tripwire}{tests}{}", if trial.on_base { on_base } else { "" })
}

pub(super) fn ending() -> Tool {
    let citation =
        json!({"path": text_schema("A file, or `spec`, `contract` or `description`"), "quote": {"type": "string"}});
    let properties = json!({
        "stands": {"type": "boolean", "description": "True if the finding is a real defect"},
        "reason": {"type": "string"},
        "ground": {"type": "string", "enum": ["intended", "unreachable", "unfounded"]},
        "citation": object(citation, &["path", "quote"]),
        "route": text_schema("Only for a defect that base has too: how the change opened a new way to it"),
    });
    Tool {
        name: "submit_defence",
        description: "End the task. Give `ground`, and `citation` where it needs one, only if the finding does not stand.",
        parameters: object(properties, &["stands", "reason"]),
    }
}

pub(super) fn accept(answer: &Value, subject: &Subject, is_first_try: bool) -> Result<Defence, Refusal> {
    let stands = answer["stands"].as_bool().or_else(|| answer["stands"].as_str()?.parse().ok());
    let stands = stands.ok_or("`stands` must be true or false".to_owned())?;
    let cited =
        Citation { path: prose(&answer["citation"]["path"]), quote: mask(&quote(&answer["citation"]["quote"])).into() };
    let citation = Some(cited).filter(|citation| !citation.quote.is_empty());
    let mut reason = prose(&answer["reason"]);
    let mut objection = None;
    if !stands {
        let sources = citation.as_ref().map(|cited| subject.sources_of(&cited.path, &cited.quote)).transpose()?;
        objection = weigh(answer["ground"].as_str().unwrap_or_default(), sources);
        if objection.is_none() {
            let problem = "that ground needs a citation of exact words, from a source that it allows";
            if is_first_try {
                return Err(problem.to_owned().into());
            }
            reason = format!("void, since {problem}: {reason}");
        }
    }
    Ok(Defence { objection, reason, citation, route: remark(&answer["route"]) })
}

/// What a defence amounts to, given where its citation was found.
fn weigh(ground: &str, sources: Option<Sources>) -> Option<Objection> {
    let Some(Sources { authority, head, author }) = sources else {
        return (!matches!(ground, "intended" | "unreachable")).then_some(Objection::Unfounded);
    };
    match ground {
        "unfounded" if authority || head => Some(Objection::Unfounded),
        _ if head && ground != "intended" => Some(Objection::Unreachable),
        _ if authority => Some(Objection::Intended),
        _ => author.then_some(Objection::AuthorSaysIntended),
    }
}
