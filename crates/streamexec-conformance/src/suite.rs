//! Runs cases, each with a platform of its own and a time limit.

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use streamexec_core::backend::Registration;
use streamexec_core::{
    DeviceIdentity, DeviceOptions, Error, ExecutorConfig, Manager, Options, Selector, Source,
};

use crate::cases::{ALL, random};
use crate::fixture::{CaseResult, Fixture, Stop};

/// How a case ended.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[must_use]
pub enum Outcome {
    /// The device did as promised.
    Passed,
    /// It did not, in this way.
    Failed(String),
    /// The case needs this optional capability, which the device does not declare.
    Skipped(String),
}

/// The cases, for one device of one backend.
#[derive(Clone, Debug)]
#[must_use]
pub struct Suite {
    registration: Registration,
    options: Options,
    config: ExecutorConfig,
    identity: Option<DeviceIdentity>,
    kernels: Option<Source>,
    time_limit: Duration,
}

impl Suite {
    /// For the backend's first device, with no options.
    pub fn new(registration: Registration) -> Self {
        let (options, config) = Default::default();
        Self {
            registration,
            options,
            config,
            identity: None,
            kernels: None,
            time_limit: Duration::from_secs(300),
        }
    }

    /// Sets the options that the platform is initialised with.
    ///
    /// ```
    /// # use streamexec_conformance::{Outcome, Suite};
    /// let one_worker = streamexec::Options::new().with("workers", "1");
    /// let suite = Suite::new(streamexec::host::registration()).with_platform_options(one_worker);
    /// assert_eq!(suite.run("memory::zero_lengths_succeed"), Outcome::Passed);
    /// ```
    pub fn with_platform_options(mut self, options: Options) -> Self {
        self.options = options;
        self
    }

    /// Chooses the device.
    ///
    /// ```
    /// # use streamexec_conformance::{Outcome, Suite};
    /// // The host has only device 0.
    /// let suite = Suite::new(streamexec::host::registration()).with_ordinal(1);
    /// assert!(matches!(suite.run("memory::zero_lengths_succeed"), Outcome::Failed(_)));
    /// ```
    pub fn with_ordinal(mut self, ordinal: usize) -> Self {
        (self.config.ordinal, self.identity) = (ordinal, None);
        self
    }

    /// Chooses the device, or a sub-device, by its identity.
    ///
    /// ```
    /// # use streamexec_conformance::{Outcome, Suite};
    /// let identity = streamexec::open("host")?.description().identity.clone();
    /// let suite = Suite::new(streamexec::host::registration()).with_identity(identity);
    /// assert_eq!(suite.run("memory::zero_lengths_succeed"), Outcome::Passed);
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn with_identity(mut self, identity: DeviceIdentity) -> Self {
        self.identity = Some(identity);
        self
    }

    /// Sets the options that the device is opened with. The cases need 64 MiB.
    pub fn with_options(mut self, options: DeviceOptions) -> Self {
        self.config.options = options;
        self
    }

    /// Gives the backend's own form of [`KERNELS`](crate::KERNELS), to use instead of those.
    /// It may have any of [`MORE_KERNELS`](crate::MORE_KERNELS) too.
    ///
    /// # Safety
    /// The source must be trusted, and each kernel must touch no more than the portable one does.
    ///
    /// ```
    /// # use streamexec::host::Closures;
    /// # use streamexec_conformance::{Outcome, Suite};
    /// // A real backend gives all of the kernels. This case needs only one.
    /// let kernels = Closures::new().kernel("axpy(u32 a, const u32 *x, u32 *y, u64 n)", |group| {
    ///     let (a, n) = (group.scalar::<u32>(0)?, group.scalar::<u64>(3)?);
    ///     let (x, y) = (group.cells::<u32>(1)?, group.cells::<u32>(2)?);
    ///     for i in group.share(n as usize) {
    ///         y[i].set(y[i].get().wrapping_add(a.wrapping_mul(x[i].get())));
    ///     }
    ///     Ok(())
    /// });
    /// // SAFETY: the closure touches the same elements as the portable `axpy`.
    /// let suite = unsafe { Suite::new(streamexec::host::registration()).with_kernels(kernels) };
    /// assert_eq!(suite.run("kernels::buffers_may_be_views_and_may_alias"), Outcome::Passed);
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub unsafe fn with_kernels(mut self, kernels: impl Into<Source>) -> Self {
        self.kernels = Some(kernels.into());
        self
    }

    /// Sets how long a case may take before it counts as hung: five minutes, unless set.
    pub fn with_time_limit(mut self, limit: Duration) -> Self {
        self.time_limit = limit;
        self
    }

    /// The names of all cases, such as `memory::data_round_trips`. Later releases may have others.
    ///
    /// ```
    /// # use streamexec_conformance::Suite;
    /// assert!(Suite::names().any(|name| name == "memory::data_round_trips"));
    /// ```
    pub fn names() -> impl Iterator<Item = &'static str> {
        ALL.iter().map(|(name, _)| *name)
    }

    /// Runs one case. The thread of a case that hangs is left behind.
    ///
    /// ```
    /// # use streamexec_conformance::{Outcome, Suite};
    /// let suite = Suite::new(streamexec::host::registration());
    /// assert_eq!(suite.run("memory::zero_lengths_succeed"), Outcome::Passed);
    /// assert!(matches!(suite.run("no such case"), Outcome::Failed(_)));
    /// ```
    pub fn run(&self, name: &str) -> Outcome {
        let Some(&(_, case)) = ALL.iter().find(|(known, _)| *known == name) else {
            return Outcome::Failed(format!("there is no case {name:?}"));
        };
        let (suite, (report, reported)) = (self.clone(), mpsc::channel());
        let run = move || _ = report.send(suite.outcome_of(case));
        if let Err(error) = thread::Builder::new().name(name.into()).spawn(run) {
            return Outcome::Failed(format!("no thread could be started: {error}"));
        }
        match reported.recv_timeout(self.time_limit) {
            Ok(outcome) => outcome,
            Err(_) => Outcome::Failed(format!("it did not end within {:?}", self.time_limit)),
        }
    }

    /// Runs random programs with faults on so many threads, and checks them against a model, with
    /// no time limit. After each round, `go_on` is told how many commands there have been.
    #[doc(hidden)]
    pub fn soak(&self, threads: usize, go_on: impl FnMut(u64) -> bool) -> Outcome {
        self.outcome_of(|fixture| random::run(fixture, threads, go_on))
    }

    fn outcome_of(&self, case: impl FnOnce(&Fixture<'_>) -> CaseResult) -> Outcome {
        match Error::catch_panic(|| self.run_here(case)) {
            Ok(Ok(())) => Outcome::Passed,
            Ok(Err(Stop::Skipped(why))) => Outcome::Skipped(why),
            Ok(Err(Stop::Failed(why))) => Outcome::Failed(why),
            Err(panic) => Outcome::Failed(panic.to_string()),
        }
    }

    fn run_here(&self, case: impl FnOnce(&Fixture<'_>) -> CaseResult) -> CaseResult {
        let open = |ordinal_offset: usize| {
            let manager = Manager::new();
            manager.register(self.registration.clone())?;
            let mut platform = manager.platforms()?.remove(0);
            platform.initialize(&self.options)?;
            let mut config = self.config.clone();
            if let Some(identity) = &self.identity {
                let spec = Selector::new(&format!("{}:{identity}", platform.name()));
                let found = spec.candidates(&manager)?.swap_remove(0);
                (platform, config.ordinal) = (found.platform, found.device.ordinal);
            }
            if ordinal_offset > 0 {
                config.ordinal = (config.ordinal + ordinal_offset) % platform.devices()?.len();
            }
            platform.executor(config).map(|executor| (platform, executor))
        };
        let (platform, executor) = open(0)?;
        let fixture = Fixture {
            platform,
            executor,
            kernels: self.kernels.as_ref(),
            busy_work: Default::default(),
            open: &open,
        };
        case(&fixture)?;
        Ok(fixture.executor.synchronize()?)
    }
}

/// Makes one `#[test]` of each case, from an expression that gives a [`Suite`]. Attributes before
/// the expression go on every test.
///
/// Rust's test harness cannot skip a test that has started. So a skipped case fails nothing, and
/// writes a line to the standard error stream that starts with `SKIPPED` and gives the reason.
///
/// ```
/// # use streamexec_conformance::{Suite, conformance};
/// conformance!(#[ignore = "needs the driver"] Suite::new(streamexec::opencl::registration()));
/// # fn main() {}
/// ```
#[macro_export]
macro_rules! conformance {
    ($(#[$attribute:meta])+ $first:ident $($rest:tt)*) => {
        $crate::__cases!([$crate::__tests] [$(#[$attribute])+] ($first $($rest)*));
    };
    ($suite:expr) => {
        $crate::__cases!([$crate::__tests] [] ($suite));
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! __tests {
    ($attributes:tt ($suite:expr) $($group:ident { $($case:ident)* })*) => {
        #[cfg(test)]
        fn __conformance_case(name: &str) {
            match $crate::Suite::run(&$suite, name) {
                $crate::Outcome::Passed => {}
                $crate::Outcome::Skipped(why) => {
                    // The test harness would capture `eprintln!`, and show only "ok".
                    let line = ::std::format!("SKIPPED {}::{name}: {why}\n", ::std::module_path!());
                    _ = ::std::io::Write::write_all(&mut ::std::io::stderr(), line.as_bytes());
                }
                failure => ::std::panic!("{failure:?}"),
            }
        }
        $(mod $group {
            $($crate::__tests!($attributes $group $case);)*
        })*
    };
    ([$($attribute:tt)*] $group:ident $case:ident) => {
        #[test]
        $($attribute)*
        fn $case() {
            super::__conformance_case(concat!(stringify!($group), "::", stringify!($case)));
        }
    };
}
