//! This coordinator's copy of the filings, in sled, for lists and sums. It is built again whenever it is in doubt.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use prosecute_backend::{BackendError, Record, Revision, TypedRecords, now};
use prosecute_protocol::api::{CaseState, CaseSummary};
use prosecute_protocol::case::Origin;
use prosecute_protocol::ids::{CaseId, Team};
use prosecute_protocol::limits::MIB;
use prosecute_protocol::text::digest;
use prosecute_protocol::versioned::{self, FORMAT_VERSION};
use tokio::task::block_in_place;

use super::CaseRecord;

const CACHE_BYTES: u64 = 16 * MIB as u64;
/// Sled admits one process, so coordinators that share a state directory each take an index of their own.
const INDEXES_MAX: usize = 64;
const CUT_OFF_MS: u64 = 30_000;
/// An index of another layout is built again.
const LAYOUT: u32 = 2;
const IDENTITY: &str = "identity";
const CURSOR: &str = "cursor";
const HAS_GAPS: &str = "has-gaps";

pub(crate) struct Index {
    directory: PathBuf,
    case_records: TypedRecords,
    database: sled::Db,
    /// By [`Index::position`], as is `kept`.
    all: sled::Tree,
    /// Those that retention has not finished with.
    kept: sled::Tree,
    /// The keys of `kept`, each after the hash of its change.
    by_change: sled::Tree,
    open: Mutex<BTreeMap<CaseId, CaseRecord>>,
    /// With the moment at which it was last known to be at the end.
    cursor: tokio::sync::Mutex<(Revision, Option<Instant>)>,
    caught_up_at: AtomicU64,
    _lock: File,
}

impl Index {
    pub(crate) fn open(state_dir: &Path, identity: &str, case_records: TypedRecords) -> Result<Self, BackendError> {
        let failure = |cause: String| BackendError::Storage { place: state_dir.display().to_string(), cause };
        let (directory, lock) = claim(state_dir).map_err(|cause| failure(cause.to_string()))?;
        let identity = format!("{identity} {FORMAT_VERSION} {LAYOUT}");
        let load = |is_new| Self::load(&directory, is_new, &identity, case_records.clone(), lock.try_clone()?);
        let afresh = || {
            if directory.exists() {
                fs::remove_dir_all(&directory)?;
            }
            load(true)
        };
        block_in_place(|| load(false).or_else(|_| afresh())).map_err(|cause| failure(cause.to_string()))
    }

    fn load(
        directory: &Path,
        is_new: bool,
        identity: &str,
        case_records: TypedRecords,
        lock: File,
    ) -> sled::Result<Self> {
        let database = sled::Config::new().path(directory).cache_capacity(CACHE_BYTES).open()?;
        if is_new {
            database.insert(IDENTITY, identity)?;
        } else if database.get(IDENTITY)?.is_none_or(|known| known != identity) {
            return Err(sled::Error::Unsupported("it is of other streams, or of another version".to_owned()));
        }
        let cursor = database.get(CURSOR)?.and_then(|bytes| Some(Revision::from_be_bytes(*bytes.first_chunk()?)));
        let [all, kept, by_change] = ["all", "kept", "by-change"].map(|name| database.open_tree(name));
        let (all, kept, by_change) = (all?, kept?, by_change?);
        let mut open = BTreeMap::new();
        for record in read(kept.iter()) {
            open.extend(
                Some(record?).filter(|it| it.summary.state == CaseState::Open).map(|it| (it.summary.case.clone(), it)),
            );
        }
        let (directory, open, cursor) = (directory.to_owned(), open.into(), (cursor.unwrap_or(0), None).into());
        Ok(Self {
            directory,
            case_records,
            database,
            all,
            kept,
            by_change,
            open,
            cursor,
            caught_up_at: now().into(),
            _lock: lock,
        })
    }

    fn run<T>(&self, work: impl FnOnce() -> sled::Result<T>) -> Result<T, BackendError> {
        let place = || self.directory.display().to_string();
        block_in_place(work).map_err(|cause| BackendError::Storage { place: place(), cause: cause.to_string() })
    }

    /// Sorts by the time of opening.
    pub(crate) fn position(summary: &CaseSummary) -> String {
        format!("{:016}-{}", summary.opened_at, summary.case)
    }

    pub(crate) async fn catch_up(&self) -> Result<(), BackendError> {
        let (asked, mut guard) = (Instant::now(), self.cursor.lock().await);
        let (cursor, ended_at) = &mut *guard;
        while ended_at.is_none_or(|at| at <= asked) {
            let started = Instant::now();
            match self.case_records.0.next(*cursor).await? {
                Some(record) => *cursor = self.run(|| self.enter(&record)).map(|()| record.revision)?,
                None => *ended_at = Some(started),
            }
        }
        self.caught_up_at.store(now(), Ordering::Relaxed);
        Ok(())
    }

    /// For longer than a fail-over lasts.
    pub(crate) fn is_cut_off(&self) -> bool {
        now().saturating_sub(self.caught_up_at.load(Ordering::Relaxed)) > CUT_OFF_MS
    }

    /// Sled recovers to a prefix of its writes, so the cursor goes last.
    fn enter(&self, record: &Record) -> sled::Result<()> {
        let value = &*record.value;
        match record.decode::<CaseRecord>() {
            Ok(record) => {
                let (position, case) = (Self::position(&record.summary), record.summary.case.clone());
                self.all.insert(&position, value)?;
                let in_change = change_key(&record.summary.origin) + &position;
                if record.is_purged {
                    self.by_change.remove(in_change)?;
                    self.kept.remove(&position)?;
                } else {
                    self.kept.insert(&position, value)?;
                    self.by_change.insert(in_change, position.as_str())?;
                }
                match record.summary.state {
                    CaseState::Open => self.open_cases().insert(case, record),
                    _ => self.open_cases().remove(&case),
                };
            }
            Err(error) => {
                tracing::warn!("{error}; this coordinator leaves that case out, and frees no blobs");
                self.database.insert(HAS_GAPS, &[])?;
            }
        }
        self.database.insert(CURSOR, &record.revision.to_be_bytes()).map(drop)
    }

    fn open_cases(&self) -> MutexGuard<'_, BTreeMap<CaseId, CaseRecord>> {
        self.open.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn open_records(&self) -> Vec<CaseRecord> {
        self.open_cases().values().cloned().collect()
    }

    pub(super) fn open_of(&self, change: &Origin) -> Vec<CaseSummary> {
        self.open_cases().values().map(|it| &it.summary).filter(|it| it.origin == *change).cloned().collect()
    }

    pub(super) fn last_of(&self, change: &Origin) -> Result<Option<CaseRecord>, BackendError> {
        self.run(|| {
            let Some((_, position)) = self.by_change.scan_prefix(change_key(change)).next_back().transpose()? else {
                return Ok(None);
            };
            read(self.kept.range(position.clone()..=position)).next().transpose()
        })
    }

    pub(super) fn count_open(&self, team: &Team) -> usize {
        self.open_cases().values().filter(|record| record.summary.origin.team == *team).count()
    }

    /// Whether there are filings that this process cannot read.
    pub(super) fn has_gaps(&self) -> Result<bool, BackendError> {
        self.run(|| self.database.contains_key(HAS_GAPS))
    }

    /// Newest first, from before a position. `pick` says which are wanted, and what of them.
    pub(crate) fn retained<T>(
        &self,
        before: Option<&str>,
        most: usize,
        pick: impl Fn(CaseRecord) -> Option<T>,
    ) -> Result<Vec<T>, BackendError> {
        let range = before.map_or_else(|| self.kept.iter(), |before| self.kept.range(..before));
        self.run(|| read(range.rev()).filter_map(|record| record.map(&pick).transpose()).take(most).collect())
    }

    /// Every case that there ever was.
    pub(crate) fn each(&self, mut visit: impl FnMut(&CaseRecord)) -> Result<(), BackendError> {
        self.run(|| read(self.all.iter()).try_for_each(|record| record.map(|record| visit(&record))))
    }
}

fn change_key(Origin { team, repository, change }: &Origin) -> String {
    digest([team.as_str(), repository, change])[..32].to_owned()
}

fn read(
    entries: impl Iterator<Item = sled::Result<(sled::IVec, sled::IVec)>>,
) -> impl Iterator<Item = sled::Result<CaseRecord>> {
    entries.map(|entry| versioned::decode(&entry?.1).map_err(|error| sled::Error::Unsupported(error.to_string())))
}

fn claim(state_dir: &Path) -> std::io::Result<(PathBuf, File)> {
    let indexes = state_dir.join("index");
    DirBuilder::new().recursive(true).mode(0o700).create(&indexes)?;
    for number in 0..INDEXES_MAX {
        let lock = File::create(indexes.join(format!("{number}.lock")))?;
        if lock.try_lock().is_ok() {
            return Ok((indexes.join(number.to_string()), lock));
        }
    }
    Err(std::io::Error::other(format!("{INDEXES_MAX} coordinators use it already")))
}
