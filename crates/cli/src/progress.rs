//! Shows an open case on stderr: redrawn on a terminal, and as plain lines anywhere else.

use std::io::IsTerminal;

use anstream::{AutoStream, ColorChoice};
use indicatif::{ProgressBar, ProgressStyle};
use prosecute_protocol::report::Progress;
use prosecute_report::{progress_lines, progress_view};

use crate::output;

pub(crate) enum Display {
    Live(ProgressBar),
    Lines(Progress),
}

impl Display {
    pub(crate) fn new() -> Self {
        let bar = ProgressBar::new_spinner();
        match ProgressStyle::with_template("{msg}, {elapsed} {spinner}") {
            Ok(style) if std::io::stderr().is_terminal() && !bar.is_hidden() => Self::Live(bar.with_style(style)),
            _ => Self::Lines(Progress::default()),
        }
    }

    pub(crate) fn update(&mut self, progress: Progress) {
        match self {
            Self::Live(bar) => {
                let view = progress_view(&progress);
                let is_plain = AutoStream::choice(&std::io::stderr()) == ColorChoice::Never;
                bar.set_message(if is_plain { anstream::adapter::strip_str(&view).to_string() } else { view });
                bar.tick();
            }
            Self::Lines(before) => {
                progress_lines(before, &progress).iter().for_each(output::tell);
                *before = progress;
            }
        }
    }
}

impl Drop for Display {
    fn drop(&mut self) {
        if let Self::Live(bar) = self {
            bar.finish_and_clear();
        }
    }
}
