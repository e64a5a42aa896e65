//! What the provider asks of cuFFT.

use streamexec::plugins::fft::Fft;
use streamexec::{Buffer, ErrorKind, MemoryLimit, Result, Stream};

use crate::process::{Machine, alone};
use crate::rig::{count, inject, switch, with_cufft};
use crate::support::{assert_error, eventually};

const ALLOC_FAILED: u32 = 2;
const EXEC_FAILED: u32 = 6;
const KEPT_PLANS: u64 = 32;

/// A transform of ones, whose first number is its length.
fn transform(stream: &Stream, length: usize) -> Result<Buffer<[f32; 2]>> {
    let (input, output) = (stream.alloc(length)?, stream.alloc(length)?);
    stream.fill(&input.cast::<f32>()?, 1.0)?;
    Fft::new(&[length]).forward(stream, &input, &output).map(|()| output)
}

fn first(stream: &Stream, spectrum: &Buffer<[f32; 2]>) -> Result<f32> {
    Ok(stream.download(spectrum)?[0][0])
}

#[test]
#[ignore = "needs NVRTC"]
fn it_is_never_the_default() {
    alone([Machine::stand_in, || Machine::stand_in().without_nvrtc()], || {
        let providers = streamexec::Manager::global().platform("cuda")?.providers(0)?;
        let own = Vec::from_iter(providers.iter().filter(|provider| provider.kind == "fft"));
        assert_eq!([&own[0].name, &own[1].name], ["portable", "cufft"]);
        assert_eq!(own[0].unavailable.is_some(), own[1].unavailable.is_some());
        Ok(())
    });
}

#[test]
fn a_missing_library_is_an_error_with_its_fix() {
    let machine = || {
        let machine = Machine::stand_in().with("CUDA_HOME", "/nowhere");
        machine.with_file("libcufft.so.12", "").with_file("libcufft.so.11", "")
    };
    alone([machine], || {
        let words = ["libcufft.so.12", "install cuFFT"];
        assert_error(transform(&with_cufft()?.stream()?, 4), ErrorKind::LibraryMissing, &words);
        Ok(())
    });
}

#[test]
#[ignore = "needs NVRTC"]
fn streams_share_a_few_plans_which_outlive_their_work_and_their_graphs() {
    alone([Machine::stand_in], || {
        let executor = with_cufft()?;
        let (stream, mut recorded) = (executor.stream()?, None);
        for _ in 0..3 {
            assert_eq!(first(&stream, &transform(&executor.stream()?, 2)?)?, 2.0);
        }
        assert_eq!(count("cufftCreate"), 1);
        let graph = executor.graph(|step| transform(step, 2).map(|it| recorded = Some(it)))?;

        switch("stalled", true);
        let results =
            (3..43).map(|length| transform(&stream, length)).collect::<Result<Vec<_>>>()?;
        assert_eq!(count("cufftDestroy"), 0);
        switch("stalled", false);
        for (result, length) in results.iter().zip(3..) {
            assert_eq!(first(&stream, result)?, length as f32);
        }
        eventually(|| count("cufftDestroy") == 40 - KEPT_PLANS);

        stream.replay(&graph)?;
        drop(graph);
        assert_eq!(first(&stream, &recorded.unwrap())?, 2.0);
        eventually(|| count("cufftDestroy") == 41 - KEPT_PLANS);
        Ok(())
    });
}

#[test]
#[ignore = "needs NVRTC"]
fn plans_go_with_their_device() {
    alone([Machine::stand_in], || {
        let config = streamexec::PluginConfig::new().with("fft", "cufft");
        let (manager, selector) =
            (streamexec::Manager::with_linked(), streamexec::Selector::new("cuda"));
        let stream = selector.with_plugins(config).select(&manager)?.executor.stream()?;
        assert_eq!(first(&stream, &transform(&stream, 20)?)?, 20.0);
        drop((stream, manager));
        eventually(|| count("context 0 destroyed") == 1);
        assert_eq!(["cufftDestroy", "leak"].map(count), [1, 0]);
        Ok(())
    });
}

#[test]
#[ignore = "needs NVRTC"]
fn a_call_with_no_room_for_its_plan_or_its_work_area_is_refused_and_the_stream_goes_on() {
    alone([Machine::stand_in], || {
        let executor = with_cufft()?;
        let stream = executor.stream()?;
        inject("cufftMakePlanMany64", 0, 2, ALLOC_FAILED);
        assert_error(transform(&stream, 8), ErrorKind::OutOfMemory, &["plan an FFT"]);
        assert_eq!(count("cufftDestroy"), 2);
        inject("cufftMakePlanMany64", 0, 1, ALLOC_FAILED);
        assert_eq!(first(&stream, &transform(&stream, 8)?)?, 8.0);

        let data = stream.zeros::<[f32; 2]>(1 << 20)?;
        executor.set_memory_limit(MemoryLimit::Bytes(12 << 20))?;
        let refused = Fft::new(&[32]).with_batches(1 << 15).forward(&stream, &data, &data);
        assert_error(refused, ErrorKind::OutOfMemory, &["8.0 MiB"]);
        assert_eq!(count("cufftExecC2C"), 1);
        stream.synchronize()
    });
}

#[test]
#[ignore = "needs NVRTC"]
fn a_transform_that_cufft_cannot_queue_poisons_its_output() {
    alone([Machine::stand_in], || {
        let executor = with_cufft()?;
        let stream = executor.stream()?;
        let (input, output) = (stream.zeros::<[f32; 2]>(4)?, stream.zeros(4)?);
        inject("cufftExecC2C", 0, 1, EXEC_FAILED);
        assert_error(
            Fft::new(&[4]).forward(&stream, &input, &output),
            ErrorKind::Driver,
            &["cufftExecC2C"],
        );
        assert_error(first(&executor.stream()?, &output), ErrorKind::Driver, &["cufftExecC2C"]);
        Ok(())
    });
}
