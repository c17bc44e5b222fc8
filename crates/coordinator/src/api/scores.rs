//! `/v1/scores`.

use axum::Json;
use axum::body::Body;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use axum::http::StatusCode;
use prosecute_protocol::api::{Problem, RepositoryScore, ScoreList};
use serde::Deserialize;
use utoipa::IntoParams;

use super::caller::Caller;
use super::{ApiError, ApiState, body};

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct Which {
    repository: String,
}

/// The measured recall of each stack on one of the team's repositories.
#[utoipa::path(get, path = "/v1/scores", params(Which), responses(
    (status = 200, description = "Its scores", body = ScoreList),
    (status = "default", description = "A refusal", body = Problem),
))]
pub(super) async fn list(
    State(api): ApiState,
    caller: Caller,
    which: Result<Query<Which>, QueryRejection>,
) -> Result<Json<ScoreList>, ApiError> {
    Ok(Json(ScoreList { scores: api.service.scores(&caller.team, &which?.repository).await? }))
}

/// Stores what `prosecute calibrate` has measured, in place of that stack's last score.
#[utoipa::path(put, path = "/v1/scores", request_body = RepositoryScore, responses(
    (status = 204, description = "It is stored"),
    (status = "default", description = "A refusal", body = Problem),
))]
pub(super) async fn enter(State(api): ApiState, caller: Caller, body: Body) -> Result<StatusCode, ApiError> {
    let _permit = caller.upload_permit()?;
    api.service.store_score(&caller.team, body::json(body, body::SMALL_BYTES_MAX).await?).await?;
    Ok(StatusCode::NO_CONTENT)
}
