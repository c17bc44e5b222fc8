//! Signs a payload with Ed25519 in a DSSE (Dead Simple Signing Envelope), and verifies such an envelope.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE};
use ed25519_dalek::pkcs8::{DecodePrivateKey, DecodePublicKey};
use ed25519_dalek::{Signer as _, SigningKey, VerifyingKey};
use prosecute_protocol::ids::BlobId;
use serde::{Deserialize, Serialize};

use super::ManifestError;

const PAYLOAD_TYPE: &str = "application/vnd.in-toto+json";
/// The limit on signatures that are checked, since each check reads the whole payload.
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

/// Removes the blank lines and indentation that editors and CI settings add, which the PEM parser would refuse.
fn trim_pem(pem: &str) -> String {
    pem.lines()
        .map(str::trim)
        .filter(|line| !line.is_empty())
        .map(|line| format!("{line}\n"))
        .collect()
}

impl Signer {
    pub fn from_pem(pem: &str) -> Result<Self, KeyError> {
        SigningKey::from_pkcs8_pem(&trim_pem(pem))
            .map(Self)
            .map_err(|_| KeyError::Private)
    }
}

impl PublicKey {
    /// Parses a public key. `name` says where the key came from, for the error.
    pub fn from_pem(pem: &str, name: &str) -> Result<Self, KeyError> {
        VerifyingKey::from_public_key_pem(&trim_pem(pem))
            .map(Self)
            .map_err(|_| KeyError::Public(name.to_owned()))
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

/// Returns the bytes that are signed, which DSSE calls the pre-authentication encoding.
fn signed_bytes(payload_type: &str, payload: &[u8]) -> Vec<u8> {
    [
        format!("DSSEv1 {} {payload_type} {} ", payload_type.len(), payload.len()).as_bytes(),
        payload,
    ]
    .concat()
}

/// Decodes base64 in either alphabet, since DSSE allows both.
fn decode(text: &str) -> Result<Vec<u8>, ManifestError> {
    STANDARD
        .decode(text)
        .or_else(|_| URL_SAFE.decode(text))
        .map_err(ManifestError::malformed)
}

impl Envelope {
    /// Wraps a payload, and signs the payload if there is a signer.
    pub(super) fn new(payload: &[u8], signer: Option<&Signer>) -> Self {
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

    /// Returns the payload, as the very bytes that were verified. One of the keys must have signed the payload, unless
    /// `keys` is empty.
    pub(super) fn verified_payload(&self, keys: &[PublicKey]) -> Result<Vec<u8>, ManifestError> {
        let payload = decode(&self.payload)?;
        let signed = signed_bytes(&self.payload_type, &payload);
        let mut signatures = self.signatures.iter().take(SIGNATURES_TRIED_MAX);
        let is_signed = signatures.any(|signature| keys.iter().any(|key| signature.is_valid(key, &signed)));
        if !keys.is_empty() && !is_signed {
            return Err(if self.signatures.is_empty() {
                ManifestError::Unsigned
            } else {
                ManifestError::BadSignature
            });
        }
        if self.payload_type != PAYLOAD_TYPE {
            return Err(ManifestError::UnknownType(self.payload_type.clone()));
        }
        Ok(payload)
    }
}

impl Signature {
    /// Whether this is the key's signature of the bytes `signed`.
    fn is_valid(&self, PublicKey(key): &PublicKey, signed: &[u8]) -> bool {
        let Ok(bytes) = decode(&self.sig) else { return false };
        let Ok(signature) = ed25519_dalek::Signature::from_slice(&bytes) else {
            return false;
        };
        // The key id proves nothing. It must still match, so that no byte of a manifest can change unnoticed.
        self.keyid == key_id(key) && key.verify_strict(signed, &signature).is_ok()
    }
}
