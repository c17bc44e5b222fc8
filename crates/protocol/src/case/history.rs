//! What a case takes over from the last case of the same change, and what people have said of it.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::case::HumanDecision;
use crate::finding::{Claim, Defence, Reproduction};
use crate::ids::{CaseId, FindingId, Lens};
use crate::report::AlsoRaised;

/// Rounds of fixes after which a change that still fails is escalated.
pub const ROUNDS_DEFAULT: u32 = 6;

/// A case's place among those of its change.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Lineage {
    pub earlier: Option<CaseId>,
    /// How many other diffs have failed since the change last passed.
    pub round: u32,
    /// Git's name for the tree of head. None for a bare diff.
    pub head: Option<String>,
    /// The hash of the changed lines.
    pub diff: String,
    /// The hash of the spec and the contracts.
    pub terms: String,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct History {
    pub lineage: Lineage,
    /// None for [`ROUNDS_DEFAULT`].
    pub rounds_max: Option<u32>,
    pub carried: Vec<CarriedFinding>,
}

/// A finding of the last case, which must stand its trial again.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = Carried)]
pub struct CarriedFinding {
    pub id: FindingId,
    pub lenses: Vec<Lens>,
    /// At the place where its quote is now.
    pub claim: Claim,
    /// None where it must be drafted again.
    pub reproduction: Option<Reproduction>,
    /// Empty where it must be defended again.
    pub defences: Vec<Defence>,
    pub dismissal: Option<HumanDecision>,
    /// Its script is run only in case the defect has come back.
    #[serde(default)]
    pub was_fixed: bool,
    /// Its case may have been unable to run anything, so a trace does not show that no script can.
    #[serde(default)]
    pub was_unrun: bool,
    /// Its script has stood a whole trial.
    #[serde(default)]
    pub was_proven: bool,
    /// Its script showed the defect in some runs only, so a few passing runs do not show a fix.
    #[serde(default)]
    pub was_flaky: bool,
    /// The claims that had become part of it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub also_raised: Vec<AlsoRaised>,
    /// Those of the other claims that may outlive it. They are tried by themselves once it is fixed or killed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schema(no_recursion)]
    pub parts: Vec<CarriedFinding>,
}
