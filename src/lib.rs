//! x
#![allow(dead_code, unused_imports)]
mod error;
mod input;
mod limits;
mod model;
mod output;
mod pipeline;
#[cfg(test)]
mod testing;
mod transform;
