//! Copies, fills, views and the host's access.

use std::fmt::Debug;

use streamexec_core::bytemuck::Pod;
use streamexec_core::{ErrorKind, Rows, Stream};

use crate::busy_work::BusyWork;
use crate::fixture::{CaseResult, Fixture, Gate, bytes, ensure, pattern, refused, same};

pub fn data_round_trips(fixture: &Fixture<'_>) -> CaseResult {
    let stream = fixture.executor.stream()?;
    [1, 3, 127, 4097, (1 << 20) + 7, (9 << 20) + 1].into_iter().try_for_each(|len| {
        let (data, copy) = (bytes(len as u32, len), stream.alloc(len)?);
        stream.copy(&stream.upload(&data)?, &copy)?;
        same(&stream.download(&copy)?, &data, &format!("{len} bytes"))
    })
}

pub fn odd_and_nested_views_round_trip(fixture: &Fixture<'_>) -> CaseResult {
    let (stream, mut model, patch) = (fixture.executor.stream()?, bytes(1, 1000), bytes(2, 301));
    let whole = stream.upload(&model)?;
    let inner = whole.view(3..900)?.view(130..)?.view(..301)?;
    stream.upload_into(&patch, &inner)?;
    model[133..434].copy_from_slice(&patch);
    stream.copy(&inner.view(7..58)?, &whole.view(777..828)?)?;
    model.copy_within(140..191, 777);
    stream.fill(&whole.view(4..12)?.cast::<u32>()?.view(1..)?, u32::MAX)?;
    model[8..12].fill(0xff);
    same(&stream.download(&whole)?, &model, "the whole buffer")?;
    same(&stream.download(&inner.view(1..)?)?, &patch[1..], "a view of a view")
}

pub fn zero_lengths_succeed(fixture: &Fixture<'_>) -> CaseResult {
    let stream = fixture.executor.stream()?;
    let (some, none) = (stream.upload(&[1u32, 2])?, stream.upload::<u32>(&[])?);
    for empty in [stream.zeros(0)?, some.view(2..)?, some.view(1..1)?, none.view(..)?] {
        stream.fill(&empty, 9)?;
        stream.copy(&none, &empty)?;
        stream.copy(&empty, &fixture.executor.alloc_host(0)?)?;
        stream.copy_2d(&some, &empty, Rows::new(0, 2))?;
        ensure(stream.download(&empty.cast::<u8>()?)?.is_empty(), "nothing is downloaded")?;
        ensure(empty.map_mut()?.is_empty(), "nothing is mapped")?;
    }
    same(&stream.download(&some)?, &[1, 2], "the buffer around empty views")
}

pub fn fills_take_elements_of_any_size(fixture: &Fixture<'_>) -> CaseResult {
    fn fill<T: Pod + PartialEq + Debug>(stream: &Stream, value: T, len: usize) -> CaseResult {
        let (buffer, mut model) = (stream.zeros::<T>(len)?, vec![T::zeroed(); len]);
        stream.fill(&buffer.view(1..len - 2)?, value)?;
        model[1..len - 2].fill(value);
        same(&stream.download(&buffer)?, &model, &format!("a fill with {value:?}"))
    }
    let stream = fixture.executor.stream()?;
    fill(&stream, 7u8, 77)?;
    fill(&stream, 0x0102u16, 1001)?;
    fill(&stream, [1u8, 2, 3], 400_000)?;
    fill(&stream, -1.5f32, 100_003)?;
    fill(&stream, [1u8, 2, 1, 2, 1, 2], 50)?;
    fill(&stream, 0x0102_0304_0506_0708u64, 64)?;
    fill(&stream, [1u32, 2, 3, 4], 20_000)?;
    fill(&stream, [1u64, 2, 3, 4, 5], 9)
}

pub fn rows_are_copied_without_their_gaps(fixture: &Fixture<'_>) -> CaseResult {
    let (stream, far) = (fixture.executor.stream()?, fixture.other_context()?.stream()?);
    let (data, rows) =
        (pattern(1, 400), Rows::new(7, 5).with_source_pitch(11).with_target_pitch(9));
    let mut model = vec![0; 100];
    (0..7).for_each(|row| model[13 + row * 9..][..5].copy_from_slice(&data[30 + row * 11..][..5]));
    let (source, host) = (stream.upload(&data)?, fixture.executor.alloc_host(400)?);
    host.copy_from_slice(&data)?;

    for (target, what) in
        [(stream.zeros(100)?, "rows"), (far.zeros(100)?, "rows on another device")]
    {
        // The view ends with the last row, short of a whole pitch.
        stream.copy_2d(&source.view(30..)?, &target.view(13..72)?, rows)?;
        same(&target.map()?, &model, what)?;
    }
    let target = stream.zeros(100)?;
    stream.copy_2d(&host.view(30..)?, &target.view(13..)?, rows)?;
    same(&stream.download(&target)?, &model, "rows from the host")?;
    let target = fixture.executor.alloc_host(100)?;
    stream.copy_2d(&source.view(30..)?, &target.view(13..)?, rows)?;
    same(&target.map()?, &model, "rows to the host")?;

    let (mut model, columns) = (data, Rows::new(40, 3).with_source_pitch(10).with_target_pitch(10));
    stream.copy_2d(&source, &source.view(7..)?, columns)?;
    model.chunks_mut(10).for_each(|row| row.copy_within(..3, 7));
    same(&stream.download(&source)?, &model, "columns within one buffer")
}

pub fn copies_reach_other_devices_and_the_host(fixture: &Fixture<'_>) -> CaseResult {
    let (near, far) = (fixture.executor.stream()?, fixture.other_context()?.stream()?);
    for (seed, stream) in [(1, &near), (2, &far)] {
        let (data, len) = (pattern(seed, 70_001), 70_001);
        let (first, second) = (near.executor().alloc_host(len)?, far.executor().alloc_host(len)?);
        same(&first.map()?, &vec![0; len], "a new host buffer")?;
        first.copy_from_slice(&data)?;
        let [a, b, c, d] = [near.alloc(len)?, far.alloc(len)?, far.alloc(len)?, near.alloc(len)?];
        stream.copy(&first, &second)?;
        stream.copy(&second, &a)?;
        [(&a, &b), (&b, &c), (&c, &d)]
            .into_iter()
            .try_for_each(|(from, to)| stream.copy(from, to))?;
        first.map_mut()?.fill(0);
        stream.copy(&d, &first)?;
        same(&first.map()?, &data, "data after a tour")?;
    }
    Ok(())
}

pub fn mapping_shows_and_changes_the_bytes(fixture: &Fixture<'_>) -> CaseResult {
    let (stream, mut model) = (fixture.executor.stream()?, pattern(1, 5000));
    let (buffer, source) = (stream.zeros(5000)?, stream.upload(&model)?);
    BusyWork::new(fixture)?.enqueue(&stream)?;
    stream.copy(&source, &buffer)?;
    same(&buffer.view(33..)?.map()?, &model[33..], "a mapped view")?;
    let mut guard = buffer.view(1001..1004)?.map_mut()?;
    guard[1] = 5;
    guard.unmap()?;
    model[1002] = 5;
    same(&stream.download(&buffer)?, &model, "the buffer after the host's write")
}

pub fn a_guard_makes_conflicting_use_busy(fixture: &Fixture<'_>) -> CaseResult {
    let stream = fixture.executor.stream()?;
    let buffer = stream.upload(&[1u32, 2, 3])?;
    let readers = (buffer.map()?, buffer.map()?);
    same(&stream.download(&buffer)?, &readers.1, "a read beside guards for reading")?;
    refused(stream.fill(&buffer.view(2..)?, 0), ErrorKind::Busy, "guard")?;
    refused(buffer.map_mut(), ErrorKind::Busy, "guard")?;
    drop(readers);
    let writer = buffer.map_mut()?;
    refused(stream.download(&buffer), ErrorKind::Busy, "guard")?;
    drop(writer);
    stream.fill(&buffer.view(2..)?, 0)?;
    same(&stream.download(&buffer)?, &[1, 2, 0], "the buffer after its guards")
}

pub fn a_slice_is_not_touched_after_the_call(fixture: &Fixture<'_>) -> CaseResult {
    let (stream, busy_work) = (fixture.executor.stream()?, BusyWork::new(fixture)?);
    for (len, gated) in [(10, false), (200_000, false), (10, true), (200_000, true)] {
        let gate = gated.then(|| Gate::new(&stream)).transpose()?;
        busy_work.enqueue(&stream)?;
        let mut data = pattern(1, len);
        let buffer = stream.upload(&data)?;
        data.fill(0);
        drop(gate);
        same(&stream.download(&buffer)?, &pattern(1, len), "an upload whose source changed")?;
    }
    // An idle device may be given the slice itself. It reads the end last. On a busy machine its
    // thread often finishes before this one goes on, so there are several tries.
    let expected = pattern(2, 2_000_000);
    (0..8).try_for_each(|_| {
        let mut data = expected.clone();
        let buffer = stream.upload(&data)?;
        data.chunks_mut(1024).rev().for_each(|chunk| chunk.fill(0));
        same(&stream.download(&buffer)?, &expected, "a large upload to an idle device")
    })
}

pub fn wrong_arguments_leave_the_stream_usable(fixture: &Fixture<'_>) -> CaseResult {
    let (stream, wrong) = (fixture.executor.stream()?, ErrorKind::InvalidArgument);
    let (buffer, foreign) =
        (stream.upload(&[1u32, 2, 3, 4])?, fixture.other_context()?.alloc::<u32>(4)?);
    refused(stream.alloc::<u64>(usize::MAX / 4), ErrorKind::TooLarge, "overflows")?;
    refused(fixture.executor.alloc_host::<u16>(usize::MAX), ErrorKind::TooLarge, "overflows")?;
    refused(buffer.view(..=usize::MAX), wrong, "not within")?;
    refused(buffer.view(3..5), wrong, "3..5")?;
    refused(buffer.view(1..3)?.cast::<u64>(), wrong, "aligned")?;
    refused(buffer.view(..3)?.cast::<u64>(), wrong, "multiple")?;
    refused(stream.upload_into(&[1], &buffer), wrong, "1 elements")?;
    refused(stream.download_into(&buffer, &mut [0; 5]), wrong, "5")?;
    refused(stream.copy(&buffer.view(..2)?, &buffer.view(1..3)?), wrong, "overlap")?;
    refused(stream.fill(&foreign, 0), wrong, "another context")?;
    let huge = Rows::new(usize::MAX, 1).with_source_pitch(usize::MAX);
    refused(stream.copy_2d(&buffer, &foreign, huge), wrong, "span")?;
    refused(
        stream.copy_2d(&buffer, &foreign, Rows::new(2, 2).with_target_pitch(1)),
        wrong,
        "pitch",
    )?;
    same(&stream.download(&buffer)?, &[1, 2, 3, 4], "the buffer after refused calls")
}
