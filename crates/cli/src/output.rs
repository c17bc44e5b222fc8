//! Results, which go to stdout or to files.

use std::fs;
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use crate::error::CliError;

const WIDTH_MAX: usize = 110;
const WIDTH_MIN: usize = 60;

/// Returns the number of columns to which text is wrapped.
pub(crate) fn width() -> usize {
    let terminal = terminal_size::terminal_size_of(std::io::stdout()).map(|(width, _)| usize::from(width.0));
    terminal.map_or(WIDTH_MAX, |width| width.clamp(WIDTH_MIN, WIDTH_MAX))
}

pub(crate) fn print(text: &str) -> Result<(), CliError> {
    let mut stdout = anstream::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        // A reader that has seen enough, such as `head`, does not change the verdict.
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(CliError::Output(error)),
        _ => Ok(()),
    }
}

pub(crate) fn write_file(path: &Path, text: &str) -> Result<(), CliError> {
    fs::write(path, text).map_err(|cause| CliError::File {
        path: path.to_owned(),
        cause,
    })
}

/// Returns the files to which the shell has redirected stdout and stderr. With `prosecute run > report.json`, that file
/// is in the working tree before the change is read.
pub(crate) fn redirections() -> impl Iterator<Item = PathBuf> {
    ["/proc/self/fd/1", "/proc/self/fd/2"]
        .into_iter()
        .filter_map(|link| fs::read_link(link).ok())
}
