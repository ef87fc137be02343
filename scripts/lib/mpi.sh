# shellcheck shell=bash
# Asks an Open MPI how it can load the plugin, and runs examples/demo.c on it.
# shellcheck source=scripts/lib/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

# find_host MPICC: sets mpicc, mpirun and ompi_info, all of one installation.
find_host() {
    mpicc=$(command -v "$1") || die "$1 was not found: put Open MPI on PATH, or give make MPICC="
    local folder=${mpicc%/*} name=${mpicc##*/}
    mpirun=$folder/${name/mpicc/mpirun} ompi_info=$folder/ompi_info
    [[ $name = *mpicc* && -x $mpirun && -x $ompi_info ]] ||
        die "$mpicc is not an Open MPI's mpicc, with mpirun and ompi_info beside it"
    if [[ $(command -v mpirun) = "$mpirun" ]]; then mpirun=mpirun; fi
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

# parameter FRAMEWORK NAME value|source [LAUNCHER...]
parameter() {
    "${@:4}" "$ompi_info" --parsable --param "$1" all --level 9 2>/dev/null |
        sed -n "s/^mca:$1:base:param:$2:$3://p" | tr -d '"'
}

# With no folder to load components from, only a built-in one is listed.
has_built_in_uct() {
    local listed
    listed=$(OMPI_MCA_mca_base_component_path=/dev/null OMPI_MCA_btl='' "$ompi_info" --parsable \
        --param btl all 2>/dev/null) || true
    [[ $listed = *mca:btl:uct:* ]]
}

# is_searched FOLDER FILE: whether the host's component path leads to this copy of FILE first.
# It asks a rank, because Debian 13's mpirun gives ranks PMIx's path in place of Open MPI's.
is_searched() {
    local folder folders rank=(on_this_node "$mpirun" --allow-run-as-root "${here[@]}" -n 1)
    IFS=: read -ra folders <<<"$(parameter mca mca_base_component_path value "${rank[@]}")"
    for folder in "${folders[@]}"; do
        if [[ -f $folder/$2 ]]; then
            [[ $folder -ef $1 ]]
            return
        fi
    done
    return 1
}

# choose_launch FOLDER uct|uctrs|preload: sets `launch` to the start of an mpirun line that
# loads the plugin in FOLDER by that route.
choose_launch() {
    local name=${2/preload/uct} path
    launch=("$mpirun")
    [[ $EUID != 0 ]] || launch+=(--allow-run-as-root)
    if [[ $2 = preload ]]; then
        launch+=(-x "LD_PRELOAD=$1/libbtl_uct_preload.so")
    elif ! is_searched "$1" "mca_btl_$name.so"; then
        path=${OMPI_MCA_mca_base_component_path:-SYSTEM_DEFAULT:USER_DEFAULT}
        # Not with -x, which Debian 13's mpirun overrides. 5.0 hands the path to PMIx as well,
        # which warns about it, unless PMIx's own variable is set; an empty one crashes mpirun.
        [[ $(host_version) = 4.* ]] ||
            launch=("PMIX_MCA_mca_base_component_path=${PMIX_MCA_mca_base_component_path:-:}" "${launch[@]}")
        launch=(env "OMPI_MCA_mca_base_component_path=$1:$path" "${launch[@]}")
    fi
    launch+=(--mca pml ob1 --mca osc "sm,rdma" --mca btl "self,$name")
}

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

# run_demo PROGRAM [OPTION...]: two ranks through `launch`, with the report.
run_demo() {
    on_this_node "${launch[@]}" "${here[@]}" -n 2 --mca btl_uct_report 1 "${@:2}" "$1" 2>&1 | tr -d '\0'
}

# Whether a job's output has the plugin's own counts of messages and one-sided operations.
shows_our_counts() {
    local counter
    for counter in sends puts gets atomics; do
        grep -Eq "^btl/uct: rank [0-9]+ counts:.* $counter=[1-9]" <<<"$1" || return 1
    done
}
