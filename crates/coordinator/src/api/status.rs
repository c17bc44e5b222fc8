//! The bill, the fleet, and the probes.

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
    /// `repository` by default.
    #[param(inline)]
    by: Option<Grouping>,
    /// The first UTC day or month, such as 2031-04-01 or 2031-04.
    #[param(value_type = Option<String>)]
    since: Option<Date>,
    /// The last.
    #[param(value_type = Option<String>)]
    until: Option<Date>,
}

/// What the team's closed cases have cost, freed ones included. A team with `sees_all_spend` gets every team's.
#[utoipa::path(get, path = "/v1/spend", params(SpendQuery), responses(
    (status = 200, description = "The bill", body = SpendTable),
    (status = "default", description = "A refusal", body = Problem),
))]
pub(super) async fn spend(
    State(api): ApiState,
    caller: Caller,
    query: Result<Query<SpendQuery>, QueryRejection>,
) -> Result<Json<SpendTable>, ApiError> {
    let Query(SpendQuery { by, since, until }) = query?;
    let (mut ledger, span) = (Ledger::new(by.unwrap_or(Grouping::Repository)), Span { since, until });
    api.service.index.catch_up().await?;
    api.service.index.each(|record| {
        let origin = &record.summary.origin;
        if let Some(tab) =
            record.spend_in(&span).filter(|_| caller.settings.sees_all_spend || origin.team == caller.team)
        {
            ledger.enter(origin, tab);
        }
    })?;
    Ok(Json(ledger.table()))
}

/// The models and pools that are served now.
#[utoipa::path(get, path = "/v1/fleet", responses(
    (status = 200, description = "The fleet", body = Fleet),
    (status = "default", description = "A refusal", body = Problem),
))]
pub(super) async fn fleet(State(api): ApiState, _caller: Caller) -> Json<Fleet> {
    Json(api.service.context.membership.fleet())
}

/// For Prometheus, unless --metrics-listen has given them another port.
#[utoipa::path(get, path = "/metrics", security(()), responses(
    (status = 200, description = "All of this coordinator's", body = String),
    (status = 404, description = "They are elsewhere", body = Problem),
))]
pub(super) async fn metrics(State(api): ApiState) -> Result<impl IntoResponse, ApiError> {
    if !api.service.context.settings.serves_metrics {
        return Err(ApiError::new(
            StatusCode::NOT_FOUND,
            "no-route",
            "the metrics are at the address of --metrics-listen",
        ));
    }
    Ok(([(CONTENT_TYPE, prosecute_telemetry::metrics::CONTENT_TYPE)], prosecute_telemetry::metrics::text()))
}

/// Whether the process is alive.
#[utoipa::path(get, path = "/healthz", security(()), responses((status = 200, description = "It is", body = String)))]
pub(super) async fn health() -> &'static str {
    "ok\n"
}

/// Whether it hears NATS, and is not draining.
#[utoipa::path(get, path = "/readyz", security(()), responses(
    (status = 200, description = "It is ready", body = String),
    (status = 503, description = "It is not", body = Problem),
))]
pub(super) async fn readiness(State(api): ApiState) -> Result<&'static str, ApiError> {
    match (api.stop.is_cancelled(), api.service.context.membership.is_connected()) {
        (false, true) if api.service.index.is_cut_off() => {
            Err(ApiError::unavailable("its streams cannot be read; if they are lost, restart it"))
        }
        (false, true) => Ok("ok\n"),
        (false, false) => Err(ApiError::unavailable("NATS does not answer")),
        (true, _) => Err(ApiError::unavailable("it is draining")),
    }
}
