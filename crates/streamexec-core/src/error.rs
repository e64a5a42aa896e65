//! The one error type.

use std::any::Any;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

/// The result of any call that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, for programs that react to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// No platform of that name or id is linked into the program.
    NotLinked,
    /// The platform's driver library could not be loaded.
    LibraryMissing,
    /// The platform's driver was found but did not start.
    InitFailed,
    /// The platform works but has no devices, or no device meets the request.
    NoDevices,
    /// An argument, option or device spec is wrong.
    InvalidArgument,
    /// The request contradicts an earlier registration or earlier options.
    Conflict,
    /// The device does not offer what was asked for.
    Unsupported,
    /// The memory is full now; freeing some may help.
    OutOfMemory,
    /// The allocation can never fit.
    TooLarge,
    /// A live guard, handle or lease is in the way.
    Busy,
    /// What was waited for did not come in time.
    TimedOut,
    /// Source did not compile; see [`Error::log`].
    Compile,
    /// A kernel or callback failed while it ran.
    Failed,
    /// The device can no longer be used.
    Lost,
    /// The process was forked after a platform had been used.
    Forked,
    /// The driver or the operating system refused a call.
    Driver,
}

/// A failure, with where it happened, its cause, and the usual fix where there is one.
///
/// It is cheap to clone, since every waiter of a failed stream gets the same error.
///
/// ```
/// # use streamexec::ErrorKind;
/// # let executor = streamexec::open("host")?;
/// let error = executor.alloc::<u8>(4)?.view(2..9).unwrap_err();
/// assert_eq!(error.kind(), ErrorKind::InvalidArgument);
/// assert_eq!((error.platform(), error.ordinal()), (Some("host"), Some(0)));
/// println!("{error}"); // host:0: cannot view a buffer: the range 2..9 is not within ...
/// # Ok::<(), streamexec::Error>(())
/// ```
#[derive(Clone, thiserror::Error)]
#[error(transparent)]
#[non_exhaustive]
pub struct Error(Arc<Details>);

#[derive(Clone)]
struct Details {
    kind: ErrorKind,
    platform: Option<String>,
    device: Option<usize>,
    operation: Option<String>,
    cause: String,
    code: Option<i64>,
    fix: Option<String>,
    log: Option<String>,
    source: Option<Arc<dyn AsRef<UserError> + Send + Sync>>,
}

/// An error of a user's own.
pub(crate) type UserError = dyn std::error::Error + Send + Sync;

impl std::error::Error for Details {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(self.source.as_deref()?.as_ref())
    }
}

impl fmt::Debug for Details {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self} [{:?}]", self.kind)
    }
}

impl Error {
    /// Makes an error from its kind and cause. Core adds the platform, device and operation.
    ///
    /// ```
    /// # use streamexec::{Error, ErrorKind};
    /// let error = Error::new(ErrorKind::Driver, "the queue is closed")
    ///     .during("launch saxpy")
    ///     .with_code(-36)
    ///     .with_fix("create another stream");
    /// assert_eq!((error.reason(), error.code()), ("the queue is closed", Some(-36)));
    /// assert_eq!(error.fix(), Some("create another stream"));
    /// ```
    #[cold]
    pub fn new(kind: ErrorKind, cause: impl fmt::Display) -> Self {
        Self(Arc::new(Details {
            kind,
            platform: None,
            device: None,
            operation: None,
            cause: cause.to_string(),
            code: None,
            fix: None,
            log: None,
            source: None,
        }))
    }

    /// Runs `work`, and turns its panic into an error of kind [`ErrorKind::Failed`].
    ///
    /// ```
    /// # use streamexec::{Error, ErrorKind};
    /// assert_eq!(Error::catch_panic(|| 7)?, 7);
    /// let error = Error::catch_panic(|| panic!("out of range")).unwrap_err();
    /// assert_eq!(error.kind(), ErrorKind::Failed);
    /// assert!(error.reason().contains("out of range"));
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    #[inline]
    pub fn catch_panic<R>(work: impl FnOnce() -> R) -> Result<R> {
        catch_unwind(AssertUnwindSafe(work)).map_err(Self::from_panic)
    }

    #[cold]
    fn from_panic(payload: Box<dyn Any + Send>) -> Self {
        let text = (payload.downcast_ref::<&str>().copied())
            .or_else(|| payload.downcast_ref::<String>().map(String::as_str));
        let error = Self::new(
            ErrorKind::Failed,
            format_args!("it panicked: {}", text.unwrap_or("no message")),
        );
        // A payload's destructor is foreign code too.
        std::mem::forget(catch_unwind(AssertUnwindSafe(|| drop(payload))));
        error
    }

    /// Adds the driver's own code.
    #[must_use]
    pub fn with_code(self, code: i64) -> Self {
        self.edit(|details| details.code = Some(code))
    }

    /// Adds what usually fixes it.
    #[must_use]
    pub fn with_fix(self, fix: impl fmt::Display) -> Self {
        self.edit(|details| details.fix = Some(fix.to_string()))
    }

    /// Adds a compiler's log.
    #[must_use]
    pub fn with_log(self, log: impl Into<String>) -> Self {
        self.edit(|details| details.log = Some(log.into()))
    }

    /// Names the operation, as in "cannot *launch saxpy*", unless one is named already.
    ///
    /// ```
    /// # use streamexec::{Error, ErrorKind};
    /// let error = Error::new(ErrorKind::Failed, "bad input").during("decode").during("load a model");
    /// assert_eq!(error.operation(), Some("decode"));
    /// ```
    #[cold]
    #[must_use]
    pub fn during(self, operation: impl fmt::Display) -> Self {
        if self.0.operation.is_some() {
            return self;
        }
        self.edit(|details| details.operation = Some(operation.to_string()))
    }

    /// Names the platform and device, unless the error has them: a propagated failure keeps its
    /// origin.
    #[cold]
    pub(crate) fn at(self, platform: &str, device: Option<usize>) -> Self {
        if self.0.platform.is_some() {
            return self;
        }
        self.edit(|details| {
            details.platform = Some(platform.to_owned());
            details.device = device;
        })
    }

    pub(crate) fn with_kind(self, kind: ErrorKind) -> Self {
        self.edit(|details| details.kind = kind)
    }

    pub(crate) fn from_callback(source: impl AsRef<UserError> + Send + Sync + 'static) -> Self {
        let error = Self::new(ErrorKind::Failed, source.as_ref());
        error.edit(|details| details.source = Some(Arc::new(source)))
    }

    fn edit(mut self, change: impl FnOnce(&mut Details)) -> Self {
        change(Arc::make_mut(&mut self.0));
        self
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The name of the platform on which it happened.
    pub fn platform(&self) -> Option<&str> {
        self.0.platform.as_deref()
    }

    /// The ordinal of the device on which it happened.
    pub fn ordinal(&self) -> Option<usize> {
        self.0.device
    }

    /// What was being done.
    pub fn operation(&self) -> Option<&str> {
        self.0.operation.as_deref()
    }

    /// Why it failed, without the platform, device, operation or fix.
    pub fn reason(&self) -> &str {
        &self.0.cause
    }

    /// The driver's own code.
    pub fn code(&self) -> Option<i64> {
        self.0.code
    }

    /// What usually fixes it.
    pub fn fix(&self) -> Option<&str> {
        self.0.fix.as_deref()
    }

    /// The compiler's log, whose line numbers are those of the source as it was given.
    ///
    /// ```
    /// # use streamexec::Source;
    /// # let executor = streamexec::open("host")?;
    /// let source = Source::portable("\nKERNEL int wrong() {}").with_name("wrong.c");
    /// // SAFETY: the source is our own.
    /// let error = unsafe { executor.compile(source) }.unwrap_err();
    /// assert!(error.log().unwrap().starts_with("wrong.c:2:"));
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn log(&self) -> Option<&str> {
        self.0.log.as_deref()
    }
}

impl fmt::Display for Details {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.platform, self.device) {
            (Some(platform), Some(device)) => write!(f, "{platform}:{device}: ")?,
            (Some(platform), None) => write!(f, "{platform}: ")?,
            (None, _) => {}
        }
        if let Some(operation) = &self.operation {
            write!(f, "cannot {operation}: ")?;
        }
        f.write_str(&self.cause)?;
        if let Some(code) = self.code {
            write!(f, " (code {code})")?;
        }
        if let Some(fix) = &self.fix {
            write!(f, "; {fix}")?;
        }
        self.log.iter().try_for_each(|log| write!(f, "\n{}", log.trim_end()))
    }
}

// `main` and `unwrap` show this form, so it has to read well too.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.0, f)
    }
}

/// An [`ErrorKind::InvalidArgument`] from a format string.
macro_rules! invalid {
    ($($text:tt)*) => {
        $crate::error::Error::new($crate::error::ErrorKind::InvalidArgument, format_args!($($text)*))
    };
}
pub(crate) use invalid;
