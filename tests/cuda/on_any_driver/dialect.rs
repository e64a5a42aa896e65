//! A portable kernel means the same to NVRTC as to every other compiler.

use streamexec_tests::checks::{binaries, dialect, manual, random_kernels};

use crate::process::{Machine, alone};

#[test]
#[ignore = "needs NVRTC"]
fn known_kernels_are_right() {
    alone([Machine::any_driver, Machine::oldest_or_real], || {
        let executor = streamexec::open("cuda")?;
        dialect::right_source_gives_right_results(&executor, 64)?;
        // NVRTC gives no column.
        dialect::errors_name_their_rule_and_place(&executor, |line, _| {
            format!("<source>({line}): ")
        });
        dialect::a_hazard_is_right_or_refused(&executor, 64)
    });
}

fn check_random_kernels(members: u32) {
    alone([Machine::any_driver, Machine::oldest_or_real], || {
        random_kernels::agree_with_unoptimised_c(&streamexec::open("cuda")?, members, 1)
    });
}

#[test]
#[ignore = "needs NVRTC"]
fn random_kernels_are_right_with_one_member() {
    check_random_kernels(1);
}

#[test]
#[ignore = "needs NVRTC"]
fn random_kernels_are_right_with_part_of_a_warp() {
    check_random_kernels(7);
}

#[test]
#[ignore = "needs NVRTC"]
fn random_kernels_are_right_with_two_warps() {
    check_random_kernels(64);
}

#[test]
#[ignore = "needs NVRTC"]
fn random_kernels_are_right_with_eight_warps() {
    check_random_kernels(256);
}

#[test]
#[ignore = "needs NVRTC"]
fn the_manuals_kernels_and_their_binaries_run() {
    alone([Machine::any_driver, Machine::oldest_or_real], || {
        let executor = streamexec::open("cuda")?;
        manual::check(&executor).and_then(|()| binaries::check(&executor).map(drop))
    });
}
