use fastrand::Rng;

use super::*;

fn whole(size: usize) -> Candidate {
    Candidate { address: (size, 0), size, allocation_size: size, may_block: false }
}

fn asking(size: usize, candidates: &[Candidate]) -> Snapshot<'_> {
    let reserved = candidates.iter().map(|it| it.allocation_size).sum();
    let (limit, max_allocation) = (8000, 8000);
    Snapshot {
        size,
        candidates,
        can_split: true,
        limit,
        max_allocation,
        reserved,
        peak: reserved,
        ..Snapshot::default()
    }
}

#[test]
fn a_close_fit_is_taken_whole_and_a_cut_stays_within_its_budget() {
    assert_eq!(
        decide(&asking(800, &[whole(1000)])),
        Step::Take { address: (1000, 0), split: false }
    );
    assert_eq!(
        decide(&asking(100, &[whole(1000)])),
        Step::Take { address: (1000, 0), split: true }
    );
    let grow = |size| Step::Grow { size, outgrown: 0, total: 0 };
    assert_eq!(decide(&Snapshot { split: 1, ..asking(100, &[whole(1000)]) }), grow(100));
    assert_eq!(decide(&asking(10, &[whole(1000)])), grow(10));
}

#[test]
fn a_span_of_work_that_may_block_is_the_last_resort() {
    let risky = [Candidate { may_block: true, ..whole(100) }];
    let attempt = Attempt { polled: Polled::All, ..Attempt::default() };
    let pool = Snapshot { has_pending: true, attempt, ..asking(100, &risky) };
    assert!(matches!(decide(&pool), Step::Grow { .. }));
    let full = Snapshot { limit: 100, ..pool };
    assert_eq!(decide(&full), Step::Wait { only_if_sure: true });
    let attempt = Attempt { has_given_up: true, ..attempt };
    assert!(matches!(decide(&Snapshot { attempt, ..full }), Step::Take { .. }));
}

#[test]
fn no_request_waits_while_there_is_room_passes_the_limit_or_is_refused_while_a_free_could_serve_it()
{
    let mut rng = Rng::with_seed(1);
    for _ in 0..200_000 {
        let [live, releasable, pending, releasing] =
            [(); 4].map(|()| rng.usize(..3) * rng.usize(..20 << 20));
        let attempt = Attempt {
            polled: [Polled::None, Polled::Some, Polled::All][rng.usize(..3)],
            driver: [DriverStatus::NotAsked, DriverStatus::Full, DriverStatus::WasFull]
                [rng.usize(..3)],
            has_given_up: rng.bool(),
        };
        let (size, limit, reserved) =
            (rng.usize(1..30 << 20), rng.usize(30 << 20..150 << 20), live + releasable + pending);
        let pool = Snapshot {
            size,
            limit,
            live,
            reserved,
            releasable,
            releasing,
            attempt,
            max_allocation: limit,
            peak: live + rng.usize(..20 << 20),
            has_pending: pending > 0,
            has_outgrown: rng.bool(),
            is_rising: rng.bool(),
            ..Snapshot::default()
        };
        let has_room = reserved - releasable + releasing + size <= limit
            && attempt.driver != DriverStatus::Full;
        match decide(&pool) {
            Step::Grow { size, total, .. } => {
                assert!(reserved - total.min(releasable) + releasing + size <= limit, "{pool:?}")
            }
            Step::Wait { .. } => assert!(!has_room && pending + releasing > 0, "{pool:?}"),
            Step::Refuse => {
                let could_serve =
                    live + size <= limit && (releasing > 0 || pending > 0 && !attempt.has_given_up);
                assert!(!has_room && !could_serve && attempt.polled == Polled::All, "{pool:?}");
            }
            Step::Poll(next) => assert_ne!(next, attempt.polled),
            Step::Take { .. } => panic!("there is no span"),
        }
    }
}
