//! Planted bugs, and the jobs in which workers and verifiers make and check them.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::finding::Trial;
use crate::ids::BlobId;
use crate::job::TrialBrief;
use crate::text::{digest, fold};
use crate::words::words;

words! {
    pub enum PlantSource {
        Mechanical = "mechanical",
        Subtle = "subtle",
        Real = "real",
        File = "file",
    }
}

words! {
    /// The categories of the bugs that prosecute plants. A file of plants may name other categories.
    pub enum Category {
        OffByOne = "off-by-one",
        AuthBypass = "auth-bypass",
        Race = "race",
        ContractViolation = "contract-violation",
        SwallowedError = "swallowed-error",
        Logic = "logic",
    }
}

/// An edit that replaces the first occurrence of `original` that starts in line `line` of head with `mutated`. Both
/// texts may span several lines.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Splice {
    pub path: String,
    pub line: u32,
    pub original: String,
    pub mutated: String,
}

/// A bug that is planted in a change, to measure whether a review catches it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Plant {
    pub source: PlantSource,
    pub category: String,
    /// What goes wrong, in words.
    pub defect: String,
    pub edits: Vec<Splice>,
    /// A POSIX sh script that passes without the plant and fails with the plant.
    pub witness: Option<String>,
    /// The commit that a real plant reverts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fix: Option<String>,
}

impl Splice {
    /// The lines of head that `mutated` takes up, if nothing above it has moved.
    pub fn lines(&self) -> std::ops::RangeInclusive<u32> {
        self.line..=self.line.saturating_add(self.mutated.matches('\n').count() as u32)
    }
}

impl Plant {
    /// Returns an id that is equal for two plants that make the same edits, white space aside.
    pub fn id(&self) -> String {
        let edits = self.edits.iter().map(|edit| {
            digest([
                &*edit.path,
                &edit.line.to_string(),
                &fold(&edit.original),
                &fold(&edit.mutated),
            ])
        });
        digest(edits.collect::<Vec<_>>().iter().map(String::as_str))[..10].to_owned()
    }

    pub fn path(&self) -> &str {
        self.edits.first().map_or("", |edit| &edit.path)
    }

    pub fn line(&self) -> u32 {
        self.edits.first().map_or(0, |edit| edit.line)
    }
}

/// A job that a case runs for a calibration. Such a job is no part of a review.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
#[schema(as = Errand)]
pub enum CalibrationJob {
    Converse {
        dossier: BlobId,
        task: PlantTask,
    },
    Check(PlantCheck),
    /// A trial of a known defect, which shows that a pool's sandbox works.
    Trial(Box<TrialBrief>),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum PlantTask {
    /// Asks a model for at most `most` subtle plants with their witnesses, in some of these files.
    Invent { paths: Vec<String>, most: usize },
    /// Asks a model for a script that shows this plant.
    Witness(Plant),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum PlantCheck {
    /// Asks for mechanical plants, in the order that the seed gives.
    Propose { seed: u64, most: usize },
    /// Checks that the plant is a valid bug.
    Prove(Plant),
    /// Takes a script that fails with all these plants, and finds each plant whose removal alone makes the script pass.
    Blame {
        script: String,
        flaky: bool,
        plants: Vec<Vec<Splice>>,
    },
}

/// The result of a calibration job.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
#[schema(as = Yield)]
pub enum CalibrationOutput {
    Plants(Vec<Plant>),
    /// A witness script, or the reason why there can be none.
    Witness {
        script: Option<String>,
        reason: String,
    },
    Proof(Proof),
    /// The indices of the plants whose removal makes the script pass.
    Blamed(Vec<usize>),
    Trial(Box<Trial>),
    /// Why the job has no result. The failure is prosecute's own, and says nothing about a plant.
    Unfinished(String),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Proof {
    /// The plant is a real bug. `caught_by_tests` is null if the project has no green tests.
    Valid {
        witness: String,
        caught_by_tests: Option<bool>,
    },
    Flawed {
        flaw: Flaw,
        detail: String,
    },
}

words! {
    /// Why a plant does not count.
    pub enum Flaw {
        NoWitness = "no-witness",
        DoesNotApply = "does-not-apply",
        OutsideDiff = "outside-diff",
        DoesNotBuild = "does-not-build",
        Telltale = "telltale",
        /// The project's tests never end with the plant.
        Hangs = "hangs",
        /// A cap or a failure of prosecute itself prevented the check.
        Unchecked = "unchecked",
    }
}

impl CalibrationJob {
    /// Returns the path of a file that the job is about. The file's project decides which pool of verifiers runs the
    /// job. The path is empty if the job names no file.
    pub fn path(&self) -> &str {
        match self {
            Self::Converse {
                task: PlantTask::Invent { paths, .. },
                ..
            } => paths.first().map_or("", String::as_str),
            Self::Converse {
                task: PlantTask::Witness(plant),
                ..
            }
            | Self::Check(PlantCheck::Prove(plant)) => plant.path(),
            Self::Check(PlantCheck::Blame { plants, .. }) => {
                plants.iter().flatten().next().map_or("", |edit| &edit.path)
            }
            Self::Trial(brief) => &brief.path,
            Self::Check(PlantCheck::Propose { .. }) => "",
        }
    }
}
