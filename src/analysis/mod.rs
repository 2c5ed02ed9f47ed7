//! Model in, plain serialisable results out. Field names are JSON keys, and so are promised.

pub mod bandwidth;
pub mod collectives;
pub mod info;
pub mod layers;
pub mod report;
pub mod rules;
pub mod statistics;
pub mod steps;
