//! Temporaries and bindings, which are core's alone. The conformance suite has the rest.

use std::sync::Arc;

use streamexec::host::Closures;
use streamexec::plugins::blas::Gemm;
use streamexec::{Buffer, ErrorKind, Grid, Manager, Result, Stream, Variable};

use crate::support::assert_error;

#[test]
fn dropped_temporaries_share_memory_which_goes_with_the_graph() -> Result<()> {
    let executor = Manager::with_linked().open("host")?;
    let graph =
        executor.graph(|graph| (0..100).try_for_each(|_| graph.zeros::<u8>(1 << 20).map(drop)))?;
    assert_eq!(executor.memory_stats()?.live_bytes, 1 << 20);
    drop(graph);
    assert_eq!(executor.memory_stats()?.live_bytes, 0);
    Ok(())
}

#[test]
fn a_kept_temporary_is_a_buffer_like_any_other() -> Result<()> {
    let stream = streamexec::open("host")?.stream()?;
    let (first, second, mut kept) = (stream.alloc(3)?, stream.alloc(2)?, Vec::new());
    let graph = stream.executor().graph(|graph| {
        graph.copy(&graph.upload(&[9; 3])?, &first)?;
        kept.push(graph.alloc(2)?);
        graph.copy(&kept[0], &second)
    })?;
    let other = stream.upload(&[3, 4])?;
    stream.upload_into(&[1, 2], &kept[0]).and_then(|()| stream.replay(&graph))?;
    assert_eq!((stream.download(&first)?, stream.download(&second)?), (vec![9; 3], vec![1, 2]));
    graph.bind(&kept[0], &other).and_then(|()| stream.replay(&graph))?;
    assert_eq!((stream.download(&other)?, stream.download(&second)?), (vec![3, 4], vec![3, 4]));
    Ok(())
}

#[test]
fn a_binding_has_to_cover_its_uses_and_keep_their_alignment() -> Result<()> {
    let stream = streamexec::open("host")?.stream()?;
    let (x, y) = (stream.upload(&[1.0f32, 2.0, 3.0, 4.0, 5.0])?, stream.alloc::<f32>(1)?);
    let (pair, bytes) = (x.view(..2)?, x.cast::<u8>()?);
    let graph = stream.executor().graph(|graph| Gemm::new(1, 1, 2).run(graph, &pair, &pair, &y))?;
    for (refused, words) in [
        (graph.bind(&pair.cast()?, &bytes.view(9..17)?), "not aligned to 4 bytes"),
        (graph.bind(&x.view(1..3)?, &x.view(3..)?), "bytes beside it"),
        (graph.bind(&x.view(..1)?, &x.view(4..)?), "bytes beside it"),
        (graph.bind(&x.view(2..4)?, &pair), "not recorded with"),
        // SAFETY: no launch has it.
        (unsafe { graph.set(Variable::new(1u32), 2) }, "not recorded with"),
    ] {
        assert_error(refused, ErrorKind::InvalidArgument, &[words]);
    }
    graph.bind(&x.view(..3)?, &x.view(1..4)?).and_then(|()| stream.replay(&graph))?;
    assert_eq!(stream.download(&y)?, [13.0]);
    Ok(())
}

#[test]
fn memory_that_a_recording_adopts_as_a_copy_is_copied_at_once() -> Result<()> {
    let (stream, bytes) = (streamexec::open("host")?.stream()?, Arc::new(vec![1u8; 8]));
    let (start, y) = (bytes.as_ptr().align_offset(4) + 1, stream.alloc::<u32>(1)?);
    stream.replay(
        &stream
            .executor()
            .graph(|graph| graph.copy(&graph.adopt_host(bytes, start..start + 4)?.buffer, &y))?,
    )?;
    assert_eq!(stream.download(&y)?, [0x0101_0101]);
    Ok(())
}

#[test]
fn a_buffer_that_a_kernel_reaches_by_itself_cannot_be_bound() -> Result<()> {
    let executor = streamexec::open("host")?;
    let (x, y, other) = (executor.alloc::<u32>(1)?, executor.alloc(1)?, executor.alloc(1)?);
    // SAFETY: the kernel does nothing.
    let graph = unsafe {
        let idle = executor.compile(Closures::new().kernel("idle(u32 a, u32 *x)", |_| Ok(())))?;
        let arguments = (1u32, y.write().indirect(), x.write());
        executor.graph(|graph| graph.launch(&idle.kernel("idle")?, Grid::groups(1), arguments))?
    };
    assert_error(graph.bind(&y, &other), ErrorKind::InvalidArgument, &["indirectly"]);
    graph.bind(&x, &other)
}

#[test]
fn a_bound_buffer_is_not_taken_for_a_temporary_that_is_gone() -> Result<()> {
    let executor = Manager::with_linked().open("host")?;
    let (x, y) = (executor.alloc::<u8>(4096)?, executor.alloc::<u8>(4096)?);
    let graph = executor.graph(|graph| graph.alloc::<u8>(4096).and_then(|_| graph.copy(&x, &y)))?;
    // The pool hands the unused temporary out again.
    let (poisoned, failed, stream) =
        (executor.alloc(4096)?, executor.stream()?, executor.stream()?);
    _ = failed.callback(|| Err("stopped".into())).and_then(|()| failed.fill(&poisoned, 1));
    graph.bind(&x, &poisoned)?;
    _ = stream.replay(&graph);
    assert_error(executor.stream()?.download(&y), ErrorKind::Failed, &["stopped"]);
    Ok(())
}

/// Bytes whose writer failed.
pub fn poison(buffer: &Buffer<u32>) -> Result<()> {
    let failed = buffer.executor().stream()?;
    _ = failed.callback(|| Err("stopped".into()));
    _ = failed.fill(buffer, 1);
    assert_error(failed.synchronize(), ErrorKind::Failed, &["stopped"]);
    Ok(())
}

#[test]
fn overlapping_fills_make_poisoned_bytes_good_again() -> Result<()> {
    let stream = streamexec::open("host")?.stream()?;
    let x = stream.alloc(8)?;
    let graph = stream.executor().graph(|step| {
        step.fill(&x.view(..5)?, 1)?;
        step.fill(&x.view(4..)?, 2)
    })?;
    poison(&x)?;
    stream.replay(&graph)?;
    assert_eq!(stream.download(&x)?, [1, 1, 1, 1, 2, 2, 2, 2]);
    Ok(())
}

#[test]
fn a_temporary_that_is_set_outside_the_recording_keeps_its_contents() -> Result<()> {
    let stream = streamexec::open("host")?.stream()?;
    type Way<'a> = &'a dyn Fn(&Buffer<u32>, u32) -> Result<()>;
    let ways: [Way<'_>; 4] = [
        &|t, value| t.map_mut().map(|mut guard| guard.fill(value)),
        &|t, value| stream.fill(t, value),
        &|t, value| stream.upload_into(&[value; 4], t),
        &|t, value| stream.fill(t, value).and_then(|()| t.freeze()),
    ];
    for set in ways {
        let out = stream.zeros::<u32>(12)?;
        let graph = stream.executor().graph(|step| {
            // The first of the others is given this one's memory.
            step.copy(&step.upload(&[9; 4])?, &out.view(..4)?)?;
            for value in [1, 2] {
                let t = step.alloc(4)?;
                set(&t, value)?;
                step.copy(&t, &out.view(4 * value as usize..)?.view(..4)?)?;
            }
            step.zeros::<u32>(4).map(drop)
        })?;
        for _ in 0..2 {
            stream.replay(&graph)?;
            assert_eq!(stream.download(&out)?, [[9; 4], [1; 4], [2; 4]].concat());
        }
    }
    Ok(())
}

#[test]
fn each_replay_finds_a_dropped_temporary_as_it_was_set() -> Result<()> {
    let stream = streamexec::open("host")?.stream()?;
    let out = stream.zeros::<u32>(2)?;
    let graph = stream.executor().graph(|step| {
        let t = step.alloc(2)?;
        t.map_mut()?.fill(5);
        step.copy(&t, &out)?;
        step.fill(&t, 6)
    })?;
    for _ in 0..2 {
        stream.replay(&graph)?;
        assert_eq!(stream.download(&out)?, [5, 5]);
    }
    Ok(())
}

#[test]
fn an_outside_use_that_has_to_follow_a_recorded_one_is_refused() -> Result<()> {
    let stream = streamexec::open("host")?.stream()?;
    let (out, wrong) = (stream.alloc::<u32>(4)?, ErrorKind::InvalidArgument);
    let record = |rest: &dyn Fn(&Stream, Buffer<u32>) -> Result<()>| {
        stream.executor().graph(|step| rest(step, step.alloc(4)?))
    };
    let early = ["temporary", "outside the recording", "writes them"];
    assert_error(record(&|step, t| step.fill(&t, 1).and(t.map().map(drop))), wrong, &early);
    assert_error(record(&|step, t| step.fill(&t, 1).and(t.freeze())), wrong, &early);
    assert_error(record(&|step, t| step.fill(&t, 1).and(stream.copy(&t, &out))), wrong, &early);
    assert_error(record(&|step, t| step.fill(&t, 1).and(stream.fill(&t, 2))), wrong, &early);
    let twice =
        record(&|step, t| (1..3).try_for_each(|v| stream.fill(&t, v).and(step.copy(&t, &out))));
    assert_error(twice, wrong, &["bytes 0..16", "written again", "reads them"]);
    assert_error(record(&|step, t| t.freeze().and(step.fill(&t, 1))), wrong, &["frozen"]);
    let mapped = record(&|step, t| t.map_mut().and_then(|_guard| step.copy(&t, &out)));
    assert_error(mapped, ErrorKind::Busy, &["guard"]);
    record(&|step, t| step.fill(&t.view(..2)?, 1).and(stream.fill(&t.view(2..)?, 2))).map(drop)
}

#[test]
fn a_temporary_that_a_kernel_reaches_by_itself_shares_no_memory() -> Result<()> {
    let executor = Manager::with_linked().open("host")?;
    // SAFETY: the kernel does nothing.
    let _graph = unsafe {
        let idle = executor.compile(Closures::new().kernel("idle(u32 a)", |_| Ok(())))?;
        executor.graph(|step| {
            let found = step.alloc::<u8>(4096)?;
            step.launch(&idle.kernel("idle")?, Grid::groups(1), (1u32, found.write().indirect()))?;
            drop(found);
            step.zeros::<u8>(4096).map(drop)
        })?
    };
    assert_eq!(executor.memory_stats()?.live_bytes, 2 * 4096);
    Ok(())
}
