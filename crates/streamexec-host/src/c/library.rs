//! Turns C source into a loaded shared library with an entry point for each kernel.

use std::ffi::{CStr, c_char};

use streamexec_core::backend::{
    Declaration, LoadRequest, PortableBinary, Program, load_cached, load_or_build,
};
use streamexec_core::{Format, Result, Source};

use super::compiler::Compiler;
use super::loaded::LoadedLibrary;
use super::target;
use crate::kernel::{Code, Entry, HostKernel};
use crate::machine::processor::Processor;
use crate::module::HostModule;

/// Shared arrays are on the stack of whichever thread runs the group, so their size is bounded.
pub(crate) const SHARED_BYTES: usize = 128 << 10;

/// What a binary calls this backend, whichever platform has made it.
const BACKEND: &str = "host";

/// Without a compiler, it can only find portable source in the cache.
///
/// # Safety
/// The source and its options must be trusted, since loading runs its constructors.
pub(crate) unsafe fn load(
    compiler: &Result<Compiler>,
    request: &LoadRequest<'_>,
) -> Result<HostModule> {
    let source = request.source;
    if *source.format() == Format::PORTABLE_BINARY {
        let binary = PortableBinary::read(source, BACKEND)?;
        target::check(&binary.target)?;
        // SAFETY: the caller's promise.
        return Ok(module(
            unsafe { LoadedLibrary::open(&binary.code) }?,
            binary.declarations.clone(),
            Some(binary),
        ));
    }
    let (plain, sets) = (&mut None, target::definition());
    let mut prelude =
        vec!["#line 1 \"<streamexec>\"", include_str!("export.h"), &sets, include_str!("base.h")];
    let program = match request.portable {
        Some(program) => {
            let second = if program.version() >= 2 { include_str!("prelude_2.h") } else { "" };
            prelude.extend([include_str!("prelude.h"), second, Program::DIALECT]);
            program
        }
        None => {
            prelude.push(include_str!("plain.h"));
            plain.insert(Program::parse(source)?)
        }
    };
    let (text, processor) = (program.assemble(&prelude.join("\n"), head)?, Processor::own());
    // SAFETY: the code is made from the trusted source, now or earlier by this same user.
    let open = |code: &[u8]| Ok((unsafe { LoadedLibrary::open(code) }?, code.to_vec()));
    let (library, code) = match compiler {
        Ok(compiler) => {
            let key = [&text, &compiler.identity(), &processor.name, &processor.features];
            // Options in `CC` can have files read too.
            let as_compiled =
                &compiler.options().fold(source.clone(), Source::with_compiler_option);
            load_or_build(as_compiled, &key.map(String::as_str), open, || {
                let code = compile(compiler, &text, request)?;
                Ok((open(&code)?, Some(code)))
            })?
        }
        Err(missing) => {
            let key = [Some(&*text), None, Some(&processor.name), Some(&processor.features)];
            load_cached(source, &key, open).ok_or_else(|| missing.clone())?
        }
    };
    // SAFETY: `target::definition` made the symbol an array of characters that ends in a zero.
    let sets =
        unsafe { library.get::<*const c_char>(target::SYMBOL).map(|sets| CStr::from_ptr(*sets)) };
    let binary = sets.ok().filter(|_| request.portable.is_some()).map(|sets| {
        PortableBinary::new(
            BACKEND,
            target::name(&sets.to_string_lossy()),
            1,
            program.declarations(),
            code,
        )
    });
    Ok(module(library, program.declarations(), binary))
}

fn module(
    library: LoadedLibrary,
    declarations: Vec<Declaration>,
    binary: Option<PortableBinary>,
) -> HostModule {
    // A kernel that an `#if` left out has no entry point.
    let kernels = declarations.into_iter().filter_map(|declaration| {
        // SAFETY: `head` gave the symbol this type, and the module keeps the library loaded.
        let entry = unsafe { library.get::<Entry>(format!("sx_entry_{}", declaration.name)) };
        let code = Code::Compiled(*entry.ok()?);
        Some((declaration.name.clone(), HostKernel { declaration, code }))
    });
    HostModule { kernels: kernels.collect(), binary, _library: Some(library) }
}

/// Source that uses the VNNI instructions itself keeps them, which `base.h` may otherwise turn off.
fn compile(compiler: &Compiler, text: &str, request: &LoadRequest<'_>) -> Result<Vec<u8>> {
    let (own, frame_limit) =
        (request.source.as_text()?, compiler.frame_limit(SHARED_BYTES + (16 << 10)));
    let mut options = Vec::from_iter(frame_limit.split(' ').filter(|_| request.portable.is_some()));
    options.extend(request.source.compiler_options().iter().map(|option| option.trim()));
    let options = &options[..];
    let with_vnni = || compiler.compile(text, &[options, &["-DSX_KEEP_VNNI"]].concat());
    if ["VNNI", "vnni", "dpbusd", "dpwssd"].iter().any(|word| own.contains(word)) {
        return with_vnni();
    }
    // One of its headers may use them.
    let lacks_them = |log: &str| log.contains("vnniintrin.h") || log.contains("vnnivlintrin.h");
    compiler.compile(text, options).or_else(|error| match error.log() {
        Some(log) if lacks_them(log) => with_vnni(),
        Some(log) if log.contains("frame-larger-than") => Err(error.with_fix(format_args!(
            "keep a kernel's arrays and tiles to {} KiB in all",
            SHARED_BYTES >> 10
        ))),
        _ => Err(error),
    })
}

/// The entry point, which unpacks the slots and loops over groups, and then the kernel's own head.
fn head(Declaration { name, parameters, .. }: &Declaration, as_c: &[String]) -> String {
    let list: String = as_c.iter().map(|parameter| format!(", {parameter}")).collect();
    let names: String =
        parameters.iter().map(|parameter| format!(", {}", parameter.name)).collect();
    let unpack: String = (parameters.iter().zip(as_c).enumerate())
        .map(|(slot, (parameter, as_c))| format!("{as_c}; SX_UNPACK({}, {slot}); ", parameter.name))
        .collect();
    let kernel = format!("static inline void sx_kernel_{name}(const sx_place sx_at{list})");
    format!(
        "{kernel}; SX_ENTRY(sx_entry_{name}) {{ {unpack}SX_EACH_GROUP sx_kernel_{name}(sx_at{names}); }} \
         {kernel} {{ __attribute__((__unused__)) char sx_scope;"
    )
}
