//! What `--dry-run` prints.

use prosecute_protocol::report::{Plan, REPORT_SCHEMA};
use prosecute_repo::Change;
use prosecute_worker::{Price, estimate};

use crate::args::Format;
use crate::error::CliError;
use crate::output;

pub(super) fn print_plan(change: &Change, price: Option<Price>, format: Format) -> Result<u8, CliError> {
    let chunks = change.chunk_sizes_and_readers();
    let plan = Plan {
        schema: REPORT_SCHEMA,
        compared: change.compared().clone(),
        files: change.files().to_vec(),
        chunks: chunks.len(),
        estimate: estimate(&chunks, price),
        lenses: change.lenses(),
        notes: change.notes().to_vec(),
    };
    match format {
        Format::Json => output::print(&prosecute_report::json(&plan))?,
        _ => output::print(&prosecute_report::plan(&plan, output::width()))?,
    }
    Ok(0)
}
