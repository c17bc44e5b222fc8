//! Parses and checks single values of `prosecute.toml`. Most functions are named in a `deserialize_with` attribute.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use prosecute_ecosystem::paths::file_name;
use prosecute_protocol::case::UndecidedPolicy;
use prosecute_protocol::finding::Severity;
use prosecute_protocol::limits::PASSES_MAX;
use prosecute_protocol::money::Usd;
use serde::de::{Error, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::clean_path;

const POLICY_VERSION: u32 = 1;

/// Refuses an empty command, which would always succeed.
pub(super) fn command<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    let command = String::deserialize(deserializer)?;
    if command.trim().is_empty() {
        return Err(D::Error::custom(
            "the command is empty; write one, or leave the key out",
        ));
    }
    Ok(Some(command))
}

pub(super) fn directory<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    let path = String::deserialize(deserializer)?;
    let clean = clean_path(&path).filter(|clean| !clean.contains('\\'));
    clean.ok_or_else(|| {
        D::Error::custom(format!(
            "{path:?} must be a directory of the repository, such as \"services/api\""
        ))
    })
}

pub(super) fn file<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    let path = String::deserialize(deserializer)?;
    let clean = clean_path(&path).filter(|clean| !clean.is_empty() && !clean.contains('\\'));
    clean.map(Some).ok_or_else(|| {
        D::Error::custom(format!(
            "{path:?} must be a file of the repository, such as \"lenses/money.md\""
        ))
    })
}

/// Checks only the form of the path. Whether the path stays in the repository depends on the project's own path.
pub(super) fn env_file<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Spanned<String>>, D::Error> {
    let spanned = Spanned::<String>::deserialize(deserializer)?;
    let path = spanned.get_ref();
    if path.starts_with(['/', '~']) || path.contains(['\\', '\0']) || matches!(file_name(path), "" | "." | "..") {
        return Err(D::Error::custom(format!(
            "{path:?} must be the path of a file from the project's directory, with forward slashes, such as \
             \".env.example\" or \"../.env.example\""
        )));
    }
    Ok(Some(spanned))
}

pub(super) fn is_variable_name(name: &str) -> bool {
    name.starts_with(|first: char| !first.is_ascii_digit())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

#[derive(Deserialize)]
#[serde(try_from = "String")]
struct VariableName(String);

impl TryFrom<String> for VariableName {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        if !is_variable_name(&name) {
            return Err(format!(
                "{name:?} is not the name of a variable; use letters, digits and _, and start with no digit"
            ));
        }
        Ok(Self(name))
    }
}

#[derive(Deserialize)]
#[serde(try_from = "toml::Value")]
struct VariableValue(String);

impl TryFrom<toml::Value> for VariableValue {
    type Error = &'static str;

    fn try_from(value: toml::Value) -> Result<Self, Self::Error> {
        match value {
            toml::Value::String(text) if text.contains('\0') => Err("a variable cannot hold a NUL; take it out"),
            toml::Value::String(text) if text.contains("${{") => {
                Err("${{ … }} has a meaning only in a CI workflow; write the value itself, or ${NAME} for a variable")
            }
            toml::Value::String(text) => Ok(Self(text)),
            toml::Value::Integer(_) | toml::Value::Boolean(_) => Ok(Self(value.to_string())),
            _ => Err("the value of a variable is a text, a number, true or false; put anything else in quotes"),
        }
    }
}

/// Reads a table of variables, whose decimals [`keep_decimals_as_written`] has turned into text.
pub(super) fn variables<'de, D: Deserializer<'de>>(deserializer: D) -> Result<BTreeMap<String, String>, D::Error> {
    struct Table;

    impl<'de> Visitor<'de> for Table {
        type Value = BTreeMap<String, String>;

        fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
            formatter.write_str("a table of variables, such as env = { APP_ENV = \"test\" }")
        }

        fn visit_map<A: MapAccess<'de>>(self, mut table: A) -> Result<Self::Value, A::Error> {
            let mut variables = BTreeMap::new();
            while let Some((VariableName(name), VariableValue(value))) = table.next_entry()? {
                variables.insert(name, value);
            }
            Ok(variables)
        }
    }

    deserializer.deserialize_map(Table)
}

/// Turns each decimal in the `env` of a project into text. As a number, the version 3.10 would become 3.1.
pub(super) fn keep_decimals_as_written(policy: &mut DeTable) {
    let Some(DeValue::Array(projects)) = policy.get_mut("project").map(Spanned::get_mut) else {
        return;
    };
    for project in projects.iter_mut() {
        if let DeValue::Table(project) = project.get_mut()
            && let Some(DeValue::Table(variables)) = project.get_mut("env").map(Spanned::get_mut)
        {
            for (_, value) in variables.iter_mut() {
                if let DeValue::Float(decimal) = value.get_ref() {
                    *value.get_mut() = DeValue::String(decimal.as_str().to_owned().into());
                }
            }
        }
    }
}

pub(super) fn known_version<'de, D: Deserializer<'de>>(deserializer: D) -> Result<(), D::Error> {
    match u32::deserialize(deserializer)? {
        POLICY_VERSION => Ok(()),
        other => Err(D::Error::custom(format!(
            "this prosecute reads version {POLICY_VERSION}, not {other}"
        ))),
    }
}

pub(super) fn severity<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Severity>, D::Error> {
    let word = String::deserialize(deserializer)?;
    Severity::from_word(&word)
        .map(Some)
        .ok_or_else(|| D::Error::unknown_variant(&word, Severity::WORDS))
}

pub(super) fn undecided<'de, D: Deserializer<'de>>(deserializer: D) -> Result<UndecidedPolicy, D::Error> {
    let word = String::deserialize(deserializer)?;
    UndecidedPolicy::from_word(&word).ok_or_else(|| D::Error::unknown_variant(&word, UndecidedPolicy::WORDS))
}

pub(super) fn passes<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<u32>, D::Error> {
    match u32::deserialize(deserializer)? {
        passes @ 1..=PASSES_MAX => Ok(Some(passes)),
        _ => Err(D::Error::custom(format!("passes must be from 1 to {PASSES_MAX}"))),
    }
}

pub(super) fn share<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<f64>, D::Error> {
    match f64::deserialize(deserializer)? {
        share @ 0.0..=1.0 => Ok(Some(share)),
        _ => Err(D::Error::custom("a recall is from 0 to 1, such as 0.7")),
    }
}

pub(super) fn dollars<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Usd>, D::Error> {
    f64::deserialize(deserializer)?
        .to_string()
        .parse()
        .map(Some)
        .map_err(D::Error::custom)
}

pub(super) fn duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Duration>, D::Error> {
    humantime::parse_duration(&String::deserialize(deserializer)?)
        .map(Some)
        .map_err(D::Error::custom)
}
