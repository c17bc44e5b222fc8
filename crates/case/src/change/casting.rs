//! Which model plays which part, and which models may review the work of the change's author.
//!
//! Models are named `PROVIDER/NAME` here. A part is a lens, or one of [`ROLES`].

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use prosecute_protocol::case::{REVIEW, ROLES};
use prosecute_protocol::ids::Lens;
use prosecute_protocol::limits::CAST_MODELS_MAX;

/// Each pair is a word that can occur in a model's name, and the maker of the models whose names contain it.
const FAMILIES: [(&str, &str); 4] = [
    ("claude", "anthropic"),
    ("gpt", "openai"),
    ("codex", "openai"),
    ("gemini", "gemini"),
];

#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum CastingError {
    #[error("--cast names {part:?}, which is no part of this case; there are {known}")]
    NoSuchPart { part: String, known: String },
    #[error("at most {CAST_MODELS_MAX} models may take turns in one part; give --cast fewer")]
    TooManyModels,
    #[error("policy refuses a weaker reviewer, and {0}")]
    WeakReviewer(Weakness),
}

/// Why a reviewer is not known to be as strong as the author.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum Weakness {
    #[error(
        "the tier of {0} is not known, so the reviewer may be weaker than the author; give it a `tier` in --prices"
    )]
    UnknownTier(String),
    #[error(
        "the reviewer {reviewer} is of a lower tier ({reviewer_tier}) than the author {author} ({author_tier}); \
         name a stronger one"
    )]
    LowerTier {
        reviewer: String,
        reviewer_tier: u8,
        author: String,
        author_tier: u8,
    },
}

/// How strong each model is.
pub trait Tiers {
    /// A higher tier is stronger. Returns None for a model that is not known.
    fn tier(&self, model: &str) -> Option<u8>;
}

impl<F: Fn(&str) -> Option<u8>> Tiers for F {
    fn tier(&self, model: &str) -> Option<u8> {
        self(model)
    }
}

/// What the user has asked for.
#[derive(Debug, Clone, Default)]
pub struct CastRequest {
    /// Each part with the models that are to play it. A part may be listed more than once.
    pub parts: Vec<(String, Vec<String>)>,
    /// The model that wrote the change, with or without its provider.
    pub author: Option<String>,
}

/// What the change and its policy ask of the cast.
#[derive(Debug, Clone, Copy)]
pub struct CastPolicy<'a> {
    pub lenses: &'a [Lens],
    pub refuses_weaker: bool,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Casting {
    /// The case's own model plays every part that is not listed.
    pub parts: BTreeMap<String, Vec<String>>,
    /// What the report should say of the cast. The warnings are among these.
    pub notes: Vec<String>,
    /// What the user should be told before anything is spent.
    pub warnings: Vec<String>,
}

impl CastRequest {
    /// Returns the best of `models` to review the author's work, or None if no author is named. Models whose maker is
    /// not the author's are preferred. Among those the strongest wins, and a tie goes to the first in the list.
    pub fn preferred<'a>(&self, models: &'a [String], tiers: &dyn Tiers) -> Option<&'a String> {
        let author = self.author.as_deref()?;
        models
            .iter()
            .min_by_key(|model| (have_same_maker(author, model), Reverse(tiers.tier(model))))
    }

    /// Gives each part its models. `own` is the case's model, followed by its fallbacks. It is empty where a service
    /// chooses the model.
    pub fn cast(&self, own: &[String], policy: CastPolicy, tiers: &dyn Tiers) -> Result<Casting, CastingError> {
        let mut casting = self.named_parts(policy.lenses)?;
        let Some(author) = self.author.as_deref() else {
            if policy.refuses_weaker {
                let note = "policy refuses a reviewer that is weaker than the author, and no --author-model was given";
                casting.notes.push(note.to_owned());
            }
            return Ok(casting);
        };
        self.prefer_other_makers(&mut casting.parts, own, author, tiers);

        let reviewers = reviewers(&casting.parts, own, policy.lenses);
        for reviewer in &reviewers {
            match weakness(reviewer, author, tiers) {
                Some(weakness) if policy.refuses_weaker => return Err(CastingError::WeakReviewer(weakness)),
                Some(weakness) => casting.warnings.push(weakness.to_string()),
                None => {}
            }
            if have_same_maker(author, reviewer) {
                casting.warnings.push(format!(
                    "{reviewer} is by the author's vendor, and may share its blind spots"
                ));
            }
        }
        casting.warnings.dedup();
        casting.notes.push(format!(
            "{author} wrote the change, and the reviewers are {}",
            reviewers.join(", ")
        ));
        casting.notes.extend(casting.warnings.clone());
        Ok(casting)
    }

    /// Returns the parts as the user named them, without the lenses that do not work on this case.
    fn named_parts(&self, lenses: &[Lens]) -> Result<Casting, CastingError> {
        let mut casting = Casting::default();
        let known: Vec<_> = ROLES.into_iter().chain(lenses.iter().map(Lens::as_str)).collect();
        for (part, models) in &self.parts {
            if known.contains(&part.as_str()) {
                casting
                    .parts
                    .entry(part.clone())
                    .or_default()
                    .extend(models.iter().cloned());
            } else if Lens::built_in().iter().any(|lens| lens.as_str() == part) {
                casting
                    .notes
                    .push(format!("the lens {part} is cast, and does not work on this case"));
            } else {
                return Err(CastingError::NoSuchPart {
                    part: part.clone(),
                    known: known.join(", "),
                });
            }
        }
        if casting.parts.values().any(|models| models.len() > CAST_MODELS_MAX) {
            return Err(CastingError::TooManyModels);
        }
        Ok(casting)
    }

    /// Takes the reviews away from models by the author's maker, wherever another model was named that can do them.
    fn prefer_other_makers(
        &self,
        parts: &mut BTreeMap<String, Vec<String>>,
        own: &[String],
        author: &str,
        tiers: &dyn Tiers,
    ) {
        let is_by_authors_maker = |model: &String| have_same_maker(author, model);
        if own.first().is_some_and(is_by_authors_maker)
            && let Some(fallback) = self.preferred(own, tiers)
            && !is_by_authors_maker(fallback)
        {
            parts.entry(REVIEW.to_owned()).or_insert(vec![fallback.clone()]);
        }
        for (part, models) in parts {
            let is_reviewing_part = part == REVIEW || !ROLES.contains(&part.as_str());
            if is_reviewing_part && !models.iter().all(is_by_authors_maker) {
                models.retain(|model| !is_by_authors_maker(model));
            }
        }
    }
}

/// Returns every model that plays a lens, in the order of their names.
fn reviewers(parts: &BTreeMap<String, Vec<String>>, own: &[String], lenses: &[Lens]) -> Vec<String> {
    let mut reviewers = BTreeSet::new();
    for lens in lenses {
        let cast = parts.get(lens.as_str()).or(parts.get(REVIEW));
        reviewers.extend(cast.map_or(own, Vec::as_slice).iter().cloned());
    }
    reviewers.into_iter().collect()
}

fn weakness(reviewer: &str, author: &str, tiers: &dyn Tiers) -> Option<Weakness> {
    let Some(author_tier) = tiers.tier(author) else {
        return Some(Weakness::UnknownTier(author.to_owned()));
    };
    let Some(reviewer_tier) = tiers.tier(reviewer) else {
        return Some(Weakness::UnknownTier(reviewer.to_owned()));
    };
    if reviewer_tier >= author_tier {
        return None;
    }
    Some(Weakness::LowerTier {
        reviewer: reviewer.to_owned(),
        reviewer_tier,
        author: author.to_owned(),
        author_tier,
    })
}

fn have_same_maker(first: &str, second: &str) -> bool {
    maker(first) == maker(second)
}

/// Returns who made the model, whoever serves it. For an unknown family, the first word of its name stands in.
fn maker(model: &str) -> String {
    let model = model.to_lowercase();
    if let Some((_, maker)) = FAMILIES.iter().find(|(family, _)| model.contains(family)) {
        return (*maker).to_owned();
    }
    if let Some((provider, _)) = model.split_once('/')
        && FAMILIES.iter().any(|(_, maker)| *maker == provider)
    {
        return provider.to_owned();
    }
    let name = model.rsplit('/').next().unwrap_or_default();
    name.chars().take_while(|letter| letter.is_alphabetic()).collect()
}
