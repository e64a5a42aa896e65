//! Checks a device on a system that the other tests do not reach: DEVICE CHECK...

#[path = "../suite/tiny_models.rs"]
mod tiny_models;

use streamexec::{Executor, Format, Manager, PluginConfig, Result, Selector};
use streamexec_tests::checks::{binaries, blas, dialect, host_maths, manual, random_kernels, rng};

fn with_blas(spec: &str, provider: &str) -> Result<Executor> {
    Selector::new(spec).with_plugins(PluginConfig::new().with("blas", provider)).open()
}

fn check(spec: &str, name: &str) -> Result<()> {
    let executor = &Manager::global().open(spec)?;
    // Otherwise much would be skipped.
    let can = &executor.description().capabilities;
    assert!(can.loads(&Format::PORTABLE), "{:?}", can.missing_formats);
    match name.split_once('=') {
        Some(("blas", provider)) => {
            let executor = with_blas(spec, provider)?;
            blas::check(&executor).and_then(|()| tiny_models::check_with_blas(&executor))
        }
        _ if name == "dialect" => {
            host_maths::check(executor)?;
            dialect::right_source_gives_right_results(executor, 1)?;
            random_kernels::agree_with_unoptimised_c(executor, 1, 1)?;
            manual::check(executor).and_then(|()| binaries::check(executor)).map(drop)
        }
        _ if name == "rng" => rng::check(executor),
        _ if name == "models" => tiny_models::check_each_kernel(executor),
        _ => panic!("there is no check {name}"),
    }
}

fn main() -> Result<()> {
    let words = Vec::from_iter(std::env::args().skip(1));
    let (spec, names) = words.split_first().expect("a device");
    names
        .iter()
        .try_for_each(|name| check(spec, name).map(|()| println!("{spec}: {name} is right")))
}
