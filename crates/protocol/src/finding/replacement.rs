//! A proven fix as whole lines, which a forge can show as a suggestion.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// Each line has its own line end, if it has one.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Replacement {
    pub path: String,
    pub is_new_file: bool,
    /// The first that is removed, or the one before which lines are added.
    pub line: u32,
    pub before: Vec<String>,
    pub removed: Vec<String>,
    pub added: Vec<String>,
    pub after: Vec<String>,
}

impl Replacement {
    /// A suggestion must stand on a line. Returns its first, how many it replaces, and what it puts there.
    pub fn with_an_old_line(&self) -> Option<(u32, usize, Vec<String>)> {
        match (self.removed.len(), self.before.last(), self.after.first()) {
            (0, Some(before), _) => {
                Some((self.line.saturating_sub(1), 1, [std::slice::from_ref(before), &self.added].concat()))
            }
            (0, None, after) => Some((self.line, 1, [&self.added, std::slice::from_ref(after?)].concat())),
            (removed, ..) => Some((self.line, removed, self.added.clone())),
        }
    }
}
