# shellcheck shell=bash
# Where `install` puts things, and how `uninstall` finds them.
# shellcheck source=scripts/lib/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

# Not every shell expands the tilde of `make NAME=~/path`.
absolute() { realpath -ms -- "${1/#\~\//$HOME/}"; }

# find_places PREFIX COMPONENT_DIR DESTDIR, any of them empty: sets `prefix`, `components` and `record`.
# The record lists the files, and the folders that were made for them with a slash, relative to its own folder.
find_places() {
    local root=${3:+$(absolute "$3")}
    prefix=$(absolute "${1:-${2:-$HOME/.local}}")
    components=${2:-${1:+$1/lib/btl-uct}}
    components=$(absolute "${components:-$HOME/.openmpi/components}")
    [[ $components != *:* ]] || die "Open MPI cannot search $components, because its name has a colon"
    prefix=${root%/}${prefix%/} components=${root%/}$components
    [[ ! -L $components ]] || components=$(realpath -m "$components")
    # shellcheck disable=SC2034  # the scripts use it
    record=$components/btl-uct.installed
}

recorded() { realpath -ms -- "$components/$1"; }

# Removes those of the named folders that are empty, the deepest first.
remove_empty_folders() {
    local folder
    while IFS= read -r -d '' folder; do
        [[ ! -d $folder ]] || rmdir --ignore-fail-on-non-empty "$folder"
    done < <(printf '%s\0' "$@" | LC_ALL=C sort -rz)
}
