//! Builds, tests and packages the execution provider for ONNX Runtime.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::built::{Built, build};
use crate::command::{empty_folder, is_thorough, root, run, speed_up_drivers};
use crate::install::require;
use crate::needs::{self, COMPILER, NVRTC, Need, OCLGRIND, PIP, POCL, POCL_ICD, Source};

const SUITES: &str = "the tests of the provider for ONNX Runtime";

pub const RUNTIME: Need = Need {
    name: "ONNX Runtime, ONNX and pytest",
    suites: SUITES,
    is_present: || needs::python_folder("onnx").is_dir(),
    source: Source::Python(
        "onnx",
        "onnxruntime==1.32.* onnx==1.24.* pytest huggingface_hub safetensors",
    ),
};

pub const OLD_RUNTIME: Need = Need {
    name: "ONNX Runtime 1.23, which is too old for the provider",
    suites: SUITES,
    is_present: || needs::python_folder("old-runtime").is_dir(),
    source: Source::Python("old-runtime", "--no-deps --no-compile onnxruntime==1.23.*"),
};

/// The wheels have none.
pub const HEADERS: Need = Need {
    name: "ONNX Runtime's headers (conda-forge's onnxruntime-cpp, through micromamba)",
    suites: "the check of the provider's declarations",
    is_present: || headers().is_dir(),
    source: Source::Conda("onnxruntime", "onnxruntime-cpp=1.24.*=*cpu"),
};

pub const MODELS: Need = Need {
    name: "all-MiniLM-L6-v2 and ResNet-50 (from the Hugging Face Hub)",
    suites: SUITES,
    is_present: || models().is_dir(),
    source: Source::Built(fetch_models),
};

pub const FOR_TESTS: [Need; 7] = [COMPILER, POCL, OCLGRIND, NVRTC, RUNTIME, OLD_RUNTIME, MODELS];

pub fn headers() -> PathBuf {
    needs::conda_folder("onnxruntime").join("include/onnxruntime/core/session")
}

pub fn models() -> PathBuf {
    needs::cache_folder().join("onnx")
}

fn package() -> PathBuf {
    root().join("crates/streamexec-onnx/python")
}

fn python(folders: &[PathBuf]) -> Result<Command> {
    let mut python = Command::new("python3");
    python.env("PYTHONPATH", std::env::join_paths(folders)?).env("PYTHONDONTWRITEBYTECODE", "1");
    // The runtime's wheel for Linux reports its use unless it is told not to.
    python.env("ORT_DISABLE_TELEMETRY", "1");
    python.env_remove("STREAMEXEC_DEVICE").env_remove("STREAMEXEC_PLUGIN_PATH");
    Ok(python)
}

fn fetch_models() -> Result<()> {
    let partial = empty_folder("test-cache/onnx.partial")?;
    let mut fetch = python(&[needs::python_folder("onnx")])?;
    fetch.arg(root().join("xtask/onnx_models.py")).arg(&partial);
    run(fetch.env("HF_HUB_CACHE", needs::models_folder()).stdout(std::io::stderr()))?;
    Ok(fs::rename(partial, models())?)
}

pub fn provider() -> Result<PathBuf> {
    Ok(build("--release --package streamexec-onnx")?.file("streamexec_onnx")?.into())
}

/// Python, with all that `tests/onnx` looks for.
fn tests_on(provider: &Path, built: &Built) -> Result<impl Fn(&str) -> Result<Command>> {
    let stand_in = built.file("cuda_stand_in")?;
    Ok(move |words: &str| {
        let mut tests = python(&[needs::python_folder("onnx"), package()])?;
        tests.args(words.split(' ')).current_dir(root().join("tests/onnx"));
        tests
            .env("STREAMEXEC_TEST_ONNX_PROVIDER", provider)
            .env("STREAMEXEC_TEST_STAND_IN", stand_in);
        tests.env("STREAMEXEC_TEST_OLD_RUNTIME", needs::python_folder("old-runtime"));
        tests
            .env("STREAMEXEC_TEST_ONNX_MODELS", models())
            .env("CUDA_HOME", needs::nvrtc_folder("13"));
        tests.env("STREAMEXEC_CACHE_DIR", needs::cache_folder());
        Ok(tests)
    })
}

/// They expect PoCL's device, and no GPU.
fn pytest(tests: impl Fn(&str) -> Result<Command>) -> Result<Command> {
    let mut pytest = tests("-m pytest --quiet -p no:cacheprovider")?;
    pytest.env("OCL_ICD_VENDORS", POCL_ICD).env("CUDA_VISIBLE_DEVICES", "");
    Ok(pytest)
}

pub fn test_sample(built: &Built) -> Result<()> {
    let tests = tests_on(built.file("streamexec_onnx")?, built)?;
    run(&mut pytest(&tests)?)?;
    let sample = if is_thorough() { "--every 5 --least 200" } else { "--every 10 --least 100" };
    run(&mut tests(&format!("nodes.py host {sample}"))?)?;
    let mut on_opencl = tests("nodes.py opencl --every 40 --least 20")?;
    run(speed_up_drivers(&mut on_opencl).env("OCL_ICD_VENDORS", POCL_ICD))
}

pub fn test_all(devices: &[String]) -> Result<()> {
    let provider = require(&FOR_TESTS).and_then(|()| provider())?;
    let built = build("--package cuda-stand-in")?;
    let tests = tests_on(&provider, &built)?;
    let nodes = run(tests("nodes.py")?.args(devices));
    nodes.and(run(pytest(&tests)?.env("STREAMEXEC_TEST_THOROUGH", "1")))
}

pub fn wheel() -> Result<PathBuf> {
    ensure!(cfg!(target_os = "linux"), "the wheel is only for Linux");
    let (library, folder) =
        (require(&[PIP]).and_then(|()| provider())?, empty_folder("onnx-wheel")?);
    let source = folder.join("source");
    run(Command::new("cp").arg("-r").arg(package()).arg(&source))?;
    fs::copy(library, source.join("streamexec_onnx/libstreamexec_onnx.so"))?;
    for licence in ["LICENSE-APACHE", "LICENSE-MIT"] {
        fs::copy(root().join(licence), source.join(licence))?;
    }
    // The library is tied to a system, but to no version of Python.
    let tag = format!("[bdist_wheel]\nplat_name = linux_{}\n", std::env::consts::ARCH);
    fs::write(source.join("setup.cfg"), tag)?;
    let mut build = python(&[])?;
    build.args("-m pip wheel --quiet --no-deps --wheel-dir".split(' ')).arg(&folder).arg(source);
    run(build.stdout(std::io::stderr()))?;
    let mut files = fs::read_dir(folder)?.flatten().map(|entry| entry.path());
    files.find(|file| file.extension().is_some_and(|it| it == "whl")).context("no wheel was built")
}

/// Installs the wheel with what it depends on into a new folder, and runs the manual's sample there.
pub fn try_wheel(folder: &Path) -> Result<()> {
    let (wheel, installed) =
        (require(&[RUNTIME, MODELS]).and_then(|()| wheel())?, folder.join("installed"));
    run(python(&[])?
        .args("-m pip install --quiet --target".split(' '))
        .arg(&installed)
        .arg(wheel))?;
    ensure!(installed.join("streamexec_onnx/py.typed").exists(), "the wheel lacks py.typed");
    let manual = fs::read_to_string(root().join("docs/onnx.md"))?;
    let sample = manual.split("```").find_map(|block| block.strip_prefix("python\n"));
    let program = format!(
        "import numpy\n\
         names = ['input_ids', 'attention_mask', 'token_type_ids']\n\
         inputs = dict.fromkeys(names, numpy.ones((1, 5), numpy.int64))\n\
         {}\
         assert session.get_providers()[0] == streamexec_onnx.NAME\n\
         cpu = onnxruntime.InferenceSession('model.onnx', providers=['CPUExecutionProvider'])\n\
         numpy.testing.assert_allclose(outputs, cpu.run(None, inputs), atol=1e-4)\n",
        sample.context("the manual has no sample")?
    );
    fs::copy(models().join("minilm.onnx"), folder.join("model.onnx"))?;
    let mut python = python(&[installed])?;
    run(python
        .args(["-c", &program])
        .current_dir(folder)
        .env("STREAMEXEC_CACHE_DIR", folder.join("cache")))
}
