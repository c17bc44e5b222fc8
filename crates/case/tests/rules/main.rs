//! The case rules, driven by a scripted world.

mod simulation;
mod stories;
mod world;
