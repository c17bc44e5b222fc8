//! The backend of one machine: channels, sled and files.

mod blobs;
mod channels;
mod journal;
mod records;
mod state_dir;

pub use blobs::FileBlobs;
pub use channels::Channels;
pub use journal::SledJournal;
pub use state_dir::StateDir;
