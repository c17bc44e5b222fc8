//! The limits on what one case may spend.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::money::{Dollars, Usd};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Caps {
    pub passes: u32,
    /// None only if no model of the case has a price.
    pub usd: Option<Usd>,
    pub tokens: u64,
    pub time_ms: u64,
}

impl Caps {
    /// Returns the default caps. `priced` says whether any model has a price, and so whether dollars are capped.
    pub fn usual(priced: bool) -> Self {
        Self {
            passes: 8,
            usd: priced.then_some(Usd::dollars(20)),
            tokens: 30_000_000,
            time_ms: 60 * 60 * 1000,
        }
    }

    /// Returns these caps, with each cap that was asked for in place of the old value.
    pub fn with(self, asked: AskedCaps) -> Self {
        Self {
            passes: asked.passes.unwrap_or(self.passes),
            usd: asked.usd.map(|dollars| dollars.0).or(self.usd),
            tokens: asked.tokens.unwrap_or(self.tokens),
            time_ms: asked.time_ms.unwrap_or(self.time_ms),
        }
    }
}

/// Limits on one case. A cap that is left out stays as it is, or takes its default.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct AskedCaps {
    pub passes: Option<u32>,
    #[schema(value_type = Option<f64>)]
    pub usd: Option<Dollars>,
    pub tokens: Option<u64>,
    pub time_ms: Option<u64>,
}

impl AskedCaps {
    pub fn or(self, other: Self) -> Self {
        Self {
            passes: self.passes.or(other.passes),
            usd: self.usd.or(other.usd),
            tokens: self.tokens.or(other.tokens),
            time_ms: self.time_ms.or(other.time_ms),
        }
    }
}

impl From<Caps> for AskedCaps {
    fn from(
        Caps {
            passes,
            usd,
            tokens,
            time_ms,
        }: Caps,
    ) -> Self {
        Self {
            passes: Some(passes),
            usd: usd.map(Dollars),
            tokens: Some(tokens),
            time_ms: Some(time_ms),
        }
    }
}

/// A limit that can end a case before its review has converged.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Cap {
    Passes,
    Usd,
    Tokens,
    Time,
    /// The team's budget for the day or the month.
    Budget,
    /// The number of rounds of fixes to the change.
    Rounds,
}
