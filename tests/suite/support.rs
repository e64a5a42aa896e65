use std::fmt::Debug;
use std::process::Command;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use streamexec::backend::Registration;
use streamexec::{Error, ErrorKind, Executor, Manager, Stream};

pub fn manager(platforms: impl IntoIterator<Item = Registration>) -> Manager {
    let manager = Manager::new();
    platforms.into_iter().for_each(|platform| manager.register(platform).unwrap());
    manager
}

#[track_caller]
pub fn assert_error<T: Debug>(result: Result<T, Error>, kind: ErrorKind, words: &[&str]) {
    let error = result.unwrap_err();
    assert_eq!(error.kind(), kind, "{error}");
    assert!(words.iter().all(|words| error.to_string().contains(words)), "{error}");
}

/// For what another thread does in its own time, and tells nobody of.
#[track_caller]
pub fn eventually(mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < Duration::from_secs(120), "it never happened");
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// The host, with a pool that no other test shares.
pub fn private_host() -> Executor {
    Manager::with_linked().open("host").unwrap()
}

/// Stalls the stream with a callback until the result is dropped.
pub fn gate(stream: &Stream) -> mpsc::Sender<()> {
    let (gate, opened) = mpsc::channel();
    stream.callback(move || Ok(_ = opened.recv())).unwrap();
    gate
}

/// Runs a test that would hang, or take many minutes, if the product were wrong.
#[track_caller]
pub fn finishes(test: impl FnOnce() -> streamexec::Result<()> + Send + 'static) {
    let (end, ended) = mpsc::channel();
    std::thread::spawn(move || end.send(test()));
    ended.recv_timeout(Duration::from_secs(120)).expect("it hangs, or has panicked").unwrap();
}

pub const SCENARIO: &str = env!("CARGO_BIN_EXE_scenario");

pub fn scenario(name: &str, spec: &str) -> Command {
    let mut command = Command::new(SCENARIO);
    command.args([name, spec]).env_remove("STREAMEXEC_DEVICE").env("CUDA_VISIBLE_DEVICES", "");
    command
}

/// Whether the program succeeded, with its standard output and error. A hang fails the test.
pub fn outcome(command: &mut Command) -> (bool, String, String) {
    struct Running(std::process::Child);
    impl Drop for Running {
        fn drop(&mut self) {
            _ = self.0.kill();
        }
    }
    // Files never fill up, as pipes that nobody reads would.
    let [out, err] = [(); 2].map(|()| tempfile::NamedTempFile::new().unwrap());
    command.stdout(out.reopen().unwrap()).stderr(err.reopen().unwrap());
    let (mut child, start) = (Running(command.spawn().unwrap()), Instant::now());
    let is_on_gpu = std::env::var_os("STREAMEXEC_TEST_GPU").is_some();
    let factor = std::env::var("TIME_FACTOR").map_or(1, |factor| factor.parse().unwrap_or(1));
    let limit = Duration::from_secs(if is_on_gpu { 40 * factor } else { 120 });
    while child.0.try_wait().unwrap().is_none() && start.elapsed() < limit {
        std::thread::sleep(Duration::from_millis(1));
    }
    let [out, err] = [out, err].map(|file| std::io::read_to_string(file).unwrap());
    let status = child.0.try_wait().unwrap();
    (status.unwrap_or_else(|| panic!("{command:?} hangs:\n{out}{err}")).success(), out, err)
}

/// The output of a program that has to succeed and print no complaint.
#[track_caller]
pub fn output(command: &mut Command) -> String {
    let (succeeded, out, err) = outcome(command);
    assert!(succeeded && err.is_empty(), "{command:?} failed:\n{out}{err}");
    out
}
