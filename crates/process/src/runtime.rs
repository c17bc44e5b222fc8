//! The async runtime of this process, and the signals that ask it to stop.

use std::io;
use std::time::Duration;

use tokio::signal::unix::{Signal, SignalKind, signal};

/// The time that the runtime needs to notice a signal that has arrived.
const NOTICE_TIME: Duration = Duration::from_millis(2);

#[derive(Debug, thiserror::Error)]
#[error("cannot start: {0}")]
pub struct StartError(#[from] io::Error);

/// A runtime that does not wait for its blocking tasks when it is dropped. A script may have minutes to go, and its
/// sandbox dies with this process anyway.
pub struct Runtime(Option<tokio::runtime::Runtime>);

impl Runtime {
    pub fn new() -> Result<Self, StartError> {
        Ok(Self(Some(tokio::runtime::Runtime::new()?)))
    }

    pub fn block_on<T>(&self, work: impl Future<Output = T>) -> T {
        self.0.as_ref().expect("only `drop` takes the runtime").block_on(work)
    }
}

impl Drop for Runtime {
    fn drop(&mut self) {
        if let Some(runtime) = self.0.take() {
            runtime.shutdown_background();
        }
    }
}

/// Ctrl-C and SIGTERM. Once these are listened for, they no longer end the process by themselves.
pub struct Interruptions {
    interrupt: Signal,
    terminate: Signal,
}

impl Interruptions {
    /// Must be called inside a runtime.
    pub fn listen() -> Result<Self, StartError> {
        Ok(Self {
            interrupt: signal(SignalKind::interrupt())?,
            terminate: signal(SignalKind::terminate())?,
        })
    }

    pub async fn next(&mut self) {
        tokio::select! {
            _ = self.interrupt.recv() => {}
            _ = self.terminate.recv() => {}
        }
    }
}

/// Remembers interruptions for synchronous code that runs several cases, so that a signal between two is not lost.
pub struct InterruptionWatch {
    interruptions: Interruptions,
    runtime: Runtime,
}

impl InterruptionWatch {
    pub fn start() -> Result<Self, StartError> {
        let runtime = Runtime::new()?;
        let interruptions = runtime.block_on(async { Interruptions::listen() })?;
        Ok(Self { interruptions, runtime })
    }

    /// Whether a signal has come since the last call.
    pub fn was_interrupted(&mut self) -> bool {
        self.runtime.block_on(async {
            tokio::time::timeout(NOTICE_TIME, self.interruptions.next())
                .await
                .is_ok()
        })
    }
}
