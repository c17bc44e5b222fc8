//! The case rules, driven by a scripted world.

mod faults;
mod pushes;
mod simulation;
mod stories;
mod world;
