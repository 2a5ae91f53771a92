# shellcheck shell=bash
# Checks with real processes, for any carrier. Set `bin` to the folder of programs, and `server` and
# `client` to the two ends' IP addresses. It moves to a scratch folder.
# shellcheck disable=SC2154 # Set by the script that sources this.

started=() scratch=$(mktemp -d)
trap 'kill "${started[@]}" 2>/dev/null || true; rm -rf "$scratch"' EXIT
cd "$scratch" || exit

fail() {
    echo "FAILED: $*" >&2
    exit 1
}

# Runs a command in the background, with this call's stdin and stdout. Sets `pid`.
background() {
    "$@" <&0 &
    pid=$!
    started+=("$pid")
}

# The same, and waits for the `listening on` line. Sets `address` too.
serve() {
    local log
    log=$(mktemp -p .)
    background "$@" 2>"$log"
    until address=$(sed -n 's/^listening on //p' "$log") && [[ $address ]]; do
        kill -0 "$pid" 2>/dev/null || fail "$*: $(<"$log")"
        sleep 0.1
    done
    server_log=$log
}

served() {
    wait "$pid" || fail "the server: $(<"$server_log")"
}

# random BYTES: fills the files `up` and `down`.
random() {
    head -c "$1" /dev/urandom >up
    head -c "$1" /dev/urandom >down
}

# cross SCHEME [FLAGS...]: moves `up` and `down` at once.
cross() {
    serve "$bin/sheetbend" listen "$1://$server:0/pipe" "${@:2}" <down >up.out
    "$bin/sheetbend" connect "$address" --from "$client" "${@:2}" <up >down.out
    served
    cmp up up.out
    cmp down down.out
}

check_peer() {
    local a=$1://$server:7001/a b=$1://$client:7002/b
    background "$bin/sheetbend" peer "$a" "$b" --timeout 60 <down >up.out
    sleep 1
    "$bin/sheetbend" peer "$b" "$a" <up >down.out
    wait "$pid"
    cmp up up.out
    cmp down down.out
}

check_directory() {
    local name directory
    serve "$bin/sheetbend" directory --bind "$server:18517"
    directory=$pid
    for name in a b c; do
        serve "$bin/sheetbend" listen "$1://$server/$name" <<<"$name" >/dev/null
    done
    for name in b c a; do
        [[ $("$bin/sheetbend" connect "$1://$server/$name" --from "$client" </dev/null) == "$name" ]] ||
            fail "the directory did not lead to $name"
    done
    kill "$directory"
}

check_key() {
    echo right >right.key
    echo wrong >wrong.key
    serve "$bin/sheetbend" listen "$1://$server:0/pipe" --key-file right.key </dev/null
    refused "different shared key" "$bin/sheetbend" connect "$address" --from "$client" --key-file wrong.key
    kill "$pid"
    cross "$1" --key-file right.key
}

# refused TEXT COMMAND...: it must fail, and say that.
refused() {
    local said status=0
    said=$("${@:2}" 2>&1 </dev/null) || status=$?
    [[ $status == 1 && $said == *"$1"* ]] || fail "${*:2}: status $status, and: $said"
}

check_killed_peer() {
    serve "$bin/sheetbend" listen "$1://$server:0/pipe" </dev/zero >/dev/null
    local victim=$pid status=0
    : >part
    background "$bin/sheetbend" connect "$address" --from "$client" --timeout 5 </dev/zero >part 2>said
    until [[ -s part ]]; do sleep 0.1; done
    kill -KILL "$victim"
    wait "$victim" 2>/dev/null || true
    wait "$pid" || status=$?
    [[ $status == 1 && $(<said) == *incomplete* ]] || fail "after a kill: status $status, and: $(<said)"
}

# Moves `up` as one message.
check_message() {
    serve "$bin/message" receive "$1://$server:0" >up.out
    "$bin/message" send "$address" "$client" <up
    served
    cmp up up.out
}

check_examples() {
    local echo
    for echo in echo tokio-echo; do
        serve "$bin/$echo" "$1://$server:0/echo"
        "$bin/sheetbend" connect "$address" --from "$client" <up >up.out
        cmp up up.out
        kill "$pid"
    done
    "$bin/https" "$1://$server:0/web" "$client" >said
    [[ $(grep -c '^200 OK' said) == 3 ]] || fail "https: $(<said)"
}

# impi_server RANKS: sets `address`.
impi_server() {
    export IMPI_AUTH_KEY=1234
    : >impi.out
    background "$bin/sheetbend" impi -server "$1" -bind "$server" --timeout 60 >impi.out
    until address=$(<impi.out) && [[ $address ]]; do sleep 0.1; done
}

# check NAME [ARGUMENTS...]
check() {
    local before=$SECONDS
    [[ $* =~ ${RXE_ONLY:-.} ]] || return 0
    "$@"
    echo "ok: $* ($((SECONDS - before)) s)"
}
