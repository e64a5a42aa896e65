//! Finding NVRTC, and what is made with it.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{env, fs};

use streamexec::ErrorKind::{Compile, InvalidArgument, LibraryMissing, Unsupported};
use streamexec::{Executor, Format, Manager, Options, Result, Selector, Source, cuda};
use streamexec_conformance::{Outcome, Suite};

use crate::process::{Machine, alone, nvrtc_12};
use crate::rig::{self, add, compile};
use crate::support::assert_error;

const ADD: &str = "KERNEL void add(u32 a, u32 *x, u32 n) { FOR_ALL(i, n) x[i] += a; }";

fn nvrtc_13() -> PathBuf {
    let name = ["STREAMEXEC_TEST_NVRTC_13", "CUDA_HOME"].into_iter().find_map(env::var_os);
    name.expect("CUDA_HOME has to name NVRTC 13").into()
}

/// NVRTC 13 is there, but nothing leads to it.
fn hidden() -> Machine {
    Machine::stand_in().without_nvrtc().with("STREAMEXEC_TEST_NVRTC_13", nvrtc_13())
}

fn check_portable(executor: &Executor) -> Result<()> {
    let (module, stream) = (compile(executor, Source::portable(ADD))?, executor.stream()?);
    let x = stream.upload(&[1, 2])?;
    add(&stream, &module.kernel("add")?, 3, &x)?;
    stream.download(&x).map(|found| assert_eq!(found, [4, 5]))
}

fn with_option(path: &Path) -> Result<Executor> {
    let platform = Manager::with_linked().platform("cuda")?;
    platform.initialize(&Options::new().with("NVRTC", path.to_str().unwrap()))?;
    platform.executor(0)
}

#[test]
fn without_nvrtc_all_else_works_and_compiling_says_what_to_install() {
    alone([|| Machine::stand_in().without_nvrtc()], || {
        let executor = streamexec::open("cuda")?;
        for source in [Source::portable(ADD), Source::text(cuda::CUDA_C, "")] {
            let words = [
                "NVRTC was not found",
                "under /nowhere",
                "pip install --target DIR nvidia-cuda-nvrtc`",
            ];
            assert_error(compile(&executor, source), Unsupported, &words);
        }
        let compiling = Selector::new("auto").require_format(Format::PORTABLE).open()?;
        assert_ne!(compiling.platform_name(), "cuda");
        for name in Suite::names() {
            let outcome = Suite::new(cuda::registration()).run(name);
            let compiles = name.starts_with("kernels::") || name.starts_with("dialect::");
            let is_skipped = matches!(outcome, Outcome::Skipped(_)) && compiles;
            assert!(outcome == Outcome::Passed || is_skipped, "{name}: {outcome:?}");
        }
        Ok(())
    });
}

#[test]
#[ignore = "needs NVRTC"]
fn a_cubin_runs_without_nvrtc() {
    alone([hidden], || {
        let text = "extern \"C\" __global__ void add(int a, int *x, int n) { if (threadIdx.x < n) *x += a; }";
        let cubin =
            compile(&with_option(&nvrtc_13())?, Source::text(cuda::CUDA_C, text))?.binary()?;
        let executor = streamexec::open("cuda")?;
        let (module, stream) = (compile(&executor, cubin)?, executor.stream()?);
        let x = stream.upload(&[1])?;
        add(&stream, &module.kernel("add")?, 3, &x)?;
        stream.download(&x).map(|found| assert_eq!(found, [4]))
    });
}

#[test]
#[ignore = "needs NVRTC"]
fn a_portable_binary_and_a_warm_cache_need_no_nvrtc_but_their_architecture() -> Result<()> {
    use streamexec_tests::checks::binaries::{of, run, source};
    // A process keeps an NVRTC that it has loaded, so this takes two.
    let Some(file) = std::env::var_os("STREAMEXEC_TEST_BINARY") else {
        let machine = hidden();
        for _ in 0..2 {
            let mut test = machine.this_test();
            let (succeeded, out, err) = crate::support::outcome(
                test.env("STREAMEXEC_TEST_BINARY", machine.path().join("sums.bin")),
            );
            assert!(succeeded && out.contains(" 1 passed"), "{out}{err}");
        }
        return Ok(());
    };
    let Ok(bytes) = fs::read(&file) else {
        fs::write(file, compile(&with_option(&nvrtc_13())?, source())?.binary()?.as_binary()?)
            .unwrap();
        return Ok(());
    };
    let (same, older) = (streamexec::open("cuda:1")?, streamexec::open("cuda:2")?);
    run(&compile(&same, of(&bytes))?).and_then(|()| run(&compile(&same, source())?))?;
    assert_error(
        compile(&older, of(&bytes)),
        streamexec::ErrorKind::Compile,
        &["for sm_90", "is sm_75"],
    );
    assert_error(compile(&older, source()), Unsupported, &["NVRTC was not found"]);
    Ok(())
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_is_found_on_the_loaders_path() {
    let linked = || {
        let (machine, wheel) = (Machine::stand_in(), nvrtc_13().join("nvidia/cu13/lib"));
        for name in ["libnvrtc.so.13", "libnvrtc-builtins.so.13.0"] {
            std::os::unix::fs::symlink(wheel.join(name), machine.path().join(name)).unwrap();
        }
        machine.with("CUDA_HOME", " ")
    };
    alone([linked], || check_portable(&streamexec::open("cuda")?));
}

#[test]
#[ignore = "needs NVRTC"]
fn a_stale_cuda_home_does_not_hide_cuda_path() {
    alone([|| hidden().with("CUDA_PATH", nvrtc_13())], || {
        check_portable(&streamexec::open("cuda")?)
    });
}

#[test]
#[ignore = "needs NVRTC"]
fn the_option_names_a_file_or_any_folder_above_it() {
    alone([hidden], || {
        for inside in ["nvidia/cu13/lib/libnvrtc.so.13", "nvidia/cu13/lib", "nvidia/cu13/", ""] {
            check_portable(&with_option(&nvrtc_13().join(inside))?)?;
        }
        assert_error(with_option("/nowhere".as_ref()), InvalidArgument, &["there is no NVRTC"]);
        let no_library = check_portable(&with_option("/etc/passwd".as_ref())?);
        assert_error(no_library, LibraryMissing, &["/etc/passwd"]);
        Ok(())
    });
}

#[test]
#[ignore = "needs NVRTC"]
fn an_nvrtc_that_does_not_suit_is_named_and_an_older_one_serves() {
    let too_new = || Machine::oldest().without_nvrtc().with("CUDA_HOME", nvrtc_13());
    let volta = || hidden().with("CUDA_HOME", nvrtc_13()).with("STAND_IN_ARCHITECTURE", "70");
    alone([too_new, volta], || {
        let executor = streamexec::open("cuda")?;
        let why = match &*executor.description().driver_version {
            "12.0" => "NVRTC 13.0 is too new for the driver",
            _ => "NVRTC 13.0 no longer compiles for sm_70",
        };
        assert_error(check_portable(&executor), Unsupported, &[why, "nvidia-cuda-nvrtc-cu12"]);
        check_portable(&with_option(&nvrtc_12())?)
    });
}

/// The stand-in runs the PTX that comes with line information, so it cannot run this.
#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_12_0_gets_no_line_information_to_crash_on() {
    alone(
        [|| Machine::oldest().with("CUDA_HOME", nvrtc_12()).with("STAND_IN_ARCHITECTURE", "90")],
        || {
            assert_error(
                check_portable(&streamexec::open("cuda")?),
                Compile,
                &["needs a cubin with line information"],
            );
            Ok(())
        },
    );
}

#[test]
#[ignore = "needs NVRTC"]
fn a_device_that_is_newer_than_nvrtc_gets_ptx() {
    let blackwell = || hidden().with("CUDA_HOME", nvrtc_12()).with("STAND_IN_ARCHITECTURE", "120");
    alone([blackwell], || check_portable(&streamexec::open("cuda")?));
}

#[test]
#[ignore = "needs NVRTC"]
fn the_suite_passes_on_the_oldest_driver_with_its_nvrtc() {
    alone([Machine::oldest_or_real], || {
        let suite = rig::suite(0);
        Suite::names().for_each(|name| assert_eq!(suite.run(name), Outcome::Passed, "{name}"));
        Ok(())
    });
}

#[test]
#[ignore = "needs NVRTC"]
fn the_disk_cache_has_a_cubin_for_each_architecture_and_mends_itself() {
    alone([Machine::stand_in], || {
        let folder = Path::new(&env::var_os("STREAMEXEC_CACHE_DIR").unwrap()).join("modules");
        let entries = || {
            let all = fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().path());
            let with_inode = |path: PathBuf| (MetadataExt::ino(&path.metadata().unwrap()), path);
            std::collections::BTreeSet::from_iter(all.map(with_inode))
        };
        let use_all =
            || (0..3).try_for_each(|at| check_portable(&streamexec::open(&format!("cuda:{at}"))?));
        use_all()?;
        let first = entries();
        use_all()?;
        assert_eq!((first.len(), &first), (2, &entries()));
        first.iter().for_each(|(_, path)| fs::write(path, "damaged").unwrap());
        use_all()
    });
}

/// The portable source in a file: its fenced C, and its strings that start with a kernel.
fn sources_in(text: &str) -> impl Iterator<Item = &str> {
    let fenced = text.split("```c\n").skip(1).filter_map(|rest| rest.split("```").next());
    fenced.chain(text.split('"').filter(|part| part.trim_start().starts_with("KERNEL void")))
}

fn files_under(path: &Path, files: &mut Vec<PathBuf>) {
    match fs::read_dir(path) {
        Ok(entries) => entries.for_each(|entry| files_under(&entry.unwrap().path(), files)),
        Err(_) => files.push(path.to_owned()),
    }
}

/// The suite's own kernels are compiled, and run, by its cases on both architectures.
#[test]
#[ignore = "needs NVRTC"]
fn every_kernel_of_the_manual_examples_and_benchmarks_compiles_for_sm_75_and_sm_90() {
    alone([Machine::stand_in], || {
        let (root, mut files) = (Path::new(env!("CARGO_MANIFEST_DIR")).join(".."), Vec::new());
        for place in ["README.md", "docs", "crates/streamexec", "xtask/bench"] {
            files_under(&root.join(place), &mut files);
        }
        let texts = Vec::from_iter(files.iter().filter_map(|file| fs::read_to_string(file).ok()));
        let sources = Vec::from_iter(texts.iter().flat_map(|text| sources_in(text)));
        assert!(sources.len() >= 5, "{sources:?}");
        let native =
            |text: &'_ String| Some(text.split_once("r#\"")?.1.split_once("\"#")?.0.into());
        let native: Vec<String> = texts.iter().filter_map(native).collect();
        assert!(native.iter().any(|text| text.contains("__global__")));
        for (spec, capability) in [("cuda:0", "9.0"), ("cuda:2", "7.5")] {
            let executor = streamexec::open(spec)?;
            assert_eq!(executor.description().attributes["compute_capability"], capability);
            for source in &sources {
                assert!(!compile(&executor, Source::portable(*source))?.kernel_names().is_empty());
            }
            for source in native.iter().filter(|text| text.contains("__global__")) {
                compile(&executor, Source::text(cuda::CUDA_C, source))?;
            }
        }
        Ok(())
    });
}
