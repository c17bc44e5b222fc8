//! Makes plants, and keeps those that are proven to be bugs.

use std::collections::{BTreeMap, VecDeque};

use prosecute_protocol::calibration::{
    CalibrationJob, CalibrationOutput, Flaw, FlawedPlant, Plant, PlantCheck, PlantSource, PlantTask, Proof,
};
use prosecute_protocol::report::REPORT_SCHEMA;
use prosecute_protocol::text::{count, digest};
use prosecute_repo::{Kind, is_test_path};

use crate::calibrator::excuse;
use crate::{CalibrationError, Calibrator, PlantSet};

/// Each draws as many as are still wanted.
const ROUNDS_MAX: usize = 8;
const PROPOSED_A_PLANT: usize = 10;
const INVENTED_AT_ONCE_MAX: usize = 10;

pub struct Order {
    pub plants: usize,
    pub sources: Vec<PlantSource>,
    pub seed: u64,
}

#[derive(Default)]
pub struct Supply {
    /// Each with whether the project's tests catch it.
    pub(crate) valid: Vec<(Plant, Option<bool>)>,
    pub(crate) apart: Vec<FlawedPlant>,
    /// Whether a job failed, so that another try might give other plants.
    has_gaps: bool,
}

/// Of twelve plants, where each source has enough.
fn share(source: PlantSource) -> usize {
    match source {
        PlantSource::Mechanical | PlantSource::File => 5,
        PlantSource::Subtle => 4,
        PlantSource::Real => 3,
    }
}

impl Supply {
    pub fn is_repeatable(&self) -> bool {
        !self.has_gaps
    }

    fn set_apart(&mut self, plant: Plant, flaw: Flaw, detail: String) {
        self.has_gaps |= flaw == Flaw::Unchecked;
        self.apart.push(FlawedPlant { plant, flaw, detail });
    }
}

impl Calibrator<'_> {
    pub fn set_of(&self, supply: &Supply, seed: u64) -> PlantSet {
        let ((base, head), plants) =
            (self.site.commits().cloned().unzip(), supply.valid.iter().map(|(plant, _)| plant.clone()));
        PlantSet { schema: REPORT_SCHEMA, base, head, seed: Some(seed), plants: plants.collect() }
    }

    /// Proves the plants of a set afresh, with no model, and keeps the first `most` that hold.
    pub fn take(&mut self, set: PlantSet, most: usize) -> Result<Supply, CalibrationError> {
        let (mut supply, mut plants) = (Supply::default(), set.plants.into_iter().peekable());
        while supply.valid.len() < most && plants.peek().is_some() {
            let batch = plants.by_ref().take(most - supply.valid.len()).collect();
            let batch = self.without_flaws(batch, &mut supply)?;
            self.prove(batch, &mut supply)?;
        }
        Ok(supply)
    }

    pub fn make(&mut self, order: &Order) -> Result<Supply, CalibrationError> {
        let mut supply = Supply::default();
        let (mut candidates, mut may_ask) = (self.candidates(order, &mut supply)?, true);
        for _ in 0..ROUNDS_MAX {
            let batch = draw(&mut candidates, &supply, order.plants);
            if batch.is_empty() {
                break;
            }
            let (batch, known) = (self.without_flaws(batch, &mut supply)?, supply.apart.len());
            self.prove(batch, &mut supply)?;
            let is_unasked = |it: &mut FlawedPlant| may_ask && it.flaw == Flaw::NoWitness && it.plant.witness.is_none();
            let unwitnessed: Vec<_> = supply.apart.extract_if(known.., is_unasked).map(|it| it.plant).collect();
            let witnessed = self.ask_for_witnesses(unwitnessed, &mut supply, &mut may_ask)?;
            self.prove(witnessed, &mut supply)?;
            // A sandbox that could check none of these will check no others.
            if supply.valid.is_empty() && supply.apart.iter().all(|it| it.flaw == Flaw::Unchecked) {
                break;
            }
        }
        if supply.valid.len() < order.plants {
            self.notes.push(format!(
                "{} were asked for, and only {} could be made",
                count(order.plants, "plant"),
                supply.valid.len()
            ));
        }
        Ok(supply)
    }

    fn candidates(
        &mut self,
        order: &Order,
        supply: &mut Supply,
    ) -> Result<BTreeMap<PlantSource, VecDeque<Plant>>, CalibrationError> {
        let (wants, mut calibration_jobs, mut plants) =
            (|source| order.sources.contains(&source), Vec::new(), Vec::new());
        if wants(PlantSource::Mechanical) {
            calibration_jobs.push(CalibrationJob::Check(PlantCheck::Propose {
                seed: order.seed,
                most: order.plants * PROPOSED_A_PLANT,
            }));
        }
        if wants(PlantSource::Subtle) {
            let shares: usize = order.sources.iter().copied().map(share).sum();
            // Half as many again, since some will not hold.
            calibration_jobs.extend(
                self.inventions((3 * order.plants * share(PlantSource::Subtle)).div_ceil(2 * shares), order.seed),
            );
        }
        if wants(PlantSource::Real) {
            plants = self.site.past_fixes(&self.projects)?;
        }
        self.host.console().tell("looking for places to plant");
        for yielded in self.send(calibration_jobs)? {
            match yielded {
                CalibrationOutput::Plants(more) => plants.extend(more),
                other => {
                    supply.has_gaps = true;
                    self.notes.push(format!("some plants could not be made: {}", excuse(other)));
                }
            }
        }
        let mut candidates = BTreeMap::<_, VecDeque<_>>::new();
        plants.into_iter().for_each(|plant| candidates.entry(plant.source).or_default().push_back(plant));
        Ok(candidates)
    }

    /// One conversation for each of some chunks with code in them.
    fn inventions(&self, plants: usize, seed: u64) -> Vec<CalibrationJob> {
        let mut chunks: Vec<_> =
            self.unplanted.chunks.iter().filter(|it| it.paths.iter().any(|path| !is_test_path(path))).collect();
        let has_code =
            |paths: &[String]| paths.iter().any(|path| Kind::of_source(path).is_some() && !is_test_path(path));
        chunks
            .sort_by_cached_key(|it| (!has_code(&it.paths), digest([seed.to_string().as_str(), it.dossier.as_str()])));
        chunks.truncate(plants.div_ceil(INVENTED_AT_ONCE_MAX));
        let most = plants.div_ceil(chunks.len().max(1));
        let calibration_job = |it: &prosecute_protocol::case::Chunk| CalibrationJob::Converse {
            dossier: it.dossier.clone(),
            task: PlantTask::Invent { paths: it.paths.clone(), most },
        };
        chunks.into_iter().map(calibration_job).collect()
    }

    fn without_flaws(&self, plants: Vec<Plant>, supply: &mut Supply) -> Result<Vec<Plant>, CalibrationError> {
        let mut sound = Vec::new();
        for plant in plants {
            match self.site.flaw(&plant)? {
                Some((flaw, detail)) => supply.set_apart(plant, flaw, detail.to_owned()),
                None => sound.push(plant),
            }
        }
        Ok(sound)
    }

    fn prove(&mut self, plants: Vec<Plant>, supply: &mut Supply) -> Result<(), CalibrationError> {
        if !plants.is_empty() {
            self.host.console().tell(&format!("checking {}", count(plants.len(), "plant")));
        }
        let proofs = self.send(plants.iter().cloned().map(PlantCheck::Prove).map(CalibrationJob::Check).collect())?;
        for (plant, yielded) in plants.into_iter().zip(proofs) {
            match yielded {
                CalibrationOutput::Proof(Proof::Valid { witness, caught_by_tests }) => {
                    supply.valid.push((Plant { witness: Some(witness), ..plant }, caught_by_tests))
                }
                CalibrationOutput::Proof(Proof::Flawed { flaw, detail }) => supply.set_apart(plant, flaw, detail),
                other => supply.set_apart(plant, Flaw::Unchecked, excuse(other)),
            }
        }
        Ok(())
    }

    /// Clears `may_ask` if the model answered none.
    fn ask_for_witnesses(
        &mut self,
        plants: Vec<Plant>,
        supply: &mut Supply,
        may_ask: &mut bool,
    ) -> Result<Vec<Plant>, CalibrationError> {
        if plants.is_empty() {
            return Ok(plants);
        }
        self.host.console().tell(&format!("asking for the witnesses of {}", count(plants.len(), "plant")));
        let calibration_job = |plant: &Plant| {
            let chunks = &self.unplanted.chunks;
            let chunk =
                chunks.iter().find(|chunk| chunk.paths.iter().any(|path| path == plant.path())).unwrap_or(&chunks[0]);
            CalibrationJob::Converse { dossier: chunk.dossier.clone(), task: PlantTask::Witness(plant.clone()) }
        };
        let (answers, mut witnessed) = (self.send(plants.iter().map(calibration_job).collect())?, Vec::new());
        *may_ask = answers.iter().any(|answer| matches!(answer, CalibrationOutput::Witness { .. }));
        for (plant, answer) in plants.into_iter().zip(answers) {
            match answer {
                CalibrationOutput::Witness { script: witness @ Some(_), .. } => {
                    witnessed.push(Plant { witness, ..plant })
                }
                CalibrationOutput::Witness { reason, .. } => {
                    supply.set_apart(plant, Flaw::NoWitness, format!("the model wrote none: {reason}"))
                }
                other => supply.set_apart(plant, Flaw::Unchecked, excuse(other)),
            }
        }
        Ok(witnessed)
    }
}

/// As many as are still wanted, each from the source that is furthest behind its share, and on a line of its own while
/// there is one.
fn draw(candidates: &mut BTreeMap<PlantSource, VecDeque<Plant>>, supply: &Supply, wanted: usize) -> Vec<Plant> {
    let mut batch = Vec::<Plant>::new();
    while supply.valid.len() + batch.len() < wanted {
        let taken = || supply.valid.iter().map(|(plant, _)| plant).chain(&batch);
        let lag = |source: PlantSource| (taken().filter(|it| it.source == source).count() + 1) * 60 / share(source);
        let Some((_, queue)) =
            candidates.iter_mut().filter(|(_, it)| !it.is_empty()).min_by_key(|(source, _)| lag(**source))
        else {
            break;
        };
        let apart =
            queue.iter().position(|plant| taken().all(|it| (it.path(), it.line()) != (plant.path(), plant.line())));
        let plant = queue.remove(apart.unwrap_or(0)).filter(|plant| taken().all(|it| it.id() != plant.id()));
        batch.extend(plant);
    }
    batch
}
