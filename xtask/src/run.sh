#!/usr/bin/env bash
# Tests and measures streamexec on this machine's first NVIDIA GPU, in under 8 minutes.
#
#   bash run.sh [REPORT]    REPORT is report.txt beside this script, unless given.
#
# CUDA_VISIBLE_DEVICES chooses the GPU, and ROWS the benchmarks whose names contain it. With TINY
# set, the language models have tiny shapes.
set -u
here=$(cd "$(dirname "$0")" && pwd)
report=${1:-$here/report.txt}
: >"$report" || exit
work=$(mktemp -d) || exit
trap 'rm -rf "$work"' EXIT
chmod +x "$here"/{streamexec,bench,histogram,beside-cudarc,llm,scenario,cuda-tests} 2>/dev/null
export STREAMEXEC_CACHE_DIR=$work/cache STREAMEXEC_TEST_GPU=1
unset STREAMEXEC_DEVICE
deadline=465 failed=0

# The report is written anew after each step, so that an interrupted run leaves one too.
note() {
    printf '%-8s %s\n' "$1" "$2" | tee -a "$work/summary"
    cat "$work/summary" "$work/details" >"$report"
}

# What the last step skipped or missed, which its status does not show.
remarks() {
    local missed unmeasured
    missed=$(grep -c '| MISSED |' "$work/last") && printf ', %s targets MISSED' "$missed"
    unmeasured=$(grep -c '^none ' "$work/last") && printf ', %s rows unmeasured' "$unmeasured"
    grep -o '^[a-z]*: not run' "$work/last" | sed 's/^/, /' | tr -d '\n'
    grep -o ', [1-9][0-9]* skipped' "$work/last" | tail -n 1
}

# probe NAME COMMAND... runs something whose failure is no fault, and keeps what it says.
probe() {
    local status
    ((deadline - SECONDS > 30)) || return 1
    printf '\n===== %s\n' "$1" >>"$work/details"
    timeout --kill-after=2 25 "${@:2}" >"$work/last" 2>&1 </dev/null
    status=$?
    cat "$work/last" >>"$work/details"
    return $status
}

# step NAME SECONDS COMMAND...
step() {
    local name=$1 limit=$(($2 < deadline - SECONDS ? $2 : deadline - SECONDS)) start=$SECONDS status
    shift 2
    if ((limit < 2)); then
        failed=1
        note FAILED "$name: no time was left"
        return 1
    fi
    printf '\n===== %s\n' "$name" >>"$work/details"
    timeout --kill-after=5 "$limit" "$@" >"$work/last" 2>&1 </dev/null
    status=$?
    cat "$work/last" >>"$work/details"
    case $status in
    0) note passed "$name ($((SECONDS - start)) s)$(remarks)" ;;
    124 | 137) note FAILED "$name: stopped after $limit s" ;;
    *) note FAILED "$name: status $status" ;;
    esac
    ((status == 0)) || failed=1
    return $status
}

# Puts each folder of a toolkit or a wheel that has this library on the loader's path.
find_library() {
    local root file found=
    while IFS= read -r root; do
        for file in "$root"/{lib64,lib,nvidia/*/lib}/"$1".so.1[2-9]; do
            [ -f "$file" ] || continue
            export LD_LIBRARY_PATH=${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}${file%/*}
            found+=" $file"
        done
    done <"$work/roots"
    echo "$1:${found:- not in a toolkit or a wheel}" >>"$work/details"
}

# The example has to count what coreutils does.
histogram() {
    "$1/histogram" --device "$2" "$3" &&
        "$1/histogram" --json --device "$2" --memory-limit 1MiB "$3" | sed 's/.*\[//; s/\].*//' |
        diff - <(od -An -v -tu1 -w1 "$3" |
            awk '{ n[$1]++ } END { for (b = 0; b < 256; b++) printf "%d%s", n[b], b < 255 ? "," : "\n" }')
}

silently() {
    local said
    said=$("$@" 2>&1) && [ -z "$said" ] && return
    echo "$said"
    return 1
}
export -f histogram silently

{
    date -u
    uname -srm
    timeout 10 nvidia-smi --query-gpu=name,driver_version,memory.total --format=csv,noheader
} >"$work/details" 2>&1
{
    printf '%s\n' "${CUDA_HOME:-/usr/local/cuda}" /usr/local/cuda-*
    timeout 10 python3 -c 'import sys; print(*filter(None, sys.path), sep="\n")' 2>/dev/null
} >"$work/roots"
find_library libnvrtc
find_library libcublas
PATH=$PATH:${CUDA_HOME:-/usr/local/cuda}/bin

step devices 30 "$here/streamexec" devices --platform cuda || exit 1
step conformance 60 "$here/streamexec" check --device cuda
tests=("$here/cuda-tests" --include-ignored --nocapture)
step "CUDA tests" 90 "${tests[@]}" on_any_driver:: --skip conformance:: --skip failure::
# These fill the device, fault it and time it, so each needs it to itself.
step "CUDA failures" 60 "${tests[@]}" --test-threads=1 on_any_driver::failure::
for scenario in race fork exit exit-held; do
    step "process: $scenario" 20 bash -c 'silently "$@"' - "$here/scenario" "$scenario" cuda
done
step histogram 30 bash -c 'histogram "$@"' - "$here" cuda "$here/histogram"
step "beside cudarc" 20 "$here/beside-cudarc"
step "language models" 120 "$here/llm" cuda --keep "$work/llama" ${TINY:+--tiny}
step benchmarks 150 "$here/bench" "${ROWS:-cuda}"
if probe PyTorch python3 -c 'import torch, transformers; assert torch.cuda.is_available()'; then
    step "the same Llama on PyTorch" 60 python3 "$here/torch_llama.py" "$work/llama" cuda 8 512 4096
else
    note skipped "PyTorch: it or Transformers is not installed, or no time was left"
fi

sanitize=(compute-sanitizer --error-exitcode=1 --report-api-errors=no)
if ! command -v compute-sanitizer >/dev/null; then
    note skipped "compute-sanitizer: it is not installed"
elif ! probe "trial of compute-sanitizer" "${sanitize[@]}" "$here/scenario" choose cuda &&
    grep -qi 'not supported' "$work/last"; then
    note skipped "compute-sanitizer: it does not support this device"
else
    step memcheck 90 "${sanitize[@]}" --tool=memcheck "$here/streamexec" check --device cuda
    for tool in racecheck synccheck; do
        step $tool 45 "${sanitize[@]}" --tool=$tool "${tests[@]}" \
            on_any_driver::conformance::dialect::{reductions,shared_arrays,teams,lanes,tiles}
    done
fi

# Containers often have NVIDIA's OpenCL library without the file that announces it.
mkdir "$work/vendors" && echo libnvidia-opencl.so.1 >"$work/vendors/nvidia.icd"
# Some loaders put a file's name straight after the folder's.
opencl=(env "OCL_ICD_VENDORS=$work/vendors/")
if probe "OpenCL devices" "${opencl[@]}" "$here/streamexec" devices --platform opencl; then
    step "OpenCL conformance" 60 "${opencl[@]}" "$here/streamexec" check --device opencl
    step "OpenCL histogram" 30 "${opencl[@]}" bash -c 'histogram "$@"' - "$here" opencl "$here/histogram"
    step "OpenCL language models" 90 "${opencl[@]}" "$here/llm" opencl ${TINY:+--tiny}
    [ -n "${ROWS:-}" ] || step "OpenCL benchmarks" 45 "${opencl[@]}" "$here/bench" opencl
else
    note skipped "NVIDIA's OpenCL: it is not installed, or no time was left"
fi

if [ -z "${ROWS:-}" ] && ((deadline - SECONDS > 90)); then
    step "pool benchmark" 15 "$here/bench" pool:
    step "host benchmarks" 90 "$here/bench" host:
fi
echo "The report is $report"
exit $failed
