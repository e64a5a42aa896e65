//! The modules that have unit tests, built without the rest of the crate.

#![cfg(feature = "host")]
#![expect(dead_code, reason = "the rest of the crate uses it")]

#[path = "../src/blas/host/block.rs"]
mod block;
#[path = "../src/blas/host/tile.rs"]
mod tile;
#[path = "../src/blas/host/vectors.rs"]
mod vectors;
