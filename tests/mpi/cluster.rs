//! Hosts that a test makes of network namespaces, out of reach of this machine's own network.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

use crate::job::{Job, same_test};

const IS_ISOLATED: &str = "STREAMEXEC_TEST_ISOLATED";

/// Runs a command line on a host, as `ssh` would.
const AGENT: &str = r#"#!/bin/sh
host=$1
shift
exec ip netns exec "$host" unshare --uts --ipc sh -c "hostname $host; $*"
"#;

/// Runs the calling test again, with a network, mounts and processes of its own, which end with it.
pub fn isolated(test: impl FnOnce()) {
    if std::env::var_os(IS_ISOLATED).is_some() {
        return test();
    }
    let mut command = Command::new("unshare");
    // SAFETY: it only returns a number.
    if unsafe { libc::geteuid() } != 0 {
        command.arg("--map-root-user");
    }
    command.args("--net --mount --uts --ipc --pid --fork --mount-proc --kill-child".split(' '));
    let said = Job::of(same_test(&mut command).env(IS_ISOLATED, "1")).succeeded();
    assert!(said.contains("1 passed"), "{said}");
    print!("{said}");
}

#[track_caller]
pub fn shell(script: &str) {
    let ended = Command::new("sh").args(["-ec", script]).output().unwrap();
    assert!(ended.status.success(), "{script}\n{}", String::from_utf8_lossy(&ended.stderr));
}

/// Hosts `node0`, `node1` and so on. Each has an interface `control` for launchers and an interface
/// `data` for ranks, each on a switch whose ports are named like `data0`.
pub struct Cluster {
    folder: TempDir,
    hosts: usize,
}

impl Cluster {
    /// Only an [`isolated`] test may make one.
    pub fn new(hosts: usize) -> Self {
        assert!(std::env::var_os(IS_ISOLATED).is_some());
        let cluster = Self { folder: tempfile::tempdir().unwrap(), hosts };
        shell("mount -t tmpfs none /run; hostname head; ip link set lo up");
        let mut names = "127.0.0.1 localhost\n10.0.0.254 head\n".to_owned();
        for host in 0..hosts {
            shell(&format!("ip netns add node{host}; ip -n node{host} link set lo up"));
            names += &format!("10.0.0.{} node{host}\n", host + 1);
        }
        for (subnet, switch) in ["control", "data"].into_iter().enumerate() {
            shell(&format!("ip link add name {switch} up type bridge"));
            for (host, number) in (0..hosts).zip(1..) {
                shell(&format!(
                    "ip link add name {switch}{host} up master {switch} type veth \
                         peer name {switch} netns node{host}
                     ip -n node{host} address add 10.0.{subnet}.{number}/24 dev {switch}
                     ip -n node{host} link set {switch} up"
                ));
            }
        }
        shell("ip address add 10.0.0.254/24 dev control");
        fs::write(cluster.file("hosts"), names).unwrap();
        let mut mount = Command::new("mount");
        Job::of(mount.arg("--bind").arg(cluster.file("hosts")).arg("/etc/hosts")).succeeded();
        fs::write(cluster.file("agent"), AGENT).unwrap();
        fs::set_permissions(cluster.file("agent"), fs::Permissions::from_mode(0o755)).unwrap();
        cluster
    }

    /// A path in a folder that all hosts share.
    pub fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// One rank on each host, over TCP and nothing else.
    pub fn mpirun(&self) -> Command {
        let options = "--allow-run-as-root --bind-to none --mca plm rsh --mca ras ^slurm \
            --mca plm_rsh_no_tree_spawn 1 --mca oob_tcp_if_include control --mca rtc ^hwloc \
            --mca pml ob1 --mca btl self,tcp --mca btl_tcp_if_include data --mca osc pt2pt \
            --mca mpi_yield_when_idle 1";
        let hosts = Vec::from_iter((0..self.hosts).map(|host| format!("node{host}")));
        let mut command = Command::new(streamexec_tests::open_mpirun());
        command.args(options.split(' ')).args(["--mca", "plm_rsh_agent"]).arg(self.file("agent"));
        command.args(["--host", &hosts.join(",")]).env_remove("LOCAL_RANK");
        command
    }

    pub fn on(&self, host: usize, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new("ip");
        command.args(["netns", "exec", &format!("node{host}"), "unshare", "--uts", "sh", "-c"]);
        command.args([r#"hostname "$0"; exec "$@""#, &format!("node{host}")]).arg(program);
        command
    }
}

/// What the calling process's host has sent on its interface `data`.
pub fn bytes_sent() -> u64 {
    fs::read_to_string("/sys/class/net/data/statistics/tx_bytes").unwrap().trim().parse().unwrap()
}
