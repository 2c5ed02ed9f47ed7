//! What each command shows a person: which tables, in which order, under which words.

pub mod bandwidth;
pub mod collectives;
pub mod diff;
pub mod hang;
pub mod info;
pub mod layers;
pub mod ops;
mod screen;
pub mod steps;
mod steps_in_full;
pub mod why;

pub use screen::{Screen, Style};
