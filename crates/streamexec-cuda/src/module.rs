//! Modules, from source or from compiled code.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString};
use std::ptr::{null, null_mut, without_provenance_mut};
use std::sync::{Arc, OnceLock};

use cudarc::driver::sys::CUjit_option::{
    CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES,
};
use cudarc::driver::sys::{CUfunction, CUmod_st};
use streamexec_core::backend::{
    Declaration, Global, Kernel, LoadRequest, Module, PortableBinary, load_cached, load_or_build,
};
use streamexec_core::{Error, ErrorKind, Format, Result, Source};

use crate::api::Api;
use crate::code::compiler::Compiler;
use crate::code::image::Image;
use crate::code::portable::{self, PREFIX};
use crate::code::{self, Floats, Layout, names};
use crate::context::Context;
use crate::driver::{INVALID_VALUE, NOT_FOUND, Raw};
use crate::formats;
use crate::kernel::{CudaKernel, DEFAULT_MEMBERS, Declared};
use crate::library::Status;

/// What a binary calls this backend.
const BACKEND: &str = "cuda";

/// The most kernels that an error lists.
const MAX_LISTED: usize = 20;

pub(crate) struct CudaModule {
    raw: Raw<CUmod_st>,
    image: Image,
    /// The threads per group, and each kernel's declaration, if the source was portable.
    declared: Option<(u32, BTreeMap<String, Declaration>)>,
    /// The symbol of each instance of a template, by the name that it was asked for with.
    instances: BTreeMap<String, String>,
    floats: OnceLock<Floats>,
    context: Arc<Context>,
}

impl CudaModule {
    /// # Safety
    /// The source, its options and the platform's `nvrtc` option must be trusted.
    pub unsafe fn load(context: &Arc<Context>, request: &LoadRequest<'_>) -> Result<Self> {
        let source = request.source;
        let (text, members) = match request.portable {
            Some(program) => {
                let members = source.members_within(DEFAULT_MEMBERS, context.limits.max_members)?;
                (portable::assemble(program, members)?, members)
            }
            None if *source.format() == formats::CUDA_C => {
                (format!("{}{}\n", source.directives(), source.as_text()?), 0)
            }
            None if *source.format() == Format::PORTABLE_BINARY => {
                let PortableBinary { members, declarations, code, .. } =
                    PortableBinary::read(source, BACKEND)?;
                // SAFETY: the caller's promise. The driver checks that the code suits the device.
                return Ok(unsafe { Self::of(context, Image::new(&code)?) }?
                    .declaring(members, declarations));
            }
            // SAFETY: the caller's promise.
            None => return unsafe { Self::of(context, Image::of(source)?) },
        };
        let (text, device) = (without_quotes_in_name(text, source), context.device);
        // SAFETY: the caller's promise.
        let compiler = unsafe {
            Compiler::find(context.nvrtc.as_deref(), device.driver, device.architecture()?)
        };
        let instances = source.instances();
        let open = |compiled: &[u8]| {
            let mut parts = compiled.splitn(instances.len() + 1, |byte| *byte == b'\n');
            let symbols =
                parts.by_ref().take(instances.len()).map(|it| String::from_utf8_lossy(it).into());
            let instances = instances.iter().cloned().zip(symbols).collect();
            // SAFETY: the code is made from the trusted source, now or earlier by this same user.
            let mut module =
                unsafe { Self::of(context, Image::new(parts.next().unwrap_or_default())?) }?;
            module.instances = instances;
            Ok(module)
        };
        let asked = format!("{instances:?}");
        let module = match compiler {
            Ok(compiler) => {
                let headers = compiler.headers(source);
                let (options, (rest, state)) =
                    (compiler.options(source, &headers).join(" "), headers.cache_inputs(source));
                load_or_build(
                    &rest,
                    &[&text, &compiler.to_string(), &options, &state, &asked],
                    open,
                    || {
                        let compiled = compiler.compile(&text, source, &headers)?;
                        Ok((open(&compiled)?, Some(compiled)))
                    },
                )?
            }
            Err(wrong) if context.nvrtc.is_some() => return Err(wrong),
            // The driver refuses an entry for another architecture.
            Err(missing) => {
                load_cached(source, &[Some(&text), None, None, Some(""), Some(&asked)], open)
                    .ok_or(missing)?
            }
        };
        Ok(match request.portable {
            Some(program) => module.declaring(members, program.declarations()),
            None => module,
        })
    }

    fn declaring(mut self, members: u32, kernels: Vec<Declaration>) -> Self {
        self.declared =
            Some((members, kernels.into_iter().map(|it| (it.name.clone(), it)).collect()));
        self
    }

    /// # Safety
    /// The code must be trusted.
    unsafe fn of(context: &Arc<Context>, image: Image) -> Result<Self> {
        let (mut raw, mut log) = (null_mut(), vec![0u8; 16 << 10]);
        let mut options = [CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
        let mut values = [log.as_mut_ptr().cast(), without_provenance_mut(log.len() - 1)];
        let (api, code) = (context.enter_relaxed()?, image.as_ptr());
        // SAFETY: the caller's promise. There is a value for each option, and room for the log.
        let loaded = unsafe {
            api.cuModuleLoadDataEx(&mut raw, code, 2, options.as_mut_ptr(), values.as_mut_ptr())
        };
        if let Err(status) = loaded {
            let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy();
            return Err(load_error(context, &image, status, &log));
        }
        let (declared, instances, floats) = Default::default();
        Ok(Self { raw: Raw(raw), image, declared, instances, floats, context: context.clone() })
    }

    /// The kernels' symbols, from a driver for CUDA 12.4 or later.
    fn symbols(&self) -> Result<Vec<String>, Status> {
        let (api, mut count) = (self.context.enter_relaxed()?, 0);
        // SAFETY: the module is alive, each result has room, and a name lives as its function does.
        unsafe {
            api.cuModuleGetFunctionCount(&mut count, self.raw.0)?;
            let mut functions = vec![null_mut(); count as usize];
            if count > 0 {
                api.cuModuleEnumerateFunctions(functions.as_mut_ptr(), count, self.raw.0)?;
            }
            let name = |function| {
                let mut name = null();
                api.cuFuncGetName(&mut name, function)?;
                Ok(CStr::from_ptr(name).to_string_lossy().into_owned())
            };
            functions.into_iter().map(name).collect()
        }
    }
}

/// Where a function's parameters go, from a driver for CUDA 12.4 or later.
///
/// # Safety
/// The function must be alive.
unsafe fn layout(api: &Api, function: CUfunction) -> Result<Layout, Status> {
    let (mut layout, mut offset, mut size) = (Layout::new(), 0, 0);
    loop {
        // SAFETY: the caller's promise, and both are written to live integers.
        match unsafe { api.cuFuncGetParamInfo(function, layout.len(), &mut offset, &mut size) } {
            Ok(()) => layout.push(offset..offset + size),
            // Nothing else tells how many there are.
            Err(status) if status.is(INVALID_VALUE) => return Ok(layout),
            Err(status) => return Err(status),
        }
    }
}

impl Module for CudaModule {
    fn kernel_names(&self) -> Vec<String> {
        let symbols = self.symbols().unwrap_or_else(|_| self.image.kernels().into_keys().collect());
        let Some((_, declared)) = &self.declared else { return symbols };
        let names = symbols.iter().filter_map(|symbol| symbol.strip_prefix(PREFIX));
        names.filter(|name| declared.contains_key(*name)).map(str::to_owned).collect()
    }

    fn kernel(&self, name: &str) -> Result<Box<dyn Kernel>> {
        let missing = || Error::new(ErrorKind::InvalidArgument, format!("no kernel {name:?}"));
        let (symbol, declared) = match &self.declared {
            Some((members, all)) => {
                let parameters = &all.get(name).ok_or_else(missing)?.parameters;
                (format!("{PREFIX}{name}"), Some(Declared { parameters, members: *members }))
            }
            None => (name.to_owned(), None),
        };
        let (api, mut function) = (self.context.enter_relaxed()?, null_mut());
        let c_symbol = CString::new(symbol.as_str()).map_err(|_| missing())?;
        // SAFETY: the module is alive, and core keeps it for as long as the kernel.
        unsafe {
            // The driver loads a function's code only now. One that has been enumerated may have
            // to be asked for by itself, which only the drivers that enumerate can do.
            let found = api.cuModuleGetFunction(&mut function, self.raw.0, c_symbol.as_ptr());
            match found.and_then(|()| api.cuFuncLoad(function)) {
                Ok(()) | Err(Status { code: None, .. }) => {}
                Err(status) if status.is(NOT_FOUND) => return Err(missing()),
                Err(status) => return Err(load_error(&self.context, &self.image, status, "")),
            }
            let layout = match &declared {
                Some(declared) => Some(portable::layout(declared.parameters)),
                None => (layout(&api, function).ok())
                    .or_else(|| self.image.kernels().remove(&symbol).flatten())
                    .filter(|layout| code::is_in_order(layout)),
            };
            let floats = declared
                .is_none()
                .then(|| self.floats.get_or_init(|| self.image.floats()).get(&symbol));
            let floats = floats.flatten().map_or(&[][..], Vec::as_slice);
            Ok(Box::new(CudaKernel::new(&self.context, function, layout, floats, declared)?))
        }
    }

    fn resolve(&self, name: &str) -> Result<Option<String>> {
        let symbols = self.kernel_names();
        let found = self
            .instances
            .get(name)
            .map_or_else(|| names::find(name, symbols.iter()), |it| Ok(Some(it)))?;
        let plain =
            Vec::from_iter(symbols.iter().take(MAX_LISTED).map(|symbol| names::plain(symbol)));
        if found.is_none() && (name.contains('<') || !symbols.starts_with(&plain)) {
            let error = Error::new(
                ErrorKind::InvalidArgument,
                format_args!("there is no kernel {name:?} among {plain:?}"),
            );
            return Err(error.with_fix(
                "a template has only the instances that its source or Source::with_instance names",
            ));
        }
        Ok(found.cloned())
    }

    fn global(&self, name: &str) -> Result<Global> {
        let variables = self.image.variables();
        let symbol = match variables.contains_key(name) {
            true => name,
            false => names::find(name, variables.keys())?.map_or(name, String::as_str),
        };
        let missing = || Error::new(ErrorKind::InvalidArgument, "the module has no such variable");
        let (c_symbol, mut address, mut bytes) =
            (CString::new(symbol).map_err(|_| missing())?, 0, 0);
        // SAFETY: the module is alive, and both results have room. The driver has initialised the
        // variable, and lets the host write even a constant one.
        unsafe {
            let api = self.context.enter_relaxed()?;
            match api.cuModuleGetGlobal_v2(&mut address, &mut bytes, self.raw.0, c_symbol.as_ptr())
            {
                Err(status) if status.is(NOT_FOUND) => return Err(missing()),
                found => found?,
            }
            Ok(Global::new(
                without_provenance_mut(address as usize),
                bytes,
                variables.get(symbol) == Some(&true),
            ))
        }
    }

    fn binary(&self) -> Result<Option<Source>> {
        let Some((members, all)) = &self.declared else { return Ok(Some(self.image.to_source())) };
        let target = self.image.architecture().map_or("ptx".into(), |built| built.to_string());
        let (kernels, code) = (all.values().cloned().collect(), self.image.bytes().into());
        Ok(Some(PortableBinary::new(BACKEND, target, *members, kernels, code).to_source()))
    }
}

impl Drop for CudaModule {
    fn drop(&mut self) {
        // SAFETY: core drops a module only after its kernels, and after their launches.
        self.context.release(|api| unsafe { api.cuModuleUnload(self.raw.0) });
    }
}

/// NVRTC's assembler cannot read line information for a file whose name has a double quote.
fn without_quotes_in_name(text: String, source: &Source) -> String {
    if !source.name().contains('"') {
        return text;
    }
    let renamed = source.clone().with_name(source.name().replace('"', "'"));
    text.replacen(&source.directives(), &renamed.directives(), 1)
}

/// Says what about the code does not suit the driver or the device.
fn load_error(context: &Context, image: &Image, status: Status, log: &str) -> Error {
    let (driver, Ok(device)) = (context.device.driver, context.device.architecture()) else {
        return status.into();
    };
    let fix = match (status.code, image.architecture()) {
        (Some(200 | 209 | 300), Some(built)) if built != device => {
            format!("the cubin is for {built}, and the device is {device}: compile for that")
        }
        (Some(200 | 300), Some(_)) => format!("build it with a toolkit that CUDA {driver} knows"),
        (Some(209), _) => format!("the device is {device}: add code for that"),
        (Some(222), _) => format!("the driver is for CUDA {driver}: use older PTX, or a cubin"),
        (Some(221 | 223), _) => "this driver compiles no PTX: use a cubin".to_owned(),
        (Some(200 | 218 | 300 | 302), _) => format!("check that it is whole, and suits {device}"),
        _ => return status.into(),
    };
    let error = status.add_code(Error::new(ErrorKind::Compile, status.cause())).with_fix(fix);
    if log.is_empty() { error } else { error.with_log(log) }
}
