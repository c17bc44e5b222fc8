//! `prosecute.toml`.

pub(crate) mod filters;
pub(crate) mod globs;
pub(crate) mod init;
pub(crate) mod left_out;

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::path::Path;
use std::time::Duration;

use prosecute_protocol::calibration::RecallRequirement;
use prosecute_protocol::case::{FileHash, Gate, ROLES, Stage, UndecidedPolicy};
use prosecute_protocol::finding::Severity;
use prosecute_protocol::ids::Lens;
use prosecute_protocol::limits::{CONFIG_BYTES_MAX, LENS_BYTES_MAX, LENSES_MAX, PASSES_MAX};
use prosecute_protocol::money::Usd;
use prosecute_protocol::time::milliseconds;
use serde::de::Error;
use serde::{Deserialize, Deserializer};
use toml::Spanned;

use crate::RepoError;
use crate::clean_path;
use crate::diff::FileDiff;
use crate::policy::globs::{Globs, PathFilter};
use crate::project::Service;
use crate::text::decode::decode;
use crate::text::text_file;

pub const POLICY_FILE: &str = "prosecute.toml";
const POLICY_VERSION: u32 = 1;

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Policy {
    #[serde(deserialize_with = "known_version")]
    version: (),
    pub(crate) review: ReviewPolicy,
    #[serde(rename = "lens")]
    lenses: BTreeMap<Spanned<Lens>, LensPolicy>,
    pub(crate) casting: CastingPolicy,
    gate: GatePolicy,
    pub(crate) caps: CapsPolicy,
    pub(crate) rails: RailsPolicy,
    calibration: CalibrationPolicy,
    #[serde(skip)]
    pub(crate) hash: Option<FileHash>,
    #[serde(rename = "project")]
    pub(crate) projects: Vec<ProjectPolicy>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct ReviewPolicy {
    pub(crate) exclude: Globs,
    pub(crate) generated: Globs,
    /// Reviewed even where a built-in rule would leave them out.
    pub(crate) include: Globs,
    pub(crate) contracts: Vec<String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct LensPolicy {
    paths: Option<Globs>,
    ignore: Globs,
    /// Only for a team's own lens.
    #[serde(deserialize_with = "file")]
    charter: Option<String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct CastingPolicy {
    pub(crate) refuse_weaker: bool,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct GatePolicy {
    #[serde(deserialize_with = "severity")]
    severity: Option<Severity>,
    traced: Option<bool>,
    #[serde(deserialize_with = "undecided")]
    undecided: UndecidedPolicy,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct CalibrationPolicy {
    required: bool,
    #[serde(deserialize_with = "duration")]
    max_age: Option<Duration>,
    #[serde(deserialize_with = "share")]
    min_recall: Option<f64>,
}

/// A flag overrides each but the last.
#[derive(Debug, Default, Clone, Copy, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct CapsPolicy {
    #[serde(deserialize_with = "passes")]
    pub(crate) passes: Option<u32>,
    #[serde(deserialize_with = "dollars")]
    pub(crate) usd: Option<Usd>,
    pub(crate) tokens: Option<u64>,
    #[serde(deserialize_with = "duration")]
    pub(crate) time: Option<Duration>,
    pub(crate) rounds: Option<NonZeroU32>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct RailsPolicy {
    pub(crate) frozen: Globs,
    #[serde(deserialize_with = "command")]
    pub(crate) command: Option<String>,
    #[serde(deserialize_with = "duration")]
    pub(crate) audit_time: Option<Duration>,
    /// The changed files that make a project's tests run.
    pub(crate) when: PathFilter,
    pub(crate) required: bool,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct ProjectPolicy {
    #[serde(deserialize_with = "directory")]
    pub(crate) path: String,
    #[serde(deserialize_with = "command")]
    pub(crate) setup: Option<String>,
    #[serde(deserialize_with = "command")]
    pub(crate) build: Option<String>,
    #[serde(deserialize_with = "command")]
    pub(crate) rails: Option<String>,
    pub(crate) pool: Option<String>,
    pub(crate) services: Vec<ServicePolicy>,
}

#[derive(Debug, Deserialize)]
#[serde(try_from = "toml::Value")]
pub(crate) struct ServicePolicy(pub(crate) Service);

impl TryFrom<toml::Value> for ServicePolicy {
    type Error = &'static str;

    fn try_from(value: toml::Value) -> Result<Self, Self::Error> {
        let field = |name| value.as_table().filter(|table| table.len() == 2)?.get(name)?.as_str().map(str::to_owned);
        match (value.as_str(), field("start"), field("ready")) {
            (Some("postgres" | "postgresql"), ..) => Ok(Self(Service::Postgres)),
            (_, Some(start), Some(ready)) => Ok(Self(Service::Command { start, ready })),
            _ => Err("a service is \"postgres\", or { start = \"COMMAND\", ready = \"COMMAND\" }"),
        }
    }
}

/// An empty one would always succeed.
fn command<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    let command = Some(String::deserialize(deserializer)?).filter(|command| !command.trim().is_empty());
    command.map(Some).ok_or_else(|| D::Error::custom("the command is empty; write one, or leave the key out"))
}

fn directory<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    let path = String::deserialize(deserializer)?;
    let clean = clean_path(&path).filter(|clean| !clean.contains('\\'));
    clean.ok_or_else(|| {
        D::Error::custom(format!("{path:?} must be a directory of the repository, such as \"services/api\""))
    })
}

fn file<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    let path = String::deserialize(deserializer)?;
    let clean = clean_path(&path).filter(|clean| !clean.is_empty() && !clean.contains('\\'));
    clean.map(Some).ok_or_else(|| {
        D::Error::custom(format!("{path:?} must be a file of the repository, such as \"lenses/money.md\""))
    })
}

/// Tells which paths the policy in a working tree protects, without starting git.
pub struct FrozenPaths(Policy);

impl FrozenPaths {
    pub fn of_working_tree(root: &Path) -> Result<Self, RepoError> {
        let path = root.join(POLICY_FILE);
        let bytes = if path.exists() { text_file::read_bytes(&path, CONFIG_BYTES_MAX)? } else { Vec::new() };
        Policy::parse(&bytes, "the working tree").map(Self)
    }

    pub fn contains(&self, path: &str) -> bool {
        self.0.freezes(path)
    }
}

impl Policy {
    /// `side` says where the file is, for the error.
    pub(crate) fn parse(bytes: &[u8], side: &str) -> Result<Self, RepoError> {
        let error = |problem: String| RepoError::Policy { side: side.to_owned(), problem: problem.trim_end().into() };
        let text = text_file::normalise(&decode(bytes), "it").map_err(|cause| error(cause.to_string()))?;
        let policy: Self = toml::from_str(&text).map_err(|cause| error(cause.to_string()))?;
        if let Some((lens, problem)) =
            policy.lenses.iter().find_map(|(lens, it)| Some((lens, it.problem(lens.get_ref())?)))
        {
            return Err(error(format!("at line {}, {problem}", text[..lens.span().end].lines().count())));
        }
        if policy.lenses(Stage::Change, true).len() > LENSES_MAX {
            return Err(error(format!("there may be {LENSES_MAX} lenses, with those that are built in")));
        }
        Ok(Self { hash: Some(FileHash::of(POLICY_FILE, bytes)), ..policy })
    }

    /// The team's own lenses, with the paths of their charters.
    pub(crate) fn charters(&self) -> impl Iterator<Item = (&Lens, &str)> {
        self.lenses.iter().filter_map(|(lens, it)| Some((lens.get_ref(), it.charter.as_deref()?)))
    }

    pub(crate) fn lenses(&self, stage: Stage, wants_surface: bool) -> Vec<Lens> {
        let surface = Some(Lens::surface()).filter(|lens| wants_surface || self.of_lens(lens).is_some());
        let further = surface.into_iter().chain(self.charters().map(|(lens, _)| lens.clone()));
        Lens::of_stage(stage).into_iter().chain(further.filter(|_| stage == Stage::Change)).collect()
    }

    fn of_lens(&self, lens: &Lens) -> Option<&LensPolicy> {
        self.lenses.iter().find(|(name, _)| name.get_ref() == lens).map(|(_, it)| it)
    }

    /// A charter is part of the gate.
    pub(crate) fn freezes(&self, path: &str) -> bool {
        self.rails.frozen.matches(path) || self.charters().any(|(_, charter)| charter == path)
    }

    /// Either of its paths will do, so that a move hides nothing.
    pub(crate) fn lets_read(&self, lens: &Lens, file: &FileDiff) -> bool {
        [file.base_path(), &file.path].into_iter().any(|path| {
            let admits = |it: &LensPolicy| it.ignore.lets_in(it.paths.as_ref(), path);
            path == POLICY_FILE || self.review.include.matches(path) || self.of_lens(lens).is_none_or(admits)
        })
    }

    pub(crate) fn demand(&self) -> RecallRequirement {
        let CalibrationPolicy { required, max_age, min_recall } = self.calibration;
        RecallRequirement { required, max_age_ms: max_age.map(milliseconds), min_recall }
    }

    pub(crate) fn gate(&self) -> Gate {
        let usual = Gate::default();
        Gate {
            severity: self.gate.severity.unwrap_or(usual.severity),
            traced: self.gate.traced.unwrap_or(usual.traced),
            undecided: self.gate.undecided,
        }
    }
}

impl LensPolicy {
    fn problem(&self, lens: &Lens) -> Option<String> {
        let known = Lens::built_in();
        match (known.contains(lens) || ROLES.contains(&lens.as_str()), &self.charter) {
            (true, Some(_)) => Some(format!("the name {lens} is taken; give your own lens another")),
            (_, None) if !known.contains(lens) => {
                let names = known.iter().map(Lens::as_str).collect::<Vec<_>>().join(", ");
                Some(format!("there is no lens \"{lens}\"; there are {names}. One of your own needs a `charter`"))
            }
            _ => (lens.as_str().len() > LENS_BYTES_MAX)
                .then(|| format!("a lens's name may have {LENS_BYTES_MAX} characters")),
        }
    }
}

fn known_version<'de, D: Deserializer<'de>>(deserializer: D) -> Result<(), D::Error> {
    match u32::deserialize(deserializer)? {
        POLICY_VERSION => Ok(()),
        other => Err(D::Error::custom(format!("this prosecute reads version {POLICY_VERSION}, not {other}"))),
    }
}

fn severity<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Severity>, D::Error> {
    let word = String::deserialize(deserializer)?;
    Severity::from_word(&word).map(Some).ok_or_else(|| D::Error::unknown_variant(&word, Severity::WORDS))
}

fn undecided<'de, D: Deserializer<'de>>(deserializer: D) -> Result<UndecidedPolicy, D::Error> {
    let word = String::deserialize(deserializer)?;
    UndecidedPolicy::from_word(&word).ok_or_else(|| D::Error::unknown_variant(&word, UndecidedPolicy::WORDS))
}

fn passes<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<u32>, D::Error> {
    match u32::deserialize(deserializer)? {
        passes @ 1..=PASSES_MAX => Ok(Some(passes)),
        _ => Err(D::Error::custom(format!("passes must be from 1 to {PASSES_MAX}"))),
    }
}

fn share<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<f64>, D::Error> {
    match f64::deserialize(deserializer)? {
        share @ 0.0..=1.0 => Ok(Some(share)),
        _ => Err(D::Error::custom("a recall is from 0 to 1, such as 0.7")),
    }
}

fn dollars<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Usd>, D::Error> {
    f64::deserialize(deserializer)?.to_string().parse().map(Some).map_err(D::Error::custom)
}

fn duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Duration>, D::Error> {
    humantime::parse_duration(&String::deserialize(deserializer)?).map(Some).map_err(D::Error::custom)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_key_is_read() {
        let text = "version = 1\n[gate]\nseverity = 'High'\ntraced = false\nundecided = 'Warn'\n\
                    [caps]\npasses = 3\nusd = 2\ntokens = 9\ntime = '90s'\n[rails]\ncommand = 'make test'\n";
        let policy = Policy::parse(text.as_bytes(), "base").unwrap();
        assert_eq!(policy.gate(), Gate { severity: Severity::High, traced: false, undecided: UndecidedPolicy::Warn });
        let CapsPolicy { passes, usd, tokens, time, .. } = policy.caps;
        assert_eq!((passes, usd, tokens), (Some(3), Some(Usd::dollars(2)), Some(9)));
        assert_eq!((time, policy.rails.command), (Some(Duration::from_secs(90)), Some("make test".into())));
    }

    #[test]
    fn mistakes_are_named_with_their_line() {
        for (text, expected) in [
            ("[rails]\nfrozn = []", "unknown field `frozn`, expected one of `frozen`, `command`"),
            ("[[project]]\npath = '../out'", "must be a directory of the repository"),
            ("[[project]]\nservices = ['oracle']", "a service is"),
            ("\nmodel = 'openai/gpt'", "unknown field `model`"),
            ("[rails]\ncommand = ' '", "the command is empty"),
            ("[gate]\nseverity = 'grave'", "`low`, `medium`, `high`, `critical`"),
            ("[gate]\nundecided = 'pass'", "`block` or `warn`"),
            ("[caps]\nusd = -1", "not an amount of dollars"),
            ("[rails]\nfrozen = ['tests\\unit']", "is not a pattern"),
            ("[calibration]\nmin_recall = 70", "from 0 to 1"),
            ("\n[lens.securty]", "there are correctness, security"),
            ("[lens.security]\nskip = []", "`paths`, `ignore`, `charter`"),
            ("\n[lens.security]\ncharter = 'a.md'", "the name security is taken"),
            ("[lens.own]\ncharter = '../a.md'", "must be a file of the repository"),
            ("\nversion = 2", "reads version 1"),
        ] {
            let message = Policy::parse(text.as_bytes(), "base").unwrap_err().to_string();
            assert!(message.contains(expected) && message.contains("line 2"), "{message}");
        }
    }
}
