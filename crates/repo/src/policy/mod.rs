//! Parses `prosecute.toml`, and answers what the policy means for a lens or a path.

pub(crate) mod filters;
pub(crate) mod globs;
pub(crate) mod init;
pub(crate) mod left_out;
pub(crate) mod schema;
mod values;

use std::collections::BTreeMap;
use std::path::Path;

use prosecute_protocol::calibration::RecallRequirement;
use prosecute_protocol::case::{FileHash, Gate, Stage};
use prosecute_protocol::ids::Lens;
use prosecute_protocol::limits::{CONFIG_BYTES_MAX, LENSES_MAX};
use prosecute_protocol::time::milliseconds;
use serde::Deserialize;
use toml::Spanned;

use self::globs::passes_filter;
use self::schema::{
    CalibrationPolicy, CapsPolicy, CastingPolicy, GatePolicy, LensPolicy, ProjectPolicy, RailsPolicy, ReviewPolicy,
};
use crate::RepoError;
use crate::diff::FileDiff;
use crate::text::decode::decode;
use crate::text::text_file;

pub const POLICY_FILE: &str = "prosecute.toml";

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Policy {
    #[serde(deserialize_with = "values::known_version")]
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

/// Tells which paths the policy in a working tree protects, without starting git.
pub struct FrozenPaths(Policy);

impl FrozenPaths {
    pub fn of_working_tree(root: &Path) -> Result<Self, RepoError> {
        let path = root.join(POLICY_FILE);
        let bytes = if path.exists() {
            text_file::read_bytes(&path, CONFIG_BYTES_MAX)?
        } else {
            Vec::new()
        };
        Policy::parse(&bytes, "the working tree").map(Self)
    }

    pub fn contains(&self, path: &str) -> bool {
        self.0.freezes(path)
    }
}

impl Policy {
    /// Parses and checks a policy file. `side` says where the file is, for the error.
    pub(crate) fn parse(bytes: &[u8], side: &str) -> Result<Self, RepoError> {
        let error = |problem: String| RepoError::Policy {
            side: side.to_owned(),
            problem: problem.trim_end().into(),
        };
        let text = text_file::normalise(&decode(bytes), "it").map_err(|cause| error(cause.to_string()))?;
        let policy = Self::from_toml(&text).map_err(|cause| error(cause.to_string()))?;
        for project in &policy.projects {
            if let Some(path) = &project.env_file
                && project.env_file_in_tree().is_none()
            {
                let line = text[..path.span().end].lines().count();
                return Err(error(format!(
                    "at line {line}, the env_file {:?} lies outside the repository; name a tracked file, by its path \
                     from the project's directory",
                    path.get_ref()
                )));
            }
        }
        for (lens, settings) in &policy.lenses {
            if let Some(problem) = settings.problem(lens.get_ref()) {
                let line = text[..lens.span().end].lines().count();
                return Err(error(format!("at line {line}, {problem}")));
            }
        }
        if policy.lenses(Stage::Change, true).len() > LENSES_MAX {
            return Err(error(format!(
                "there may be {LENSES_MAX} lenses, with those that are built in"
            )));
        }
        Ok(Self {
            hash: Some(FileHash::of(POLICY_FILE, bytes)),
            ..policy
        })
    }

    fn from_toml(text: &str) -> Result<Self, toml::de::Error> {
        let mut table = toml::de::DeTable::parse(text)?;
        values::keep_decimals_as_written(table.get_mut());
        Self::deserialize(toml::de::Deserializer::from(table)).map_err(|mut error| {
            error.set_input(Some(text));
            error
        })
    }

    /// Returns the team's own lenses, with the paths of their charters.
    pub(crate) fn charters(&self) -> impl Iterator<Item = (&Lens, &str)> {
        self.lenses
            .iter()
            .filter_map(|(lens, settings)| Some((lens.get_ref(), settings.charter.as_deref()?)))
    }

    /// Returns the lenses of a stage. Only the change stage also has the surface lens and the team's own lenses.
    pub(crate) fn lenses(&self, stage: Stage, wants_surface: bool) -> Vec<Lens> {
        let mut lenses = Lens::of_stage(stage);
        if stage == Stage::Change {
            if wants_surface || self.of_lens(&Lens::surface()).is_some() {
                lenses.push(Lens::surface());
            }
            lenses.extend(self.charters().map(|(lens, _)| lens.clone()));
        }
        lenses
    }

    fn of_lens(&self, lens: &Lens) -> Option<&LensPolicy> {
        self.lenses
            .iter()
            .find(|(name, _)| name.get_ref() == lens)
            .map(|(_, settings)| settings)
    }

    /// Whether a change may not edit the path. Charters are frozen too, because they are part of the gate.
    pub(crate) fn freezes(&self, path: &str) -> bool {
        self.rails.frozen.matches(path) || self.charters().any(|(_, charter)| charter == path)
    }

    /// Whether the lens reads the file. The old path or the new path is enough, so that a move hides nothing.
    pub(crate) fn lets_read(&self, lens: &Lens, file: &FileDiff) -> bool {
        [file.base_path(), &file.path].into_iter().any(|path| {
            let admits = |settings: &LensPolicy| passes_filter(path, settings.paths.as_ref(), &settings.ignore);
            path == POLICY_FILE || self.review.include.matches(path) || self.of_lens(lens).is_none_or(admits)
        })
    }

    pub(crate) fn recall_requirement(&self) -> RecallRequirement {
        let CalibrationPolicy {
            required,
            max_age,
            min_recall,
        } = self.calibration;
        RecallRequirement {
            required,
            max_age_ms: max_age.map(milliseconds),
            min_recall,
        }
    }

    pub(crate) fn gate(&self) -> Gate {
        let default = Gate::default();
        Gate {
            severity: self.gate.severity.unwrap_or(default.severity),
            traced: self.gate.traced.unwrap_or(default.traced),
            undecided: self.gate.undecided,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use prosecute_protocol::case::UndecidedPolicy;
    use prosecute_protocol::finding::Severity;
    use prosecute_protocol::money::Usd;

    use super::*;

    #[test]
    fn every_key_is_read() {
        let text = "version = 1\n[gate]\nseverity = 'High'\ntraced = false\nundecided = 'Warn'\n\
                    [caps]\npasses = 3\nusd = 2\ntokens = 9\ntime = '90s'\n[rails]\ncommand = 'make test'\n";
        let policy = Policy::parse(text.as_bytes(), "base").unwrap();
        assert_eq!(
            policy.gate(),
            Gate {
                severity: Severity::High,
                traced: false,
                undecided: UndecidedPolicy::Warn
            }
        );
        let CapsPolicy {
            passes,
            usd,
            tokens,
            time,
            ..
        } = policy.caps;
        assert_eq!((passes, usd, tokens), (Some(3), Some(Usd::dollars(2)), Some(9)));
        assert_eq!(
            (time, policy.rails.command),
            (Some(Duration::from_secs(90)), Some("make test".into()))
        );
    }

    #[test]
    fn variables_are_kept_as_written_and_their_file_may_lie_above_the_project() {
        let text = "[[project]]\npath = 'apps/api'\nenv_file = '../.env.example'\n\
                    env = { PORT = 8000, DEBUG = true, VERSION = 3.10, _URL = '${HOST}/a', EMPTY = '' }";
        let project = &Policy::parse(text.as_bytes(), "base").unwrap().projects[0];
        assert_eq!(project.env_file_in_tree().unwrap(), "apps/.env.example");
        let variables = project.env.iter().map(|(name, value)| format!("{name}={value}"));
        assert_eq!(
            Vec::from_iter(variables),
            ["DEBUG=true", "EMPTY=", "PORT=8000", "VERSION=3.10", "_URL=${HOST}/a"]
        );
    }

    #[test]
    fn mistakes_are_named_with_their_line() {
        for (text, expected) in [
            (
                "[rails]\nfrozn = []",
                "unknown field `frozn`, expected one of `frozen`, `command`",
            ),
            ("[[project]]\npath = '../out'", "must be a directory of the repository"),
            ("[[project]]\nservices = ['oracle']", "a service is"),
            ("[[project]]\nenv_file = '../.env'", "lies outside the repository"),
            ("[[project]]\nenv_file = '/etc/app.env'", "from the project's directory"),
            ("[[project]]\nenv_file = 'config\\app.env'", "with forward slashes"),
            ("[[project]]\nenv_file = ''", "must be the path of a file"),
            (
                "[[project]]\nenv = { 'APP-ENV' = 'a' }",
                "is not the name of a variable",
            ),
            ("[[project]]\nenv = { 2FA = 'a' }", "start with no digit"),
            ("[[project]]\nenv = { '' = 'a' }", "is not the name of a variable"),
            ("[[project]]\nenv = { HOSTS = ['a'] }", "put anything else in quotes"),
            ("[[project]]\nenv = { A = \"\\u0000\" }", "cannot hold a NUL"),
            ("[[project]]\nenv = { A = '${{ secrets.A }}' }", "only in a CI workflow"),
            ("[[project]]\nenv = ['A=1']", "a table of variables, such as"),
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
