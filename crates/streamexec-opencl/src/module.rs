//! Modules, from source, from a binary or from the cache.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use streamexec_core::backend::{
    Declaration, Kernel, LoadRequest, Module, PortableBinary, is_cacheable, load_or_build,
};
use streamexec_core::{Error, ErrorKind, Format, Result, Source};

use crate::context::Context;
use crate::driver::Handle;
use crate::kernel::ClKernel;
use crate::portable::{self, PREFIX};
use crate::program::{Options, Program, with_drivers_options};
use crate::types::{self, Types};
use crate::{formats, signature};

/// What a binary calls this backend.
const BACKEND: &str = "opencl";

pub(crate) struct ClModule {
    program: Program,
    /// The threads per group, and each kernel's declaration, if the source was portable.
    declared: Option<(u32, BTreeMap<String, Declaration>)>,
    /// The types of its kernels' parameters, if the source was OpenCL C.
    types: Types,
    context: Arc<Context>,
}

impl ClModule {
    pub fn load(context: &Arc<Context>, request: &LoadRequest<'_>) -> Result<Self> {
        let (source, mut options) = (request.source, Options::of(request.source));
        let is_binary = *source.format() == Format::PORTABLE_BINARY;
        let binary = is_binary.then(|| PortableBinary::read(source, BACKEND)).transpose()?;
        let declared = match request.portable {
            Some(program) => {
                Some((portable::members(&context.description, source)?, program.declarations()))
            }
            None => binary.as_ref().map(|binary| (binary.members, binary.declarations.clone())),
        };
        let declared = declared.map(|(members, all)| {
            (members, BTreeMap::from_iter(all.into_iter().map(|it| (it.name.clone(), it))))
        });
        let module = |program| Self {
            program,
            declared: declared.clone(),
            types: Types::default(),
            context: context.clone(),
        };
        if let Some(PortableBinary { target: theirs, code, .. }) = &binary {
            // Some drivers crash on another's binary.
            let own = target(context);
            if *theirs != own {
                let error = Error::new(
                    ErrorKind::Compile,
                    format_args!("the binary is for {theirs}, and this is {own}"),
                );
                return Err(error.with_fix("compile the source again with this driver and device"));
            }
            return Program::from_binary(context, code, &options).map(module);
        }
        if *source.format() == formats::BINARY {
            return Program::from_binary(context, source.as_binary()?, &options).map(module);
        }
        let text = match request.portable {
            Some(program) => {
                portable::assemble(&context.description, program, source, &mut options)?
            }
            None => format!("{}{}\n", source.directives(), source.as_text()?),
        };
        let (about, options) = (&context.description, &options);
        let version = about.attributes.get("opencl_version").map_or("", String::as_str);
        let key =
            [&text, &options.line, &about.driver, &about.driver_version, &about.name, version];
        let cached = |binary: &[u8]| {
            let module = module(Program::from_binary(context, binary, options)?);
            module.check_signatures().map(|()| module)
        };
        let as_compiled = &with_drivers_options(source);
        let mut module = load_or_build(as_compiled, &key, cached, || {
            let built = Program::from_text(context, &text, options);
            let module = module(built.map_err(|error| with_own_lines(error, &text, source))?);
            // For a binary, PoCL compiles every kernel once more, for any size of group.
            let binary = is_cacheable(as_compiled).then(|| module.program.binary().ok()?);
            Ok((module, binary.flatten()))
        })?;

        let type_names = BTreeSet::from_iter(
            module.native_kernels().flat_map(|it| Vec::from_iter(signature::type_names(&it))),
        );
        if !type_names.is_empty() {
            let build =
                |probe: &str| Program::from_text(context, &format!("{text}{probe}"), options);
            let probe = types::probe(&Vec::from_iter(&type_names));
            let key = [&key[..], &[&probe]].concat();
            let answers = load_or_build(
                as_compiled,
                &key,
                |it| Ok(it.to_vec()),
                || {
                    let answers = types::ask(context, &Vec::from_iter(&type_names), &build)?;
                    Ok((answers.clone(), Some(answers)))
                },
            );
            module.types = Types::new(type_names, &answers?);
        }
        Ok(module)
    }

    /// Its kernels, unless they are portable.
    fn native_kernels(&self) -> impl Iterator<Item = Handle> {
        let names = self.declared.is_none().then(|| self.program.kernel_names());
        names.into_iter().flatten().filter_map(|name| self.program.kernel(&name).ok())
    }

    /// Launches must be checked in the same way whether the module was cached or not.
    fn check_signatures(&self) -> Result<()> {
        match self.native_kernels().all(|kernel| signature::is_known(&kernel)) {
            true => Ok(()),
            false => Err(Error::new(ErrorKind::Unsupported, "its binary has no parameter lists")),
        }
    }
}

impl Module for ClModule {
    fn kernel_names(&self) -> Vec<String> {
        let names = self.program.kernel_names();
        let Some((_, declared)) = &self.declared else { return names };
        let own = names.iter().filter_map(|name| name.strip_prefix(PREFIX));
        own.filter(|name| declared.contains_key(*name)).map(str::to_owned).collect()
    }

    fn kernel(&self, name: &str) -> Result<Box<dyn Kernel>> {
        let declared = self.declared.as_ref().and_then(|(_, all)| Some(&all.get(name)?.parameters));
        let prefix = if declared.is_some() { PREFIX } else { "" };
        let handle = self.program.kernel(&format!("{prefix}{name}"))?;
        let parameters =
            declared.cloned().map_or_else(|| signature::parameters(&handle, &self.types), Ok)?;
        let members = declared.and(self.declared.as_ref()).map(|(members, _)| *members);
        Ok(Box::new(ClKernel::new(&self.context, handle, parameters, members)?))
    }

    fn binary(&self) -> Result<Option<Source>> {
        Ok(self.program.binary()?.map(|code| match &self.declared {
            Some((members, all)) => PortableBinary::new(
                BACKEND,
                target(&self.context),
                *members,
                all.values().cloned().collect(),
                code,
            )
            .to_source(),
            None => Source::binary(formats::BINARY, code),
        }))
    }
}

/// The device and driver that a binary is for.
fn target(Context { description, .. }: &Context) -> String {
    format!("{} under {} {}", description.name, description.driver, description.driver_version)
}

/// Some drivers ignore `#line`, and count the lines of the whole text under a name of their own.
fn with_own_lines(error: Error, text: &str, source: &Source) -> Error {
    let before = text
        .lines()
        .count()
        .saturating_sub(1 + source.as_text().unwrap_or("").matches('\n').count());
    let own = |line: &str| {
        let place = ["input.cl:", "<kernel>:"].iter().find_map(|name| line.strip_prefix(name));
        let (number, rest) = place?.split_once(':')?;
        let number =
            number.parse::<usize>().ok()?.checked_sub(before).filter(|number| *number > 0)?;
        Some(format!("{}:{number}:{rest}", source.name()))
    };
    let lines =
        error.log().unwrap_or_default().lines().map(|line| own(line).unwrap_or(line.into()));
    let log = Vec::from_iter(lines).join("\n");
    error.with_log(log)
}
