//! Each team's scores, by repository. Its own client has measured them.

use prosecute_backend::{BackendError, now};
use prosecute_protocol::api::RepositoryScore;
use prosecute_protocol::calibration::{PLANTS_SCORED_MIN, Score};
use prosecute_protocol::ids::Team;
use prosecute_protocol::limits::{CATEGORIES_MAX, KIB};
use prosecute_protocol::text::digest;
use prosecute_protocol::versioned;

use super::validation::{check_name, require};
use super::{RequestError, Service};

/// All of a repository's go into each of its cases.
const SCORE_BYTES_MAX: usize = 8 * KIB;
/// Of a team, whose client names repositories, stacks and categories at will.
const SCORES_GAUGED_MAX: usize = 50;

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

    /// The team's newest, over all its repositories.
    pub(super) async fn scoreboard(&self, team: &Team) -> Result<Vec<RepositoryScore>, BackendError> {
        Ok(self.documents.read(&board_key(team)).await?.unwrap_or_default())
    }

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
        // One from the future would never grow stale.
        let score = Score { measured_at: score.measured_at.min(now()), ..score };
        self.documents
            .update(&key(team, &repository), |scores: &mut Option<_>| score.enter(scores.get_or_insert_default()))
            .await?;
        let post = |board: &mut Option<Vec<RepositoryScore>>| {
            let board = board.get_or_insert_default();
            board.retain(|it| it.repository != repository || it.score.stack.fingerprint != score.stack.fingerprint);
            board.truncate(SCORES_GAUGED_MAX - 1);
            board.insert(0, RepositoryScore { repository: repository.clone(), score: score.clone() });
        };
        Ok(self.documents.update(&board_key(team), post).await?)
    }
}
