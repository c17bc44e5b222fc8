//! Which model works for which lens or role.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::fleet::ServedModel;
use crate::ids::Lens;

/// The role whose models work for every lens that has no models of its own.
pub const REVIEW: &str = "review";
/// The roles that can be given models, besides single lenses.
pub const ROLES: [&str; 4] = [REVIEW, "draft", "defence", "criteria"];

/// The models for each lens or role. Several models take turns by pass. The case's own model does all other work.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Cast(pub BTreeMap<String, Vec<ServedModel>>);

impl Cast {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn models(&self) -> BTreeSet<&ServedModel> {
        self.0.values().flatten().collect()
    }

    /// Returns the model for a job, or None if the job goes to the case's own model.
    pub fn model_for(&self, role: &str, lens: Option<&Lens>, pass: u32) -> Option<&ServedModel> {
        let own = match lens {
            Some(lens) if role == REVIEW => self.0.get(lens.as_str()),
            _ => None,
        };
        let models = own.or_else(|| self.0.get(role))?;
        models.get((pass.saturating_sub(1) as usize).checked_rem(models.len())?)
    }
}
