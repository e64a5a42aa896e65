//! Starts ranks, and collects what they say.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

/// Set in a rank, to the argument that its test gives it.
const ARGUMENT: &str = "STREAMEXEC_TEST_RANK";

pub fn mpirun(ranks: usize) -> Command {
    let mut command = streamexec_tests::mpirun(ranks);
    command.args(["--bind-to", "none"]);
    command
}

/// Adds the words that run the calling test again.
pub fn same_test(launcher: &mut Command) -> &mut Command {
    launcher.arg(std::env::current_exe().unwrap());
    launcher.args(["--exact", "--include-ignored", "--nocapture"]);
    launcher.arg(std::thread::current().name().unwrap())
}

/// If this process is a rank, what its test has given it.
pub fn rank_argument() -> Option<String> {
    std::env::var(ARGUMENT).ok()
}

pub struct Job {
    pub has_succeeded: bool,
    pub said: String,
}

impl Job {
    /// A hang fails the test.
    pub fn of(command: &mut Command) -> Self {
        let (log, leases) = (tempfile::NamedTempFile::new().unwrap(), tempfile::tempdir().unwrap());
        let file = log.reopen().unwrap();
        command.stdin(Stdio::null()).stdout(file.try_clone().unwrap()).stderr(file);
        // Jobs that start at once would race to make one folder for their files.
        command
            .env("STREAMEXEC_LEASE_DIR", leases.path())
            .env("OMPI_MCA_orte_tmpdir_base", leases.path());
        let (mut child, start) = (command.spawn().unwrap(), Instant::now());
        while child.try_wait().unwrap().is_none() && start.elapsed() < Duration::from_secs(240) {
            std::thread::sleep(Duration::from_millis(10));
        }
        let hangs = child.try_wait().unwrap().is_none();
        if hangs {
            // SAFETY: it only sends a signal, which unlike a kill lets mpirun end its ranks.
            unsafe { libc::kill(child.id() as i32, libc::SIGTERM) };
        }
        let (status, said) = (child.wait().unwrap(), std::io::read_to_string(log).unwrap());
        assert!(!hangs, "{command:?} hangs:\n{said}");
        Self { has_succeeded: status.success(), said }
    }

    /// Runs the calling test as so many ranks, in each of which this calls `rank` and exits.
    pub fn run(
        ranks: usize,
        argument: &str,
        rank: impl FnOnce(&str) -> streamexec::Result<()>,
    ) -> Self {
        if let Some(argument) = rank_argument() {
            Self::be_rank(|| rank(&argument));
        }
        Self::of_ranks(mpirun(ranks), ranks, argument)
    }

    pub fn be_rank(rank: impl FnOnce() -> streamexec::Result<()>) -> ! {
        rank().unwrap();
        println!("\nthe rank is done");
        std::process::exit(0);
    }

    /// Has a launcher start the calling test as so many ranks.
    pub fn of_ranks(mut launcher: Command, ranks: usize, argument: &str) -> Self {
        let job = Self::of(same_test(&mut launcher).env(ARGUMENT, argument));
        let done = job.said.matches("the rank is done").count();
        Self { has_succeeded: job.has_succeeded && done == ranks, ..job }
    }

    #[track_caller]
    pub fn succeeded(self) -> String {
        assert!(self.has_succeeded, "{}", self.said);
        self.said
    }
}
