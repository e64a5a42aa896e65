//! What the provider asks of cuBLAS.

use streamexec::plugins::blas::Gemm;
use streamexec::{ErrorKind, Result, Stream};

use crate::process::{Machine, alone};
use crate::rig::{count, inject};
use crate::support::assert_error;

/// Its inputs are 1 in TF32, and a little more in `f32`.
fn square(stream: &Stream, gemm: Gemm) -> Result<f32> {
    let (x, y) = (stream.upload(&[1.0 + 1.0 / 8192f32])?, stream.alloc::<f32>(1)?);
    gemm.run(stream, &x, &x, &y).and_then(|()| stream.download(&y)).map(|all| all[0])
}

#[test]
fn inputs_are_rounded_to_tf32_only_where_that_is_allowed() {
    alone([Machine::stand_in], || {
        let (stream, gemm) = (streamexec::open("cuda")?.stream()?, Gemm::new(1, 1, 1));
        assert!(square(&stream, gemm)? > 1.0);
        assert_eq!(square(&stream, gemm.allow_tf32())?, 1.0);
        Ok(())
    });
}

#[test]
fn many_streams_share_a_few_handles_for_which_a_full_device_makes_room() {
    const ALLOC_FAILED: u32 = 3;
    alone([Machine::stand_in], || {
        let (executor, gemm) = (streamexec::open("cuda")?, Gemm::new(1, 1, 1));
        let streams = (0..12).map(|_| executor.stream()).collect::<Result<Vec<_>>>()?;
        drop(executor.alloc::<u8>(1 << 20)?);
        inject("cublasCreate_v2", 0, 2, ALLOC_FAILED);
        assert_error(square(&streams[0], gemm), ErrorKind::OutOfMemory, &["cublasCreate"]);
        drop(executor.alloc::<u8>(1 << 20)?);
        inject("cublasCreate_v2", 0, 1, ALLOC_FAILED);
        streams.iter().try_for_each(|stream| square(stream, gemm).map(drop))?;
        assert_eq!(count("cublasSetMathMode"), 8);
        Ok(())
    });
}

#[test]
fn workspaces_suit_their_products_and_only_a_few_idle_streams_keep_one() {
    alone([Machine::stand_in], || {
        let executor = streamexec::open("cuda")?;
        let live = || executor.memory_stats().map(|stats| stats.live_bytes >> 20);
        let streams = (0..12).map(|_| executor.stream()).collect::<Result<Vec<_>>>()?;
        streams.iter().try_for_each(|stream| square(stream, Gemm::new(1, 1, 1)).map(drop))?;
        assert_eq!(live()?, 12);
        (0..64).try_for_each(|_| square(&streams[0], Gemm::new(1, 1, 1)).map(drop))?;
        assert_eq!(live()?, 4);
        drop(streams);
        assert_eq!(live()?, 0);

        let x = executor.stream()?.zeros::<f32>(512 * 2048)?;
        let (y, before) = (executor.alloc::<f32>(512 * 512)?, live()?);
        let graph = |side| executor.graph(|step| Gemm::new(side, side, 2048).run(step, &x, &x, &y));
        let small = (0..10).map(|_| graph(8)).collect::<Result<Vec<_>>>()?;
        assert_eq!(live()? - before, small.len() as u64);
        let _large = graph(512)?;
        assert_eq!(live()? - before, 10 + 32);
        Ok(())
    });
}
