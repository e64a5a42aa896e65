//! Starting, forking, waiting and exiting.

use std::process::Command;

use crate::support::{SCENARIO, output, scenario};

/// It aborts at any panic, as one that is built with `panic = "abort"` does.
#[test]
fn a_program_with_every_backend_starts_with_no_driver_no_compiler_and_no_panic() {
    // The dynamic linker stops at these files, so the drivers are missing even where installed.
    let folder = tempfile::tempdir().unwrap();
    for name in ["libOpenCL.so.1", "libcuda.so.1", "libcuda.so"] {
        std::fs::write(folder.path().join(name), "not a library").unwrap();
    }
    let mut command = Command::new(SCENARIO);
    command.args(["choose", "auto"]).env_clear().env("LD_LIBRARY_PATH", folder.path());
    assert_eq!(
        output(&mut command),
        "host:0\ncuda Some(LibraryMissing)\nopencl Some(LibraryMissing)\n"
    );
}

/// The loader's lock is held then, so a wait for a new thread would never end.
#[test]
fn a_shared_librarys_constructor_can_compile_a_kernel() {
    let folder = tempfile::tempdir().unwrap();
    let [source, library] = ["eager.c", "eager.so"].map(|name| folder.path().join(name));
    let text = "#include <signal.h>
        __attribute__((constructor)) static void start(void) { raise(SIGUSR1); }";
    std::fs::write(&source, text).unwrap();
    output(Command::new("cc").args(["-shared", "-fPIC", "-o"]).arg(&library).arg(source));
    let mut load = scenario("constructor", "host");
    assert_eq!(output(load.arg(library).env("STREAMEXEC_CACHE_DIR", folder.path())), "spin\n");
}

#[test]
fn workers_keep_to_the_mask_stay_few_and_sleep() {
    let device = streamexec::open("host").unwrap().description().clone();
    let cpus = Vec::from_iter(device.cpus.unwrap().iter());
    for cpus in [&cpus[..], &cpus[cpus.len() - 1..]] {
        let list = Vec::from_iter(cpus.iter().map(usize::to_string)).join(",");
        let out = output(Command::new("taskset").args(["-c", &list, SCENARIO, "workers", "host"]));
        let words: Vec<&str> = out.split_whitespace().collect();
        let [identity, units, threads, masks @ ..] = &words[..] else { panic!("{out}") };
        let workers = cpus.len().min(device.compute_units as usize);
        assert_eq!(
            *identity,
            streamexec::DeviceIdentity::cpus(&cpus.iter().copied().collect()).as_str()
        );
        assert_eq!((units.parse(), masks), (Ok(workers), &vec![*identity; workers][..]));
        assert!(threads.parse::<usize>().unwrap() < workers + 20, "{out}");
    }
}

#[test]
fn workers_do_not_outnumber_the_cpu_quota() {
    let folder = tempfile::tempdir().unwrap();
    let root = folder.path();
    std::fs::create_dir(root.join("one-cpu")).unwrap();
    for (file, text) in [
        ("cgroup", "1:cpu:/one-cpu\n"),
        ("mountinfo", &format!("1 1 0:1 / {} rw - cgroup cgroup rw,cpu\n", root.display())),
        ("one-cpu/cpu.cfs_quota_us", "100000\n"),
        ("one-cpu/cpu.cfs_period_us", "100000\n"),
    ] {
        std::fs::write(root.join(file), text).unwrap();
    }
    let shim = root.join("shim.so");
    output(Command::new("cc").args(["-shared", "-fPIC", "suite/fake_proc.c", "-o"]).arg(&shim));
    let out = output(scenario("workers", "host").current_dir(root).env("LD_PRELOAD", shim));
    assert_eq!((out.split(' ').nth(1), out.lines().count()), (Some("1"), 2), "{out}");
}

#[test]
fn exiting_does_not_close_a_cached_device() {
    assert_eq!(output(&mut scenario("exit-idle", "loud")), "");
}

macro_rules! on_each_backend {
    ($(fn $name:ident($spec:ident) $body:block)*) => {$(
        mod $name {
            use super::*;

            fn on($spec: &str) $body

            #[test]
            fn host() {
                on("host");
            }

            #[test]
            #[ignore = "needs an OpenCL driver"]
            fn opencl() {
                on("opencl");
            }
        }
    )*};
}

on_each_backend! {
    fn threads_that_race_the_first_enumeration_get_identical_lists(spec) {
        assert_eq!(output(&mut scenario("race", spec)), "");
    }

    fn a_forked_child_gets_errors_and_the_parent_goes_on(spec) {
        assert_eq!(output(&mut scenario("fork", spec)), "");
    }

    fn exiting_with_queued_work_is_silent(spec) {
        // With an empty cache, PoCL is still compiling the kernel when the program ends.
        for name in ["exit", "exit-held"] {
            let cache = tempfile::tempdir().unwrap();
            let mut command = scenario(name, spec);
            command.env("POCL_CACHE_DIR", cache.path()).env("STREAMEXEC_CACHE_DIR", cache.path());
            assert_eq!(output(&mut command), "");
        }
    }

    fn a_blocking_wait_leaves_the_core_alone_and_spinning_is_an_option(spec) {
        let share = |mode| output(&mut scenario(mode, spec)).trim().parse::<f64>().unwrap();
        let (blocking, spinning) = (share("blocking"), share("spinning"));
        assert!(blocking < 0.05 && spinning > 10.0 * blocking, "{blocking} and {spinning}");
    }
}
