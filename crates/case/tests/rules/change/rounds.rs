//! The rounds of a builder, and its frozen tests.

use prosecute_case::change::next_push::Start;
use prosecute_case::change::rounds::*;
use prosecute_protocol::case::*;
use prosecute_protocol::ids::*;
use prosecute_protocol::rails::*;
use prosecute_protocol::report::*;

use super::report_on;
use crate::fixtures::{configured_rails, decision, opening};
use crate::world::Truth;

fn frozen() -> FrozenTests {
    let floor = Floor {
        suite: configured_rails("green").suites.remove(0),
        tests: 3,
        excused: None,
    };
    FrozenTests {
        tree: BlobId::of(b"tree"),
        files: Default::default(),
        floors: vec![floor],
    }
}

#[test]
fn a_builder_gets_only_verified_findings_of_a_change_that_failed_on_them() {
    let failed = report_on(Truth::Real);
    assert_eq!(findings_to_fix(&failed).len(), 1);

    let mut edited_rails = failed.clone();
    edited_rails.rails.hash = Some("hash".to_owned());
    let overridden = Report {
        overridden: Some(decision()),
        ..failed
    };
    for report in [
        edited_rails,
        overridden,
        report_on(Truth::RealUnrun),
        report_on(Truth::PreExisting),
    ] {
        assert!(findings_to_fix(&report).is_empty(), "{}", report.reason);
    }
}

#[test]
fn an_unchanged_tree_gets_a_case_only_in_the_last_round() {
    let mut last = report_on(Truth::Real);
    last.lineage.round = 2;
    let rounds = rounds_left(&opening(1).request, &last);
    assert_eq!(rounds, 3..=6);
    assert!(needs_case(3, &rounds, Some("new"), &last));
    assert!(!needs_case(5, &rounds, Some("old"), &last));
    assert!(needs_case(6, &rounds, Some("old"), &last));
}

#[test]
fn an_empty_change_or_another_base_is_no_answer() {
    let first = opening(1).request;
    assert_eq!(check_answer(&first, &first), Ok(()));
    assert_eq!(
        check_answer(&first, &opening(0).request),
        Err(InvalidAnswer::EmptiedTheChange)
    );
    let mut rebased = first.clone();
    rebased.provenance.base = Some(Snapshot {
        commit: None,
        tree: "other".to_owned(),
    });
    assert!(matches!(
        check_answer(&first, &rebased),
        Err(InvalidAnswer::ChangedItsTerms(_))
    ));
}

#[test]
fn tests_stay_frozen_until_the_change_passes_or_starts_afresh() {
    for (truth, start, expected) in [
        (Truth::Real, Start::Continue, true),
        (Truth::RealUnrun, Start::Continue, true),
        (Truth::Real, Start::Fresh, false),
        (Truth::False, Start::Continue, false),
    ] {
        let mut last = report_on(truth);
        last.lineage.frozen_tests = Some(frozen());
        assert_eq!(
            tests_still_frozen(&last, start).is_some(),
            expected,
            "{truth:?} {start:?}"
        );
    }
}

#[test]
fn only_a_waiver_of_exactly_the_edits_ends_the_freeze() {
    for (waived_hash, is_waived) in [("edits", true), ("other", false)] {
        let mut request = opening(1).request;
        request.rails.hash = Some("edits".to_owned());
        let waiver = Waiver {
            hash: waived_hash.to_owned(),
            by: "maintainer".to_owned(),
            why: "agreed".to_owned(),
        };
        bind_frozen_tests(&mut request, &frozen(), Some(&waiver));
        assert_eq!(request.rails.waiver.is_some(), is_waived);
        assert_eq!(request.rails.floors.is_empty(), is_waived);
        assert_eq!(request.history.lineage.frozen_tests.is_none(), is_waived);
    }
}
