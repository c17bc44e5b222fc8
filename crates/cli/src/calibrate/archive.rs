//! What this machine keeps of one repository's calibrations.

use std::path::Path;

use prosecute_backend::embedded::StateDir;
use prosecute_backend::{BackendError, TypedRecords};
use prosecute_calibration::PlantSet;
use prosecute_protocol::calibration::{Measurement, Score};
use prosecute_protocol::text::digest;
use prosecute_repo::repository_identity;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::CliError;
use crate::output;
use crate::process::Runner;

const MEASUREMENTS_KEPT_MAX: usize = 16;

pub(crate) struct Archive {
    shelf: TypedRecords,
    repository: String,
}

impl Archive {
    pub(crate) fn of(state: &StateDir, directory: &Path) -> Self {
        let identity = repository_identity(directory).unwrap_or_default();
        Self { shelf: state.calibrations(), repository: digest([identity.as_str()])[..24].to_owned() }
    }

    fn read<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>, CliError> {
        Ok(Runner::new()?.wait(self.shelf.read(&format!("{}.{name}", self.repository)))?)
    }

    /// One that is damaged is begun again, since all in it can be measured again.
    fn update<T: Serialize + DeserializeOwned>(
        &self,
        name: &str,
        change: impl Fn(&mut Option<T>),
    ) -> Result<(), CliError> {
        let key = format!("{}.{name}", self.repository);
        Ok(Runner::new()?.wait(async {
            match self.shelf.update(&key, &change).await {
                Err(error @ BackendError::Format { .. }) if !error.is_newer() => {
                    self.shelf.0.remove(&key, u64::MAX).await?
                }
                updated => return updated,
            }
            self.shelf.update(&key, &change).await
        })?)
    }

    /// Scores that cannot be read do not stop a review, which then counts as not calibrated.
    pub(crate) fn scores(&self) -> Vec<Score> {
        self.read("scores")
            .inspect_err(|error| output::tell(format_args!("warning: {error}")))
            .ok()
            .flatten()
            .unwrap_or_default()
    }

    pub(super) fn enter(&self, score: &Score) -> Result<(), CliError> {
        self.update("scores", |scores| score.enter(scores.get_or_insert_default()))
    }

    /// The newest whose model is `name`, or whose fingerprint starts with it.
    pub(super) fn measurement(&self, name: &str) -> Result<Option<Measurement>, CliError> {
        let is_named = |it: &Measurement| {
            it.stack.as_ref().is_some_and(|stack| stack.models == [name] || stack.fingerprint.starts_with(name))
        };
        Ok(self.read::<Vec<Measurement>>("measurements")?.unwrap_or_default().into_iter().find(is_named))
    }

    pub(super) fn keep_measurement(&self, measured: &Measurement) -> Result<(), CliError> {
        self.update("measurements", |all: &mut Option<Vec<Measurement>>| {
            let all = all.get_or_insert_default();
            all.retain(|earlier| earlier.stack != measured.stack);
            all.truncate(MEASUREMENTS_KEPT_MAX - 1);
            all.insert(0, measured.clone());
        })
    }

    pub(super) fn plants(&self, order: &str) -> Option<PlantSet> {
        self.read(&format!("plants.{order}")).ok()?
    }

    pub(super) fn keep_plants(&self, order: &str, set: &PlantSet) -> Result<(), CliError> {
        self.update(&format!("plants.{order}"), |kept| *kept = Some(set.clone()))
    }
}
