//! `cargo xtask`: the project's own commands.

mod api;
mod bench;
mod builds;
mod built;
mod bundle;
mod command;
mod compilers;
mod conformance;
mod headers;
mod install;
mod llama_cpp;
mod needs;
mod onnx;
mod package;
mod parts;
mod sanitize;
mod stress;
mod summary;
mod systems;
mod test;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};

/// The project's own commands.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
struct Arguments {
    #[command(subcommand)]
    task: Task,
    #[command(flatten)]
    limits: install::Limits,
}

#[derive(Subcommand)]
enum Task {
    /// Install what the tests need, run every test and lint, and print a summary
    Test {
        /// Test only core, the host and the simulator, unoptimised, and install nothing
        #[arg(long)]
        quick: bool,
    },
    /// Measure each speed target beside its peer
    Bench {
        /// Print one JSON document
        #[arg(long)]
        json: bool,
        /// Also draw the rows into this SVG file
        #[arg(long, value_name = "FILE")]
        chart: Option<PathBuf>,
        /// Run only the rows whose names contain this
        filter: Option<String>,
    },
    /// Check the ordering, the executor cache and the host's queues under many schedules
    Model {
        /// How many each scenario gets
        #[arg(long, default_value_t = 20_000)]
        schedules: u64,
    },
    /// Run the suites under AddressSanitizer, ThreadSanitizer and Oclgrind, and fail on any report
    Sanitize {
        /// Use only this one
        tool: Option<sanitize::Tool>,
    },
    /// Run random programs with faults on 8 threads, and watch memory, threads and descriptors
    Soak {
        /// How many commands the host gets
        #[arg(long, default_value_t = 10_000_000)]
        commands: u64,
    },
    /// Build every kernel with NVIDIA's, Intel's and AMD's compilers, and run the suite on more drivers
    Compilers {
        /// Run only these
        parts: Vec<compilers::Part>,
        /// Build only the sources whose names and macros contain this
        #[arg(long, value_name = "TEXT")]
        kernels: Option<String>,
    },
    /// Run on AArch64 under qemu, on Windows under Wine, over a network, and under torchrun and Slurm
    Systems {
        /// Run only these
        parts: Vec<systems::Part>,
    },
    /// Build the execution provider for ONNX Runtime, and print its path
    OnnxProvider,
    /// Build the Python wheel that carries it, and print its path
    OnnxWheel,
    /// Run all of ONNX's node tests on it, ResNet-50, and more random models
    OnnxTest {
        /// Where to run the node tests
        #[arg(default_values = ["host", "opencl"])]
        devices: Vec<String>,
    },
    /// Compare the public API with its snapshot
    Api {
        /// Add new items to the snapshot. A removal is still refused.
        #[arg(long)]
        update: bool,
    },
    /// Package the crates, and use them from outside: as packages, and through git
    PackageTest,
    /// Build one folder that tests and measures on a machine with a GPU, but no Rust or network
    GpuBundle,
}

fn main() -> ExitCode {
    // A backtrace would only push the summary off the screen.
    match perform() {
        Ok(()) => return ExitCode::SUCCESS,
        Err(error) => eprintln!("error: {error:#}"),
    }
    ExitCode::FAILURE
}

fn perform() -> Result<()> {
    let Arguments { task, limits } = Arguments::parse();
    install::LIMITS.get_or_init(|| limits);
    match task {
        Task::Test { quick: true } => test::quick(),
        Task::Test { quick: false } => test::all(),
        Task::Api { update } => {
            install::require(&[needs::PINNED_RUST]).and_then(|()| api::compare(update))
        }
        Task::Compilers { parts, kernels } => {
            compilers::check(&parts, &kernels.unwrap_or_default())
        }
        Task::Systems { parts } => systems::check(&parts),
        Task::OnnxProvider => onnx::provider().map(|library| println!("{}", library.display())),
        Task::OnnxWheel => onnx::wheel().map(|wheel| println!("{}", wheel.display())),
        Task::OnnxTest { devices } => onnx::test_all(&devices),
        Task::PackageTest => package::test(),
        Task::Model { schedules } => stress::model(schedules),
        Task::Sanitize { tool } => sanitize::all(tool),
        Task::Soak { commands } => stress::soak(commands),
        Task::GpuBundle => bundle::build().map(|folder| println!("{}", folder.display())),
        Task::Bench { json, chart, filter } => {
            bench::run_rows(json, chart.as_deref(), filter.as_deref().unwrap_or_default())
        }
    }
}
