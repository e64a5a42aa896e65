//! Finds and runs the system's C compiler.

use std::env::consts::DLL_EXTENSION;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::OnceLock;
use std::{fs, io};

use streamexec_core::backend::env_var;
use streamexec_core::{Error, ErrorKind, Options, Result};

use super::loaded::TEMP_DIR_VARIABLE;

const NATIVE: &str = if cfg!(target_arch = "x86_64") { "-march=native" } else { "-mcpu=native" };

/// Hidden visibility keeps a function that is named like one of libc's from binding to that.
const FLAGS: [&str; 14] = [
    "-std=gnu11",
    "-O3",
    NATIVE,
    "-fno-math-errno",
    "-fno-trapping-math",
    "-fno-strict-aliasing",
    "-fopenmp-simd",
    "-fstack-clash-protection",
    "-fPIC",
    "-fvisibility=hidden",
    "-shared",
    // Functions of the dialect's vectors are always inlined, so their calling convention does not
    // matter.
    "-Wno-psabi",
    "-Werror=implicit-function-declaration",
    "-Werror=incompatible-pointer-types",
];

/// Those of `FLAGS` that this system's compilers refuse. Its code probes the stack without being asked.
const UNSUPPORTED_FLAGS: &[&str] = cfg_select! {
    windows => &["-fstack-clash-protection", "-fPIC"],
    target_vendor = "apple" => &["-fstack-clash-protection"],
    _ => &[],
};

/// Reassociation breaks the prelude's `expf`. With the others, loading the library would also make
/// the loading thread flush tiny floats to zero for good.
const FAST_MATH: [&str; 4] =
    ["-fassociative-math", "-ffast-math", "-Ofast", "-funsafe-math-optimizations"];

const COMPILER_TO_INSTALL: &str =
    if cfg!(windows) { "MinGW-w64's gcc or a clang for MinGW" } else { "gcc or clang" };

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
        let variable = env_var("CC").map(|value| value.to_string_lossy().into_owned());
        match (options.get("cc"), variable) {
            (Some(command), _) => Self::named(command).ok_or_else(|| {
                missing(format!("option cc names \"{command}\", which is no program"))
            }),
            (None, Some(command)) => Self::named(&command)
                .ok_or_else(|| missing(format!("CC names \"{command}\", which is no program"))),
            (None, None) => {
                (["cc", "gcc", "clang"].into_iter().find_map(Self::named)).ok_or_else(|| {
                    missing(format!("install {COMPILER_TO_INSTALL}, or name a C compiler in CC"))
                })
            }
        }
    }

    /// A path may have spaces in it, or quotes around it. So the program is the longest run of first
    /// words that names one.
    fn named(command: &str) -> Option<Self> {
        let spaces = command.rmatch_indices(char::is_whitespace).map(|(at, _)| at);
        [command.len()].into_iter().chain(spaces).find_map(|end| {
            let (path, rest) = command.split_at(end);
            let program = which::which(path.trim().trim_matches(['"', '\''])).ok()?;
            let arguments = rest.split_whitespace().map(str::to_owned).collect();
            Some(Self { program, arguments, version: OnceLock::new() })
        })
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

    fn is_clang(&self) -> bool {
        self.version().contains("clang")
    }

    /// What decides the code that it makes, besides the source and the processor.
    pub fn identity(&self) -> String {
        format!("{} {}\n{}", self.name(), FLAGS.join(" "), self.version())
    }

    /// The options that make a larger stack frame an error.
    pub fn frame_limit(&self, bytes: usize) -> String {
        match self.is_clang() {
            true => format!("-Wframe-larger-than={bytes} -Werror=frame-larger-than"),
            false => format!("-Werror=frame-larger-than={bytes}"),
        }
    }

    fn command(&self) -> Command {
        let mut command = Command::new(&self.program);
        command.args(&self.arguments).stdin(Stdio::null());
        // A program with no console would otherwise show one.
        #[cfg(windows)]
        std::os::windows::process::CommandExt::creation_flags(
            &mut command,
            windows_sys::Win32::System::Threading::CREATE_NO_WINDOW,
        );
        command
    }

    /// What follows the user's options.
    fn last_flags(&self) -> &[&str] {
        match cfg!(windows) {
            false => &["-lm"],
            true if self.is_clang() => &["-static", "-Qunused-arguments"],
            // On Windows gcc aligns the stack to 16 bytes, and spills wider vectors there as if they
            // were aligned (its bug 54412).
            true => &["-static", "-Wa,-muse-unaligned-vector-move"],
        }
    }

    /// Compiles `text` to the bytes of a shared library.
    pub fn compile(&self, text: &str, options: &[&str]) -> Result<Vec<u8>> {
        let given = || self.arguments.iter().map(String::as_str).chain(options.iter().copied());
        if let Some(option) = given().find(|option| FAST_MATH.contains(option)) {
            let cause = format!("{option} would change arithmetic outside the kernel");
            return Err(Error::new(ErrorKind::InvalidArgument, cause)
                .with_fix("FOR_SUM and `#pragma omp simd` reorder sums without it"));
        }
        let names_processor =
            given().any(|it| it.starts_with("-march=") || it.starts_with("-mcpu="));
        let is_wanted =
            |flag: &&str| !(UNSUPPORTED_FLAGS.contains(flag) || *flag == NATIVE && names_processor);
        let run = || -> io::Result<_> {
            let folder = tempfile::tempdir()?;
            let [source, library] =
                ["c", DLL_EXTENSION].map(|end| folder.path().join(format!("module.{end}")));
            fs::write(&source, text)?;
            let mut command = self.command();
            command.args(FLAGS.into_iter().filter(is_wanted)).arg(source).args(options);
            command.args(self.last_flags()).arg("-o").arg(&library);
            let output = command.output()?;
            Ok(if output.status.success() { Ok(fs::read(library)?) } else { Err(output) })
        };
        let compiled = run().map_err(|error| {
            Error::new(ErrorKind::Driver, format_args!("{} could not be run: {error}", self.name()))
                .with_fix(format_args!(
                    "check the compiler, and that {TEMP_DIR_VARIABLE} is writable"
                ))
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
