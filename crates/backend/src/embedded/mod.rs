//! The backend of one process: channels, sled, files and governor.

mod blobs;
mod channels;
mod journal;
mod quota;
mod state_dir;

pub use blobs::FileBlobs;
pub use channels::Channels;
pub use journal::SledJournal;
pub use quota::LocalQuota;
pub use state_dir::StateDir;
