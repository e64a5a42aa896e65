#!/usr/bin/env bash
set -u
usage() {
    cat <<END
Tests and measures streamexec on this machine's first NVIDIA GPU, in under 8 minutes.
The step nccl-several uses up to four GPUs.

Usage: bash run.sh [--step NAME]... [REPORT]

  --step NAME   Run only this step: ${steps[*]}
  REPORT        Where to write the report. It is report.txt beside this script, unless given.

CUDA_VISIBLE_DEVICES chooses the GPU, and ROWS the benchmarks whose names contain it. With TINY set,
the language models have tiny shapes. OPENCL_DRIVER names another driver's library than NVIDIA's.
With BRIEF set, the step tests leaves out those that compile many kernels.
TIME_FACTOR, a whole number, multiplies the time limits.
END
}
here=$(cd "$(dirname "$0")" && pwd)
[[ ${TIME_FACTOR:-1} =~ ^[1-9][0-9]{0,3}$ ]] || { echo "TIME_FACTOR has to be from 1 to 9999" >&2 && exit 2; }
source "$here/report.sh" && source "$here/steps.sh" || exit

chosen=() report=$here/report.txt
while (($#)); do
    case $1 in
    -h | --help) usage && exit ;;
    --step=*) chosen+=("${1#*=}") ;;
    --step) chosen+=("${2-}") && shift ;;
    -*) usage >&2 && exit 2 ;;
    *) report=$1 ;;
    esac
    shift
done
for name in "${chosen[@]}"; do
    printf '%s\n' "${steps[@]}" | grep -qxF -- "$name" && continue
    echo "There is no step \"$name\". The steps are: ${steps[*]}" >&2
    exit 2
done
((${#chosen[@]})) || chosen=("${steps[@]}")

: >"$report" || exit
work=$(mktemp -d) || exit
trap 'rm -rf "$work"' EXIT
programs=$work/programs
tar --extract --no-same-owner --file "$here/programs.tar.gz" --directory "$work" || exit
export STREAMEXEC_CACHE_DIR=$work/cache STREAMEXEC_TEST_GPU=1 RUST_BACKTRACE=1 RUST_LIB_BACKTRACE=0
unset STREAMEXEC_DEVICE
PATH=$PATH:${CUDA_HOME:-/usr/local/cuda}/bin

# find_library NAME VERSIONS puts each folder of a toolkit or a wheel that has this library on the loader's path.
find_library() {
    local root file found=
    while IFS= read -r root; do
        for file in "$root"/{lib64,lib,nvidia/*/lib}/"$1".so.$2; do
            [ -f "$file" ] || continue
            export LD_LIBRARY_PATH=${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}${file%/*}
            found+=" $file"
        done
    done <"$work/roots"
    echo "$1:${found:- not in a toolkit or a wheel}"
}

{
    printf '%s\n' "${CUDA_HOME:-/usr/local/cuda}" /usr/local/cuda-*
    timeout 10 python3 -c 'import sys; print(*filter(None, sys.path), sep="\n")' 2>/dev/null
} >"$work/roots"
{
    echo "commit $(cat "$here/commit.txt")"
    date -u
    uname -srm
    grep -m 1 'model name' /proc/cpuinfo
    getconf GNU_LIBC_VERSION
    ${CC:-cc} --version | head -n 1
    timeout 10 nvidia-smi --query-gpu=name,driver_version,memory.total --format=csv,noheader
    find_library libnvrtc '1[2-9]'
    find_library libcublas '1[2-9]'
    find_library libcufft '1[12]'
    find_library libnccl 2
    timeout 20 "$programs/streamexec" devices --platform cuda --json
} >"$work/machine" 2>&1

for step in "${chosen[@]}"; do
    if [ -n "${hopeless:-}" ]; then skip "$hopeless"; else "step_${step//-/_}"; fi
done
echo "The report is $report"
[ ! -s "$work/FAILED" ]
