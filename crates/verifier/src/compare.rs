//! Finds duplicate findings. Two findings are the same defect if the fix of each makes the other's script pass.

use prosecute_protocol::finding::{Edit, Experiment, Side};
use prosecute_protocol::ids::FindingId;

use crate::VerifierError;
use crate::edits::{Edited, Variant};
use crate::runner::ChangeRunner;

/// A script must pass this many times in a row, since a flaky script passes now and then with any fix.
const CURES_NEEDED: u32 = 8;

/// Returns the first of the other findings that is the same defect as the finding with this experiment.
pub(crate) fn find_duplicate(
    runner: &ChangeRunner,
    experiment: &Experiment,
    others: Vec<(FindingId, Experiment)>,
) -> Result<Option<FindingId>, VerifierError> {
    for (id, other) in others {
        let is_equal = other.fix == experiment.fix && (!experiment.fix.is_empty() || other.script == experiment.script);
        if is_equal
            || (cures(runner, &other.fix, &experiment.script)? && cures(runner, &experiment.fix, &other.script)?)
        {
            return Ok(Some(id));
        }
    }
    Ok(None)
}

/// Whether the fix applies to head, and the script then always passes.
fn cures(runner: &ChangeRunner, fix: &[Edit], script: &str) -> Result<bool, VerifierError> {
    let Edited::Applied(fixed) = Variant::edited(&runner.stored_change, Side::Head, fix)? else {
        return Ok(false);
    };
    if fixed.files.is_empty() {
        return Ok(false);
    }
    for _ in 0..CURES_NEEDED {
        if !runner.run(&fixed, script)?.passed() {
            return Ok(false);
        }
    }
    Ok(true)
}
