//! Beside another CUDA library in the process.

use std::ptr::null_mut;

use streamexec::dlpack::{DataType, Tensor};
use streamexec::{ErrorKind, Grid};

use crate::process::{Machine, alone};
use crate::rig::{enter, kernel, raw};
use crate::support::assert_error;

#[test]
fn a_kernel_works_on_another_librarys_memory_which_outlives_us() {
    alone([Machine::any_driver], || {
        let (context, mut address, mut theirs, mut found) = (enter(0), 0, null_mut(), [0u32; 3]);
        assert_eq!(raw!(cuMemAlloc_v2(&mut address, 12)), 0);
        assert_eq!(raw!(cuStreamCreate(&mut theirs, 1)), 0);
        assert_eq!(raw!(cuMemsetD32Async(address, 40, 3, theirs)), 0);
        assert_eq!(raw!(cuStreamSynchronize(theirs)), 0);
        {
            let executor = streamexec::open("cuda")?;
            let (add, stream) = (kernel(&executor, "add")?, executor.stream()?);
            // SAFETY: the memory has three elements, which nothing else uses meanwhile.
            unsafe { stream.launch(&add, Grid::cover(3), (2u32, address, 3u32))? };
            stream.synchronize()?;
        }
        streamexec::Manager::global().platform("cuda")?.reset()?;

        let mut current = null_mut();
        assert_eq!((raw!(cuCtxGetCurrent(&mut current)), current), (0, context));
        assert_eq!(raw!(cuMemcpyDtoHAsync_v2(found.as_mut_ptr().cast(), address, 12, theirs)), 0);
        assert_eq!((raw!(cuStreamSynchronize(theirs)), found), (0, [42; 3]));
        Ok(())
    });
}

/// The start of a `DLManagedTensorVersioned`.
#[repr(C)]
struct Managed {
    version_and_context: [u64; 2],
    deleter: unsafe extern "C" fn(*mut Managed),
    flags: u64,
    data: u64,
}

#[test]
fn a_tensor_stays_the_consumers_until_its_stream_has_passed_the_deleter() {
    alone([Machine::any_driver], || {
        let (_context, mut theirs, mut copy) = (enter(0), null_mut(), 0);
        assert_eq!(
            (raw!(cuStreamCreate(&mut theirs, 1)), raw!(cuMemAlloc_v2(&mut copy, 12))),
            (0, 0)
        );
        let executor = streamexec::open("cuda")?;
        // SAFETY: neither is ever destroyed.
        let (consumer, seen) = unsafe {
            (
                executor.borrow_stream(theirs.cast(), ())?,
                executor.adopt::<u32>(copy as _, 0..3, ())?,
            )
        };
        let own = executor.stream()?;
        for (value, is_frozen, is_dropped) in [(1, false, false), (2, false, true), (3, true, true)]
        {
            let mut x = own.upload(&[value; 3])?;
            if is_frozen {
                x.freeze()?;
            }
            let managed = Tensor::new(x.cast()?, DataType::U32, &[3]).export_to(&consumer)?;
            let managed = managed.cast::<Managed>().as_ptr();
            // SAFETY: it is a managed tensor, which is deleted below.
            let Managed { data, deleter, .. } = unsafe { managed.read() };
            assert_eq!(raw!(cuMemcpyDtoDAsync_v2(copy, data, 12, theirs)), 0);
            // SAFETY: as above.
            unsafe { deleter(managed) };
            if is_dropped {
                drop(x);
                x = own.alloc(3)?;
            }
            own.fill(&x, 9)?;
            assert_eq!(own.download(&x)?, [9; 3]);
            assert_eq!(raw!(cuStreamSynchronize(theirs)), 0);
            assert_eq!(own.download(&seen)?, [value; 3]);
        }
        let tensor = Tensor::new(seen.cast()?, DataType::U32, &[3]);
        let elsewhere = tensor.export_to(&streamexec::open("host")?.stream()?);
        assert_error(elsewhere, ErrorKind::InvalidArgument, &["another context"]);
        let recording = executor.graph(|step| tensor.export_to(step).map(drop));
        assert_error(recording, ErrorKind::InvalidArgument, &["only records a graph"]);
        Ok(())
    });
}

#[test]
fn an_imported_tensor_is_read_only_after_its_producers_stream_has_written_it() {
    alone([Machine::any_driver], || {
        let (_context, mut theirs, executor) = (enter(0), null_mut(), streamexec::open("cuda")?);
        assert_eq!(raw!(cuStreamCreate(&mut theirs, 1)), 0);
        // SAFETY: it is never destroyed.
        let producer = unsafe { executor.borrow_stream(theirs.cast(), ())? };
        let own = executor.stream()?;
        for flags in [0, 1] {
            let managed = Tensor::new(own.zeros(12)?, DataType::U32, &[3]).export()?;
            // SAFETY: it is a managed tensor, which nobody else has.
            let raw = unsafe { managed.cast::<Managed>().as_mut() };
            raw.flags = flags;
            assert_eq!(raw!(cuMemsetD32Async(raw.data, 7, 3, theirs)), 0);
            // SAFETY: as above, and that stream has all of its writes.
            let tensor = unsafe { Tensor::import_from(&producer, managed)? };
            assert_eq!(own.download(&tensor.bytes.cast::<u32>()?)?, [7; 3]);
        }
        Ok(())
    });
}
