//! A library's modules and kernels.

use std::ffi::c_void;
use std::ptr;
use std::sync::Arc;

use streamexec_core::backend::{Declaration, Kernel, KernelInfo, LaunchCommand, Module};
use streamexec_core::{Result, Source};

use super::handle::{Handle, call};
use super::launch;
use crate::convert::text::{self, StringArena};
use crate::convert::{kernel, source};
use crate::table::{sx_kernel, sx_module, sx_source};

pub(super) struct LoadedModule {
    pub handle: Arc<Handle<sx_module>>,
    /// The kernels' declarations, if the source was portable.
    pub declarations: Vec<Declaration>,
}

impl Module for LoadedModule {
    fn kernel_names(&self) -> Vec<String> {
        match self.handle.table.entries.kernel_names {
            // SAFETY: the module is alive, and so is its list.
            Some(names) => unsafe { text::list(names(self.handle.raw)) },
            None => self.declarations.iter().map(|declared| declared.name.clone()).collect(),
        }
    }

    fn kernel(&self, name: &str) -> Result<Box<dyn Kernel>> {
        let (Handle { raw: module, table, .. }, mut strings) =
            (&*self.handle, StringArena::default());
        let (mut raw, mut info, parent) = (ptr::null_mut(), ptr::null(), self.handle.clone());
        // SAFETY: the module is alive, and the info is read while its kernel is.
        let (handle, mut info) = unsafe {
            call!(table, kernel(*module, strings.one(name), &mut raw, &mut info))?;
            (
                Handle::new(table, raw, table.entries.destroy_kernel, Some(parent)),
                kernel::read(info),
            )
        };
        let declared = self.declarations.iter().find(|declared| declared.name == name);
        info.parameters = info.parameters.or(declared.map(|declared| declared.parameters.clone()));
        Ok(Box::new(LoadedKernel { handle, info }))
    }

    fn binary(&self) -> Result<Option<Source>> {
        unsafe extern "C" fn give(context: *mut c_void, given: *const sx_source) {
            // SAFETY: the context is the variable below, and the library gives valid source.
            unsafe { *context.cast::<Option<Source>>() = Some(source::read(given)) }
        }
        let (Handle { raw, table, .. }, mut binary) = (&*self.handle, None::<Source>);
        if table.entries.binary.is_some() {
            // SAFETY: the module is alive, and `give` is called only during this call.
            unsafe { call!(table, binary(*raw, Some(give), (&raw mut binary).cast()))? };
        }
        Ok(binary)
    }
}

pub(super) struct LoadedKernel {
    pub handle: Handle<sx_kernel>,
    info: KernelInfo,
}

impl Kernel for LoadedKernel {
    fn info(&self) -> KernelInfo {
        self.info.clone()
    }

    fn check(&self, command: &LaunchCommand<'_>) -> Result<()> {
        let Handle { raw, table, .. } = self.handle;
        if table.entries.check_launch.is_none() {
            return Ok(());
        }
        // SAFETY: core gave the command to this kernel.
        unsafe { launch::with_raw(command, raw, |launch| call!(table, check_launch(launch))) }
    }
}
