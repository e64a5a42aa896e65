//! What kind of processor the machine has.

use std::path::Path;

use super::{field, read};

const UNKNOWN: &str = "Host processor";

pub(crate) struct Processor {
    pub name: String,
    pub vendor: String,
    /// All that the system lists. Compiled code is only valid where these are the same.
    pub features: String,
}

impl Processor {
    pub fn own() -> Self {
        let mut own = match cfg!(target_os = "linux") {
            true => Self::under(Path::new("/")),
            false => Self::named(brand()),
        };
        if own.features.is_empty() {
            own.features = instruction_sets().join(" ");
        }
        own
    }

    fn named(name: Option<String>) -> Self {
        Self {
            name: name.unwrap_or(UNKNOWN.into()),
            vendor: String::new(),
            features: String::new(),
        }
    }

    pub fn under(root: &Path) -> Self {
        let info = read(root.join("proc/cpuinfo"));
        let first = |keys: &[&str]| keys.iter().find_map(|key| field(&info, key));
        Self {
            name: first(&["model name", "cpu", "Processor"]).unwrap_or(UNKNOWN).into(),
            vendor: first(&["vendor_id", "CPU implementer"]).unwrap_or_default().into(),
            features: first(&["flags", "Features", "isa"]).unwrap_or_default().into(),
        }
    }
}

/// The processor's name, on a system that has no `/proc`. It keeps two machines' cached code apart.
fn brand() -> Option<String> {
    let name = String::from_utf8_lossy(&brand_bytes()).trim_matches(['\0', ' ']).to_owned();
    Some(name).filter(|name| !name.is_empty())
}

fn brand_bytes() -> Vec<u8> {
    cfg_select! {
        target_arch = "x86_64" => {
            let leaves = (0x8000_0002..=0x8000_0004).map(std::arch::x86_64::__cpuid);
            let words = leaves.flat_map(|it| [it.eax, it.ebx, it.ecx, it.edx]);
            words.flat_map(u32::to_le_bytes).collect()
        }
        target_os = "macos" => {
            let (name, mut bytes, mut len) = (c"machdep.cpu.brand_string", vec![0u8; 256], 256);
            let (to, none) = (bytes.as_mut_ptr().cast(), std::ptr::null_mut());
            // SAFETY: the system writes at most `len` bytes. If it fails, they stay zeros.
            unsafe { libc::sysctlbyname(name.as_ptr(), to, &mut len, none, 0) };
            bytes
        }
        _ => Vec::new(),
    }
}

/// The vector instruction sets that this process can use.
pub(crate) fn instruction_sets() -> Vec<&'static str> {
    #[allow(unused_macros, reason = "some architectures have no detection")]
    macro_rules! detected {
        ($detect:ident: $($name:tt)*) => { vec![$(($name, std::arch::$detect!($name))),*] };
    }
    let sets: Vec<(&str, bool)> = cfg_select! {
        target_arch = "x86_64" => detected!(is_x86_feature_detected: "sse2" "sse4.2" "avx" "avx2"
            "fma" "f16c" "avx512f" "avx512bw" "avx512vl" "avx512vnni" "avx512bf16"),
        target_arch = "aarch64" => detected!(is_aarch64_feature_detected: "neon" "fp16" "dotprod"
            "bf16" "i8mm" "sve" "sve2"),
        _ => Vec::new(),
    };
    sets.into_iter().filter(|(_, present)| *present).map(|(name, _)| name).collect()
}
