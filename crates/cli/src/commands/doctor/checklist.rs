//! The results of `doctor`, and how they are printed.

use prosecute_protocol::report::{REPORT_SCHEMA, Verdict};
use prosecute_report::inert;
use serde::Serialize;

use crate::args::Format;
use crate::error::CliError;
use crate::output;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Status {
    Ok,
    Failed,
    Skipped,
}

#[derive(Serialize)]
struct Check {
    name: String,
    status: Status,
    detail: String,
}

#[derive(Serialize)]
pub(super) struct Checklist {
    schema: u32,
    checks: Vec<Check>,
    #[serde(skip)]
    format: Format,
}

impl Checklist {
    pub(super) fn new(format: Format) -> Self {
        Self {
            schema: REPORT_SCHEMA,
            checks: Vec::new(),
            format,
        }
    }

    /// As text, each check is shown at once, since the tests may take minutes.
    pub(super) fn add(&mut self, name: &str, status: Status, detail: impl ToString) {
        let detail = detail.to_string();
        if self.format == Format::Text {
            let word = match status {
                Status::Ok => "ok",
                Status::Failed => "failed",
                Status::Skipped => "skipped",
            };
            // If stdout fails, the error is reported when the last line is printed.
            let _ = output::print(&inert(&format!(
                "{word:<8}{name}: {}\n",
                detail.replace('\n', "\n        ")
            )));
        }
        self.checks.push(Check {
            name: name.to_owned(),
            status,
            detail,
        });
    }

    /// Adds the result as a check, and returns its value if it has one.
    pub(super) fn add_result<T, E: ToString>(
        &mut self,
        name: &str,
        result: Result<T, E>,
        describe: impl FnOnce(&T) -> String,
    ) -> Option<T> {
        match &result {
            Ok(value) => self.add(name, Status::Ok, describe(value)),
            Err(error) => self.add(name, Status::Failed, error.to_string()),
        }
        result.ok()
    }

    /// Prints the rest of the result, and returns the exit code.
    pub(super) fn finish(self) -> Result<u8, CliError> {
        let count = |status| self.checks.iter().filter(|check| check.status == status).count();
        let failed = count(Status::Failed);
        output::print(&match self.format {
            Format::Json => prosecute_report::json(&self),
            _ => format!(
                "\n{} ok, {failed} failed, {} skipped\n",
                count(Status::Ok),
                count(Status::Skipped)
            ),
        })?;
        Ok(if failed == 0 { 0 } else { Verdict::Blocked.exit_code() })
    }
}
