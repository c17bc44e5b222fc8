//! What a new review makes of earlier cases, of comments, and of people's decisions.

use prosecute_case::change::carry::{Inheritance, inherit};
use prosecute_case::change::comments::CommentHistory;
use prosecute_case::change::decision::{self, DecisionCommand, DecisionTarget, NothingToDecide};
use prosecute_case::change::next_push::*;
use prosecute_protocol::case::*;
use prosecute_protocol::finding::*;
use prosecute_protocol::ids::*;
use prosecute_protocol::report::*;

use super::{MovedCode, report_on};
use crate::fixtures::{decision, opening};
use crate::world::Truth;

/// Returns an earlier case by a short name. The head of `overridden` is the tree `new`.
fn earlier(name: &str) -> EarlierCase {
    let case = CaseId::from_random(7);
    let mut report = report_on(Truth::Real);
    match name {
        "failed" => {}
        "empty" => report.coverage.chunks = 0,
        "overridden" => {
            report.overridden = Some(decision());
            report.lineage.head = Some("new".to_owned());
        }
        "freed" => return EarlierCase::Freed(case),
        _ => {
            return EarlierCase::Unreadable {
                case,
                cause: name.to_owned(),
            };
        }
    }
    EarlierCase::Reported(Box::new(report))
}

/// Describes the plan for the head `new` in one line.
fn planned(cases: &[&str], comments: &CommentHistory, start: Start) -> String {
    let lineage = Lineage {
        head: Some("new".to_owned()),
        ..Lineage::default()
    };
    match plan(
        &lineage,
        cases.iter().map(|name| earlier(name)).collect(),
        comments,
        start,
    ) {
        Ok(NextStep::Overridden(_)) => "overridden".to_owned(),
        Ok(NextStep::Open(Continuation {
            last,
            inheritance,
            succession,
            notes,
        })) => {
            let statuses = last
                .iter()
                .flat_map(|last| &last.findings)
                .map(|finding| finding.status.as_str());
            format!(
                "{succession:?}, {inheritance:?} of {:?}, {} notes",
                statuses.collect::<Vec<_>>(),
                notes.len()
            )
        }
        Err(MissingHistory::UnreadableCase { .. }) => "unreadable case".to_owned(),
        Err(MissingHistory::UnreadComments(_)) => "unread comments".to_owned(),
    }
}

#[test]
fn the_last_review_is_what_a_push_goes_on_from() {
    for (cases, start, expected) in [
        (&[][..], Start::Continue, "ReuseOrSupersede, All of [], 0 notes"),
        (
            &["empty", "failed"],
            Start::Continue,
            r#"ReuseOrSupersede, All of ["verified"], 0 notes"#,
        ),
        (
            &["failed"],
            Start::Fresh,
            r#"Alongside, DismissalsOnly of ["verified"], 0 notes"#,
        ),
        (
            &["failed"],
            Start::MergeQueue,
            r#"Alongside, DismissalsOnly of ["verified"], 0 notes"#,
        ),
        (&["failed", "overridden"], Start::Continue, "overridden"),
        (&["failed", "overridden"], Start::MergeQueue, "overridden"),
        (
            &["overridden"],
            Start::Fresh,
            r#"Alongside, DismissalsOnly of ["verified"], 0 notes"#,
        ),
        (&["damaged", "failed"], Start::Continue, "unreadable case"),
        (
            &["damaged", "failed"],
            Start::Fresh,
            r#"Alongside, DismissalsOnly of ["verified"], 1 notes"#,
        ),
        (
            &["failed", "damaged"],
            Start::Continue,
            r#"ReuseOrSupersede, All of ["verified"], 0 notes"#,
        ),
        (
            &["freed", "freed"],
            Start::Continue,
            "ReuseOrSupersede, All of [], 1 notes",
        ),
    ] {
        assert_eq!(
            planned(cases, &CommentHistory::default(), start),
            expected,
            "{cases:?} {start:?}"
        );
    }
}

#[test]
fn comments_stand_in_for_a_lost_case_and_keep_a_verdict_from_being_reused() {
    let findings = report_on(Truth::Real).findings;
    let dismissal = DecisionCommand {
        target: DecisionTarget::Finding(findings[0].id.clone()),
        decision: decision(),
    };
    let posted = CommentHistory {
        findings,
        ..CommentHistory::default()
    };
    let dismissed = CommentHistory {
        commands: vec![dismissal],
        ..posted.clone()
    };
    let unread = CommentHistory {
        outage: Some("it is down".to_owned()),
        ..CommentHistory::default()
    };
    for (cases, comments, expected) in [
        (&[][..], &posted, r#"Supersede, All of ["verified"], 0 notes"#),
        (
            &["failed"],
            &posted,
            r#"ReuseOrSupersede, All of ["verified"], 0 notes"#,
        ),
        (&["failed"], &dismissed, r#"Supersede, All of ["dismissed"], 0 notes"#),
        (&[], &unread, "unread comments"),
        (
            &["failed"],
            &unread,
            r#"ReuseOrSupersede, All of ["verified"], 0 notes"#,
        ),
    ] {
        assert_eq!(planned(cases, comments, Start::Continue), expected, "{cases:?}");
    }
}

#[test]
fn an_override_with_no_case_exits_0_and_is_no_pass() {
    assert_eq!(CommentHistory::default().unrecorded_override(), None);
    let commands = vec![DecisionCommand {
        target: DecisionTarget::Verdict,
        decision: decision(),
    }];
    let report = CommentHistory {
        commands,
        ..CommentHistory::default()
    }
    .unrecorded_override()
    .unwrap();
    assert_eq!((report.verdict, report.exit_code()), (Verdict::Blocked, 0));
}

#[test]
fn only_a_final_verdict_on_known_and_equal_inputs_is_reused() {
    let failed = report_on(Truth::Real);
    assert!(can_be_reused(&failed, Some("same"), Some("same")));
    assert!(!can_be_reused(&failed, Some("same"), Some("other")));
    assert!(!can_be_reused(&failed, None, None));
    assert!(!can_be_reused(&report_on(Truth::RealUnrun), Some("same"), Some("same")));
}

#[test]
fn open_findings_are_carried_to_their_new_lines_and_a_new_diff_after_a_failure_is_a_round() {
    for (truth, inheritance, diff, expected_carried, expected_round) in [
        (Truth::Real, Inheritance::All, "new", 1, 1),
        (Truth::Real, Inheritance::All, "", 1, 0),
        (Truth::Real, Inheritance::DismissalsOnly, "new", 0, 0),
        (Truth::RealUnrun, Inheritance::All, "new", 1, 0),
        (Truth::PreExisting, Inheritance::All, "new", 1, 0),
        (Truth::False, Inheritance::All, "new", 0, 0),
    ] {
        let last = report_on(truth);
        let mut request = opening(1).request;
        request.history.lineage.diff = diff.to_owned();
        inherit(&mut request, &last, inheritance, &MovedCode).unwrap();
        let History { lineage, carried, .. } = request.history;
        assert_eq!(
            (carried.len(), lineage.round),
            (expected_carried, expected_round),
            "{truth:?} {inheritance:?}"
        );
        for (carried, finding) in carried.iter().zip(&last.findings) {
            assert_eq!((&carried.id, carried.claim.line), (&finding.id, finding.line + 1));
        }
    }
}

#[test]
fn a_decision_needs_something_that_stands() {
    let failed = report_on(Truth::Real);
    let passed = report_on(Truth::False);
    let overridden = Report {
        overridden: Some(decision()),
        ..failed.clone()
    };
    let mut dismissed = failed.clone();
    dismissed.findings[0].status = Status::Dismissed;
    let finding = DecisionTarget::Finding(failed.findings[0].id.clone());
    for (report, target, expected) in [
        (&failed, &finding, Ok(())),
        (&failed, &DecisionTarget::Verdict, Ok(())),
        (
            &failed,
            &DecisionTarget::Finding("other".parse().unwrap()),
            Err(NothingToDecide::NoSuchFinding),
        ),
        (&passed, &finding, Err(NothingToDecide::DoesNotStand(Status::Killed))),
        (&passed, &DecisionTarget::Verdict, Err(NothingToDecide::HasPassed)),
        (&dismissed, &finding, Err(NothingToDecide::AlreadyDecided)),
        (
            &overridden,
            &DecisionTarget::Verdict,
            Err(NothingToDecide::AlreadyDecided),
        ),
    ] {
        assert_eq!(decision::check(report, target), expected);
    }
}
