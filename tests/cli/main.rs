//! Tests of the command as users run it. Those that need Perfetto, a browser or other people's
//! traces are ignored unless asked for; `make test-all` runs them.
#![cfg(unix)]

mod analyses;
mod clocks;
mod damaged;
mod discovery;
mod docs;
mod drop_ins;
mod layers;
mod library;
mod npkit;
mod pages;
mod pftrace;
mod real_traces;
mod released;
mod safety;
mod snapshots;
mod support;
mod timeline;
