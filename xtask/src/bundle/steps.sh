# The bundle's steps, in the order in which they run.

steps=(
    devices conformance tests failures processes histogram cudarc cufft nccl dlpack models benchmarks pytorch
    nccl-several memcheck racecheck synccheck opencl-conformance opencl-histogram opencl-models opencl-benchmarks
    pool-benchmark host-benchmarks
)
test_options=(--include-ignored --nocapture)

# The example has to count what coreutils does.
histogram() {
    "$1" --device "$2" "$1" &&
        "$1" --json --device "$2" --memory-limit 1MiB "$1" | sed 's/.*\[//; s/\].*//' |
        diff - <(od -An -v -tu1 -w1 "$1" |
            awk '{ n[$1]++ } END { for (b = 0; b < 256; b++) printf "%d%s", n[b], b < 255 ? "," : "\n" }')
}

silently() {
    local said
    said=$("$@" 2>&1) && [ -z "$said" ] && return
    echo "$said"
    return 1
}
export -f histogram silently

step_devices() { attempt 30 "$programs/streamexec" devices --platform cuda || hopeless="there is no device"; }

step_conformance() { attempt 60 "$programs/streamexec" check --device cuda; }

step_tests() {
    attempt 90 "$programs/cuda-tests" "${test_options[@]}" on_any_driver:: --skip conformance:: --skip failure:: \
        --skip cufft:: --skip nccl:: ${BRIEF:+--skip dialect:: --skip dnn:: --skip fft:: --skip embedding::}
}

# These fill the device, fault it and time it, so each needs it to itself.
step_failures() {
    attempt 60 "$programs/cuda-tests" "${test_options[@]}" --test-threads=1 on_any_driver::failure::
}

step_processes() {
    local part
    for part in race fork exit exit-held; do
        attempt 20 bash -c 'silently "$@"' - "$programs/scenario" "$part" cuda
    done
}

step_histogram() { attempt 30 bash -c 'histogram "$@"' - "$programs/histogram" cuda; }

step_cudarc() { attempt 20 "$programs/beside-cudarc"; }

# provider PROGRAM NAME prints what the first GPU says of that provider, and fails unless it is available.
provider() {
    local all own
    all=$("$1" devices --platform cuda --json) || return
    own=$(tr -s ' \n' ' ' <<<"$all" | grep -o "{[^{}]*\"name\": \"$2\"[^{}]*}" | head -n 1)
    echo "$own" && [[ $own == *'"available": true'* ]]
}

two_gpus() {
    local all count
    all=$("$1" devices --platform cuda --json) || return
    count=$(grep -c '"ordinal":' <<<"$all")
    echo "it has $count" && ((count >= 2))
}
export -f provider two_gpus

has_provider() { probe "it needs $2" bash -c 'provider "$@"' - "$programs/streamexec" "$1"; }

step_cufft() {
    has_provider cufft cuFFT && attempt 45 "$programs/cuda-tests" "${test_options[@]}" on_any_driver::cufft::
}

step_nccl() {
    has_provider nccl NCCL &&
        attempt 45 "$programs/cuda-tests" "${test_options[@]}" on_any_driver::nccl:: --skip several::
}

# NCCL's kernels wait busily for each other, so each test needs the GPUs to itself.
step_nccl_several() {
    has_time 120 || { skip "no time was left" && return 1; }
    has_provider nccl NCCL && probe "it needs two GPUs" bash -c 'two_gpus "$@"' - "$programs/streamexec" &&
        attempt 120 "$programs/cuda-tests" "${test_options[@]}" --test-threads=1 on_any_driver::nccl::several::
}

# PyTorch may not load with a toolkit's libraries in the place of its own.
python=(env "LD_LIBRARY_PATH=${LD_LIBRARY_PATH:-}" python3)

# has_package NAME MAJOR MINOR asks for that version or a later one. Importing it can take long.
has_package() {
    probe "it needs $1 $2.$3 or later" "${python[@]}" -c '
import importlib.metadata, sys
found = importlib.metadata.version(sys.argv[1])
assert list(map(int, found.split(".")[:2])) >= list(map(int, sys.argv[2:])), found
assert "+cpu" not in found, found' "$@"
}

step_dlpack() {
    has_package torch 2 9 && attempt 75 "${python[@]}" "$here/with_torch.py" "$programs/libtensors.so"
}

# The models are compared with the host's.
has_compiler() { probe "it needs a C compiler" ${CC:-cc} --version; }

step_models() { has_compiler && attempt 120 "$programs/llm" cuda --keep "$work/llama" ${TINY:+--tiny}; }

step_benchmarks() { attempt 150 "$programs/bench" "${ROWS:-cuda}"; }

step_pytorch() {
    has_package torch 2 6 && has_package transformers 5 0 || return
    [ -d "$work/llama" ] || part="our side" step_models || return
    attempt 75 "${python[@]}" "$here/torch_llama.py" "$work/llama" cuda 8 512 4096
}

# sanitize SECONDS COMMAND... runs it under the tool that the step is named for.
sanitize() {
    local sanitizer=(compute-sanitizer --error-exitcode=1 --report-api-errors=no)
    command -v compute-sanitizer >/dev/null || { skip "compute-sanitizer is not installed" && return; }
    probe "compute-sanitizer does not support this device" \
        bash -c '! "$@" 2>&1 | grep -i "not supported"' - "${sanitizer[@]}" "$programs/scenario" choose cuda &&
        attempt "$1" "${sanitizer[@]}" "--tool=$step" "${@:2}"
}

step_memcheck() { sanitize 90 "$programs/streamexec" check --device cuda; }

step_racecheck() {
    sanitize 45 "$programs/cuda-tests" "${test_options[@]}" \
        on_any_driver::conformance::dialect::{reductions,shared_arrays,teams,lanes,tiles}
}

step_synccheck() { step_racecheck; }

# Containers often have NVIDIA's OpenCL library, with no loader and no file that announces it.
with_opencl() {
    mkdir -p "$work/vendors" && echo "${OPENCL_DRIVER:-libnvidia-opencl.so.1}" >"$work/vendors/only.icd"
    local opencl=(env "OCL_ICD_VENDORS=$work/vendors" "LD_LIBRARY_PATH=$programs/loader${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}")
    probe "there is no OpenCL device" "${opencl[@]}" "$programs/streamexec" devices --platform opencl &&
        attempt "$1" "${opencl[@]}" "${@:2}"
}

step_opencl_conformance() { with_opencl 60 "$programs/streamexec" check --device opencl; }

step_opencl_histogram() { with_opencl 30 bash -c 'histogram "$@"' - "$programs/histogram" opencl; }

step_opencl_models() { has_compiler && with_opencl 90 "$programs/llm" opencl ${TINY:+--tiny}; }

# more_rows SECONDS
more_rows() {
    [ -z "${ROWS:-}" ] || { skip "ROWS chooses other rows" && return 1; }
    has_time "$1" || { skip "no time was left" && return 1; }
}

step_opencl_benchmarks() { more_rows 45 && with_opencl 45 "$programs/bench" opencl; }

step_pool_benchmark() { more_rows 15 && attempt 15 "$programs/bench" pool:; }

step_host_benchmarks() { more_rows 90 && has_compiler && attempt 90 "$programs/bench" host:; }
