//! From what the user typed to the charge that opens a case.

pub(crate) mod comparison;
pub(crate) mod coverage;
pub(crate) mod history;
pub(crate) mod stage;
pub(crate) mod stored;
pub(crate) mod tree;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use prosecute_ecosystem::Kind;
use prosecute_ecosystem::names::is_test_path;
use prosecute_ecosystem::paths::is_within;
use prosecute_protocol::blob::BlobStore;
use prosecute_protocol::calibration::RecallRequirement;
use prosecute_protocol::case::{
    AskedCaps, Chunk, Compared, Criteria, FileSummary, History, LeftOut, Provenance, ReviewRequest, Route, Stage,
};
use prosecute_protocol::ids::{BlobId, Lens};
use prosecute_protocol::limits::{
    CONFIG_BYTES_MAX, CONTRACTS_MAX, CRITERIA_MAX, DIFF_LINES_MAX, DOCUMENT_BYTES_MAX, FILE_BYTES_MAX,
};
use prosecute_protocol::money::Dollars;
use prosecute_protocol::rails::{ExternalResult, Rails, Waiver};
use prosecute_protocol::text::digest;
use prosecute_protocol::time::milliseconds;
use prosecute_protocol::versioned;

use crate::RepoError;
use crate::change::comparison::{Comparison, Trees, compare};
use crate::change::history::first_of_its_line;
use crate::change::stored::StoredChangeRecord;
use crate::change::tree::Packer;
use crate::diff::{FileDiff, fingerprint, summarise};
use crate::dossier::criteria;
use crate::dossier::document::Document;
use crate::dossier::{self, Contents, Dossier};
use crate::git::checkout::hashes;
use crate::git::sides::working_tree;
use crate::git::{Git, Listed};
use crate::policy::filters;
use crate::policy::left_out;
use crate::policy::{CapsPolicy, POLICY_FILE, Policy};
use crate::project::Project;
use crate::project::lockfile::unexplained_lines;
use crate::rails::test_lines::weakenings;
use crate::rails::{is_frozen, rails_diff};

const CRITERIA_READERS: [&str; 3] = [Lens::SPEC_DIFF, Lens::TEST_STRENGTH, Lens::SURFACE];
const AUDIT_TIME_USUAL: Duration = Duration::from_secs(60);
/// Their list is part of the journal and of the manifest.
const TESTS_HASHED_MAX: usize = 10_000;

#[derive(Debug, Clone)]
pub enum DiffSource {
    File(PathBuf),
    Stdin,
}

#[derive(Debug, Clone, Default)]
pub struct Input {
    pub directory: PathBuf,
    pub base: Option<String>,
    pub head: Option<String>,
    pub diff: Option<DiffSource>,
    pub stage: Stage,
    pub spec: Option<PathBuf>,
    /// On trial beside the spec, at its stage.
    pub plans: Vec<PathBuf>,
    pub wants_surface: bool,
    /// Whether head is a builder's answer to findings.
    pub is_builders: bool,
    /// A pull request's title and body, which serve where there is no spec.
    pub request: Option<String>,
    pub contracts: Vec<PathBuf>,
    pub rails_command: Option<String>,
    /// It counts only if its hash is that of the rails diff.
    pub waiver: Option<Waiver>,
    /// CI's own result, and the commit that it is for.
    pub rails_result: Option<(ExternalResult, String)>,
    /// Also the projects that the change does not touch.
    pub all_projects: bool,
    /// Changed lines to a chunk.
    pub chunk_lines: usize,
    /// The tool's own files. Where they lie untracked in the working tree, they are no part of the change.
    pub own_files: Vec<PathBuf>,
}

/// A change that has been read and checked. Nothing is stored until [`Change::store`].
pub struct Change {
    comparison: Comparison,
    policy: Policy,
    rails: Rails,
    projects: Vec<Project>,
    spec: Option<Document>,
    contracts: Vec<Document>,
    stage: Stage,
    lenses: Vec<Lens>,
    charters: BTreeMap<Lens, String>,
    is_builders: bool,
    summaries: Vec<FileSummary>,
    /// The parts of lock files that the lenses read, though those files are left out.
    excerpts: Vec<FileDiff>,
    /// Each with the lenses that do not read it.
    dossiers: Vec<(Dossier, Vec<Lens>)>,
    chunk_lines: usize,
    notes: Vec<String>,
}

impl Change {
    pub fn gather(input: &Input) -> Result<Self, RepoError> {
        if input.wants_surface && input.stage != Stage::Change {
            return Err(RepoError::Stage("the surface lens needs a product to drive; leave out --stage or --lens"));
        }
        match input.stage {
            Stage::Spec => Self::of_documents(stage::compare_documents(input)?, input),
            _ if !input.plans.is_empty() => {
                Err(RepoError::Stage("--plan is for --stage spec; otherwise give it as a --contract"))
            }
            _ => Self::of(compare(input)?, input),
        }
    }

    fn of_documents(comparison: Comparison, input: &Input) -> Result<Self, RepoError> {
        let policy = comparison.read_trusted(POLICY_FILE, CONFIG_BYTES_MAX)?.map(|it| Policy::parse(&it, "base"));
        let policy = policy.transpose()?.unwrap_or_default();
        let mut contracts = read_contracts(input, &policy, &comparison)?;
        let dossiers = vec![(dossier::of_documents(&comparison.files, &contracts), Vec::new())];
        // A defence may cite a plan.
        for plan in &input.plans {
            contracts.push(Document::read(plan)?);
        }
        let spec = input.spec.as_deref().map(Document::read).transpose()?;
        Ok(Self {
            notes: spec.iter().chain(&contracts).filter_map(Document::note_on_encoding).collect(),
            spec,
            summaries: summarise(&comparison.files),
            excerpts: Vec::new(),
            lenses: Lens::of_stage(Stage::Spec),
            stage: Stage::Spec,
            charters: BTreeMap::new(),
            is_builders: false,
            rails: Rails::default(),
            projects: Vec::new(),
            chunk_lines: input.chunk_lines,
            comparison,
            policy,
            contracts,
            dossiers,
        })
    }

    pub(crate) fn of(mut comparison: Comparison, input: &Input) -> Result<Self, RepoError> {
        let spec = input.spec.as_deref().map(Document::read).transpose()?;
        let spec = spec.or_else(|| Document::of_author(input.request.as_ref()?));
        let mut notes = std::mem::take(&mut comparison.notes);
        notes.extend(
            spec.iter()
                .filter(|it| it.is_authors)
                .map(|_| "the pull request's title and body served as the spec".to_owned()),
        );
        let policy = read_policy(&comparison, &mut notes)?;
        let contracts = read_contracts(input, &policy, &comparison)?;
        notes.extend(spec.iter().chain(&contracts).filter_map(Document::note_on_encoding));
        let lenses = policy.lenses(input.stage, input.wants_surface);
        let charters = read_charters(&policy, &lenses, &comparison)?;
        comparison.show_as_text(|file| policy.review.include.matches(&file.path))?;
        left_out::mark(&mut comparison.files, &policy, &lenses, &comparison.declared);
        let files = &comparison.files;
        let is_lock_file = |file: &&FileDiff| file.left_out == Some(LeftOut::LockFile);
        let has_lens = |file: &&FileDiff| lenses.iter().any(|lens| policy.lets_read(lens, file));
        let excerpts: Vec<_> =
            files.iter().filter(is_lock_file).filter(has_lens).filter_map(unexplained_lines).collect();
        let reviewed: Vec<_> = files.iter().filter(|file| file.left_out.is_none()).chain(&excerpts).collect();
        if reviewed.iter().map(|file| file.changed_lines()).sum::<usize>() > DIFF_LINES_MAX {
            let (limit, remedy) = (format!("{DIFF_LINES_MAX} changed lines"), "split it, or check --base");
            return Err(RepoError::TooLarge { what: "the change".to_owned(), limit, remedy });
        }
        let changed: Vec<_> = files.iter().flat_map(|file| [file.base_path(), &file.path]).collect();
        let (command, changed) = (input.rails_command.as_deref(), (!input.all_projects).then_some(&changed[..]));
        let projects = comparison.trees.as_ref().map(|trees| trees.projects(&policy, command, changed)).transpose()?;
        let mut projects = projects.unwrap_or_default();
        if let Some((trees, changed)) = comparison.trees.as_ref().zip(changed).filter(|_| input.stage != Stage::Tests) {
            filters::spare_tests(&mut projects, changed, trees, (&policy, command), &mut notes)?;
        }
        if input.stage == Stage::Tests {
            stage::keep_tested(&mut projects, files, input)?;
        }
        let is_lost = |path: &str| {
            comparison.trees.as_ref().is_some_and(|it| !it.head.iter().any(|file| is_within(&file.path, path)))
        };
        let lost = policy.projects.iter().filter(|project| is_lost(&project.path));
        notes.extend(
            lost.map(|project| format!("{POLICY_FILE} names the project {:?}, which has no files", project.path)),
        );
        notes.extend(coverage::notes(files, &excerpts));
        let summaries = summarise(files);
        let contents = Contents {
            files,
            reviewed: &reviewed,
            summaries: &summaries,
            spec: spec.as_ref(),
            contracts: &contracts,
            description: &comparison.description,
            projects: &projects,
            is_bare: comparison.trees.is_none(),
        };
        let dossiers = dossier::compile(&contents, input.chunk_lines);
        let excused = filters::excused_lenses(&dossiers, &reviewed, (&policy, &lenses), &mut notes);
        let dossiers = dossiers.into_iter().zip(excused).collect();
        let rails = rails(input, &comparison, &policy, &projects, &mut notes);
        Ok(Self {
            comparison,
            policy,
            rails,
            projects,
            spec,
            contracts,
            stage: input.stage,
            lenses,
            charters,
            is_builders: input.is_builders,
            summaries,
            excerpts,
            dossiers,
            chunk_lines: input.chunk_lines,
            notes,
        })
    }

    pub fn is_bare(&self) -> bool {
        self.comparison.trees.is_none()
    }

    /// Whether base is the very commit that is checked out or named as head, so that no commit is under review.
    pub fn has_no_commits(&self) -> bool {
        self.comparison.has_no_commits
    }

    /// The top of the working tree.
    pub fn root(&self) -> Option<&Path> {
        self.comparison.trees.as_ref()?.git.root.as_deref()
    }

    pub fn projects(&self) -> &[Project] {
        &self.projects
    }

    /// Whether there is anything that a sandbox could run.
    pub fn is_runnable(&self) -> bool {
        !self.is_bare() && self.stage != Stage::Spec && (!self.summaries.is_empty() || !self.projects.is_empty())
    }

    pub fn has_spec(&self) -> bool {
        self.spec.is_some()
    }

    /// Those of base's policy.
    pub fn caps(&self) -> AskedCaps {
        let CapsPolicy { passes, usd, tokens, time, .. } = self.policy.caps;
        AskedCaps { passes, usd: usd.map(Dollars), tokens, time_ms: time.map(milliseconds) }
    }

    pub fn compared(&self) -> &Compared {
        &self.comparison.compared
    }

    pub fn files(&self) -> &[FileSummary] {
        &self.summaries
    }

    pub fn lenses(&self) -> Vec<Lens> {
        self.lenses.clone()
    }

    fn is_at_work(&self, lens: &Lens) -> bool {
        self.lenses.contains(lens) && self.dossiers.iter().any(|(_, excused)| !excused.contains(lens))
    }

    pub fn head_tree(&self) -> Option<&str> {
        self.comparison.snapshots.as_ref().map(|(_, head)| head.tree.as_str())
    }

    pub fn stage(&self) -> Stage {
        self.stage
    }

    /// What asks for code to be run, so that traced evidence will not do.
    pub fn needs_sandbox_for(&self) -> Option<&'static str> {
        let surface = self.is_at_work(&Lens::surface()).then_some("the surface lens");
        surface.or((self.stage == Stage::Tests).then_some("--stage tests"))
    }

    /// Whether policy refuses a reviewer of a lower tier than the author.
    pub fn refuses_weaker(&self) -> bool {
        self.policy.casting.refuse_weaker
    }

    fn criteria(&mut self, blobs: &dyn BlobStore) -> Result<Criteria, RepoError> {
        let reads = |lens: &&Lens| CRITERIA_READERS.contains(&lens.as_str()) && self.is_at_work(lens);
        let readers: Vec<_> = self.lenses.iter().filter(reads).cloned().collect();
        let Some(spec) = &self.spec else { return Ok(Criteria::default()) };
        let mut listed = if self.stage == Stage::Spec { Vec::new() } else { criteria::listed(spec) };
        if listed.len() > CRITERIA_MAX {
            let all = listed.len();
            self.notes.push(format!(
                "the spec lists {all} criteria; the lenses read all, and the report maps the first {CRITERIA_MAX}"
            ));
            listed.truncate(CRITERIA_MAX);
        }
        let is_prose = listed.is_empty() && !readers.is_empty();
        let prose = is_prose.then(|| blobs.put(&versioned::encode(&dossier::of_spec(spec)))).transpose()?;
        Ok(Criteria { listed, prose, readers })
    }

    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    /// For each chunk, the bytes of its dossier and the number of lenses that read it.
    pub fn readings(&self) -> Vec<(usize, usize)> {
        let lenses = self.lenses.len();
        self.dossiers.iter().map(|(dossier, excused)| (dossier.text.len(), lenses - excused.len())).collect()
    }

    fn provenance(&self) -> Result<Provenance, RepoError> {
        let (base, head) = self.comparison.snapshots.clone().unzip();
        let (mut tests, mut tests_unlisted) = (Vec::new(), 0);
        if let Some(Trees { git, head, .. }) = &self.comparison.trees {
            let is_test =
                |it: &&Listed| it.is_file() && (is_test_path(&it.path) || self.policy.rails.frozen.matches(&it.path));
            let all: Vec<_> = head.iter().filter(is_test).collect();
            let listed: Vec<_> =
                all.iter().copied().filter(|it| it.size <= FILE_BYTES_MAX).take(TESTS_HASHED_MAX).collect();
            (tests, tests_unlisted) = (hashes(git, &listed)?, all.len() - listed.len());
        }
        Ok(Provenance {
            base,
            head,
            diff: fingerprint(&self.comparison.files),
            spec: self.spec.as_ref().map(Document::hash),
            contracts: self.contracts.iter().map(Document::hash).collect(),
            policy: self.policy.hash.clone(),
            tests,
            tests_unlisted,
        })
    }

    /// Copies all that the case needs, so that the user may go on editing.
    pub fn store(mut self, blobs: &dyn BlobStore) -> Result<ReviewRequest, RepoError> {
        let (criteria, stage) = (self.criteria(blobs)?, self.stage);
        let (lenses, is_runnable, provenance) = (self.lenses(), self.is_runnable(), self.provenance()?);
        let Comparison { trees, mut files, compared, description, .. } = self.comparison;
        let head_paths = trees.iter().flat_map(|trees| &trees.head).map(|file| &file.path);
        let mut frozen: Vec<_> = head_paths.filter(|path| self.policy.rails.frozen.matches(path)).cloned().collect();
        frozen.sort_unstable();
        let edits_frozen = self.rails.edited.iter().any(|path| self.policy.rails.frozen.matches(path));
        let trees = match trees.filter(|_| is_runnable || stage == Stage::Spec) {
            Some(Trees { git, base, head }) => {
                let (base, head) = (git.with_submodules(base)?, git.with_submodules(head)?);
                let mut packer = Packer::new(&git, blobs);
                Some((packer.store(&base)?, packer.store(&head)?))
            }
            None => None,
        };
        // With a result from CI, the tests are known to need more than the sandbox has.
        let mut projects = self.projects;
        for project in projects.iter_mut().filter(|_| self.rails.external.is_some()) {
            project.suite = None;
        }
        for file in files.iter_mut().filter(|file| file.left_out.is_some()) {
            file.hunks.clear();
        }
        files.extend(self.excerpts);
        let (has_spec, has_contracts) = (self.spec.is_some(), !self.contracts.is_empty());
        let routes = projects.iter().map(|it| Route { project: it.path.clone(), pool: it.pool.clone() }).collect();
        let own = self.charters.iter().flat_map(|(lens, charter)| [lens.as_str(), charter]);
        let own = (!self.charters.is_empty()).then(|| digest(own)[..16].to_owned());
        let Self { spec, contracts, charters, is_builders, .. } = self;
        let record = StoredChangeRecord {
            trees,
            files,
            projects,
            spec,
            contracts,
            description,
            stage,
            charters,
            is_builders,
            frozen,
            edits_frozen,
        };
        let (mut gate, mut lineage) = (self.policy.gate(), first_of_its_line(&provenance));
        if stage == Stage::Spec {
            // There is no other evidence, and the documents need not be in the tree.
            (gate.traced, lineage.head) = (true, Some(provenance.diff.clone()));
        }
        let chunk = |(Dossier { paths, text }, excused)| {
            Ok(Chunk { dossier: blobs.put(&versioned::encode(&text))?, paths, excused })
        };
        Ok(ReviewRequest {
            stored_change: blobs.put(&versioned::encode(&record))?,
            chunks: self.dossiers.into_iter().map(chunk).collect::<Result<_, RepoError>>()?,
            lenses,
            gate,
            rails: self.rails,
            has_spec,
            has_contracts,
            compared,
            files: self.summaries,
            notes: self.notes,
            routes,
            chunk_lines: self.chunk_lines,
            history: History { lineage, rounds_max: self.policy.caps.rounds.map(Into::into), carried: Vec::new() },
            provenance,
            // Only the lenses for code can be calibrated.
            demand: if stage == Stage::Change { self.policy.demand() } else { RecallRequirement::default() },
            stage,
            criteria,
            charters: own,
            is_calibration: false,
            calibration_jobs: Vec::new(),
        })
    }
}

/// Stores the working tree as a subject with no diff, for scripts to be run on.
pub fn store_working_tree(
    directory: &Path,
    projects: Vec<Project>,
    blobs: &dyn BlobStore,
) -> Result<BlobId, RepoError> {
    let git = Git::discover(directory)?.ok_or(RepoError::NoRepository(directory.to_owned()))?;
    let listing = git.with_submodules(git.list(&working_tree(&git, &[])?.0)?)?;
    let tree = Packer::new(&git, blobs).store(&listing)?;
    let record = StoredChangeRecord { trees: Some((tree.clone(), tree)), projects, ..StoredChangeRecord::default() };
    Ok(blobs.put(&versioned::encode(&record))?)
}

fn rails(
    input: &Input,
    comparison: &Comparison,
    policy: &Policy,
    projects: &[Project],
    notes: &mut Vec<String>,
) -> Rails {
    let files = &comparison.files;
    let (edited, hash) =
        comparison.trees.as_ref().map(|it| rails_diff(files, &it.base, &it.head, policy)).unwrap_or_default();
    let waiver = input.waiver.clone().filter(|waiver| Some(&waiver.hash) == hash.as_ref());
    if input.waiver.is_some() && waiver.is_none() {
        notes.push("the waiver is not for this rails diff, and was not applied".to_owned());
    }
    let has_source = files.iter().any(|file| file.left_out.is_none() && Kind::of_source(&file.path).is_some());
    let audit_time = if has_source && input.stage == Stage::Change {
        policy.rails.audit_time.unwrap_or(AUDIT_TIME_USUAL)
    } else {
        Duration::ZERO
    };
    Rails {
        floors: Vec::new(),
        required: policy.rails.required && files.iter().any(|file| policy.rails.when.admits(&file.path)),
        suites: projects.iter().filter_map(|project| project.suite.clone()).collect(),
        edited,
        hash,
        waiver,
        weakened: weakenings(files, |path| is_frozen(policy, path)),
        external: input.rails_result.as_ref().map(|(result, _)| *result),
        audit_ms: milliseconds(audit_time),
    }
}

fn read_policy(comparison: &Comparison, notes: &mut Vec<String>) -> Result<Policy, RepoError> {
    let Some(trees) = &comparison.trees else {
        notes.push(
            "a bare diff cannot be run, so all evidence is traced; run inside the repository to execute".to_owned(),
        );
        return Ok(Policy::default());
    };
    let parse = |bytes: Option<Vec<u8>>, side| bytes.map(|bytes| Policy::parse(&bytes, side)).transpose();
    let base = comparison.compared.base.as_deref().unwrap_or_default();
    let policy = parse(comparison.read_trusted(POLICY_FILE, CONFIG_BYTES_MAX)?, base)?;
    let is_misnamed = |it: &&Listed| it.path != POLICY_FILE && it.path.eq_ignore_ascii_case(POLICY_FILE);
    if let Some(misnamed) = trees.head.iter().find(is_misnamed) {
        let problem = format!("it is saved as {}, which would not be read; name it in lower case", misnamed.path);
        return Err(RepoError::Policy { side: comparison.compared.head.clone(), problem });
    }
    if policy.is_none() {
        notes.push(format!("base has no {POLICY_FILE}, so the default policy applies"));
    }
    // Head's policy has no say, but a mistake in it would block every change after this one.
    if comparison.files.iter().any(|file| file.path == POLICY_FILE)
        && parse(trees.read(&trees.head, POLICY_FILE, CONFIG_BYTES_MAX)?, &comparison.compared.head)?.is_some()
    {
        notes.push(format!("this change's {POLICY_FILE} takes effect once it is in base"));
    }
    let policy = policy.unwrap_or_default();
    let unmatched = policy.rails.frozen.unmatched(trees.base.iter().chain(&trees.head).map(|it| it.path.as_str()));
    notes.extend(unmatched.map(|it| format!("the frozen pattern {it:?} matches no file; check it in {POLICY_FILE}")));
    Ok(policy)
}

fn read_named(comparison: &Comparison, kind: &str, path: &str) -> Result<Document, RepoError> {
    let problem = format!("it names the {kind} {path:?}, and base has no such file");
    let bytes = comparison.read_trusted(path, DOCUMENT_BYTES_MAX)?;
    Document::from_bytes(path, &bytes.ok_or(RepoError::Policy { side: "base".to_owned(), problem })?)
}

fn read_charters(
    policy: &Policy,
    lenses: &[Lens],
    comparison: &Comparison,
) -> Result<BTreeMap<Lens, String>, RepoError> {
    let at_work = policy.charters().filter(|(lens, _)| lenses.contains(lens));
    at_work.map(|(lens, path)| Ok((lens.clone(), read_named(comparison, "charter", path)?.text))).collect()
}

fn read_contracts(input: &Input, policy: &Policy, comparison: &Comparison) -> Result<Vec<Document>, RepoError> {
    if input.contracts.len() + policy.review.contracts.len() > CONTRACTS_MAX {
        let (what, limit) = ("the number of contracts".to_owned(), CONTRACTS_MAX.to_string());
        return Err(RepoError::TooLarge { what, limit, remedy: "name fewer" });
    }
    let mut contracts = Vec::new();
    for path in &policy.review.contracts {
        contracts.push(read_named(comparison, "contract", path)?);
    }
    for path in &input.contracts {
        contracts.push(Document::read(path)?);
    }
    Ok(contracts)
}
