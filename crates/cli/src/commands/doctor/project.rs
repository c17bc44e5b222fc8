//! `doctor` for one project: its toolchain, its tests, and the proof that the sandbox runs its code.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use prosecute_protocol::finding::Ending;
use prosecute_protocol::ids::BlobId;
use prosecute_protocol::rails::Suite;
use prosecute_protocol::text::count;
use prosecute_repo::Project;
use prosecute_verifier::{Breakage, TestRun, Verifier};

use super::checklist::{Checklist, Status};
use crate::terminal::TERMINAL;

const PROGRESS_INTERVAL: Duration = Duration::from_millis(100);

pub(super) fn check(checklist: &mut Checklist, verifier: &Verifier, stored_change: &BlobId, project: &Project) {
    let name = |check: &str| format!("{check} of ./{}", project.path);
    let ready = waiting_for(&name("the toolchain"), verifier, || {
        let examination = verifier.examine(stored_change, project)?;
        examination.toolchain_version().map(|version| (examination, version))
    });
    let ready = ready.map_err(|error| error.in_full());
    let Some((examination, _)) = checklist.add_result(&name("toolchain"), ready, |(_, version)| version.clone()) else {
        checklist.add(&name("rails"), Status::Skipped, "its toolchain is not ready");
        return;
    };

    let mut can_notice = true;
    let (status, detail) = match &project.suite {
        None => (Status::Skipped, "no command is configured or detected".to_owned()),
        Some(suite) => {
            let run = waiting_for(&name("the tests"), verifier, || examination.run_tests(suite));
            can_notice = run.as_ref().is_ok_and(TestRun::has_passed_anything);
            match run {
                Ok(run) => describe_tests(suite, &run),
                Err(error) => (Status::Failed, error.in_full()),
            }
        }
    };
    checklist.add(&name("rails"), status, detail);
    if !can_notice {
        checklist.add(
            &name("proof"),
            Status::Skipped,
            "no test passes, so none could notice a broken file",
        );
        return;
    }

    match waiting_for(&name("a broken copy"), verifier, || examination.break_sources()) {
        Ok(breakages) if breakages.is_empty() => {
            checklist.add(&name("proof"), Status::Skipped, "there is no source file to break");
        }
        Ok(breakages) => {
            for breakage in breakages {
                let (status, detail) = describe_breakage(&breakage);
                checklist.add(&name("proof"), status, detail);
            }
        }
        Err(error) => checklist.add(&name("proof"), Status::Failed, error.in_full()),
    }
}

fn describe_tests(suite: &Suite, run: &TestRun) -> (Status, String) {
    let command = &suite.command;
    match (run.ending, run.passed) {
        (Ending::Exit(0), Some(0)) => (Status::Failed, format!("`{command}` runs no test")),
        (Ending::Exit(0), Some(passed)) => (
            Status::Ok,
            format!("`{command}` passes {}", count(passed as usize, "test")),
        ),
        (Ending::Exit(0), None) => (Status::Ok, format!("`{command}` passes")),
        (ending, _) => {
            let hint = run
                .hint
                .as_ref()
                .map(|hint| format!("\nPerhaps {hint}."))
                .unwrap_or_default();
            (
                Status::Failed,
                format!("`{command}` fails ({ending}):\n{}{hint}", run.output),
            )
        }
    }
}

fn describe_breakage(breakage: &Breakage) -> (Status, String) {
    match breakage {
        Breakage::Noticed { path } => (
            Status::Ok,
            format!("{path} was broken on purpose, and the sandbox noticed"),
        ),
        Breakage::Unnoticed { paths } => {
            let detail = format!(
                "nothing changed when {} was broken on purpose, so the sandbox may not be running this code. \
                 In prosecute.toml, set `rails` to a command that tests this code, and `build` if it is compiled",
                paths.join(" or ")
            );
            (Status::Failed, detail)
        }
    }
}

/// Does the work, while another thread shows what is being waited for.
fn waiting_for<T>(what: &str, verifier: &Verifier, work: impl FnOnce() -> T) -> T {
    let (still_working, ended) = mpsc::channel::<()>();
    std::thread::scope(|scope| {
        scope.spawn(move || {
            let mut show = TERMINAL.waiting_display();
            while ended.recv_timeout(PROGRESS_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                let activities = verifier.activities();
                show(if activities.is_empty() {
                    vec![what.to_owned()]
                } else {
                    activities
                });
            }
        });
        let outcome = work();
        drop(still_working);
        outcome
    })
}
