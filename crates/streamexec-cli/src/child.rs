//! Runs a program as a child, and forwards signals and its exit status, as if it had been run
//! directly.

use std::io;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitCode};

use signal_hook::consts::signal::*;
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;
use streamexec::CpuSet;

fn forwarded_signals() -> impl Iterator<Item = i32> {
    let named = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGXCPU];
    named.into_iter().chain([SIGTSTP, SIGCONT, SIGWINCH]).chain(libc::SIGRTMIN()..=libc::SIGRTMAX())
}

/// Returns its exit status, or 128 plus the number of the signal that ended it.
pub fn run(command: &mut Command) -> io::Result<ExitCode> {
    // A signal that is ignored, as under nohup, stays so for the child.
    let caught = forwarded_signals().filter(|signal| !is_ignored(*signal));
    let mut signals = SignalsInfo::<WithRawSiginfo>::new(caught.chain([SIGCHLD]))?;
    end_with_this_process(command);
    let mut child = command.spawn()?;
    // Only now, so that the child has the mask that this process was given.
    unblock_all();
    let (id, mut is_asked_to_stop) = (child.id() as libc::pid_t, false);
    let status = loop {
        if let Some(status) = child.try_wait()? {
            break status;
        }
        // The shell has to see its job stop. Whoever stops only the child may continue only that.
        let is_job_control = |signal| is_asked_to_stop || signal != SIGSTOP && is_in_foreground();
        if stopped_by(id).is_some_and(is_job_control) {
            is_asked_to_stop = false;
            stop();
        }
        for signal in signals.wait().filter(|signal| signal.si_signo != SIGCHLD) {
            is_asked_to_stop |= signal.si_signo == SIGTSTP;
            forward_signal(&signal, id);
        }
    };
    if status.signal() == Some(SIGINT) {
        // A shell leaves its loop only if the command has died of the interrupt.
        signal_hook::low_level::emulate_default_handler(SIGINT)?;
    }
    Ok(ExitCode::from(
        status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8
    ))
}

fn unblock_all() {
    // SAFETY: the set is initialised before it is read.
    unsafe {
        let mut none = std::mem::zeroed();
        libc::sigemptyset(&mut none);
        libc::pthread_sigmask(libc::SIG_SETMASK, &none, std::ptr::null_mut());
    }
}

fn is_ignored(signal: i32) -> bool {
    // SAFETY: zeros are a valid action, and with no new one the call only reads.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action);
        action.sa_sigaction == libc::SIG_IGN
    }
}

/// The child must not have been waited for, so that the id is still its own.
fn forward_signal(signal: &libc::siginfo_t, child: libc::pid_t) {
    let number = signal.si_signo;
    // A code above zero means that the kernel sent it.
    let is_from_terminal =
        signal.si_code > 0 && [SIGINT, SIGQUIT, SIGTSTP, SIGWINCH].contains(&number);
    // SAFETY: these calls take only numbers.
    unsafe {
        // The terminal signals this process's group, which a child such as `timeout` has left.
        match libc::getpgid(child) {
            group if group == libc::getpgrp() && is_from_terminal => 0,
            group if group == child && (is_from_terminal || number == SIGCONT) => {
                libc::kill(-group, number)
            }
            _ => libc::kill(child, number),
        };
    }
}

/// The signal that has stopped the child, if it is stopped.
fn stopped_by(child: libc::pid_t) -> Option<i32> {
    let flags = libc::WSTOPPED | libc::WNOHANG | libc::WNOWAIT;
    // SAFETY: zeros are valid, and stay if the call has nothing to tell.
    unsafe {
        let mut info: libc::siginfo_t = std::mem::zeroed();
        libc::waitid(libc::P_PID, child as libc::id_t, &mut info, flags);
        (info.si_pid() == child).then(|| info.si_status())
    }
}

fn is_in_foreground() -> bool {
    // SAFETY: these calls take only numbers.
    (0..3).any(|descriptor| unsafe { libc::tcgetpgrp(descriptor) == libc::getpgrp() })
}

/// Stops as a process that does not catch the signal would, until it is continued.
fn stop() {
    // SAFETY: zeros are the default action, and the earlier one is put back as it was.
    unsafe {
        let (default, mut caught) = (std::mem::zeroed(), std::mem::zeroed());
        libc::sigaction(SIGTSTP, &default, &mut caught);
        libc::raise(SIGTSTP);
        libc::sigaction(SIGTSTP, &caught, std::ptr::null_mut());
    }
}

/// `kill -9` cannot be forwarded, and the child must not go on without its lease.
fn end_with_this_process(command: &mut Command) {
    let parent = rustix::process::getpid();
    let arrange = move || {
        rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL))?;
        if rustix::process::getppid() != Some(parent) {
            // SAFETY: this may be called at any time. An error would have nobody to go to.
            unsafe { libc::_exit(1) };
        }
        Ok(())
    };
    // SAFETY: it makes system calls, and neither locks nor allocates.
    unsafe { command.pre_exec(arrange) };
}

/// The child inherits this thread's CPUs.
pub fn pin(cpus: &CpuSet) -> io::Result<()> {
    let bits = libc::c_ulong::BITS as usize;
    let mut mask: Vec<libc::c_ulong> =
        vec![0; cpus.iter().next_back().map_or(0, |last| last / bits + 1)];
    cpus.iter().for_each(|cpu| mask[cpu / bits] |= 1 << (cpu % bits));
    // SAFETY: the kernel reads at most the size that it is given.
    if unsafe { libc::sched_setaffinity(0, size_of_val(&mask[..]), mask.as_ptr().cast()) } != 0 {
        return Err(io::Error::last_os_error());
    }
    Ok(())
}
