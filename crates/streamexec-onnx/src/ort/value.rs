//! The runtime's tensors.
//!
//! Only its address tells where one is. After a node that ran on the CPU, the runtime may give us host
//! memory where it should have given the device's.

use std::sync::Arc;

use anyhow::{Context, Result};
use streamexec::Buffer;

use super::allocator;
use super::status::{array, check, result};
use super::sys::{OrtValue, api};
use crate::device::StreamSlot;
use crate::run::{Input, Location};
use crate::tensor::{Type, size_of_axis};

/// Where a tensor lies, and a stream of that device.
pub type Source<'a> = (Location<&'a [u8]>, Option<Arc<StreamSlot>>);

/// Host memory is valid as long as the tensor.
pub unsafe fn source<'a>(value: *const OrtValue) -> Result<Source<'a>> {
    // SAFETY: the caller's promise. An address that is not one of ours is the host's.
    unsafe {
        let len = result(|out| (api().GetTensorSizeInBytes)(value, out))?;
        let start = result(|out| (api().GetTensorData)(value, out))?;
        Ok(match allocator::find(start.addr(), len)? {
            Some((buffer, slot)) => (Location::Device(buffer), Some(slot)),
            None => (Location::Host(array(start.cast(), len)), None),
        })
    }
}

/// Its type, if we have that, and its shape.
pub unsafe fn describe(value: *const OrtValue) -> Result<(Option<Type>, Vec<usize>)> {
    let (mut code, mut sizes, mut rank) = (0, std::ptr::null(), 0);
    // SAFETY: the caller's promise.
    let sizes = unsafe {
        check((api().GetTensorElementTypeAndShapeDataReference)(
            value, &mut code, &mut sizes, &mut rank,
        ))?;
        array(sizes, rank)
    };
    Ok((
        Type::from_onnx(code.into()),
        sizes.iter().copied().map(size_of_axis).collect::<Result<_>>()?,
    ))
}

pub unsafe fn input<'a>(value: *const OrtValue) -> Result<Input<'a>> {
    // SAFETY: the caller's promise.
    let ((ty, shape), (location, _)) = unsafe { (describe(value)?, source(value)?) };
    Ok(Input { ty: ty.context("a tensor has a type that we lack")?, shape, location })
}

/// A tensor that we are to write.
pub enum Target {
    /// Its bytes may not be initialised.
    Host(*mut u8, usize),
    Device(Buffer<u8>, Arc<StreamSlot>),
}

impl Target {
    /// The tensor must outlive it, and nothing else may use that meanwhile.
    pub unsafe fn of(value: *mut OrtValue) -> Result<Self> {
        // SAFETY: the caller's promise.
        let (len, start) = unsafe {
            (
                result(|out| (api().GetTensorSizeInBytes)(value, out))?,
                result(|out| (api().GetTensorMutableData)(value, out))?,
            )
        };
        let found = allocator::find(start.addr(), len)?;
        Ok(found.map_or(Self::Host(start.cast(), len), |(buffer, slot)| Self::Device(buffer, slot)))
    }

    /// `slot` must be of the source's device, unless that is the host.
    pub fn write(&self, source: &Location<&[u8]>, slot: &StreamSlot) -> Result<()> {
        match (source, self) {
            (_, Self::Host(_, 0)) => {}
            (Location::Host(bytes), Self::Device(target, _)) => {
                slot.stream()?.upload_into(bytes, target)?
            }
            (Location::Device(source), Self::Device(target, _)) => {
                slot.stream()?.copy(source, target)?
            }
            (Location::Device(source), &Self::Host(start, len)) => {
                // SAFETY: see `of`. The bytes are set before they are borrowed.
                let target = unsafe {
                    start.write_bytes(0, len);
                    std::slice::from_raw_parts_mut(start, len)
                };
                slot.stream()?.download_into(source, target)?;
            }
            (Location::Host(_), Self::Host(..)) => anyhow::bail!("neither tensor is on a device"),
        }
        Ok(())
    }
}
