//! `/v1/blobs`.

use std::io::Write;
use std::os::unix::fs::FileExt;

use axum::Json;
use axum::body::{Body, Bytes};
use axum::extract::rejection::PathRejection;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use prosecute_backend::{BackendError, PART_BYTES};
use prosecute_protocol::api::{BlobList, Problem};
use prosecute_protocol::ids::BlobId;
use prosecute_protocol::limits::{BLOB_BYTES_MAX, BLOBS_ASKED_MAX};
use sha2::{Digest, Sha256};
use tokio::task::block_in_place;

use super::caller::Caller;
use super::{ApiError, ApiState, body};

#[derive(utoipa::ToSchema)]
#[schema(value_type = String, format = Binary)]
#[expect(dead_code, reason = "it only describes a body")]
struct Content(Vec<u8>);

/// Which of up to 1,000 blobs the team has yet to upload.
#[utoipa::path(post, path = "/v1/blobs/missing", request_body = BlobList, responses(
    (status = 200, description = "Those that are missing", body = BlobList),
    (status = "default", description = "A refusal", body = Problem),
))]
pub(super) async fn missing(State(api): ApiState, caller: Caller, body: Body) -> Result<Json<BlobList>, ApiError> {
    let _permit = caller.upload_permit()?;
    let BlobList { blobs } = body::json(body, body::SMALL_BYTES_MAX).await?;
    if blobs.len() > BLOBS_ASKED_MAX {
        let message = format!("ask about at most {BLOBS_ASKED_MAX} blobs at a time");
        return Err(ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, "too-large", message));
    }
    Ok(Json(BlobList { blobs: api.service.context.blobs.missing(&caller.team, blobs).await? }))
}

/// Stores up to 256 MiB under their SHA-256.
#[utoipa::path(put, path = "/v1/blobs/{blob}", params(("blob" = BlobId, Path)),
    request_body(content = Content, content_type = "application/octet-stream"),
    responses((status = 204, description = "It is stored"), (status = "default", description = "A refusal", body = Problem)),
)]
pub(super) async fn upload(
    State(api): ApiState,
    caller: Caller,
    blob: Result<Path<BlobId>, PathRejection>,
    body: Body,
) -> Result<StatusCode, ApiError> {
    let (_permit, Path(blob), context) = (caller.upload_permit()?, blob?, &api.service.context);
    let directory = &context.settings.state_dir;
    let failure = |cause: std::io::Error| BackendError::Storage {
        place: directory.display().to_string(),
        cause: cause.to_string(),
    };
    // Nothing is stored under a name until it is known to have that hash.
    let spool = std::fs::create_dir_all(directory).and_then(|()| tempfile::tempfile_in(directory));
    let (mut spool, mut hasher) = (spool.map_err(failure)?, Sha256::new());
    let keep = |chunk: Bytes| {
        hasher.update(&chunk);
        Ok(block_in_place(|| spool.write_all(&chunk)).map_err(failure)?)
    };
    let bytes = body::read(body, BLOB_BYTES_MAX, keep).await?;
    let hash = hex::encode(hasher.finalize());
    if hash != blob.as_str() {
        let message = format!("the body's SHA-256 is {hash}; upload it under that name");
        return Err(ApiError::new(StatusCode::UNPROCESSABLE_ENTITY, "wrong-hash", message));
    }
    let part = |index: usize| {
        let mut part = vec![0; (bytes - index * PART_BYTES).min(PART_BYTES)];
        block_in_place(|| spool.read_exact_at(&mut part, (index * PART_BYTES) as u64)).map_err(failure)?;
        Ok(part.into())
    };
    context.blobs.store(&caller.team, &blob, bytes, part).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// One of the team's own blobs.
#[utoipa::path(get, path = "/v1/blobs/{blob}", params(("blob" = BlobId, Path)), responses(
    (status = 200, description = "Its bytes", body = Content, content_type = "application/octet-stream"),
    (status = "default", description = "A refusal", body = Problem),
))]
pub(super) async fn download(
    State(api): ApiState,
    caller: Caller,
    blob: Result<Path<BlobId>, PathRejection>,
) -> Result<impl IntoResponse, ApiError> {
    let parts =
        api.service.context.blobs.read(&caller.team, &blob?.0).await?.ok_or_else(|| ApiError::not_found("blob"))?;
    Ok(([(CONTENT_TYPE, "application/octet-stream")], Body::from_stream(parts)))
}
