//! The prices of tokens. The built-in table is `prices.toml`, and the user's entries override it.

use std::collections::BTreeMap;
use std::path::Path;
use std::str::FromStr;
use std::time::SystemTime;

use prosecute_protocol::limits::CONFIG_BYTES_MAX;
use prosecute_protocol::money::{Cost, Usage, Usd};
use prosecute_repo::text_file::{self, TextError};
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};

const TABLE_VERSION: u32 = 1;
const TOKENS_PER_RATE: u128 = 1_000_000;
/// The factor 1. Factors are parsed and stored like amounts of dollars.
const UNIT: u128 = Usd::dollars(1).0 as u128;

#[derive(Debug, thiserror::Error)]
pub enum PriceError {
    #[error("{0:?} is not a price; write dollars per million tokens as IN,OUT or IN,OUT,CACHE_READ,CACHE_WRITE")]
    BadPrice(String),
    #[error("{name} is not a price table: {problem}\nCorrect it; docs/models.md shows the form")]
    BadTable { name: String, problem: String },
    #[error(transparent)]
    Text(#[from] TextError),
}

/// What a model costs, in dollars per million tokens.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Price {
    usual: Rates,
    /// A number of input tokens, and the rates at which the whole of any longer request is billed.
    long: Option<(u64, Rates)>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
struct Rates {
    input: Usd,
    output: Usd,
    cache_read: Usd,
    cache_write: Usd,
}

impl Rates {
    /// If the cache's rates are not given, a read costs as much as plain input, and a write costs a quarter more.
    fn new(input: Usd, output: Usd, cache_read: Option<Usd>, cache_write: Option<Usd>) -> Self {
        let with_premium = input + Usd(input.0.div_ceil(4));
        Self {
            input,
            output,
            cache_read: cache_read.unwrap_or(input),
            cache_write: cache_write.unwrap_or(with_premium),
        }
    }

    /// Multiplies the three input rates by one factor and the output rate by another, rounding up.
    fn times(self, on_input: Usd, on_output: Usd) -> Self {
        let scale = |rate: Usd, factor: Usd| saturate((u128::from(rate.0) * u128::from(factor.0)).div_ceil(UNIT));
        Self {
            input: scale(self.input, on_input),
            output: scale(self.output, on_output),
            cache_read: scale(self.cache_read, on_input),
            cache_write: scale(self.cache_write, on_input),
        }
    }

    fn bill(self, usage: Usage) -> Usd {
        let items = [
            (usage.uncached_input, self.input),
            (usage.cache_read, self.cache_read),
            (usage.cache_write, self.cache_write),
            (usage.output, self.output),
        ];
        let amounts = items
            .iter()
            .map(|&(tokens, rate)| u128::from(tokens) * u128::from(rate.0));
        saturate(amounts.fold(0, u128::saturating_add).div_ceil(TOKENS_PER_RATE))
    }
}

fn saturate(nanos: u128) -> Usd {
    Usd(nanos.try_into().unwrap_or(u64::MAX))
}

impl Price {
    pub(crate) const FREE: Self = Self {
        usual: Rates {
            input: Usd(0),
            output: Usd(0),
            cache_read: Usd(0),
            cache_write: Usd(0),
        },
        long: None,
    };

    /// The price with the 10% that a cloud adds for keeping a request within one region.
    pub(crate) fn regional(self) -> Self {
        const FACTOR: Usd = Usd(Usd::dollars(11).0 / 10);
        Self {
            usual: self.usual.times(FACTOR, FACTOR),
            long: self.long.map(|(above, rates)| (above, rates.times(FACTOR, FACTOR))),
        }
    }

    fn rates_for(&self, input_tokens: u64) -> Rates {
        self.long
            .filter(|(above, _)| input_tokens > *above)
            .map_or(self.usual, |(_, rates)| rates)
    }

    pub(crate) fn cost(&self, usage: Usage) -> Cost {
        Cost {
            usd: self.rates_for(usage.input()).bill(usage),
            usage,
        }
    }

    /// The most that a call with up to these tokens can cost, whatever it reads from or writes to the cache.
    pub(crate) fn upper_bound(&self, input: u64, output: u64) -> Cost {
        let usage = Usage {
            uncached_input: input,
            output,
            ..Usage::default()
        };
        let at_dearest = |rates: Rates| {
            Rates {
                input: rates.input.max(rates.cache_write).max(rates.cache_read),
                ..rates
            }
            .bill(usage)
        };
        Cost {
            usd: at_dearest(self.usual).max(at_dearest(self.rates_for(input))),
            usage,
        }
    }
}

impl FromStr for Price {
    type Err = PriceError;

    fn from_str(text: &str) -> Result<Self, PriceError> {
        let usual = match text
            .split(',')
            .map(str::parse)
            .collect::<Result<Vec<Usd>, _>>()
            .as_deref()
        {
            Ok(&[input, output]) => Rates::new(input, output, None, None),
            Ok(&[input, output, read, write]) => Rates::new(input, output, Some(read), Some(write)),
            _ => return Err(PriceError::BadPrice(text.to_owned())),
        };
        Ok(Self { usual, long: None })
    }
}

/// A number in the table, read as an exact decimal.
#[derive(Debug, Clone, Copy)]
struct Amount(Usd);

impl<'de> Deserialize<'de> for Amount {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        f64::deserialize(deserializer)?
            .to_string()
            .parse()
            .map(Self)
            .map_err(D::Error::custom)
    }
}

/// One model in the table.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    tier: Option<u8>,
    input: Amount,
    output: Amount,
    cache_read: Option<Amount>,
    cache_write: Option<Amount>,
    long: Option<LongTier>,
    rise: Option<Rise>,
}

/// The factors by which the rates grow when a request has more than `above` input tokens.
#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(deny_unknown_fields)]
struct LongTier {
    above: u64,
    input: Amount,
    output: Amount,
}

/// An announced change of price: from the day `on`, all rates are multiplied by `times`.
#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(deny_unknown_fields)]
struct Rise {
    #[serde(deserialize_with = "day")]
    on: SystemTime,
    times: Amount,
}

fn day<'de, D: Deserializer<'de>>(deserializer: D) -> Result<SystemTime, D::Error> {
    humantime::parse_rfc3339(&format!("{}T00:00:00Z", String::deserialize(deserializer)?)).map_err(D::Error::custom)
}

/// The prices and tiers of models, by `PROVIDER/NAME`.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PriceTable {
    version: Option<u32>,
    models: BTreeMap<String, Entry>,
}

impl PriceTable {
    /// Loads the built-in table, and then the entries of the user's file.
    pub fn load(overrides: Option<&Path>) -> Result<Self, PriceError> {
        let mut table = Self::parse(include_str!("../prices.toml"), "the built-in table")?;
        if let Some(path) = overrides {
            let text = text_file::read(path, CONFIG_BYTES_MAX)?;
            table
                .models
                .extend(Self::parse(&text, &path.display().to_string())?.models);
        }
        Ok(table)
    }

    fn parse(text: &str, name: &str) -> Result<Self, PriceError> {
        let error = |problem: String| PriceError::BadTable {
            name: name.to_owned(),
            problem: problem.trim_end().into(),
        };
        let table: Self = toml::from_str(text).map_err(|cause| error(cause.to_string()))?;
        if let Some(model) = table.models.keys().find(|model| !model.contains('/')) {
            return Err(error(format!("{model:?} must be written \"PROVIDER/NAME\"")));
        }
        match table.version {
            None | Some(TABLE_VERSION) => Ok(table),
            Some(other) => Err(error(format!(
                "this prosecute reads version {TABLE_VERSION}, not {other}"
            ))),
        }
    }

    /// The tier of the entry with the longest name that is contained in `model`. Providers are ignored.
    pub fn tier(&self, model: &str) -> Option<u8> {
        let model = model.to_lowercase();
        let entries = self
            .models
            .iter()
            .filter_map(|(name, entry)| Some((name.split_once('/')?.1.to_lowercase(), entry.tier?)));
        entries
            .filter(|(name, _)| model.contains(name))
            .max_by_key(|(name, _)| name.len())
            .map(|(_, tier)| tier)
    }

    /// The model's price at the time `now`. A dated snapshot, such as `NAME-20261001`, costs what `NAME` does.
    pub(crate) fn price(&self, model: &str, now: SystemTime) -> Option<Price> {
        let is_date = |text: &str| text.replace('-', "").parse::<u32>().is_ok_and(|date| date > 20_000_000);
        let undated = model
            .match_indices('-')
            .find(|(at, _)| is_date(&model[at + 1..]) && model[at + 1..].starts_with("20"));
        let entry = self
            .models
            .get(model)
            .or_else(|| self.models.get(&model[..undated?.0]))?;
        let amount = |Amount(usd)| usd;
        let mut usual = Rates::new(
            entry.input.0,
            entry.output.0,
            entry.cache_read.map(amount),
            entry.cache_write.map(amount),
        );
        if let Some(rise) = entry.rise.filter(|rise| now >= rise.on) {
            usual = usual.times(rise.times.0, rise.times.0);
        }
        Some(Price {
            usual,
            long: entry
                .long
                .map(|tier| (tier.above, usual.times(tier.input.0, tier.output.0))),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn price(model: &str, day: &str) -> Option<Price> {
        PriceTable::load(None)
            .unwrap()
            .price(model, humantime::parse_rfc3339(&format!("{day}T12:00:00Z")).unwrap())
    }

    fn dollars(model: &str, day: &str, [uncached_input, cache_read, cache_write, output]: [u64; 4]) -> f64 {
        price(model, day)
            .unwrap()
            .cost(Usage {
                uncached_input,
                cache_read,
                cache_write,
                output,
            })
            .usd
            .as_f64()
    }

    #[test]
    fn bills_follow_the_list_prices() {
        assert_eq!(
            dollars("anthropic/claude-opus-5-6", "2026-12-25", [1000, 10_000, 2000, 500]),
            0.026
        );
        assert_eq!(
            dollars("anthropic/claude-opus-5-6-20261101", "2026-12-25", [1000, 0, 0, 0]),
            0.004
        );
        assert_eq!(
            dollars("openai/gpt-6.2-sol", "2026-12-25", [272_000, 0, 0, 1000]),
            0.554
        );
        assert_eq!(
            dollars("openai/gpt-6.2-sol", "2026-12-25", [272_000, 1000, 0, 1000]),
            1.1032
        );
        assert_eq!(
            dollars("gemini/gemini-3.8-flash", "2026-12-31", [1000, 0, 0, 1000]),
            0.0045
        );
        assert_eq!(
            dollars("gemini/gemini-3.8-flash", "2027-01-01", [1000, 0, 0, 1000]),
            0.009
        );
        assert_eq!(price("anthropic/claude-opus-5-6-turbo", "2026-12-25"), None);
    }

    #[test]
    fn no_call_costs_more_than_its_reservation() {
        let table = PriceTable::load(None).unwrap();
        let mut random = fastrand::Rng::with_seed(1);
        for price in table
            .models
            .keys()
            .filter_map(|model| table.price(model, SystemTime::now()))
        {
            for _ in 0..500 {
                let [uncached_input, cache_read, cache_write, output] =
                    [(); 4].map(|()| random.u64(..150_000) * random.u64(..2));
                let usage = Usage {
                    uncached_input,
                    cache_read,
                    cache_write,
                    output,
                };
                assert!(
                    price.cost(usage).usd <= price.upper_bound(usage.input() + random.u64(..2), output).usd,
                    "{usage:?}"
                );
            }
        }
    }
}
