//! From the flags on models to something that a worker can call.

use std::env;
use std::path::{Path, PathBuf};

use prosecute_backend::Limits;
use prosecute_protocol::{AskedCaps, Caps};
use prosecute_worker::{Model, ModelName, ModelSettings, Price, PriceTable};

use crate::args::{ModelArgs, PaceArgs};
use crate::error::CliError;

pub(crate) const OUTPUT_TOKENS_USUAL: u64 = 16_000;

pub(crate) fn absolute(path: &Path) -> PathBuf {
    std::path::absolute(path).unwrap_or_else(|_| path.to_owned())
}

pub(crate) fn price(model: &ModelArgs) -> Result<Option<Price>, CliError> {
    let table = PriceTable::load(model.prices.as_deref())?;
    Ok(model.price.or(model.model.as_ref().and_then(|name| name.price(&table))))
}

/// The model, and those that stand in for it.
pub(crate) fn settings(given: &ModelArgs, pace: PaceArgs) -> Result<(ModelSettings, Vec<ModelSettings>), CliError> {
    let name = given.model.clone().ok_or(CliError::NoModel)?;
    let model = ModelSettings {
        name: name.recording().map_or(name, |directory| ModelName::replay(&absolute(&directory))),
        base_url: given.base_url.clone(),
        price: price(given)?,
        effort: given.effort.clone(),
        max_output_tokens: pace.max_output_tokens.unwrap_or(OUTPUT_TOKENS_USUAL),
    };
    // With fewer, one vendor's key could go to another's address.
    if [given.fallback_base_url.len(), given.fallback_price.len()]
        .iter()
        .any(|given_for| ![0, given.fallback.len()].contains(given_for))
    {
        return Err(CliError::UnpairedFallback);
    }
    let table = PriceTable::load(given.prices.as_deref())?;
    let fallback = |(index, name): (usize, &ModelName)| {
        let price = given.fallback_price.get(index).copied().or(name.price(&table));
        if model.price.is_some() && price.is_none() {
            return Err(CliError::UnpricedFallback(name.clone()));
        }
        let (name, base_url) = (name.clone(), given.fallback_base_url.get(index).cloned());
        Ok(ModelSettings { name, base_url, price, effort: None, max_output_tokens: model.max_output_tokens })
    };
    let fallbacks = given.fallback.iter().enumerate().map(fallback).collect::<Result<_, _>>()?;
    Ok((model, fallbacks))
}

pub(crate) fn prepare(model: &ModelSettings, fallbacks: &[ModelSettings]) -> Result<(Model, Vec<Model>), CliError> {
    let prepare = |settings| Model::prepare(settings, |name| env::var(name).ok());
    Ok((prepare(model)?, fallbacks.iter().map(prepare).collect::<Result<_, _>>()?))
}

pub(crate) fn limits(pace: PaceArgs) -> Limits {
    Limits { requests: pace.rpm, input_tokens: pace.tpm, output_tokens: pace.output_tpm, concurrency: None }
}

/// The defaults, with what was asked for.
pub(crate) fn caps(asked: AskedCaps, model: Option<&ModelName>, price: Option<Price>) -> Result<Caps, CliError> {
    let caps = Caps::usual(price.is_some()).with(asked);
    match model {
        Some(name) if caps.usd.is_some() && price.is_none() => Err(CliError::NoPrice(name.clone())),
        _ => Ok(caps),
    }
}
