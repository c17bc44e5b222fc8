//! Who may call the API, and what each team may spend and use.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use prosecute_protocol::ids::{Pool, Team};
use prosecute_protocol::limits::CONFIG_BYTES_MAX;
use prosecute_protocol::money::Dollars;
use prosecute_repo::text_file::{self, TextError};
use serde::Deserialize;
use sha2::{Digest, Sha256};

const FILE_VERSION: u32 = 1;
const HASHED: &str = "sha256:";

#[derive(Debug, thiserror::Error)]
pub enum TeamsError {
    #[error("{file} does not describe teams: {problem}\nCorrect it; docs/service.md shows the form")]
    Invalid { file: String, problem: String },
    #[error("PROSECUTE_TOKEN {0}")]
    Token(String),
    #[error(transparent)]
    Text(#[from] TextError),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct TeamsFile {
    version: Option<u32>,
    team: BTreeMap<Team, TeamSettings>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct TeamSettings {
    /// Each as it is, or as `sha256:` and its hash in hex.
    tokens: Vec<String>,
    pub(crate) usd_a_case: Option<Dollars>,
    pub(crate) usd_a_day: Option<Dollars>,
    pub(crate) usd_a_month: Option<Dollars>,
    /// None for all.
    pub(crate) pools: Option<Vec<Pool>>,
    pub(crate) sees_all_spend: bool,
}

impl TeamSettings {
    pub(crate) fn has_budget(&self) -> bool {
        self.usd_a_day.or(self.usd_a_month).is_some()
    }
}

#[derive(Default)]
pub struct Teams {
    settings: BTreeMap<Team, TeamSettings>,
    /// By hash, so that the time of a lookup tells nothing of a token.
    tokens: HashMap<String, Team>,
}

fn hash(token: &str) -> String {
    hex::encode(Sha256::digest(token))
}

impl Teams {
    /// `token` is for the team `default`.
    pub fn load(file: Option<&Path>, token: Option<&str>) -> Result<Self, TeamsError> {
        let mut teams = Self::default();
        if let Some(token) = token {
            teams.admit(token.trim(), &Team::default()).map_err(TeamsError::Token)?;
        }
        if let Some(file) = file {
            let text = text_file::read(file, CONFIG_BYTES_MAX)?;
            teams.read(&text).map_err(|problem| TeamsError::Invalid { file: file.display().to_string(), problem })?;
        }
        if teams.is_open() || token.is_some() {
            teams.settings.entry(Team::default()).or_default();
        }
        Ok(teams)
    }

    fn read(&mut self, text: &str) -> Result<(), String> {
        // The parser's own message would quote the line, and with it a token.
        let file: TeamsFile = toml::from_str(text).map_err(|error| {
            let line =
                error.span().and_then(|span| text.get(..span.start)).map_or(1, |it| it.matches('\n').count() + 1);
            let parts: Vec<_> = error.message().split('"').collect();
            let ends = if parts.len() > 1 { [parts[0], "\"…\"", parts[parts.len() - 1]] } else { [parts[0], "", ""] };
            format!("line {line}: {}", ends.concat())
        })?;
        if let Some(version) = file.version.filter(|version| *version != FILE_VERSION) {
            return Err(format!("it has version {version}, and this prosecute reads {FILE_VERSION}"));
        }
        for (team, mut settings) in file.team {
            for token in std::mem::take(&mut settings.tokens) {
                self.admit(&token, &team).map_err(|problem| format!("a token of team {team} {problem}"))?;
            }
            self.settings.insert(team, settings);
        }
        if self.is_open() && self.settings.keys().any(|team| *team != Team::default()) {
            return Err("no team has a token, so nobody could act for one".to_owned());
        }
        Ok(())
    }

    fn admit(&mut self, token: &str, team: &Team) -> Result<(), String> {
        let hash = match token.strip_prefix(HASHED) {
            Some(hash) if hex::decode(hash).is_ok_and(|bytes| bytes.len() == 32) => hash.to_lowercase(),
            Some(_) => return Err(format!("has no 64 hex digits after {HASHED}")),
            None if token.is_empty() => return Err("is empty; make one with `openssl rand -hex 32`".to_owned()),
            None if token.bytes().all(|byte| byte.is_ascii_graphic()) => hash(token),
            None => return Err("holds a space or a character that no header can carry".to_owned()),
        };
        match self.tokens.insert(hash, team.clone()) {
            Some(other) if other != *team => Err(format!("is also one of team {other}")),
            _ => Ok(()),
        }
    }

    /// With no tokens, whoever can connect is the team `default`.
    pub(crate) fn is_open(&self) -> bool {
        self.tokens.is_empty()
    }

    pub(crate) fn holder_of(&self, token: &str) -> Option<&Team> {
        self.tokens.get(&hash(token))
    }

    /// None for a team that was removed, whose open cases go on under their own caps.
    pub(crate) fn settings(&self, team: &Team) -> Option<&TeamSettings> {
        self.settings.get(team)
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &Team> {
        self.settings.keys()
    }
}
