//! The conformance suite can fail.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use streamexec::DeviceKind;
use streamexec_conformance::{Outcome, Suite};
use streamexec_tests::broken::{self, FAULTS};
use streamexec_tests::lazy::{self, Fault};
use streamexec_tests::plain;

fn assert_caught(fault: Fault, cases: &[&str]) {
    // SAFETY: only the suite gets the platform.
    let suite = Suite::new(unsafe { lazy::faulty(Some(fault)) }.0);
    for case in cases.iter().chain(&["random::programs_match_a_sequential_oracle"]) {
        let outcome = suite.run(case);
        assert!(
            matches!(&outcome, Outcome::Failed(why) if why.contains("element")),
            "{case}: {outcome:?}"
        );
    }
}

#[test]
fn a_backend_that_ignores_waits_is_caught() {
    assert_caught(
        Fault::IgnoresWaits,
        &[
            "ordering::a_read_follows_a_write_on_another_stream",
            "ordering::a_write_follows_a_read_on_another_stream",
            "ordering::a_write_follows_a_write_on_another_stream",
            "failure::a_failed_stream_keeps_its_waits",
        ],
    );
}

#[test]
fn a_backend_that_ignores_offsets_is_caught() {
    assert_caught(Fault::IgnoresOffsets, &["memory::odd_and_nested_views_round_trip"]);
}

#[test]
fn a_backend_that_completes_events_early_is_caught() {
    assert_caught(Fault::CompletesEarly, &["waiting::every_way_of_waiting_sees_the_work_done"]);
}

const PROMPT_WAIT: &str = "blocking::waiting_for_an_event_does_not_block_the_caller";

#[test]
fn a_blocking_wait_is_caught_where_a_query_would_run_the_work() {
    // SAFETY: only the suite gets the platform.
    let suite = Suite::new(unsafe { lazy::faulty(Some(Fault::BlocksInWait)) }.0);
    // A busy machine can make one try look prompt.
    assert!((0..40).any(|_| matches!(suite.run(PROMPT_WAIT), Outcome::Failed(_))));
}

#[test]
fn a_preempted_wait_for_finished_work_is_no_fault() {
    let (platform, controls) = lazy::platform();
    controls.eager.store(true, SeqCst);
    controls.preempted.store(true, SeqCst);
    assert_eq!(Suite::new(platform).run(PROMPT_WAIT), Outcome::Passed);
}

#[test]
fn a_backend_that_hangs_is_caught() {
    let (platform, controls) = lazy::platform();
    controls.stalled.store(true, SeqCst);
    let suite = Suite::new(platform).with_time_limit(Duration::from_millis(50));
    let outcome = suite.run("memory::zero_lengths_succeed");
    controls.stalled.store(false, SeqCst);
    assert_eq!(outcome, Outcome::Failed("it did not end within 50ms".into()));
}

#[test]
fn a_backend_that_declares_nothing_skips_only_optional_cases() {
    let suite =
        Suite::new(plain::platform("plain", |_| Ok(vec![DeviceKind::Simulated]), |_| Ok(())));
    for name in Suite::names() {
        let optional = ["optional::", "kernels::", "dialect::"].iter().any(|g| name.starts_with(g));
        assert_eq!(matches!(suite.run(name), Outcome::Skipped(_)), optional, "{name}");
    }
}

#[test]
fn the_backend_that_gets_the_faults_passes_every_case_without_one() {
    // SAFETY: it has no fault.
    let suite = Suite::new(unsafe { broken::platform(None) });
    Suite::names().for_each(|name| assert_eq!(suite.run(name), Outcome::Passed, "{name}"));
}

#[test]
fn every_way_to_break_the_contract_is_caught() {
    use broken::Fault::{RunsFewStreams, StartsOnlyInABlockingWait};
    let is_caught = |(fault, case): &&(broken::Fault, &str)| {
        let name = Suite::names().find(|name| name.ends_with(case)).unwrap();
        let hangs = matches!(fault, RunsFewStreams | StartsOnlyInABlockingWait);
        // A race does not show at every try, least of all on a busy machine.
        (0..40).any(|_| {
            // SAFETY: only the suite gets the platform.
            let suite = Suite::new(unsafe { broken::platform(Some(*fault)) });
            let suite =
                suite.with_time_limit(Duration::from_millis(if hangs { 400 } else { 100_000 }));
            matches!(suite.run(name), Outcome::Failed(why) if why.contains("did not end") == hangs)
        })
    };
    assert_eq!(Vec::from_iter(FAULTS.iter().filter(|fault| !is_caught(fault))), [&FAULTS[0]; 0]);
}
