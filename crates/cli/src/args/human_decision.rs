//! The arguments of a person's word on a case.

use std::path::PathBuf;

use clap::Args;
use prosecute_protocol::case::{DECISION_BYTES_MAX, DecisionRequest};

use super::SigningArgs;

#[derive(Debug, Args)]
pub(crate) struct DismissArgs {
    /// Its id, or the start of that
    #[arg(value_parser = words)]
    pub(crate) finding: String,
    /// The case that has it [default: the last of the branch that is checked out]
    #[arg(long, value_name = "CASE")]
    pub(crate) case: Option<String>,
    #[command(flatten)]
    pub(crate) word: SanctionArgs,
}

#[derive(Debug, Args)]
pub(crate) struct OverrideArgs {
    /// A case id, or the start of one [default: the last of the branch that is checked out]
    pub(crate) case: Option<String>,
    #[command(flatten)]
    pub(crate) word: SanctionArgs,
}

#[derive(Debug, Args)]
pub(crate) struct SanctionArgs {
    /// The reason, for the record
    #[arg(long, value_name = "TEXT", value_parser = words)]
    pub(crate) why: String,
    /// Who decides [default: git's user]
    #[arg(long, value_name = "NAME", value_parser = words)]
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

fn words(text: &str) -> Result<String, String> {
    let words = Some(text.trim().to_owned()).filter(|words| DecisionRequest::is_fit(words));
    words.ok_or(format!("write 1 to {DECISION_BYTES_MAX} bytes of text"))
}
