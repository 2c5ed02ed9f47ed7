//! What each command shows a person: which tables, in which order, under which words.

pub mod bandwidth;
pub mod collectives;
mod grid;
pub mod info;
pub mod layers;
pub mod steps;
pub mod why;
