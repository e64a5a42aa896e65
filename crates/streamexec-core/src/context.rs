//! What all executors of one device share.

use crate::sync::atomic::AtomicUsize;
use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, OnceLock, Weak};

use crate::sync::Mutex;

use crate::contract;
use crate::contract::executor::StreamRequest;
use crate::contract::monitor::Monitor;
use crate::device::config::{DeviceOptions, Priority};
use crate::device::description::{DeviceDescription, DeviceKind};
use crate::device::options::Options;
use crate::error::{Error, ErrorKind, Result};
use crate::fork::ParentOwned;
use crate::order::status::DeviceStatus;
use crate::order::stream_set::StreamSet;
use crate::pool::allocator::Allocator;
use crate::pool::block::Location;
use crate::pool::cache::{Pool, Rules};
use crate::text::ByteSize;

/// The one context and the pools that all executors of a device share.
pub(crate) struct Context {
    pub status: Arc<DeviceStatus>,
    pub description: DeviceDescription,
    pub device_pool: Pool,
    pub host_pool: Pool,
    pub backend: ParentOwned<Box<dyn contract::executor::Executor>>,
    backend_options: Options,
    pub streams: StreamSet,
    /// How many executors exist, cached or not.
    pub executors: AtomicUsize,
    /// How many of those are the user's, and were not made for `Executor::lasting_resource`.
    pub user_executors: AtomicUsize,
    pub allocator: OnceLock<Arc<dyn Allocator>>,
    pub resources: Mutex<HashMap<TypeId, Weak<dyn Any + Send + Sync>>>,
    pub lasting_resources: Mutex<Vec<Arc<dyn Any + Send + Sync>>>,
}

pub(crate) fn saturate_to_usize(bytes: u64) -> usize {
    usize::try_from(bytes).unwrap_or(usize::MAX)
}

impl Context {
    /// Checks the options, and only then calls `open`.
    pub fn new(
        platform: Arc<str>,
        platform_instance: u64,
        description: DeviceDescription,
        options: &DeviceOptions,
        open: impl FnOnce() -> Result<Box<dyn contract::executor::Executor>>,
    ) -> Result<Arc<Self>> {
        let total = description.memory_bytes;
        let limit = options.memory_limit.map_or(Ok(total), |limit| limit.resolve(total))?;
        let capabilities = &description.capabilities;
        let rules = Rules {
            alignment: description.limits.alignment,
            max_allocation: saturate_to_usize(description.limits.max_allocation)
                .min(isize::MAX as usize),
            splits: capabilities.splitting && capabilities.concurrent_writes,
            reuses: !capabilities.fresh_memory,
            indivisible: !capabilities.concurrent_writes,
            free_may_block: !matches!(description.kind, DeviceKind::Cpu | DeviceKind::Simulated),
            location: Location::Device,
        };
        let wait = options.wait.unwrap_or_default();
        let context = Arc::new(Self {
            backend: ParentOwned::new(open()?),
            status: Arc::new(DeviceStatus::new(platform, &description, wait, platform_instance)),
            device_pool: Pool::new(rules, saturate_to_usize(limit)),
            host_pool: Pool::new(
                Rules {
                    splits: true,
                    reuses: true,
                    indivisible: false,
                    max_allocation: isize::MAX as usize,
                    location: Location::Host,
                    ..rules
                },
                usize::MAX,
            ),
            description,
            backend_options: options.backend.clone(),
            streams: StreamSet::default(),
            executors: AtomicUsize::new(0),
            allocator: OnceLock::new(),
            resources: Mutex::default(),
            lasting_resources: Mutex::default(),
            user_executors: AtomicUsize::new(0),
        });
        let (tracer, weak) = (&context.status.tracer, Arc::downgrade(&context));
        let request = || StreamRequest::new(Priority::Normal, Monitor::new("".into(), 0));
        _ = tracer
            .new_stream
            .set(Box::new(move || weak.upgrade()?.backend.stream(&request()).ok()));
        crate::trace::file::add_device(tracer).map(|()| context)
    }

    #[inline]
    pub fn pool(&self, location: Location) -> &Pool {
        match location {
            Location::Device => &self.device_pool,
            Location::Host => &self.host_pool,
        }
    }

    /// Makes something that takes device memory outside the pool, such as a module. If the device
    /// is full, the pool frees its cache and `make` runs once more. The caller must hold no lock.
    #[inline]
    pub fn with_oom_retry<T>(&self, make: impl Fn() -> Result<T>) -> Result<T> {
        make().or_else(|error| if self.trim_if_out_of_memory(&error) { make() } else { Err(error) })
    }

    /// If the error is `OutOfMemory`, frees the pool's cache. Returns whether that freed any bytes.
    #[cold]
    pub fn trim_if_out_of_memory(&self, error: &Error) -> bool {
        error.kind() == ErrorKind::OutOfMemory && self.device_pool.trim() > 0
    }

    /// Refuses options that ask for something else than this context has.
    #[inline]
    pub fn check_options(&self, options: &DeviceOptions) -> Result<()> {
        let conflict = |key: &str, has: &dyn fmt::Display, asked: &dyn fmt::Display| {
            let cause = format!("it is open with {key}={has}, which conflicts with {key}={asked}");
            Err(Error::new(ErrorKind::Conflict, cause)
                .with_fix("give the option when the device is first opened, or reset the platform"))
        };
        if let Some(wait) = options.wait.filter(|wait| *wait != self.status.wait) {
            return conflict("wait", &self.status.wait, &wait);
        }
        if let Some(limit) = options.memory_limit {
            let asked = limit.resolve(self.description.memory_bytes)?;
            let has = self.device_pool.stats().limit_bytes;
            if asked != has {
                return conflict("memory_limit", &ByteSize(has), &ByteSize(asked));
            }
        }
        options.backend.iter().try_for_each(|(key, asked)| match self.backend_options.get(key) {
            Some(has) if has == asked => Ok(()),
            has => conflict(key, &has.unwrap_or("(unset)"), &asked),
        })
    }

    /// Drops the lasting resources, since each may keep an executor and so this context.
    pub fn release_resources(&self) {
        let _dropped_after_the_lock = std::mem::take(&mut *self.lasting_resources.lock());
    }
}
