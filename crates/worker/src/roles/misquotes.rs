//! A claim whose quote is not found is sent back to its reviewer once, with the nearest lines, before it is killed.

use prosecute_protocol::blob::BlobError;
use prosecute_protocol::finding::Claim;
use prosecute_protocol::job::Output;
use prosecute_protocol::limits::{KIB, REVIEW_FINDINGS_MAX};
use prosecute_protocol::text::{clip, fold};
use prosecute_repo::{StoredChange, fenced};

/// Once the complaint is this long, it names the remaining misquotes without their nearest lines.
const COMPLAINT_BYTES_MAX: usize = 16 * KIB;
const NAME_BYTES_MAX: usize = 120;

/// Returns the message that asks the reviewer to correct its quotes. Returns None unless the output is a review with a
/// quote that was not found.
pub(crate) fn complaint(output: &Output, stored_change: &StoredChange) -> Result<Option<String>, BlobError> {
    let (Output::Review(claims) | Output::Assessment { claims, .. }) = output else {
        return Ok(None);
    };
    let mut text = String::new();
    for (claim, position) in claims.iter().zip(1..).filter(|(claim, _)| claim.found.is_none()) {
        text += &format!(
            "The quote of finding {position} is not in {:?}.\n",
            clip(&claim.path, NAME_BYTES_MAX)
        );
        if text.len() < COMPLAINT_BYTES_MAX
            && let Some(lines) = stored_change.nearest_lines(&claim.path, claim.line, &claim.quote)?
        {
            text += &format!("The nearest lines are:\n{}", fenced(&lines));
        }
    }
    let request = "Copy the guilty code exactly, and leave out a finding only if its code does not exist";
    Ok((!text.is_empty()).then(|| text + request))
}

/// Returns the reviewer's second answer, together with the claims and met criteria that only its first answer has.
pub(crate) fn join(first: Output, mut second: Output) -> Output {
    let (earlier_claims, earlier_met) = match first {
        Output::Review(claims) => (claims, Vec::new()),
        Output::Assessment { claims, met } => (claims, met),
        _ => return second,
    };
    if let Output::Assessment { met, .. } = &mut second {
        let is_new = |id: &String| met.iter().all(|(known, _)| known != id);
        let dropped: Vec<_> = earlier_met.into_iter().filter(|(id, _)| is_new(id)).collect();
        met.extend(dropped);
    }
    if let Output::Review(claims) | Output::Assessment { claims, .. } = &mut second {
        let is_dropped = |earlier: &Claim| !claims.iter().any(|later| replaces(later, earlier));
        let dropped: Vec<_> = earlier_claims.into_iter().filter(is_dropped).collect();
        claims.extend(dropped);
        // Misquotes are sorted last, so that the limit drops only them. The sort keeps the order of the other claims.
        claims.sort_by_key(|claim| claim.found.is_none());
        let found = claims.iter().filter(|claim| claim.found.is_some()).count();
        claims.truncate(found.max(REVIEW_FINDINGS_MAX));
    }
    second
}

fn replaces(later: &Claim, earlier: &Claim) -> bool {
    match earlier.found {
        Some(_) => later.key() == earlier.key() && later.severity >= earlier.severity,
        None => fold(&later.claim) == fold(&earlier.claim),
    }
}
