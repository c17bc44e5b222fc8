//! Which diff to plant in, where the user names none.

use std::cmp::Reverse;
use std::path::PathBuf;

use prosecute_repo::{Input, MergedDiff, RepoError, Site, merged_diffs};

use crate::{CalibrationError, PlantSet};

const LINES_A_PLANT: usize = 5;
/// Each planted case reviews the whole diff, so a larger one only costs more.
const CHANGED_LINES_MAX: usize = 1000;
const DIFFS_TRIED_MAX: usize = 30;

/// `concealed` are files that would give the plants away.
pub fn choose_diff(
    input: &Input,
    set: Option<&PlantSet>,
    plants: usize,
    concealed: &[PathBuf],
) -> Result<Site, CalibrationError> {
    let between = |base: &String, head: &String| {
        Site::open(&Input { base: Some(base.clone()), head: Some(head.clone()), ..input.clone() }, concealed)
    };
    if input.base.is_some() || input.head.is_some() || input.diff.is_some() {
        return Ok(Site::open(input, concealed)?);
    }
    if let Some((base, head)) = set.and_then(|set| set.base.as_ref().zip(set.head.as_ref())) {
        return Ok(between(base, head)?);
    }
    let mut merged = merged_diffs(&input.directory)?;
    let Some(set) = set else {
        merged.retain(|diff| diff.code_lines > 0);
        let rank = |diff: &&MergedDiff| {
            (diff.changed_lines.max(CHANGED_LINES_MAX), Reverse(diff.code_lines.min(plants * LINES_A_PLANT)))
        };
        let best = merged.iter().min_by_key(rank).ok_or(CalibrationError::NoDiff)?;
        return Ok(between(&best.base, &best.head)?);
    };
    // The file names no commits, so it is for the newest diff that holds the most of its plants.
    let own = std::iter::once_with(|| Site::open(input, concealed))
        .filter(|it| !matches!(it, Err(RepoError::NoDefaultBranch)));
    let mut best = None;
    for site in own.chain(merged.iter().take(DIFFS_TRIED_MAX).map(|diff| between(&diff.base, &diff.head))) {
        let site = site?;
        let held = (set.plants.iter().filter(|plant| site.holds(plant)).count(), !site.is_empty());
        if best.as_ref().is_none_or(|(most, _)| held > *most) {
            best = Some((held, site));
        }
        if held.0 == set.plants.len() {
            break;
        }
    }
    best.map(|(_, site)| site).ok_or(CalibrationError::NoDiff)
}
