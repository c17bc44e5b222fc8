//! How the person at the terminal is kept informed.

use prosecute_protocol::report::Progress;

/// Everything that is shown while a command works, as opposed to its result.
pub trait Console: Sync {
    /// Shows one message. The text may come from a user or a model, so it must be shown as plain text.
    fn tell(&self, message: &str);

    /// Starts a progress display for one case, and returns the function that updates it. Dropping the function ends the
    /// display.
    fn progress_display(&self) -> Box<dyn FnMut(Progress)>;

    fn warn(&self, message: &str) {
        self.tell(&format!("warning: {message}"));
    }
}
