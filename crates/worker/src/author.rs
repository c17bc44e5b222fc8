//! Compares a reviewing model with the model that wrote the change, by maker and by tier.

use crate::model::ModelName;
use crate::prices::PriceTable;

/// A word in a model's name, and the maker of the models with that word.
const FAMILIES: [(&str, &str); 4] =
    [("claude", "anthropic"), ("gpt", "openai"), ("codex", "openai"), ("gemini", "gemini")];

/// The model that wrote the change.
pub struct Author<'a> {
    /// The model's name, with or without its provider.
    pub name: &'a str,
    pub table: &'a PriceTable,
}

/// The maker of a model, whichever provider serves it. For an unknown maker, the first word of the model's name stands
/// in.
fn maker(model: &str) -> String {
    let model = model.to_lowercase();
    let family = FAMILIES.iter().find(|(family, _)| model.contains(family)).map(|(_, maker)| *maker);
    let is_maker = |provider: &&str| FAMILIES.iter().any(|(_, maker)| maker == provider);
    let provider = model.split_once('/').map(|(provider, _)| provider).filter(is_maker);
    let name = model.rsplit('/').next().and_then(|name| name.split(|letter: char| !letter.is_alphabetic()).next());
    family.or(provider).or(name).unwrap_or_default().to_owned()
}

impl Author<'_> {
    /// Whether this model has the same maker as the author.
    pub fn is_kin_of(&self, model: &ModelName) -> bool {
        maker(self.name) == maker(&model.to_string())
    }

    /// The model's tier in the price table. A stronger model has a higher tier.
    pub fn tier_of(&self, model: &ModelName) -> Option<u8> {
        self.table.tier(&model.to_string())
    }

    /// Explains why the reviewer may be weaker than the author. Returns None if the reviewer is known to be at least as
    /// strong.
    pub fn doubt_about(&self, reviewer: &ModelName) -> Option<String> {
        let unknown = |model: &dyn std::fmt::Display| {
            format!(
                "the tier of {model} is not known, so the reviewer may be weaker than the author; give it a `tier` in --prices"
            )
        };
        match (self.tier_of(reviewer), self.table.tier(self.name)) {
            (_, None) => Some(unknown(&self.name)),
            (None, _) => Some(unknown(reviewer)),
            (Some(reviewer_tier), Some(author_tier)) if reviewer_tier < author_tier => Some(format!(
                "the reviewer {reviewer} is of a lower tier ({reviewer_tier}) than the author {} ({author_tier}); name \
                 a stronger one",
                self.name
            )),
            (Some(_), Some(_)) => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_model_is_known_whoever_serves_it() {
        let author = Author { name: "claude-opus-5-6", table: &PriceTable::load(None).unwrap() };
        for (reviewer, is_kin, doubt) in [
            ("bedrock/global.anthropic.claude-opus-5-6", true, ""),
            ("vertex/claude-haiku-5-5", true, "the reviewer"),
            ("compat/openai/gpt-6.2-astra", false, ""),
            ("ollama/qwen3", false, "the tier of ollama"),
        ] {
            let reviewer = reviewer.parse().unwrap();
            let found = author.doubt_about(&reviewer).unwrap_or_default();
            assert!(
                author.is_kin_of(&reviewer) == is_kin
                    && found.starts_with(doubt)
                    && found.is_empty() == doubt.is_empty(),
                "{reviewer}"
            );
        }
    }
}
