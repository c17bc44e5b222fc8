//! The role that derives acceptance criteria from a spec in prose. Also reads what a review says about each criterion.

use prosecute_protocol::case::{Criterion, Fulfilment, Level, Stage};
use prosecute_protocol::finding::{Claim, Severity};
use prosecute_protocol::job::{Output, ReviewBrief};
use prosecute_protocol::limits::CRITERIA_MAX;
use prosecute_repo::{StoredChange, criterion, fenced};
use serde_json::{Value, json};

use super::{Refusal, list, list_schema, number, object, prose, quote, review};
use crate::transcript::Tool;

/// The tool with which the model gives its answer.
pub(super) fn answer_tool() -> Tool {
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

/// Reads the derived criteria. A criterion whose quote is not in the spec is sent back on the first try, and dropped
/// after that.
pub(super) fn accept(
    answer: &Value,
    stored_change: &StoredChange,
    is_first_try: bool,
) -> Result<Vec<Criterion>, Refusal> {
    let given = list(&answer["criteria"], "criteria")?;
    let is_founded =
        |entry: &&Value| !prose(&entry["text"]).is_empty() && stored_change.spec_says(&quote(&entry["quote"]));
    if is_first_try && let Some(position) = given.iter().position(|entry| !is_founded(&entry)) {
        return Err(format!(
            "criterion {} needs a `text`, and a `quote` that is in the spec",
            position + 1
        )
        .into());
    }
    let read = |(entry, number): (&Value, usize)| {
        criterion(
            &format!("D-{number}"),
            Level::from_word(&prose(&entry["level"])),
            &prose(&entry["text"]),
        )
    };
    Ok(given
        .iter()
        .filter(is_founded)
        .zip(1..)
        .take(CRITERIA_MAX)
        .map(read)
        .collect())
}

/// The section of a review's task that lists the criteria.
pub(super) fn listing(brief: &ReviewBrief) -> String {
    if brief.criteria.is_empty() {
        return String::new();
    }
    let row = |Criterion { id, level, text }: &Criterion| format!("{id} ({level}): {text}\n");
    let rows: String = brief.criteria.iter().map(row).collect();
    let request = if brief.lens.drives_product() {
        ""
    } else {
        include_str!("../../prompts/assess.md")
    };
    format!("\n## The acceptance criteria\n{}{request}", fenced(&rows))
}

/// The schema of what a review says about the criteria.
pub(super) fn answers_schema() -> Value {
    let text = json!({"type": "string"});
    let status = json!({"type": "string", "enum": Fulfilment::WORDS});
    let properties = json!({"id": text, "status": status, "test": text, "path": text, "quote": text, "note": text});
    list_schema(object(properties, &["id", "status"]))
}

/// Combines a review's claims with what it says about the criteria. A criterion counts as met only if the evidence for
/// it is found. A criterion that is said to be unmet becomes a claim.
pub(super) fn assess(
    criteria: &[Criterion],
    mut claims: Vec<Claim>,
    answers: &[Value],
    stored_change: &StoredChange,
    is_first_try: bool,
) -> Result<Output, Refusal> {
    let without_punctuation = |id: &str| {
        id.to_lowercase()
            .replace(|character: char| !character.is_alphanumeric() && character != '.', "")
    };
    // Models misspell ids, so an id that matches no criterion is compared again without its punctuation.
    let find_criterion = |id: &str| {
        let exactly = criteria.iter().find(|criterion| criterion.id.eq_ignore_ascii_case(id));
        exactly.or_else(|| {
            criteria
                .iter()
                .find(|criterion| without_punctuation(&criterion.id) == without_punctuation(id))
        })
    };
    for claim in &mut claims {
        let criterion = claim.criterion.as_deref().and_then(find_criterion);
        claim.criterion = criterion.map(|criterion| criterion.id.clone());
        if criterion.is_some_and(|criterion| criterion.level == Level::Must) {
            claim.severity = claim.severity.max(Severity::Medium);
        }
    }
    if criteria.is_empty() {
        return Ok(Output::Review(claims));
    }
    let assessments = answers
        .iter()
        .map(|answer| list(&answer["criteria"], "criteria"))
        .collect::<Result<Vec<_>, _>>()?
        .concat();
    let id_in = |answer: &Value| {
        answer["id"]
            .as_number()
            .map_or(prose(&answer["id"]), ToString::to_string)
    };
    let status_in = |answer: &Value| Fulfilment::from_word(&prose(&answer["status"]).replace([' ', '_'], "-"));
    let is_stray =
        |answer: &&Value| status_in(answer) == Some(Fulfilment::Unmet) && find_criterion(&id_in(answer)).is_none();
    if let Some(stray) = assessments.iter().find(is_stray) {
        return Err(format!(
            "{:?} is no criterion of the list; use its id, or make it a finding",
            id_in(stray)
        )
        .into());
    }
    let mut met = Vec::new();
    for criterion in criteria {
        let Some(answer) = assessments
            .iter()
            .find(|answer| find_criterion(&id_in(answer)) == Some(criterion))
        else {
            continue;
        };
        let is_raised = claims
            .iter()
            .any(|claim| claim.criterion.as_ref() == Some(&criterion.id) && claim.found.is_some());
        match status_in(answer) {
            Some(Fulfilment::Met) => {
                let path = prose(&answer["path"]);
                let line = number(&answer["line"]).unwrap_or(0);
                let support = stored_change.support(&path, line, &quote(&answer["quote"]), &prose(&answer["test"]))?;
                // When the tests are under review, only a test can meet a criterion.
                if let Some(support) = support
                    && (support.test.is_some() || stored_change.stage() != Stage::Tests)
                {
                    met.push((criterion.id.clone(), support));
                }
            }
            Some(Fulfilment::Unmet) if !is_raised => {
                claims.push(unmet_claim(criterion, answer, stored_change, is_first_try)?)
            }
            Some(_) => {}
            None => {
                return Err(format!(
                    "the status of {} is not one of {}",
                    criterion.id,
                    Fulfilment::WORDS.join(", ")
                )
                .into());
            }
        }
    }
    Ok(Output::Assessment { claims, met })
}

/// Makes the claim that a criterion is not met, at the place that the review's answer quotes.
fn unmet_claim(
    Criterion { id, level, text }: &Criterion,
    answer: &Value,
    stored_change: &StoredChange,
    is_first_try: bool,
) -> Result<Claim, Refusal> {
    let severity = if *level == Level::Must {
        Severity::High
    } else {
        Severity::Low
    };
    let at = |path: &str, line: &Value, quote: &str| {
        let claim = format!("{id} is not met: {text}");
        let finding = json!({"path": path, "line": line, "quote": quote, "severity": severity, "claim": claim, "trigger": answer["note"], "criterion": id});
        review::claim(&finding, 0, stored_change)
    };
    match (
        at(&prose(&answer["path"]), &answer["line"], &quote(&answer["quote"])),
        stored_change.first_change(),
    ) {
        (Ok(claim), _) if claim.found.is_some() => Ok(claim),
        (Err(Refusal::Failed(failure)), _) => Err(Refusal::Failed(failure)),
        // Missing code has no line of its own, so a bad quote must not kill this claim. The claim is put at the first
        // changed line instead.
        (_, Some((place, quote))) if !is_first_try => at(&place.path, &place.line.into(), &quote),
        _ => Err(
            format!("{id} is unmet, so it needs the `path` and exact `quote` of the place where it belonged").into(),
        ),
    }
}
