//! Reads a request's body within a limit on its size and on the silence of its sender.

use std::time::Duration;

use axum::body::{Body, Bytes, HttpBody};
use axum::http::StatusCode;
use futures_util::StreamExt;
use prosecute_protocol::limits::MIB;
use serde::de::DeserializeOwned;

use super::ApiError;

pub(super) const SMALL_BYTES_MAX: usize = MIB;
const SILENCE_MAX: Duration = Duration::from_secs(30);

/// A body that announces more than `most` is refused unread.
pub(super) async fn read(
    body: Body,
    most: usize,
    mut take: impl FnMut(Bytes) -> Result<(), ApiError>,
) -> Result<usize, ApiError> {
    let too_large = || {
        let message = format!("the body is over this route's limit of {} MiB; send less", most / MIB);
        ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, "too-large", message)
    };
    let silent = |_| ApiError::new(StatusCode::REQUEST_TIMEOUT, "timeout", "the body stopped coming; send it again");
    if body.size_hint().lower() > most as u64 {
        return Err(too_large());
    }
    let (mut chunks, mut total) = (body.into_data_stream(), 0);
    while let Some(chunk) = tokio::time::timeout(SILENCE_MAX, chunks.next()).await.map_err(silent)? {
        let chunk = chunk.map_err(ApiError::malformed)?;
        total += chunk.len();
        if total > most {
            return Err(too_large());
        }
        take(chunk)?;
    }
    Ok(total)
}

/// No body stands for `{}`.
pub(super) async fn json<T: DeserializeOwned>(body: Body, most: usize) -> Result<T, ApiError> {
    let mut bytes = Vec::new();
    let gather = |chunk: Bytes| {
        bytes.extend_from_slice(&chunk);
        Ok(())
    };
    read(body, most, gather).await?;
    serde_json::from_slice(if bytes.is_empty() { b"{}" } else { &bytes })
        .map_err(|error| ApiError::malformed(format!("the body is not what GET /openapi.json describes: {error}")))
}
