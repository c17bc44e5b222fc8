//! From `--cast` and `--author-model` to the models of each part.

use std::collections::BTreeMap;

use prosecute_protocol::case::{REVIEW, ROLES};
use prosecute_protocol::ids::Lens;
use prosecute_protocol::limits::CAST_MODELS_MAX;
use prosecute_repo::Change;
use prosecute_report::inert;
use prosecute_worker::{Author, ModelName, PriceTable};

use crate::args::CastArgs;
use crate::error::CliError;
use crate::output;

#[derive(Default)]
pub(crate) struct Casting {
    pub(crate) parts: BTreeMap<String, Vec<ModelName>>,
    pub(crate) notes: Vec<String>,
}

impl CastArgs {
    fn author<'a>(&'a self, table: &'a PriceTable) -> Option<Author<'a>> {
        self.author_model.as_deref().map(|name| Author { name, table })
    }

    /// Another vendor's than the author's before all, and then the strongest, and then the first.
    pub(crate) fn preferred<'a>(&self, models: &'a [ModelName], table: &PriceTable) -> Option<&'a ModelName> {
        let author = self.author(table)?;
        models.iter().rev().max_by_key(|model| (!author.is_kin_of(model), author.tier_of(model)))
    }

    /// `own` is the case's model, and then its fallbacks. It is empty where a service chooses.
    pub(crate) fn cast(&self, own: &[ModelName], change: &Change, table: &PriceTable) -> Result<Casting, CliError> {
        let (lenses, mut casting) = (change.lenses(), Casting::default());
        let is_among = |part: &str, lenses: &[Lens]| lenses.iter().any(|lens| lens.as_str() == part);
        for (part, models) in &self.cast {
            if ROLES.contains(&part.as_str()) || is_among(part, &lenses) {
                casting.parts.entry(part.clone()).or_default().extend(models.iter().cloned());
            } else if is_among(part, &Lens::built_in()) {
                casting.notes.push(format!("the lens {part} is cast, and does not work on this case"));
            } else {
                let known: Vec<_> = ROLES.into_iter().chain(lenses.iter().map(Lens::as_str)).collect();
                return Err(CliError::NoSuchPart { part: part.clone(), known: known.join(", ") });
            }
        }
        if casting.parts.values().any(|models| models.len() > CAST_MODELS_MAX) {
            return Err(CliError::CastTooLarge);
        }
        let Some(author) = self.author(table) else {
            let unchecked = "policy refuses a reviewer that is weaker than the author, and no --author-model was given";
            casting.notes.extend(change.refuses_weaker().then(|| unchecked.to_owned()));
            return Ok(casting);
        };
        let is_kin = |model: &ModelName| author.is_kin_of(model);
        if let Some(other) = self.preferred(own, table).filter(|other| is_kin(&own[0]) && !is_kin(other)) {
            casting.parts.entry(REVIEW.to_owned()).or_insert(vec![other.clone()]);
        }
        for (_, models) in casting.parts.iter_mut().filter(|(part, _)| *part == REVIEW || is_among(part, &lenses)) {
            if !models.iter().all(is_kin) {
                models.retain(|model| !is_kin(model));
            }
        }
        let playing =
            |lens: &Lens| casting.parts.get(lens.as_str()).or(casting.parts.get(REVIEW)).map_or(own, Vec::as_slice);
        let reviewers: BTreeMap<_, _> = lenses.iter().flat_map(playing).map(|it| (it.to_string(), it)).collect();
        let mut warnings = Vec::new();
        for (name, reviewer) in &reviewers {
            match author.doubt_about(reviewer) {
                Some(doubt) if change.refuses_weaker() => return Err(CliError::WeakReviewer(doubt)),
                doubt => warnings.extend(doubt),
            }
            warnings.extend(
                is_kin(reviewer).then(|| format!("{name} is by the author's vendor, and may share its blind spots")),
            );
        }
        warnings.dedup();
        warnings.iter().for_each(|warning| output::tell(inert(&format!("warning: {warning}"))));
        let reviewers = reviewers.into_keys().collect::<Vec<_>>().join(", ");
        casting.notes.push(format!("{} wrote the change, and the reviewers are {reviewers}", author.name));
        casting.notes.extend(warnings);
        Ok(casting)
    }
}
