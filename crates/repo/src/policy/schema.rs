//! The tables of `prosecute.toml`, with one struct for each. docs/reference.md explains the keys.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::time::Duration;

use prosecute_ecosystem::paths::resolve;
use prosecute_protocol::case::{ROLES, UndecidedPolicy};
use prosecute_protocol::finding::Severity;
use prosecute_protocol::ids::Lens;
use prosecute_protocol::limits::LENS_BYTES_MAX;
use prosecute_protocol::money::Usd;
use serde::Deserialize;
use toml::Spanned;

use crate::policy::globs::{Globs, PathFilter};
use crate::policy::values;
use crate::project::Service;

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct ReviewPolicy {
    pub(crate) exclude: Globs,
    pub(crate) generated: Globs,
    /// These files are reviewed even where a built-in rule would leave them out.
    pub(crate) include: Globs,
    pub(crate) contracts: Vec<String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct LensPolicy {
    pub(super) paths: Option<Globs>,
    pub(super) ignore: Globs,
    /// The path of the charter, which only a team's own lens has.
    #[serde(deserialize_with = "values::file")]
    pub(super) charter: Option<String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct CastingPolicy {
    pub(crate) refuse_weaker: bool,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct GatePolicy {
    #[serde(deserialize_with = "values::severity")]
    pub(super) severity: Option<Severity>,
    pub(super) traced: Option<bool>,
    #[serde(deserialize_with = "values::undecided")]
    pub(super) undecided: UndecidedPolicy,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct CalibrationPolicy {
    pub(super) required: bool,
    #[serde(deserialize_with = "values::duration")]
    pub(super) max_age: Option<Duration>,
    #[serde(deserialize_with = "values::share")]
    pub(super) min_recall: Option<f64>,
}

/// A command-line flag overrides each of these caps except `rounds`.
#[derive(Debug, Default, Clone, Copy, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct CapsPolicy {
    #[serde(deserialize_with = "values::passes")]
    pub(crate) passes: Option<u32>,
    #[serde(deserialize_with = "values::dollars")]
    pub(crate) usd: Option<Usd>,
    pub(crate) tokens: Option<u64>,
    #[serde(deserialize_with = "values::duration")]
    pub(crate) time: Option<Duration>,
    pub(crate) rounds: Option<NonZeroU32>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct RailsPolicy {
    pub(crate) frozen: Globs,
    #[serde(deserialize_with = "values::command")]
    pub(crate) command: Option<String>,
    #[serde(deserialize_with = "values::duration")]
    pub(crate) audit_time: Option<Duration>,
    /// The changed files that make a project's tests run.
    pub(crate) when: PathFilter,
    pub(crate) required: bool,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct ProjectPolicy {
    #[serde(deserialize_with = "values::directory")]
    pub(crate) path: String,
    #[serde(deserialize_with = "values::command")]
    pub(crate) setup: Option<String>,
    #[serde(deserialize_with = "values::command")]
    pub(crate) build: Option<String>,
    #[serde(deserialize_with = "values::command")]
    pub(crate) rails: Option<String>,
    pub(crate) pool: Option<String>,
    pub(crate) services: Vec<ServicePolicy>,
    /// The path is relative to the project.
    #[serde(deserialize_with = "values::env_file")]
    pub(super) env_file: Option<Spanned<String>>,
    #[serde(deserialize_with = "values::variables")]
    pub(crate) env: BTreeMap<String, String>,
    #[serde(deserialize_with = "values::command")]
    pub(crate) before: Option<String>,
}

impl ProjectPolicy {
    /// Returns the path of `env_file` from the top of the tree.
    pub(crate) fn env_file_in_tree(&self) -> Option<String> {
        resolve(&self.path, self.env_file.as_ref()?.get_ref())
    }
}

#[derive(Debug, Deserialize)]
#[serde(try_from = "toml::Value")]
pub(crate) struct ServicePolicy(pub(crate) Service);

impl TryFrom<toml::Value> for ServicePolicy {
    type Error = &'static str;

    fn try_from(value: toml::Value) -> Result<Self, Self::Error> {
        let field = |name| {
            value
                .as_table()
                .filter(|table| table.len() == 2)?
                .get(name)?
                .as_str()
                .map(str::to_owned)
        };
        match (value.as_str(), field("start"), field("ready")) {
            (Some("postgres" | "postgresql"), ..) => Ok(Self(Service::Postgres)),
            (Some("mysql" | "mariadb"), ..) => Ok(Self(Service::Mysql)),
            (Some("redis" | "valkey"), ..) => Ok(Self(Service::Redis)),
            (_, Some(start), Some(ready)) => Ok(Self(Service::Command { start, ready })),
            _ => Err(
                "a service is \"postgres\", \"mysql\", \"mariadb\", \"redis\", or { start = \"COMMAND\", ready = \"COMMAND\" }",
            ),
        }
    }
}

impl LensPolicy {
    /// Says what is wrong with this table as the settings of `lens`, if anything is.
    pub(super) fn problem(&self, lens: &Lens) -> Option<String> {
        let built_in = Lens::built_in();
        let is_taken = built_in.contains(lens) || ROLES.contains(&lens.as_str());
        if self.charter.is_some() && is_taken {
            Some(format!("the name {lens} is taken; give your own lens another"))
        } else if self.charter.is_none() && !built_in.contains(lens) {
            let names = built_in.iter().map(Lens::as_str).collect::<Vec<_>>().join(", ");
            Some(format!(
                "there is no lens \"{lens}\"; there are {names}. One of your own needs a `charter`"
            ))
        } else if lens.as_str().len() > LENS_BYTES_MAX {
            Some(format!("a lens's name may have {LENS_BYTES_MAX} characters"))
        } else {
            None
        }
    }
}
