//! Stores each team's calibration scores, by repository. The team's own client measures them.

use prosecute_backend::{BackendError, now};
use prosecute_protocol::api::RepositoryScore;
use prosecute_protocol::calibration::{PLANTS_SCORED_MIN, Score};
use prosecute_protocol::ids::Team;
use prosecute_protocol::limits::{CATEGORIES_MAX, KIB};
use prosecute_protocol::text::digest;
use prosecute_protocol::versioned;

use super::validation::{check_name, require};
use super::{RequestError, Service};

/// Scores must be small, since all scores of a repository are copied into each of its cases.
const SCORE_BYTES_MAX: usize = 8 * KIB;
/// Limits the series of gauges for one team, whose client can make up any number of repositories and stacks.
const SCOREBOARD_ENTRIES_MAX: usize = 50;

fn board_key(team: &Team) -> String {
    format!("scoreboard.{team}")
}

fn key(team: &Team, repository: &str) -> String {
    format!("scores.{team}.{}", digest([repository]))
}

impl Service {
    pub(crate) async fn scores(&self, team: &Team, repository: &str) -> Result<Vec<Score>, BackendError> {
        Ok(self.documents.read(&key(team, repository)).await?.unwrap_or_default())
    }

    /// Returns the team's newest scores over all its repositories. These are exported as gauges.
    pub(super) async fn scoreboard(&self, team: &Team) -> Result<Vec<RepositoryScore>, BackendError> {
        Ok(self.documents.read(&board_key(team)).await?.unwrap_or_default())
    }

    /// Stores a score in place of the last score of the same repository and stack.
    pub(crate) async fn store_score(
        &self,
        team: &Team,
        RepositoryScore { repository, score }: RepositoryScore,
    ) -> Result<(), RequestError> {
        check_name("repository", &repository)?;
        require(score.overall.total >= PLANTS_SCORED_MIN, || {
            format!("a score takes {PLANTS_SCORED_MIN} plants or more")
        })?;
        require(
            score.categories.len() <= CATEGORIES_MAX && versioned::encode(&score).len() <= SCORE_BYTES_MAX,
            || format!("a score may have {CATEGORIES_MAX} categories and {SCORE_BYTES_MAX} bytes"),
        )?;
        // A score dated in the future would never grow stale.
        let score = Score {
            measured_at: score.measured_at.min(now()),
            ..score
        };
        let add_to_repository = |scores: &mut Option<_>| score.insert_into(scores.get_or_insert_default());
        self.documents
            .update(&key(team, &repository), add_to_repository)
            .await?;
        let add_to_board = |board: &mut Option<Vec<RepositoryScore>>| {
            let board = board.get_or_insert_default();
            board.retain(|old| old.repository != repository || old.score.stack.fingerprint != score.stack.fingerprint);
            board.truncate(SCOREBOARD_ENTRIES_MAX - 1);
            board.insert(
                0,
                RepositoryScore {
                    repository: repository.clone(),
                    score: score.clone(),
                },
            );
        };
        Ok(self.documents.update(&board_key(team), add_to_board).await?)
    }
}
