//! The forms of a result, and where each goes.

use std::path::PathBuf;

use clap::{Args, ValueEnum};

#[derive(Debug, Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum Format {
    Text,
    Json,
    /// Only for `spend`
    Csv,
    /// This and those below are only for the report of a case
    Markdown,
    /// One page, with nothing to fetch
    Html,
    Sarif,
    /// For reviewdog
    Rdjson,
    /// GitLab's Code Quality report
    Gitlab,
    /// Workflow commands for GitHub Actions
    Annotations,
}

#[derive(Debug, Clone, Default, Args)]
#[command(next_help_heading = "Output")]
pub(crate) struct ReportArgs {
    /// Also write the report to a file, such as sarif=out.sarif; may be repeated
    #[arg(long, value_name = "FORMAT=FILE", value_parser = report_file)]
    pub(crate) report: Vec<(Format, PathBuf)>,
    /// Keep the verdict, whatever it is, and exit 0
    #[arg(long)]
    pub(crate) report_only: bool,
    /// In a job of GitHub Actions, post the report to the pull request, and obey the commands in its comments
    #[arg(long)]
    pub(crate) post: bool,
    /// Write the case's evidence manifest here
    #[arg(long, value_name = "FILE")]
    pub(crate) manifest: Option<PathBuf>,
}

fn report_file(text: &str) -> Result<(Format, PathBuf), &'static str> {
    let (name, path) = text.split_once('=').filter(|(_, path)| !path.is_empty()).unwrap_or_default();
    let format = Format::from_str(name, true).ok().filter(|format| *format != Format::Csv);
    Ok((
        format.ok_or("write text, json, markdown, html, sarif, rdjson, gitlab or annotations, then = and a file")?,
        path.into(),
    ))
}
