//! NVRTC, the compiler of NVIDIA's OpenCL driver, `ptxas` behind both, and the driver's symbols.

use std::collections::BTreeSet;
use std::ffi::{CStr, CString, c_char};
use std::fs;
use std::path::Path;
use std::process::Command;
use std::ptr::null;

use anyhow::{Result, ensure};
use libloading::Library;
use streamexec::Source;
use streamexec::backend::PortableBinary;

use crate::shipped::root;
use crate::tool::{Target, in_child, opencl_gpu, run, write_opencl};

/// The CUDA backend compiles, so the process needs the stand-in as its driver.
pub fn cuda_targets(ptxas: &Path) -> Result<Vec<Target>> {
    let listed = run(Command::new(ptxas).arg("--list-arch"), root())?;
    let mut all = listed.split_whitespace().map(str::parse).collect::<Result<Vec<u32>, _>>()?;
    all.sort_unstable();
    ensure!(all.first() == Some(&75), "ptxas starts at another architecture than sm_75: {all:?}");
    let executor = streamexec::open("cuda:0")?;
    let target = |number| {
        let (executor, ptxas) = (executor.clone(), ptxas.to_owned());
        let build = move |source: &Source, folder: &Path| {
            let source = source.clone().with_compiler_option(format!("-arch=compute_{number}"));
            // SAFETY: the source is our own.
            let binary = unsafe { executor.compile(source) }?.binary()?;
            let ptx = PortableBinary::read(&binary, "cuda")?.code;
            fs::write(folder.join("kernel.ptx"), ptx.strip_suffix(b"\0").unwrap_or(&ptx))?;
            assemble(Command::new(&ptxas).arg(format!("--gpu-name=sm_{number}")), folder)
        };
        Target { name: format!("cuda sm_{number}"), has_f64: true, build: Box::new(build) }
    };
    Ok(all.into_iter().map(target).collect())
}

pub fn opencl_target(ptxas: &Path, driver: &Path) -> Target {
    let mut gpu = opencl_gpu("3.0", "cl_nv_device_attribute_query");
    gpu.attributes.insert("compute_capability".into(), "9.0".into());
    let (ptxas, library) = (ptxas.to_owned(), driver.join("libnvidia-nvvm.so.4"));
    let build = move |source: &Source, folder: &Path| {
        let own = write_opencl(&gpu, source, folder)?;
        let options = format!("-nv-m64 -cl-nv-cstd=CL1.2 -cl-nv-arch sm_90 {own}");
        run(in_child("nvidia-opencl")?.arg(&library).arg(options), folder)?;
        assemble(Command::new(&ptxas).arg("--gpu-name=sm_90"), folder)
    };
    Target { name: "opencl NVIDIA sm_90".into(), has_f64: true, build: Box::new(build) }
}

fn assemble(ptxas: &mut Command, folder: &Path) -> Result<()> {
    let log = run(ptxas.args(["--verbose", "kernel.ptx"]), folder)?;
    let spills = Vec::from_iter(log.lines().filter(|line| line.contains("spill stores")));
    let is_clean = |line: &&str| line.contains(" 0 bytes spill stores");
    ensure!(!spills.is_empty(), "ptxas reports on no kernel:\n{log}");
    ensure!(spills.iter().all(is_clean), "it spills:\n{log}");
    Ok(())
}

/// Compiles `kernel.cl` to `kernel.ptx`. NVIDIA does not document this entry point.
pub fn compile_opencl(library: &Path, options: &str) -> Result<()> {
    type Text = *const c_char;
    type Compile =
        unsafe extern "C" fn(*const Text, u32, *const usize, Text, *mut Text, *mut Text) -> i32;
    let (source, options) = (CString::new(fs::read("kernel.cl")?)?, CString::new(options)?);
    let (mut log, mut ptx) = (null(), null());
    // SAFETY: the library is NVIDIA's, of the one release in which the function was seen to have
    // this type. It gives C strings, which are read before it is unloaded.
    unsafe {
        let library = Library::new(library)?;
        let compile = library.get::<Compile>("NvCliCompileProgram")?;
        let status = compile(
            &source.as_ptr(),
            1,
            &source.count_bytes(),
            options.as_ptr(),
            &mut log,
            &mut ptx,
        );
        let text = |text: Text| if text.is_null() { c"" } else { CStr::from_ptr(text) };
        ensure!(status == 0, "{}", text(log).to_string_lossy());
        Ok(fs::write("kernel.ptx", text(ptx).to_bytes())?)
    }
}

/// Looks for each entry point that the backend and the provider `cublas` name, and counts them.
pub fn check_symbols(driver: &Path) -> Result<usize> {
    let files = ["streamexec-cuda/src/api.rs", "streamexec-plugins/src/blas/cublas.rs"];
    let texts = files.map(|file| fs::read_to_string(root().join("crates").join(file)));
    let text = texts.into_iter().collect::<Result<String, _>>()?;
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let is_call =
        |word: &&str| word.strip_prefix("cu").is_some_and(|it| it.starts_with(char::is_uppercase));
    let calls = BTreeSet::from_iter(words.filter(is_call).filter(|word| *word != "cuBLAS"));
    ensure!(calls.contains("cuLaunchKernel"), "the table of entry points has moved");
    // SAFETY: the library is NVIDIA's, and its symbols are only addresses here.
    let lacking = unsafe {
        let library = Library::new(driver.join("libcuda.so.1"))?;
        Vec::from_iter(calls.iter().filter(|call| library.get::<*const ()>(**call).is_err()))
    };
    ensure!(lacking.is_empty(), "NVIDIA's driver has no {lacking:?}");
    Ok(calls.len())
}
