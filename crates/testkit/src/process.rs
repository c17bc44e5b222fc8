//! Helps tests to start and signal server processes, and never to leave one running.

use std::fs::{self, File};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::NamedTempFile;

const LOG_LINES_SHOWN: usize = 12;

/// A child process whose output goes to a log. It is killed when this value is dropped.
pub struct Process {
    command: Command,
    child: Child,
    log: NamedTempFile,
}

/// The path of a tool that `scripts/setup test` has downloaded.
pub fn tool(path: &str) -> PathBuf {
    let tool = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../../target/tools")
        .join(path);
    assert!(tool.exists(), "there is no {path}; run `scripts/setup test`");
    tool
}

/// Finds an unused port. The port is below the range that the kernel hands out, so it is still free when a server
/// restarts on it.
pub fn free_port() -> u16 {
    static TAKEN: AtomicU32 = AtomicU32::new(0);
    let next = || (10_000 + (std::process::id() * 211 + TAKEN.fetch_add(1, Ordering::Relaxed)) % 20_000) as u16;
    std::iter::repeat_with(next)
        .take(20_000)
        .find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok())
        .expect("a free port")
}

/// Waits until the condition is true, and panics after two minutes.
#[track_caller]
pub fn wait_until(mut condition: impl FnMut() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(started.elapsed() < Duration::from_secs(120), "it never happened");
        std::thread::sleep(Duration::from_millis(10));
    }
}

impl Process {
    pub fn start(mut command: Command) -> Self {
        let log = NamedTempFile::new().expect("a temporary file");
        let to_log = || File::options().append(true).open(log.path()).expect("a temporary file");
        let child = command
            .stdin(Stdio::null())
            .stdout(to_log())
            .stderr(to_log())
            .spawn()
            .expect("it starts");
        Self { command, child, log }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).expect("it is our child");
    }

    pub fn kill(&mut self) {
        self.child
            .kill()
            .and_then(|()| self.child.wait())
            .expect("it is our child");
    }

    /// Starts the process again, after killing it if it is still running.
    pub fn restart(&mut self) {
        self.kill();
        self.child = self.command.spawn().expect("it starts");
    }

    #[track_caller]
    pub fn exit_code(&mut self) -> Option<i32> {
        wait_until(|| self.child.try_wait().expect("it is our child").is_some());
        self.child.wait().expect("it is our child").code()
    }

    /// Everything that the process has written to stdout and stderr, across restarts.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.log.path()).expect("a temporary file")).into_owned()
    }

    #[track_caller]
    pub fn wait_for(&self, words: &str) {
        wait_until(|| self.log().contains(words));
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            let arguments: Vec<_> = self.command.get_args().take(1).collect();
            eprintln!(
                "--- {arguments:?}\n{}",
                lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..].join("\n")
            );
        }
    }
}
