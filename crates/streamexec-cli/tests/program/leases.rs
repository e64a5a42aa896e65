//! `streamexec lease` and `leases`, among real processes.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{PROGRAM, document, run, stand_in, streamexec};

/// Holds its lease until its input ends.
const HOLD: &str = "echo $STREAMEXEC_DEVICE $$; read line; true";

/// A lease folder, and a saved machine of four CPUs in it.
struct Rig(TempDir);

impl Rig {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let cpu = folder.path().join("sys/devices/system/cpu");
        fs::create_dir_all(&cpu).and_then(|()| fs::write(cpu.join("online"), "0-3")).unwrap();
        Self(folder)
    }

    fn command(&self, words: &str) -> Command {
        let mut command = streamexec(words);
        command
            .env("STREAMEXEC_LEASE_DIR", self.0.path().join("leases"))
            .current_dir(self.0.path());
        command
    }

    fn lease(&self, words: &str, script: &str) -> Command {
        let mut command = self.command(&format!("lease {words} -- sh -c"));
        command.args([script, PROGRAM]);
        command
    }

    fn start(&self, words: &str, script: &str) -> Child {
        self.lease(words, script).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap()
    }

    fn listed(&self, which: &str) -> Vec<Value> {
        document(&mut self.command("leases"), 0)[which].as_array().unwrap().clone()
    }
}

const OF_FOUR: &str = "--device host --option sysroot=. --option partition=equally:1";

fn first_line(child: &mut Child) -> Vec<String> {
    let line = BufReader::new(child.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap();
    line.split(' ').map(String::from).collect()
}

fn eventually(mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < Duration::from_secs(120), "it never happened");
        std::thread::sleep(Duration::from_millis(2));
    }
}

fn signal(child: &Child, signal: i32) {
    // SAFETY: the child has not been waited for, so the id is still its own.
    assert_eq!(unsafe { libc::kill(child.id() as i32, signal) }, 0);
}

fn sixteen_race_for_four(rig: &Rig, lease: impl Fn() -> Command) {
    let start = |()| lease().stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut racers = [(); 16].map(start);
    let mut devices = racers.each_mut().map(|racer| first_line(racer).remove(0));
    devices.sort();
    assert_eq!(Vec::from_iter(devices.chunk_by(String::eq).map(<[_]>::len)), [4; 4], "{devices:?}");
    assert_eq!(rig.listed("holders").len(), 16);
    assert!(racers.iter_mut().all(|racer| racer.wait().unwrap().success()));
    assert!(rig.listed("holders").is_empty());
}

#[test]
fn sixteen_processes_that_race_for_four_devices_get_four_each() {
    let rig = Rig::new();
    (0..5).for_each(|_| sixteen_race_for_four(&rig, || rig.lease(OF_FOUR, HOLD)));
}

#[test]
#[ignore = "needs PoCL"]
fn sixteen_processes_spread_over_four_opencl_devices() {
    let rig = Rig::new();
    sixteen_race_for_four(&rig, || {
        let mut command = rig.lease("--device opencl", HOLD);
        command.env("POCL_DEVICES", ["pthread"; 4].join(" "));
        command
    });
}

#[test]
fn exclusive_holders_never_overlap() {
    let (rig, words) = (Rig::new(), format!("{OF_FOUR} --exclusive"));
    let script = "mkdir $STREAMEXEC_DEVICE && sleep 0.02 && rmdir $STREAMEXEC_DEVICE";
    let racers = [(); 48].map(|()| rig.start(&words, script));
    assert_eq!(racers.map(|mut racer| racer.wait().unwrap().code()), [Some(0); 48]);
}

#[test]
fn processes_killed_at_random_leave_nothing_held() {
    let (rig, mut random) = (Rig::new(), fastrand::Rng::with_seed(4));
    let mut running: Vec<Child> = Vec::new();
    let mut max_held = 0;
    for turn in 0..200 {
        let mode = if random.bool() { " --exclusive" } else { "" };
        running.push(rig.start(&format!("{OF_FOUR}{mode}"), HOLD));
        std::thread::sleep(Duration::from_micros(random.u64(..4000)));
        if running.len() > 6 {
            let mut victim = running.swap_remove(random.usize(..running.len()));
            victim.kill().and_then(|()| victim.wait()).unwrap();
        }
        if turn % 20 == 0 {
            max_held = max_held.max(rig.listed("holders").len());
        }
    }
    running.iter_mut().for_each(|victim| _ = victim.kill().and_then(|()| victim.wait()).unwrap());
    assert!(max_held > 0);
    // A child between its fork and its exec has the lease too, for that moment.
    eventually(|| rig.listed("holders").is_empty() && rig.listed("waiters").is_empty());
    let everything = "--device host --option sysroot=. --exclusive --timeout 0";
    assert_eq!(run(&mut rig.lease(everything, "true")).0, 0);
}

#[test]
fn a_kill_frees_the_lease_at_once_and_ends_the_command() {
    let rig = Rig::new();
    let mut holder = rig.start("--device host --exclusive", HOLD);
    let (_, _input) = (first_line(&mut holder), holder.stdin.take());
    holder.kill().and_then(|()| holder.wait()).unwrap();
    assert_eq!(run(&mut rig.lease("--device host --exclusive --timeout 0", "true")).0, 0);
    assert_eq!(std::io::read_to_string(holder.stdout.unwrap()).unwrap(), "");
}

#[test]
fn holders_and_waiters_are_listed_and_a_timeout_names_the_holder() {
    let rig = Rig::new();
    assert_eq!(run(&mut rig.command("leases")).1, "nobody holds a lease\n");
    let label = "\"\x1b[2Jé";
    let words =
        format!("--device host:2 --option sysroot=. --option partition=equally:1 --label {label}");
    let mut holder = rig.start(&words, HOLD);
    assert_eq!(first_line(&mut holder)[0], "host:cpus:2");
    let whole = "--device host --option sysroot=. --exclusive";
    let (status, out, err) = run(&mut rig.lease(&format!("{whole} --timeout 0.05"), "echo ran"));
    assert!(status == 1 && out.is_empty() && err.contains("timed out after 50ms"), "{err}");
    assert!(err.contains(&format!("process {} ", holder.id())) && !err.contains('\x1b'), "{err}");

    let mut waiter = rig.start(whole, "true");
    eventually(|| rig.listed("waiters").len() == 1);
    let listed =
        ["devices", "exclusive", "pid", "label"].map(|key| rig.listed("holders")[0][key].clone());
    assert_eq!(json!(listed), json!([["cpus:2"], false, holder.id(), label]));
    let table = run(&mut rig.command("leases")).1;
    assert!(
        table.lines().count() == 3 && table.contains("cpus:0-3  exclusive  waiting"),
        "{table}"
    );
    assert!(holder.wait().unwrap().success() && waiter.wait().unwrap().success());
}

#[test]
fn the_status_the_signals_and_the_arguments_are_passed_on() {
    let rig = Rig::new();
    assert_eq!(run(&mut rig.lease("--device host", "exit 42")).0, 42);
    assert_eq!(run(&mut rig.lease("--device host", "kill -9 $$")).0, 128 + 9);
    let mut echo = rig.command("lease --device host -- printf %s|");
    assert_eq!(run(echo.args(["a b", "$HOME", "--json", ""])).1, "a b|$HOME|--json||");

    for number in [libc::SIGTERM, libc::SIGINT, libc::SIGHUP, libc::SIGUSR1] {
        // The lease has to last through the handler.
        let script =
            format!("trap '$0 leases; exit 7' {number}; echo ready; while sleep 0.01; do :; done");
        let mut command = rig.lease("--device host", &script);
        let heed = move || {
            // SAFETY: this is one system call. The tests may have been started with it ignored.
            unsafe { libc::signal(number, libc::SIG_DFL) };
            Ok(())
        };
        // SAFETY: as above.
        unsafe { std::os::unix::process::CommandExt::pre_exec(&mut command, heed) };
        let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
        first_line(&mut child);
        signal(&child, number);
        let output = child.wait_with_output().unwrap();
        assert!(
            output.status.code() == Some(7)
                && String::from_utf8_lossy(&output.stdout).contains("held")
        );
    }
    for (words, status, cause) in [
        ("lease --device host -- ./nothing", 1, "cannot run \"./nothing\""),
        ("lease --device host", 2, "COMMAND"),
        ("lease --timeout -1 -- true", 2, "number of seconds"),
        ("lease --device host:1 -- true", 1, "only device 0"),
        ("lease --device host --option partition=equally:0 -- true", 1, "zero units"),
    ] {
        let (found, _, err) = run(&mut rig.command(words));
        assert!(found == status && err.contains(cause), "{words}: {found} {err}");
    }
}

#[test]
fn a_host_part_pins_the_command_which_opens_that_very_part() {
    let rig = Rig::new();
    let listed =
        document(&mut streamexec("devices --platform host --option partition=equally:1"), 0);
    let cpu = &listed["platforms"][0]["devices"][1]["cpus"][0];
    let script = "grep Cpus_allowed_list /proc/self/status; $0 lease -- printenv STREAMEXEC_DEVICE";
    let out = run(&mut rig.lease("--device host:1 --option partition=equally:1", script)).1;
    assert_eq!(out, format!("Cpus_allowed_list:\t{cpu}\nhost:cpus:{cpu}\n"));
}

#[test]
fn a_cuda_device_is_the_only_one_that_the_command_sees() {
    let (rig, driver) = (Rig::new(), stand_in());
    let devices =
        |out: &str| serde_json::from_str::<Value>(out).unwrap()["platforms"][0]["devices"].clone();
    let on_stand_in = |mut command: Command| {
        run(command.env("LD_LIBRARY_PATH", driver.path()).env("CUDA_VISIBLE_DEVICES", "2,1")).1
    };
    let identity =
        devices(&on_stand_in(streamexec("devices --platform cuda --json")))[1]["identity"].clone();
    let seen =
        devices(&on_stand_in(rig.lease("--device cuda:1", "$0 devices --platform cuda --json")));
    assert_eq!((seen.as_array().unwrap().len(), &seen[0]["identity"]), (1, &identity));
    let again = on_stand_in(rig.lease("--device cuda:1", "$0 lease -- printenv STREAMEXEC_DEVICE"));
    assert_eq!(again, format!("cuda:{}\n", identity.as_str().unwrap()));
}

#[test]
fn an_interrupted_command_ends_a_shells_loop_and_blocked_signals_do_no_harm() {
    use std::os::unix::process::{CommandExt, ExitStatusExt};
    let rig = Rig::new();
    let mut command = rig.lease("--device host", "sleep 0.05; kill -INT $$");
    let block = || {
        // SAFETY: these are system calls, on a set that is initialised.
        unsafe {
            let mut set = std::mem::zeroed();
            libc::sigaddset(&mut set, libc::SIGCHLD);
            libc::sigprocmask(libc::SIG_BLOCK, &set, std::ptr::null_mut());
            libc::signal(libc::SIGINT, libc::SIG_DFL);
        }
        Ok(())
    };
    // SAFETY: as above.
    let mut child = unsafe { command.pre_exec(block) }.spawn().unwrap();
    eventually(|| child.try_wait().unwrap().is_some());
    assert_eq!(child.wait().unwrap().signal(), Some(libc::SIGINT));
}

#[test]
fn no_file_keeps_an_argument_or_an_earlier_label() {
    let rig = Rig::new();
    assert_eq!(
        run(&mut rig.lease("--device host --label an-older-and-much-longer-SECRET", "true")).0,
        0
    );
    let mut holder = rig.start("--device host", &format!("{HOLD} # --token SECRET"));
    first_line(&mut holder);
    assert_eq!(rig.listed("holders")[0]["label"], "sh");
    for file in fs::read_dir(rig.0.path().join("leases")).unwrap() {
        assert!(!fs::read_to_string(file.unwrap().path()).unwrap().contains("SECRET"));
    }
    assert!(holder.wait().unwrap().success());
}

#[test]
fn an_interrupt_at_the_terminal_reaches_a_command_that_has_its_own_process_group() {
    use std::io::Write;
    use std::os::fd::{FromRawFd, OwnedFd};
    use std::os::unix::process::CommandExt;
    use std::ptr::{null, null_mut};

    let (rig, mut ends) = (Rig::new(), [0; 2]);
    // SAFETY: the two descriptors are new.
    let (mut keyboard, terminal) = unsafe {
        assert_eq!(libc::openpty(&mut ends[0], &mut ends[1], null_mut(), null(), null()), 0);
        (fs::File::from_raw_fd(ends[0]), OwnedFd::from_raw_fd(ends[1]))
    };
    let mut command = rig.command("lease --device host -- timeout 1000 sh -c");
    let take_terminal = || {
        // SAFETY: these are system calls.
        unsafe {
            (
                libc::signal(libc::SIGINT, libc::SIG_DFL),
                libc::setsid(),
                libc::ioctl(0, libc::TIOCSCTTY, 0),
            )
        };
        Ok(())
    };
    // SAFETY: as above.
    unsafe { command.arg("echo ready; exec sleep 1000").pre_exec(take_terminal) };
    let mut child = command.stdin(terminal).stdout(Stdio::piped()).spawn().unwrap();
    first_line(&mut child);
    keyboard.write_all(b"\x03").unwrap();
    eventually(|| child.try_wait().unwrap().is_some());
    assert!(!child.wait().unwrap().success() && rig.listed("holders").is_empty());
}

#[test]
fn waiters_sleep_until_a_killed_holder_wakes_them() {
    let rig = Rig::new();
    let mut holder = rig.start("--device host --exclusive", HOLD);
    first_line(&mut holder);
    let words = |at: usize| ["--device host", "--device host --exclusive"][at % 2];
    let mut waiters = Vec::from_iter((0..20).map(|at| rig.start(words(at), "true")));
    eventually(|| rig.listed("waiters").len() == 20);
    let wake_ups = || -> u64 {
        let of = |waiter: &Child| {
            let status = fs::read_to_string(format!("/proc/{}/status", waiter.id())).unwrap();
            let count =
                status.lines().find_map(|line| line.strip_prefix("voluntary_ctxt_switches:"));
            count.unwrap().trim().parse::<u64>().unwrap()
        };
        waiters.iter().map(of).sum()
    };
    // If all of them polled, they would wake 600 times in this while.
    eventually(|| {
        let before = wake_ups();
        std::thread::sleep(Duration::from_millis(300));
        wake_ups() - before < 100
    });
    holder.kill().and_then(|()| holder.wait()).unwrap();
    assert!(waiters.iter_mut().all(|waiter| waiter.wait().unwrap().success()));
}

#[test]
fn the_lease_stops_and_goes_on_with_its_command() {
    use std::os::unix::process::CommandExt;
    let (rig, script) = (Rig::new(), format!("trap 'kill -STOP $$' TSTP; {HOLD}; read line; true"));
    let mut command = rig.lease("--device host", &script);
    // In an orphaned process group, which the tests' own may be, the signal would stop nothing.
    command.process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut child = command.spawn().unwrap();
    let ids = [child.id().to_string(), first_line(&mut child).remove(1)];
    let is_stopped = |id| fs::read_to_string(format!("/proc/{id}/stat")).unwrap().contains(") T ");
    signal(&child, libc::SIGTSTP);
    eventually(|| ids.iter().all(is_stopped));
    signal(&child, libc::SIGCONT);
    assert!(child.wait().unwrap().success());
}
