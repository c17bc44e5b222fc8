//! From the flags on models to something that a worker can call.

use std::env;
use std::path::{Path, PathBuf};

use prosecute_backend::Limits;
use prosecute_protocol::case::{AskedCaps, Caps, Cast, Opening};
use prosecute_repo::Change;
use prosecute_worker::{Model, ModelName, ModelSettings, Price, PriceTable};

use crate::args::{ModelArgs, PaceArgs, RunArgs};
use crate::cases::Launch;
use crate::casting::Casting;
use crate::error::CliError;

const RECORDED: &str = "the model's replies are recorded ones; the loop and every sandbox run are live";
const OUTPUT_TOKENS_USUAL: u64 = 16_000;

pub(crate) fn absolute(path: &Path) -> PathBuf {
    std::path::absolute(path).unwrap_or_else(|_| path.to_owned())
}

fn anchored(name: &ModelName) -> ModelName {
    name.anchored(&absolute(Path::new(".")))
}

pub(crate) fn price(model: &ModelArgs) -> Result<Option<Price>, CliError> {
    let table = PriceTable::load(model.prices.as_deref())?;
    Ok(model.price.or(model.model.as_ref().and_then(|name| name.price(&table))))
}

/// The model, and those that stand in for it.
pub(crate) fn settings(given: &ModelArgs, pace: PaceArgs) -> Result<(ModelSettings, Vec<ModelSettings>), CliError> {
    let name = given.model.clone().ok_or(CliError::NoModel)?;
    let model = ModelSettings {
        name: anchored(&name),
        base_url: given.base_url.clone(),
        price: price(given)?,
        effort: given.effort.clone(),
        max_output_tokens: pace.max_output_tokens.unwrap_or(OUTPUT_TOKENS_USUAL),
        command_time: pace.command_time,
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
        let (name, base_url) = (anchored(name), given.fallback_base_url.get(index).cloned());
        Ok(ModelSettings { name, base_url, price, effort: None, ..model.clone() })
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

/// The defaults, with what was asked for. The usual dollar cap binds those of the models that have a price.
pub(crate) fn caps<'a>(
    asked: AskedCaps,
    models: impl Iterator<Item = (&'a ModelName, Option<Price>)>,
) -> Result<Caps, CliError> {
    let (priced, unpriced): (Vec<_>, Vec<_>) = models.partition(|(_, price)| price.is_some());
    match unpriced.first().filter(|_| asked.usd.is_some()) {
        Some((name, _)) if name.is_command() => Err(CliError::CommandCapped),
        Some((name, _)) => Err(CliError::NoPrice((*name).clone())),
        None => Ok(Caps::usual(!priced.is_empty()).with(asked)),
    }
}

impl Launch {
    /// Gives it all its models. Returns what a reader of the report should know of them.
    pub(crate) fn hire(&mut self, given: &RunArgs, change: &Change) -> Result<Vec<String>, CliError> {
        let (model, fallbacks) = settings(&given.model, given.pace)?;
        let (table, own) =
            (PriceTable::load(given.model.prices.as_deref())?, || [&model].into_iter().chain(&fallbacks));
        let Casting { parts, notes } =
            given.casting.cast(&own().map(|it| it.name.clone()).collect::<Vec<_>>(), change, &table)?;
        let (urls, prices) = (&given.cast_settings.cast_base_url, &given.cast_settings.cast_price);
        let is_cast = |name: &&ModelName| {
            given.casting.cast.iter().any(|(_, models)| models.contains(name)) && own().all(|it| it.name != **name)
        };
        if let Some(stray) = urls.iter().map(|it| &it.0).chain(prices.iter().map(|it| &it.0)).find(|it| !is_cast(it)) {
            return Err(CliError::NotCast(stray.clone()));
        }
        let settings_of = |name: &ModelName| {
            let url = urls.iter().find(|(model, _)| model == name).map(|(_, url)| url);
            let price = prices.iter().find(|(model, _)| model == name).map(|(_, price)| *price).or(name.price(&table));
            // One provider has one key, which goes to one address.
            let base_url = url.or(model.base_url.as_ref().filter(|_| name.has_provider_of(&model.name))).cloned();
            let name = anchored(name);
            own().find(|it| it.name == name).cloned().unwrap_or(ModelSettings {
                name,
                base_url,
                price,
                effort: None,
                ..model.clone()
            })
        };
        (self.cast, self.supporting) = (Cast::default(), Vec::new());
        for (part, names) in parts {
            for settings in names.iter().map(settings_of) {
                self.cast.0.entry(part.clone()).or_default().push(settings.served());
                self.supporting.extend((settings != model && !self.supporting.contains(&settings)).then_some(settings));
            }
        }
        (self.model, self.fallbacks) = (Some(model), fallbacks);
        let unpriced =
            self.models().filter(|it| it.price.is_none()).map(|it| Opening::note_on_unpriced(&it.name.to_string()));
        Ok(unpriced.chain(self.is_replayed().then(|| RECORDED.to_owned())).chain(notes).collect())
    }

    /// Without the fallbacks.
    fn models(&self) -> impl Iterator<Item = &ModelSettings> {
        self.model.iter().chain(&self.supporting)
    }

    pub(crate) fn is_replayed(&self) -> bool {
        self.models().any(|it| it.name.recording().is_some())
    }

    pub(crate) fn caps(&self, asked: AskedCaps) -> Result<Caps, CliError> {
        caps(asked, self.models().chain(&self.fallbacks).map(|it| (&it.name, it.price)))
    }

    /// Each with its fallbacks.
    pub(crate) fn prepare(&self) -> Result<Vec<(Model, Vec<Model>)>, CliError> {
        let own = self.model.iter().map(|model| prepare(model, &self.fallbacks));
        own.chain(self.supporting.iter().map(|model| prepare(model, &[]))).collect()
    }

    /// For a case that is resumed. A new address is also that of each model that shared the old one.
    pub(crate) fn adjust(&mut self, pace: PaceArgs, base_url: Option<String>) {
        self.pace = pace.or(self.pace);
        let Some(own) = self.model.clone() else { return };
        for model in self.model.iter_mut().chain(&mut self.supporting) {
            if model.name.has_provider_of(&own.name) && model.base_url == own.base_url {
                model.base_url = base_url.clone().or(model.base_url.take());
            }
        }
        for model in self.model.iter_mut().chain(&mut self.supporting).chain(&mut self.fallbacks) {
            model.max_output_tokens = self.pace.max_output_tokens.unwrap_or(OUTPUT_TOKENS_USUAL);
            model.command_time = self.pace.command_time;
        }
    }
}
