//! Ranks on hosts of their own, over Open MPI's TCP transport.

use std::time::{Duration, Instant};

use streamexec::ErrorKind;
use streamexec::machine::RankDevice;
use streamexec::plugins::collectives::{CallGroup, Mpi, Reduction::Sum};
use streamexec_tests::checks::collectives::queue;

use crate::cluster::{Cluster, bytes_sent, isolated, shell};
use crate::job::{Job, rank_argument};
use crate::training::assert_trains;

const HOSTS: usize = 4;

#[test]
#[ignore = "it needs namespaces"]
fn four_hosts_match_the_reference_and_train() {
    if let Some(spec) = rank_argument() {
        Job::be_rank(|| {
            let (mpi, device) = (Mpi::start()?, RankDevice::open(&spec)?);
            let world = mpi.world(device.executor(), Duration::from_secs(1000))?;
            assert_eq!((world.size(), device.local_rank()), (HOSTS, 0));
            (0..30).try_for_each(|seed| queue(&world, seed, 3000)?.check())?;
            (30..36).try_for_each(|seed| queue(&world, seed, 600_000 / HOSTS)?.check())?;
            assert!(bytes_sent() > 1 << 20, "the data took another way");
            Ok(())
        });
    }
    isolated(|| {
        let cluster = Cluster::new(HOSTS);
        for spec in ["host", "opencl"] {
            Job::of_ranks(cluster.mpirun(), HOSTS, spec).succeeded();
        }
        assert_trains(&mut cluster.mpirun(), "host", HOSTS);
    });
}

/// The time since this machine started, which is the same on all hosts.
fn uptime() -> Duration {
    let text = std::fs::read_to_string("/proc/uptime").unwrap();
    Duration::from_secs_f64(text.split(' ').next().unwrap().parse().unwrap())
}

/// Takes a host's port of the switch down, from that host, and notes the time in a file.
fn cut(host: usize, note: &str) {
    shell(&format!("nsenter --target 1 --net ip link set data{host} down"));
    std::fs::write(note, uptime().as_millis().to_string()).unwrap();
}

fn wait_for(what: impl Fn() -> bool) {
    let start = Instant::now();
    while !what() {
        assert!(start.elapsed() < Duration::from_secs(100));
        std::thread::sleep(Duration::from_millis(1));
    }
}

#[test]
#[ignore = "it needs namespaces"]
fn a_link_cut_during_an_all_reduce_fails_every_rank_in_time() {
    assert_cut_fails_every_rank("all-reduce", 2);
}

#[test]
#[ignore = "it needs namespaces"]
fn a_link_cut_during_an_all_gather_fails_every_rank_in_time() {
    assert_cut_fails_every_rank("all-gather", 0);
}

#[test]
#[ignore = "it needs namespaces"]
fn a_link_cut_during_a_ring_of_messages_fails_every_rank_in_time() {
    assert_cut_fails_every_rank("ring", 1);
}

#[test]
#[ignore = "it needs namespaces"]
fn a_link_cut_before_a_barrier_fails_every_rank_in_time() {
    assert_cut_fails_every_rank("barrier", 3);
}

/// Each cut has a cluster of its own, since hosts remember for a while who could not be reached.
fn assert_cut_fails_every_rank(call: &str, victim: usize) {
    const TIMEOUT: Duration = Duration::from_secs(4);
    /// For data that had arrived before the cut, and for a busy machine.
    const SLACK: Duration = Duration::from_millis(750);
    const LEN: usize = 1 << 25;

    if let Some(note) = &rank_argument() {
        Job::be_rank(|| {
            let (mpi, host) = (Mpi::start()?, streamexec::open("host")?);
            let (world, stream) = (mpi.world(&host, TIMEOUT)?, host.stream()?);
            let (x, y) = (stream.zeros::<u32>(LEN)?, stream.zeros::<u32>(LEN)?);
            world.barrier(&stream).and_then(|()| stream.synchronize())?;

            let (rank, before) = (world.rank(), bytes_sent());
            match call {
                "all-reduce" => world.all_reduce(&stream, &x, &y, Sum)?,
                "all-gather" => world.all_gather(&stream, &x.view(..LEN / HOSTS)?, &y)?,
                "ring" => {
                    let mut group = CallGroup::new();
                    world.send(group.on(&stream), &x, (rank + 1) % HOSTS)?;
                    world.receive(group.on(&stream), &y, (rank + HOSTS - 1) % HOSTS)?;
                    group.submit()?;
                    // One rank's neighbours are both still there, so only this needs the victim.
                    world.barrier(&stream)?;
                }
                // It is over too soon to be cut, so it meets a link that was cut just before.
                _ => {}
            }
            if rank == victim {
                wait_for(|| call == "barrier" || bytes_sent() > before + (1 << 20));
                cut(rank, note);
            }
            if call == "barrier" {
                wait_for(|| std::fs::exists(note).unwrap());
                world.barrier(&stream)?;
            }
            let (error, now) = (stream.synchronize().unwrap_err(), uptime());
            let cut_at = std::fs::read_to_string(note).unwrap().parse().unwrap();
            let late = now - Duration::from_millis(cut_at);
            println!("{call}: rank {rank}, {late:.2?} after the cut: {error}");
            assert!(error.kind() == ErrorKind::TimedOut && late < TIMEOUT + SLACK);
            assert!(call == "barrier" || call == "ring" || y.map().is_err());

            // The launcher ends the job when the first rank exits.
            std::fs::write(format!("{note} {rank}"), "").unwrap();
            wait_for(|| (0..HOSTS).all(|it| std::fs::exists(format!("{note} {it}")).unwrap()));
            Ok(())
        });
    }
    isolated(|| {
        let cluster = Cluster::new(HOSTS);
        let note = cluster.file("cut").display().to_string();
        let job = Job::of_ranks(cluster.mpirun(), HOSTS, &note);
        job.said.lines().filter(|it| it.contains("after the cut")).for_each(|it| println!("{it}"));
        let have_errors = (0..HOSTS).all(|it| std::fs::exists(format!("{note} {it}")).unwrap());
        assert!(have_errors && !job.has_succeeded, "{}", job.said);
    });
}
