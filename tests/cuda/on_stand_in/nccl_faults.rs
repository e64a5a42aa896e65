//! Faults among the ranks of NCCL in one process.

use streamexec::plugins::collectives::CallGroup;
use streamexec::{Error, ErrorKind};

use crate::process::{Machine, alone};
use crate::ranks::{LONG, Rank, gpus, short};
use crate::rig::{count, fault, inject, switch};
use crate::support::{assert_error, eventually, gate};

const SYSTEM_ERROR: u32 = 2;
const REMOTE_ERROR: u32 = 6;

fn all_are_freed() -> bool {
    count("ncclCommInitRankConfig") == count("ncclCommAbort") + count("ncclCommDestroy")
}

/// Within a process, any rank's kernel may use the buffers, so none may outlast the failed command.
#[track_caller]
fn assert_fails_after_all_kernels(rank: &Rank) -> Error {
    let error = rank.stream.synchronize().unwrap_err();
    assert_eq!(count("all-reduces ended"), count("all-reduces"));
    assert_eq!(rank.read().unwrap_err().reason(), error.reason());
    error
}

#[test]
fn a_failed_stream_fails_the_others_and_later_calls_with_its_cause() {
    alone([Machine::stand_in], || {
        let ranks = Rank::among(&gpus(3)?, LONG)?;
        ranks[1].fail_stream();
        ranks.iter().for_each(Rank::sum);
        for rank in [0, 2] {
            assert_error(ranks[rank].read(), ErrorKind::Failed, &["rank 1 failed", "loader broke"]);
            let later = Rank::of(ranks[rank].own.clone())?;
            later.sum();
            assert_error(later.read(), ErrorKind::Failed, &["rank 1 failed", "loader broke"]);
        }
        eventually(all_are_freed);
        Ok(())
    });
}

#[test]
fn a_lost_device_fails_the_others_and_its_communicator_is_still_aborted() {
    alone([Machine::stand_in], || {
        let ranks = Rank::among(&gpus(2)?, LONG)?;
        ranks[0].sum();
        fault(&ranks[1].stream)?;
        assert!(ranks[1].stream.synchronize().is_err());
        ranks[1].sum();
        assert_error(ranks[0].read(), ErrorKind::Failed, &["rank 1 failed", "cuda:1"]);
        eventually(all_are_freed);
        Ok(())
    });
}

#[test]
fn a_rank_that_leaves_fails_only_the_calls_that_need_it() {
    alone([Machine::stand_in], || {
        let mut ranks = Rank::among(&gpus(3)?, LONG)?;
        ranks.pop();
        ranks[0].own.send(&ranks[0].stream, &ranks[0].data, 1)?;
        ranks[1].own.receive(&ranks[1].stream, &ranks[1].data, 0)?;
        assert_eq!(ranks[1].read()?, 1);
        ranks[0].stream.synchronize()?;
        ranks[0].sum();
        assert_error(ranks[0].read(), ErrorKind::Failed, &["rank 2 has left"]);
        Ok(())
    });
}

#[test]
fn messages_that_cannot_meet_are_an_error() {
    alone([Machine::stand_in], || {
        let ranks = Rank::among(&gpus(2)?, LONG)?;
        ranks.iter().for_each(|it| _ = it.own.send(&it.stream, &it.data, 1 - it.own.rank()));
        let words = ["rank 0 is to send 4000 bytes to rank 1, but rank 1 is to send"];
        assert_error(ranks[1].stream.synchronize(), ErrorKind::InvalidArgument, &words);

        let (ranks, mut group) = (Rank::among(&gpus(1)?, LONG)?, CallGroup::new());
        let Rank { own, stream, data } = &ranks[0];
        own.send(group.on(stream), &data.view(..2)?, 0)?;
        own.receive(group.on(stream), &data.view(2..3)?, 0)?;
        _ = group.submit();
        assert_error(ranks[0].read(), ErrorKind::InvalidArgument, &["send 8", "receive 4"]);
        Ok(())
    });
}

/// A call has three kernels: the headers, the data, and the confirmation.
#[test]
fn an_error_at_any_step_poisons_each_result_once_no_kernel_can_touch_it() {
    alone([Machine::stand_in], || {
        let faults = (0..3).map(|step| ("kernel of rank 1", step, REMOTE_ERROR)).chain([
            ("ncclAllGather", 0, SYSTEM_ERROR),
            ("ncclAllReduce", 1, SYSTEM_ERROR),
            ("ncclGroupStart", 2, SYSTEM_ERROR),
            ("ncclCommGetAsyncError", 3, SYSTEM_ERROR),
        ]);
        for (name, passes, code) in faults {
            let ranks = Rank::among(&gpus(2)?, LONG)?;
            inject(name, passes, 1, code);
            ranks.iter().for_each(Rank::sum);
            for rank in &ranks {
                let found = assert_fails_after_all_kernels(rank).code();
                assert_eq!(found, Some(code.into()), "{name}, {passes}");
            }
            drop(ranks);
            eventually(all_are_freed);
        }
        Ok(())
    });
}

#[test]
fn a_kernel_that_is_launched_only_during_the_abort_is_waited_for() {
    alone([Machine::stand_in], || {
        let ranks = Rank::among(&gpus(2)?, short())?;
        inject("launch of rank 1", 1, 1, 0);
        ranks.iter().for_each(Rank::sum);
        for rank in &ranks {
            assert_eq!(assert_fails_after_all_kernels(rank).kind(), ErrorKind::TimedOut);
        }
        assert_eq!(count("all-reduces"), 2);
        Ok(())
    });
}

#[test]
fn an_abort_that_does_not_return_holds_up_no_call_and_no_drop() {
    alone([Machine::stand_in], || {
        switch("aborts hang", true);
        for step in 0..3 {
            let ranks = Rank::among(&gpus(2)?, LONG)?;
            inject("kernel of rank 0", step, 1, REMOTE_ERROR);
            ranks.iter().for_each(Rank::sum);
            assert_error(ranks[0].read(), ErrorKind::Failed, &["the network"]);
        }
        switch("aborts hang", false);
        eventually(all_are_freed);
        Ok(())
    });
}

#[test]
fn data_that_stops_moving_and_a_message_against_a_collective_time_out() {
    alone([Machine::stand_in], || {
        let (cut, crossed) = (Rank::among(&gpus(2)?, short())?, Rank::among(&gpus(2)?, short())?);
        inject("kernel of rank 0", 1, 1, 0);
        cut.iter().for_each(Rank::sum);
        for rank in &cut {
            assert_eq!(assert_fails_after_all_kernels(rank).kind(), ErrorKind::TimedOut);
        }
        let launched = count("ncclGroupEnd");
        crossed[0].sum();
        _ = crossed[1].own.receive(&crossed[1].stream, &crossed[1].data, 0);
        crossed.iter().for_each(|rank| assert_error(rank.read(), ErrorKind::TimedOut, &["waited"]));
        assert_eq!(count("ncclGroupEnd"), launched, "a kernel waited for a rank of its process");
        Ok(())
    });
}

#[test]
fn a_call_that_times_out_behind_another_communicator_leaves_that_one_whole() {
    alone([Machine::stand_in], || {
        let (first, second) = (Rank::among(&gpus(2)?, LONG)?, Rank::among(&gpus(2)?, short())?);
        let gates = first.iter().map(|rank| gate(&rank.stream)).collect::<Vec<_>>();
        first.iter().chain(&second).chain(&first).for_each(Rank::sum);
        assert_error(second[0].read(), ErrorKind::TimedOut, &["another communicator"]);
        drop(gates);
        first.iter().try_for_each(|rank| rank.read().map(|sum| assert_eq!(sum, 6)))
    });
}

#[test]
fn the_timeout_holds_while_the_driver_blocks_each_ranks_thread() {
    alone([Machine::stand_in], || {
        let ranks = Rank::among(&gpus(2)?, short())?;
        inject("kernel of rank 0", 1, 1, 0);
        ranks.iter().for_each(Rank::sum);
        eventually(|| count("all-reduces") == 2);
        switch("queries hang", true);
        for rank in &ranks {
            assert_eq!(assert_fails_after_all_kernels(rank).kind(), ErrorKind::TimedOut);
        }
        eventually(all_are_freed);
        Ok(())
    });
}

#[test]
fn a_groups_messages_move_with_the_ranks_that_have_come_and_no_kernel_waits_for_the_rest() {
    alone([Machine::stand_in], || {
        let (ranks, mut groups) =
            (Rank::among(&gpus(3)?, LONG)?, [(); 2].map(|()| CallGroup::new()));
        let [first, middle, last] = &ranks[..] else { unreachable!() };
        (1..3).try_for_each(|to| first.own.send(groups[0].on(&first.stream), &first.data, to))?;
        let got = [last.stream.zeros::<u32>(Rank::LEN)?, last.data.clone()];
        (0..2)
            .try_for_each(|from| last.own.receive(groups[1].on(&last.stream), &got[from], from))?;
        let [sends, receives] = groups;
        sends.submit()?;
        middle.own.receive(&middle.stream, &middle.data, 0)?;
        assert_eq!(middle.read()?, 1);
        // Two ranks have each made a call's three launches, and the first now waits on the host.
        assert_eq!(count("ncclGroupEnd"), 6);
        receives.submit()?;
        middle.own.send(&middle.stream, &middle.data, 2)?;
        assert_eq!((last.read()?, last.stream.download(&got[0])?), (1, vec![1; Rank::LEN]));
        first.stream.synchronize()
    });
}
