//! A case's events, as server-sent events. Their ids are the journal's, so any coordinator can go on from any.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use axum::http::HeaderMap;
use axum::response::IntoResponse;
use axum::response::sse::{Event, KeepAlive, Sse};
use futures_util::{StreamExt, stream};
use prosecute_backend::Revision;
use prosecute_protocol::api::{CaseState, Problem};
use prosecute_protocol::ids::CaseId;
use tokio::sync::OwnedSemaphorePermit;

use super::caller::Caller;
use super::cases::CasePath;
use super::{Api, ApiError, ApiState};
use crate::CoordinatorError;

const GLANCE_INTERVAL: Duration = Duration::from_millis(400);
/// Each glance reads the journal, so many followers glance less often. A closing that we see ourselves is told at once.
const GLANCE_TIME_A_FOLLOWER: Duration = Duration::from_millis(5);
const GLANCE_INTERVAL_MAX: Duration = Duration::from_secs(5);
const KEEP_ALIVE_INTERVAL: Duration = Duration::from_secs(5);

struct Follower {
    api: Arc<Api>,
    case: CaseId,
    last: Revision,
    wait: Duration,
    /// Each of the team's followers holds one of the same semaphore.
    permit: OwnedSemaphorePermit,
}

/// Follows a case to its verdict.
///
/// A `progress` event holds the whole state as a Progress, and replaces all before it. The last event is `verdict`, with
/// a CaseSummary. If the stream ends before that, ask again with the last id.
#[utoipa::path(get, path = "/v1/cases/{case}/events",
    params(("case" = CaseId, Path), ("Last-Event-ID" = Option<u64>, Header, description = "Only what came later")),
    responses(
        (status = 200, description = "The events", body = String, content_type = "text/event-stream"),
        (status = "default", description = "A refusal", body = Problem),
    ),
)]
pub(super) async fn follow(
    State(api): ApiState,
    caller: Caller,
    case: CasePath,
    headers: HeaderMap,
) -> Result<impl IntoResponse, ApiError> {
    let last = headers.get("last-event-id").map_or(Some(0), |id| id.to_str().ok()?.parse().ok());
    let last = last.ok_or_else(|| ApiError::malformed("Last-Event-ID must be the id of an earlier event"))?;
    let (permit, case) = (caller.follow_permit()?, caller.retained_record(&case?.0).await?.summary.case);
    // So that a journal which cannot be read is a refusal, and not an empty stream.
    api.service.coordinator.load(&case).await?;
    let follower = Follower { api, case, last, wait: Duration::ZERO, permit };
    let events = stream::unfold(Some(follower), async |follower| {
        let mut follower = follower?;
        let stop = follower.api.stop.clone();
        let (events, is_over) = stop.run_until_cancelled(follower.next()).await?.ok()?;
        Some((stream::iter(events), (!is_over).then_some(follower)))
    });
    Ok(Sse::new(events.flatten()).keep_alive(KeepAlive::new().interval(KEEP_ALIVE_INTERVAL)))
}

impl Follower {
    /// The events of one glance, and whether they end with the verdict.
    async fn next(&mut self) -> Result<(Vec<Result<Event, axum::Error>>, bool), CoordinatorError> {
        let (service, mut events) = (&self.api.service, Vec::new());
        let followers = Arc::strong_count(self.permit.semaphore()) as u32;
        let wait = (GLANCE_TIME_A_FOLLOWER * followers).clamp(GLANCE_INTERVAL, GLANCE_INTERVAL_MAX);
        let glance = service.coordinator.follow(&self.case, std::mem::replace(&mut self.wait, wait)).await?;
        let event = |name| Event::default().event(name).id(glance.revision.to_string());
        if glance.revision < self.last {
            // The follower has seen more than we have: the case may be closed to us, and resumed since.
            tokio::time::sleep(GLANCE_INTERVAL).await;
            return Ok((events, false));
        }
        if glance.revision > self.last {
            events.push(event("progress").json_data(&glance.progress));
            self.last = glance.revision;
        }
        let summary = if glance.is_closed { Some(service.refresh_record(&self.case).await?) } else { None };
        let summary = summary.filter(|summary| summary.state != CaseState::Open);
        events.extend(summary.iter().map(|summary| event("verdict").json_data(summary)));
        Ok((events, summary.is_some()))
    }
}
