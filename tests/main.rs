//! The real binary, real git and a real sandbox, against the fake vendor.

mod budget;
mod calibration;
mod ci;
mod demo;
mod deployment;
mod environment;
mod evidence;
mod filters;
mod formats;
mod input;
mod manifest;
mod never_green;
mod next_push;
mod page;
mod providers;
mod published;
mod pull_request;
mod rails;
mod recovery;
mod sandbox;
mod service;
mod support;
mod terminal;
mod tidy;
mod tools;
mod traces;
