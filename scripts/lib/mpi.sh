# shellcheck shell=bash
# Points an Open MPI at the plugin, and runs examples/demo.c on it.
# shellcheck source=scripts/lib/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

# find_host MPICC: sets mpicc and mpirun, of one installation, and `launch`, the start of a job's line.
find_host() {
    mpicc=$(command -v "$1") || die "$1 was not found: put Open MPI on PATH, or give make MPICC="
    local folder=${mpicc%/*} name=${mpicc##*/}
    mpirun=$folder/${name/mpicc/mpirun}
    [[ $name = *mpicc* && -x $mpirun ]] ||
        die "$mpicc is not an Open MPI's mpicc, with mpirun beside it"
    if [[ $(command -v mpirun) = "$mpirun" ]]; then mpirun=mpirun; fi
    launch=("$mpirun")
    [[ $EUID != 0 ]] || launch+=(--allow-run-as-root)
}

host_version() {
    "$mpicc" --showme:version 2>&1 | sed -n 's/.*Open MPI \([^ ]*\).*/\1/p'
}

# Runs an mpirun line that has the options `here`, and keeps it off the network. 5.0's own
# oob refuses loopback where other interfaces exist, but has no traffic on one node.
on_this_node() {
    local interfaces=PMIX_MCA_ptl_base_if_include
    [[ $(host_version) != 4.* ]] || interfaces=OMPI_MCA_oob_tcp_if_include
    env "$interfaces=lo" timeout -k 5 60 "$@" </dev/null
}
here=(--host localhost:2 --bind-to none)

# The arguments as a shell reads them back.
quoted() {
    local word words=()
    for word; do
        [[ $word =~ ^[[:alnum:]_/.,:=+@-]+$ ]] || word=${word@Q}
        words+=("$word")
    done
    echo "${words[*]}"
}

# compile_demo PROGRAM. A packaged mpicc may name a compiler that is not installed.
compile_demo() {
    local compiler
    read -r compiler _ <<<"$("$mpicc" --showme:command)"
    command -v "$compiler" >/dev/null || local -x OMPI_CC=cc
    "$mpicc" -O2 -o "$1" "$repo/examples/demo.c"
}

# run_demo TREE [OPTION...]: two ranks on the installation in TREE, with the report.
run_demo() {
    compile_demo "$1.demo" &&
        on_this_node "$1/bin/btl-uct" run -- "${launch[@]}" "${here[@]}" -n 2 --mca btl_uct_use required \
            --mca pml uct --mca osc sm,uct --mca btl_uct_report 1 "${@:2}" "$1.demo" 2>&1 | tr -d '\0'
}

# Whether a job's output has the plugin's own counts of messages and one-sided operations.
shows_our_counts() {
    local counter
    for counter in sends window_operations; do
        grep -Eq "^btl/uct: rank [0-9]+ counts:.* $counter=[1-9]" <<<"$1" || return 1
    done
}
