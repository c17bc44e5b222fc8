//! What a case has spent on model calls.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::money::{Usd, as_dollars};

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Spend {
    #[serde(with = "as_dollars")]
    #[schema(value_type = f64)]
    pub usd: Usd,
    /// All input tokens, including cached tokens.
    pub input_tokens: u64,
    pub output_tokens: u64,
    pub cached_input_tokens: u64,
    pub calls: u64,
    /// The calls whose usage the vendor never reported. Each is counted at the most that it could have cost.
    pub unknown_calls: u64,
    /// The part of `usd` that stands for the calls with unknown usage.
    #[serde(with = "as_dollars")]
    #[schema(value_type = f64)]
    pub unknown_usd: Usd,
    /// False for a model with no price: `usd` is then 0, whatever was billed.
    pub priced: bool,
}

impl std::ops::Add for Spend {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            usd: self.usd + other.usd,
            input_tokens: self.input_tokens.saturating_add(other.input_tokens),
            output_tokens: self.output_tokens.saturating_add(other.output_tokens),
            cached_input_tokens: self.cached_input_tokens.saturating_add(other.cached_input_tokens),
            calls: self.calls.saturating_add(other.calls),
            unknown_calls: self.unknown_calls.saturating_add(other.unknown_calls),
            unknown_usd: self.unknown_usd + other.unknown_usd,
            priced: self.priced || other.priced,
        }
    }
}
