//! The routes of `/v1/scores`.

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
pub(super) struct ScoresQuery {
    /// The repository whose scores are wanted.
    repository: String,
}

/// Lists the measured recall of each stack of models and prompts on one of the team's repositories.
#[utoipa::path(get, path = "/v1/scores", params(ScoresQuery), responses(
    (status = 200, description = "The repository's scores", body = ScoreList),
    (status = "default", description = "The request failed", body = Problem),
))]
pub(super) async fn list(
    State(api): ApiState,
    caller: Caller,
    query: Result<Query<ScoresQuery>, QueryRejection>,
) -> Result<Json<ScoreList>, ApiError> {
    Ok(Json(ScoreList {
        scores: api.service.scores(&caller.team, &query?.repository).await?,
    }))
}

/// Stores a score that `prosecute calibrate` has measured. It replaces the last score of the same repository and stack.
#[utoipa::path(put, path = "/v1/scores", request_body = RepositoryScore, responses(
    (status = 204, description = "The score is stored"),
    (status = "default", description = "The request failed", body = Problem),
))]
pub(super) async fn enter(State(api): ApiState, caller: Caller, body: Body) -> Result<StatusCode, ApiError> {
    let _permit = caller.upload_permit()?;
    api.service
        .store_score(&caller.team, body::json(body, body::SMALL_BYTES_MAX).await?)
        .await?;
    Ok(StatusCode::NO_CONTENT)
}
