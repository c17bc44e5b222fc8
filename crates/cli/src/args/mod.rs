//! The command line. Outside scripts rely on these names.

mod casting;
mod evidence;
mod human_decision;
mod reports;
mod service;

use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{NonEmptyStringValueParser, PossibleValuesParser, RangedU64ValueParser, TypedValueParser};
use clap::{Args, Parser, Subcommand, ValueEnum, value_parser};
use prosecute_protocol::case::{AskedCaps, Stage};
use prosecute_protocol::ids::Lens;
use prosecute_protocol::limits::{PASSES_MAX, TIME_MS_MAX};
use prosecute_protocol::money::{Dollars, Usd};
use prosecute_protocol::rails::ExternalResult;
use prosecute_protocol::time::milliseconds;
use prosecute_worker::{ModelName, OUTPUT_TOKENS_MAX, Price};
use serde::{Deserialize, Serialize};

pub(crate) use self::casting::*;
pub(crate) use self::evidence::*;
pub(crate) use self::human_decision::*;
pub(crate) use self::reports::*;
pub(crate) use self::service::*;

const EXIT_CODES: &str = "Exit codes: 0 pass, 1 blocked, 2 fail, 3 escalated.";
const DURATION_MAX: Duration = Duration::from_millis(TIME_MS_MAX);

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
    Resume(Box<ResumeArgs>),
    /// Print a stored report, or one finding in full
    Show(ShowArgs),
    /// Run a finding's reproduction again, with no model
    #[command(after_help = "Exit codes: 0 the script passes, 2 the defect shows, 1 neither.")]
    Replay(ReplayArgs),
    /// Check the rails alone, with no model: frozen files, weakened tests, and the project's tests
    #[command(after_help = "Exit codes: 0 they hold, 2 they do not, 1 blocked.")]
    Rails(Box<RunArgs>),
    /// Measure recall: plant bugs in a merged diff, prosecute it, and count what comes back
    ///
    /// Without --base, --head or --diff, it picks a diff from the default branch's history. --max-usd and --max-tokens
    /// cap the whole calibration, and the other caps each of its cases.
    #[command(
        after_help = "Exit codes: 0 measured, 1 fewer than five plants could be scored, 2 below --min-recall, 3 a cap came first."
    )]
    Calibrate(Box<CalibrateArgs>),
    /// Check a manifest against a checkout, offline
    #[command(after_help = "Exit codes: 0 these files passed, 2 that is not shown, 1 it could not check.")]
    Verify(VerifyArgs),
    /// Try the sandbox, the toolchains, the tests and the model, before a review is paid for
    Doctor(Box<DoctorArgs>),
    /// Write a first prosecute.toml from what is detected
    Init(InitArgs),
    /// A pre-tool hook for coding agents: reads a tool call as JSON, and exits 2 if the role may not make it
    Guard(GuardArgs),
    /// Prosecute a small example, with recorded model replies and no key
    Demo(DemoArgs),
    /// Take a change to a verdict in a team's service
    #[command(after_help = EXIT_CODES)]
    Submit(Box<SubmitArgs>),
    /// Stop a case in a service. It can be resumed
    Cancel(CancelArgs),
    /// Rule that a finding is no defect. That holds for later pushes, and is on the record
    Dismiss(DismissArgs),
    /// Let one head through in an emergency. That is on the record, and never a pass
    Override(OverrideArgs),
    /// List what waits for a person, with the commands that settle it
    Decisions(DecisionsArgs),
    /// Print the bill by repository, team or change
    Spend(SpendArgs),
    /// Serve the API and drive cases, over NATS
    Coordinator(Box<CoordinatorArgs>),
    /// Hold a service's conversations with one model
    Worker(Box<WorkerArgs>),
    /// Run a service's trials and tests in a sandbox
    Verifier(Box<VerifierArgs>),
}

impl Command {
    /// Its name in traces, and the form of its log if it is a role of a service.
    pub(crate) fn role(&self) -> (&'static str, Option<prosecute_telemetry::LogFormat>) {
        match self {
            Self::Coordinator(it) => ("prosecute-coordinator", Some(it.telemetry.log_format)),
            Self::Worker(it) => ("prosecute-worker", Some(it.consumer.telemetry.log_format)),
            Self::Verifier(it) => ("prosecute-verifier", Some(it.consumer.telemetry.log_format)),
            _ => ("prosecute", None),
        }
    }

    /// Of the commands that take a change to a verdict.
    pub(crate) fn reports(&self) -> Option<&ReportArgs> {
        match self {
            Self::Run(arguments) | Self::Rails(arguments) if !arguments.dry_run => Some(&arguments.reports),
            Self::Submit(arguments) if !arguments.dry_run => Some(&arguments.reports),
            Self::Resume(arguments) => Some(&arguments.reports),
            _ => None,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum GuardRole {
    /// May write anything but tests
    Implementer,
    /// May write only tests
    TestAuthor,
}

#[derive(Debug, Clone, Copy, PartialEq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum SandboxChoice {
    Auto,
    Bubblewrap,
    Landlock,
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
    pub(crate) casting: CastArgs,
    #[command(flatten)]
    pub(crate) cast_settings: CastSettingsArgs,
    #[command(flatten)]
    pub(crate) builder: BuilderArgs,
    #[command(flatten)]
    pub(crate) caps: CapArgs,
    #[command(flatten)]
    pub(crate) running: RunningArgs,
    #[command(flatten)]
    pub(crate) webhooks: WebhookArgs,
    #[command(flatten)]
    pub(crate) reports: ReportArgs,
    #[command(flatten)]
    pub(crate) signing: SigningArgs,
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
    /// Compare from where head left this ref [default: in CI, the job's; else the default branch; with --diff, HEAD]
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
    #[arg(long, default_value = "change", value_parser = PossibleValuesParser::new(Stage::WORDS).try_map(|word| Stage::from_word(&word).ok_or("it is no stage")))]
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
    /// Take nothing but dismissals from the change's last case: no verdict, no finding, no count of rounds
    #[arg(long)]
    pub(crate) fresh: bool,
    /// Changed lines that one context reads
    #[arg(long, value_name = "N", default_value_t = 500, value_parser = RangedU64ValueParser::<usize>::new().range(10..=5000))]
    pub(crate) chunk_lines: usize,
    /// The job that named base and head, where no flag did.
    #[arg(skip)]
    pub(crate) ci: Option<prosecute_client::ci::CiChange>,
    #[arg(skip)]
    pub(crate) heard: crate::pull_request::Heard,
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Model")]
pub(crate) struct ModelArgs {
    /// anthropic/NAME, openai/NAME, gemini/NAME, bedrock/ID, vertex/NAME, compat/NAME, ollama/NAME, command/CMD or replay/DIR
    #[arg(long, value_name = "PROVIDER/NAME", env = "PROSECUTE_MODEL")]
    pub(crate) model: Option<ModelName>,
    /// The API's root, with its version, such as http://127.0.0.1:8080/v1
    #[arg(long, value_name = "URL")]
    pub(crate) base_url: Option<String>,
    /// Dollars per million tokens; may be followed by the rates for cache reads and writes
    #[arg(long, value_name = "IN,OUT")]
    pub(crate) price: Option<Price>,
    /// A model that stands in while those before it are down; may be repeated
    #[arg(long, value_name = "PROVIDER/NAME")]
    pub(crate) fallback: Vec<ModelName>,
    /// As --base-url, once for each fallback
    #[arg(long, value_name = "URL")]
    pub(crate) fallback_base_url: Vec<String>,
    /// As --price, once for each fallback
    #[arg(long, value_name = "IN,OUT")]
    pub(crate) fallback_price: Vec<Price>,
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
    /// Conversations at a time [default: 10; for a command, 4; for ollama, 2]
    #[arg(long, value_name = "N", value_parser = RangedU64ValueParser::<usize>::new().range(1..=256))]
    pub(crate) concurrency: Option<usize>,
    /// Requests a minute
    #[arg(long, value_name = "N")]
    pub(crate) rpm: Option<NonZeroU32>,
    /// Input tokens a minute
    #[arg(long, value_name = "N")]
    pub(crate) tpm: Option<NonZeroU32>,
    /// Output tokens a minute
    #[arg(long, value_name = "N")]
    pub(crate) output_tpm: Option<NonZeroU32>,
    /// The longest run of a model that is a command [default: 10m]
    #[arg(long, value_name = "TIME", value_parser = duration)]
    pub(crate) command_time: Option<Duration>,
}

#[derive(Debug, Default, Args)]
pub(crate) struct WebhookArgs {
    /// Where an escalation is posted, signed with PROSECUTE_WEBHOOK_SECRET; may be repeated, and may start with slack:
    /// or pagerduty:
    #[arg(long, value_name = "URL", env = "PROSECUTE_WEBHOOK", hide_env_values = true, help_heading = "Output")]
    pub(crate) webhook: Vec<String>,
}

/// A case keeps these, and `resume` may change or add to each.
#[derive(Debug, Clone, Default, Args, Serialize, Deserialize)]
#[command(next_help_heading = "Running")]
#[serde(default)]
pub(crate) struct RunningArgs {
    /// What runs the code. With `none`, nothing is run and all evidence is traced [default: auto]
    #[arg(long, value_enum)]
    pub(crate) sandbox: Option<SandboxChoice>,
    /// Let set-up, and nothing else, use the network
    #[arg(long)]
    pub(crate) setup_network: bool,
    /// A variable of this environment that set-up may see; may be repeated
    #[arg(long, value_name = "NAME")]
    pub(crate) setup_env: Vec<String>,
    /// One more file or directory that scripts may read; may be repeated
    #[arg(long, value_name = "PATH", value_parser = |path: &str| std::path::absolute(path))]
    pub(crate) lend: Vec<PathBuf>,
    /// The longest run of one script. Set-up, builds and the project's tests get ten times this [default: 2m]
    #[arg(long, value_name = "TIME", value_parser = duration)]
    pub(crate) script_time: Option<Duration>,
    /// The memory of one run [default: 4096]
    #[arg(long, value_name = "MIB", value_parser = value_parser!(u64).range(16..=1 << 24))]
    pub(crate) script_memory: Option<u64>,
    /// What one script may write. Set-up, builds and the project's tests get ten times this [default: 2048]
    #[arg(long, value_name = "MIB", value_parser = value_parser!(u64).range(1..=1 << 24))]
    pub(crate) script_disk: Option<u64>,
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
    /// The service that has the case, whose whole id is then needed [default: the one it was submitted to]
    #[arg(long, value_name = "URL", requires = "case", conflicts_with_all = ["base_url", "PaceArgs", "RunningArgs"])]
    pub(crate) server: Option<String>,
    #[command(flatten)]
    pub(crate) webhooks: WebhookArgs,
    #[command(flatten)]
    pub(crate) reports: ReportArgs,
    #[command(flatten)]
    pub(crate) signing: SigningArgs,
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

#[derive(Debug, Args)]
pub(crate) struct DoctorArgs {
    #[command(flatten)]
    pub(crate) input: InputArgs,
    #[command(flatten)]
    pub(crate) model: ModelArgs,
    #[command(flatten)]
    pub(crate) pace: PaceArgs,
    #[command(flatten)]
    pub(crate) running: RunningArgs,
    /// Try this service instead, with one real trial in each pool and no model call. PROSECUTE_TOKEN holds the token
    #[arg(long, value_name = "URL", help_heading = "Service", conflicts_with_all = ["PaceArgs", "RunningArgs"])]
    pub(crate) server: Option<String>,
    /// A pool that it must have; may be repeated [default: those that it has]
    #[arg(long, value_name = "NAME", requires = "server", help_heading = "Service")]
    pub(crate) pool: Vec<prosecute_protocol::ids::Pool>,
}

#[derive(Debug, Args)]
pub(crate) struct InitArgs {
    /// The repository
    #[arg(long, value_name = "DIR", default_value = ".")]
    pub(crate) repo: PathBuf,
}

#[derive(Debug, Args)]
pub(crate) struct GuardArgs {
    #[arg(long, value_enum)]
    pub(crate) role: GuardRole,
}

fn external_result(text: &str) -> Result<(ExternalResult, String), String> {
    let parsed =
        text.split_once('@').and_then(|(result, commit)| Some((ExternalResult::from_word(result)?, commit.to_owned())));
    parsed.ok_or("write green@COMMIT or red@COMMIT, with the commit that was tested".to_owned())
}

fn duration(text: &str) -> Result<Duration, String> {
    let duration =
        humantime::parse_duration(text).ok().filter(|duration| !duration.is_zero() && *duration <= DURATION_MAX);
    duration.ok_or("write a time of up to 30 days with its unit, such as 90s or 10m".to_owned())
}

impl CapArgs {
    pub(crate) fn asked(self) -> AskedCaps {
        let (passes, tokens) = (self.max_passes, self.max_tokens);
        AskedCaps { passes, usd: self.max_usd.map(Dollars), tokens, time_ms: self.max_time.map(milliseconds) }
    }
}

impl PaceArgs {
    pub(crate) fn or(self, earlier: Self) -> Self {
        Self {
            max_output_tokens: self.max_output_tokens.or(earlier.max_output_tokens),
            concurrency: self.concurrency.or(earlier.concurrency),
            rpm: self.rpm.or(earlier.rpm),
            tpm: self.tpm.or(earlier.tpm),
            output_tpm: self.output_tpm.or(earlier.output_tpm),
            command_time: self.command_time.or(earlier.command_time),
        }
    }
}

impl RunningArgs {
    pub(crate) fn or(self, earlier: Self) -> Self {
        Self {
            sandbox: self.sandbox.or(earlier.sandbox),
            setup_network: self.setup_network || earlier.setup_network,
            setup_env: [earlier.setup_env, self.setup_env].concat(),
            lend: [earlier.lend, self.lend].concat(),
            script_time: self.script_time.or(earlier.script_time),
            script_memory: self.script_memory.or(earlier.script_memory),
            script_disk: self.script_disk.or(earlier.script_disk),
        }
    }
}
