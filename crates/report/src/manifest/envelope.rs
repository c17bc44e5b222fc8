//! DSSE with Ed25519.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE};
use ed25519_dalek::pkcs8::{DecodePrivateKey, DecodePublicKey};
use ed25519_dalek::{Signer as _, SigningKey, VerifyingKey};
use prosecute_protocol::ids::BlobId;
use serde::{Deserialize, Serialize};

use super::ManifestError;

const PAYLOAD_TYPE: &str = "application/vnd.in-toto+json";
/// Each costs a pass over the whole payload.
const SIGNATURES_TRIED_MAX: usize = 16;

#[derive(Debug, thiserror::Error)]
pub enum KeyError {
    #[error(
        "the signing key is not an unencrypted Ed25519 key in PEM; make one with `openssl genpkey -algorithm ed25519`"
    )]
    Private,
    #[error("{0} is not an Ed25519 public key in PEM; `openssl pkey -in PRIVATE_KEY -pubout` prints one")]
    Public(String),
}

pub struct Signer(SigningKey);

pub struct PublicKey(VerifyingKey);

/// Editors and the settings of CI add white space, and a PEM parser takes none.
fn tidy(pem: &str) -> String {
    pem.lines().map(str::trim).filter(|line| !line.is_empty()).map(|line| format!("{line}\n")).collect()
}

impl Signer {
    pub fn from_pem(pem: &str) -> Result<Self, KeyError> {
        SigningKey::from_pkcs8_pem(&tidy(pem)).map(Self).map_err(|_| KeyError::Private)
    }
}

impl PublicKey {
    pub fn from_pem(pem: &str, name: &str) -> Result<Self, KeyError> {
        VerifyingKey::from_public_key_pem(&tidy(pem)).map(Self).map_err(|_| KeyError::Public(name.to_owned()))
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Envelope {
    payload_type: String,
    payload: String,
    signatures: Vec<Signature>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
struct Signature {
    /// The SHA-256 of the public key's 32 bytes.
    #[serde(default)]
    keyid: String,
    sig: String,
}

fn key_id(key: &VerifyingKey) -> String {
    BlobId::of(key.as_bytes()).to_string()
}

/// What is signed: the pre-authentication encoding.
fn signed_bytes(payload_type: &str, payload: &[u8]) -> Vec<u8> {
    [format!("DSSEv1 {} {payload_type} {} ", payload_type.len(), payload.len()).as_bytes(), payload].concat()
}

fn decode(text: &str) -> Result<Vec<u8>, ManifestError> {
    STANDARD.decode(text).or_else(|_| URL_SAFE.decode(text)).map_err(ManifestError::malformed)
}

impl Envelope {
    pub(super) fn seal(payload: &[u8], signer: Option<&Signer>) -> Self {
        let sign = |Signer(key): &Signer| Signature {
            keyid: key_id(&key.verifying_key()),
            sig: STANDARD.encode(key.sign(&signed_bytes(PAYLOAD_TYPE, payload)).to_bytes()),
        };
        Self {
            payload_type: PAYLOAD_TYPE.to_owned(),
            payload: STANDARD.encode(payload),
            signatures: signer.map(sign).into_iter().collect(),
        }
    }

    /// The very bytes that were verified.
    pub(super) fn open(&self, keys: &[PublicKey]) -> Result<Vec<u8>, ManifestError> {
        let payload = decode(&self.payload)?;
        let signed = signed_bytes(&self.payload_type, &payload);
        let is_by = |signature: &Signature, PublicKey(key): &PublicKey| {
            let bytes = decode(&signature.sig).ok().and_then(|it| ed25519_dalek::Signature::from_slice(&it).ok());
            // The id proves nothing. It must match so that no byte of a manifest can change unseen.
            signature.keyid == key_id(key) && bytes.is_some_and(|it| key.verify_strict(&signed, &it).is_ok())
        };
        let is_signed =
            self.signatures.iter().take(SIGNATURES_TRIED_MAX).any(|it| keys.iter().any(|key| is_by(it, key)));
        match (keys.is_empty() || is_signed, self.signatures.is_empty()) {
            (false, true) => Err(ManifestError::Unsigned),
            (false, false) => Err(ManifestError::BadSignature),
            _ if self.payload_type != PAYLOAD_TYPE => Err(ManifestError::Foreign(self.payload_type.clone())),
            _ => Ok(payload),
        }
    }
}
