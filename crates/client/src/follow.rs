//! Reads a case's events, from whichever coordinator is there, until its verdict.

use std::pin::pin;
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use prosecute_protocol::api::CaseSummary;
use prosecute_protocol::limits::MIB;
use prosecute_protocol::report::{Progress, Report};
use reqwest::Method;
use sse_stream::SseByteStream;

use crate::transport::{Call, Setback, Tries};
use crate::{ClientError, Remote};

/// Of one connection. Another then goes on from its last event.
const STREAM_BYTES_MAX: usize = 256 * MIB;

/// A service that denies a case for longer has lost it.
const UNKNOWN_TIME_MAX: Duration = Duration::from_secs(20);

impl Remote {
    pub async fn follow(&self, case: &CaseSummary, mut show: impl FnMut(Progress)) -> Result<Report, ClientError> {
        // One before, so that the state at that event is shown too.
        let (mut last, mut tries) = (case.event.saturating_sub(1), Tries::new());
        let mut unknown_since = None;
        loop {
            let watched = async {
                self.watch(case, &mut last, &mut tries, &mut show).await?;
                self.report(&case.case).await.map_err(Setback::Final)
            };
            let setback = match watched.await {
                Ok(report) => return Ok(report),
                // The case was accepted, so a coordinator that does not know it is behind. Or someone has resumed it.
                Err(Setback::Final(error))
                    if error.has_code("still-open")
                        || (error.has_code("not-found")
                            && unknown_since.get_or_insert_with(Instant::now).elapsed() < UNKNOWN_TIME_MAX) =>
                {
                    Setback::Passing(error.to_string(), None)
                }
                Err(setback) => {
                    unknown_since = None;
                    setback
                }
            };
            self.bear(setback, &mut tries).await?;
        }
    }

    /// Returns at the verdict.
    async fn watch(
        &self,
        case: &CaseSummary,
        last: &mut u64,
        tries: &mut Tries,
        show: &mut impl FnMut(Progress),
    ) -> Result<(), Setback> {
        let call = Call::new(Method::GET, &format!("cases/{}/events", case.case)).header("last-event-id", *last);
        let (response, mut bytes, mut chunks) = (self.attempt(&call).await?, 0, 0);
        let bounded = response.bytes_stream().take_while(|chunk| {
            (bytes, chunks) =
                (bytes + chunk.as_ref().map_or(0, |chunk| chunk.len()), chunks + usize::from(chunk.is_ok()));
            // A stream that lives on is a service that works, however long its case stands still.
            if chunks > 1 {
                *tries = Tries::new();
            }
            std::future::ready(bytes <= STREAM_BYTES_MAX)
        });
        let mut events = pin!(SseByteStream::new(bounded));
        while let Some(Ok(event)) = events.next().await {
            match (event.event.as_deref(), event.data) {
                (Some("progress"), Some(data)) => {
                    show(serde_json::from_str(&data).map_err(|cause| Setback::Final(self.strange(cause)))?);
                    *last = event.id.and_then(|id| id.parse().ok()).unwrap_or(*last);
                }
                (Some("verdict"), _) => return Ok(()),
                _ => {}
            }
        }
        Err(Setback::Passing("the stream of events ended before the verdict".to_owned(), None))
    }
}
