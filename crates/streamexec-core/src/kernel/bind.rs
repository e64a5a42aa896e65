//! Checks a launch's list of arguments, and converts them to what a backend takes.

use std::sync::Arc;

use super::args::Arg;
use crate::contract::memory::Region;
use crate::contract::module::Argument;
use crate::error::{Error, ErrorKind, Result, invalid};
use crate::executor::Executor;
use crate::order::command::{Access, StoredArgument};
use crate::order::timeline::Timeline;
use crate::order::tracker::Mode;
use crate::scratch::{InlineStorage, List};
use crate::source::signature::Parameter;

fn check_count(args: &[Arg<'_>], parameters: Option<&[Parameter]>) -> Result<()> {
    let passed = args.iter().filter(|arg| arg.passed).count();
    match parameters.filter(|parameters| parameters.len() != passed) {
        Some(parameters) => Err(wrong_count(parameters, passed)),
        None => Ok(()),
    }
}

/// Adds what to pass for each argument to an empty list.
pub(crate) fn bind<'s>(
    executor: &Executor,
    args: &'s [Arg<'_>],
    parameters: Option<&[Parameter]>,
    bound: &mut List<'_, Argument<'s>>,
) -> Result<()> {
    check_count(args, parameters)?;
    for (index, arg) in args.iter().enumerate() {
        let parameter = parameters.and_then(|all| all.get(bound.len())).filter(|_| arg.passed);
        let argument_error = |error| argument_error(index, parameter, &error);
        match arg.buffer() {
            Some((view, _)) if !view.is_on(executor) => {
                let error = invalid!("is on {}, which is another context", view.executor());
                return Err(argument_error(error.with_fix("copy it to this device first")));
            }
            None if !arg.passed => {
                return Err(argument_error(invalid!("is indirect, but no buffer")));
            }
            _ => {}
        }
        arg.check_claims().map_err(argument_error)?;
        if arg.passed {
            arg.bind(parameter, bound).map_err(argument_error)?;
        }
    }
    if executor.description().capabilities.indirect_arguments {
        for (arg, region) in indirect(args) {
            bound.push(match arg.buffer() {
                Some((_, Mode::Read)) => Argument::IndirectRead(region),
                _ => Argument::IndirectWrite(region),
            });
        }
    }
    Ok(())
}

/// An owned form of what the arguments were bound to.
pub(crate) fn keep(args: &[Arg<'_>], bound: &[Argument<'_>]) -> Vec<StoredArgument> {
    let in_order = args.iter().filter(|arg| arg.passed).chain(indirect(args).map(|(arg, _)| arg));
    in_order.zip(bound).map(|(arg, bound)| arg.keep(bound)).collect()
}

pub(crate) fn bind_owned(
    executor: &Executor,
    args: &[Arg<'_>],
    parameters: Option<&[Parameter]>,
) -> Result<Vec<StoredArgument>> {
    let mut storage = InlineStorage::new();
    let mut bound = storage.list(args.len());
    bind(executor, args, parameters, &mut bound)?;
    Ok(keep(args, &bound))
}

pub(crate) fn check_claims(args: &[Arg<'_>]) -> Result<()> {
    args.iter().enumerate().try_for_each(|(index, arg)| {
        arg.check_claims().map_err(|it| argument_error(index, None, &it))
    })
}

/// Gives the accesses of checked arguments, for a command of this stream.
pub(crate) fn visit_accesses<'a>(
    args: &[Arg<'a>],
    stream: &Arc<Timeline>,
    mut visit: impl FnMut(Access<'a>),
) {
    for arg in args {
        arg.visit_uses(|view, range, mode| {
            if view.needs_access(mode, stream) {
                visit(Access { tracker: &view.block.tracker, range, mode });
            }
        });
    }
}

pub(crate) fn accesses_of<'a>(args: &[Arg<'a>], stream: &Arc<Timeline>) -> Vec<Access<'a>> {
    let mut accesses = Vec::with_capacity(args.len());
    visit_accesses(args, stream, |access| accesses.push(access));
    accesses
}

fn indirect<'s, 'a>(args: &'s [Arg<'a>]) -> impl Iterator<Item = (&'s Arg<'a>, Region<'a>)> {
    args.iter().filter(|arg| !arg.passed).filter_map(|arg| Some((arg, arg.buffer()?.0.region()?)))
}

#[cold]
fn wrong_count(parameters: &[Parameter], passed: usize) -> Error {
    let names: Vec<&str> = parameters.iter().map(|parameter| parameter.name.as_str()).collect();
    let names =
        if names.contains(&"") { String::new() } else { format!(" ({})", names.join(", ")) };
    invalid!("it takes {} arguments{names}, but was given {passed}", parameters.len())
}

/// Names the argument for which a launch was refused, if that was for a frozen or a mapped buffer.
#[cold]
pub(crate) fn name_refused_argument(
    args: &[Arg<'_>],
    parameters: Option<&[Parameter]>,
    error: Error,
) -> Error {
    if !matches!(error.kind(), ErrorKind::InvalidArgument | ErrorKind::Busy)
        || crate::fork::in_child()
    {
        return error;
    }
    let mut parameters = parameters.unwrap_or_default().iter();
    let refused = args.iter().enumerate().find_map(|(index, arg)| {
        let parameter = if arg.passed { parameters.next() } else { None };
        let mut why = None;
        arg.visit_uses(|view, bytes, mode| {
            why = why
                .take()
                .or_else(|| view.block.tracker.lock().check_unguarded(&bytes, mode).err());
        });
        let why = why?;
        let cause = format!("{} cannot be used: {why}", name(index, parameter));
        (why.kind() == error.kind()).then(|| Error::new(why.kind(), cause))
    });
    refused.unwrap_or(error)
}

#[cold]
fn argument_error(index: usize, parameter: Option<&Parameter>, error: &Error) -> Error {
    let named = invalid!("{} {}", name(index, parameter), error.reason());
    error.fix().into_iter().fold(named, Error::with_fix)
}

fn name(index: usize, parameter: Option<&Parameter>) -> String {
    match parameter.filter(|parameter| !parameter.name.is_empty()) {
        Some(parameter) => format!("argument {index} (`{}`)", parameter.name),
        None => format!("argument {index}"),
    }
}
