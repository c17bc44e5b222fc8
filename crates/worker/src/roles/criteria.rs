//! Derives acceptance criteria from prose, and reads what a review says of each.

use prosecute_protocol::case::{Criterion, Fulfilment, Level, Stage};
use prosecute_protocol::finding::{Claim, Severity};
use prosecute_protocol::job::{Output, ReviewBrief};
use prosecute_protocol::limits::CRITERIA_MAX;
use prosecute_repo::{StoredChange, criterion, fenced};
use serde_json::{Value, json};

use super::{Refusal, list, list_schema, number, object, prose, quote, review};
use crate::transcript::Tool;

pub(super) fn ending() -> Tool {
    let text = json!({"type": "string"});
    let properties = json!({"text": text, "level": {"type": "string", "enum": Level::WORDS}, "quote": text});
    Tool {
        name: "submit_criteria",
        description: "End the task.",
        parameters: object(
            json!({"criteria": list_schema(object(properties, &["text", "level", "quote"]))}),
            &["criteria"],
        ),
    }
}

pub(super) fn accept(
    answer: &Value,
    stored_change: &StoredChange,
    is_first_try: bool,
) -> Result<Vec<Criterion>, Refusal> {
    let given = list(&answer["criteria"], "criteria")?;
    let is_founded = |it: &&Value| !prose(&it["text"]).is_empty() && stored_change.spec_says(&quote(&it["quote"]));
    if let Some(position) = given.iter().position(|it| !is_founded(&it)).filter(|_| is_first_try) {
        return Err(format!("criterion {} needs a `text`, and a `quote` that is in the spec", position + 1).into());
    }
    let read = |(it, number): (&Value, usize)| {
        criterion(&format!("D-{number}"), Level::from_word(&prose(&it["level"])), &prose(&it["text"]))
    };
    Ok(given.iter().filter(is_founded).zip(1..).take(CRITERIA_MAX).map(read).collect())
}

pub(super) fn listing(brief: &ReviewBrief) -> String {
    if brief.criteria.is_empty() {
        return String::new();
    }
    let rows: String = brief.criteria.iter().map(|it| format!("{} ({}): {}\n", it.id, it.level, it.text)).collect();
    let request = if brief.lens.drives_product() { "" } else { include_str!("../../prompts/assess.md") };
    format!("\n## The acceptance criteria\n{}{request}", fenced(&rows))
}

pub(super) fn answers_schema() -> Value {
    let text = json!({"type": "string"});
    let status = json!({"type": "string", "enum": Fulfilment::WORDS});
    let properties = json!({"id": text, "status": status, "test": text, "path": text, "quote": text, "note": text});
    list_schema(object(properties, &["id", "status"]))
}

/// What is said to be met is checked, and what is said to be unmet becomes a claim.
pub(super) fn assess(
    criteria: &[Criterion],
    mut claims: Vec<Claim>,
    answers: &[Value],
    stored_change: &StoredChange,
    is_first_try: bool,
) -> Result<Output, Refusal> {
    let bare = |id: &str| id.to_lowercase().replace(|it: char| !it.is_alphanumeric() && it != '.', "");
    let named = |id: &str| {
        let exactly = criteria.iter().find(|it| it.id.eq_ignore_ascii_case(id));
        exactly.or_else(|| criteria.iter().find(|it| bare(&it.id) == bare(id)))
    };
    for claim in &mut claims {
        let criterion = claim.criterion.as_deref().and_then(named);
        claim.criterion = criterion.map(|it| it.id.clone());
        if criterion.is_some_and(|it| it.level == Level::Must) {
            claim.severity = claim.severity.max(Severity::Medium);
        }
    }
    if criteria.is_empty() {
        return Ok(Output::Review(claims));
    }
    let said =
        answers.iter().map(|answer| list(&answer["criteria"], "criteria")).collect::<Result<Vec<_>, _>>()?.concat();
    let id_in = |answer: &Value| answer["id"].as_number().map_or(prose(&answer["id"]), ToString::to_string);
    let status_in = |answer: &Value| Fulfilment::from_word(&prose(&answer["status"]).replace([' ', '_'], "-"));
    if let Some(stray) = said.iter().find(|it| status_in(it) == Some(Fulfilment::Unmet) && named(&id_in(it)).is_none())
    {
        return Err(format!("{:?} is no criterion of the list; use its id, or make it a finding", id_in(stray)).into());
    }
    let mut met = Vec::new();
    for criterion in criteria {
        let Some(answer) = said.iter().find(|it| named(&id_in(it)) == Some(criterion)) else { continue };
        let is_raised = claims.iter().any(|it| it.criterion.as_ref() == Some(&criterion.id) && it.found.is_some());
        match status_in(answer) {
            Some(Fulfilment::Met) => {
                let (path, line) = (prose(&answer["path"]), number(&answer["line"]).unwrap_or(0));
                let support = stored_change.support(&path, line, &quote(&answer["quote"]), &prose(&answer["test"]))?;
                let support = support.filter(|it| it.test.is_some() || stored_change.stage() != Stage::Tests);
                met.extend(support.map(|support| (criterion.id.clone(), support)));
            }
            Some(Fulfilment::Unmet) if !is_raised => {
                claims.push(unmet(criterion, answer, stored_change, is_first_try)?)
            }
            Some(_) => {}
            None => {
                return Err(
                    format!("the status of {} is not one of {}", criterion.id, Fulfilment::WORDS.join(", ")).into()
                );
            }
        }
    }
    Ok(Output::Assessment { claims, met })
}

fn unmet(
    Criterion { id, level, text }: &Criterion,
    answer: &Value,
    stored_change: &StoredChange,
    is_first_try: bool,
) -> Result<Claim, Refusal> {
    let severity = if *level == Level::Must { Severity::High } else { Severity::Low };
    let at = |path: &str, line: &Value, quote: &str| {
        let claim = format!("{id} is not met: {text}");
        let finding = json!({"path": path, "line": line, "quote": quote, "severity": severity, "claim": claim, "trigger": answer["note"], "criterion": id});
        review::claim(&finding, 0, stored_change)
    };
    match (at(&prose(&answer["path"]), &answer["line"], &quote(&answer["quote"])), stored_change.first_change()) {
        (Ok(claim), _) if claim.found.is_some() => Ok(claim),
        (Err(Refusal::Failed(failure)), _) => Err(Refusal::Failed(failure)),
        // A bad quote must not kill it, since what is missing has no line of its own.
        (_, Some((place, quote))) if !is_first_try => at(&place.path, &place.line.into(), &quote),
        _ => {
            Err(format!("{id} is unmet, so it needs the `path` and exact `quote` of the place where it belonged")
                .into())
        }
    }
}
