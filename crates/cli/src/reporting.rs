//! Where a report goes: to stdout in one format, to files in others, and to a pull request.

use std::path::PathBuf;

use prosecute_protocol::report::Report;
use serde::Serialize;

use crate::args::{Format, ReportArgs};
use crate::error::CliError;
use crate::output;
use crate::pull_request::Forge;

pub(crate) fn render(report: &Report, format: Format) -> String {
    match format {
        Format::Text | Format::Csv => prosecute_report::report(report, output::width()),
        Format::Json => prosecute_report::json(report),
        Format::Markdown => prosecute_report::markdown(report),
        Format::Html => prosecute_report::html(report),
        Format::Sarif => prosecute_report::sarif(report),
        Format::Rdjson => prosecute_report::rdjson(report),
        Format::Gitlab => prosecute_report::gitlab(report),
        Format::Annotations => prosecute_report::annotations(report),
    }
}

impl ReportArgs {
    pub(crate) fn files(&self) -> impl Iterator<Item = PathBuf> {
        self.report.iter().map(|(_, path)| path).chain(&self.manifest).cloned()
    }

    /// Before anything is paid for. It also empties the files of an earlier case, which must not stand for this one.
    pub(crate) fn prepare(&self) -> Result<(), CliError> {
        self.files().try_for_each(|path| output::write_file(&path, ""))
    }

    pub(crate) fn write_files(&self, report: &Report) -> Result<(), CliError> {
        let plain = |format| anstream::adapter::strip_str(&render(report, format)).to_string();
        self.report.iter().try_for_each(|(format, path)| output::write_file(path, &plain(*format)))
    }

    /// A forge that cannot be set up was reported before the case began.
    pub(crate) fn post(&self, report: &Report) {
        if self.post
            && let Ok(Some(forge)) = Forge::of_job()
        {
            forge.post(report);
        }
    }

    pub(crate) fn deliver(&self, report: &Report, format: Format) -> Result<(), CliError> {
        self.post(report);
        self.write_files(report)?;
        output::print(&render(report, format))
    }

    pub(crate) fn write_manifest<T: Serialize>(
        &self,
        envelope: impl FnOnce() -> Result<T, CliError>,
    ) -> Result<(), CliError> {
        let Some(path) = &self.manifest else { return Ok(()) };
        output::write_file(path, &prosecute_report::json(&envelope()?))
    }
}
