//! Converts a device's event times to the host's clock.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::contract::event::Event;
use crate::contract::stream::{RecordRequest, Stream};
use crate::tuning::CLOCK_SYNC_INTERVAL;

/// An event whose time on the host is known.
pub(super) struct Anchor(Arc<dyn Event>, Instant);

impl Anchor {
    /// The stream must be idle. Of a few tries, the quickest has the least error.
    pub fn on(stream: &dyn Stream) -> Option<Self> {
        let attempt = |_| {
            let before = Instant::now();
            let event = stream.record(&RecordRequest { timed: true }).ok()?;
            event.wait().ok()?;
            let took = before.elapsed();
            Some((took, Self(event, before + took / 2)))
        };
        (0..3).filter_map(attempt).min_by_key(|(took, _)| *took).map(|(_, anchor)| anchor)
    }

    pub fn is_stale(&self) -> bool {
        self.1.elapsed() > CLOCK_SYNC_INTERVAL
    }

    /// The two events' times on the host's clock. Both must be complete.
    pub fn host_times(&self, start: &dyn Event, end: &dyn Event) -> Option<Range<Instant>> {
        let start_time = match start.elapsed_since(&*self.0).ok()? {
            Duration::ZERO => self.1.checked_sub(self.0.elapsed_since(start).ok()?)?,
            after => self.1.checked_add(after)?,
        };
        Some(start_time..start_time.checked_add(end.elapsed_since(start).ok()?)?)
    }
}
