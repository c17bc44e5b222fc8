//! The results of running a script in the sandbox.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// How a run ended: with an exit code, or at a limit of the sandbox.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Ending {
    Exit(i32),
    TimedOut,
    TooMuchOutput,
    TooMuchMemory,
    TooMuchDisk,
    TooManyProcesses,
}

impl std::fmt::Display for Ending {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Exit(code) => write!(formatter, "exit {code}"),
            Self::TimedOut => formatter.write_str("stopped at the time limit"),
            Self::TooMuchOutput => formatter.write_str("stopped at the output limit"),
            Self::TooMuchMemory => formatter.write_str("stopped at the memory limit"),
            Self::TooMuchDisk => formatter.write_str("stopped at the disk limit"),
            Self::TooManyProcesses => formatter.write_str("stopped at the process limit"),
        }
    }
}

/// One run in a fresh sandbox. Its output is stdout and stderr together, with secrets masked.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Run {
    pub ending: Ending,
    pub output: String,
}

impl Run {
    pub fn passed(&self) -> bool {
        self.ending == Ending::Exit(0)
    }
}

/// The runs on one side of a trial.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = Tally)]
pub struct SideRuns {
    pub runs: u32,
    /// On the accused side, how many runs showed the symptom. On the control side, how many runs passed.
    pub as_required: u32,
    /// The run that best explains the outcome.
    pub sample: Run,
}
