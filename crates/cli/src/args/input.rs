//! The flags that say what is reviewed.

use std::path::{Path, PathBuf};

use clap::Parser;
use clap::builder::{NonEmptyStringValueParser, RangedU64ValueParser};
use prosecute_protocol::case::Stage;
use prosecute_protocol::ids::Lens;
use prosecute_protocol::rails::{ExternalResult, Waiver};
use prosecute_repo::{DiffSource, Input, user_name};

use super::values::one_of;
use crate::error::CliError;
use crate::output;

const CHUNK_LINES_DEFAULT: usize = 500;

#[derive(Debug, Parser)]
#[command(next_help_heading = "Input")]
pub(crate) struct InputArgs {
    /// The repository
    #[arg(long, value_name = "DIR", default_value = ".")]
    pub(crate) repo: PathBuf,
    /// Compare with the merge base of this ref [default: in CI, the job's; else the default branch; with --diff, HEAD]
    #[arg(long, value_name = "REF")]
    pub(crate) base: Option<String>,
    /// The commit to review [default: the working tree, with its untracked files]
    #[arg(long, value_name = "REF", conflicts_with = "diff")]
    pub(crate) head: Option<String>,
    /// A patch to apply to base, or - for stdin. Outside a repository it is reviewed as a bare diff
    #[arg(long, value_name = "FILE")]
    pub(crate) diff: Option<PathBuf>,
    /// What the change must do, as Markdown or JSON
    #[arg(long, value_name = "FILE")]
    pub(crate) spec: Option<PathBuf>,
    /// What is on trial: the spec and its plans with no diff, tests with no implementation yet, or a change
    #[arg(long, default_value = "change", value_parser = one_of(Stage::WORDS, Stage::from_word))]
    pub(crate) stage: Stage,
    /// With --stage spec, a design or plan to attack with the spec; may be repeated
    #[arg(long, value_name = "FILE")]
    pub(crate) plan: Vec<PathBuf>,
    /// A further lens. `surface` drives the real product in the sandbox
    #[arg(long, value_name = "NAME", value_parser = [Lens::SURFACE])]
    pub(crate) lens: Option<String>,
    /// An interface that the change must keep; may be repeated
    #[arg(long, value_name = "FILE")]
    pub(crate) contract: Vec<PathBuf>,
    /// The command that runs all the tests [default: from base's prosecute.toml, or detected]
    #[arg(long, value_name = "CMD", value_parser = NonEmptyStringValueParser::new(), help_heading = "Rails")]
    pub(crate) rails_command: Option<String>,
    /// CI's own result for this head, in place of running the tests
    #[arg(long, value_name = "green|red@COMMIT", value_parser = external_result, help_heading = "Rails")]
    pub(crate) rails_result: Option<(ExternalResult, String)>,
    /// Allow the one edit of the rails that has this hash
    #[arg(long, value_name = "HASH", requires = "why", help_heading = "Rails")]
    pub(crate) waive_rails: Option<String>,
    /// The reason for the waiver, for the record
    #[arg(long, value_name = "TEXT", requires = "waive_rails", value_parser = NonEmptyStringValueParser::new(), help_heading = "Rails")]
    pub(crate) why: Option<String>,
    /// Who waives [default: git's user]
    #[arg(long, value_name = "NAME", requires = "waive_rails", help_heading = "Rails")]
    pub(crate) by: Option<String>,
    /// Review anew. Only dismissals are kept from the change's last case
    #[arg(long)]
    pub(crate) fresh: bool,
    /// The most changed lines that one review reads at a time
    #[arg(long, value_name = "N", default_value_t = CHUNK_LINES_DEFAULT, value_parser = RangedU64ValueParser::<usize>::new().range(10..=5000))]
    pub(crate) chunk_lines: usize,
}

impl InputArgs {
    /// Returns the arguments that name this repository, and leave all else at its default.
    pub(crate) fn for_repository(directory: &Path) -> Self {
        Self {
            repo: directory.to_owned(),
            ..Self::parse_from(["prosecute"])
        }
    }

    /// `own_files` are the files that this command reads or writes, which are no part of the change.
    pub(crate) fn to_input(&self, own_files: impl IntoIterator<Item = PathBuf>) -> Result<Input, CliError> {
        let diff_source = |path: &PathBuf| {
            if path.as_os_str() == "-" {
                DiffSource::Stdin
            } else {
                DiffSource::File(path.clone())
            }
        };
        Ok(Input {
            directory: self.repo.clone(),
            base: self.base.clone(),
            head: self.head.clone(),
            diff: self.diff.as_ref().map(diff_source),
            stage: self.stage,
            spec: self.spec.clone(),
            plans: self.plan.clone(),
            wants_surface: self.lens.is_some(),
            is_by_builder: false,
            pull_request_text: None,
            contracts: self.contract.clone(),
            rails_command: self.rails_command.clone(),
            waiver: self.waiver()?,
            rails_result: self.rails_result.clone(),
            all_projects: false,
            chunk_lines: self.chunk_lines,
            own_files: own_files
                .into_iter()
                .chain(self.spec.clone())
                .chain(output::redirections())
                .collect(),
        })
    }

    fn waiver(&self) -> Result<Option<Waiver>, CliError> {
        let (Some(hash), Some(why)) = (self.waive_rails.clone(), self.why.clone()) else {
            return Ok(None);
        };
        let by = self
            .by
            .clone()
            .or_else(|| user_name(&self.repo))
            .ok_or(CliError::NoUserName)?;
        Ok(Some(Waiver { hash, by, why }))
    }
}

fn external_result(text: &str) -> Result<(ExternalResult, String), &'static str> {
    let usage = "write green@COMMIT or red@COMMIT, with the commit that was tested";
    let (result, commit) = text.split_once('@').ok_or(usage)?;
    Ok((ExternalResult::from_word(result).ok_or(usage)?, commit.to_owned()))
}
