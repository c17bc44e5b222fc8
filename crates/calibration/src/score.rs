//! From the fate of each plant to the figures and the verdict.

use std::collections::BTreeMap;
use std::str::FromStr;

use prosecute_protocol::calibration::{Flaw, Measurement, Outcome, PLANTS_SCORED_MIN, Recall, Score, ScoredPlant};
use prosecute_protocol::report::{REPORT_SCHEMA, Verdict};
use prosecute_protocol::text::count;
use prosecute_protocol::time::Timestamp;

use crate::comparison::compare;
use crate::planted_cases::{Heard, unheard};
use crate::{CalibrationError, Calibrator, Supply};

const OVERALL: &str = "overall";

/// The least recall that will do: overall and in every category, or in the one that it names.
#[derive(Debug, Clone)]
pub struct Floor {
    name: Option<String>,
    recall: f64,
}

impl FromStr for Floor {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (name, recall) =
            text.split_once('=').map_or((None, text), |(name, recall)| (Some(name.trim().to_lowercase()), recall));
        let recall = recall.trim().parse().ok().filter(|recall| (0.0..=1.0).contains(recall));
        Ok(Self { name, recall: recall.ok_or("write a recall from 0 to 1, such as 0.7, overall=0.7 or race=0.5")? })
    }
}

pub struct Terms<'a> {
    pub seed: u64,
    pub floors: &'a [Floor],
    pub against: Option<&'a Measurement>,
}

/// None for a measurement that is to stand in no report.
pub fn score_of(measured: &Measurement, now: Timestamp) -> Option<Score> {
    let stack = measured.stack.clone().filter(|_| measured.is_score)?;
    let spoiled = measured.outcomes.get(&Outcome::Spoiled).copied().unwrap_or(0);
    Some(Score { stack, measured_at: now, overall: measured.overall, categories: measured.categories.clone(), spoiled })
}

impl Calibrator<'_> {
    pub fn measure(&mut self, supply: Supply, terms: &Terms) -> Result<Measurement, CalibrationError> {
        let heard = if supply.valid.len() < PLANTS_SCORED_MIN as usize {
            Heard {
                plants: unheard(supply.valid.clone(), "too few plants are valid, so none was prosecuted").collect(),
                ..Heard::default()
            }
        } else {
            self.prosecute(&supply)?
        };
        let scored = || heard.plants.iter().filter(|plant| plant.outcome != Outcome::Spoiled);
        let is_caught = |plant: &ScoredPlant| plant.outcome == Outcome::Caught;
        let among =
            |is_one: &dyn Fn(&ScoredPlant) -> bool| scored().filter(|it| is_one(it)).map(is_caught).collect::<Recall>();
        let (overall, (base, head)) = (among(&|_| true), self.site.commits().cloned().unzip());
        let lenses = heard.stack.iter().flat_map(|stack| &stack.lenses);
        let mut outcomes: BTreeMap<_, _> =
            Outcome::WORDS.iter().filter_map(|word| Some((Outcome::from_word(word)?, 0))).collect();
        heard.plants.iter().for_each(|plant| *outcomes.entry(plant.outcome).or_default() += 1);
        self.notes.extend(
            heard
                .is_cut_short
                .then(|| "--max-passes cut cases short that had plants left, so no score is kept".to_owned()),
        );
        let mut measured = Measurement {
            is_score: overall.total >= PLANTS_SCORED_MIN && !heard.is_cut_short,
            schema: REPORT_SCHEMA,
            verdict: Verdict::Blocked,
            reason: String::new(),
            compared: self.unplanted.compared.clone(),
            base,
            head,
            seed: terms.seed,
            overall,
            categories: scored()
                .map(|one| (one.plant.category.clone(), among(&|it| it.plant.category == one.plant.category)))
                .collect(),
            sources: scored().map(|one| (one.plant.source, among(&|it| it.plant.source == one.plant.source))).collect(),
            lenses: lenses.map(|lens| (lens.clone(), scored().map(|it| it.lenses.contains(lens)).collect())).collect(),
            passes: (1..=heard.passes as u32)
                .map(|last| scored().map(|it| it.pass.is_some_and(|pass| pass <= last)).collect())
                .collect(),
            caught_by_tests: heard.plants.iter().filter(|plant| plant.caught_by_tests == Some(true)).count(),
            beyond_tests: among(&|plant| plant.caught_by_tests != Some(true)),
            outcomes,
            usd_per_catch: (self.spend.priced && overall.caught > 0)
                .then(|| heard.usd.as_f64() / f64::from(overall.caught)),
            comparison: terms.against.map(|other| compare(&heard.plants, other)),
            stack: heard.stack,
            plants: heard.plants,
            apart: supply.apart,
            unplanted: heard.unplanted,
            spend: self.spend,
            notes: self.notes.clone(),
        };
        (measured.verdict, measured.reason) = judge(&measured, terms.floors, self.exhausted.as_deref());
        Ok(measured)
    }
}

fn judge(measured: &Measurement, floors: &[Floor], exhausted: Option<&str>) -> (Verdict, String) {
    let (valid, scored) = (measured.plants.len(), measured.overall.total);
    if valid < PLANTS_SCORED_MIN as usize {
        let failure = measured.apart.iter().find(|it| it.flaw == Flaw::Unchecked).map(|it| &it.detail);
        let remedy =
            failure.map_or("name a larger diff with --base and --head, or give plants with witnesses", String::as_str);
        return (Verdict::Blocked, format!("a score takes five valid plants, and there are {valid}: {remedy}"));
    }
    if scored < PLANTS_SCORED_MIN {
        let cause =
            measured.plants.iter().find(|it| it.outcome == Outcome::Spoiled).and_then(|it| it.detail.as_deref());
        return (
            Verdict::Blocked,
            format!(
                "a score takes five plants, and only {scored} of {valid} could be scored: {}",
                cause.unwrap_or_default()
            ),
        );
    }
    let rows = || {
        [(OVERALL, &measured.overall)]
            .into_iter()
            .chain(measured.categories.iter().map(|(name, it)| (name.as_str(), it)))
    };
    let shortfall = |(name, recall): (&str, &Recall)| {
        let named = floors.iter().rfind(|floor| floor.name.as_deref() == Some(name));
        let least = named.or(floors.iter().rfind(|floor| floor.name.is_none()))?.recall;
        recall.is_below(least).then(|| format!("{name} {} of {}, below {least}", recall.caught, recall.total))
    };
    let shortfalls: Vec<_> = rows().filter_map(shortfall).collect();
    let unmeasured = floors
        .iter()
        .filter(|it| it.recall > 0.0)
        .filter_map(|it| it.name.as_ref())
        .find(|name| rows().all(|(it, _)| it != *name));
    match (unmeasured, exhausted) {
        _ if !shortfalls.is_empty() => {
            (Verdict::Fail, format!("the recall is under --min-recall: {}", shortfalls.join("; ")))
        }
        (Some(name), _) => (
            Verdict::Blocked,
            format!("--min-recall names {name:?}, and no such plant was scored; check the name, or plant more"),
        ),
        (_, Some(cap)) => (
            Verdict::Escalated,
            format!(
                "{cap}, after {} of {valid}; the recall on those is {}",
                count(scored as usize, "plant"),
                measured.overall
            ),
        ),
        _ => (Verdict::Pass, format!("the recall is {}", measured.overall)),
    }
}
