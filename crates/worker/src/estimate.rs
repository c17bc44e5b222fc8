//! Estimates the cost of a case for `--dry-run`. How much a model reads and thinks is a guess, so only the caps are a
//! promise.

use prosecute_protocol::money::{Cost, Usage};
use prosecute_protocol::report::Estimate;

use crate::prices::Price;

pub(crate) const BYTES_PER_TOKEN: f64 = 3.5;
const DRY_PASSES: usize = 2;
/// The tokens of the system prompt, the tools and the rules, which are cached together with the dossier.
const PREAMBLE_TOKENS: u64 = 1100;
const TASK_TOKENS: u64 = 300;
const LOOKUP_TOKENS: u64 = 1500;
const OUTPUT_TOKENS_A_TURN: u64 = 800;
const REVIEW_TURNS: u64 = 2;
const DRAFT_TURNS: u64 = 4;
const DEFENCE_TURNS: u64 = 2;

/// Whether an earlier conversation has put the dossier into the vendor's cache.
#[derive(Clone, Copy, PartialEq)]
enum Cache {
    Cold,
    Warm,
}

/// The expected cost of one conversation of this many turns.
fn conversation(price: &Price, dossier_bytes: usize, turns: u64, cache: Cache) -> Cost {
    let prefix = PREAMBLE_TOKENS + (dossier_bytes as f64 / BYTES_PER_TOKEN) as u64;
    let turn = |number: u64| {
        let uncached_input = TASK_TOKENS + number * (LOOKUP_TOKENS + OUTPUT_TOKENS_A_TURN);
        let (cache_read, cache_write) = if cache == Cache::Warm || number > 0 {
            (prefix, 0)
        } else {
            (0, prefix)
        };
        price.cost(Usage {
            uncached_input,
            cache_read,
            cache_write,
            output: OUTPUT_TOKENS_A_TURN,
        })
    };
    (0..turns).map(turn).fold(Cost::default(), |sum, cost| sum + cost)
}

/// Estimates a case that finds nothing, and what each finding would add. Each element of `readings` is the size of a
/// dossier in bytes, and the number of lenses that read that dossier.
pub fn estimate(readings: &[(usize, usize)], price: Option<Price>) -> Estimate {
    let rates = price.unwrap_or(Price::FREE);
    let mut clean = Cost::default();
    for &(bytes, lenses) in readings {
        for review in 0..lenses * DRY_PASSES {
            let cache = if review == 0 { Cache::Cold } else { Cache::Warm };
            clean += conversation(&rates, bytes, REVIEW_TURNS, cache);
        }
    }
    let finding_cost = |&(bytes, _)| {
        conversation(&rates, bytes, DRAFT_TURNS, Cache::Cold) + conversation(&rates, bytes, DEFENCE_TURNS, Cache::Cold)
    };
    Estimate {
        reviews: readings.iter().map(|(_, lenses)| lenses * DRY_PASSES).sum(),
        input_tokens: clean.usage.input(),
        output_tokens: clean.usage.output,
        usd: price.map(|_| clean.usd.as_f64()),
        usd_per_finding: price.map(|_| readings.iter().max().map(finding_cost).unwrap_or_default().usd.as_f64()),
    }
}
