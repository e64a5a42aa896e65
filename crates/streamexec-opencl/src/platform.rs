//! The devices of all drivers, as one platform.

use std::sync::Arc;

use streamexec_core::backend::{Executor, ExecutorCache, OpenRequest, PartitionRequest, Platform};
use streamexec_core::{DeviceDescription, Options, Result};

use crate::context::Context;
use crate::description::find_all;
use crate::executor::ClExecutor;
use crate::{options, sub_devices};

#[derive(Default)]
pub(crate) struct ClPlatform {
    cache: ExecutorCache,
}

// SAFETY: the limits are the driver's own, and OpenCL 1.2 requires each declared capability.
unsafe impl Platform for ClPlatform {
    fn executor_cache(&self) -> &ExecutorCache {
        &self.cache
    }

    fn devices(&self, _: &Options) -> Result<Vec<DeviceDescription>> {
        Ok(find_all()?.into_iter().map(|found| found.description).collect())
    }

    fn option_keys(&self) -> Vec<&str> {
        options::PLATFORM_KEYS.to_vec()
    }

    fn device_option_keys(&self) -> Vec<&str> {
        options::DEVICE_KEYS.to_vec()
    }

    fn partition(&self, request: &PartitionRequest<'_>) -> Result<Vec<DeviceDescription>> {
        let all = sub_devices::of(&sub_devices::find(request.device)?, request.partition)?;
        Ok(all.into_iter().map(|found| found.description).collect())
    }

    fn open(&self, request: &OpenRequest<'_>) -> Result<Box<dyn Executor>> {
        let svm = options::svm(request)?;
        Ok(Box::new(ClExecutor(Arc::new(Context::new(sub_devices::find(request.device)?, svm)?))))
    }
}
