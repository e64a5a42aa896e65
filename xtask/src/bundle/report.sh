# Runs commands for the step that $step names, and writes the report.

deadline=465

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

# probe REASON COMMAND... skips the step for this reason if the command fails.
probe() {
    has_time 30 || { skip "no time was left" && return 1; }
    timeout --kill-after=2 25 "${@:2}" >"$work/last" 2>&1 </dev/null && return
    skip "$1 ($(tail -n 1 "$work/last"))"
    return 1
}

# attempt SECONDS COMMAND... gives the step's verdict, or that of its $part.
attempt() {
    local limit=$(($1 < deadline - SECONDS ? $1 : deadline - SECONDS)) start=$SECONDS
    local name=$step${part:+ ($part)} status cause line missed
    shift
    ((limit >= 2)) || { note FAILED "$name: no time was left" && return 1; }
    : >"$work/driver"
    # From CUDA 12.9 on, the driver says there why it refused a call.
    CUDA_LOG_FILE=$work/driver timeout --kill-after=5 "$limit" "$@" >"$work/last" 2>&1 </dev/null
    status=$?
    if ((status == 0)); then
        { printf '\n===== %s\n' "$name" && cat "$work/last"; } >>"$work/details"
        while IFS= read -r line; do
            note skipped "$name: $line"
        done < <(left_out)
        missed=$(grep -c '| MISSED |' "$work/last") || missed=
        note passed "$name ($((SECONDS - start)) s)${missed:+, $missed targets MISSED}"
        return
    fi
    case $status in
    124 | 137) cause="stopped after $limit s" ;;
    129 | 1[3-5]?) cause="ended by SIG$(kill -l $((status - 128)))" ;;
    *) cause="status $status" ;;
    esac
    {
        printf '\n===== FAILED %s: %s\nTo repeat it: bash run.sh --step %s\nIt ran:' "$name" "$cause" "$step"
        printf ' %q' "$@"
        printf '\n\n'
        cat "$work/last"
        [ ! -s "$work/driver" ] || { printf "\nThe end of the driver's log:\n" && tail -n 40 "$work/driver"; }
        dmesg 2>/dev/null | grep 'NVRM: Xid' | tail -n 5
    } >>"$work/failures"
    line=$(grep -E -m 5 '^failed |FAILED$|Error|^error' "$work/last" | cut -c -200 | sed 's/^/             /')
    note FAILED "$name: $cause${line:+$'\n'$line}"
    return 1
}
