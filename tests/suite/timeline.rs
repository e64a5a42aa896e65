//! Listeners, and the file that `STREAMEXEC_TRACE` names.

use std::sync::{Arc, Barrier, OnceLock, mpsc};
use std::time::{Duration, Instant};

use serde_json::Value;
use streamexec::{CommandKind, CommandTrace, Listener, Manager, Result};

use crate::support::{output, scenario};

fn listeners_hear_each_command_until_dropped(spec: &str) -> Result<()> {
    let (manager, (sender, heard), (other_sender, also_heard)) =
        (Manager::with_linked(), mpsc::channel(), mpsc::channel());
    let of_platform =
        manager.platform(spec)?.listen(move |command| other_sender.send(command.kind).unwrap())?;
    let (executor, start) = (manager.open(spec)?, Instant::now());
    let listener = executor.listen(move |command| sender.send(command.clone()).unwrap())?;
    let (one, other) = (executor.stream()?, executor.stream()?);
    let (x, y) = (executor.alloc::<u8>(32 << 20)?, executor.alloc::<u8>(32 << 20)?);
    let graph = executor.graph(|graph| graph.copy(&x, &y).and_then(|()| graph.fill(&y, 2)))?;
    let (gate, opened) = mpsc::channel::<()>();
    one.set_name("one");
    one.callback(move || Ok(_ = opened.recv()))?;
    one.fill(&x, 1)?;
    other.replay(&graph)?;
    drop(gate);
    executor.synchronize()?;
    drop((listener, of_platform));
    one.fill(&x, 3).and_then(|()| one.synchronize())?;

    let all = Vec::from_iter(heard.iter().filter(|command| command.kind != CommandKind::Marker));
    assert_eq!(also_heard.iter().filter(|kind| *kind != CommandKind::Marker).count(), all.len());
    let on = |id| Vec::from_iter(all.iter().filter(|command| command.stream == id));
    let (&[callback, fill], &[copy, refill]) = (&on(one.id())[..], &on(other.id())[..]) else {
        panic!("{all:#?}")
    };
    let facts = |command: &CommandTrace| (command.kind, command.bytes >> 20, command.replayed);
    assert_eq!(
        [callback, fill, copy, refill].map(facts),
        [
            (CommandKind::Callback, 0, false),
            (CommandKind::Fill, 32, false),
            (CommandKind::Copy, 32, true),
            (CommandKind::Fill, 32, true)
        ]
    );
    assert_eq!(
        (
            Vec::from_iter(copy.waits.iter().map(|it| (it.stream, it.sequence))),
            fill.stream_name.as_deref()
        ),
        (vec![(one.id(), fill.sequence)], Some("one"))
    );
    let ran = [fill, copy, refill].map(|command| command.ran.clone().unwrap());
    // A device's clock is set by a round trip, which takes long on a busy machine.
    let (to_host, within_device) = (Duration::from_secs(1), Duration::from_millis(20));
    assert!(start < ran[0].start + to_host && ran[2].end < Instant::now() + to_host, "{all:#?}");
    assert!(ran.iter().all(|it| it.start < it.end), "{all:#?}");
    assert!(ran.is_sorted_by(|one, next| one.end < next.start + within_device), "{all:#?}");
    Ok(())
}

#[test]
fn listeners_hear_each_command_on_the_host_until_dropped() -> Result<()> {
    listeners_hear_each_command_until_dropped("host")
}

#[test]
#[ignore = "needs an OpenCL driver"]
fn listeners_hear_each_command_on_opencl_until_dropped() -> Result<()> {
    listeners_hear_each_command_until_dropped("opencl")
}

#[test]
fn a_slow_listener_is_told_what_it_missed() -> Result<()> {
    let (executor, (sender, heard), (gate, opened)) =
        (Manager::with_linked().open("host")?, mpsc::channel(), mpsc::channel::<()>());
    let (stream, opened) = (executor.stream()?, std::sync::Mutex::new(opened));
    let listener = executor.listen(move |command| {
        _ = opened.lock().unwrap().recv();
        sender.send((command.kind, command.missed)).unwrap();
    })?;
    let x = executor.alloc::<u8>(1)?;
    (0..400_000).try_for_each(|_| stream.fill(&x, 1)).and_then(|()| stream.synchronize())?;
    drop(gate);
    listener.flush();
    stream.fill(&x, 1).and_then(|()| stream.synchronize())?;
    drop(listener);
    let (told, missed) = heard.iter().fold((0, 0), |(told, all), (kind, missed)| {
        (told + u64::from(kind == CommandKind::Fill), all + missed)
    });
    assert!(missed > 0 && (400_001..400_004).contains(&(told + missed)), "{told} and {missed}");
    Ok(())
}

#[test]
fn any_program_writes_a_timeline_with_lanes_arrows_and_memory() {
    let folder = tempfile::tempdir().unwrap();
    let (file, name) = (folder.path().join("a trace.json"), "\"},\\\n\u{1}</script> 東京 {pid}");
    output(scenario("relay", "host").arg(name).env("STREAMEXEC_TRACE", &file));
    let document: Value = serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap();
    let find = |key: &str, value: &str| {
        let found = document["traceEvents"]
            .as_array()
            .unwrap()
            .iter()
            .rfind(|event| event.pointer(key).is_some_and(|it| it == value));
        found.unwrap_or_else(|| panic!("no {key} is {value} in {document}"))
    };
    let (fill, launch) = (find("/name", "fill"), find("/name", "spin"));
    assert_eq!(find("/args/name", name)["tid"], fill["tid"]);
    assert_ne!(fill["tid"], launch["tid"]);
    let arrow = [find("/ph", "s"), find("/ph", "f")];
    assert_eq!(arrow[0]["id"], arrow[1]["id"]);
    for (end, command) in arrow.into_iter().zip([fill, launch]) {
        let [at, start, length] =
            [&end["ts"], &command["ts"], &command["dur"]].map(|time| time.as_f64().unwrap());
        assert!(
            end["tid"] == command["tid"] && (start..start + length).contains(&at),
            "{end} {command}"
        );
    }
    assert_eq!(find("/ph", "C")["args"]["live"], 1 << 20);
}

#[test]
fn listeners_of_two_devices_can_flush_each_other() -> Result<()> {
    let (both, meeting) = (Arc::new(OnceLock::<[Listener; 2]>::new()), Arc::new(Barrier::new(3)));
    let listen = || {
        let (executor, both, meeting) =
            (Manager::with_linked().open("host")?, both.clone(), meeting.clone());
        let listener = executor.listen(move |command| {
            if command.kind == CommandKind::Fill {
                meeting.wait();
                both.wait().iter().for_each(Listener::flush);
                meeting.wait();
            }
        })?;
        executor.stream()?.zeros::<u8>(1).map(|buffer| (listener, buffer))
    };
    let ((one, _kept), (other, _also_kept)) = (listen()?, listen()?);
    assert!(both.set([one, other]).is_ok());
    // Both are in their listeners here, and both get through.
    meeting.wait();
    meeting.wait();
    Ok(())
}

#[test]
fn a_command_has_its_grid_and_its_own_threads_ranges_even_if_it_is_held_back() -> Result<()> {
    let (executor, (sender, heard)) = (crate::support::private_host(), mpsc::channel());
    let (stream, other, x) = (executor.stream()?, executor.stream()?, executor.alloc::<u8>(1)?);
    let closures = streamexec::host::Closures::new().kernel("nothing()", |_| Ok(()));
    // SAFETY: the kernel does nothing.
    let launch = |stream: &streamexec::Stream| unsafe {
        stream.launch(
            &executor.compile(closures.clone())?.kernel("nothing")?,
            streamexec::Grid::groups_2d(3, 2),
            (),
        )
    };
    let graph = executor.graph(|graph| {
        let _range = graph.range("recorded");
        launch(graph)
    })?;
    drop(stream.range(std::fmt::from_fn(|_| panic!("nobody listens"))));
    let listener = executor.listen(move |command| sender.send(command.clone()).unwrap())?;
    let gate = crate::support::gate(&stream);
    let (outer, inner) = (stream.range("outer"), stream.range("inner"));
    stream.fill(&x, 1)?;
    std::thread::scope(|scope| scope.spawn(|| stream.fill(&x, 2)).join()).unwrap()?;
    launch(&other)?;
    drop(outer);
    stream.replay(&graph).and_then(|()| stream.replay(&graph))?;
    drop((inner, gate));
    launch(&stream).and_then(|()| executor.synchronize())?;
    drop(listener);

    let mut all = Vec::from_iter(
        heard.try_iter().filter(|it| matches!(it.kind, CommandKind::Fill | CommandKind::Launch)),
    );
    all.sort_by_key(|it| (it.stream != stream.id(), it.sequence));
    let names =
        all.iter().map(|it| Vec::from_iter(it.ranges.iter().map(|range| &*range.name)).join("/"));
    assert_eq!(
        Vec::from_iter(names),
        ["outer/inner", "", "inner/recorded", "inner/recorded", "", ""]
    );
    assert!(all[2].ranges[0] == all[3].ranges[0] && all[2].ranges[1] != all[3].ranges[1]);
    assert_eq!(
        [all[0].groups, all[2].groups, all[4].groups, all[4].members],
        [[0; 3], [3, 2, 1], [3, 2, 1], [1; 3]]
    );
    Ok(())
}
