//! What a coordinator says to workers and verifiers.
//!
//! Invariant: a party is heard only about jobs of its own lanes, whatever its message claims.

use std::time::Duration;

use prosecute_backend::{IncomingRequest, Response};
use prosecute_case::{Case, Effect, ReservationState, Standing};
use prosecute_protocol::case::{Event, Reservation};
use prosecute_protocol::fleet::{JobLease, Party, RpcCall, RpcReply, RpcRequest};
use prosecute_protocol::ids::{BlobId, ReservationId};
use prosecute_protocol::job::FailureKind;
use prosecute_protocol::money::Cost;

use crate::cases::LockedCase;
use crate::service::BudgetDecision;
use crate::{Coordinator, CoordinatorError, case_metrics};

/// How long a worker's question is kept before it is told to ask again.
const PENDING_TIME: Duration = Duration::from_millis(250);

impl Coordinator {
    pub(crate) async fn handle_request(&self, incoming: IncomingRequest) {
        let response = match &incoming.request {
            Ok(ask) => self.consider(&incoming.from, ask).await.unwrap_or_else(|error| self.excuse(error)),
            Err(error) if error.is_newer() => Response::Busy,
            Err(error) => Response::Refusal(error.to_string()),
        };
        self.rpc.respond(&incoming, response).await;
    }

    fn excuse(&self, error: CoordinatorError) -> Response {
        let response = match &error {
            CoordinatorError::Backend(error) if error.is_transient() => return Response::Busy,
            error => Response::Refusal(error.to_string()),
        };
        self.report_fault(error);
        response
    }

    async fn consider(&self, from: &Party, ask: &RpcRequest) -> Result<Response, CoordinatorError> {
        let mut locked = match self.cases.lock(&ask.case).await {
            // Retention has taken it.
            Err(CoordinatorError::Unknown(_)) if !matches!(ask.call, RpcCall::Blob(_)) => {
                return Ok(Response::Reply(RpcReply::Gone));
            }
            locked => locked?,
        };
        if !is_allowed(locked.case(), from, &ask.call) {
            // The job may be one that we have not heard of yet.
            locked.catch_up().await?;
        }
        if !is_allowed(locked.case(), from, &ask.call) {
            tracing::warn!(case = %ask.case, "a {from} asked about what is not its own");
            return Ok(Response::Refusal(format!("case {} has no such business with a {from}", ask.case)));
        }
        let answer = match &ask.call {
            RpcCall::Take { lease, was_delivered } => take(locked, lease, *was_delivered).await?,
            RpcCall::Standing(lease) => {
                locked.catch_up().await?;
                lapsed(locked.case(), lease).unwrap_or(RpcReply::Noted)
            }
            RpcCall::Reserve { lease, id, most } => return self.reserve(locked, lease, id, *most).await,
            RpcCall::Settle { id, cost, job, fallback } => {
                let counts = |case: &Case| match case.reservation(id) {
                    ReservationState::Abandoned => cost.is_some(),
                    reservation => reservation == ReservationState::Granted,
                };
                if locked
                    .append_with(|case| counts(case).then(|| Event::Settle { id: id.clone(), cost: *cost }))
                    .await?
                    && let Some((job, cost)) = job.as_ref().zip(*cost)
                {
                    case_metrics::record_call(locked.case(), job, fallback.as_deref(), cost);
                }
                RpcReply::Noted
            }
            RpcCall::End { lease, outcome: Ok(output), fallback, profile } => {
                let (fallback, profile) = if *from == Party::Worker { (fallback, profile) } else { (&None, &None) };
                let event = || Event::Finished {
                    job: lease.job.clone(),
                    output: output.clone(),
                    fallback: fallback.clone(),
                    profile: profile.clone(),
                };
                locked.append_with(|case| case.awaits(&lease.job).then(event)).await?;
                RpcReply::Noted
            }
            RpcCall::End { lease, outcome: Err(failure), .. } => {
                let mut failure = failure.clone();
                // Another worker may have a key that works. This one takes no job for a while.
                let (membership, lane) =
                    (self.context.as_ref().map(|it| &it.membership), locked.case().lane(&lease.job));
                if failure.kind.dooms_every_call()
                    && membership.zip(lane).is_some_and(|(membership, lane)| membership.process_count(&lane) > 1)
                {
                    failure.kind = FailureKind::Unavailable;
                }
                let event =
                    || Event::Failed { job: lease.job.clone(), attempt: lease.attempt, failure: failure.clone() };
                locked.append_with(|case| (case.standing(lease) == Standing::Current).then(event)).await?;
                lapsed(locked.case(), lease).unwrap_or(RpcReply::Noted)
            }
            RpcCall::Blob(blob) => return self.hand_over(locked, blob, ask.part).await,
        };
        Ok(Response::Reply(answer))
    }

    async fn reserve(
        &self,
        mut locked: LockedCase<'_>,
        lease: &JobLease,
        id: &ReservationId,
        most: Cost,
    ) -> Result<Response, CoordinatorError> {
        let is_new =
            |case: &Case| case.standing(lease) == Standing::Current && case.reservation(id) == ReservationState::Unseen;
        if !is_new(locked.case()) {
            locked.catch_up().await?;
        }
        if is_new(locked.case()) {
            let decision = match &self.context {
                Some(context) => context.budgets.clear(&mut locked, &lease.job, id, most.usd).await?,
                None => BudgetDecision::Granted,
            };
            let event = match decision {
                BudgetDecision::Granted => Event::Reserve { id: id.clone(), job: lease.job.clone(), most },
                BudgetDecision::Refused(budget) => Event::OutOfBudget { budget },
                BudgetDecision::Pending => return Ok(pending(locked).await),
            };
            locked.append_with(|case| is_new(case).then(|| event.clone())).await?;
        }
        Ok(match locked.case().reservation(id) {
            ReservationState::Granted => Response::Reply(RpcReply::Reservation(Reservation::Granted)),
            ReservationState::Waiting => pending(locked).await,
            _ => Response::Reply(RpcReply::Reservation(Reservation::Withheld)),
        })
    }

    async fn hand_over(
        &self,
        locked: LockedCase<'_>,
        blob: &BlobId,
        part: usize,
    ) -> Result<Response, CoordinatorError> {
        let (case, origin) = (locked.case().opening().case.clone(), locked.case().opening().origin.clone());
        drop(locked);
        let found = match self.context.as_ref().zip(origin) {
            Some((context, origin)) => context.blobs.part_for(&origin.team, &case, blob, part).await?,
            None => None,
        };
        Ok(found.map_or(Response::Refusal(format!("case {case} has no such blob")), |(part, last)| {
            Response::Part(part, last)
        }))
    }
}

fn is_allowed(case: &Case, from: &Party, call: &RpcCall) -> bool {
    let serves = |lease: &JobLease| case.lane(&lease.job).is_some_and(|lane| from.may_serve(&lane));
    match (call, from) {
        (RpcCall::Take { lease, .. } | RpcCall::Standing(lease) | RpcCall::End { lease, .. }, _) => serves(lease),
        (RpcCall::Reserve { lease, .. }, Party::Worker) => serves(lease),
        (RpcCall::Settle { .. } | RpcCall::Blob(_), Party::Worker) => true,
        (RpcCall::Blob(_), Party::Verifier(pool)) => case.pools().contains(pool),
        _ => false,
    }
}

fn lapsed(case: &Case, lease: &JobLease) -> Option<RpcReply> {
    match case.standing(lease) {
        Standing::Current => None,
        Standing::Superseded => Some(RpcReply::Superseded),
        Standing::Gone => Some(RpcReply::Gone),
    }
}

async fn take(mut locked: LockedCase<'_>, lease: &JobLease, was_delivered: bool) -> Result<RpcReply, CoordinatorError> {
    if was_delivered {
        locked
            .append_with(|case| (case.standing(lease) != Standing::Gone).then(|| Event::Retaken(lease.clone())))
            .await?;
    } else if lapsed(locked.case(), lease).is_some() {
        locked.catch_up().await?;
    }
    Ok(lapsed(locked.case(), lease).unwrap_or_else(|| match locked.case().job(&lease.job) {
        Some(Effect::Converse(job)) => RpcReply::Converse(Box::new(job)),
        Some(Effect::Check(job)) => RpcReply::Check(Box::new(job)),
        _ => RpcReply::Gone,
    }))
}

async fn pending(locked: LockedCase<'_>) -> Response {
    locked.release_until_answered(PENDING_TIME).await;
    Response::Pending
}
