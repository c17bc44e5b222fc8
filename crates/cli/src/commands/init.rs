//! `init`: writes a first `prosecute.toml`.

use std::fs::File;
use std::io::Write;

use prosecute_client::Console;
use prosecute_repo::{StarterPolicy, starter_policy};
use prosecute_report::inert;

use crate::args::InitArgs;
use crate::error::CliError;
use crate::output;
use crate::terminal::TERMINAL;

pub(super) fn init(arguments: &InitArgs) -> Result<u8, CliError> {
    let StarterPolicy { path, text, warnings } = starter_policy(&arguments.repo)?;
    let written = File::create_new(&path).and_then(|mut file| file.write_all(text.as_bytes()));
    written.map_err(|cause| CliError::Init {
        path: path.clone(),
        cause,
    })?;
    output::print(&inert(&text))?;
    for warning in warnings {
        TERMINAL.tell(&inert(&warning));
    }
    TERMINAL.tell(&format!("Wrote {}. `prosecute doctor` tries it.", path.display()));
    Ok(0)
}
