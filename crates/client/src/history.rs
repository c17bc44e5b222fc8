//! Reads the earlier cases of a change, and gives a new request what the rules say that it takes over.

use prosecute_case::change::carry::{self, Inheritance, NewCode, QuotePlace};
use prosecute_case::change::comments::CommentHistory;
use prosecute_case::change::next_push::{self, EarlierCase, NextStep, Start};
use prosecute_case::change::rounds;
use prosecute_protocol::blob::BlobError;
use prosecute_protocol::case::{FrozenTests, ReviewRequest};
use prosecute_protocol::rails::Waiver;
use prosecute_protocol::report::Report;
use prosecute_repo::{StoredChange, StoredChanges, check_frozen_tests};

use crate::error::{HostError, ReviewError};
use crate::host::Host;
use crate::label::CaseLabel;

/// Where the history of a change is looked for, and how much of it counts.
pub(crate) struct HistorySource {
    /// In a merge queue, this names the pull request that is being merged.
    pub(crate) label: CaseLabel,
    pub(crate) comments: CommentHistory,
    pub(crate) start: Start,
    /// The user's waiver, which may be for the edits that a builder made to frozen tests.
    pub(crate) waiver: Option<Waiver>,
}

/// Decides how the request goes on from the earlier cases. If a case is to be opened, amends the request for that.
pub(crate) fn consult(
    host: &mut dyn Host,
    request: &mut ReviewRequest,
    source: &HistorySource,
) -> Result<NextStep, ReviewError> {
    let earlier = read_earlier_cases(host, source)?;
    let plan = next_push::plan(&request.history.lineage, earlier, &source.comments, source.start)?;
    let NextStep::Open(continuation) = &plan else {
        return Ok(plan);
    };

    request.notes.extend(continuation.notes.clone());
    if let Some(last) = &continuation.last {
        inherit(host, request, last, continuation.inheritance)?;
    }
    if let Some(frozen) = find_frozen_tests(host, continuation.last.as_deref(), source)? {
        bind_frozen_tests(host, request, &frozen, source.waiver.as_ref())?;
    }
    Ok(plan)
}

/// Reads the cases from the newest back to the last review. Older cases are read only if they were overridden, since
/// nothing else in them can matter.
fn read_earlier_cases(host: &dyn Host, source: &HistorySource) -> Result<Vec<EarlierCase>, HostError> {
    let mut earlier: Vec<EarlierCase> = Vec::new();
    for listed in host.list(&source.label)? {
        if listed.is_overridden || !earlier.iter().any(EarlierCase::is_review) {
            earlier.push(host.read_earlier(&listed.case, source.start)?);
        }
    }
    Ok(earlier)
}

/// Returns the tests that are still frozen from a builder's work. They come from the host's last case, or else from
/// this machine's last case on another host, so that `submit` still catches the tests that a builder edited under
/// `run`.
fn find_frozen_tests(
    host: &dyn Host,
    last: Option<&Report>,
    source: &HistorySource,
) -> Result<Option<FrozenTests>, HostError> {
    let elsewhere = host.records().last_review_elsewhere(&source.label, host.server())?;
    for mut report in last.cloned().into_iter().chain(elsewhere) {
        // The first case's report was written before the tests were frozen, so only this machine's record has them.
        if let (None, Some(case)) = (&report.lineage.frozen_tests, &report.case) {
            report.lineage.frozen_tests = host.records().frozen_tests(case)?;
        }
        if let Some(frozen) = rounds::tests_still_frozen(&report, source.start) {
            return Ok(Some(frozen.clone()));
        }
    }
    Ok(None)
}

pub(crate) fn inherit(
    host: &mut dyn Host,
    request: &mut ReviewRequest,
    last: &Report,
    inheritance: Inheritance,
) -> Result<(), ReviewError> {
    let change = StoredChanges::new(host.blobs()?).load(&request.stored_change)?;
    Ok(carry::inherit(request, last, inheritance, &StoredCode(&change))?)
}

pub(crate) fn bind_frozen_tests(
    host: &mut dyn Host,
    request: &mut ReviewRequest,
    frozen: &FrozenTests,
    waiver: Option<&Waiver>,
) -> Result<(), ReviewError> {
    let change = StoredChanges::new(host.blobs()?).load(&request.stored_change)?;
    check_frozen_tests(&mut request.rails, frozen, &change)?;
    rounds::bind_frozen_tests(request, frozen, waiver);
    Ok(())
}

/// Lets the rules search a stored change.
struct StoredCode<'a>(&'a StoredChange);

impl NewCode for StoredCode<'_> {
    fn changes(&self, path: &str) -> bool {
        self.0.changes(path)
    }

    fn find_quote(&self, path: &str, line: u32, quote: &str) -> Result<Option<QuotePlace>, BlobError> {
        let Some(located) = self.0.locate(path, line, quote)? else {
            return Ok(None);
        };
        let is_exact = located.corrected_quote.is_none();
        Ok(Some(QuotePlace {
            path: located.path,
            line: located.line,
            found: located.found,
            is_exact,
        }))
    }

    fn find_step(&self, path: &str, line: u32, quote: &str) -> Result<Option<(String, u32)>, BlobError> {
        Ok(self
            .0
            .locate_step(path, line, quote)?
            .map(|located| (located.path, located.line)))
    }
}
