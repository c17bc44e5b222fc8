//! The commands on cases that exist already.

use std::path::PathBuf;

use clap::Args;
use prosecute_protocol::api::Grouping;
use prosecute_protocol::case::{DECISION_BYTES_MAX, DecisionRequest};
use prosecute_protocol::ids::CaseId;
use prosecute_protocol::time::Date;

use super::reports::{ReportArgs, SigningArgs};
use super::sandbox::SandboxArgs;
use super::values::one_of;

#[derive(Debug, Args)]
pub(crate) struct ShowArgs {
    /// A case or finding id, or the start of one [default: this repository's last case]
    pub(crate) id: Option<String>,
    /// The service that has the case, whose whole id is then needed
    #[arg(long, value_name = "URL", requires = "id")]
    pub(crate) server: Option<String>,
    /// The repository whose last case is meant
    #[arg(long, value_name = "DIR", default_value = ".")]
    pub(crate) repo: PathBuf,
    /// Print the proven fixes instead, as a patch for `git apply`
    #[arg(long, conflicts_with = "export")]
    pub(crate) fix: bool,
    /// Write each reproduction and its fix to this directory instead
    #[arg(long, value_name = "DIR")]
    pub(crate) export: Option<PathBuf>,
    #[command(flatten)]
    pub(crate) reports: ReportArgs,
}

#[derive(Debug, Args)]
pub(crate) struct ReplayArgs {
    /// A finding id, or the start of one
    pub(crate) finding: String,
    /// Run the script on the working tree as it is now, to see whether the defect is fixed
    #[arg(long)]
    pub(crate) working_tree: bool,
    /// The repository
    #[arg(long, value_name = "DIR", default_value = ".")]
    pub(crate) repo: PathBuf,
    #[command(flatten)]
    pub(crate) sandbox: SandboxArgs,
}

#[derive(Debug, Args)]
pub(crate) struct DismissArgs {
    /// The finding's id, or the start of it
    #[arg(value_parser = short_text)]
    pub(crate) finding: String,
    /// The case that has the finding [default: the last of the branch that is checked out]
    #[arg(long, value_name = "CASE")]
    pub(crate) case: Option<String>,
    #[command(flatten)]
    pub(crate) decision: DecisionArgs,
}

#[derive(Debug, Args)]
pub(crate) struct OverrideArgs {
    /// A case id, or the start of one [default: the last of the branch that is checked out]
    pub(crate) case: Option<String>,
    #[command(flatten)]
    pub(crate) decision: DecisionArgs,
}

#[derive(Debug, Args)]
pub(crate) struct DecisionArgs {
    /// The reason, for the record
    #[arg(long, value_name = "TEXT", value_parser = short_text)]
    pub(crate) why: String,
    /// Who decides [default: git's user]
    #[arg(long, value_name = "NAME", value_parser = short_text)]
    pub(crate) by: Option<String>,
    /// The service that has the case, whose whole id is then needed
    #[arg(long, value_name = "URL", requires = "case")]
    pub(crate) server: Option<String>,
    /// The repository
    #[arg(long, value_name = "DIR", default_value = ".")]
    pub(crate) repo: PathBuf,
    #[command(flatten)]
    pub(crate) signing: SigningArgs,
}

#[derive(Debug, Args)]
pub(crate) struct CancelArgs {
    /// The whole id of a case
    pub(crate) case: CaseId,
    /// The service
    #[arg(long, value_name = "URL", env = "PROSECUTE_SERVER")]
    pub(crate) server: String,
}

#[derive(Debug, Args)]
pub(crate) struct SpendArgs {
    /// The service [default: the cases that were run on this machine]
    #[arg(long, value_name = "URL", env = "PROSECUTE_SERVER")]
    pub(crate) server: Option<String>,
    /// What to group the spending by
    #[arg(long, default_value = "repository", value_parser = one_of(Grouping::WORDS, Grouping::from_word))]
    pub(crate) by: Grouping,
    /// The first UTC day or month, such as 2031-04-01 or 2031-04
    #[arg(long, value_name = "DATE")]
    pub(crate) since: Option<Date>,
    /// The last UTC day or month
    #[arg(long, value_name = "DATE")]
    pub(crate) until: Option<Date>,
}

#[derive(Debug, Args)]
pub(crate) struct DecisionsArgs {
    /// The service [default: the cases that were run on this machine]
    #[arg(long, value_name = "URL", env = "PROSECUTE_SERVER")]
    pub(crate) server: Option<String>,
}

fn short_text(text: &str) -> Result<String, String> {
    let text = text.trim();
    if !DecisionRequest::is_fit(text) {
        return Err(format!("write 1 to {DECISION_BYTES_MAX} bytes of text"));
    }
    Ok(text.to_owned())
}
