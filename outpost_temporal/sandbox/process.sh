# The sandbox side of every process. POSIX shell and small tools only.
#
#   process.sh run   ROOT MARK KEY DEADLINE IDLE ORPHAN MAX_BYTES
#   process.sh stop  ROOT MARK KEY REASON RECEIPT     (an empty KEY means every process)
#   process.sh probe ROOT MARK KEY
#
# The worker writes control/KEY.*:  sh (the command), in or in.N.NAME (stdin), watched (changes while it is followed),
#                                   background (there if nobody will follow it),
#                                   held (there while it waits for a person).
#                   control/watched (changes while the host has a worker).
# This side writes output/KEY.*:    pid (the claim), out, err, age, reason, status,
#                                   cutoff (the size of out when a stop began), group (a process group to kill first).
#
# A process's tree is whatever has its mark in the environment, and the descendants of that. A daemon may have dropped
# both its parent and its environment. So on Linux the tree also gets a number, OUTPOST_NUMBER, as its soft limit on
# file locks. That limit is inherited and never enforced. The number of a site is the start of its keys' numbers.

action=$1 root=$2 mark=$3 key=$4
control=$root/control/$key output=$root/output/$key
shift 4

# Write a file, unless it exists.
claim() { (set -C && echo "$2" >"$1") 2>/dev/null; }

settle() {
    [ -e "$output.status" ] || { echo "$1" >"$output.status.$$" && mv "$output.status.$$" "$output.status"; }
}

if [ -d /proc/self ]; then
    alive() { [ -e "/proc/$1/cwd" ]; } # Unlike `kill -0`, false for a zombie.
    marked() {
        grep -lsE "OUTPOST_PROCESS=$mark/${key:+$key/}|^Max file locks +${OUTPOST_NUMBER:-none}" \
            /proc/[0-9]*/environ /proc/[0-9]*/limits | cut -d/ -f3
    }
    children() {
        grep -lsE "^PPid:[[:space:]]+($(echo "$*" | tr ' ' '|'))\$" /proc/[0-9]*/status | cut -d/ -f3
    }
else
    alive() { kill -0 "$1" 2>/dev/null; }
    # macOS hides the environment of its own programs, so this script is also known by its arguments.
    marked() {
        ps -AEww -o pid=,command= |
            grep -e "[O]UTPOST_PROCESS=$mark/${key:+$key/}" -e "process\.sh [r]un .* $mark ${key:+$key }" |
            awk '{print $1}'
    }
    children() { pgrep -P "$(echo "$*" | tr ' ' ,)"; }
fi

# Update $tree, the living processes of the key. Earlier members are kept, because a child that has
# dropped the mark cannot be found again once its parent has died.
# $1 may name a process that is known to have no children, which spares a search if it is the only one.
survey() {
    found="$tree $(marked)" tree=
    while
        fresh=
        for pid in $found; do
            case "$tree " in *" $pid "*) ;; *) alive "$pid" && tree="$tree $pid" fresh="$fresh $pid" ;; esac
        done
        [ -n "$fresh" ] && [ "$tree" != " $1" ]
    do found=$(children $fresh); done
    [ -n "$tree" ]
}

stop() {
    tree=
    if [ -n "$key" ]; then
        claim "$output.pid" 0 # A start that is still on its way will find the key taken.
        [ -e "$output.status" ] || claim "$output.reason" "$1"
    fi
    if survey; then
        claim "$output.stopping" $$
        [ ! -f "$output.out" ] || claim "$output.cutoff" $(wc -c <"$output.out")
        if [ -f "$output.group" ] && read -r group <"$output.group"; then
            case "$tree " in *" ${group:-none} "*) kill -KILL "-$group" 2>/dev/null ;; esac
        fi
        kill -TERM $tree 2>/dev/null
        for pause in 0.01 0.02 0.04 0.08 0.15 0.3 0.4 0.5 0.5; do sleep $pause && survey || break; done
        for pause in 0.01 0.1 0.5 1 2; do survey && { kill -KILL $tree 2>/dev/null; sleep $pause; } || break; done
    fi
    # An earlier stop may still be at work. Only it knows the processes that have lost both mark and parent.
    if [ -n "$key" ] && [ -f "$output.stopping" ] && read -r first <"$output.stopping"; then
        for pause in 0.1 0.4 0.5 1 1 1 2; do [ "$first" != $$ ] && alive "$first" && sleep $pause || break; done
    fi
    if [ -n "$key" ]; then settle 137; else rm -f "$output.stopping"; fi
    [ -z "$2" ] || echo >"$root/output/$2"
}

# Stop the tree. The process that does so has no mark and no parent, so that it does not stop itself.
give_up() {
    (OUTPOST_PROCESS='' sh "$0" stop "$root" "$mark" "$key" "$1" '' &)
    exit
}

# The dispatch's folder has been removed, and this script with it. What runs now is part of the tree, and ends last.
vanish() {
    trap '' TERM
    survey && kill -TERM $tree 2>/dev/null
    sleep 2
    survey && (kill -KILL $tree 2>/dev/null)
    exit
}

# Enforce the limits; 0 means none. It counts seconds and reads no clock, so a laptop's sleep does not count.
watch() {
    deadline=$1 idle=$2 orphan=$3 max_bytes=$4 age=0 quiet=0 alone=0 size=0 seen=
    watcher=$control.watched
    [ ! -e "$control.background" ] || watcher=$root/control/watched
    trap 'kill $!; exit' TERM
    while sleep 1 & wait $!; [ ! -e "$output.status" ]; do
        [ -e "$output.pid" ] || vanish
        alive $$ || give_up lost
        alone=$((alone + 1))
        [ -e "$control.held" ] || age=$((age + 1)) quiet=$((quiet + 1))
        echo $age >"$output.age"
        [ ! -p "$output.bell" ] || echo >&3

        set -- $(wc -c <"$output.out") $(wc -c <"$output.err")
        [ $(($1 + $2)) = $size ] || size=$(($1 + $2)) quiet=0
        read -r watched <"$watcher"
        [ "$watched" = "$seen" ] || seen=$watched alone=0

        [ $size -le "$max_bytes" ] || give_up output
        [ "$deadline" = 0 ] || [ $age -lt "$deadline" ] || give_up deadline
        [ "$idle" = 0 ] || [ $quiet -lt "$idle" ] || give_up idle
        [ $alone -lt "$orphan" ] || give_up orphan
    done
}

# The command has ended. Hold the jobs that it has left running to the limits on output and on having no worker.
# The worker deletes output that it has read, so that is measured through the descriptors 4 and 5.
linger() {
    orphan=$3 max_bytes=$4 alone=0 size=0 seen=
    trap - TERM HUP INT
    wait
    while survey $$ && [ "$tree" != " $$" ]; do
        sleep 1
        [ -e "$output.pid" ] || vanish
        alone=$((alone + 1)) size=$((size + $(wc -c <&4) + $(wc -c <&5)))
        read -r watched <"$root/control/watched"
        [ "$watched" = "$seen" ] || seen=$watched alone=0
        [ $size -le "$max_bytes" ] && [ $alone -lt "$orphan" ] || give_up abandoned
    done
}

# Replace this shell by the command, in a process group of its own, so that its `kill 0` reaches nothing else.
become_command() {
    [ -z "$OUTPOST_NUMBER" ] || ulimit -S -w "$OUTPOST_NUMBER" 2>/dev/null || ulimit -S -x "$OUTPOST_NUMBER" 2>/dev/null
    unset OUTPOST_NUMBER
    if command -v setsid >/dev/null; then exec setsid sh "$control.sh"; fi
    set -m
    sh "$control.sh"
}

# Copy the numbered files to stdout, in order, up to an empty one. A write to the "bell" FIFO
# says that there may be a new file.
feed() {
    n=1
    # A CLI that waits for a reply would take the end of stdin for a refusal, and go on working as it is stopped.
    trap 'while [ -e "$control.held" ] && [ ! -e "$output.status" ]; do sleep 0.05; done; exit' TERM
    while :; do
        set -- "$control".in.$n.*
        if [ ! -f "$1" ]; then read -r _ <&3
        elif [ -s "$1" ] && cat "$1"; then n=$((n + 1))
        else break
        fi
    done
    exec cat <&3 >/dev/null
}

run() {
    claim "$output.pid" $$ || exit
    : >"$output.out" 2>"$output.err"
    input=/dev/null feeder=
    if [ -f "$control.in" ]; then
        input=$control.in
    elif [ -f "$control.live" ]; then
        input=$output.stdin
        mkfifo -m 666 "$input" "$output.bell" && exec 3<>"$output.bell"
        feed >"$input" &
        feeder=$!
    fi
    watch "$@" &
    trap 'claim "$output.reason" lost' TERM HUP INT # As when the machine shuts down.
    # In the foreground, since a background command would inherit an ignored SIGINT.
    (become_command <"$input" >>"$output.out" 2>>"$output.err" 3>&-)
    status=$?
    command exec 4<"$output.out" 5<"$output.err"
    until settle $status || [ ! -e "$output.pid" ]; do sleep 1; done # The disk may be full for a while.
    kill $! $feeder
    [ -e "$output.reason" ] || linger "$@"
}

probe() {
    read -r pid <"$output.pid"
    marked | grep -qx "$pid" || stop lost ''
}

"$action" "$@"
