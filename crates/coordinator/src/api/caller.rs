//! Which team is calling, and whether it is calling too much. Both are settled before a body is read.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::header::{AUTHORIZATION, CONTENT_ENCODING, HOST, ORIGIN};
use axum::http::request::Parts;
use axum::http::uri::Authority;
use axum::http::{HeaderMap, StatusCode};
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use prosecute_protocol::api::CaseState;
use prosecute_protocol::ids::{CaseId, Team};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::{Api, ApiError};
use crate::Settings;
use crate::service::{CaseRecord, RequestError, TeamSettings};

/// Each may hold a whole submission in memory, or a whole blob on disk.
const BODIES_AT_ONCE_MAX: usize = 32;
const FOLLOWERS_AN_OPEN_CASE: usize = 4;

/// One team's share of one coordinator.
pub(super) struct Allowance {
    requests: DefaultDirectRateLimiter,
    bodies: Arc<Semaphore>,
    followers: Arc<Semaphore>,
}

impl Allowance {
    pub(super) fn new(settings: &Settings) -> Self {
        Self {
            requests: RateLimiter::direct(Quota::per_second(settings.requests_a_second)),
            bodies: Arc::new(Semaphore::new(BODIES_AT_ONCE_MAX)),
            followers: Arc::new(Semaphore::new(settings.open_cases * FOLLOWERS_AN_OPEN_CASE)),
        }
    }
}

pub(super) struct Caller {
    pub(super) team: Team,
    pub(super) settings: TeamSettings,
    api: Arc<Api>,
}

/// A web page can make a browser call a port on loopback, even under a name of the page's own.
fn is_local_program(headers: &HeaderMap) -> bool {
    let authority = headers.get(HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    let is_loopback = |host: &str| {
        host == "localhost" || host.trim_matches(['[', ']']).parse().is_ok_and(|it: IpAddr| it.is_loopback())
    };
    !headers.contains_key(ORIGIN) && authority.is_some_and(|authority| is_loopback(authority.host()))
}

impl FromRequestParts<Arc<Api>> for Caller {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, api: &Arc<Api>) -> Result<Self, ApiError> {
        if parts.headers.get(CONTENT_ENCODING).is_some_and(|encoding| encoding != "identity") {
            let message = "no body is ever expanded, so that none can outgrow its limit; send it uncompressed";
            return Err(ApiError::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "compressed", message));
        }
        let teams = &api.service.context.teams;
        let credential = parts.headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        let token =
            credential.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, token)| token.trim());
        let team = match token {
            _ if teams.is_open() => is_local_program(&parts.headers)
                .then(Team::default)
                .ok_or("this coordinator has no tokens, and so serves only programs on its own machine"),
            Some(token) => teams.team_with_token(token).cloned().ok_or("no team has this token; check PROSECUTE_TOKEN"),
            None => Err("a bearer token is needed; put your team's in PROSECUTE_TOKEN"),
        };
        let team = team.map_err(|why| ApiError::new(StatusCode::UNAUTHORIZED, "unauthorized", why))?;
        if api.allowances.get(&team).is_some_and(|allowance| allowance.requests.check().is_err()) {
            let most = api.service.context.settings.requests_a_second;
            return Err(ApiError::too_many(format!("the team makes more than {most} requests a second; slow down")));
        }
        Ok(Self { settings: teams.settings(&team).cloned().unwrap_or_default(), team, api: api.clone() })
    }
}

impl Caller {
    fn permit(&self, which: fn(&Allowance) -> &Arc<Semaphore>, what: &str) -> Result<OwnedSemaphorePermit, ApiError> {
        let permit = self.api.allowances.get(&self.team).and_then(|it| which(it).clone().try_acquire_owned().ok());
        permit.ok_or_else(|| ApiError::too_many(format!("the team has too many {what} at once; try again shortly")))
    }

    pub(super) fn upload_permit(&self) -> Result<OwnedSemaphorePermit, ApiError> {
        self.permit(|allowance| &allowance.bodies, "uploads")
    }

    pub(super) fn follow_permit(&self) -> Result<OwnedSemaphorePermit, ApiError> {
        self.permit(|allowance| &allowance.followers, "streams of events")
    }

    /// The only way from an id in a path to a case.
    pub(super) async fn case_record(&self, case: &CaseId) -> Result<CaseRecord, ApiError> {
        let record = self.api.service.case_record(case).await?;
        record.filter(|record| record.summary.origin.team == self.team).ok_or_else(|| ApiError::not_found("case"))
    }

    pub(super) async fn retained_record(&self, case: &CaseId) -> Result<CaseRecord, ApiError> {
        let record = self.case_record(case).await?;
        if record.summary.state == CaseState::Freed {
            Err(RequestError::Freed(case.clone()).into())
        } else {
            Ok(record)
        }
    }
}
