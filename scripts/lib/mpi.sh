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
    launch+=(--mca pml ob1 --mca osc "sm,uct" --mca btl "self,uct")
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

# settings FOLDER SERIES: prints the shell lines after which `uct` is the plugin in FOLDER.
# shellcheck disable=SC2016  # the reader of the lines expands them
settings() {
    local path=OMPI_MCA_mca_base_component_path stub=$1/libbtl_uct_preload.so
    printf '# Read this into a shell, and "--mca btl self,uct" runs btl-uct on Open MPI %s.\n' "$2"
    # The two words stand for the host's own folders, which come later because one may have a uct.
    printf 'export %s=%s:"${%s:-SYSTEM_DEFAULT:USER_DEFAULT}"\n' $path "$(quoted "$1")" $path
    [[ $2 != 4.1 ]] || return 0
    # 5.0 hands the path to PMIx as well, which warns about it, unless PMIx's own variable is set. An
    # empty one crashes mpirun.
    echo 'export PMIX_MCA_mca_base_component_path="${PMIX_MCA_mca_base_component_path:-:}"'
    local forwarded=LD_PRELOAD list=PMIX_MCA_pmdl_ompi_include_envars
    if [[ $1 = *' '* ]]; then
        # The dynamic loader splits LD_PRELOAD at spaces.
        printf 'export LD_LIBRARY_PATH=%s"${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"\n' "$(quoted "$1")"
        stub=${stub##*/} forwarded+=,LD_LIBRARY_PATH
    fi
    echo '# Only this stub displaces a built-in uct, and ranks on other nodes need it too.'
    printf 'export LD_PRELOAD=%s"${LD_PRELOAD:+:$LD_PRELOAD}"\n' "$(quoted "$stub")"
    printf 'export %s="${%s:-OMPI_*,OPAL_*},%s"\n' $list $list $forwarded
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

# run_demo SETTINGS PROGRAM [OPTION...]: two ranks through `launch`, with the report.
run_demo() (
    # shellcheck source=/dev/null
    source "$1"
    on_this_node "${launch[@]}" "${here[@]}" -n 2 --mca btl_uct_report 1 "${@:3}" "$2" 2>&1 | tr -d '\0'
)

# Whether a job's output has the plugin's own counts of messages and one-sided operations.
shows_our_counts() {
    local counter
    for counter in sends window_operations; do
        grep -Eq "^btl/uct: rank [0-9]+ counts:.* $counter=[1-9]" <<<"$1" || return 1
    done
}
