//! Brings the findings of a change's last case to where their lines are now.

use prosecute_protocol::blob::BlobError;
use prosecute_protocol::case::{Cap, CarriedFinding, Criteria, Lineage, Provenance, ReviewRequest};
use prosecute_protocol::finding::{Claim, Reproduction, Side, Status};
use prosecute_protocol::report::{AlsoRaised, FindingReport, Report, Verdict};
use prosecute_protocol::text::digest;

use crate::StoredChange;

/// Carried findings are part of the opening, so their number is bounded.
const CARRIED_MAX: usize = 500;
/// Of the claims that became part of one finding. Each push can add some, and the oldest come first.
const OTHER_CLAIMS_MAX: usize = 16;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Inheritance {
    All,
    /// A person's word holds even for a fresh start.
    DismissalsOnly,
}

pub(crate) fn first_of_its_line(provenance: &Provenance) -> Lineage {
    let terms = digest(provenance.spec.iter().chain(&provenance.contracts).map(|it| it.sha256.as_str()));
    Lineage {
        earlier: None,
        round: 0,
        head: provenance.head.as_ref().map(|head| head.tree.clone()),
        diff: provenance.diff.clone(),
        terms,
    }
}

/// Makes the charge, whose subject this is, the next after `earlier`.
pub fn inherit(
    request: &mut ReviewRequest,
    stored_change: &StoredChange,
    earlier: &Report,
    what: Inheritance,
) -> Result<(), BlobError> {
    let (lineage, is_whole) = (&mut request.history.lineage, what == Inheritance::All);
    let has_failed = earlier.verdict == Verdict::Fail || earlier.cap == Some(Cap::Rounds);
    lineage.earlier = earlier.case.clone();
    if is_whole && earlier.verdict != Verdict::Pass {
        lineage.round =
            earlier.lineage.round.saturating_add((has_failed && lineage.diff != earlier.lineage.diff).into());
    }
    let was_changed = |path: &String| earlier.coverage.files.iter().any(|it| it.path == *path);
    let goes_on = earlier.coverage.files.iter().any(|it| stored_change.changes(&it.path));
    let is_open = |finding: &&FindingReport| match finding.status {
        Status::Dismissed => true,
        // Against another base, one that was pre-existing is the change's own.
        Status::Verified | Status::PreExisting => is_whole,
        Status::Undecided => is_whole && (finding.gates || finding.pass == 0),
        // A fix can be reverted, and an old commit's job run again.
        Status::Fixed => {
            let is_at_stake = stored_change.changes(&finding.path) || (goes_on && !was_changed(&finding.path));
            (is_whole || finding.dismissal.is_some()) && is_at_stake
        }
        Status::Killed => false,
    };
    let mut open: Vec<_> = earlier.findings.iter().filter(is_open).collect();
    // The first are the first to be left to the lenses.
    open.sort_by_key(|finding| (finding.status != Status::Fixed, finding.gates || finding.dismissal.is_some()));
    let too_many = open.len().saturating_sub(CARRIED_MAX);
    if too_many > 0 {
        let note = format!("only {CARRIED_MAX} findings of the last case are tried again; {too_many} more are not");
        request.notes.push(note);
    }
    let has_same_terms = lineage.terms == earlier.lineage.terms;
    let carried =
        open[too_many..].iter().map(|it| carry(it, earlier, stored_change, has_same_terms, &request.criteria));
    request.history.carried = carried.collect::<Result<_, _>>()?;
    Ok(())
}

fn carry(
    finding: &FindingReport,
    earlier: &Report,
    stored_change: &StoredChange,
    has_same_terms: bool,
    criteria: &Criteria,
) -> Result<CarriedFinding, BlobError> {
    let FindingReport { path, line, quote, severity, claim, trigger, .. } = finding.clone();
    let (path, line, found) = match stored_change.locate(&path, line, &quote)? {
        Some(located) => (located.path, located.line, Some(located.found)),
        None => (path, line, None),
    };
    let proven = finding.reproduction.as_ref().filter(|_| finding.evidence.is_some() || finding.pass == 0);
    let stored = finding.proven_before.as_deref().or(proven.map(|it| &it.draft));
    let is_settled = has_same_terms && finding.evidence.is_some();
    // Derived criteria are numbered anew each time.
    let criterion = finding.criteria.first().filter(|_| has_same_terms && criteria.prose.is_none()).cloned();
    let also_raised: Vec<_> = finding.also_raised.iter().take(OTHER_CLAIMS_MAX).cloned().collect();
    let mut parts = Vec::new();
    for other in also_raised.iter().filter(|_| finding.dismissal.is_none()) {
        parts.extend(carry_part(other, finding, stored_change)?);
    }
    Ok(CarriedFinding {
        id: finding.id.clone(),
        lenses: finding.lenses.clone(),
        claim: Claim { path, line, quote, severity, claim, trigger, found, criterion },
        reproduction: stored.map(|it| retraced(it, stored_change)).transpose()?.flatten(),
        defences: if is_settled { finding.defences.clone() } else { Vec::new() },
        dismissal: finding.dismissal.clone(),
        was_fixed: finding.status == Status::Fixed,
        was_proven: finding.evidence.is_some() || finding.proven_before.is_some() || finding.status == Status::Fixed,
        also_raised,
        parts,
        was_flaky: finding.flaky,
        was_unrun: earlier.stack.as_ref().is_none_or(|stack| !stack.executable),
    })
}

/// Returns a claim that became part of `whole` as a finding of its own. Returns None if it has no script, and the code
/// that it accuses is gone.
fn carry_part(
    other: &AlsoRaised,
    whole: &FindingReport,
    stored_change: &StoredChange,
) -> Result<Option<CarriedFinding>, BlobError> {
    let AlsoRaised { path, line, claim, quote, trigger, reproduction } = other.clone();
    let located = stored_change.locate(&path, line, &quote)?;
    let is_in_head = located.as_ref().is_some_and(|it| it.found.side == Side::Head && it.corrected_quote.is_none());
    if reproduction.is_none() && !is_in_head {
        return Ok(None);
    }
    let (path, line, found) = located.map_or((path, line, None), |it| (it.path, it.line, Some(it.found)));
    let claim = Claim { path, line, quote, severity: whole.severity, claim, trigger, found, criterion: None };
    Ok(Some(CarriedFinding {
        id: claim.key(),
        lenses: whole.lenses.clone(),
        claim,
        was_proven: reproduction.is_some(),
        was_fixed: reproduction.is_some() && whole.status == Status::Fixed,
        reproduction: reproduction.map(|it| *it),
        was_flaky: whole.merged.iter().any(|it| it.flaky),
        was_unrun: false,
        defences: Vec::new(),
        dismissal: None,
        also_raised: Vec::new(),
        parts: Vec::new(),
    }))
}

/// None if a quote of its trace is gone.
fn retraced(reproduction: &Reproduction, stored_change: &StoredChange) -> Result<Option<Reproduction>, BlobError> {
    let mut reproduction = reproduction.clone();
    for step in &mut reproduction.trace {
        let Some(place) = stored_change.locate_step(&step.path, step.line, &step.quote)? else { return Ok(None) };
        step.path = place.path;
        step.line = place.line;
    }
    Ok(Some(reproduction))
}
