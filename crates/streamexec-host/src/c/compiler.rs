//! Finds and runs the system's C compiler.

use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::OnceLock;
use std::{fs, io};

use streamexec_core::backend::env_var;
use streamexec_core::{Error, ErrorKind, Options, Result};

/// Hidden visibility keeps a function that is named like one of libc's from binding to that.
const FLAGS: [&str; 14] = [
    "-std=gnu11",
    "-O3",
    if cfg!(target_arch = "x86_64") { "-march=native" } else { "-mcpu=native" },
    "-fno-math-errno",
    "-fno-trapping-math",
    "-fno-strict-aliasing",
    "-fopenmp-simd",
    "-fstack-clash-protection",
    "-fPIC",
    "-fvisibility=hidden",
    "-shared",
    // Functions of the dialect's vectors are always inlined, so their calling convention is no matter.
    "-Wno-psabi",
    "-Werror=implicit-function-declaration",
    "-Werror=incompatible-pointer-types",
];

/// Reassociation breaks the prelude's `expf`. With the others, loading the library would also make
/// the loading thread flush tiny floats to zero for good.
const FAST_MATH: [&str; 4] =
    ["-fassociative-math", "-ffast-math", "-Ofast", "-funsafe-math-optimizations"];

pub(crate) struct Compiler {
    program: PathBuf,
    /// What followed the program's name, as in `ccache gcc`.
    arguments: Vec<String>,
    version: OnceLock<String>,
}

impl Compiler {
    /// The compiler that the option `cc` or the environment names. This runs nothing.
    pub fn find(options: &Options) -> Result<Self> {
        let missing = |cause: String| Error::new(ErrorKind::InvalidArgument, cause);
        if !cfg!(unix) {
            return Err(Error::new(ErrorKind::Unsupported, "only on Unix does the host compile C"));
        }
        let variable = env_var("CC").map(|value| value.to_string_lossy().into_owned());
        match (options.get("cc"), variable) {
            (Some(command), _) => Self::named(command).ok_or_else(|| {
                missing(format!("option cc names {command:?}, which is no program"))
            }),
            (None, Some(command)) => Self::named(&command)
                .ok_or_else(|| missing(format!("CC names {command:?}, which is no program"))),
            (None, None) => (["cc", "gcc", "clang"].into_iter().find_map(Self::named))
                .ok_or_else(|| missing("install gcc or clang, or name a C compiler in CC".into())),
        }
    }

    /// A path may have spaces in it, so the whole text is tried before its first word.
    fn named(command: &str) -> Option<Self> {
        let mut words = command.split_whitespace();
        let (program, arguments) = match which::which(command.trim()) {
            Ok(program) => (program, Vec::new()),
            Err(_) => (which::which(words.next()?).ok()?, words.map(str::to_owned).collect()),
        };
        Some(Self { program, arguments, version: OnceLock::new() })
    }

    pub fn name(&self) -> String {
        self.arguments.iter().fold(self.program.display().to_string(), |all, word| all + " " + word)
    }

    /// The options that came with the program's name.
    pub fn options(&self) -> impl Iterator<Item = &String> {
        self.arguments.iter().skip_while(|word| !word.starts_with(['-', '@']))
    }

    fn version(&self) -> &str {
        self.version.get_or_init(|| {
            let output = self.command().arg("--version").output();
            String::from_utf8_lossy(&output.map(|output| output.stdout).unwrap_or_default()).into()
        })
    }

    /// What decides the code that it makes, besides the source and the processor.
    pub fn identity(&self) -> String {
        format!("{} {}\n{}", self.name(), FLAGS.join(" "), self.version())
    }

    /// The options that make a larger stack frame an error.
    pub fn frame_limit(&self, bytes: usize) -> String {
        match self.version().contains("clang") {
            true => format!("-Wframe-larger-than={bytes} -Werror=frame-larger-than"),
            false => format!("-Werror=frame-larger-than={bytes}"),
        }
    }

    fn command(&self) -> Command {
        let mut command = Command::new(&self.program);
        command.args(&self.arguments).stdin(Stdio::null());
        command
    }

    /// Compiles `text` to the bytes of a shared library.
    pub fn compile(&self, text: &str, options: &[&str]) -> Result<Vec<u8>> {
        let mut given = self.arguments.iter().map(String::as_str).chain(options.iter().copied());
        if let Some(option) = given.find(|option| FAST_MATH.contains(option)) {
            let cause = format!("{option} would change arithmetic outside the kernel");
            return Err(Error::new(ErrorKind::InvalidArgument, cause)
                .with_fix("FOR_SUM and `#pragma omp simd` reorder sums without it"));
        }
        let run = || -> io::Result<_> {
            let folder = tempfile::tempdir()?;
            let [source, library] = ["module.c", "module.so"].map(|name| folder.path().join(name));
            fs::write(&source, text)?;
            let mut command = self.command();
            command.args(FLAGS).arg(source).args(options).args(["-lm", "-o"]).arg(&library);
            let output = command.output()?;
            Ok(if output.status.success() { Ok(fs::read(library)?) } else { Err(output) })
        };
        let compiled = run().map_err(|error| {
            Error::new(ErrorKind::Driver, format_args!("{} could not be run: {error}", self.name()))
                .with_fix("check the compiler, and that TMPDIR is writable")
        })?;
        compiled.map_err(|output| {
            Error::new(
                ErrorKind::Compile,
                format_args!("{} ended with {}", self.name(), output.status),
            )
            .with_log(String::from_utf8_lossy(&output.stderr))
        })
    }
}
