//! Messages and progress, which go to stderr.

use std::io::{IsTerminal, Write};
use std::time::Instant;

use anstream::{AutoStream, ColorChoice};
use indicatif::{HumanDuration, ProgressBar, ProgressStyle};
use prosecute_client::Console;
use prosecute_protocol::report::Progress;
use prosecute_report::{Waits, inert, progress_lines, progress_view};

pub(crate) struct Terminal;

pub(crate) static TERMINAL: Terminal = Terminal;

impl Console for Terminal {
    fn tell(&self, message: &str) {
        write_line(&inert(message));
    }

    fn progress_display(&self) -> Box<dyn FnMut(Progress)> {
        let mut display = ProgressDisplay::new();
        let mut shown = Progress::default();
        Box::new(move |progress| {
            display.show_case(&shown, &progress);
            shown = progress;
        })
    }
}

impl Terminal {
    /// As [`Console::progress_display`], for work that belongs to no case. The returned function takes the descriptions
    /// of the steps that are under way.
    pub(crate) fn waiting_display(&self) -> impl FnMut(Vec<String>) + use<> {
        let mut display = ProgressDisplay::new();
        move |waiting_for| display.show_waits(String::new(), &waiting_for)
    }
}

/// A closed stderr is no reason to stop a case.
fn write_line(line: &str) {
    let _ = writeln!(anstream::stderr(), "{line}");
}

/// Shows progress. On a terminal, one view is redrawn in place. Anywhere else, a line is written for each step.
struct ProgressDisplay {
    /// The view that is redrawn. This is None if stderr is not a terminal.
    live: Option<ProgressBar>,
    waits: Waits,
}

impl ProgressDisplay {
    fn new() -> Self {
        let bar = ProgressBar::new_spinner();
        let live = match ProgressStyle::with_template("{msg} {spinner}") {
            Ok(style) if std::io::stderr().is_terminal() && !bar.is_hidden() => Some(bar.with_style(style)),
            _ => None,
        };
        Self {
            live,
            waits: Waits::default(),
        }
    }

    fn show_case(&mut self, shown: &Progress, progress: &Progress) {
        let mut table = String::new();
        if let Some(bar) = &self.live {
            table = format!("{}, {:#}", progress_view(progress), HumanDuration(bar.elapsed()));
        } else {
            for line in progress_lines(shown, progress) {
                write_line(&line);
            }
        }
        self.show_waits(table, &progress.waiting_for);
    }

    /// Shows the steps that are being waited for. On a terminal, `table` is drawn above them.
    fn show_waits(&mut self, table: String, waiting_for: &[String]) {
        let now = Instant::now();
        self.waits.update(waiting_for, now);
        let Some(bar) = &self.live else {
            if let Some(line) = self.waits.line_if_due(now) {
                write_line(&line);
            }
            return;
        };
        let mut view = format!("{table}\n{}", self.waits.line(now).unwrap_or_default());
        if AutoStream::choice(&std::io::stderr()) == ColorChoice::Never {
            view = anstream::adapter::strip_str(&view).to_string();
        }
        bar.set_message(view.trim_matches('\n').to_owned());
        bar.tick();
    }
}

impl Drop for ProgressDisplay {
    fn drop(&mut self) {
        if let Some(bar) = &self.live {
            bar.finish_and_clear();
        }
    }
}
