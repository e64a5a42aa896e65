//! Reuse of memory, statistics and limits.

use streamexec_core::{ErrorKind, MemoryLimit};

use crate::busy_work::BusyWork;
use crate::fixture::{CaseResult, Fixture, Gate, ensure, pattern, refused, same};

const MIB: usize = 1 << 20;

pub fn recycled_memory_is_zeroed_on_request(fixture: &Fixture<'_>) -> CaseResult {
    let stream = fixture.executor.stream()?;
    drop(stream.upload(&pattern(1, 10_000))?);
    same(&stream.download(&stream.zeros(10_000)?)?, &[0u32; 10_000], "zeros")?;
    let is_fresh = fixture.executor.description().capabilities.fresh_memory;
    ensure(
        is_fresh || fixture.executor.memory_stats()?.peak_reserved_bytes < 60_000,
        "the memory was recycled",
    )?;
    same(&fixture.executor.alloc_host(10_000)?.map()?, &[0u32; 10_000], "a host buffer")
}

pub fn allocations_are_distinct(fixture: &Fixture<'_>) -> CaseResult {
    let (stream, lens) = (fixture.executor.stream()?, [9 * MIB, 1, 9 * MIB, 4096, 9 * MIB, MIB]);
    let buffers =
        lens.map(|len| stream.alloc::<u8>(len)).into_iter().collect::<Result<Vec<_>, _>>()?;
    (1..).zip(&buffers).try_for_each(|(value, buffer)| stream.fill(buffer, value))?;
    (1..).zip(&buffers).try_for_each(|(value, buffer)| {
        same(&stream.download(buffer)?, &vec![value; buffer.len()], "one of several buffers")
    })
}

pub fn a_dropped_buffer_outlives_its_readers(fixture: &Fixture<'_>) -> CaseResult {
    let ([owner, reader], busy_work) = (fixture.streams()?, BusyWork::new(fixture)?);
    for gated in [false, true] {
        // Enough that the pool reuses some of them before their readers have run.
        let data: Vec<_> = (0..8).map(|seed| pattern(seed, 1000)).collect();
        let sources = data.iter().map(|data| owner.upload(data)).collect::<Result<Vec<_>, _>>()?;
        let copies = data.iter().map(|_| owner.zeros(1000)).collect::<Result<Vec<_>, _>>()?;
        owner.synchronize()?;
        let gate = gated.then(|| Gate::new(&reader)).transpose()?;
        busy_work.enqueue(&reader)?;
        sources
            .into_iter()
            .zip(&copies)
            .try_for_each(|(source, copy)| reader.copy(&source, copy))?;
        fixture.executor.trim()?;
        let _reusers =
            data.iter().map(|_| owner.zeros::<u32>(1000)).collect::<Result<Vec<_>, _>>()?;
        if gated {
            owner.synchronize()?;
        }
        drop(gate);
        owner.synchronize()?;
        for (copy, data) in copies.iter().zip(&data) {
            same(&reader.download(copy)?, data, "a copy of a dropped buffer")?;
        }
    }
    Ok(())
}

pub fn statistics_tell_live_from_cached(fixture: &Fixture<'_>) -> CaseResult {
    let (executor, stream) = (&fixture.executor, fixture.executor.stream()?);
    let expect = |mib: [u64; 3], when: &str| {
        let stats = executor.memory_stats()?;
        ensure(
            stats.device_free_bytes.is_none_or(|free| free <= stats.device_total_bytes),
            "free <= total",
        )?;
        same(
            &[stats.live_bytes, stats.cached_bytes, stats.peak_bytes],
            &mib.map(|mib| mib << 20),
            when,
        )
    };
    expect([0, 0, 0], "live, cached and peak at first")?;
    let (one, two) = (stream.zeros::<u8>(MIB)?, stream.zeros::<u8>(2 * MIB)?);
    let view = one.view(..1)?;
    drop((one, two));
    expect([1, 2, 3], "live, cached and peak with a view left")?;
    stream.synchronize()?;
    same(&[executor.trim()?], &[2 << 20], "the bytes trimmed")?;
    drop(view);
    expect([0, 1, 3], "live, cached and peak after trimming")
}

pub fn full_now_differs_from_never_fits(fixture: &Fixture<'_>) -> CaseResult {
    let stream = fixture.executor.stream()?;
    refused(stream.alloc::<u8>(usize::MAX), ErrorKind::TooLarge, "never fit")?;
    fixture.executor.set_memory_limit(MemoryLimit::Bytes(4 << 20))?;
    refused(stream.alloc::<u8>(5 * MIB), ErrorKind::TooLarge, "limit is 4.0 MiB")?;
    let held = stream.zeros::<u8>(3 * MIB)?;
    refused(stream.alloc::<u8>(2 * MIB), ErrorKind::OutOfMemory, "3.0 MiB in use")?;
    drop(held);
    let all = fixture.executor.alloc::<u8>(4 * MIB)?;
    stream.fill(&all, 1)?;
    same(&stream.download(&all.view(4 * MIB - 1..)?)?, &[1], "a buffer as large as the limit")
}

pub fn large_small_large_fits_under_the_limit(fixture: &Fixture<'_>) -> CaseResult {
    let stream = fixture.executor.stream()?;
    for small in [1, MIB, 6 * MIB] {
        let limit = (8 * MIB + small.next_multiple_of(MIB)) as u64;
        fixture.executor.set_memory_limit(MemoryLimit::Bytes(limit))?;
        drop(stream.zeros::<u8>(8 * MIB)?);
        let _both = (stream.zeros::<u8>(small)?, stream.zeros::<u8>(8 * MIB)?);
        ensure(
            fixture.executor.memory_stats()?.peak_reserved_bytes <= limit,
            "the limit was kept",
        )?;
    }
    Ok(())
}
