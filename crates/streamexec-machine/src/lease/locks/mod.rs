//! Leases on Linux: locks on a folder, in version 1 of the format.
//!
//! Every release has to share a folder with every other, so all that is described here, and in the
//! modules of the table below, has to stay compatible.
//!
//! A *claim* is a hold on one device, or a request that waits. Each is a read lock in a numbered
//! *slot* of the folder. The locks alone say what is held, and a file for each slot says by whom.
//!
//! | Module | Specifies |
//! |---|---|
//! | [`table`] | How a lock encodes a claim, and the table lock under which requests decide |
//! | [`overlap`] | The hash of a claim's devices |
//! | [`record`] | A slot's file |
//! | [`conflicts`] | Which claims block a request |
//! | [`related`] | Why some requests pass the waiters |
//! | [`wakeup`] | The socket on which waiters sleep |
//!
//! # Taking a lease
//!
//! 1. The request takes the table lock, and reads the other claims.
//! 2. It is blocked by holders, and by waiters with lower tickets, whose devices overlap its own,
//!    if either of the two is exclusive.
//! 3. If it is not blocked, it claims one slot for each device that it gets, and gives up any slot
//!    that it had as a waiter.
//! 4. Otherwise, if it may wait, it claims one slot with a ticket above all others. It keeps that
//!    ticket, and goes back to step 1 once what blocked it has ended.
//!
//! Two kinds of request are blocked only by holders:
//!
//! - That of a `RankDevice`, or a process's first, if another rank of its job holds a lease.
//! - One from a process that runs under `streamexec lease`.

mod folder;
mod overlap;

mod table;

mod record;

mod conflicts;
mod related;
mod wakeup;

mod attempt;

mod operations;

pub(super) use self::operations::{HeldLocks, acquire, list};
