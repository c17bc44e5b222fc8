//! Implements `--record` and the `replay` provider. A recording is a directory with one file of model replies for each
//! job.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use prosecute_protocol::ids::JobId;
use prosecute_protocol::job::{Failure, FailureKind};
use prosecute_protocol::limits::MIB;
use prosecute_protocol::versioned;
use prosecute_repo::text_file;
use serde::{Deserialize, Serialize};

use crate::model::ModelError;
use crate::storage_failure;
use crate::transcript::{Reply, Turn};

const FILE_BYTES_MAX: usize = 16 * MIB;

#[derive(Serialize, Deserialize)]
struct RecordedJob {
    model: String,
    /// The fingerprint of the diff. Replaying replies about another change would report a review that did not happen.
    change: String,
    replies: Vec<Reply>,
}

fn file_of(directory: &Path, job: &JobId) -> PathBuf {
    directory.join(format!("{job}.json"))
}

/// Writes a recording.
pub(crate) struct Recorder {
    directory: PathBuf,
}

impl Recorder {
    pub(crate) fn create(directory: PathBuf) -> Result<Self, ModelError> {
        match fs::create_dir_all(&directory) {
            Ok(()) => Ok(Self { directory }),
            Err(cause) => Err(ModelError::Recording {
                directory,
                cause: cause.to_string(),
            }),
        }
    }

    pub(crate) fn write(&self, job: &JobId, model: String, change: String, replies: Vec<Reply>) -> Result<(), Failure> {
        let write = || {
            let mut file = tempfile::NamedTempFile::new_in(&self.directory)?;
            file.write_all(&versioned::encode_pretty(&RecordedJob { model, change, replies }))?;
            file.persist(file_of(&self.directory, job))
                .map(drop)
                .map_err(|error| error.error)
        };
        write().map_err(|cause| {
            storage_failure(format!(
                "cannot record to {}: {cause}; check its free space",
                self.directory.display()
            ))
        })
    }
}

/// Reads the recording in a directory.
pub(crate) struct Recording(PathBuf);

impl Recording {
    pub(crate) fn open(directory: PathBuf) -> Result<Self, ModelError> {
        match fs::read_dir(&directory) {
            Ok(_) => Ok(Self(directory)),
            Err(cause) => Err(ModelError::Recording {
                directory,
                cause: cause.to_string(),
            }),
        }
    }

    /// Returns the job's turn of this number, if the recording is of the change with this fingerprint.
    pub(crate) fn turn(&self, job: &JobId, change: &str, number: usize) -> Result<Turn, Failure> {
        let unusable = |why: String| {
            let message = format!(
                "the recording at {} {why}; make it again with --record",
                self.0.display()
            );
            Failure::new(FailureKind::NotRecorded, message)
        };
        let text = text_file::read(&file_of(&self.0, job), FILE_BYTES_MAX);
        let text = text.map_err(|_| unusable(format!("has no replies for {job}")))?;
        let recorded: RecordedJob =
            versioned::decode(text.as_bytes()).map_err(|cause| unusable(format!("has {job}.json, but {cause}")))?;
        if recorded.change != change {
            return Err(unusable("is of another change".to_owned()));
        }
        let can_ask_again = number + 1 < recorded.replies.len();
        let reply = recorded.replies.into_iter().nth(number);
        let reply = reply.ok_or_else(|| unusable(format!("has too few replies for {job}")))?;
        Ok(Turn { reply, can_ask_again })
    }
}
