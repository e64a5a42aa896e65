//! Commands that are recorded once, and replayed.

use streamexec_core::{ErrorKind, Rows};

use crate::busy_work::BusyWork;
use crate::fixture::{CaseResult, Fixture, Gate, refused, same};

pub fn a_replay_does_what_was_recorded(fixture: &Fixture<'_>) -> CaseResult {
    let [stream] = fixture.streams()?;
    let (x, y, seen) =
        (stream.upload(&[1u32, 2, 3, 4])?, stream.zeros(8)?, fixture.executor.alloc_host(8)?);
    let graph = fixture.executor.graph(|graph| {
        let temporary = graph.upload(&[7, 8])?;
        graph.copy(&temporary, &y.view(6..)?)?;
        drop(temporary);
        let again = graph.alloc(2)?;
        graph.copy(&x.view(2..)?, &again)?;
        graph.fill(&y.view(..6)?, 9)?;
        graph.copy_2d(&again, &y, Rows::new(2, 1).with_target_pitch(3))?;
        graph.copy(&y, &seen)
    })?;
    same(&stream.download(&y)?, &[0; 8], "a buffer before any replay")?;
    for iteration in 0..3 {
        stream.fill(&x.view(3..)?, iteration)?;
        stream.replay(&graph)?;
        same(&seen.map()?, &[3, 9, 9, iteration, 9, 9, 7, 8], "a replay")?;
    }
    drop((x, y));
    let _reuse = (stream.zeros::<u32>(4)?, stream.zeros::<u32>(8)?);
    stream.replay(&graph)?;
    drop(graph);
    same(&seen.map()?, &[3, 9, 9, 2, 9, 9, 7, 8], "a replay after its buffers were dropped")?;
    refused(
        fixture.executor.graph(|graph| graph.synchronize()),
        ErrorKind::InvalidArgument,
        "graph",
    )
}

pub fn a_replay_is_ordered_as_one_command(fixture: &Fixture<'_>) -> CaseResult {
    let ([writer, one, other, reader], busy_work) = (fixture.streams()?, BusyWork::new(fixture)?);
    let [x, y, z] = [writer.zeros::<u32>(999)?, writer.zeros(999)?, writer.zeros(999)?];
    let graph = fixture.executor.graph(|graph| {
        let temporary = graph.alloc(999)?;
        [(&y, &z), (&x, &temporary), (&temporary, &y)]
            .into_iter()
            .try_for_each(|(from, to)| graph.copy(from, to))
    })?;
    for seed in [1, 3] {
        let gate = (seed == 3).then(|| Gate::new(&writer)).transpose()?;
        for (stream, seed) in [(&one, seed), (&other, seed + 1)] {
            busy_work.enqueue(&writer)?;
            writer.fill(&x, seed)?;
            stream.replay(&graph)?;
        }
        reader.fill(&x, 0)?;
        drop(gate);
        same(&reader.download(&z)?, &[seed; 999], "what the first replay left the second")?;
        same(&reader.download(&y)?, &[seed + 1; 999], "the second replay")?;
    }
    Ok(())
}
