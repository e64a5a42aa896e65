//! The runtime's C API, and the objects that we give it.
//!
//! Each of our objects is a `#[repr(C)]` struct that starts with the runtime's table of functions. It
//! is handed over as a `Box`, and the runtime passes its address to each function until it releases it.
//!
//! Every pointer that the runtime passes is valid for the call, as its header says. That is the promise
//! on which the `unsafe` functions here rest.

mod allocator;
mod compute;
mod factory;
#[cfg(test)]
mod layout;
mod provider;
mod reader;
mod status;
mod stream;
mod sys;
mod transfer;
mod value;

/// Gives the runtime an object, as the table that it starts with.
fn hand_over<Object, Table>(object: Object) -> *mut Table {
    Box::into_raw(Box::new(object)).cast()
}

/// Drops what [`hand_over`] made.
unsafe extern "C" fn release<Object, Table>(table: *mut Table) {
    if !table.is_null() {
        // SAFETY: the runtime releases each object once, after its last use.
        let object = unsafe { Box::from_raw(table.cast::<Object>()) };
        _ = streamexec::Error::catch_panic(|| drop(object));
    }
}
