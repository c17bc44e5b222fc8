//! How a reviewer stands to the model that wrote the change.

use crate::model::ModelName;
use crate::prices::PriceTable;

const FAMILIES: [(&str, &str); 4] =
    [("claude", "anthropic"), ("gpt", "openai"), ("codex", "openai"), ("gemini", "gemini")];

pub struct Author<'a> {
    /// With or without its provider.
    pub name: &'a str,
    pub table: &'a PriceTable,
}

/// Whoever made the model, whoever serves it.
fn maker(model: &str) -> String {
    let model = model.to_lowercase();
    let family = FAMILIES.iter().find(|(family, _)| model.contains(family)).map(|(_, maker)| *maker);
    let provider =
        model.split_once('/').map(|(provider, _)| provider).filter(|it| FAMILIES.iter().any(|(_, maker)| maker == it));
    let name = model.rsplit('/').next().and_then(|name| name.split(|it: char| !it.is_alphabetic()).next());
    family.or(provider).or(name).unwrap_or_default().to_owned()
}

impl Author<'_> {
    pub fn is_kin_of(&self, model: &ModelName) -> bool {
        maker(self.name) == maker(&model.to_string())
    }

    pub fn tier_of(&self, model: &ModelName) -> Option<u8> {
        self.table.tier(&model.to_string())
    }

    /// Why the reviewer is not known to be the author's equal.
    pub fn doubt_about(&self, reviewer: &ModelName) -> Option<String> {
        let unknown = |model: &dyn std::fmt::Display| {
            format!(
                "the tier of {model} is not known, so the reviewer may be weaker than the author; give it a `tier` in --prices"
            )
        };
        match (self.tier_of(reviewer), self.table.tier(self.name)) {
            (_, None) => Some(unknown(&self.name)),
            (None, _) => Some(unknown(reviewer)),
            (Some(theirs), Some(ours)) => (theirs < ours).then(|| {
                format!("the reviewer {reviewer} is of a lower tier ({theirs}) than the author {} ({ours}); name a stronger one", self.name)
            }),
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
