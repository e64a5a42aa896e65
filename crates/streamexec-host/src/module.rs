//! Loaded kernels.

use std::collections::BTreeMap;

use streamexec_core::backend::{self, PortableBinary};
use streamexec_core::{Error, ErrorKind, Result, Source};

use crate::c::loaded::LoadedLibrary;
use crate::kernel::HostKernel;

pub(crate) struct HostModule {
    pub kernels: BTreeMap<String, HostKernel>,
    /// If its source was portable.
    pub binary: Option<PortableBinary>,
    /// Where the compiled kernels live.
    pub _library: Option<LoadedLibrary>,
}

impl backend::Module for HostModule {
    fn kernel_names(&self) -> Vec<String> {
        self.kernels.keys().cloned().collect()
    }

    fn kernel(&self, name: &str) -> Result<Box<dyn backend::Kernel>> {
        let missing = || Error::new(ErrorKind::InvalidArgument, format_args!("no kernel {name}"));
        Ok(Box::new(self.kernels.get(name).ok_or_else(missing)?.clone()))
    }

    fn binary(&self) -> Result<Option<Source>> {
        Ok(self.binary.as_ref().map(PortableBinary::to_source))
    }
}
