//! Two findings are one when the fix of each cures the other's script.

use prosecute_protocol::finding::{Experiment, Side};
use prosecute_protocol::ids::FindingId;

use crate::VerifierError;
use crate::bench::Bench;
use crate::edits::Variant;

/// A flaky script passes now and then with any fix.
const CURES_NEEDED: u32 = 8;

pub(crate) fn find_twin(
    bench: &Bench,
    ours: &Experiment,
    others: Vec<(FindingId, Experiment)>,
) -> Result<Option<FindingId>, VerifierError> {
    for (id, theirs) in others {
        let is_equal = theirs.fix == ours.fix && (!ours.fix.is_empty() || theirs.script == ours.script);
        if is_equal || (cures(bench, &theirs, ours)? && cures(bench, ours, &theirs)?) {
            return Ok(Some(id));
        }
    }
    Ok(None)
}

fn cures(bench: &Bench, doctor: &Experiment, patient: &Experiment) -> Result<bool, VerifierError> {
    let fixed = Variant::edited(&bench.stored_change, Side::Head, &doctor.fix)?;
    let Some(fixed) = fixed.ok().filter(|fixed| !fixed.files.is_empty()) else { return Ok(false) };
    for _ in 0..CURES_NEEDED {
        if !bench.run(&fixed, &patient.script)?.passed() {
            return Ok(false);
        }
    }
    Ok(true)
}
