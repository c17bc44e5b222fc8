//! Whether a request can be reviewed at all.

use prosecute_protocol::case::{ReviewRequest, Stage};
use prosecute_protocol::ids::Lens;

/// Why a case for this request could pass without the review that it asks for.
#[derive(Debug, Clone, Copy, PartialEq, thiserror::Error)]
pub enum WouldPassUnread {
    #[error("it has files to review and no chunks, so it would pass unread")]
    NoChunks,
    #[error("every lens is excused from one of its chunks, so that would pass unread")]
    ChunkWithoutLens,
    #[error("its stage or lenses run code, so it must be `executable`")]
    NotExecutable,
}

/// Checks that each file of the request will be read, and that code may be run if the review depends on that.
pub fn check_coverage(request: &ReviewRequest, executable: bool) -> Result<(), WouldPassUnread> {
    let has_files_to_read = request.files.iter().any(|file| file.left_out.is_none());
    if request.chunks.is_empty() && has_files_to_read {
        return Err(WouldPassUnread::NoChunks);
    }
    if request
        .chunks
        .iter()
        .any(|chunk| request.readers(chunk).next().is_none())
    {
        return Err(WouldPassUnread::ChunkWithoutLens);
    }
    let drives_product = !request.chunks.is_empty() && request.lenses_at_work().any(Lens::drives_product);
    if (request.stage == Stage::Tests || drives_product) && !executable {
        return Err(WouldPassUnread::NotExecutable);
    }
    Ok(())
}
