//! Measures each speed target beside its peer. A miss is a result, and not an error.

mod allocations;
mod bandwidth;
mod blas;
mod chart;
mod collectives;
mod cuda;
mod dialect;
mod dnn;
mod fft;
mod gpt2;
mod growth;
mod instructions;
mod latency;
mod launches;
mod layers;
mod llm;
mod machine;
mod null;
mod onnx;
mod pipeline;
mod pool;
mod row;
mod served;
mod sharing;
mod starting;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use serde_json::json;
use streamexec::plugins::bf16;
use streamexec_llm::Weights::{Q4_0, Q8_0, Stored};
use streamexec_tests::jobs;

use crate::dialect::Weights;
use crate::row::{Goal, Measured, Row, Skipped, line};

#[derive(Parser)]
struct Arguments {
    #[arg(long)]
    json: bool,
    /// Draw the rows into this SVG file
    #[arg(long)]
    chart: Option<std::path::PathBuf>,
    #[arg(default_value = "")]
    filter: String,
    /// Be our side of the row for the topology
    #[arg(long, hide = true)]
    read_topology: Option<std::path::PathBuf>,
    /// Be a side of the row for tracing
    #[arg(long, hide = true)]
    serve_gpt2: bool,
    /// Be a rank of the all-reduce of so many bytes
    #[arg(long, hide = true)]
    serve_all_reduce: Option<usize>,
    /// Be a new process that loads a module, or lists names or devices
    #[arg(long, hide = true)]
    serve_start: Option<String>,
    /// Only name the rows
    #[arg(long)]
    list: bool,
}

type Benchmark = (&'static str, Goal, fn() -> Result<Measured>);

const TENFOLD: Goal = Goal::CostsAtMost(12.0);
/// For jobs in which each step searches a tree.
const TENFOLD_JOB: Goal = Goal::CostsAtMost(15.0);

const ALL: &[Benchmark] = &[
    ("host: completed empty launch, three buffers", Goal::FasterBy(20.0), launches::host),
    ("host: launch two groups and wait", Goal::FasterBy(10.0), latency::empty_groups),
    (
        "host: two groups and wait, beside a rayon worker",
        Goal::FasterBy(1.0),
        latency::inside_rayons_pool,
    ),
    ("host: two groups of 20 us", Goal::FasterBy(1.0), latency::busy_groups),
    ("host: two groups and wait, after 1 ms idle", Goal::FasterBy(4.0), latency::after_idling),
    ("host: portable softmax, 1M elements", Goal::FasterBy(2.0), layers::softmax),
    ("host: portable layer norm, 1M elements", Goal::FasterBy(2.0), layers::norm),
    ("host: portable GELU, 1M elements", Goal::FasterBy(1.3), layers::gelu),
    ("host: portable saxpy, 256 MiB", Goal::FasterBy(0.95), bandwidth::saxpy),
    ("host: portable copy kernel, 256 MiB", Goal::FasterBy(0.95), bandwidth::copy_kernel),
    ("host: stream copy, 256 MiB", Goal::FasterBy(0.95), bandwidth::stream_copy),
    (
        "opencl: completed empty launch, the same kernel",
        Goal::CostsAtMost(1.05),
        launches::opencl_native,
    ),
    (
        "opencl: completed empty launch, portable",
        Goal::CostsAtMost(1.05),
        launches::opencl_portable,
    ),
    ("pool: allocate and drop 1 MiB", Goal::CostsAtMost(2.0), pool::pair),
    ("pool: peak reserved on a GPT-2 trace", Goal::CostsAtMost(1.25), pool::gpt2_trace),
    (
        "core: its own cost of a launch, three buffers",
        Goal::CostsAtMost(2.0 / 3.0),
        instructions::launch,
    ),
    ("core: look up a cached executor", Goal::CostsAtMost(2.0), sharing::look_up),
    ("core: two threads launch with frozen weights", Goal::FasterBy(1.7), sharing::two_threads),
    ("core: a pipeline with automatic ordering", Goal::FasterBy(0.95), pipeline::on_the_host),
    ("growth: 100,000 streams, time", TENFOLD, || growth::time(growth::streams, 100_000)),
    ("growth: 100,000 streams, memory", TENFOLD, || growth::memory(growth::streams, 100_000)),
    ("growth: 100,000 live buffers, time", TENFOLD, || growth::time(growth::buffers, 100_000)),
    ("growth: 100,000 live buffers, memory", TENFOLD, || growth::memory(growth::buffers, 100_000)),
    ("growth: 100,000 views of one buffer, time", TENFOLD, || growth::time(growth::views, 100_000)),
    ("growth: 100,000 views of one buffer, memory", TENFOLD, || {
        growth::memory(growth::views, 100_000)
    }),
    ("growth: 100,000 queued commands, time", TENFOLD, || growth::time(growth::commands, 100_000)),
    ("growth: 100,000 queued commands, memory", TENFOLD, || {
        growth::memory(growth::commands, 100_000)
    }),
    ("growth: 100,000 graph nodes, time", TENFOLD, || growth::time(growth::nodes, 100_000)),
    ("growth: 100,000 graph nodes, memory", TENFOLD, || growth::memory(growth::nodes, 100_000)),
    ("growth: 10,000 rows behind a gate, time", TENFOLD_JOB, || {
        growth::time(jobs::appended_rows, 10_000)
    }),
    ("growth: 10,000 rows behind a gate, memory", TENFOLD_JOB, || {
        growth::memory(jobs::appended_rows, 10_000)
    }),
    ("growth: 20,000 drops over the limit, time", TENFOLD_JOB, || {
        growth::time(jobs::drops_over_the_limit, 20_000)
    }),
    ("growth: 20,000 drops over the limit, memory", TENFOLD_JOB, || {
        growth::memory(jobs::drops_over_the_limit, 20_000)
    }),
    ("growth: 20,000 requests among holes, time", TENFOLD_JOB, || {
        growth::time(jobs::requests_among_holes, 20_000)
    }),
    ("growth: 20,000 requests among holes, memory", TENFOLD_JOB, || {
        growth::memory(jobs::requests_among_holes, 20_000)
    }),
    ("growth: 20,000 graph variables, time", TENFOLD_JOB, || growth::time(jobs::variables, 20_000)),
    ("growth: 20,000 graph variables, memory", TENFOLD_JOB, || {
        growth::memory(jobs::variables, 20_000)
    }),
    ("growth: 10,000 streams with Philox, time", TENFOLD_JOB, || {
        growth::time(jobs::streams_with_philox, 10_000)
    }),
    ("growth: 10,000 streams with Philox, memory", TENFOLD_JOB, || {
        growth::memory(jobs::streams_with_philox, 10_000)
    }),
    ("start: load a cached host module", Goal::FasterBy(10.0), starting::cached_module),
    ("start: list the platforms' names", Goal::CostsAtMost(0.0), starting::names),
    ("host: replay 100 empty kernels", Goal::FasterBy(2.0), launches::replayed),
    ("blas: SGEMM at n=1024", Goal::FasterBy(0.9), || blas::square("host")),
    ("blas: SGEMM at m=1, k=768, n=3072", Goal::FasterBy(0.9), || blas::rows(1, false)),
    ("blas: SGEMM at m=2, k=768, n=3072", Goal::FasterBy(0.9), || blas::rows(2, false)),
    ("blas: the same with B transposed, m=2", Goal::FasterBy(0.9), || blas::rows(2, true)),
    ("blas: SGEMM at m=8, k=768, n=3072", Goal::FasterBy(0.9), || blas::rows(8, false)),
    ("blas: the same with B transposed, m=8", Goal::FasterBy(0.9), || blas::rows(8, true)),
    ("blas: SGEMM at m=16, k=768, n=3072", Goal::FasterBy(0.9), || blas::rows(16, false)),
    ("blas: the same with B transposed, m=16", Goal::FasterBy(0.9), || blas::rows(16, true)),
    ("blas: 2 rows at once, f32 weights", Goal::FasterBy(1.0), || {
        blas::beside_single_rows(2, |x| x)
    }),
    ("blas: 8 rows at once, f32 weights", Goal::FasterBy(1.0), || {
        blas::beside_single_rows(8, |x| x)
    }),
    ("blas: 16 rows at once, f32 weights", Goal::FasterBy(1.0), || {
        blas::beside_single_rows(16, |x| x)
    }),
    ("blas: 2 rows at once, bf16 weights", Goal::FasterBy(1.0), || {
        blas::beside_single_rows(2, bf16::from_f32)
    }),
    ("blas: 8 rows at once, bf16 weights", Goal::FasterBy(1.0), || {
        blas::beside_single_rows(8, bf16::from_f32)
    }),
    ("blas: 16 rows at once, bf16 weights", Goal::FasterBy(1.0), || {
        blas::beside_single_rows(16, bf16::from_f32)
    }),
    ("blas: portable SGEMM at n=1024", Goal::FasterBy(0.75), || blas::square("portable")),
    ("blas: portable SGEMM at n=1024 on PoCL", Goal::FasterBy(1.0), blas::beside_clblast),
    ("dialect: Q4_0 mat-vec, in cache", Goal::CostsAtMost(1.15), || dialect::in_cache(Weights::Q4)),
    ("dialect: Q4_0 mat-vec, out of cache", Goal::CostsAtMost(1.15), || {
        dialect::out_of_cache(Weights::Q4)
    }),
    ("dialect: Q8_0 mat-vec, in cache", Goal::CostsAtMost(1.15), || dialect::in_cache(Weights::Q8)),
    ("dialect: Q8_0 mat-vec, out of cache", Goal::CostsAtMost(1.15), || {
        dialect::out_of_cache(Weights::Q8)
    }),
    ("dialect: f16 mat-vec, in cache", Goal::CostsAtMost(1.3), || dialect::in_cache(Weights::F16)),
    ("dialect: f16 mat-vec, out of cache", Goal::CostsAtMost(1.3), || {
        dialect::out_of_cache(Weights::F16)
    }),
    (
        "dialect: causal attention over 512 tokens",
        Goal::CostsAtMost(1.1),
        dialect::causal_attention,
    ),
    ("dialect: one query over 512 tokens", Goal::CostsAtMost(2.0), dialect::one_query),
    ("gpt2: a step beside PyTorch", Goal::FasterBy(1.2), gpt2::pytorch),
    ("gpt2: a step beside the memory's speed", Goal::FasterBy(0.8), gpt2::ceiling),
    ("gpt2: a step with tracing on", Goal::FasterBy(0.97), gpt2::traced),
    ("llm: decoding in 16 bits", Goal::FasterBy(1.1), || llm::decode(Stored, llm::SHORT)),
    ("llm: decoding in Q8_0", Goal::FasterBy(1.1), || llm::decode(Q8_0, llm::SHORT)),
    ("llm: decoding in Q4_0", Goal::FasterBy(1.0), || llm::decode(Q4_0, llm::SHORT)),
    ("llm: decoding in 16 bits after 512 tokens", Goal::FasterBy(1.1), || {
        llm::decode(Stored, llm::LONG)
    }),
    ("llm: decoding in Q8_0 after 512 tokens", Goal::FasterBy(1.1), || {
        llm::decode(Q8_0, llm::LONG)
    }),
    ("llm: decoding in Q4_0 after 512 tokens", Goal::FasterBy(1.0), || {
        llm::decode(Q4_0, llm::LONG)
    }),
    ("llm: reading 512 tokens in 16 bits", Goal::FasterBy(1.0), llm::read),
    ("llm: eight requests together", Goal::FasterBy(4.0), llm::together),
    ("llm: peak memory in 16 bits", Goal::CostsAtMost(1.1), || llm::memory(Stored)),
    ("llm: peak memory in Q8_0", Goal::CostsAtMost(1.1), || llm::memory(Q8_0)),
    ("llm: peak memory in Q4_0", Goal::CostsAtMost(1.1), || llm::memory(Q4_0)),
    ("trace: empty launch once tracing is off again", Goal::CostsAtMost(1.03), launches::untraced),
    ("abi: empty launch on the exported host", Goal::CostsAtMost(1.25), launches::exported),
    ("machine: take the next stream", Goal::CostsAtMost(2.0), machine::next_stream),
    ("machine: lease and release", Goal::CostsAtMost(10.0), machine::lease),
    ("machine: read a tree of 128 CPUs", Goal::CostsAtMost(1.0), machine::topology),
    ("mpi: all-reduce of 64 MiB, two ranks", Goal::CostsAtMost(1.1), || collectives::large(2)),
    ("mpi: all-reduce of 64 MiB, four ranks", Goal::CostsAtMost(1.1), || collectives::large(4)),
    ("mpi: all-reduce of 4 KiB, two ranks", Goal::AddsAtMost(5e-6), collectives::small),
    ("cuda: completed empty launch, three buffers", Goal::CostsAtMost(1.05), cuda::launch),
    ("cuda: the same beside cudarc's safe launch", Goal::FasterBy(1.0), cuda::safe_launch),
    ("cuda: replay 100 empty kernels", Goal::CostsAtMost(1.05), cuda::replay),
    ("cuda: allocate and drop 1 MiB", Goal::FasterBy(5.0), cuda::allocation),
    ("cuda: pinned upload, 256 MiB", Goal::FasterBy(0.98), cuda::upload),
    ("cuda: pinned download, 256 MiB", Goal::FasterBy(0.98), cuda::download),
    ("cuda: upload, kernel and download pipelined", Goal::FasterBy(0.95), cuda::pipeline),
    ("dialect: Q4_0 mat-vec on cuda", Goal::FasterBy(0.7), || cuda::mat_vec(Weights::Q4)),
    ("dialect: Q8_0 mat-vec on cuda", Goal::FasterBy(0.7), || cuda::mat_vec(Weights::Q8)),
    ("dialect: f16 mat-vec on cuda", Goal::FasterBy(0.7), || cuda::mat_vec(Weights::F16)),
    ("blas: portable SGEMM at n=1024 on cuda", Goal::FasterBy(0.6), || cuda::sgemm(1024)),
    ("blas: portable SGEMM at n=4096 on cuda", Goal::FasterBy(0.6), || cuda::sgemm(4096)),
];

fn main() -> Result<()> {
    let Arguments {
        json,
        chart,
        filter,
        read_topology,
        serve_gpt2,
        serve_all_reduce,
        serve_start,
        list,
    } = Arguments::parse();
    if let Some(root) = read_topology {
        return machine::print_topology(&root);
    }
    if let Some(bytes) = serve_all_reduce {
        return collectives::job::serve(bytes);
    }
    if let Some(what) = serve_start {
        return starting::serve(&what);
    }
    if serve_gpt2 {
        return gpt2::serve();
    }
    clear_peers_settings();
    let all = [ALL, dnn::ROWS, fft::ROWS, onnx::ROWS].concat();
    ensure!(all.iter().any(|(name, ..)| name.contains(&filter)), "no row's name has {filter:?}");
    let (mut rows, mut skipped, mut unmeasured) = (Vec::new(), Vec::new(), 0);
    if !json && !list {
        let rule = [52, 12, 44, 5, 13, 6].map(|width| "-".repeat(width));
        println!("{}", line(["Work", "Ours", "Peer", "Ratio", "Target", "Met"]));
        println!("{}", line(rule.each_ref().map(String::as_str)));
    }
    for (name, goal, measure) in all.into_iter().filter(|(name, ..)| name.contains(&filter)) {
        if list {
            println!("{name}");
            continue;
        }
        match measure().map(|measured| Row { name, goal, measured }) {
            Ok(row) => {
                if !json {
                    println!("{row}");
                }
                rows.push(row);
            }
            Err(why) if why.is::<Skipped>() => skipped.push((name, why.to_string())),
            Err(error) => {
                eprintln!("{name}: not measured: {error:#}");
                unmeasured += 1;
            }
        }
    }
    if json {
        let skipped = skipped.iter().map(|(name, why)| json!({ "name": name, "reason": why }));
        let rows = Vec::from_iter(rows.iter().map(Row::to_json));
        println!("{:#}", json!({ "rows": rows, "skipped": Vec::from_iter(skipped) }));
    } else {
        skipped.iter().for_each(|(name, why)| println!("\nnone   {name}\n       {why}"));
    }
    if let Some(file) = chart {
        std::fs::write(&file, chart::draw(&rows))
            .with_context(|| format!("cannot write {}", file.display()))?;
    }
    ensure!(unmeasured == 0, "{unmeasured} rows were not measured");
    Ok(())
}

/// A setting that was meant for another program, such as `OPENBLAS_CORETYPE`, can halve a peer's speed.
fn clear_peers_settings() {
    const PREFIXES: [&str; 9] =
        ["OPENBLAS_", "GOTO", "OMP_", "GOMP_", "MKL_", "ATEN_", "DNNL_", "ONEDNN_", "RAYON_"];
    let names = std::env::vars_os().map(|(name, _)| name);
    let names = names.filter(|name| {
        PREFIXES.iter().any(|it| name.as_encoded_bytes().starts_with(it.as_bytes()))
    });
    // SAFETY: no other thread has been started.
    unsafe {
        names.for_each(|name| std::env::remove_var(name));
        // Its threads then spin for 2^22 cycles: through a round, but not into the other side's.
        std::env::set_var("OPENBLAS_THREAD_TIMEOUT", "22");
    }
}
