//! Reads the state of the service into gauges, so that a scrape costs NATS nothing.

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
/// Scores and budgets cost a read for each team.
const SLOW_INTERVAL: Duration = Duration::from_secs(5);
const OVERALL: &str = "overall";

impl Service {
    pub(super) async fn update_gauges(self: Arc<Self>) {
        let (mut primed, mut read_at) = (BTreeSet::new(), None::<Instant>);
        loop {
            let (teams, fleet) = (&self.context.teams, self.context.membership.fleet());
            for model in fleet.models.iter().filter(|model| primed.insert(model.name.clone())) {
                teams.names().for_each(|team| case_metrics::initialize_series(team, &model.name));
            }
            let roles = [(fleet.coordinators, "coordinator"), (fleet.workers, "worker"), (fleet.verifiers, "verifier")];
            metrics::PROCESSES.set_all(roles.map(|(processes, role)| (processes as f64, [role])));
            metrics::OPEN_CASES
                .set_all(teams.names().map(|team| (self.index.count_open(team) as f64, [team.as_str()])));
            self.gauge_queues().await;
            self.outbox
                .owed()
                .await
                .map(|owed| metrics::WEBHOOK_BACKLOG.set_all([(owed as f64, [])]))
                .unwrap_or_else(log_background_error);
            if read_at.is_none_or(|at| at.elapsed() > SLOW_INTERVAL) {
                self.gauge_budgets().await.unwrap_or_else(log_background_error);
                self.gauge_scores().await.unwrap_or_else(log_background_error);
                read_at = Some(Instant::now());
            }
            tokio::time::sleep(INTERVAL).await;
        }
    }

    /// Each coordinator has the jobs that it holds back, and one of them the queues too.
    async fn gauge_queues(&self) {
        let mut parts = self.coordinator.cases.backlog_depths();
        for lane in self.queues().collect::<Vec<_>>() {
            let is_ours = self.context.membership.is_responsible_for("queues", None);
            let depth = if is_ours { self.coordinator.rpc.bus().depth(&lane).await } else { Ok(QueueDepth::default()) };
            parts.extend(depth.map_err(log_background_error).map(|depth| (lane, depth)));
        }
        let mut lanes = BTreeMap::<_, QueueDepth>::new();
        for (lane, QueueDepth { waiting, held, age }) in &parts {
            let labels = match lane {
                Lane::Conversations(model) => ["worker", model.name.as_str()],
                Lane::Checks(pool) | Lane::Runs(pool) => ["verifier", pool.as_str()],
            };
            let sum = lanes.entry(labels).or_default();
            *sum = QueueDepth { waiting: sum.waiting + waiting, held: sum.held + held, age: sum.age.max(*age) };
        }
        metrics::QUEUE_DEPTH.set_all(lanes.iter().map(|(labels, it)| (it.waiting as f64, *labels)));
        metrics::QUEUE_HELD.set_all(lanes.iter().map(|(labels, it)| (it.held as f64, *labels)));
        metrics::QUEUE_AGE.set_all(lanes.iter().map(|(labels, it)| (it.age.as_secs_f64(), *labels)));
    }

    async fn gauge_budgets(&self) -> Result<(), BackendError> {
        let (accounts, mut budgets) = (&self.context.budgets, Vec::new());
        for team in accounts.teams() {
            let periods = accounts.standing(team).await?.into_iter().zip(["day", "month"]);
            budgets.extend(periods.filter_map(|(standing, period)| Some((standing?, [team.as_str(), period]))));
        }
        metrics::BUDGET.set_all(budgets.iter().map(|((budget, _), labels)| (budget.as_f64(), *labels)));
        metrics::BUDGET_SPENT.set_all(budgets.iter().map(|((_, spent), labels)| (spent.as_f64(), *labels)));
        Ok(())
    }

    async fn gauge_scores(&self) -> Result<(), BackendError> {
        let mut board = Vec::new();
        for team in self.context.teams.names() {
            board.extend(self.scoreboard(team).await?.into_iter().map(|entry| (team.as_str(), entry)));
        }
        let (mut times, mut recalls) = (Vec::new(), Vec::<(Recall, _)>::new());
        for (team, RepositoryScore { repository, score }) in &board {
            let (model, stack) = (score.stack.models.first().map_or("", String::as_str), &*score.stack.fingerprint);
            times.push((score.measured_at as f64 / 1000.0, [*team, repository, model, stack]));
            let categories =
                score.categories.iter().map(|(name, it)| (name.as_str(), it)).filter(|(it, _)| *it != OVERALL);
            let all = categories.chain([(OVERALL, &score.overall)]);
            recalls.extend(all.map(|(category, recall)| (*recall, [*team, repository, model, stack, category])));
        }
        let each = |figure: fn(&Recall) -> Option<f64>| {
            recalls.iter().filter_map(move |(it, labels)| Some((figure(it)?, *labels)))
        };
        metrics::CALIBRATED_AT.set_all(times);
        metrics::RECALL.set_all(each(|it| it.recall));
        metrics::RECALL_LOW.set_all(each(|it| Some(it.interval[0])));
        metrics::RECALL_HIGH.set_all(each(|it| Some(it.interval[1])));
        metrics::PLANTS.set_all(each(|it| Some(it.total.into())));
        Ok(())
    }
}
