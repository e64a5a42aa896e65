//! Portable kernels beside what the card can do.

use anyhow::Result;
use streamexec::plugins::blas::Gemm;

use super::{Rig, raw, raw_memory, raw_stream, spinning};
use crate::blas::Operands;
use crate::dialect::{MatVec, Weights, agree};
use crate::row::{Measured, Unit};

/// Enough launches that the wait for them costs nothing.
const REPEATS: usize = 10;

/// The peer's time is what a copy takes to move as many bytes, with those read and those written both counted.
pub fn mat_vec(kind: Weights) -> Result<Measured> {
    let rig = Rig::new()?;
    let ([rows, k], repeats) =
        if rig.is_stand_in() { ([32, 320], 1) } else { ([131_072, 4096], REPEATS) };
    let work = MatVec::new(&rig.executor, kind, [rows, k])?;
    let (kernel, y, bytes) = (work.portable()?, work.stream.zeros(rows)?, 2 * work.weights.len());
    let (from, to, stream) = (raw_memory(bytes)?, raw_memory(bytes)?, raw_stream()?);
    let copy = || {
        for _ in 0..repeats {
            raw!(cuMemcpyDtoDAsync_v2(to, from, bytes, stream));
        }
        raw!(cuStreamSynchronize(stream));
        Ok(())
    };
    let check = || {
        let on_host = MatVec::new(&streamexec::open("host")?, kind, [rows.min(1024), k])?;
        let expected = on_host.stream.zeros(rows.min(1024))?;
        on_host.run(&on_host.portable()?, &expected, 1)?;
        agree(&work.stream.download(&y)?, &expected.map()?)
    };
    let measured =
        rig.compare("a copy", repeats, || work.run(&kernel, &y, repeats), copy, check)?;
    Ok(Measured { peer: measured.peer / 2.0, unit: Unit::Rate(bytes), ..measured })
}

pub fn sgemm(n: usize) -> Result<Measured> {
    let rig = Rig::new()?;
    let (n, repeats) =
        if rig.is_stand_in() { (64, 1) } else { (n, REPEATS.min((1 << 37) / n.pow(3))) };
    let [ours, peer] =
        ["portable", "cublas"].map(|provider| Operands::new(spinning(), provider, [n; 3]));
    let (ours, peer, gemm) = (ours?, peer?, Gemm::new(n, n, n));
    let check = || ours.agree_with(&peer);
    rig.compare(
        "cuBLAS",
        repeats,
        || ours.queue(gemm, repeats),
        || peer.queue(gemm, repeats),
        check,
    )
}
