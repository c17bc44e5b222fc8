//! What this machine keeps of one repository's calibrations: scores, measurements, and the plants of each seed.

use std::path::Path;

use prosecute_backend::{BackendError, Revision, TypedRecords};
use prosecute_calibration::{Calibrator, CheckedPlants, PlantRequest};
use prosecute_client::Console;
use prosecute_process::Runtime;
use prosecute_protocol::calibration::{Measurement, Score};
use prosecute_protocol::text::digest;
use prosecute_repo::repository_identity;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::LocalError;
use crate::store::CaseStore;

const MEASUREMENTS_KEPT_MAX: usize = 16;
const REPOSITORY_KEY_LENGTH: usize = 24;

pub struct Calibrations {
    records: TypedRecords,
    /// The start of the key of each record of this repository.
    repository_key: String,
    console: &'static dyn Console,
}

impl Calibrations {
    pub fn of(store: &CaseStore, directory: &Path) -> Self {
        let identity = repository_identity(directory).unwrap_or_default();
        let repository_key = digest([identity.as_str()])[..REPOSITORY_KEY_LENGTH].to_owned();
        Self {
            records: store.state.calibrations(),
            repository_key,
            console: store.console,
        }
    }

    fn read<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>, LocalError> {
        let key = format!("{}.{name}", self.repository_key);
        Ok(Runtime::new()?.block_on(self.records.read(&key))?)
    }

    /// Applies `change` to a record. A damaged record is discarded first, since all that it held can be measured again.
    fn update<T>(&self, name: &str, change: impl Fn(&mut Option<T>)) -> Result<(), LocalError>
    where
        T: Serialize + DeserializeOwned,
    {
        let key = format!("{}.{name}", self.repository_key);
        let runtime = Runtime::new()?;
        match runtime.block_on(self.records.update(&key, &change)) {
            Err(error @ BackendError::Format { .. }) if !error.is_newer() => {
                runtime.block_on(self.records.0.remove(&key, Revision::MAX))?;
                Ok(runtime.block_on(self.records.update(&key, &change))?)
            }
            updated => Ok(updated?),
        }
    }

    /// Scores that cannot be read do not stop a review, which then counts as not calibrated.
    pub(crate) fn scores(&self) -> Vec<Score> {
        match self.read("scores") {
            Ok(scores) => scores.unwrap_or_default(),
            Err(error) => {
                self.console.warn(&error.to_string());
                Vec::new()
            }
        }
    }

    pub(crate) fn store_score(&self, score: &Score) -> Result<(), LocalError> {
        self.update("scores", |scores| score.insert_into(scores.get_or_insert_default()))
    }

    /// Returns the newest measurement whose model is `name`, or whose fingerprint starts with it.
    pub fn measurement(&self, name: &str) -> Result<Option<Measurement>, LocalError> {
        let is_named = |measurement: &Measurement| {
            measurement
                .stack
                .as_ref()
                .is_some_and(|stack| stack.models == [name] || stack.fingerprint.starts_with(name))
        };
        let measurements: Vec<Measurement> = self.read("measurements")?.unwrap_or_default();
        Ok(measurements.into_iter().find(is_named))
    }

    /// The measurement replaces any earlier one of the same stack.
    pub fn store_measurement(&self, measurement: &Measurement) -> Result<(), LocalError> {
        self.update("measurements", |stored: &mut Option<Vec<Measurement>>| {
            let stored = stored.get_or_insert_default();
            stored.retain(|earlier| earlier.stack != measurement.stack);
            stored.truncate(MEASUREMENTS_KEPT_MAX - 1);
            stored.insert(0, measurement.clone());
        })
    }

    /// Returns the plants for the request. A model would not write the same plants twice, so the plants that a request
    /// gave are stored, and are proved and used again for the same request.
    pub fn plants_for(
        &self,
        calibrator: &mut Calibrator,
        mut request: PlantRequest,
    ) -> Result<CheckedPlants, LocalError> {
        request.sources.sort();
        request.sources.dedup();
        let name = format!("plants.{}", calibrator.key_of(&request)?);
        if let Ok(Some(set)) = self.read(&name) {
            return Ok(calibrator.prove_set(set, request.plants)?);
        }
        let checked = calibrator.make_plants(&request)?;
        if checked.is_repeatable() {
            let set = calibrator.set_of(&checked, request.seed);
            self.update(&name, |stored| *stored = Some(set.clone()))?;
        }
        Ok(checked)
    }
}
