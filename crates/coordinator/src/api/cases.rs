//! `/v1/cases`.

use axum::Json;
use axum::body::Body;
use axum::extract::rejection::{PathRejection, QueryRejection};
use axum::extract::{Path, Query, State};
use axum::http::{HeaderMap, StatusCode};
use prosecute_protocol::api::{Accepted, CaseList, CaseState, CaseSummary, Problem, Submission};
use prosecute_protocol::case::{AskedCaps, DecisionRequest};
use prosecute_protocol::ids::{BlobId, CaseId, FindingId};
use prosecute_protocol::limits::SUBMISSION_BYTES_MAX;
use prosecute_protocol::report::{DecisionList, Report};
use prosecute_protocol::versioned;
use prosecute_report::manifest::Envelope;
use serde::Deserialize;
use utoipa::IntoParams;

use super::caller::Caller;
use super::{Api, ApiError, Shared, body};
use crate::service::{FiledReport, Filing, Index, Rejection};

const KEY_BYTES_MAX: usize = 255;
const PAGE_USUAL: usize = 50;
const PAGE_MAX: usize = 1000;

pub(super) type CasePath = Result<Path<CaseId>, PathRejection>;

/// Opens a case. A repeat with the same key and body gives the same case.
#[utoipa::path(post, path = "/v1/cases", request_body = Submission,
    params(("Idempotency-Key" = Option<String>, Header, description = "Up to 255 characters, new for each case")),
    responses(
        (status = 201, description = "It is opened", body = Accepted),
        (status = 200, description = "It was opened before, or its verdict is reused", body = Accepted),
        (status = "default", description = "A refusal", body = Problem),
    ),
)]
pub(super) async fn submit(
    State(api): Shared,
    caller: Caller,
    headers: HeaderMap,
    body: Body,
) -> Result<(StatusCode, Json<Accepted>), ApiError> {
    let _permit = caller.may_send()?;
    let key = match headers.get("idempotency-key").map(|key| key.to_str()) {
        None => format!("{:x}", fastrand::u128(..)),
        Some(Ok(key)) if (1..=KEY_BYTES_MAX).contains(&key.len()) => key.to_owned(),
        Some(_) => {
            return Err(ApiError::malformed(format!("Idempotency-Key must be 1 to {KEY_BYTES_MAX} ASCII characters")));
        }
    };
    let mut submission: Submission = body::json(body, SUBMISSION_BYTES_MAX).await?;
    // By the time of a repeat, the first try is itself the change's history.
    let history = std::mem::take(&mut submission.request.history);
    let request = BlobId::of(&versioned::encode(&submission)).to_string();
    submission.request.history = history;
    let (accepted, is_new) = api.service.submit((&caller.team, &caller.settings), &key, request, submission).await?;
    Ok((if is_new { StatusCode::CREATED } else { StatusCode::OK }, Json(accepted)))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct Filter {
    repository: Option<String>,
    change: Option<String>,
    state: Option<CaseState>,
    /// Up to 1,000; 50 by default.
    limit: Option<usize>,
    /// The `next` of the page before.
    before: Option<String>,
}

/// The team's cases that retention has not freed, newest first.
#[utoipa::path(get, path = "/v1/cases", params(Filter), responses(
    (status = 200, description = "One page", body = CaseList),
    (status = "default", description = "A refusal", body = Problem),
))]
pub(super) async fn list(
    State(api): Shared,
    caller: Caller,
    filter: Result<Query<Filter>, QueryRejection>,
) -> Result<Json<CaseList>, ApiError> {
    let Query(Filter { repository, change, state, limit, before }) = filter?;
    let limit = limit.unwrap_or(PAGE_USUAL).clamp(1, PAGE_MAX);
    let pick = |Filing { summary, .. }| {
        let is_wanted = summary.origin.team == caller.team
            && repository.as_ref().is_none_or(|it| *it == summary.origin.repository)
            && change.as_ref().is_none_or(|it| *it == summary.origin.change)
            && state.is_none_or(|it| it == summary.state);
        is_wanted.then_some(summary)
    };
    api.service.index.catch_up().await?;
    let mut cases = api.service.index.kept(before.as_deref(), limit + 1, pick)?;
    let has_more = cases.len() > limit;
    cases.truncate(limit);
    Ok(Json(CaseList { next: cases.last().filter(|_| has_more).map(Index::position), cases }))
}

/// What waits for a person: each change whose last case was escalated, or left a finding undecided.
#[utoipa::path(get, path = "/v1/decisions", responses(
    (status = 200, description = "Up to 200", body = DecisionList),
    (status = "default", description = "A refusal", body = Problem),
))]
pub(super) async fn decisions(State(api): Shared, caller: Caller) -> Result<Json<DecisionList>, ApiError> {
    Ok(Json(api.service.decisions(&caller.team).await?))
}

/// A case's state and verdict.
#[utoipa::path(get, path = "/v1/cases/{case}", params(("case" = CaseId, Path)), responses(
    (status = 200, description = "Its summary", body = CaseSummary),
    (status = "default", description = "A refusal", body = Problem),
))]
pub(super) async fn get(caller: Caller, case: CasePath) -> Result<Json<CaseSummary>, ApiError> {
    Ok(Json(caller.filing(&case?.0).await?.summary))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct Haste {
    /// Of an open case too, whose report is never `pass`.
    #[serde(default)]
    so_far: bool,
}

/// The report of a closed case, as `prosecute run --format json` prints it.
#[utoipa::path(get, path = "/v1/cases/{case}/report", params(("case" = CaseId, Path), Haste), responses(
    (status = 200, description = "Its report", body = Report),
    (status = 409, description = "It is still open", body = Problem),
    (status = 410, description = "Retention has freed it", body = Problem),
    (status = "default", description = "A refusal", body = Problem),
))]
pub(super) async fn report(
    State(api): Shared,
    caller: Caller,
    case: CasePath,
    haste: Result<Query<Haste>, QueryRejection>,
) -> Result<Json<Report>, ApiError> {
    Ok(Json(if haste?.so_far {
        so_far(&api, &caller, case).await?.0
    } else {
        filed(&api, &caller, case).await?.report
    }))
}

async fn summary(api: &Api, caller: &Caller, case: CasePath) -> Result<CaseSummary, ApiError> {
    let Filing { summary, .. } = caller.kept_filing(&case?.0).await?;
    Ok(if summary.state == CaseState::Open { api.service.refile(&summary.case).await? } else { summary })
}

pub(super) async fn so_far(api: &Api, caller: &Caller, case: CasePath) -> Result<(Report, CaseSummary), ApiError> {
    let summary = summary(api, caller, case).await?;
    let filed = if summary.state == CaseState::Open { None } else { api.service.filed_report(&summary).await? };
    match filed {
        Some(filed) => Ok((filed.report, summary)),
        None => Ok((api.service.coordinator.report(&summary.case).await?, summary)),
    }
}

/// The evidence manifest of a closed case: a DSSE envelope, signed if the coordinator has a key.
#[utoipa::path(get, path = "/v1/cases/{case}/manifest", params(("case" = CaseId, Path)), responses(
    (status = 200, description = "Its manifest", body = Object),
    (status = "default", description = "A refusal, as for the report. A calibration's case has none", body = Problem),
))]
pub(super) async fn manifest(State(api): Shared, caller: Caller, case: CasePath) -> Result<Json<Envelope>, ApiError> {
    filed(&api, &caller, case).await?.manifest.map(Json).ok_or_else(|| ApiError::not_found("manifest"))
}

async fn filed(api: &Api, caller: &Caller, case: CasePath) -> Result<FiledReport, ApiError> {
    let summary = summary(api, caller, case).await?;
    if summary.state == CaseState::Open {
        return Err(Rejection::StillOpen(summary.case).into());
    }
    api.service.filed_report(&summary).await?.ok_or_else(|| ApiError::unavailable("the report is on its way"))
}

/// Closes an open case as `blocked`. No further call is paid for, and it can be resumed.
#[utoipa::path(post, path = "/v1/cases/{case}/cancel", params(("case" = CaseId, Path)), responses(
    (status = 200, description = "It is closed", body = CaseSummary),
    (status = "default", description = "A refusal", body = Problem),
))]
pub(super) async fn cancel(State(api): Shared, caller: Caller, case: CasePath) -> Result<Json<CaseSummary>, ApiError> {
    Ok(Json(api.service.cancel(&caller.kept_filing(&case?.0).await?.summary.case).await?))
}

/// Goes on with a blocked or escalated case, under these caps, without repeating finished jobs.
#[utoipa::path(post, path = "/v1/cases/{case}/resume", params(("case" = CaseId, Path)), request_body = AskedCaps, responses(
    (status = 200, description = "It goes on, or its verdict was final", body = Accepted),
    (status = "default", description = "A refusal", body = Problem),
))]
pub(super) async fn resume(
    State(api): Shared,
    caller: Caller,
    case: CasePath,
    body: Body,
) -> Result<Json<Accepted>, ApiError> {
    let (_permit, filing) = (caller.may_send()?, caller.kept_filing(&case?.0).await?);
    let caps = body::json(body, body::SMALL_BYTES_MAX).await?;
    Ok(Json(api.service.resume(&filing.summary.case, &caller.team, &caller.settings, caps).await?))
}

/// Rules that a finding of a closed case is not to gate, and judges the case again.
#[utoipa::path(post, path = "/v1/cases/{case}/findings/{finding}/dismiss", request_body = DecisionRequest,
    params(("case" = CaseId, Path), ("finding" = FindingId, Path)),
    responses(
        (status = 200, description = "It is on the record", body = CaseSummary),
        (status = "default", description = "A refusal", body = Problem),
    ),
)]
pub(super) async fn dismiss(
    State(api): Shared,
    caller: Caller,
    path: Result<Path<(CaseId, FindingId)>, PathRejection>,
    body: Body,
) -> Result<Json<CaseSummary>, ApiError> {
    let Path((case, finding)) = path?;
    decision(&api, &caller, (&case, Some(finding)), body).await
}

/// Lets the head of a closed case through. Its verdict stays as it is.
#[utoipa::path(post, path = "/v1/cases/{case}/override", params(("case" = CaseId, Path)), request_body = DecisionRequest, responses(
    (status = 200, description = "It is on the record", body = CaseSummary),
    (status = "default", description = "A refusal", body = Problem),
))]
pub(super) async fn let_through(
    State(api): Shared,
    caller: Caller,
    case: CasePath,
    body: Body,
) -> Result<Json<CaseSummary>, ApiError> {
    decision(&api, &caller, (&case?.0, None), body).await
}

async fn decision(
    api: &Api,
    caller: &Caller,
    (case, finding): (&CaseId, Option<FindingId>),
    body: Body,
) -> Result<Json<CaseSummary>, ApiError> {
    let (_permit, _) = (caller.may_send()?, caller.kept_filing(case).await?);
    Ok(Json(api.service.decision(case, finding, body::json(body, body::SMALL_BYTES_MAX).await?).await?))
}
