//! Copies the state of the service into gauges at intervals, so that a scrape of the metrics makes no request to NATS.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use prosecute_backend::{BackendError, QueueDepth};
use prosecute_protocol::api::RepositoryScore;
use prosecute_protocol::calibration::Recall;
use prosecute_protocol::fleet::Lane;
use prosecute_telemetry::metrics;

use super::{Service, log_background_error};
use crate::case_metrics;

const INTERVAL: Duration = Duration::from_secs(1);
/// Scores and budgets are refreshed less often, since they cost a read for each team.
const SLOW_INTERVAL: Duration = Duration::from_secs(5);
const OVERALL: &str = "overall";

impl Service {
    pub(super) async fn update_gauges(self: Arc<Self>) {
        let mut models_seen = BTreeSet::new();
        let mut slow_gauges_set_at = None::<Instant>;
        let teams = &self.context.teams;
        loop {
            let fleet = self.context.membership.fleet();
            for model in &fleet.models {
                if models_seen.insert(model.name.clone()) {
                    for team in teams.names() {
                        case_metrics::initialize_series(team, &model.name);
                    }
                }
            }
            let roles = [
                (fleet.coordinators, "coordinator"),
                (fleet.workers, "worker"),
                (fleet.verifiers, "verifier"),
            ];
            metrics::PROCESSES.set_all(roles.map(|(processes, role)| (processes as f64, [role])));
            metrics::OPEN_CASES.set_all(
                teams
                    .names()
                    .map(|team| (self.index.count_open(team) as f64, [team.as_str()])),
            );
            self.update_queue_gauges().await;
            match self.outbox.undelivered_count().await {
                Ok(count) => metrics::WEBHOOK_BACKLOG.set_all([(count as f64, [])]),
                Err(error) => log_background_error(error),
            }
            if slow_gauges_set_at.is_none_or(|at| at.elapsed() > SLOW_INTERVAL) {
                self.update_budget_gauges().await.unwrap_or_else(log_background_error);
                self.update_score_gauges().await.unwrap_or_else(log_background_error);
                slow_gauges_set_at = Some(Instant::now());
            }
            tokio::time::sleep(INTERVAL).await;
        }
    }

    /// Each coordinator reports the jobs in its own backlogs. Only one coordinator adds the shared queues, so that a
    /// sum over the fleet counts each job once.
    async fn update_queue_gauges(&self) {
        let mut depths = self.coordinator.cases.backlog_depths();
        for lane in self.queues() {
            if !self.is_responsible_for_queues() {
                depths.push((lane, QueueDepth::default()));
                continue;
            }
            match self.coordinator.rpc.bus().depth(&lane).await {
                Ok(depth) => depths.push((lane, depth)),
                Err(error) => log_background_error(error),
            }
        }
        let mut sums = BTreeMap::<_, QueueDepth>::new();
        for (lane, depth) in &depths {
            let labels = match lane {
                Lane::Conversations(model) => ["worker", model.name.as_str()],
                Lane::Checks(pool) | Lane::Runs(pool) => ["verifier", pool.as_str()],
            };
            let sum = sums.entry(labels).or_default();
            sum.waiting += depth.waiting;
            sum.held += depth.held;
            sum.age = sum.age.max(depth.age);
        }
        metrics::QUEUE_DEPTH.set_all(sums.iter().map(|(labels, sum)| (sum.waiting as f64, *labels)));
        metrics::QUEUE_HELD.set_all(sums.iter().map(|(labels, sum)| (sum.held as f64, *labels)));
        metrics::QUEUE_AGE.set_all(sums.iter().map(|(labels, sum)| (sum.age.as_secs_f64(), *labels)));
    }

    async fn update_budget_gauges(&self) -> Result<(), BackendError> {
        let mut series = Vec::new();
        for team in self.context.budgets.teams() {
            for (usage, period) in self
                .context
                .budgets
                .usage(team)
                .await?
                .into_iter()
                .zip(["day", "month"])
            {
                if let Some(usage) = usage {
                    series.push((usage, [team.as_str(), period]));
                }
            }
        }
        metrics::BUDGET.set_all(series.iter().map(|(usage, labels)| (usage.budget.as_f64(), *labels)));
        metrics::BUDGET_SPENT.set_all(series.iter().map(|(usage, labels)| (usage.spent.as_f64(), *labels)));
        Ok(())
    }

    async fn update_score_gauges(&self) -> Result<(), BackendError> {
        let mut scores = Vec::new();
        for team in self.context.teams.names() {
            scores.extend(
                self.scoreboard(team)
                    .await?
                    .into_iter()
                    .map(|entry| (team.as_str(), entry)),
            );
        }
        let mut times = Vec::new();
        let mut recalls = Vec::<(Recall, _)>::new();
        for (team, RepositoryScore { repository, score }) in &scores {
            let model = score.stack.models.first().map_or("", String::as_str);
            let stack = &*score.stack.fingerprint;
            times.push((score.measured_at as f64 / 1000.0, [*team, repository, model, stack]));
            for (category, recall) in &score.categories {
                // A client's category of this name would collide with the series of the overall recall.
                if category != OVERALL {
                    recalls.push((*recall, [*team, repository, model, stack, category]));
                }
            }
            recalls.push((score.overall, [*team, repository, model, stack, OVERALL]));
        }
        let series = |figure: fn(&Recall) -> Option<f64>| {
            recalls
                .iter()
                .filter_map(move |(recall, labels)| Some((figure(recall)?, *labels)))
        };
        metrics::CALIBRATED_AT.set_all(times);
        metrics::RECALL.set_all(series(|recall| recall.recall));
        metrics::RECALL_LOW.set_all(series(|recall| Some(recall.interval[0])));
        metrics::RECALL_HIGH.set_all(series(|recall| Some(recall.interval[1])));
        metrics::PLANTS.set_all(series(|recall| Some(recall.total.into())));
        Ok(())
    }
}
