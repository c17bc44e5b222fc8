//! The routes for spending, the fleet, the metrics and the health probes.

use axum::Json;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use prosecute_protocol::api::{Fleet, Grouping, Problem, SpendTable};
use prosecute_protocol::time::{Date, Span};
use prosecute_report::Ledger;
use serde::Deserialize;
use utoipa::IntoParams;

use super::caller::Caller;
use super::{ApiError, ApiState};

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct SpendQuery {
    /// How the rows are grouped. The default is `repository`.
    #[param(inline)]
    by: Option<Grouping>,
    /// The first UTC day or month to include, such as 2031-04-01 or 2031-04.
    #[param(value_type = Option<String>)]
    since: Option<Date>,
    /// The last UTC day or month to include.
    #[param(value_type = Option<String>)]
    until: Option<Date>,
}

/// Returns what the team's closed cases have cost, including cases that retention has freed.
///
/// A team with the setting `sees_all_spend` gets the spending of every team.
#[utoipa::path(get, path = "/v1/spend", params(SpendQuery), responses(
    (status = 200, description = "The table of spending", body = SpendTable),
    (status = "default", description = "The request failed", body = Problem),
))]
pub(super) async fn spend(
    State(api): ApiState,
    caller: Caller,
    query: Result<Query<SpendQuery>, QueryRejection>,
) -> Result<Json<SpendTable>, ApiError> {
    let Query(SpendQuery { by, since, until }) = query?;
    let span = Span { since, until };
    let mut ledger = Ledger::new(by.unwrap_or(Grouping::Repository));
    api.service.index.catch_up().await?;
    api.service.index.for_each(|record| {
        let origin = &record.summary.origin;
        let is_visible = caller.settings.sees_all_spend || origin.team == caller.team;
        if is_visible && let Some(spend) = record.spend_in(&span) {
            ledger.add(origin, spend);
        }
    })?;
    Ok(Json(ledger.table()))
}

/// Lists the models and pools that are served now, and counts the processes of each role.
#[utoipa::path(get, path = "/v1/fleet", responses(
    (status = 200, description = "The fleet", body = Fleet),
    (status = "default", description = "The request failed", body = Problem),
))]
pub(super) async fn fleet(State(api): ApiState, _caller: Caller) -> Json<Fleet> {
    Json(api.service.context.membership.fleet())
}

/// Returns this coordinator's metrics for Prometheus, unless --metrics-listen has moved them to another port.
#[utoipa::path(get, path = "/metrics", security(()), responses(
    (status = 200, description = "The metrics, in Prometheus's text format", body = String),
    (status = 404, description = "The metrics are served at the address of --metrics-listen", body = Problem),
))]
pub(super) async fn metrics(State(api): ApiState) -> Result<impl IntoResponse, ApiError> {
    if !api.service.context.settings.serves_metrics {
        return Err(ApiError::new(
            StatusCode::NOT_FOUND,
            "no-route",
            "the metrics are at the address of --metrics-listen",
        ));
    }
    Ok((
        [(CONTENT_TYPE, prosecute_telemetry::metrics::CONTENT_TYPE)],
        prosecute_telemetry::metrics::text(),
    ))
}

/// The liveness probe, which succeeds whenever the process is running.
#[utoipa::path(get, path = "/healthz", security(()), responses(
    (status = 200, description = "The process is alive", body = String),
))]
pub(super) async fn health() -> &'static str {
    "ok\n"
}

/// The readiness probe, which succeeds if the coordinator can use NATS and is not shutting down.
#[utoipa::path(get, path = "/readyz", security(()), responses(
    (status = 200, description = "The coordinator is ready", body = String),
    (status = 503, description = "The coordinator is not ready", body = Problem),
))]
pub(super) async fn readiness(State(api): ApiState) -> Result<&'static str, ApiError> {
    if api.stop.is_cancelled() {
        Err(ApiError::unavailable("it is draining"))
    } else if !api.service.context.membership.is_connected() {
        Err(ApiError::unavailable("NATS does not answer"))
    } else if api.service.index.is_cut_off() {
        Err(ApiError::unavailable(
            "its streams cannot be read; if they are lost, restart it",
        ))
    } else {
        Ok("ok\n")
    }
}
