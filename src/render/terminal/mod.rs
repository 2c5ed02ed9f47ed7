//! What each command shows a person: which tables, in which order, under which words.

pub mod bandwidth;
pub mod collectives;
pub mod diff;
mod grid;
pub mod hang;
pub mod info;
pub mod layers;
pub mod ops;
pub mod steps;
pub mod why;
