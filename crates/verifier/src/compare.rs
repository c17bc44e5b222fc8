//! Finds duplicate findings. Two findings are the same defect if the fix of each makes the other's script pass.

use prosecute_protocol::finding::{Edit, Experiment, Side};
use prosecute_protocol::ids::FindingId;

use crate::VerifierError;
use crate::bench::Bench;
use crate::edits::Variant;

/// A script must pass this many times in a row, since a flaky script passes now and then with any fix.
const CURES_NEEDED: u32 = 8;

/// Returns the first of the other findings that is the same defect as the finding with this experiment.
pub(crate) fn find_duplicate(
    bench: &Bench,
    experiment: &Experiment,
    others: Vec<(FindingId, Experiment)>,
) -> Result<Option<FindingId>, VerifierError> {
    for (id, other) in others {
        let is_equal = other.fix == experiment.fix && (!experiment.fix.is_empty() || other.script == experiment.script);
        if is_equal || (cures(bench, &other.fix, &experiment.script)? && cures(bench, &experiment.fix, &other.script)?)
        {
            return Ok(Some(id));
        }
    }
    Ok(None)
}

/// Whether the fix applies to head, and the script then always passes.
fn cures(bench: &Bench, fix: &[Edit], script: &str) -> Result<bool, VerifierError> {
    let Ok(fixed) = Variant::edited(&bench.stored_change, Side::Head, fix)? else { return Ok(false) };
    if fixed.files.is_empty() {
        return Ok(false);
    }
    for _ in 0..CURES_NEEDED {
        if !bench.run(&fixed, script)?.passed() {
            return Ok(false);
        }
    }
    Ok(true)
}
