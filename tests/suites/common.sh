# shellcheck shell=bash
# What the suites share. They run from the root of the checkout.

die() {
    echo "${0##*/}: $*" >&2
    exit 1
}

# Installs those Debian packages that are missing, or names them if that is not allowed.
need_packages() {
    local package missing=() as_root=()
    command -v dpkg-query >/dev/null || die "this suite needs Debian's packages: $*"
    for package in "$@"; do
        [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
            missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    if ((EUID != 0)); then
        sudo -n true 2>/dev/null || die "install these first: apt-get install ${missing[*]}"
        as_root=(sudo)
    fi
    "${as_root[@]}" apt-get update -qq
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get install -qq -y --no-install-recommends "${missing[@]}" >/dev/null
}
