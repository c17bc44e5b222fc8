//! Both backends under one set of tests, and the traps of what each is built on.

mod conformance;
mod embedded;
mod fixture;
mod jetstream;
