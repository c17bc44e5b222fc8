//! Which caps apply to a case.
//!
//! The default dollar cap binds only the models that have a price. A dollar cap that somebody has set must bind every
//! model, so it is refused if any model lacks a price.

use prosecute_protocol::case::{AskedCaps, Caps};
use prosecute_protocol::fleet::ServedModel;
use prosecute_protocol::money::{Dollars, Usd};
use prosecute_protocol::report::Spend;

/// What a team may spend. The default, which is for a single machine, sets no limit.
#[derive(Debug, Clone, Copy, Default)]
pub struct TeamLimits {
    pub usd_per_case: Option<Usd>,
    /// Whether the team has a budget for the day or the month.
    pub has_budget: bool,
}

impl TeamLimits {
    /// Returns the team's limit for one case, if more than that is asked for.
    pub fn exceeded_by(self, asked: AskedCaps) -> Option<Usd> {
        let Dollars(asked) = asked.usd?;
        self.usd_per_case.filter(|limit| asked > *limit)
    }
}

/// The name of a model whose calls a dollar cap could not count.
#[derive(Debug, Clone, PartialEq)]
pub struct UnpricedModel(pub String);

/// Returns the caps of a new case. `models` are all that may be called for the case.
pub fn for_opening(asked: AskedCaps, team: TeamLimits, models: &[ServedModel]) -> Result<Caps, UnpricedModel> {
    if asked.usd.is_some() || team.usd_per_case.is_some() || team.has_budget {
        require_prices(models)?;
    }
    let has_priced_model = models.iter().any(|model| model.priced);
    let mut caps = Caps::usual(has_priced_model).with(asked);
    if let Some(limit) = team.usd_per_case {
        caps.usd = Some(asked.usd.map_or(limit, |Dollars(usd)| usd.min(limit)));
    }
    Ok(caps)
}

/// Returns the caps of a case that is resumed. Adding a dollar cap requires a price for every model. If the case has a
/// dollar cap already, that cap can be changed even if some models have no price.
pub fn for_resuming(before: Caps, asked: AskedCaps, models: &[ServedModel]) -> Result<Caps, UnpricedModel> {
    if asked.usd.is_some() && before.usd.is_none() {
        require_prices(models)?;
    }
    Ok(before.with(asked))
}

/// Returns what is left of the caps on dollars and tokens after `spent`. The rounds of a builder share these caps.
pub fn remaining(caps: AskedCaps, spent: Spend) -> AskedCaps {
    let tokens_spent = spent.input_tokens.saturating_add(spent.output_tokens);
    AskedCaps {
        usd: caps.usd.map(|Dollars(usd)| Dollars(usd.saturating_sub(spent.usd))),
        tokens: caps.tokens.map(|tokens| tokens.saturating_sub(tokens_spent)),
        ..caps
    }
}

fn require_prices(models: &[ServedModel]) -> Result<(), UnpricedModel> {
    match models.iter().find(|model| !model.priced) {
        Some(model) => Err(UnpricedModel(model.name.clone())),
        None => Ok(()),
    }
}
