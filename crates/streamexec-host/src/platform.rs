//! The host platform, whose one device is the CPUs that this process may use.

use streamexec_core::backend::{
    Executor, ExecutorCache, OpenRequest, PartitionRequest, PeerRequest, Platform,
};
use streamexec_core::{DeviceDescription, Options, Result};

use crate::description::{HostResources, PART_OF, check_available};
use crate::executor::HostExecutor;
use crate::machine::affinity;
use crate::runner::Runner;
use crate::scheduler::queue::Workers;

#[derive(Default)]
pub(crate) struct HostPlatform {
    cache: ExecutorCache,
}

// SAFETY: `HostExecutor` and `HostStream` do all that the description declares.
unsafe impl Platform for HostPlatform {
    fn executor_cache(&self) -> &ExecutorCache {
        &self.cache
    }

    fn option_keys(&self) -> Vec<&str> {
        vec!["cc", "cpus", "partition", "sysroot", "workers"]
    }

    fn devices(&self, options: &Options) -> Result<Vec<DeviceDescription>> {
        Ok(vec![HostResources::new(options)?.whole()?])
    }

    fn partition(&self, request: &PartitionRequest<'_>) -> Result<Vec<DeviceDescription>> {
        HostResources::new(request.platform_options)?.sub_devices(request.device, request.partition)
    }

    fn can_access_peer(&self, _: &PeerRequest<'_>) -> Result<bool> {
        Ok(true)
    }

    fn open(&self, request: &OpenRequest<'_>) -> Result<Box<dyn Executor>> {
        let OpenRequest { device, platform_options, .. } = *request;
        let cpus = device.cpus.clone().unwrap_or_default();
        if platform_options.get("sysroot").is_some() {
            check_available(&cpus, &affinity::allowed_cpus()).map_err(|error| {
                error.with_fix("a saved machine's device opens only on CPUs that this one has")
            })?;
        }
        let is_sub_device = device.attributes.contains_key(PART_OF);
        Ok(Box::new(HostExecutor {
            workers: Workers::shared(&cpus, device.compute_units as usize, is_sub_device)?,
            runner: Runner::new(platform_options)?,
            // The whole host keeps the NUMA policy that the process was given.
            node: device.numa_node.filter(|_| is_sub_device),
        }))
    }
}
