//! The headers that source for nvcc includes. NVRTC itself finds none.

use std::fs;
use std::path::{Path, PathBuf};

use streamexec_core::Source;
use streamexec_core::backend::env_var;

/// C's headers, each with its other names.
const C_HEADERS: [(&[&str], &str); 6] = [
    (&["stdint.h", "cstdint", "inttypes.h", "cinttypes"], include_str!("include/stdint.h")),
    (&["limits.h", "climits"], include_str!("include/limits.h")),
    (&["float.h", "cfloat"], include_str!("include/float.h")),
    (&["math.h", "cmath"], include_str!("include/math.h")),
    (
        &[
            "stddef.h", "cstddef", "stdlib.h", "cstdlib", "string.h", "cstring", "stdio.h",
            "cstdio", "assert.h", "cassert",
        ],
        include_str!("include/stddef.h"),
    ),
    (&["stdbool.h"], ""),
];

/// The C++ headers that libcu++ has for the device.
const CPP_HEADERS: [&str; 10] = [
    "algorithm",
    "array",
    "bit",
    "complex",
    "functional",
    "limits",
    "numeric",
    "tuple",
    "type_traits",
    "utility",
];

/// Device code needs next to nothing of these that NVRTC has not built in. Each comes with whether it
/// declares host functions, which NVRTC refuses unless it is told to take them for the device's.
const RUNTIME_HEADERS: [(&str, bool); 4] = [
    ("cuda.h", true),
    ("cuda_runtime_api.h", true),
    ("cuda_runtime.h", false),
    ("device_launch_parameters.h", false),
];
/// What those would include and define under nvcc.
const RUNTIME_INCLUDES: &str = "#include <limits.h>\n#include <math.h>\n#include <stddef.h>\n#ifndef CUDA_VERSION\n\
    #define CUDA_VERSION (__CUDACC_VER_MAJOR__ * 1000 + __CUDACC_VER_MINOR__ * 10)\n#endif\n";

/// What the names of CUDA's headers start with.
const CUDA_HEADER_PREFIXES: [&str; 10] = [
    "cooperative_groups",
    "cub/",
    "cuComplex.h",
    "cuda/",
    "cuda_",
    "device_",
    "math_constants.h",
    "mma.h",
    "thrust/",
    "vector_",
];

/// A file that only a folder of CUDA's own headers has.
const SENTINEL_HEADER: &str = "cuda_fp16.h";

/// The folders that the environment names as CUDA's.
pub(super) fn cuda_homes() -> Vec<PathBuf> {
    ["CUDA_HOME", "CUDA_PATH"].into_iter().filter_map(env_var).map(PathBuf::from).collect()
}

/// Where a toolkit, conda, a distribution's packages or NVIDIA's wheels have put CUDA's headers.
pub(super) fn folders(nvrtc: &Path) -> Vec<PathBuf> {
    let files = [Some(nvrtc.to_owned()), nvrtc.canonicalize().ok()];
    let beside = files.iter().flatten().flat_map(|file| file.ancestors().skip(2).take(2));
    let target =
        format!("targets/{}-linux/include", std::env::consts::ARCH.replace("aarch64", "sbsa"));
    let within = [
        "include",
        &target,
        "cuda_runtime/include",
        "nvidia/cuda_runtime/include",
        "nvidia/cu13/include",
    ];
    let roots = beside.map(Path::to_owned).chain(cuda_homes());
    let Some(main) = roots
        .flat_map(|root| within.map(|it| root.join(it)))
        .find(|it| it.join(SENTINEL_HEADER).exists())
    else {
        return Vec::new();
    };
    // CUDA 13 moved CUB, Thrust and libcu++ into a folder of their own. CUDA 12 has a wheel for
    // them, and another for the compiler's headers.
    let wheels = main.ancestors().nth(2).unwrap_or(&main);
    let all = [
        main.join("cccl"),
        main.clone(),
        wheels.join("cuda_cccl/include"),
        wheels.join("cuda_nvcc/include"),
    ];
    all.into_iter().filter(|folder| folder.is_dir()).collect()
}

/// The headers that a compilation gets from memory, and the folders in which it finds others.
pub(crate) struct Headers {
    /// Each name with its text.
    pub own: Vec<(String, String)>,
    pub folders: Vec<PathBuf>,
}

impl Headers {
    pub(super) fn new(source: &Source, folders: Vec<PathBuf>) -> Self {
        let mut own = Vec::new();
        for (names, text) in C_HEADERS {
            own.push((names[0].to_owned(), text.to_owned()));
            own.extend(
                names[1..]
                    .iter()
                    .map(|name| ((*name).to_owned(), format!("#include <{}>\n", names[0]))),
            );
        }
        own.extend(CPP_HEADERS.map(|name| {
            (
                name.into(),
                format!(
                    "#include <cuda/std/{name}>\nnamespace std {{ using namespace ::cuda::std; }}\n"
                ),
            )
        }));
        let options = source.compiler_options().iter().map(|option| option.trim());
        let takes_host = options
            .clone()
            .any(|it| it == "-default-device" || it == "--device-as-default-execution-space");
        own.extend(RUNTIME_HEADERS.map(|(name, is_of_host)| {
            let real = folders.iter().map(|folder| folder.join(name)).find(|file| file.is_file());
            let real = real
                .filter(|_| takes_host || !is_of_host)
                .map(|file| format!("#include <{}>\n", file.display()));
            let integers = if name == "cuda.h" { "#include <stdint.h>\n" } else { "" };
            (name.into(), [&real.unwrap_or_default(), integers, RUNTIME_INCLUDES].concat())
        }));
        // NVRTC would prefer ours to the user's own.
        let users =
            options.filter_map(|it| it.strip_prefix("-I").or(it.strip_prefix("--include-path=")));
        let users =
            Vec::from_iter(users.map(|folder| PathBuf::from(folder.trim_start_matches('='))));
        own.retain(|(name, _)| !has(&users, name) || is_system_header(&users, name));
        Self { own, folders }
    }

    /// For the cache: the source without the lines that include these headers, and their state.
    pub fn cache_inputs(&self, source: &Source) -> (Source, String) {
        let is_known = |name: &str| {
            let is_own = self.own.iter().any(|(own, _)| own == name);
            // The folder may be the system's, with anybody's headers in it.
            let is_of_cuda = CUDA_HEADER_PREFIXES.iter().any(|start| name.starts_with(start))
                && !name.contains("..");
            is_own || is_of_cuda && has(&self.folders, name) && !Path::new(name).exists()
        };
        let includes_known = |line: &&str| {
            let rest = line
                .trim()
                .strip_prefix('#')
                .and_then(|it| it.trim_start().strip_prefix("include"));
            let name = rest.and_then(|it| it.trim_start().strip_prefix('<')?.strip_suffix('>'));
            name.is_some_and(is_known)
        };
        let (known, others): (Vec<_>, Vec<_>) =
            source.as_text().unwrap_or_default().lines().partition(includes_known);
        if known.is_empty() {
            return (source.clone(), String::new());
        }
        let rest = Source::text(source.format().clone(), others.join("\n"));
        let rest =
            source.defines().iter().fold(rest, |all, (name, value)| all.with_define(name, value));
        let mut state = format!("{:?}", self.own);
        self.folders.iter().for_each(|folder| describe(folder, &mut state));
        (source.compiler_options().iter().fold(rest, Source::with_compiler_option), state)
    }
}

fn has(folders: &[PathBuf], name: &str) -> bool {
    folders.iter().any(|folder| folder.join(name).is_file())
}

/// The C library's headers are for the host, and NVRTC cannot compile them.
fn is_system_header(folders: &[PathBuf], name: &str) -> bool {
    folders.iter().any(|folder| folder.join(name).is_file() && folder.join("features.h").exists())
}

/// Adds the size and time of each entry. An installer replaces files, which changes the time of
/// the folder that they are in.
fn describe(folder: &Path, state: &mut String) {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let about = entries.filter_map(|entry| {
        fs::metadata(entry.path()).ok().map(|it| (entry.file_name(), it.len(), it.modified().ok()))
    });
    let mut about = Vec::from_iter(about);
    about.sort();
    *state += &format!("{about:?}");
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_headers_are_found_wherever_cuda_is_installed() {
        let conda =
            format!("targets/{}-linux/include", std::env::consts::ARCH.replace("aarch64", "sbsa"));
        for (library, expected) in [
            ("lib64", &["include"][..]),
            ("lib", &[&conda]),
            ("lib/x86_64-linux-gnu", &["include"]),
            ("bin/x64", &["include"]),
            ("nvidia/cu13/lib", &["nvidia/cu13/include"]),
            ("nvidia/cuda_nvrtc/lib", &["nvidia/cuda_runtime/include", "nvidia/cuda_cccl/include"]),
        ] {
            let root = tempfile::tempdir().unwrap();
            let expected = Vec::from_iter(expected.iter().map(|it| root.path().join(it)));
            expected.iter().for_each(|folder| fs::create_dir_all(folder).unwrap());
            fs::write(expected[0].join(SENTINEL_HEADER), "").unwrap();
            assert_eq!(folders(&root.path().join(library).join("libnvrtc.so")), expected);
        }
    }
}
