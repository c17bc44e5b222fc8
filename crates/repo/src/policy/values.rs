//! Parses and checks single values of `prosecute.toml`. Each function is named in a `deserialize_with` attribute.

use std::collections::BTreeMap;
use std::time::Duration;

use prosecute_protocol::case::UndecidedPolicy;
use prosecute_protocol::finding::Severity;
use prosecute_protocol::limits::PASSES_MAX;
use prosecute_protocol::money::Usd;
use serde::de::Error;
use serde::{Deserialize, Deserializer};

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

pub(super) fn env_file<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    file(deserializer)
}

pub(super) fn variables<'de, D: Deserializer<'de>>(deserializer: D) -> Result<BTreeMap<String, String>, D::Error> {
    BTreeMap::deserialize(deserializer)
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
