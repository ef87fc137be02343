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

# What a system without apt must be given in place of these packages of Debian's.
what_to_install() {
    local package renamed=()
    local -A of_rhel=([libc6-dev]=glibc-devel [libclang-dev]=clang-devel [libucx-dev]=ucx-devel
        [openmpi-bin]=openmpi [libopenmpi-dev]=openmpi-devel [rpm]=rpm-build)
    for package; do renamed+=("${of_rhel[$package]:-$package}"); done
    echo "install these packages first, as RHEL and Fedora name them: ${renamed[*]}"
}

# Installs packages, or brings them up to date. With ASK_FIRST set, only if the user agrees.
install_packages() {
    local answer=
    command -v apt-get >/dev/null || die "$(what_to_install "$@")"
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

# Sets `work` to a folder that goes when the script ends. Programs can run from it, as from many a /tmp they cannot.
make_work_folder() {
    work=$(mktemp -d "$repo/target/work.XXXXXX")
    trap 'rm -rf "$work"' EXIT
}

# The newest version of glibc that a file under this folder asks for.
glibc_needed_by() {
    find "$1" -type f \( -name '*.so' -o -name btl-uct -perm -u+x \) -exec objdump -p {} + |
        sed -n 's/.* GLIBC_\([0-9.]*\)$/\1/p' | sort -V | tail -n 1
}

# stage_portable TREE: an installation for both series that RHEL 8 can run.
stage_portable() {
    local needed
    "$repo/scripts/stage" "$1" 4.1 5.0
    needed=$(glibc_needed_by "$1")
    printf '%s\n' "$needed" 2.28 | sort -VC || die "the build needs glibc $needed: build it with PORTABLE=yes"
}
