//! The command line. Outside scripts rely on these names.

use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::RangedU64ValueParser;
use clap::{Args, Parser, Subcommand, ValueEnum, value_parser};
use prosecute_protocol::Usd;
use prosecute_protocol::limits::PASSES_MAX;
use prosecute_worker::{ModelName, OUTPUT_TOKENS_MAX, Price};
use serde::{Deserialize, Serialize};

const EXIT_CODES: &str = "Exit codes: 0 pass, 1 blocked, 2 fail, 3 escalated.";
const DURATION_MAX: Duration = Duration::from_secs(30 * 24 * 60 * 60);

/// A code-review gate that reproduces every finding, or kills it.
#[derive(Debug, Parser)]
#[command(name = "prosecute", version, after_help = EXIT_CODES, max_term_width = 110)]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub(crate) command: Command,
    /// The form of the result on stdout
    #[arg(long, global = true, value_enum, default_value_t = Format::Text, help_heading = "Output")]
    pub(crate) format: Format,
    /// Where cases are kept [default: ~/.local/state/prosecute]
    #[arg(long, global = true, value_name = "DIR", env = "PROSECUTE_STATE_DIR", help_heading = "Output")]
    pub(crate) state_dir: Option<PathBuf>,
}

#[derive(Debug, Subcommand)]
pub(crate) enum Command {
    /// Take a change to a verdict
    #[command(after_help = EXIT_CODES)]
    Run(Box<RunArgs>),
    /// Go on with a case that was interrupted, blocked or escalated, without repeating finished jobs
    #[command(after_help = EXIT_CODES)]
    Resume(ResumeArgs),
    /// Print a stored report, or one finding in full
    Show(ShowArgs),
    /// Run a finding's reproduction again, with no model
    #[command(after_help = "Exit codes: 0 the script passes, 2 the defect shows, 1 neither.")]
    Replay(ReplayArgs),
    /// Prosecute a small example, with recorded model replies and no key
    Demo(DemoArgs),
}

#[derive(Debug, Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum Format {
    Text,
    Json,
}

#[derive(Debug, Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum SandboxChoice {
    Auto,
    Bubblewrap,
    None,
}

#[derive(Debug, Parser)]
pub(crate) struct RunArgs {
    #[command(flatten)]
    pub(crate) input: InputArgs,
    #[command(flatten)]
    pub(crate) model: ModelArgs,
    #[command(flatten)]
    pub(crate) pace: PaceArgs,
    #[command(flatten)]
    pub(crate) caps: CapArgs,
    /// What runs the reproductions. With `none`, nothing is run and all evidence is traced
    #[arg(long, value_enum, default_value_t = SandboxChoice::Auto, help_heading = "Running")]
    pub(crate) sandbox: SandboxChoice,
    #[command(flatten)]
    pub(crate) running: RunningArgs,
    /// List the files and estimate the cost, and call no model
    #[arg(long, help_heading = "Output")]
    pub(crate) dry_run: bool,
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Input")]
pub(crate) struct InputArgs {
    /// The repository
    #[arg(long, value_name = "DIR", default_value = ".")]
    pub(crate) repo: PathBuf,
    /// Compare from where head left this ref [default: the default branch; with --diff, HEAD]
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
    /// An interface that the change must keep; may be repeated
    #[arg(long, value_name = "FILE")]
    pub(crate) contract: Vec<PathBuf>,
    /// The command that runs the project's tests [default: from base's prosecute.toml]
    #[arg(long, value_name = "CMD", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub(crate) rails_command: Option<String>,
    /// Changed lines that one context reads
    #[arg(long, value_name = "N", default_value_t = 500, value_parser = RangedU64ValueParser::<usize>::new().range(10..=5000))]
    pub(crate) chunk_lines: usize,
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Model")]
pub(crate) struct ModelArgs {
    /// anthropic/NAME, openai/NAME, gemini/NAME, compat/NAME, ollama/NAME or replay/DIR
    #[arg(long, value_name = "PROVIDER/NAME", env = "PROSECUTE_MODEL")]
    pub(crate) model: Option<ModelName>,
    /// The API's root, with its version, such as http://127.0.0.1:8080/v1
    #[arg(long, value_name = "URL")]
    pub(crate) base_url: Option<String>,
    /// Dollars per million tokens; may be followed by the rates for cache reads and writes
    #[arg(long, value_name = "IN,OUT")]
    pub(crate) price: Option<Price>,
    /// A price table that overrides the built-in one
    #[arg(long, value_name = "FILE", env = "PROSECUTE_PRICES")]
    pub(crate) prices: Option<PathBuf>,
    /// How hard the model thinks [default: the vendor's]
    #[arg(long, value_name = "LEVEL", value_parser = ["none", "minimal", "low", "medium", "high", "xhigh", "max"])]
    pub(crate) effort: Option<String>,
    /// Write the model's replies to a directory, for --model replay/DIR
    #[arg(long, value_name = "DIR")]
    pub(crate) record: Option<PathBuf>,
}

/// A case keeps these, and `resume` may change each.
#[derive(Debug, Clone, Copy, Default, Args, Serialize, Deserialize)]
#[command(next_help_heading = "Model")]
pub(crate) struct PaceArgs {
    /// The longest reply, thinking included [default: 16000]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..=OUTPUT_TOKENS_MAX))]
    pub(crate) max_output_tokens: Option<u64>,
    /// Conversations at a time [default: 10; for ollama, 2]
    #[arg(long, value_name = "N", value_parser = RangedU64ValueParser::<usize>::new().range(1..=256))]
    pub(crate) concurrency: Option<usize>,
    /// Requests a minute
    #[arg(long, value_name = "N")]
    pub(crate) rpm: Option<NonZeroU32>,
    /// Input tokens a minute
    #[arg(long, value_name = "N")]
    pub(crate) tpm: Option<NonZeroU32>,
}

#[derive(Debug, Clone, Copy, Default, Args, Serialize, Deserialize)]
#[command(next_help_heading = "Running")]
pub(crate) struct RunningArgs {
    /// The longest run of one script. The project's tests get ten times this [default: 2m]
    #[arg(long, value_name = "TIME", value_parser = duration)]
    pub(crate) script_time: Option<Duration>,
}

#[derive(Debug, Clone, Copy, Args)]
#[command(next_help_heading = "Caps")]
pub(crate) struct CapArgs {
    /// Passes [default: 8]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=i64::from(PASSES_MAX)))]
    pub(crate) max_passes: Option<u32>,
    /// Dollars [default: 20, for a model that has a price]
    #[arg(long, value_name = "X", allow_negative_numbers = true)]
    pub(crate) max_usd: Option<Usd>,
    /// Tokens, in and out, cached ones included [default: 30000000]
    #[arg(long, value_name = "N")]
    pub(crate) max_tokens: Option<u64>,
    /// Time, such as 90s or 10m [default: 1h]
    #[arg(long, value_name = "TIME", value_parser = duration)]
    pub(crate) max_time: Option<Duration>,
}

#[derive(Debug, Args)]
pub(crate) struct ResumeArgs {
    /// A case id, or the start of one [default: this repository's last case]
    pub(crate) case: Option<String>,
    /// The repository whose last case is meant
    #[arg(long, value_name = "DIR", default_value = ".")]
    pub(crate) repo: PathBuf,
    /// The API's root [default: as the case was started]
    #[arg(long, value_name = "URL", help_heading = "Model")]
    pub(crate) base_url: Option<String>,
    #[command(flatten)]
    pub(crate) pace: PaceArgs,
    #[command(flatten)]
    pub(crate) caps: CapArgs,
    #[command(flatten)]
    pub(crate) running: RunningArgs,
}

#[derive(Debug, Args)]
pub(crate) struct ShowArgs {
    /// A case or finding id, or the start of one [default: this repository's last case]
    pub(crate) id: Option<String>,
    /// The repository whose last case is meant
    #[arg(long, value_name = "DIR", default_value = ".")]
    pub(crate) repo: PathBuf,
}

#[derive(Debug, Args)]
pub(crate) struct ReplayArgs {
    /// A finding id, or the start of one
    pub(crate) finding: String,
    /// Run it on the working tree as it is now, to see whether it is fixed
    #[arg(long)]
    pub(crate) working_tree: bool,
    /// The repository
    #[arg(long, value_name = "DIR", default_value = ".")]
    pub(crate) repo: PathBuf,
    #[command(flatten)]
    pub(crate) running: RunningArgs,
}

#[derive(Debug, Args)]
pub(crate) struct DemoArgs {
    /// Make the example repository here, and keep it
    #[arg(long, value_name = "DIR")]
    pub(crate) keep: Option<PathBuf>,
}

fn duration(text: &str) -> Result<Duration, String> {
    let duration =
        humantime::parse_duration(text).ok().filter(|duration| !duration.is_zero() && *duration <= DURATION_MAX);
    duration.ok_or("write a time of up to 30 days with its unit, such as 90s or 10m".to_owned())
}

impl PaceArgs {
    pub(crate) fn or(self, earlier: Self) -> Self {
        Self {
            max_output_tokens: self.max_output_tokens.or(earlier.max_output_tokens),
            concurrency: self.concurrency.or(earlier.concurrency),
            rpm: self.rpm.or(earlier.rpm),
            tpm: self.tpm.or(earlier.tpm),
        }
    }
}

impl RunningArgs {
    pub(crate) fn or(self, earlier: Self) -> Self {
        Self { script_time: self.script_time.or(earlier.script_time) }
    }
}
