use std::collections::BTreeMap;

use fastrand::Rng;

use super::*;

const BYTES: usize = 48;

/// A stream's index and a count.
type Command = (usize, u64);

/// Each stream's latest command among these.
fn latest(commands: impl IntoIterator<Item = Command>) -> BTreeMap<usize, u64> {
    let mut sorted = Vec::from_iter(commands);
    sorted.sort_unstable();
    sorted.into_iter().collect()
}

#[test]
fn a_use_follows_what_it_conflicts_with_and_nothing_else() {
    for (seed, indivisible) in (0..400).zip([false, false, false, true].into_iter().cycle()) {
        let mut rng = Rng::with_seed(seed);
        let streams = Vec::from_iter((0..rng.usize(1..5)).map(|_| Timeline::for_test()));
        let (mut tracker, mut last_writers) =
            (Tracker::new(indivisible, Points::new()), [None::<Command>; BYTES]);
        // For each command, the latest of each stream that it follows, directly or not.
        let mut follows: BTreeMap<Command, BTreeMap<usize, u64>> = BTreeMap::new();
        let mut history: Vec<(Command, Range<usize>, Mode)> = Vec::new();
        let (mut counts, longest) = (vec![0; streams.len()], rng.usize(1..=BYTES));
        for _ in 0..150 {
            let (own, len) =
                (if rng.bool() { 0 } else { rng.usize(..streams.len()) }, rng.usize(1..=longest));
            let start = if rng.bool() { 0 } else { rng.usize(..=BYTES - len) };
            let (range, mode) =
                (start..start + len, [Mode::Read, Mode::Update, Mode::Replace][rng.usize(..3)]);
            let mut found = Vec::new();
            tracker.dependencies(&range, mode, |point, need| {
                found.push((
                    (streams.iter().position(|it| point.is_on(it)).unwrap(), point.count),
                    need,
                ));
            });
            let matters = |(stream, count): &Command| !streams[*stream].has_completed(*count);

            // A failure is shared exactly, whether or not it has finished.
            let is_open = |it: &Command| matters(it) || streams[it.0].monitor.has_failed(it.1);
            let shared = found.iter().filter(|it| it.1 == Need::Data).map(|it| it.0);
            let writers = last_writers[range.clone()]
                .iter()
                .flatten()
                .copied()
                .filter(|_| mode != Mode::Replace);
            assert_eq!(
                latest(shared.filter(is_open)),
                latest(writers.filter(is_open)),
                "seed {seed}"
            );

            let direct = found.iter().map(|it| it.0).chain([(own, counts[own])]);
            let through =
                direct.clone().flat_map(|it| follows.get(&it).cloned().unwrap_or_default());
            let followed = latest(direct.chain(through));
            let conflicts = |bytes: &Range<usize>, other: Mode| {
                (mode, other) != (Mode::Read, Mode::Read)
                    && (indivisible || bytes.start < range.end && range.start < bytes.end)
            };
            let conflicting =
                Vec::from_iter(history.iter().filter(|it| conflicts(&it.1, it.2)).map(|it| it.0));
            for (stream, count) in conflicting.iter().copied().filter(matters) {
                assert!(followed.get(&stream) >= Some(&count), "seed {seed}: a wait is missing");
            }
            assert!(
                found.iter().all(|it| conflicting.contains(&it.0)),
                "seed {seed}: a wait is needless"
            );

            counts[own] += 1;
            let command = (own, counts[own]);
            if tracker.is_used_only_by(&streams[own]) {
                assert!(found.iter().all(|it| it.0.0 == own), "seed {seed}");
                tracker.add_from_same_stream(&range, mode, &streams[own], counts[own]);
            } else {
                tracker.add(&range, mode, &streams[own], counts[own]);
            }
            if mode != Mode::Read {
                last_writers[range.clone()].fill(Some(command));
            }
            if rng.u8(..100) == 0 {
                streams[own].monitor.fail(counts[own], Error::new(ErrorKind::Failed, "the cause"));
            }
            if rng.u8(..30) == 0 {
                followed.iter().for_each(|(stream, count)| streams[*stream].complete(*count));
            }
            follows.insert(command, followed);
            history.push((command, range, mode));
        }
        let fence =
            Vec::from_iter(tracker.retire().iter().map(|point| {
                (streams.iter().position(|it| point.is_on(it)).unwrap(), point.count)
            }));
        let followed = latest(fence.iter().flat_map(|it| follows[it].clone()).chain(fence.clone()));
        for ((stream, count), ..) in history {
            assert!(
                streams[stream].has_completed(count) || followed.get(&stream) >= Some(&count),
                "seed {seed}"
            );
        }
    }
}

#[test]
fn a_guard_refuses_exactly_what_conflicts_with_it() {
    let (mut rng, mut tracker) = (Rng::with_seed(1), Tracker::new(false, Points::new()));
    let mut held: Vec<(Range<usize>, Mode, GuardId)> = Vec::new();
    for _ in 0..20_000 {
        let (start, mode) = (rng.usize(..BYTES), [Mode::Read, Mode::Update][rng.usize(..2)]);
        let range = start..start + rng.usize(1..5);
        let conflicts = held.iter().any(|(bytes, other, _)| {
            (mode, *other) != (Mode::Read, Mode::Read)
                && bytes.start < range.end
                && range.start < bytes.end
        });
        assert_eq!(tracker.check_unguarded(&range, mode).is_err(), conflicts);
        let added = tracker.add_guard(&range, mode);
        assert_eq!(added.is_err(), conflicts);
        held.extend(added.map(|id| (range, mode, id)));
        if held.len() > rng.usize(..20) {
            let (range, mode, id) = held.swap_remove(rng.usize(..held.len()));
            tracker.remove_guard(&range, mode, id);
        }
    }
}
