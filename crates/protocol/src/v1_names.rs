//! The names that the first release exported from the root of this crate.
//!
//! These aliases keep outside code compiling. Code in this workspace names each type by its module.

pub use crate::api::{
    Accepted, BlobList, CaseList, CaseState, CaseSummary, Fleet, Grouping, Problem, RepositoryScore, ScoreList,
    SpendRow, SpendTable, SpendTotals as Tab, Submission,
};
pub use crate::blob::{BlobError, BlobStore};
pub use crate::calibration::{
    Calibration, CalibrationJob as Errand, CalibrationOutput as Yield, Category, Comparison, Flaw, FlawedPlant,
    Freshness, Measurement, Outcome, PLANTS_SCORED_MIN, Plant, PlantCheck, PlantSource, PlantTask, Proof, Recall,
    RecallRequirement as Demand, Score, ScoredPlant, Splice, Stack, Suspect, Unplanted, WorkerProfile as Briefing,
};
pub use crate::case::{
    AskedCaps, Cap, Caps, CarriedFinding as Carried, Cast, Chunk, Compared, Criteria, Criterion, CriterionReport,
    DECISION_BYTES_MAX as SANCTION_BYTES_MAX, DecisionRequest as Word, Entry, Event, FileHash, FileStatus, FileSummary,
    Fulfilment, Gate, History, HumanDecision as Sanction, LeftOut, Level, Lineage, Opening, Origin, Provenance, REVIEW,
    ROLES, ROUNDS_DEFAULT as ROUNDS_USUAL, Reservation as Leave, ReviewRequest as Charge, Route, Snapshot, Stage,
    Support,
};
pub use crate::finding::{
    Citation, Claim, Defence, Draft, DraftOutcome, Edit, Ending, Evidence, Excerpt, Expectation, Experiment, Found,
    KillReason, Objection, Rejection, Replacement, Reproduction, Run, Severity, Side, SideRuns as Tally, Status,
    TraceStep, Trial, Tripwire,
};
pub use crate::fleet::{
    JobLease as Hold, Lane, Party, Presence, Readiness, RpcCall as Matter, RpcReply as Answer, RpcRequest as Ask,
    RunOrder, ServedModel, Ticket,
};
pub use crate::ids::{BadName, BlobId, CaseId, FindingId, JobId, Lens, Pool, ProcessId, ReservationId, Team};
pub use crate::job::{
    AllowedEvidence as Means, Check, Conversation, DefenceBrief, DraftBrief, Failure, FailureKind, Job, Output,
    ReviewBrief, Role, RunReply, RunRequest, TracePosition as Place, TrialBrief,
};
pub use crate::money::{BadAmount, Cost, Dollars, Usage, Usd};
pub use crate::rails::{
    Audit, ExternalResult, Floor, HollowTest, Mutant, Rails, RailsReport, RailsRuns, RailsStatus, Suite, SuiteReport,
    Waiver, Weakening, WeakeningKind,
};
pub use crate::report::{
    AlsoRaised, Choice, Coverage, DecisionList, Estimate, Fallback, FindingProgress, FindingReport, GridCell,
    LensProgress, MergedFinding, PassProgress, PassReport, PendingDecision as Decision, Plan, Progress, REPORT_SCHEMA,
    Report, ReproductionReport, Session as Sitting, Spend, UndecidedFinding, UnfinishedReview, Verdict,
};
pub use crate::time::Timestamp;
