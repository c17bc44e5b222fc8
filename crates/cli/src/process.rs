//! The process's runtime and its signals.

use tokio::runtime::Runtime;
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::error::CliError;

/// Some until it is dropped.
pub(crate) struct Runner(Option<Runtime>);

impl Runner {
    pub(crate) fn new() -> Result<Self, CliError> {
        Ok(Self(Some(Runtime::new().map_err(CliError::Runtime)?)))
    }

    pub(crate) fn wait<T>(&self, work: impl Future<Output = T>) -> T {
        self.0.as_ref().expect("only drop takes it").block_on(work)
    }
}

impl Drop for Runner {
    /// A script may have minutes to go. Its sandbox dies with this process.
    fn drop(&mut self) {
        if let Some(runtime) = self.0.take() {
            runtime.shutdown_background();
        }
    }
}

/// Ctrl-C and SIGTERM.
pub(crate) struct Interruptions([Signal; 2]);

impl Interruptions {
    pub(crate) fn listen() -> Result<Self, CliError> {
        let listen = |kind| signal(kind).map_err(CliError::Runtime);
        Ok(Self([listen(SignalKind::interrupt())?, listen(SignalKind::terminate())?]))
    }

    /// The runtime needs a moment to hear of one.
    pub(crate) async fn have_come(&mut self) -> bool {
        tokio::time::timeout(std::time::Duration::from_millis(2), self.next()).await.is_ok()
    }

    pub(crate) async fn next(&mut self) {
        let [interrupt, terminate] = &mut self.0;
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    }
}
