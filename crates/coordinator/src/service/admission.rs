//! Opening, resuming and cancelling a team's cases.

use std::collections::BTreeSet;
use std::time::Duration;

use prosecute_backend::{BackendError, now};
use prosecute_case::Case;
use prosecute_protocol::api::{Accepted, CaseState, CaseSummary, Submission};
use prosecute_protocol::case::{AskedCaps, Caps, Cast, Event, Opening, Origin, ROLES, ReviewRequest, Stage};
use prosecute_protocol::fleet::ServedModel;
use prosecute_protocol::ids::{CaseId, Lens, Pool, Team};
use prosecute_protocol::limits::{
    CAST_MODELS_MAX, CRITERIA_MAX, ERRANDS_MAX, LENS_BYTES_MAX, LENSES_MAX, NAME_BYTES_MAX, PASSES_MAX, TIME_MS_MAX,
};
use prosecute_protocol::money::Usd;
use prosecute_protocol::text::count;

use super::{Filing, Service, TeamSettings};
use crate::CoordinatorError;

const CHUNKS_MAX: usize = 2048;
const PROJECTS_MAX: usize = 1024;
const BLOBS_MAX: usize = 32_768;
const ROSTER_POLL: Duration = Duration::from_millis(50);

#[derive(Debug, thiserror::Error)]
pub(crate) enum Rejection {
    #[error("{0}")]
    Invalid(String),
    #[error("this Idempotency-Key was used for another submission; use a new one for each")]
    KeyReused,
    #[error("retention has freed case {0}; submit the change afresh")]
    Freed(CaseId),
    #[error("case {0} is still open; wait for its verdict, or cancel it")]
    StillOpen(CaseId),
    #[error("the service lacks {}; upload what POST /v1/blobs/missing names, and submit again", count(*.0, "blob"))]
    MissingBlobs(usize),
    #[error("the team has {0} cases open, which is its limit; try again when one has closed")]
    TooManyCases(usize),
    #[error("{0}")]
    NoWorker(String),
    #[error(
        "team {team} may not use the pool {pool}; name another in prosecute.toml, or have it added to the team's `pools`"
    )]
    ForeignPool { team: Team, pool: Pool },
    #[error(transparent)]
    Coordinator(#[from] CoordinatorError),
}

impl From<BackendError> for Rejection {
    fn from(error: BackendError) -> Self {
        Self::Coordinator(error.into())
    }
}

pub(super) fn demand(holds: bool, problem: impl FnOnce() -> String) -> Result<(), Rejection> {
    if holds { Ok(()) } else { Err(Rejection::Invalid(problem())) }
}

pub(super) fn check_name(field: &str, name: &str) -> Result<(), Rejection> {
    let is_name = (1..=NAME_BYTES_MAX).contains(&name.len()) && !name.contains(char::is_control);
    demand(is_name, || format!("`{field}` must be 1 to {NAME_BYTES_MAX} bytes of text on one line"))
}

fn check(submission: &Submission) -> Result<(), Rejection> {
    let Submission { repository, change, request, blobs, .. } = submission;
    check_name("repository", repository)?;
    check_name("change", change)?;
    let ReviewRequest { chunks, lenses, files, rails, routes, stored_change, .. } = request;
    for (what, number, most) in [
        ("chunks", chunks.len(), CHUNKS_MAX),
        ("lenses", lenses.len(), LENSES_MAX),
        ("projects", rails.suites.len().max(routes.len()), PROJECTS_MAX),
        ("blobs", blobs.len(), BLOBS_MAX),
        ("errands", request.calibration_jobs.len(), ERRANDS_MAX),
        ("criteria", request.criteria.listed.len(), CRITERIA_MAX),
    ] {
        demand(number <= most, || {
            format!("it has {number} {what}, and the limit is {most}; split the change, or raise --chunk-lines")
        })?;
    }
    let distinct = lenses.iter().filter(|lens| lens.as_str().len() <= LENS_BYTES_MAX).collect::<BTreeSet<_>>().len();
    demand(distinct > 0 && distinct == lenses.len(), || {
        format!("`lenses` must name one or more, each once and in at most {LENS_BYTES_MAX} characters")
    })?;
    demand(!chunks.is_empty() || files.iter().all(|file| file.left_out.is_some()), || {
        "it has files to review and no chunks, so it would pass unread".to_owned()
    })?;
    demand(chunks.iter().all(|chunk| request.readers(chunk).next().is_some()), || {
        "every lens is excused from one of its chunks, so that would pass unread".to_owned()
    })?;
    demand(request.calibration_jobs.is_empty() || request.is_calibration, || {
        "only a calibration has errands".to_owned()
    })?;
    let runs_code =
        request.stage == Stage::Tests || (!chunks.is_empty() && request.lenses_at_work().any(Lens::drives_product));
    demand(submission.executable || !runs_code, || {
        "its stage or lenses run code, so it must be `executable`".to_owned()
    })?;
    let is_part = |part: &str| ROLES.contains(&part) || lenses.iter().any(|lens| lens.as_str() == part);
    demand(
        submission.cast.iter().all(|(part, models)| is_part(part) && (1..=CAST_MODELS_MAX).contains(&models.len())),
        || {
            format!(
                "`cast` must give 1 to {CAST_MODELS_MAX} models each to lenses of the case, or to {}",
                ROLES.join(", ")
            )
        },
    )?;
    let listed: BTreeSet<_> = blobs.iter().collect();
    demand(
        chunks
            .iter()
            .map(|chunk| &chunk.dossier)
            .chain([stored_change])
            .chain(&request.criteria.prose)
            .all(|blob| listed.contains(blob)),
        || "`blobs` must list the subject, every dossier, and all that they lead to".to_owned(),
    )?;
    let bad_pool = routes.iter().find_map(|route| route.pool.as_ref()?.parse::<Pool>().err());
    bad_pool.map_or(Ok(()), |problem| Err(Rejection::Invalid(format!("in prosecute.toml, {problem}"))))
}

/// The usual dollar cap binds only the models that have a price. One that somebody set must bind them all.
fn check_caps(caps: Caps, is_usd_set: bool, model: &ServedModel, cast: &Cast) -> Result<(), Rejection> {
    demand((1..=PASSES_MAX).contains(&caps.passes), || format!("the cap on passes must be from 1 to {PASSES_MAX}"))?;
    demand((1..=TIME_MS_MAX).contains(&caps.time_ms), || "the cap on time must be from 1 ms to 30 days".to_owned())?;
    [model].into_iter().chain(cast.models()).try_for_each(|ServedModel { name, priced }| {
        demand(*priced || !is_usd_set, || {
            format!("a dollar cap applies, but {name} has no price; give its workers --price IN,OUT")
        })
    })
}

pub(super) fn case_limit(settings: &TeamSettings) -> Option<Usd> {
    settings.usd_a_case.map(|dollars| dollars.0)
}

impl Service {
    /// `request` is the hash of the submission. Returns whether the case is new.
    pub(crate) async fn submit(
        &self,
        (team, settings): (&Team, &TeamSettings),
        key: &str,
        request: String,
        submission: Submission,
    ) -> Result<(Accepted, bool), Rejection> {
        let id = CaseId::for_request(team, key);
        let is_repeat = |filing: &Filing| match filing.summary.state {
            _ if filing.request != request => Err(Rejection::KeyReused),
            CaseState::Freed => Err(Rejection::Freed(id.clone())),
            _ => Ok(filing.summary.clone()),
        };
        let known = self.filing(&id).await?.as_ref().map(is_repeat).transpose()?;
        if let Some(summary) = known.clone() {
            match self.coordinator.load(&id).await {
                // The first try got no further than the filing.
                Err(CoordinatorError::Unknown(_)) => {}
                opening => return Ok((Accepted { summary, caps: opening?.caps.into() }, false)),
            }
        }
        let (blobs, supersedes, reuses) = (submission.blobs.clone(), submission.supersedes, submission.reuses);
        let (opening, origin) = self.opening(id.clone(), team, settings, submission).await?;
        let inputs = opening.request.inputs(&(&opening.model, &opening.cast, opening.executable));
        if let Some(inputs) = inputs.as_ref().filter(|_| reuses && known.is_none())
            && let Some(accepted) = self.precedent(&origin, inputs).await?
        {
            return Ok((accepted, false));
        }
        match self.provisions.blobs.missing(team, blobs.clone()).await?.len() {
            0 => {}
            missing => return Err(Rejection::MissingBlobs(missing)),
        }
        let (model, caps, keeper) = (opening.model.clone(), opening.caps.into(), self.coordinator.desk.id().clone());
        let summary = CaseSummary {
            case: id.clone(),
            origin,
            model,
            state: CaseState::Open,
            verdict: None,
            overridden: false,
            opened_at: now(),
            event: 0,
        };
        let filing = Filing {
            summary,
            request: request.clone(),
            inputs,
            keeper,
            kept_since: now(),
            bills: Vec::new(),
            is_purged: false,
        };
        let admitting = self.admitting.lock().await;
        if known.is_none() && self.filing(&id).await?.is_none() {
            self.check_room(team).await?;
        }
        let summary =
            self.filings.update(id.as_str(), |known| is_repeat(known.get_or_insert_with(|| filing.clone()))).await??;
        drop(admitting);
        self.provisions.blobs.list(&id, &blobs).await?;
        self.coordinator.open(opening).await?;
        tracing::info!(case = %id, %team, repository = summary.origin.repository, change = summary.origin.change, "opened");
        if supersedes && let Err(error) = self.supersede(&summary).await {
            tracing::warn!(case = %id, "an older case of its change goes on: {error}");
        }
        Ok((Accepted { summary, caps }, true))
    }

    async fn check_room(&self, team: &Team) -> Result<(), Rejection> {
        self.index.catch_up().await?;
        let most = self.provisions.settings.open_cases;
        if self.index.count_open(team) < most { Ok(()) } else { Err(Rejection::TooManyCases(most)) }
    }

    async fn opening(
        &self,
        case: CaseId,
        team: &Team,
        settings: &TeamSettings,
        submission: Submission,
    ) -> Result<(Opening, Origin), Rejection> {
        check(&submission)?;
        let Submission { repository, change, model, cast: parts, caps: asked, executable, mut request, .. } =
            submission;
        let pools =
            request.routes.iter().map(|route| route.pool.as_ref().and_then(|it| it.parse().ok()).unwrap_or_default());
        let mut pools = pools.chain(request.routes.is_empty().then(Pool::default)).filter(|_| executable);
        if let Some(pool) = pools.find(|pool| settings.pools.as_ref().is_some_and(|allowed| !allowed.contains(pool))) {
            return Err(Rejection::ForeignPool { team: team.clone(), pool });
        }
        let model = self.choose_model(model.as_ref().or(self.provisions.settings.model.as_ref())).await?;
        let mut cast = Cast::default();
        for (part, names) in parts {
            for name in names {
                cast.0.entry(part.clone()).or_default().push(self.choose_model(Some(&name)).await?);
            }
        }
        let all: BTreeSet<_> = cast.models().into_iter().chain([&model]).collect();
        let (usual, limit) = (Caps::usual(all.iter().any(|it| it.priced)), case_limit(settings));
        let mut caps = Caps { usd: limit.or(usual.usd), ..usual }.with(asked);
        if let Some(limit) = limit.filter(|limit| caps.usd > Some(*limit)) {
            caps.usd = Some(limit);
            request.notes.push(format!("team {team} may spend {limit} on a case, so that is the cap"));
        }
        // A team's budget is a dollar cap too.
        check_caps(caps, asked.usd.is_some() || limit.is_some() || settings.has_budget(), &model, &cast)?;
        request.notes.splice(..0, all.iter().filter(|it| !it.priced).map(|it| Opening::note_on_unpriced(&it.name)));
        let scores = self.scores(team, &repository).await?;
        let origin = Origin { team: team.clone(), repository, change };
        let (model, priced) = (Some(model.name), model.priced);
        Ok((
            Opening {
                case,
                model,
                priced,
                cast,
                caps,
                executable,
                request,
                origin: Some(origin.clone()),
                scores,
                rules: prosecute_protocol::case::RULES,
            },
            origin,
        ))
    }

    /// Waits a moment for a worker that has only just started.
    async fn choose_model(&self, wanted: Option<&String>) -> Result<ServedModel, Rejection> {
        let (roster, started) = (&self.provisions.roster, std::time::Instant::now());
        let first_beat = roster.beat();
        loop {
            let fitting = |lately| -> Vec<_> {
                roster
                    .models(lately)
                    .into_iter()
                    .filter(|model| wanted.is_none_or(|name| *name == model.name))
                    .collect()
            };
            let fitting = Some(fitting(false)).filter(|models| !models.is_empty()).unwrap_or_else(|| fitting(true));
            let names =
                |models: &[ServedModel]| models.iter().map(|it| it.name.as_str()).collect::<Vec<_>>().join(", ");
            // The last is the one with a price, if workers differ.
            match (fitting.first(), fitting.last()) {
                (Some(first), Some(last)) if first.name != last.name => {
                    return Err(Rejection::Invalid(format!(
                        "the fleet serves {}; pick one with --model",
                        names(&fitting)
                    )));
                }
                (_, Some(last)) if wanted.is_some() || roster.has_heard_everyone_since(0) => return Ok(last.clone()),
                _ if roster.has_heard_everyone_since(first_beat) => {
                    let served = names(&roster.fleet().models);
                    return Err(Rejection::NoWorker(match wanted {
                        Some(name) if !served.is_empty() => {
                            format!("no worker serves {name:?}; the fleet has {served}")
                        }
                        _ => {
                            "no worker is connected; start one with `prosecute worker --model PROVIDER/NAME`".to_owned()
                        }
                    }));
                }
                _ if started.elapsed() > Duration::from_secs(10) => {
                    return Err(BackendError::Unavailable {
                        action: "hear the fleet",
                        cause: "NATS is away".to_owned(),
                    }
                    .into());
                }
                _ => tokio::time::sleep(ROSTER_POLL).await,
            }
        }
    }

    /// Changes nothing for a case whose verdict is final, or that runs under these caps already.
    pub(crate) async fn resume(
        &self,
        id: &CaseId,
        team: &Team,
        settings: &TeamSettings,
        asked: AskedCaps,
    ) -> Result<Accepted, Rejection> {
        // First, so that retention either leaves it alone or has been seen to take it.
        let keep = |filing: &mut Option<Filing>| {
            filing.as_mut().filter(|it| it.summary.state != CaseState::Freed).map(|it| it.kept_since = now())
        };
        self.filings.update(id.as_str(), keep).await?.ok_or(Rejection::Freed(id.clone()))?;
        let _admitting = self.admitting.lock().await;
        let room = self.check_room(team).await;
        let mut held = self.coordinator.cases.hold(id).await?;
        // The last closing gets its webhook and its bill.
        let summary = self.file(&mut held).await?;
        let Opening { caps: before, model, priced, cast, .. } = held.case().opening().clone();
        let caps = before.with(asked);
        // A dollar cap that binds only the priced models of the case can still be raised.
        let is_new_cap = asked.usd.is_some() && before.usd.is_none();
        check_caps(caps, is_new_cap, &ServedModel { name: model.unwrap_or_default(), priced }, &cast)?;
        if let Some(limit) = case_limit(settings).filter(|limit| asked.usd.is_some() && caps.usd > Some(*limit)) {
            return Err(Rejection::Invalid(format!(
                "team {team} may spend {limit} on a case; have its `usd_a_case` raised"
            )));
        }
        let can_go_on = |case: &Case| case.is_closed() && !case.report().is_final();
        if can_go_on(held.case()) {
            room?;
            let scores = Some(self.scores(team, &summary.origin.repository).await?);
            held.decide(|case| can_go_on(case).then(|| Event::Resumed { caps, scores: scores.clone() })).await?;
        } else if !held.case().is_closed() && caps != before {
            return Err(Rejection::StillOpen(id.clone()));
        }
        Ok(Accepted { summary: self.file(&mut held).await?, caps: held.case().opening().caps.into() })
    }

    pub(crate) async fn cancel(&self, id: &CaseId) -> Result<CaseSummary, Rejection> {
        self.stop(id, "the case was cancelled before its verdict; resume it to go on").await
    }

    pub(super) async fn stop(&self, id: &CaseId, reason: &str) -> Result<CaseSummary, Rejection> {
        self.coordinator.stop(id, reason).await?;
        Ok(self.refile(id).await?)
    }
}
