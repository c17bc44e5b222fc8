//! What `--dry-run` expects a case to cost. How much a model reads and thinks is a guess; the caps are not.

use prosecute_protocol::money::{Cost, Usage};
use prosecute_protocol::report::Estimate;

use crate::prices::Price;

pub(crate) const BYTES_PER_TOKEN: f64 = 3.5;
const DRY_PASSES: usize = 2;
/// The system prompt, the tools and the rules, which are cached with the dossier.
const PREAMBLE_TOKENS: u64 = 1100;
const TASK_TOKENS: u64 = 300;
const LOOKUP_TOKENS: u64 = 1500;
const OUTPUT_TOKENS_A_TURN: u64 = 800;
const REVIEW_TURNS: u64 = 2;
const DRAFT_TURNS: u64 = 4;
const DEFENCE_TURNS: u64 = 2;

fn conversation(price: &Price, dossier_bytes: usize, turns: u64, is_cached: bool) -> Cost {
    let prefix = PREAMBLE_TOKENS + (dossier_bytes as f64 / BYTES_PER_TOKEN) as u64;
    let turn = |number: u64| {
        let uncached_input = TASK_TOKENS + number * (LOOKUP_TOKENS + OUTPUT_TOKENS_A_TURN);
        let (cache_read, cache_write) = if is_cached || number > 0 { (prefix, 0) } else { (0, prefix) };
        price.cost(Usage { uncached_input, cache_read, cache_write, output: OUTPUT_TOKENS_A_TURN })
    };
    (0..turns).map(turn).fold(Cost::default(), |sum, cost| sum + cost)
}

/// Each reading is the bytes of a dossier, and the number of lenses that read it.
pub fn estimate(readings: &[(usize, usize)], price: Option<Price>) -> Estimate {
    let rates = price.unwrap_or(Price::FREE);
    let mut clean = Cost::default();
    for &(bytes, lenses) in readings {
        for review in 0..lenses * DRY_PASSES {
            clean += conversation(&rates, bytes, REVIEW_TURNS, review > 0);
        }
    }
    let ruling = |&(bytes, _)| {
        conversation(&rates, bytes, DRAFT_TURNS, false) + conversation(&rates, bytes, DEFENCE_TURNS, false)
    };
    Estimate {
        reviews: readings.iter().map(|(_, lenses)| lenses * DRY_PASSES).sum(),
        input_tokens: clean.usage.input(),
        output_tokens: clean.usage.output,
        usd: price.map(|_| clean.usd.as_f64()),
        usd_per_finding: price.map(|_| readings.iter().max().map(ruling).unwrap_or_default().usd.as_f64()),
    }
}
