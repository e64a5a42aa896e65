//! What a call refuses, and what that leaves behind.

use streamexec::ErrorKind::{Failed, InvalidArgument, OutOfMemory, TooLarge, Unsupported};
use streamexec::plugins::fft::Fft;
use streamexec::{DeviceKind, Error, MemoryLimit, Result};
use streamexec_sim::{Effect, Operation, controls};
use streamexec_tests::checks::fft::Form;
use streamexec_tests::plain;

use super::simulated;
use crate::support::{assert_error, manager, private_host};

#[test]
fn a_wrong_transform_is_refused_and_changes_nothing() -> Result<()> {
    let stream = streamexec::open("host")?.stream()?;
    let (x, y) = (stream.upload(&[[1.0f32, 0.0]; 8])?, stream.upload(&[[5.0f32; 2]; 6])?);
    let (four, huge) = (Fft::new(&[4]), usize::MAX / 2);
    for (fft, words) in [
        (Fft::new(&[]), "0 dimensions"),
        (Fft::new(&[1; 4]), "4 dimensions"),
        (Fft::new(&[2, 0]).with_batches(0), "2x0 has a length of 0"),
        (Fft::new(&[3, 3]), "the input spans 9 elements, but its buffer has 8"),
        (four.with_batches(2), "the output spans 8 elements, but its buffer has 6"),
        (Fft::new(&[huge]), "the input spans"),
        (Fft::new(&[huge, 2, 2]), "overflows"),
        (four.with_batches(huge), "overflows"),
    ] {
        assert_error(fft.forward(&stream, &x, &y), InvalidArgument, &["FFT", "host", words]);
    }
    let (reals, foreign) = (x.cast::<f32>()?, private_host().alloc(4)?);
    for (outcome, words) in [
        (Fft::new(&[12]).forward_real(&stream, &reals, &y), "the output spans 7"),
        (Fft::new(&[12]).inverse_real(&stream, &y, &reals), "the input spans 7"),
        (four.forward(&stream, &x, &x.view(3..)?), "overlaps"),
        (four.inverse(&stream, &x, &reals.view(1..9)?.cast()?), "overlaps"),
        (four.forward_real(&stream, &reals, &x), "overlaps"),
        (four.inverse_real(&stream, &x, &reals), "overlaps"),
        (four.forward(&stream, &foreign, &y), "the input is on host:0, which is another context"),
        (four.forward(&stream, &x, &foreign), "the output is on host:0, which is another context"),
    ] {
        assert_error(outcome, InvalidArgument, &[words]);
    }
    four.with_batches(0).forward(&stream, &x, &y)?;
    four.with_batches(0).inverse_real(&stream, &x.view(..0)?, &reals.view(..0)?)?;
    assert_eq!(stream.download(&y)?, [[5.0; 2]; 6]);

    // Neighbours in one buffer do not overlap.
    four.forward(&stream, &x, &x.view(4..)?)?;
    assert_eq!(stream.download(&x.view(3..6)?)?, [[1.0, 0.0], [4.0, 0.0], [0.0, 0.0]]);
    Ok(())
}

#[test]
fn f64_is_refused_where_the_device_has_none() -> Result<()> {
    let platform = plain::platform("plain", |_| Ok(vec![DeviceKind::Gpu]), |_| Ok(()));
    let stream = manager([platform]).open("plain")?.stream()?;
    let x = stream.alloc::<[f64; 2]>(4)?;
    assert_error(Fft::new(&[4]).forward(&stream, &x, &x), Unsupported, &["no f64"]);
    Ok(())
}

/// The limit rises until the call fits, so each of its allocations fails in turn.
#[test]
fn a_call_with_no_room_for_its_scratch_queues_nothing() -> Result<()> {
    for (provider, form) in
        ["host", "portable"].into_iter().flat_map(|it| Form::ALL.map(|form| (it, form)))
    {
        let (executor, lengths) = (simulated(provider)?, [37, 262]);
        let (stream, [inputs, outputs]) = (executor.stream()?, form.sizes(&lengths));
        let (x, y) = (stream.upload(&vec![1.0f32; inputs])?, stream.upload(&vec![5.0; outputs])?);
        stream.synchronize()?;
        let (start, mut spare) = (4 * (inputs + outputs) as u64, 0);
        loop {
            executor.set_memory_limit(MemoryLimit::Bytes(start + spare))?;
            match form.run(Fft::new(&lengths), &stream, &x, &y) {
                Ok(()) => break,
                Err(error) => assert!(matches!(error.kind(), OutOfMemory | TooLarge), "{error}"),
            }
            assert!(stream.download(&y)? == vec![5.0; outputs]);
            assert_eq!(controls(&executor)?.count(Operation::Launch), 0);
            spare += 4096;
        }
        assert!(spare > 0, "{provider} needs no scratch for {form:?}");
        let expected = if matches!(form, Form::Forward | Form::ForwardReal) { 9694.0 } else { 1.0 };
        assert!((stream.download(&y)?[0] / expected - 1.0).abs() < 1e-5);
    }
    Ok(())
}

#[test]
fn a_skipped_transform_poisons_its_output_though_it_starts_in_scratch() -> Result<()> {
    for (provider, form) in
        ["host", "portable"].into_iter().flat_map(|it| Form::ALL.map(|form| (it, form)))
    {
        let (executor, lengths) = (simulated(provider)?, [4, 11]);
        let (stream, [inputs, outputs]) = (executor.stream()?, form.sizes(&lengths));
        let (x, y) = (stream.zeros::<f32>(inputs)?, stream.zeros(outputs)?);
        stream.callback(|| Err(Error::new(Failed, "the loader broke").into()))?;
        assert!(stream.synchronize().is_err());
        assert_error(form.run(Fft::new(&lengths), &stream, &x, &y), Failed, &["loader broke"]);
        assert_error(executor.stream()?.download(&y), Failed, &["loader broke"]);
    }
    Ok(())
}

/// Each launch is refused in turn.
#[test]
fn a_transform_that_is_refused_midway_leaves_its_buffer_as_it_was_or_poisoned() -> Result<()> {
    for provider in ["host", "portable"] {
        let (executor, mut poisoned) = (simulated(provider)?, 0);
        let stream = executor.stream()?;
        for nth in 1.. {
            let x = stream.upload(&[[1.0f32, 2.0]; 66])?;
            stream.synchronize()?;
            controls(&executor)?.inject(Operation::Launch, nth, Effect::Refuse);
            let Err(cause) = Fft::new(&[6, 11]).forward(&stream, &x, &x) else { break };
            match executor.stream()?.download(&x) {
                Ok(found) => assert_eq!(found, [[1.0, 2.0]; 66]),
                Err(error) => poisoned += usize::from(error.kind() == cause.kind()),
            }
        }
        assert!(poisoned > 0, "{provider}");
    }
    Ok(())
}
