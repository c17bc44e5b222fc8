//! Which model plays which part.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::fleet::ServedModel;
use crate::ids::Lens;

/// The part of every lens that has none of its own.
pub const REVIEW: &str = "review";
/// The parts besides the lenses.
pub const ROLES: [&str; 4] = [REVIEW, "draft", "defence", "criteria"];

/// By lens or role, the models that take turns pass by pass. The case's own model plays all other parts.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Cast(pub BTreeMap<String, Vec<ServedModel>>);

impl Cast {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn models(&self) -> BTreeSet<&ServedModel> {
        self.0.values().flatten().collect()
    }

    pub fn model_for(&self, role: &str, lens: Option<&Lens>, pass: u32) -> Option<&ServedModel> {
        let own = match lens {
            Some(lens) if role == REVIEW => self.0.get(lens.as_str()),
            _ => None,
        };
        let models = own.or_else(|| self.0.get(role))?;
        models.get((pass.saturating_sub(1) as usize).checked_rem(models.len())?)
    }
}
