//! What a module is made from.

use std::any::Any;
use std::fmt::{self, Write};
use std::path::Path;
use std::sync::Arc;

use super::define;
use super::format::Format;
use crate::error::{Result, invalid};

const MAX_TEXT_BYTES: usize = 16 << 20;

/// What a module is made from, with the options for compiling it.
///
/// ```
/// # use streamexec::Source;
/// let source = Source::portable("KERNEL void clear(T *x, u64 n) { FOR_ALL(i, n) x[i] = 0; }")
///     .with_name("clear.c")
///     .with_define("T", "float");
/// // SAFETY: the source is our own.
/// let module = unsafe { streamexec::open("host")?.compile(source)? };
/// assert_eq!(module.kernel_names(), ["clear"]);
/// # Ok::<(), streamexec::Error>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct Source {
    format: Format,
    content: Content,
    name: String,
    defines: Vec<(String, String)>,
    options: Vec<String>,
    instances: Vec<String>,
    members: Option<u32>,
}

#[derive(Clone)]
enum Content {
    Text(String),
    Binary(Vec<u8>),
    Object(Arc<dyn Any + Send + Sync>),
}

impl Source {
    /// C in the portable dialect, which compiles for every backend. At most 16 MiB.
    ///
    /// ```
    /// # use streamexec::{Format, Source};
    /// let source = Source::portable("KERNEL void clear(float *x, u64 n) { FOR_ALL(i, n) x[i] = 0; }");
    /// assert_eq!(*source.format(), Format::PORTABLE);
    /// ```
    pub fn portable(text: impl Into<String>) -> Self {
        Self::text(Format::PORTABLE, text)
    }

    /// Text in a platform's own language. At most 16 MiB. It may end in a NUL, as a C string does.
    ///
    /// ```
    /// # use streamexec::{Format, Source};
    /// let source = Source::text(Format::new("opencl-c"), "__kernel void nothing() {}\0");
    /// assert_eq!(source.as_text()?, "__kernel void nothing() {}");
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn text(format: Format, text: impl Into<String>) -> Self {
        let mut text = text.into();
        let is_padding = |c: char| c == '\0' || c.is_ascii_whitespace();
        let content = text.trim_end_matches(is_padding).len();
        text.truncate(text[content..].find('\0').map_or(text.len(), |nul| content + nul));
        Self::of(format, Content::Text(text))
    }

    /// Code that is compiled already.
    pub fn binary(format: Format, bytes: impl Into<Vec<u8>>) -> Self {
        Self::of(format, Content::Binary(bytes.into()))
    }

    /// A Rust value that the backend of `format` knows, such as a set of closures.
    pub fn object(format: Format, value: impl Any + Send + Sync) -> Self {
        Self::of(format, Content::Object(Arc::new(value)))
    }

    fn of(format: Format, content: Content) -> Self {
        let name = "<source>".to_owned();
        Self {
            instances: Vec::new(),
            format,
            content,
            name,
            defines: Vec::new(),
            options: Vec::new(),
            members: None,
        }
    }

    /// Sets the file name that the compiler's messages show.
    pub fn with_name(mut self, name: impl Into<String>) -> Self {
        self.name = name.into();
        self
    }

    /// Defines a macro, replacing an earlier one of that name.
    ///
    /// A Rust number or `bool` becomes a C constant with its value, and a float keeps its type:
    /// `8f32` is `8.0f`. Anything else is the text that it displays.
    ///
    /// ```
    /// # use streamexec::Source;
    /// let source = Source::portable("").with_define("T", "float").with_define("GAIN", 8f32);
    /// assert!(source.directives().starts_with("#define T float\n#define GAIN 8.0f\n"));
    /// ```
    pub fn with_define(mut self, name: &str, value: impl fmt::Display) -> Self {
        self.defines.retain(|(earlier, _)| earlier != name.trim());
        self.defines.push((name.trim().to_owned(), define::spelling(&value)));
        self
    }

    /// Passes one argument to the backend's compiler. No shell reads it, so a path needs no quotes.
    ///
    /// ```
    /// # use streamexec::Source;
    /// let source = Source::portable("").with_compiler_option("-O3").with_compiler_option("-I my kernels");
    /// assert_eq!(source.compiler_options(), ["-O3", "-Imy kernels"]);
    /// ```
    pub fn with_compiler_option(mut self, option: impl Into<String>) -> Self {
        let option = option.into();
        // A compiler would take the space in `-I folder` for a part of the folder's name.
        self.options.push(match option.trim().split_once(char::is_whitespace) {
            Some((flag @ ("-I" | "-D" | "-U"), value)) => format!("{flag}{}", value.trim_start()),
            _ => option,
        });
        self
    }

    /// Asks for this many threads per group of a portable kernel, on devices whose groups have
    /// several.
    ///
    /// ```
    /// # use streamexec::Source;
    /// let source = Source::portable("").with_members(128);
    /// assert_eq!(source.members_within(256, 1024)?, 128);
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn with_members(mut self, members: u32) -> Self {
        self.members = Some(members);
        self
    }

    /// Instantiates a C++ template, such as `scale<float, 4>`. That is then a kernel's name.
    pub fn with_instance(mut self, name: impl Into<String>) -> Self {
        self.instances.push(name.into());
        self
    }

    /// The instances of templates that it asks for.
    pub fn instances(&self) -> &[String] {
        &self.instances
    }

    /// Its format.
    pub fn format(&self) -> &Format {
        &self.format
    }

    /// The file name for messages.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The macros, each with its value.
    pub fn defines(&self) -> &[(String, String)] {
        &self.defines
    }

    /// The arguments for the compiler.
    pub fn compiler_options(&self) -> &[String] {
        &self.options
    }

    /// The threads per group that were asked for.
    pub fn members(&self) -> Option<u32> {
        self.members
    }

    /// The threads per group to compile for, on a device whose default is `usual` and whose limit
    /// is `most`.
    ///
    /// # Errors
    /// More than `most` were asked for.
    pub fn members_within(&self, usual: u32, most: u32) -> Result<u32> {
        match self.members.unwrap_or(usual.min(most)) {
            members if members <= most => Ok(members),
            members => Err(invalid!("a group has at most {most} members, not {members}")),
        }
    }

    /// The text, without a byte-order mark.
    ///
    /// # Errors
    /// The source is not text.
    pub fn as_text(&self) -> Result<&str> {
        match &self.content {
            Content::Text(text) => Ok(text.trim_start_matches('\u{feff}')),
            _ => Err(invalid!("{} source must be made with Source::text", self.format)),
        }
    }

    /// The compiled code.
    ///
    /// # Errors
    /// The source is not binary.
    pub fn as_binary(&self) -> Result<&[u8]> {
        match &self.content {
            Content::Binary(bytes) => Ok(bytes),
            _ => Err(invalid!("{} source must be made with Source::binary", self.format)),
        }
    }

    /// The Rust value.
    ///
    /// # Errors
    /// The source does not hold a `T`.
    pub fn as_object<T: Any>(&self) -> Result<&T> {
        match &self.content {
            Content::Object(value) => value.downcast_ref(),
            _ => None,
        }
        .ok_or_else(|| {
            invalid!("{} source must hold a {}", self.format, std::any::type_name::<T>())
        })
    }

    /// C preprocessor lines to put right before the text: its defines, then its name and line 1.
    pub fn directives(&self) -> String {
        let mut lines = String::new();
        for (name, value) in &self.defines {
            _ = writeln!(lines, "#define {name} {value}");
        }
        lines.push_str("#line 1 \"");
        for c in self.name.chars() {
            match c {
                // Three characters that start with `??` can be a trigraph.
                '"' | '\\' | '?' => lines.extend(['\\', c]),
                c if c.is_control() => lines.push(' '),
                c => lines.push(c),
            }
        }
        lines + "\"\n"
    }

    pub(super) fn with_text(self, text: String) -> Self {
        Self { content: Content::Text(text), ..self }
    }

    pub(super) fn without_define(mut self, name: &str) -> Self {
        self.defines.retain(|(defined, _)| defined != name);
        self
    }

    pub(crate) fn define(&self, name: &str) -> Option<&str> {
        self.defines.iter().find(|(defined, _)| defined == name).map(|(_, value)| value.as_str())
    }

    pub(crate) fn validate(&self) -> Result<()> {
        if let Content::Text(text) = &self.content {
            if text.len() > MAX_TEXT_BYTES {
                return Err(invalid!(
                    "the source has {} bytes, past the limit of 16 MiB",
                    text.len()
                ));
            }
            if text.contains('\0') {
                return Err(invalid!("the source contains a NUL byte").with_fix("save it as UTF-8"));
            }
        }
        for (name, value) in &self.defines {
            let word = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
            if !word || name.chars().next().is_none_or(|c| c.is_ascii_digit()) {
                return Err(invalid!("the define {name:?} is not a C identifier"));
            }
            let open_comment =
                value.rsplit_once("/*").is_some_and(|(_, rest)| !rest.contains("*/"));
            if value.contains(['\n', '\r', '\0']) || value.ends_with('\\') || open_comment {
                return Err(invalid!("the value of the define {name} must end on its own line"));
            }
        }
        if let Some(option) = self.options.iter().find(|option| option.contains('\0')) {
            return Err(invalid!("the option {option:?} contains a NUL byte"));
        }
        if let Some(option) = self.options.iter().find(|option| holds_several(option)) {
            return Err(invalid!("{option:?} holds several options").with_fix("add each by itself"));
        }
        match self.members {
            Some(0) => Err(invalid!("a group needs at least one member")),
            _ => Ok(()),
        }
    }
}

/// Whether a later word looks like a flag, and is not a part of a file's name.
fn holds_several(option: &str) -> bool {
    let is_flag = |word: &str| {
        word.starts_with('-') && word.trim_start_matches('-').starts_with(char::is_alphabetic)
    };
    let option = option.trim();
    let paths = [Some(option), option.get(2..), option.split_once('=').map(|(_, path)| path)];
    option.split_whitespace().skip(1).any(is_flag)
        && !paths.into_iter().flatten().any(|path| Path::new(path).exists())
}

impl fmt::Debug for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Source({}, {:?})", self.format, self.name)
    }
}
