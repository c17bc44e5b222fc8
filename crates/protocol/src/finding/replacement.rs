//! A proven fix as whole lines, which a forge can show as a suggestion.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// One edit of a fix, in whole lines. Each line includes its line ending, if the file has a line ending there.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Replacement {
    pub path: String,
    pub is_new_file: bool,
    /// The number of the first removed line, or of the line before which lines are added.
    pub line: u32,
    /// The unchanged lines just before the edit.
    pub before: Vec<String>,
    pub removed: Vec<String>,
    pub added: Vec<String>,
    /// The unchanged lines just after the edit.
    pub after: Vec<String>,
}

impl Replacement {
    /// Widens the edit to replace at least one existing line, as a forge's suggestion must. Returns the number of the
    /// first replaced line, how many lines are replaced, and the new lines.
    pub fn with_an_old_line(&self) -> Option<(u32, usize, Vec<String>)> {
        match (self.removed.len(), self.before.last(), self.after.first()) {
            (0, Some(before), _) => Some((
                self.line.saturating_sub(1),
                1,
                [std::slice::from_ref(before), &self.added].concat(),
            )),
            (0, None, after) => Some((self.line, 1, [&self.added, std::slice::from_ref(after?)].concat())),
            (removed, ..) => Some((self.line, removed, self.added.clone())),
        }
    }
}
