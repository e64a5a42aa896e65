//! Names of source formats.

use std::borrow::Cow;
use std::fmt;

/// The language or encoding of a [`Source`](crate::Source). Each backend names its own.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Format {
    name: Cow<'static, str>,
    of_objects: bool,
}

impl Format {
    /// C in the portable kernel dialect.
    pub const PORTABLE: Self = Self::new("portable");

    /// What [`Module::binary`](crate::Module::binary) gives for portable source. It loads with no
    /// compiler, on the same backend.
    pub const PORTABLE_BINARY: Self = Self::new("portable-binary");

    /// A format with a fixed name, such as `opencl-c`.
    ///
    /// ```
    /// use streamexec::{Format, Source};
    ///
    /// const SPIR_V: Format = Format::new("spir-v");
    /// assert_eq!(Source::binary(SPIR_V, [3, 2, 35, 7]).format().name(), "spir-v");
    /// ```
    pub const fn new(name: &'static str) -> Self {
        Self { name: Cow::Borrowed(name), of_objects: false }
    }

    /// A format of [Rust values](crate::Source::object), which cannot reach a shared library.
    pub const fn of_objects(name: &'static str) -> Self {
        Self { name: Cow::Borrowed(name), of_objects: true }
    }

    /// Whether it was made with [`of_objects`](Self::of_objects).
    pub fn is_of_objects(&self) -> bool {
        self.of_objects
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }
}

impl From<String> for Format {
    fn from(name: String) -> Self {
        Self { name: Cow::Owned(name), of_objects: false }
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.name)
    }
}
