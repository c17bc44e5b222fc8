//! What a coordinator says to workers and verifiers.
//!
//! Invariant: a party is heard only about jobs of its own lanes, whatever its message claims.

use std::time::Duration;

use prosecute_backend::{Question, Response};
use prosecute_case::{Case, Effect, Reservation, Standing};
use prosecute_protocol::{Answer, Ask, BlobId, Cost, Event, FailureKind, Hold, Leave, Matter, Party, ReservationId};

use crate::cases::Held;
use crate::service::Clearance;
use crate::{Coordinator, CoordinatorError, tally};

/// How long a worker's question is kept before it is told to ask again.
const PENDING_TIME: Duration = Duration::from_millis(250);

impl Coordinator {
    pub(crate) async fn answer(&self, question: Question) {
        let response = match &question.ask {
            Ok(ask) => self.consider(&question.from, ask).await.unwrap_or_else(|error| self.excuse(error)),
            Err(error) if error.is_newer() => Response::Busy,
            Err(error) => Response::Refusal(error.to_string()),
        };
        self.desk.respond(&question, response).await;
    }

    fn excuse(&self, error: CoordinatorError) -> Response {
        let response = match &error {
            CoordinatorError::Backend(error) if error.is_passing() => return Response::Busy,
            error => Response::Refusal(error.to_string()),
        };
        self.report_fault(error);
        response
    }

    async fn consider(&self, from: &Party, ask: &Ask) -> Result<Response, CoordinatorError> {
        let mut held = match self.cases.hold(&ask.case).await {
            // Retention has taken it.
            Err(CoordinatorError::Unknown(_)) if !matches!(ask.matter, Matter::Blob(_)) => {
                return Ok(Response::Answer(Answer::Gone));
            }
            held => held?,
        };
        if !is_allowed(held.case(), from, &ask.matter) {
            // The job may be one that we have not heard of yet.
            held.catch_up().await?;
        }
        if !is_allowed(held.case(), from, &ask.matter) {
            tracing::warn!(case = %ask.case, "a {from} asked about what is not its own");
            return Ok(Response::Refusal(format!("case {} has no such business with a {from}", ask.case)));
        }
        let answer = match &ask.matter {
            Matter::Take { hold, was_delivered } => take(held, hold, *was_delivered).await?,
            Matter::Standing(hold) => {
                held.catch_up().await?;
                lapsed(held.case(), hold).unwrap_or(Answer::Noted)
            }
            Matter::Reserve { hold, id, most } => return self.reserve(held, hold, id, *most).await,
            Matter::Settle { id, cost, job, fallback } => {
                let counts = |case: &Case| match case.reservation(id) {
                    Reservation::Abandoned => cost.is_some(),
                    reservation => reservation == Reservation::Granted,
                };
                if held.decide(|case| counts(case).then(|| Event::Settle { id: id.clone(), cost: *cost })).await?
                    && let Some((job, cost)) = job.as_ref().zip(*cost)
                {
                    tally::call(held.case(), job, fallback.as_deref(), cost);
                }
                Answer::Noted
            }
            Matter::End { hold, outcome: Ok(output), fallback, briefing } => {
                let (fallback, briefing) = if *from == Party::Worker { (fallback, briefing) } else { (&None, &None) };
                let event = || Event::Finished {
                    job: hold.job.clone(),
                    output: output.clone(),
                    fallback: fallback.clone(),
                    briefing: briefing.clone(),
                };
                held.decide(|case| case.awaits(&hold.job).then(event)).await?;
                Answer::Noted
            }
            Matter::End { hold, outcome: Err(failure), .. } => {
                let mut failure = failure.clone();
                // Another worker may have a key that works. This one takes no job for a while.
                let (roster, lane) = (self.provisions.as_ref().map(|it| &it.roster), held.case().lane(&hold.job));
                if failure.kind.dooms_every_call()
                    && roster.zip(lane).is_some_and(|(roster, lane)| roster.processes(&lane) > 1)
                {
                    failure.kind = FailureKind::Unavailable;
                }
                let event = || Event::Failed { job: hold.job.clone(), attempt: hold.attempt, failure: failure.clone() };
                held.decide(|case| (case.standing(hold) == Standing::Current).then(event)).await?;
                lapsed(held.case(), hold).unwrap_or(Answer::Noted)
            }
            Matter::Blob(blob) => return self.hand_over(held, blob, ask.part).await,
        };
        Ok(Response::Answer(answer))
    }

    async fn reserve(
        &self,
        mut held: Held<'_>,
        hold: &Hold,
        id: &ReservationId,
        most: Cost,
    ) -> Result<Response, CoordinatorError> {
        let is_new =
            |case: &Case| case.standing(hold) == Standing::Current && case.reservation(id) == Reservation::Unseen;
        if !is_new(held.case()) {
            held.catch_up().await?;
        }
        if is_new(held.case()) {
            let clearance = match &self.provisions {
                Some(provisions) => provisions.treasury.clear(&mut held, &hold.job, id, most.usd).await?,
                None => Clearance::Given,
            };
            let event = match clearance {
                Clearance::Given => Event::Reserve { id: id.clone(), job: hold.job.clone(), most },
                Clearance::Refused(budget) => Event::OutOfBudget { budget },
                Clearance::Pending => return Ok(pending(held).await),
            };
            held.decide(|case| is_new(case).then(|| event.clone())).await?;
        }
        Ok(match held.case().reservation(id) {
            Reservation::Granted => Response::Answer(Answer::Leave(Leave::Granted)),
            Reservation::Waiting => pending(held).await,
            _ => Response::Answer(Answer::Leave(Leave::Withheld)),
        })
    }

    async fn hand_over(&self, held: Held<'_>, blob: &BlobId, part: usize) -> Result<Response, CoordinatorError> {
        let (case, origin) = (held.case().opening().case.clone(), held.case().opening().origin.clone());
        drop(held);
        let found = match self.provisions.as_ref().zip(origin) {
            Some((provisions, origin)) => provisions.blobs.part_for(&origin.team, &case, blob, part).await?,
            None => None,
        };
        Ok(found.map_or(Response::Refusal(format!("case {case} has no such blob")), |(part, last)| {
            Response::Part(part, last)
        }))
    }
}

fn is_allowed(case: &Case, from: &Party, matter: &Matter) -> bool {
    let serves = |hold: &Hold| case.lane(&hold.job).is_some_and(|lane| from.may_serve(&lane));
    match (matter, from) {
        (Matter::Take { hold, .. } | Matter::Standing(hold) | Matter::End { hold, .. }, _) => serves(hold),
        (Matter::Reserve { hold, .. }, Party::Worker) => serves(hold),
        (Matter::Settle { .. } | Matter::Blob(_), Party::Worker) => true,
        (Matter::Blob(_), Party::Verifier(pool)) => case.pools().contains(pool),
        _ => false,
    }
}

fn lapsed(case: &Case, hold: &Hold) -> Option<Answer> {
    match case.standing(hold) {
        Standing::Current => None,
        Standing::Superseded => Some(Answer::Superseded),
        Standing::Gone => Some(Answer::Gone),
    }
}

async fn take(mut held: Held<'_>, hold: &Hold, was_delivered: bool) -> Result<Answer, CoordinatorError> {
    if was_delivered {
        held.decide(|case| (case.standing(hold) != Standing::Gone).then(|| Event::Retaken(hold.clone()))).await?;
    } else if lapsed(held.case(), hold).is_some() {
        held.catch_up().await?;
    }
    Ok(lapsed(held.case(), hold).unwrap_or_else(|| match held.case().job(&hold.job) {
        Some(Effect::Converse(job)) => Answer::Converse(Box::new(job)),
        Some(Effect::Check(job)) => Answer::Check(Box::new(job)),
        _ => Answer::Gone,
    }))
}

async fn pending(held: Held<'_>) -> Response {
    held.release_until_answered(PENDING_TIME).await;
    Response::Pending
}
