//! Planted bugs, and the errands on which workers and verifiers make and check them.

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
    /// Those that we plant. A file of plants may name others.
    pub enum Category {
        OffByOne = "off-by-one",
        AuthBypass = "auth-bypass",
        Race = "race",
        ContractViolation = "contract-violation",
        SwallowedError = "swallowed-error",
        Logic = "logic",
    }
}

/// Replaces the first `original` that starts in a line of head. Either text may span lines.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Splice {
    pub path: String,
    pub line: u32,
    pub original: String,
    pub mutated: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Plant {
    pub source: PlantSource,
    pub category: String,
    /// What goes wrong, in words.
    pub defect: String,
    pub edits: Vec<Splice>,
    /// POSIX sh, which passes without the plant and fails with it.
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
    /// Equal for two plants that make the same edits, white space aside.
    pub fn id(&self) -> String {
        let edits = self
            .edits
            .iter()
            .map(|it| digest([&*it.path, &it.line.to_string(), &fold(&it.original), &fold(&it.mutated)]));
        digest(edits.collect::<Vec<_>>().iter().map(String::as_str))[..10].to_owned()
    }

    pub fn path(&self) -> &str {
        self.edits.first().map_or("", |edit| &edit.path)
    }

    pub fn line(&self) -> u32 {
        self.edits.first().map_or(0, |edit| edit.line)
    }
}

/// A job that a case does for a client, and that is no part of a review.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
#[schema(as = Errand)]
pub enum CalibrationJob {
    Converse {
        dossier: BlobId,
        task: PlantTask,
    },
    Check(PlantCheck),
    /// To show that a pool's sandbox works.
    Trial(Box<TrialBrief>),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum PlantTask {
    /// Subtle plants with their witnesses, in some of these files.
    Invent {
        paths: Vec<String>,
        most: usize,
    },
    Witness(Plant),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum PlantCheck {
    /// Mechanical plants, in the order that the seed gives.
    Propose {
        seed: u64,
        most: usize,
    },
    Prove(Plant),
    /// The script fails with all these plants. Which of them, undone alone, make it pass?
    Blame {
        script: String,
        flaky: bool,
        plants: Vec<Vec<Splice>>,
    },
}

/// What an errand brings back.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
#[schema(as = Yield)]
pub enum CalibrationOutput {
    Plants(Vec<Plant>),
    /// The script, or why there can be none.
    Witness {
        script: Option<String>,
        reason: String,
    },
    Proof(Proof),
    Blamed(Vec<usize>),
    Trial(Box<Trial>),
    /// It has no result, and why. That is our failure, and says nothing of a plant.
    Unfinished(String),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Proof {
    /// `caught_by_tests` is None where the project has no green tests.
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
        /// The project's tests never end with it.
        Hangs = "hangs",
        /// Our own failure, or a cap.
        Unchecked = "unchecked",
    }
}

impl CalibrationJob {
    /// A file that it is about, which says whose verifiers can run it.
    pub fn path(&self) -> &str {
        match self {
            Self::Converse { task: PlantTask::Invent { paths, .. }, .. } => paths.first().map_or("", String::as_str),
            Self::Converse { task: PlantTask::Witness(plant), .. } | Self::Check(PlantCheck::Prove(plant)) => {
                plant.path()
            }
            Self::Check(PlantCheck::Blame { plants, .. }) => {
                plants.iter().flatten().next().map_or("", |edit| &edit.path)
            }
            Self::Trial(brief) => &brief.path,
            Self::Check(PlantCheck::Propose { .. }) => "",
        }
    }
}
