//! The outbox: a notice is stored before it is sent, and stays until its receiver has taken it.

mod target;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::PoisonError;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use prosecute_backend::{BackendError, Revision, TypedRecords, now};
use prosecute_protocol::ids::CaseId;
use prosecute_protocol::text::digest;
use prosecute_protocol::time::Timestamp;
use prosecute_protocol::time::milliseconds;
use prosecute_report::Notice;
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;

use self::target::{PayloadFormat, SEND_TIME_MAX};
pub use self::target::{Target, WebhookError, Webhooks};

/// The last is repeated for as long as it takes.
const GAPS_S: [u64; 8] = [1, 2, 5, 15, 60, 300, 1800, 3600];
const WAIT_MAX: Duration = Duration::from_secs(24 * 60 * 60);
/// A delivered notice is remembered for this long, so that a coordinator which is behind does not post it again.
const REMEMBERED_MS: u64 = 60 * 60 * 1000;
const SENDS_AT_ONCE: usize = 8;

#[derive(Clone, Serialize, Deserialize)]
struct OutboxEntry {
    id: String,
    case: Option<CaseId>,
    form: PayloadFormat,
    /// The hash of the address, which may itself be a secret.
    target: String,
    /// None once it is delivered.
    body: Option<serde_json::Value>,
    attempts: usize,
    /// Someone is sending it, until `due` at the latest.
    is_claimed: bool,
    /// When it is next to be sent, or forgotten.
    due: Timestamp,
}

/// What is known of a parcel without reading it.
struct Label {
    case: Option<CaseId>,
    is_owed: bool,
    due: Timestamp,
}

impl Label {
    fn is_ours_to_send(&self) -> bool {
        self.is_owed && self.due < Timestamp::MAX
    }
}

pub struct Outbox {
    records: TypedRecords,
    webhooks: Webhooks,
    /// Whether a parcel for an address that is no longer named goes to another of its form.
    adopts: bool,
    /// The addressees of other coordinators. One that has no webhook posts to those, and leaves the sending to them.
    others: std::sync::Mutex<Vec<String>>,
    seen: Mutex<(Revision, BTreeMap<String, Label>)>,
}

impl Outbox {
    /// For one machine, whose runs may each name another receiver.
    pub fn new(records: TypedRecords, webhooks: Webhooks) -> Self {
        Self { records, webhooks, adopts: false, others: Default::default(), seen: Mutex::default() }
    }

    /// For a service, whose operator corrects an address by naming another.
    pub(crate) fn of_service(records: TypedRecords, webhooks: Webhooks) -> Self {
        Self { adopts: true, ..Self::new(records, webhooks) }
    }

    /// Each webhook by its form and the hash of its address.
    pub(crate) fn addressees(&self) -> Vec<String> {
        self.webhooks.targets().map(|target| format!("{:?} {}", target.form(), target.fingerprint())).collect()
    }

    pub(crate) fn set_peer_addressees(&self, addressees: Vec<String>) {
        *self.others.lock().unwrap_or_else(PoisonError::into_inner) = addressees;
    }

    /// Durable when it returns. Notices of one `occasion` are one notice, with one id.
    pub async fn post(&self, occasion: &str, notice: &Notice) -> Result<(), BackendError> {
        let (id, own) = (format!("msg_{}", &digest([occasion])[..32]), self.addressees());
        let others = || self.others.lock().unwrap_or_else(PoisonError::into_inner).clone();
        for (form, target) in if own.is_empty() { others() } else { own }.iter().filter_map(|it| it.split_once(' ')) {
            let Some(form) = PayloadFormat::ALL.into_iter().find(|known| format!("{known:?}") == form) else {
                continue;
            };
            let (case, body) = (notice.case.clone(), Some(form.body(notice, &id)));
            let entry = OutboxEntry {
                id: id.clone(),
                case,
                form,
                target: target.to_owned(),
                body,
                attempts: 0,
                is_claimed: false,
                due: 0,
            };
            self.records.swap(&format!("{id}.{}", entry.target), &entry, 0).await?;
        }
        Ok(())
    }

    fn is_ours(&self, entry: &OutboxEntry) -> bool {
        self.webhooks.find(entry.form, &entry.target, self.adopts).is_some()
    }

    async fn labels<T>(&self, view: impl FnOnce(&BTreeMap<String, Label>) -> T) -> Result<T, BackendError> {
        let (last, labels) = &mut *self.seen.lock().await;
        while let Some(record) = self.records.0.next(*last).await? {
            *last = record.revision;
            // One of a newer version is left for a newer process.
            let Ok(entry) = record.decode::<OutboxEntry>() else { continue };
            let due = if entry.body.is_none() || self.is_ours(&entry) { entry.due } else { Timestamp::MAX };
            labels.insert(record.key, Label { case: entry.case, is_owed: entry.body.is_some(), due });
        }
        Ok(view(labels))
    }

    pub(crate) async fn cases_owed(&self) -> Result<BTreeSet<CaseId>, BackendError> {
        self.labels(|labels| labels.values().filter(|it| it.is_owed).filter_map(|it| it.case.clone()).collect()).await
    }

    pub(crate) async fn owed(&self) -> Result<usize, BackendError> {
        self.labels(|labels| labels.values().filter(|label| label.is_owed).count()).await
    }

    /// When the next notice for these webhooks is due. None if all are delivered.
    pub async fn next_due(&self) -> Result<Option<Timestamp>, BackendError> {
        self.labels(|labels| labels.values().filter(|label| label.is_ours_to_send()).map(|label| label.due).min()).await
    }

    /// Makes all that these webhooks are owed due now, for a process that will not be there later.
    pub async fn hasten(&self) -> Result<(), BackendError> {
        let owed = |labels: &BTreeMap<String, Label>| {
            labels.iter().filter(|(_, label)| label.is_ours_to_send()).map(|(key, _)| key.clone()).collect::<Vec<_>>()
        };
        let hasten = |entry: &mut Option<OutboxEntry>| {
            entry.iter_mut().filter(|it| it.body.is_some() && !it.is_claimed).for_each(|entry| entry.due = 0);
        };
        for key in self.labels(owed).await? {
            self.records.update(&key, hasten).await?;
        }
        Ok(())
    }

    /// Tries each that is due once. Returns why some were not taken.
    pub async fn deliver(&self) -> Result<Vec<String>, BackendError> {
        let due = |labels: &BTreeMap<String, Label>| {
            labels.iter().filter(|(_, label)| label.due <= now()).map(|(key, _)| key.clone()).collect::<Vec<_>>()
        };
        let tries = stream::iter(self.labels(due).await?).map(|key| self.try_one(key)).buffer_unordered(SENDS_AT_ONCE);
        tries.collect::<Vec<_>>().await.into_iter().filter_map(Result::transpose).collect()
    }

    async fn try_one(&self, key: String) -> Result<Option<String>, BackendError> {
        let record = self.records.0.get(&key).await?;
        let entry = record.as_ref().map(|record| record.decode::<OutboxEntry>()).transpose()?;
        let revision = record.map_or(0, |record| record.revision);
        let (mut entry, body) = match entry {
            Some(entry) if entry.due > now() => return Ok(None),
            Some(ref entry @ OutboxEntry { body: Some(ref body), .. }) => (entry.clone(), body.clone()),
            _ => {
                self.records.0.remove(&key, revision).await?;
                self.seen.lock().await.1.remove(&key);
                return Ok(None);
            }
        };
        (entry.is_claimed, entry.due) = (true, now() + milliseconds(SEND_TIME_MAX + Duration::from_secs(2)));
        if !self.records.swap(&key, &entry, revision).await? {
            return Ok(None);
        }
        let refusal = self.webhooks.send(entry.form, &entry.target, &entry.id, body).await.err();
        let gap =
            Duration::from_secs(GAPS_S[entry.attempts.min(GAPS_S.len() - 1)]).mul_f64(1.0 + fastrand::f64() / 5.0);
        (entry.is_claimed, entry.attempts) = (false, entry.attempts + 1);
        match &refusal {
            None => (entry.body, entry.due) = (None, now() + REMEMBERED_MS),
            Some(refusal) => entry.due = now() + milliseconds(gap.max(refusal.wait).min(WAIT_MAX)),
        }
        let note = |stored: &mut Option<OutboxEntry>| {
            if stored.as_ref().is_some_and(|stored| stored.body.is_some()) {
                *stored = Some(entry.clone());
            }
        };
        self.records.update(&key, note).await?;
        Ok(refusal.map(|refusal| format!("webhook {} was not delivered: {}", entry.id, refusal.cause)))
    }
}
