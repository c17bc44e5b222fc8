//! Chooses the diff in which the bugs are planted.

use std::cmp::Reverse;
use std::path::PathBuf;

use prosecute_repo::{Input, MergedDiff, PlantingTarget, RepoError, merged_diffs};

use crate::{CalibrationError, PlantSet};

/// A diff is large enough once it has this many lines of code for each plant.
const LINES_PER_PLANT: usize = 5;
/// Each planted case reviews the whole diff, so a larger diff only costs more.
const CHANGED_LINES_MAX: usize = 1000;
const DIFFS_TRIED_MAX: usize = 30;

/// Opens the diff that the user names, or else the diff that the set of plants names, or else the merged diff that
/// suits best. `concealed` are files that the review must not see, since they would give the plants away.
pub fn choose_diff(
    input: &Input,
    set: Option<&PlantSet>,
    plants: usize,
    concealed: &[PathBuf],
) -> Result<PlantingTarget, CalibrationError> {
    let between = |base: &String, head: &String| {
        PlantingTarget::open(
            &Input {
                base: Some(base.clone()),
                head: Some(head.clone()),
                ..input.clone()
            },
            concealed,
        )
    };
    if input.base.is_some() || input.head.is_some() || input.diff.is_some() {
        return Ok(PlantingTarget::open(input, concealed)?);
    }
    if let Some((base, head)) = set.and_then(|set| set.base.as_ref().zip(set.head.as_ref())) {
        return Ok(between(base, head)?);
    }
    let mut merged = merged_diffs(&input.directory)?;
    let Some(set) = set else {
        merged.retain(|diff| diff.code_lines > 0);
        // A diff within the limit on size comes first, and then the diff that is nearest to having enough code.
        let rank = |diff: &&MergedDiff| {
            (
                diff.changed_lines.max(CHANGED_LINES_MAX),
                Reverse(diff.code_lines.min(plants * LINES_PER_PLANT)),
            )
        };
        let best = merged.iter().min_by_key(rank).ok_or(CalibrationError::NoDiff)?;
        return Ok(between(&best.base, &best.head)?);
    };
    // The set names no commits, so it is taken to be for the newest diff that holds the most of its plants.
    let current_diff = std::iter::once_with(|| PlantingTarget::open(input, concealed))
        .filter(|opened| !matches!(opened, Err(RepoError::NoDefaultBranch)));
    let earlier_diffs = merged
        .iter()
        .take(DIFFS_TRIED_MAX)
        .map(|diff| between(&diff.base, &diff.head));
    let mut best = None;
    for target in current_diff.chain(earlier_diffs) {
        let target = target?;
        let plants_held = set.plants.iter().filter(|plant| target.applies(plant)).count();
        let rank = (plants_held, !target.is_empty());
        if best.as_ref().is_none_or(|(best_rank, _)| rank > *best_rank) {
            best = Some((rank, target));
        }
        if plants_held == set.plants.len() {
            break;
        }
    }
    best.map(|(_, target)| target).ok_or(CalibrationError::NoDiff)
}
