# Finds, packs and unpacks what `setup` writes. Listed paths begin with workspace/ or home/.
#
#   setup.sh identify              (what else decides whether an archive fits this sandbox)
#   setup.sh before                (a survey, and the mark for `outside`)
#   setup.sh survey                (a checksum of the index, and the stamp of each path)
#   setup.sh mounts                (the mount points in the two folders)
#   setup.sh running MARK          (prints if a process with this mark lives on)
#   setup.sh outside               (the files written elsewhere since `before`)
#   setup.sh unignored FOLDER...   (the new files of these repositories that would land)
#   setup.sh pack | unpack | wipe

. "$(dirname "$0")/common.sh"
root=${control%/*}

identify() {
    uname -m
    id -u
    cat .git/config
}

before() {
    : >"$root/output/before-setup"
    survey
}

# No path holds two slashes in a row, so those can end a name.
survey() {
    git ls-files -z --stage -v | cksum
    cd "$root"
    TZ=UTC find workspace home -mindepth 1 -exec stat -c '%f %s %i %z|%n//' {} +
}

mounts() { cut -d' ' -f5 /proc/self/mountinfo | grep -E "^$root/(workspace|home)/" || :; }

# The shell that ran a command has its mark, and stays for as long as anything that the command started.
running() {
    for pause in 0.05 0.2 0.5 1.5 0; do
        [ -n "$(grep -lsF "OUTPOST_PROCESS=$1" /proc/[0-9]*/environ)" ] || return 0
        sleep $pause
    done
    echo running
}

outside() {
    mark=$root/output/before-setup newer=-cnewer
    find "$mark" $newer "$mark" 2>/dev/null || newer=-newer
    find / -xdev \( -path "$root" -o -path /tmp -o -path /var/tmp -o -name __pycache__ \) -prune \
        -o ! -type d $newer "$mark" -print0 2>/dev/null || :
}

unignored() {
    for folder; do git -C "$folder" ls-files -z --others --exclude-standard --directory --no-empty-directory; done
}

pack() { tar -C "$root" -cf "$root/output/setup.tar" --no-recursion --null -T "$control/setup.list"; }

unpack() {
    [ ! -f "$root/home/.gitconfig" ] || cp "$root/home/.gitconfig" "$root/output/gitconfig"
    tar -C "$root" -xpf "$control/setup.tar"
}

# Empty both folders. The sandbox's own .gitconfig is all that the home had before `unpack`.
wipe() {
    cd "$root"
    [ -f output/gitconfig ] || [ ! -f home/.gitconfig ] || cp home/.gitconfig output/gitconfig
    chmod -Rf u+rwX workspace home || :
    find workspace home -mindepth 1 -maxdepth 1 -exec rm -rf {} +
    [ ! -f output/gitconfig ] || cp output/gitconfig home/.gitconfig
}

"$@"
