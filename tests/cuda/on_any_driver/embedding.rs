//! Plugins, tiny language models, and another library's streams and memory.

use std::ptr::{null_mut, without_provenance_mut};
use std::sync::mpsc;

use streamexec::plugins::blas::Gemm;
use streamexec::{Executor, NativeBuffer, PluginConfig, Result, Selector};
use streamexec_tests::checks::{blas, rng};

use crate::process::{Machine, alone};
use crate::rig::{add, enter, kernel, raw};
use crate::tiny_models::{check_each_kernel, check_with_blas};

fn with_blas(provider: &str) -> Result<Executor> {
    Selector::new("cuda").with_plugins(PluginConfig::new().with("blas", provider)).open()
}

#[test]
#[ignore = "needs NVRTC"]
fn portable_products_match_sums_in_f64() {
    alone([Machine::any_driver], || blas::check(&with_blas("portable")?));
}

#[test]
#[ignore = "needs NVRTC"]
fn cublas_products_match_sums_in_f64() {
    alone([Machine::any_driver], || {
        blas::check(&with_blas("cublas")?).and_then(|()| blas::check_large(&with_blas("cublas")?))
    });
}

#[test]
#[ignore = "needs NVRTC"]
fn random_numbers_are_philoxs_however_they_are_split() {
    alone([Machine::any_driver], || rng::check(&streamexec::open("cuda")?));
}

#[test]
#[ignore = "needs NVRTC"]
fn tiny_models_match_plain_ones() {
    alone([Machine::any_driver], || {
        check_each_kernel(&with_blas("portable")?)
            .and_then(|()| check_with_blas(&with_blas("cublas")?))
    });
}

#[test]
fn native_calls_borrowed_streams_and_adopted_memory_are_ordered() {
    alone([Machine::any_driver], || {
        let (context, mut address, mut theirs, (owner, dropped)) =
            (enter(0), 0, null_mut(), mpsc::channel::<()>());
        assert_eq!(raw!(cuMemAlloc_v2(&mut address, 16)), 0);
        assert_eq!(raw!(cuStreamCreate(&mut theirs, 1)), 0);
        assert_eq!(raw!(cuMemsetD32Async(address, 40, 4, theirs)), 0);
        let executor = streamexec::open("cuda")?;
        assert_eq!(executor.native_context(), context.cast());
        // SAFETY: neither is freed, and their work on the memory is queued before ours.
        let (borrowed, x) = unsafe {
            let memory = without_provenance_mut(address as usize);
            (
                executor.borrow_stream(theirs.cast(), owner.clone())?,
                executor.adopt::<u32>(memory, 1..4, owner)?,
            )
        };
        let (kernel, own) = (kernel(&executor, "add")?, executor.stream()?);
        add(&borrowed, &kernel, 2, &x)?;
        let last = x.view(2..)?;
        // SAFETY: it writes the one element, on the stream that it is given.
        let set = |stream: &streamexec::Stream| unsafe {
            stream.native("set", (last.write(), 7u32), |call| {
                let (NativeBuffer { handle: memory, offset, .. }, value) =
                    (call.buffer(0)?, call.scalar(1)?);
                let address = (memory.addr() + offset) as u64;
                cudarc::driver::sys::cuMemsetD32Async(address, value, 1, call.stream().cast())
                    .result()
                    .unwrap();
                Ok(())
            })
        };
        set(&own)?;
        add(&borrowed, &kernel, 1, &x)?;
        assert_eq!(own.download(&x)?, [43, 43, 8]);
        borrowed.replay(
            &executor.graph(|graph| add(graph, &kernel, 1, &x).and_then(|()| set(graph)))?,
        )?;
        assert_eq!(own.download(&x)?, [44, 44, 7]);
        drop((borrowed, x, last));
        assert!(dropped.recv().is_err());
        assert_eq!((raw!(cuStreamDestroy_v2(theirs)), raw!(cuMemFree_v2(address))), (0, 0));
        Ok(())
    });
}

#[test]
fn cublas_gets_into_the_drivers_graph_which_survives_a_failed_replay() {
    alone([Machine::any_driver], || {
        let executor = with_blas("cublas")?;
        for _ in 0..20 {
            let (failed, stream) = (executor.stream()?, executor.stream()?);
            let (x, y) = (stream.upload(&[1.0f32; 4096])?, stream.alloc::<f32>(4096)?);
            let graph = executor.graph(|graph| Gemm::new(64, 64, 64).run(graph, &x, &x, &y))?;
            assert!(graph.is_native());
            failed.callback(|| Err("stopped".into()))?;
            assert!(failed.replay(&graph).and_then(|()| failed.synchronize()).is_err());
            stream.fill(&y, 0.0).and_then(|()| stream.replay(&graph))?;
            assert!(stream.download(&y)? == [64.0; 4096]);
        }
        Ok(())
    });
}
