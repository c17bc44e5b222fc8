//! Signing, keeping and writing manifests, and `verify`.

use std::path::{Path, PathBuf};

use prosecute_backend::BackendError;
use prosecute_backend::embedded::StateDir;
use prosecute_backend::now;
use prosecute_protocol::case::Opening;
use prosecute_protocol::ids::CaseId;
use prosecute_protocol::limits::{KIB, MIB};
use prosecute_protocol::report::{REPORT_SCHEMA, Report, Verdict};
use prosecute_repo::{Checkout, RepoError, text_file};
use prosecute_report::inert;
use prosecute_report::manifest::{Attested, Envelope, PublicKey, Signer};
use serde::Serialize;

use crate::args::{Format, SigningArgs, VerifyArgs};
use crate::error::CliError;
use crate::{output, run};

const MANIFEST: &str = "manifest.json";
const KEY_BYTES_MAX: usize = 16 * KIB;
const MANIFEST_BYTES_MAX: usize = 256 * MIB;
const PROBLEMS_SHOWN_MAX: usize = 20;

fn read(path: &Path, limit: usize) -> Result<String, CliError> {
    Ok(text_file::read(path, limit).map_err(RepoError::from)?)
}

impl SigningArgs {
    pub(crate) fn file(&self) -> Option<PathBuf> {
        self.signing_key.as_ref().filter(|given| !given.contains("-----")).map(PathBuf::from)
    }

    pub(crate) fn signer(&self) -> Result<Option<Signer>, CliError> {
        // A name that is no file may be the key in another form, and so is not repeated.
        let pem = self.file().map(|path| read(&path, KEY_BYTES_MAX).map_err(|_| CliError::NoSigningKey)).transpose()?;
        Ok(pem.as_ref().or(self.signing_key.as_ref()).map(|pem| Signer::from_pem(pem)).transpose()?)
    }
}

/// Makes the case's manifest, if it is to have one, and stores it.
pub(crate) fn keep(
    state: &StateDir,
    opening: &Opening,
    report: &Report,
    signer: Option<&Signer>,
) -> Result<(), CliError> {
    let envelope = prosecute_report::manifest::manifest(opening, report, now(), signer);
    Ok(envelope.iter().try_for_each(|envelope| state.write_record(&opening.case, MANIFEST, envelope))?)
}

pub(crate) fn kept(state: &StateDir, case: &CaseId) -> Result<Envelope, CliError> {
    match state.read_record(case, MANIFEST) {
        Err(error @ BackendError::Format { .. }) if !error.is_newer() => Err(CliError::DamagedManifest(error)),
        read => read?.ok_or(CliError::NoManifest(case.clone())),
    }
}

#[derive(Serialize)]
struct Verification {
    schema: u32,
    verified: bool,
    signature_checked: bool,
    case: Option<CaseId>,
    problems: Vec<String>,
}

pub(crate) fn verify(arguments: &VerifyArgs, format: Format) -> Result<u8, CliError> {
    let text = read(&arguments.manifest, MANIFEST_BYTES_MAX)?;
    if arguments.key.is_empty() && !arguments.allow_unsigned {
        return Err(CliError::NoPublicKey);
    }
    let key = |path: &PathBuf| Ok(PublicKey::from_pem(&read(path, KEY_BYTES_MAX)?, &path.display().to_string())?);
    let keys = arguments.key.iter().map(key).collect::<Result<Vec<_>, CliError>>()?;
    let (case, problems) = match Attested::read(&text, &keys) {
        Err(error) => (None, vec![error.to_string()]),
        Ok(attested) => {
            let own = arguments
                .key
                .iter()
                .chain([&arguments.manifest])
                .chain(&arguments.spec)
                .cloned()
                .chain(run::redirections());
            let checkout = Checkout::open(&arguments.repo, arguments.head.as_deref(), &own.collect::<Vec<_>>())?;
            let differences =
                checkout.differences(&attested.provenance, arguments.base.as_deref(), arguments.spec.as_deref())?;
            (Some(attested.case.clone()), attested.objection().into_iter().chain(differences).collect())
        }
    };
    let verification = Verification {
        schema: REPORT_SCHEMA,
        verified: problems.is_empty(),
        signature_checked: !keys.is_empty(),
        case,
        problems,
    };
    output::print(&match (format, &verification.case) {
        (Format::Json, _) => prosecute_report::json(&verification),
        (_, Some(case)) if verification.verified => {
            let trust = if keys.is_empty() { "no signature was checked" } else { "its signature holds" };
            format!("verified: case {case} passed exactly these files, and {trust}\n")
        }
        _ => {
            let lines = verification
                .problems
                .iter()
                .take(PROBLEMS_SHOWN_MAX)
                .map(|problem| format!("  {}\n", inert(&problem.replace('\n', " "))));
            format!("not verified:\n{}", lines.collect::<String>())
        }
    })?;
    Ok(if verification.verified { 0 } else { Verdict::Fail.exit_code() })
}
