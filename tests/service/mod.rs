//! The binary as coordinators, workers and verifiers on real NATS.

mod chaos;
mod submit;
