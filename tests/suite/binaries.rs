//! Portable kernels on a machine with no compiler.

use std::env;
use std::process::Command;

use streamexec::backend::PortableBinary;
use streamexec::{ErrorKind, Format, Result};
use streamexec_tests::checks::binaries::{check, compile, of, run, source};

use crate::support::{assert_error, output};

#[test]
fn a_binary_loads_on_the_host_and_on_the_simulator() -> Result<()> {
    streamexec_sim::register()?;
    let bytes = check(&streamexec::open("host")?)?;
    run(&compile(&streamexec::open("sim")?, of(&bytes))?)
}

#[test]
#[ignore = "needs an OpenCL driver"]
fn a_binary_loads_only_under_the_opencl_driver_that_made_it() -> Result<()> {
    let (opencl, host) = (streamexec::open("opencl")?, streamexec::open("host")?);
    let own = of(&check(&opencl)?);
    assert_error(compile(&host, own.clone()), ErrorKind::Compile, &["is for opencl, not host"]);
    let mut other = PortableBinary::read(&own, "opencl")?;
    other.target = "another card".into();
    assert_error(
        compile(&opencl, other.to_source()),
        ErrorKind::Compile,
        &["is for another card, and this is"],
    );
    Ok(())
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_binary_needs_only_the_instructions_that_it_was_compiled_for() -> Result<()> {
    let host = streamexec::open("host")?;
    let built_for = |processor| {
        compile(&host, source().with_compiler_option(format!("-march={processor}")))?.binary()
    };
    let mut oldest = PortableBinary::read(&built_for("x86-64")?, "host")?;
    assert_eq!(oldest.target, "x86_64-linux");
    run(&compile(&host, oldest.to_source())?)?;
    // No processor has the sets of both.
    let refusals =
        ["bdver2", "sapphirerapids"].map(|it| compile(&host, built_for(it).unwrap()).err());
    assert!(
        refusals
            .iter()
            .flatten()
            .any(|error| error.to_string().contains("which this processor lacks")),
        "{refusals:?}"
    );
    oldest.target = "aarch64-linux".into();
    assert_error(compile(&host, oldest.to_source()), ErrorKind::Compile, &["is for aarch64-linux"]);
    Ok(())
}

#[test]
fn a_binary_and_a_warm_cache_need_no_compiler() -> Result<()> {
    const FILE: &str = "STREAMEXEC_TEST_BINARY";
    if let Some(file) = env::var_os(FILE) {
        let host = streamexec::open("host")?;
        if host.description().capabilities.loads(&Format::PORTABLE) {
            std::fs::write(file, compile(&host, source())?.binary()?.as_binary()?).unwrap();
            return Ok(());
        }
        run(&compile(&host, of(&std::fs::read(file).unwrap()))?)?;
        run(&compile(&host, source())?)?;
        for uncached in [source().with_define("T", "f32"), source().with_compiler_option("-O1")] {
            assert_error(compile(&host, uncached), ErrorKind::Unsupported, &["install gcc"]);
        }
        println!("with no compiler");
        return Ok(());
    }
    let folder = tempfile::tempdir().unwrap();
    let mut again = Command::new(env::current_exe().unwrap());
    again.args(["--exact", std::thread::current().name().unwrap(), "--nocapture"]);
    again.env(FILE, folder.path().join("sums.bin")).env("STREAMEXEC_CACHE_DIR", folder.path());
    output(again.env_remove("CC"));
    assert!(output(again.env("PATH", "")).contains("with no compiler"));
    Ok(())
}
