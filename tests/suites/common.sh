# shellcheck shell=bash disable=SC2034,SC2154
# What the suites share: getting sources, choosing cases, starting jobs and keeping the score.
#
# A suite is a function run_NAME, which calls run_case for each of its cases. A case is named
# like a path that ends in its ranks and arguments, such as mpich/pt2pt/sendrecv3/2,-isendrecv.

here=$root/tests/suites
tree=$(realpath "$K2MPI_TREE")
logs=$target_dir/suite-logs
mpicc=$tree/bin/mpicc
mpicxx=$tree/bin/mpicxx
mpifort=$tree/bin/mpifort
# What was compiled serves any installation with the same headers.
builds=$cache/suites/$(cat "$tree"/include/mpi{,cxx}.h | sha256sum | cut -c1-12)
mkdir -p "$builds" "$logs"

jobs=${K2MPI_SUITE_JOBS:-$(nproc)}
left_out=()
failures=()

# entries FILE: the lines of one of this folder's lists, without comments.
entries() { grep -v -e '^#' -e '^$' "$here/$1" | tr -s ' '; }

# once FOLDER COMMAND...: runs COMMAND in a new FOLDER, unless the same function has already
# succeeded there.
once() {
    local folder=$1 mark status
    shift
    mark=$folder/.made-$(declare -f "$1" | sha256sum | cut -c1-12)
    exec {lock}>"$folder.lock"
    flock "$lock"
    if [[ ! -e $mark ]]; then
        say "Preparing ${folder##*/}"
        rm -rf "$folder" && mkdir -p "$folder"
        # Not in an `if`, where the shell would ignore a failing step.
        set +e
        (set -e; cd "$folder"; "$@") >"$folder.log" 2>&1
        status=$?
        set -e
        ((status == 0)) || { tail -n 30 "$folder.log" >&2; die "could not prepare ${folder##*/}"; }
        touch "$mark"
    fi
    exec {lock}>&-
}

# matches NAME PATTERN...: whether a pattern fits NAME or a folder above it.
matches() {
    local name=$1 pattern
    shift
    for pattern; do
        # shellcheck disable=SC2053
        [[ $name == $pattern || $name == $pattern/* ]] && return
    done
    return 1
}

wanted() { matches "$1" "${chosen[@]}" && ! matches "$1" "${left_out[@]}"; }

# launch SECONDS RANKS PROGRAM...: runs a job over the chosen transport.
launch() {
    local seconds=$1 ranks=$2 from=$tree options=()
    shift 2
    case $over in
        peer) from=$cache/mpich ;;
        sm | tcp) options=(--mca btl "self,$over") ;;
        hlink) options=(--sim cartridge --bynode --mca btl "self,sm,hlink") ;;
        srio) options=(--sim moonshot-12 --bynode --mca btl "self,srio") ;;
    esac
    LD_LIBRARY_PATH=$from/lib MPIEXEC_TIMEOUT=$seconds UCX_TLS=sm,self UCX_MEM_EVENTS=no \
        FI_PROVIDER=shm HYDRA_IFACE=lo timeout --foreground -k 10 $((seconds + 30)) \
        "$from/bin/mpiexec" "${options[@]}" -n "$ranks" "$@" </dev/null
}

# run_case NAME COMMAND...: runs a case, unless it is an exception, and scores it.
run_case() {
    local name=$1 TIMEFORMAT='%1R s (user %1U s)' took log verdict=passed
    shift
    wanted "$name" || return 0
    if [[ $over != peer ]] && matches "$name" "${exceptions[@]}"; then
        ((++excepted))
        return
    fi
    log=$logs/$over-${name//[^a-zA-Z0-9_.=-]/_}.txt
    if took=$({ time { ("$@") >"$log" 2>&1; }; } 2>&1); then
        ((++passed))
        rm "$log"
    else
        verdict=FAILED
        failures+=("$name, over $over: see $log")
        tail -n 12 "$log" | cut -c1-200 | sed 's/^/    /'
    fi
    if [[ $verdict == FAILED ]] || $verbose; then
        echo "$verdict $took: $name"
    fi
}

# run_suites TRANSPORT NAME...
run_suites() {
    local over=$1 chosen=("${@:2}") exceptions suite passed excepted failed started
    [[ $over != peer ]] || need_mpich
    mapfile -t exceptions < <(entries exceptions.txt | cut -d' ' -f1)
    for suite in "${suites[@]}"; do
        matches "$suite" "${chosen[@]%%/*}" || continue
        passed=0 excepted=0 failed=${#failures[@]} started=$SECONDS
        "run_$suite"
        failed=$((${#failures[@]} - failed))
        ((passed + failed + excepted)) || die "no case of $suite is among: ${chosen[*]}"
        say "$suite over $over: $passed passed, $failed failed, $excepted excepted," \
            "in $((SECONDS - started)) s"
    done
}

conclude() {
    ((${#failures[@]})) || return 0
    printf 'FAILED %s\n' "${failures[@]}" >&2
    die "${#failures[@]} cases failed"
}
