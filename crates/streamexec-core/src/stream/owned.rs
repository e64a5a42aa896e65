//! A stream's queue, from its creation until its work has finished.

use std::sync::Arc;

use crate::contract;
use crate::contract::executor::StreamRequest;
use crate::contract::monitor::Monitor;
use crate::device::config::Priority;
use crate::error::Result;
use crate::executor::Executor;
use crate::order::point::{Point, Points};
use crate::order::queue::Queue;
use crate::order::timeline::Timeline;
use crate::order::wait::release_after;
use crate::{fork, helpers};

pub(super) type MakeStream<'a> =
    &'a dyn Fn(&StreamRequest) -> Result<Box<dyn contract::stream::Stream>>;

/// Owns a queue. After this is dropped, the queue stays alive until its work has finished.
pub(super) struct OwnedQueue(pub Arc<Queue>);

impl Drop for OwnedQueue {
    fn drop(&mut self) {
        if !fork::in_child() {
            let tail = Points::from_buf([Point::tail(&self.0.timeline)]);
            release_after(tail, Point::has_completed, self.0.clone());
        }
    }
}

impl Executor {
    pub(super) fn queue(
        &self,
        priority: Priority,
        make: Option<MakeStream<'_>>,
    ) -> Result<(OwnedQueue, Arc<dyn contract::stream::Stream>)> {
        self.check()?;
        let context = self.context();
        let (status, capabilities) = (&context.status, &context.description.capabilities);
        let request = StreamRequest {
            priority: if capabilities.priorities { priority } else { Priority::Normal },
            monitor: Monitor::new(status.platform.clone(), status.ordinal),
        };
        let native: Arc<dyn contract::stream::Stream> = helpers::start()
            .and_then(|()| {
                context.with_oom_retry(|| {
                    make.map_or_else(|| context.backend.stream(&request), |make| make(&request))
                })
            })
            .map_err(|error| status.report(error, "create a stream"))?
            .into();
        let timeline =
            Timeline::new(status.clone(), request.monitor, Some(Arc::downgrade(&native)));
        let queue = Queue::new(native.clone(), Arc::new(timeline), capabilities);
        context.streams.insert(&queue.timeline);
        Ok((OwnedQueue(Arc::new(queue)), native))
    }
}
