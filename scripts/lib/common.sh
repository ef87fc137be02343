# shellcheck shell=bash
# What the scripts share: where things are, and installing Debian's packages.

repo=$(dirname "$(dirname "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")")")
# shellcheck disable=SC2034  # the scripts use it
cache=${BTL_UCT_CACHE:-$HOME/.cache/btl-uct}

die() {
    echo "${0##*/}: $*" >&2
    exit 1
}

# The value of a key of Cargo.toml, such as `version`.
crate() {
    sed -n "s/^$1 = \"\(.*\)\"$/\1/p" "$repo/Cargo.toml" | head -n 1
}

as_root() {
    if [[ $EUID = 0 ]]; then "$@"; else sudo "$@"; fi
}

# Installs packages, or brings them up to date. With ASK_FIRST set, only if the user agrees.
install_packages() {
    local answer=
    command -v apt-get >/dev/null || die "install this system's equivalent of Debian's $*"
    [[ $EUID = 0 ]] || command -v sudo >/dev/null || die "as root, run: apt-get install $*"
    if [[ ${ASK_FIRST-} ]]; then
        printf 'The build needs these system packages: %s\nInstall them now? [y/N] ' "$*" >&2
        read -r answer || echo >&2
        [[ ${answer,,} =~ ^y(es)?$ ]] || die "nothing was installed; as root, run: apt-get install $*"
    fi
    echo "Installing $*" >&2
    as_root apt-get -qq update >&2
    as_root env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300 \
        install --no-install-recommends "$@" >&2
}

need_packages() {
    local package missing=()
    for package; do
        [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) = installed ]] ||
            missing+=("$package")
    done
    [[ ${#missing[@]} = 0 ]] || install_packages "${missing[@]}"
}

# An early Debian 12 has a keyring from before Debian 13.
need_trixie_key() {
    compgen -G '/usr/share/keyrings/debian-archive-trixie-*' >/dev/null ||
        install_packages debian-archive-keyring
}

# copy_plugin FROM TO: every library of a built plugin, without its debug information. Each is
# renamed into place, so a job that has the old one mapped goes on.
copy_plugin() {
    local file partial
    [[ -f $1/mca_btl_uct.so ]] || die "$1 has no mca_btl_uct.so: run make plugin"
    mkdir -p "$2"
    for file in "$1"/*.so; do
        partial=$2/.${file##*/}.partial
        "${STRIP:-strip}" --strip-debug -o "$partial" "$file"
        chmod 644 "$partial"
        mv -f "$partial" "$2/${file##*/}"
    done
}

# What `install` leaves beside the plugin for `uninstall`.
# shellcheck disable=SC2034
RECORD=btl-uct.installed
# What a shell reads before it runs mpirun.
# shellcheck disable=SC2034
SETTINGS=btl-uct.sh

# COMPONENT_DIR as an absolute path. Not every shell expands the tilde of `make NAME=~/path`.
component_folder() {
    [[ -n $1 ]] || die "COMPONENT_DIR is empty"
    realpath -ms -- "${1/#\~\//$HOME/}"
}
