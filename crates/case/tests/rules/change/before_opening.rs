//! Caps, casting and admission.

use prosecute_case::change::admission::{WouldPassUnread, check_coverage};
use prosecute_case::change::caps::{self, TeamLimits, UnpricedModel};
use prosecute_case::change::casting::*;
use prosecute_protocol::case::*;
use prosecute_protocol::fleet::ServedModel;
use prosecute_protocol::ids::Lens;
use prosecute_protocol::money::*;
use prosecute_protocol::report::Spend;

use crate::fixtures::opening;

/// A model has a price unless it is called `free`.
fn models(names: &[&str]) -> Vec<ServedModel> {
    names
        .iter()
        .map(|name| ServedModel {
            name: name.to_string(),
            priced: *name != "free",
        })
        .collect()
}

fn asking(dollars: Option<u64>) -> AskedCaps {
    AskedCaps {
        usd: dollars.map(|dollars| Dollars(Usd::dollars(dollars))),
        ..AskedCaps::default()
    }
}

#[test]
fn a_dollar_cap_that_somebody_set_binds_every_model_or_is_refused() {
    let no_team = TeamLimits::default();
    let per_case = TeamLimits {
        usd_per_case: Some(Usd::dollars(50)),
        has_budget: false,
    };
    let budget = TeamLimits {
        usd_per_case: None,
        has_budget: true,
    };
    let unpriced = Err(UnpricedModel("free".to_owned()));
    for (asked, team, names, expected) in [
        (None, no_team, &["paid"][..], Ok(Some(20))),
        (None, no_team, &["free"], Ok(None)),
        (None, no_team, &["free", "paid"], Ok(Some(20))),
        (Some(5), no_team, &["paid"], Ok(Some(5))),
        (Some(5), no_team, &["paid", "free"], unpriced.clone()),
        (None, per_case, &["paid"], Ok(Some(50))),
        (Some(5), per_case, &["paid"], Ok(Some(5))),
        (Some(80), per_case, &["paid"], Ok(Some(50))),
        (None, per_case, &["free"], unpriced.clone()),
        (None, budget, &["free"], unpriced.clone()),
    ] {
        let usd = caps::for_opening(asking(asked), team, &models(names)).map(|caps| caps.usd);
        assert_eq!(
            usd,
            expected.map(|dollars| dollars.map(Usd::dollars)),
            "{asked:?} {team:?} {names:?}"
        );
    }
}

#[test]
fn resuming_may_raise_a_dollar_cap_and_may_not_add_one_that_cannot_bind() {
    let raised = caps::for_resuming(Caps::usual(true), asking(Some(30)), &models(&["paid", "free"]));
    assert_eq!(raised.unwrap().usd, Some(Usd::dollars(30)));
    assert!(caps::for_resuming(Caps::usual(false), asking(Some(30)), &models(&["free"])).is_err());
}

#[test]
fn shared_caps_shrink_by_what_was_spent_and_never_below_nothing() {
    let shared = AskedCaps {
        tokens: Some(100),
        passes: Some(3),
        ..asking(Some(5))
    };
    let spent = Spend {
        usd: Usd::dollars(7),
        input_tokens: 30,
        output_tokens: 10,
        ..Spend::default()
    };
    assert_eq!(
        caps::remaining(shared, spent),
        AskedCaps {
            tokens: Some(60),
            passes: Some(3),
            ..asking(Some(0))
        }
    );
}

fn tiers(model: &str) -> Option<u8> {
    [("opus", 3), ("gpt", 3), ("haiku", 1)]
        .into_iter()
        .find(|(name, _)| model.contains(name))
        .map(|(_, tier)| tier)
}

fn strings(names: &[&str]) -> Vec<String> {
    names.iter().map(ToString::to_string).collect()
}

/// Casts a review of a change that `claude-opus` wrote.
fn cast(own: &[&str], parts: &[(&str, &[&str])], refuses_weaker: bool) -> Result<Casting, CastingError> {
    let parts = parts
        .iter()
        .map(|(part, models)| (part.to_string(), strings(models)))
        .collect();
    let request = CastRequest {
        parts,
        author: Some("claude-opus".to_owned()),
    };
    request.cast(
        &strings(own),
        CastPolicy {
            lenses: &Lens::of_stage(Stage::Change),
            refuses_weaker,
        },
        &tiers,
    )
}

#[test]
fn a_reviewer_is_judged_by_its_maker_and_its_tier_whoever_serves_it() {
    for (reviewer, expected) in [
        ("bedrock/global.anthropic.claude-opus", &["by the author's vendor"][..]),
        (
            "vertex/claude-haiku",
            &["of a lower tier (1)", "by the author's vendor"],
        ),
        ("compat/openai/gpt", &[]),
        ("ollama/qwen3", &["the tier of ollama/qwen3 is not known"]),
    ] {
        let warnings = cast(&[reviewer], &[], false).unwrap().warnings;
        assert_eq!(warnings.len(), expected.len(), "{warnings:?}");
        assert!(
            warnings
                .iter()
                .zip(expected)
                .all(|(warning, words)| warning.contains(words)),
            "{warnings:?}"
        );
    }
    assert!(matches!(
        cast(&["vertex/claude-haiku"], &[], true),
        Err(CastingError::WeakReviewer(_))
    ));
}

#[test]
fn reviews_go_to_another_maker_than_the_authors_and_drafts_stay_as_cast() {
    let both = ["anthropic/claude-opus", "openai/gpt"];
    let parts = cast(&both, &[("security", &both), ("draft", &both)], true)
        .unwrap()
        .parts;
    assert_eq!(parts["review"], ["openai/gpt"]);
    assert_eq!(parts["security"], ["openai/gpt"]);
    assert_eq!(parts["draft"], both);
    assert!(matches!(
        cast(&both, &[("jury", &both)], false),
        Err(CastingError::NoSuchPart { .. })
    ));
}

#[test]
fn a_request_that_would_pass_unread_is_refused() {
    assert_eq!(check_coverage(&opening(1).request, false), Ok(()));
    assert_eq!(
        check_coverage(&opening(0).request, true),
        Err(WouldPassUnread::NoChunks)
    );

    let mut excused = opening(2).request;
    excused.chunks[1].excused = excused.lenses.clone();
    assert_eq!(check_coverage(&excused, true), Err(WouldPassUnread::ChunkWithoutLens));

    let tests_stage = ReviewRequest {
        stage: Stage::Tests,
        ..opening(1).request
    };
    assert_eq!(check_coverage(&tests_stage, false), Err(WouldPassUnread::NotExecutable));
}
