//! The code object manager, comgr, with which ROCm's OpenCL driver compiles.

use std::ffi::{CString, c_char};
use std::fs;
use std::path::Path;
use std::ptr::null_mut;

use anyhow::{Result, ensure};
use libloading::Library;
use streamexec::Source;

use crate::tool::{Target, in_child, opencl_gpu, run, write_opencl};

/// The Radeon RX 7900, and the Instinct MI300.
pub fn targets(library: &Path) -> [Target; 2] {
    ["gfx1100", "gfx942"].map(|chip| {
        let (gpu, library) = (opencl_gpu("2.0", "cl_khr_subgroups"), library.to_owned());
        let build = move |source: &Source, folder: &Path| {
            let options = write_opencl(&gpu, source, folder)?;
            run(in_child("amd-opencl")?.arg(&library).arg(chip).arg(options), folder)?;
            // Scalar registers spill into vector ones, and only those into memory.
            let assembly = fs::read_to_string(folder.join("kernel.s"))?;
            let counts =
                Vec::from_iter(assembly.lines().filter(|it| it.contains(".vgpr_spill_count:")));
            ensure!(!counts.is_empty(), "the assembly describes no kernel");
            ensure!(
                counts.iter().all(|it| it.ends_with(" 0")),
                "it spills:\n{}",
                counts.join("\n")
            );
            Ok(())
        };
        Target { name: format!("opencl AMD {chip}"), has_f64: true, build: Box::new(build) }
    })
}

// From amd_comgr.h.
const OPENCL_2_0: u32 = 2;
const SOURCE: u32 = 1;
const LOG: u32 = 5;
const COMPILE_SOURCE_WITH_DEVICE_LIBS_TO_BC: u32 = 0xf;
const CODEGEN_BC_TO_ASSEMBLY: u32 = 7;
const ASSEMBLE_SOURCE_TO_RELOCATABLE: u32 = 0xa;
const LINK_RELOCATABLE_TO_EXECUTABLE: u32 = 9;

/// Compiles `kernel.cl` to `kernel.s`, and links that. The process's end frees comgr's objects.
pub fn compile(library_file: &Path, chip: &str, options: &str) -> Result<()> {
    // SAFETY: the library is AMD's.
    let library = unsafe { Library::new(library_file) }?;
    macro_rules! call {
        ($name:ident($($argument:expr => $type:ty),*)) => {{
            // SAFETY: the types are those of amd_comgr.h, where each handle is 64 bits, and each
            // pointer is to a live value of the length that goes with it.
            let status = unsafe {
                let name = concat!("amd_comgr_", stringify!($name));
                library.get::<unsafe extern "C" fn($($type),*) -> u32>(name)?($($argument),*)
            };
            (status == 0).then_some(()).ok_or(anyhow::anyhow!("{} gave {status}", stringify!($name)))
        }};
    }
    let (source, isa) =
        (fs::read("kernel.cl")?, CString::new(format!("amdgcn-amd-amdhsa--{chip}"))?);
    let [mut data, mut input, mut action] = [0u64; 3];
    call!(create_data(SOURCE => u32, &mut data => *mut u64))?;
    call!(set_data(data => u64, source.len() => usize, source.as_ptr() => *const u8))?;
    call!(set_data_name(data => u64, c"kernel.cl".as_ptr() => *const c_char))?;
    call!(create_data_set(&mut input => *mut u64))?;
    call!(data_set_add(input => u64, data => u64))?;
    call!(create_action_info(&mut action => *mut u64))?;
    call!(action_info_set_language(action => u64, OPENCL_2_0 => u32))?;
    call!(action_info_set_isa_name(action => u64, isa.as_ptr() => *const c_char))?;
    call!(action_info_set_logging(action => u64, true => bool))?;

    let text = |set: u64, kind: u32| -> Result<String> {
        let (mut data, mut len) = (0, 0);
        call!(action_data_get_data(set => u64, kind => u32, 0 => usize, &mut data => *mut u64))?;
        call!(get_data(data => u64, &mut len => *mut usize, null_mut() => *mut u8))?;
        let mut bytes = vec![0; len];
        call!(get_data(data => u64, &mut len => *mut usize, bytes.as_mut_ptr() => *mut u8))?;
        Ok(String::from_utf8(bytes)?)
    };
    // The driver has comgr add OpenCL's header precompiled, but conda's relocation damages that copy.
    let header = library_file.with_file_name("clang/19/include/opencl-c-base.h");
    fs::copy(header, "base.h")?;
    let front = format!("-O3 -include base.h -Xclang -fdeclare-opencl-builtins {options}");
    for (kind, options) in [
        (COMPILE_SOURCE_WITH_DEVICE_LIBS_TO_BC, &*front),
        (CODEGEN_BC_TO_ASSEMBLY, "-O3"),
        (ASSEMBLE_SOURCE_TO_RELOCATABLE, ""),
        (LINK_RELOCATABLE_TO_EXECUTABLE, ""),
    ] {
        let words = options.split_whitespace().map(CString::new).collect::<Result<Vec<_>, _>>()?;
        let (list, mut output) = (Vec::from_iter(words.iter().map(|word| word.as_ptr())), 0);
        call!(action_info_set_option_list(action => u64, list.as_ptr() => *const *const c_char, list.len() => usize))?;
        call!(create_data_set(&mut output => *mut u64))?;
        let done = call!(do_action(kind => u32, action => u64, input => u64, output => u64));
        done.map_err(|error| error.context(text(output, LOG).unwrap_or_default()))?;
        if kind == CODEGEN_BC_TO_ASSEMBLY {
            fs::write("kernel.s", text(output, SOURCE)?)?;
        }
        input = output;
    }
    Ok(())
}
