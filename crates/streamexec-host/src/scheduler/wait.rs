//! A blocking wait, which runs the awaited work itself where it can.

use std::sync::Arc;
use std::task::Wake;
use std::thread::{self, Thread};

use super::queue::{Claim, Position};
use super::ready_list::Runnable;
use super::stack;
use super::tuning::KERNEL_STACK_BYTES;
use super::workers::spin_until;

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

impl Position {
    /// Blocks until it is reached. This runs only tasks that it would have to wait for anyway.
    pub fn wait(&self) {
        // The queues that it can be blocked on are of the same device.
        let may_work =
            stack::left() >= KERNEL_STACK_BYTES && self.queue.workers.caller_may_run_work();
        if !may_work && !spin_until(|| self.is_reached()) {
            return self.sleep();
        }
        // What the queue is blocked on, what that is blocked on, and so on.
        let mut chain: Vec<Self> = Vec::new();
        while !self.is_reached() {
            while chain.pop_if(|position| position.is_reached()).is_some() {}
            let goal = chain.last().unwrap_or(self);
            let Self { queue, .. } = goal;
            match queue.claim() {
                Claim::Granted(mut token) => {
                    // Another thread may have got there between the test and the claim.
                    if !goal.is_reached() {
                        queue.run(&mut token, || !goal.is_reached());
                    }
                    queue.return_token(token);
                }
                Claim::Blocked(_) if goal.is_reached() => {}
                Claim::Blocked(position) => chain.push(position),
                Claim::Refused if spin_until(|| goal.is_reached() || queue.workers.help(queue)) => {
                }
                Claim::Refused => return self.sleep(),
            }
        }
    }

    fn sleep(&self) {
        self.notify(Arc::new(Unpark(thread::current())).into());
        while !self.is_reached() {
            thread::park();
        }
    }
}
