# Runs commands for the step that $step names, and writes the report.

time_factor=${TIME_FACTOR:-1}
deadline=$((465 * time_factor))

# The report is written anew after each command, so that an interrupted run leaves one too.
write_report() {
    local part
    for part in FAILED skipped passed failures machine details; do
        [ "$part" = machine ] && printf '\n===== the machine\n'
        [ ! -f "$work/$part" ] || cat "$work/$part"
    done >"$report"
}

# note FAILED|skipped|passed TEXT
note() {
    printf '%-8s %s\n' "$1" "$2" | tee -a "$work/$1"
    write_report
}

skip() { note skipped "$step: $1"; }

has_time() { ((deadline - SECONDS >= $1)); }

# Each case, row or provider that the last command left out, with its reason.
left_out() {
    awk 'sub(/^skipped +/, "") || /^[a-z]+: not run/ { print }
        sub(/^none +/, "") { row = $0; getline; sub(/^ +/, ""); print row ": " $0 }' "$work/last"
}

# probe REASON COMMAND... skips the step for this reason if the command says no. A crash is a failure.
probe() {
    has_time 30 || { skip "no time was left" && return 1; }
    local limit=$((25 * time_factor))
    launch $limit "${@:2}"
    local status=$?
    case $status in
    0 | 1 | 127) { printf '\n===== %s, beforehand\n' "$step" && cat "$work/last"; } >>"$work/details" ;;
    *) fail "$step" $status $limit "${@:2}" && return 1 ;;
    esac
    ((status == 0)) || { skip "$1 ($(tail -n 1 "$work/last"))" && return 1; }
}

# launch SECONDS COMMAND...
launch() {
    : >"$work/driver"
    # From CUDA 12.9 on, the driver says there why it refused a call.
    CUDA_LOG_FILE=$work/driver timeout --kill-after=5 "$@" >"$work/last" 2>&1 </dev/null
}

# fail NAME STATUS SECONDS COMMAND... reports what was last launched.
fail() {
    local cause lines
    case $2 in
    124 | 137) cause="stopped after $3 s" ;;
    129 | 1[3-5]?) cause="ended by SIG$(kill -l $(($2 - 128)))" ;;
    *) cause="status $2" ;;
    esac
    {
        printf '\n===== FAILED %s: %s\nTo repeat it: bash run.sh --step %s\nIt ran:' "$1" "$cause" "$step"
        printf ' %q' "${@:4}"
        printf '\n\n'
        cat "$work/last"
        [ ! -s "$work/driver" ] || { printf "\nThe end of the driver's log:\n" && tail -n 40 "$work/driver"; }
        dmesg 2>/dev/null | grep 'NVRM: Xid' | tail -n 5
    } >>"$work/failures"
    lines=$(grep -E -m 5 '^failed |FAILED$|Error|^error' "$work/last" | cut -c -200 | sed 's/^/             /')
    note FAILED "$1: $cause${lines:+$'\n'$lines}"
}

# attempt SECONDS COMMAND... gives the step's verdict, or that of its $part.
attempt() {
    local limit=$(($1 * time_factor)) start=$SECONDS
    ((limit < deadline - SECONDS)) || limit=$((deadline - SECONDS))
    local name=$step${part:+ ($part)} line missed
    shift
    ((limit >= 2)) || { note FAILED "$name: no time was left" && return 1; }
    launch "$limit" "$@" || { fail "$name" $? "$limit" "$@" && return 1; }
    { printf '\n===== %s\n' "$name" && cat "$work/last"; } >>"$work/details"
    while IFS= read -r line; do
        note skipped "$name: $line"
    done < <(left_out)
    missed=$(grep -c '| MISSED |' "$work/last") || missed=
    note passed "$name ($((SECONDS - start)) s)${missed:+, $missed targets MISSED}"
}
