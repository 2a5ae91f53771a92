# shellcheck shell=bash
# Has the checks of processes.sh serve from host b of `path-run`, and call from host a. The script's
# arguments are the folders of the server's programs and of the client's.
# shellcheck disable=SC2034 # processes.sh reads them.
server=10.0.2.1 client=10.0.1.1
# shellcheck source=tests/suites/processes.sh
source "$(dirname "$0")/../suites/processes.sh"

# wrap HOST FOLDER: makes a folder named after the host, whose programs run on it.
wrap() {
    local program
    mkdir "$1"
    for program in "$2"/*; do
        printf '#!/bin/sh\nexec ip netns exec %s "%s" "$@"\n' "$1" "$program" >"$1/${program##*/}"
    done
    chmod +x "$1"/*
}

wrap b "$1"
wrap a "$2"
bin=$PWD/b client_bin=$PWD/a
