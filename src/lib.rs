//! x
#![allow(dead_code, unused_imports)]
mod error;
mod input;
mod limits;
mod model;
#[cfg(test)]
mod testing;
