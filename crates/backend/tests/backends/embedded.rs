//! Tests for the pitfalls of sled.

use std::process::Command;

use prosecute_backend::embedded::{SledJournal, StateDir};
use prosecute_backend::{BackendError, Journal};

use crate::fixture::{case, entry};

/// The test starts a copy of itself to do the writing. This variable gives that copy its state directory.
const WRITER: &str = "PROSECUTE_TEST_STATE_DIR";
const ENTRIES: u64 = 100;

#[tokio::test(flavor = "multi_thread")]
async fn every_entry_outlives_a_process_that_never_closed_its_database() {
    if let Some(path) = std::env::var_os(WRITER) {
        let journal = SledJournal::new(StateDir::at(path.into()));
        for at in 0..ENTRIES {
            journal.append(&case("a"), at, &entry(at)).await.unwrap();
        }
        std::process::exit(0);
    }
    let directory = tempfile::tempdir().unwrap();
    let mut writer = Command::new(std::env::current_exe().unwrap());
    assert!(
        writer
            .arg("every_entry_outlives")
            .env(WRITER, directory.path())
            .output()
            .unwrap()
            .status
            .success()
    );
    let entries = SledJournal::new(StateDir::at(directory.path().into()))
        .read(&case("a"), 0)
        .await
        .unwrap();
    assert_eq!(entries, (0..ENTRIES).map(|at| (at + 1, entry(at))).collect::<Vec<_>>());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_case_has_one_process_and_other_cases_have_their_own() {
    let directory = tempfile::tempdir().unwrap();
    let [one, other] = [(); 2].map(|()| SledJournal::new(StateDir::at(directory.path().into())));
    one.append(&case("a"), 0, &entry(1)).await.unwrap();
    other.append(&case("b"), 0, &entry(1)).await.unwrap();
    assert!(matches!(other.read(&case("a"), 0).await, Err(BackendError::Busy(_))));
}
