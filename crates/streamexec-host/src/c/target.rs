//! What compiled code needs of a processor: the instruction sets that its compiler was allowed.

use std::env::consts::{ARCH, OS};

use streamexec_core::{Error, ErrorKind, Result};

use crate::machine::processor::Processor;

/// The symbol of a library's list of them.
pub(super) const SYMBOL: &str = "sx_instruction_sets";

/// A compiler's macro, the set's name, and whether this process can use it.
type Set = (&'static str, &'static str, bool);

fn sets() -> Vec<Set> {
    #[allow(unused_macros, reason = "some architectures have no detection")]
    macro_rules! detected {
        ($detect:ident: $($define:ident $name:tt)*) => {
            vec![$((stringify!($define), $name, std::arch::$detect!($name))),*]
        };
    }
    cfg_select! {
        target_arch = "x86_64" => {
            let mut sets = detected!(is_x86_feature_detected:
                __SSE3__ "sse3" __SSSE3__ "ssse3" __SSE4_1__ "sse4.1" __SSE4_2__ "sse4.2" __SSE4A__ "sse4a"
                __POPCNT__ "popcnt" __LZCNT__ "lzcnt" __BMI__ "bmi1" __BMI2__ "bmi2" __TBM__ "tbm"
                __MOVBE__ "movbe" __ADX__ "adx" __AVX__ "avx" __AVX2__ "avx2" __FMA__ "fma" __F16C__ "f16c"
                __GFNI__ "gfni" __AVXVNNI__ "avxvnni" __AVXIFMA__ "avxifma" __AVXVNNIINT8__ "avxvnniint8"
                __AVXVNNIINT16__ "avxvnniint16" __AVXNECONVERT__ "avxneconvert" __AVX512F__ "avx512f"
                __AVX512BW__ "avx512bw" __AVX512CD__ "avx512cd" __AVX512DQ__ "avx512dq" __AVX512VL__ "avx512vl"
                __AVX512VBMI__ "avx512vbmi" __AVX512VBMI2__ "avx512vbmi2" __AVX512IFMA__ "avx512ifma"
                __AVX512VNNI__ "avx512vnni" __AVX512BITALG__ "avx512bitalg" __AVX512BF16__ "avx512bf16"
                __AVX512VPOPCNTDQ__ "avx512vpopcntdq" __AVX512FP16__ "avx512fp16");
            // Rust cannot detect these. `check` looks for them among the system's flags.
            sets.extend([("__XOP__", "xop"), ("__FMA4__", "fma4"), ("__APX_F__", "apx"), ("__AVX10_2__", "avx10.2")]
                .map(|(define, name)| (define, name, false)));
            sets
        }
        target_arch = "aarch64" => detected!(is_aarch64_feature_detected:
            __ARM_FEATURE_ATOMICS "lse" __ARM_FEATURE_RCPC "rcpc" __ARM_FEATURE_QRDMX "rdm"
            __ARM_FEATURE_FP16_VECTOR_ARITHMETIC "fp16" __ARM_FEATURE_FP16_FML "fhm" __ARM_FEATURE_COMPLEX "fcma"
            __ARM_FEATURE_DOTPROD "dotprod" __ARM_FEATURE_SHA3 "sha3" __ARM_FEATURE_FRINT "frintts"
            __ARM_FEATURE_BF16_VECTOR_ARITHMETIC "bf16" __ARM_FEATURE_MATMUL_INT8 "i8mm"
            __ARM_FEATURE_SVE "sve" __ARM_FEATURE_SVE2 "sve2"),
        _ => Vec::new(),
    }
}

/// C that defines [`SYMBOL`]. It has to come before any pragma changes the compiler's macros.
pub(super) fn definition() -> String {
    let each = sets()
        .into_iter()
        .map(|(define, name, _)| format!("#ifdef {define}\n\" {name}\"\n#endif\n"));
    format!("SX_EXPORT const char {SYMBOL}[] = \"\"\n{};", String::from_iter(each))
}

/// From a library's [`SYMBOL`].
pub(super) fn name(sets: &str) -> String {
    format!("{ARCH}-{OS}{sets}")
}

/// Fails unless this processor can run code for a target of that [`name`].
pub(super) fn check(target: &str) -> Result<()> {
    let (mut words, sets, flags) = (target.split(' '), sets(), Processor::own().features);
    let (system, own) = (words.next().unwrap_or_default(), name(""));
    let has = |word: &str| match sets.iter().find(|(_, name, _)| *name == word) {
        Some((.., true)) => true,
        _ => {
            matches!(word, "xop" | "fma4" | "apx" | "avx10.2")
                && flags.split(' ').any(|flag| flag == word)
        }
    };
    let lacking = Vec::from_iter(words.filter(|word| !has(word))).join(", ");
    let (cause, fix) = match system == own {
        false => (format!("the binary is for {system}, and this is {own}"), format!("on {own}")),
        true if lacking.is_empty() => return Ok(()),
        true => (
            format!("the binary needs {lacking}, which this processor lacks"),
            "for the oldest processor that it has to run on, with the option -march".into(),
        ),
    };
    Err(Error::new(ErrorKind::Compile, cause).with_fix(format_args!("compile it {fix}")))
}
