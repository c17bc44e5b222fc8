//! Messages and progress, which go to stderr.

use std::io::{IsTerminal, Write};

use anstream::{AutoStream, ColorChoice};
use indicatif::{ProgressBar, ProgressStyle};
use prosecute_client::Console;
use prosecute_protocol::report::Progress;
use prosecute_report::{inert, progress_lines, progress_view};

pub(crate) struct Terminal;

pub(crate) static TERMINAL: Terminal = Terminal;

impl Console for Terminal {
    fn tell(&self, message: &str) {
        write_line(&inert(message));
    }

    fn progress_display(&self) -> Box<dyn FnMut(Progress)> {
        let mut display = ProgressDisplay::new();
        Box::new(move |progress| display.update(progress))
    }
}

/// A closed stderr is no reason to stop a case.
fn write_line(line: &str) {
    let _ = writeln!(anstream::stderr(), "{line}");
}

enum ProgressDisplay {
    /// On a terminal, the view of the case is drawn again and again.
    Live(ProgressBar),
    /// Anywhere else, a line is written for each difference from the progress that was last shown.
    Lines(Progress),
}

impl ProgressDisplay {
    fn new() -> Self {
        let bar = ProgressBar::new_spinner();
        match ProgressStyle::with_template("{msg}, {elapsed} {spinner}") {
            Ok(style) if std::io::stderr().is_terminal() && !bar.is_hidden() => Self::Live(bar.with_style(style)),
            _ => Self::Lines(Progress::default()),
        }
    }

    fn update(&mut self, progress: Progress) {
        match self {
            Self::Live(bar) => {
                let view = progress_view(&progress);
                let is_plain = AutoStream::choice(&std::io::stderr()) == ColorChoice::Never;
                bar.set_message(if is_plain {
                    anstream::adapter::strip_str(&view).to_string()
                } else {
                    view
                });
                bar.tick();
            }
            Self::Lines(shown) => {
                for line in progress_lines(shown, &progress) {
                    write_line(&line);
                }
                *shown = progress;
            }
        }
    }
}

impl Drop for ProgressDisplay {
    fn drop(&mut self) {
        if let Self::Live(bar) = self {
            bar.finish_and_clear();
        }
    }
}
