# The git side of a workspace. It runs in the sandbox, where hooks and filters can harm nothing else.
#
#   workspace.sh clone  BASE BRANCH NAME EMAIL
#   workspace.sh bundle BASE FILE [PATH...]      (the paths are never committed)
#   workspace.sh checkpoint BASE FILE BEFORE [PATH...]
#   workspace.sh restore CHECKPOINT

set -e
control=$(dirname "$0")

clone() {
    rm -rf .git
    git init -q --template= --object-format="$([ ${#1} = 64 ] && echo sha256 || echo sha1)"
    mkdir -p .git/info .git/hooks
    cp -R "$control/git/." .git
    git config user.name "$3"
    git config user.email "$4"
    git config commit.gpgSign false
    git config gc.auto 0
    git config maintenance.auto false
    # An object that git-lfs put aside would be lost with the clone.
    for filter in process clean smudge; do git config "filter.lfs.$filter" ''; done
    git config filter.lfs.required false
    git symbolic-ref HEAD "refs/heads/$2"
    git update-ref HEAD "$1"
    git -c checkout.workers=0 read-tree -u --reset HEAD
    [ ! -d "$control/copy" ] || cp -RPp "$control/copy/." .
}

# Set $tree to the files as they are, and $head, without touching the agent's own index or branch.
snapshot() {
    export GIT_DIR="$PWD/.git" GIT_WORK_TREE="$PWD" GIT_INDEX_FILE="$PWD/.git/index.$$" GIT_LITERAL_PATHSPECS=1
    trap 'rm -f "$GIT_INDEX_FILE"' EXIT
    head=$(git rev-parse -q --verify HEAD || echo "$base")
    cp -p .git/index "$GIT_INDEX_FILE" || git read-tree "$head"
    # Git adds a repository inside this one as a mere link, unless it already knows a file in there.
    git ls-files -z --others --exclude-standard | tr '\n\0' '?\n' | sed -n 's,/$,,p' | while IFS= read -r nested; do
        git update-index --add --cacheinfo 100644 "$(git hash-object -w /dev/null)" "$nested/.outpost-placeholder"
    done
    # Else `add` stores anew each file as young as the index, where it cannot touch the borrowed objects.
    git update-index -q --unmerged --refresh >/dev/null || :
    git add --all
    [ $# = 0 ] || git rm -rqf --cached --ignore-unmatch -- "$@"
    tree=$(git write-tree)
}

bundle() {
    base=$1 file=$2
    shift 2
    snapshot "$@"
    strays=$(git for-each-ref --format='%(objectname)' --no-merged "$head" --no-merged "$base" refs/heads)
    strays="$strays $(git stash list --format=%H)" refs=
    [ $# = 0 ] || purge "$@"
    head=$(purged "$head")
    if [ "$tree" != "$(git rev-parse "$head^{tree}")" ]; then
        head=$(git commit-tree --no-gpg-sign -p "$head" -m 'Save uncommitted changes' "$tree")
    fi
    git merge-base --is-ancestor "$head" "$base" || offer head "$head"
    number=1
    set -- $(for stray in $strays; do purged "$stray"; done)
    while [ $# != 0 ]; do
        if [ $number = 20 ] && [ $# != 1 ]; then # The last stands for all the rest.
            set -- "$(git commit-tree --no-gpg-sign $(printf ' -p %s' "$@") -m 'Keep further work' "$1^{tree}")"
        fi
        offer "stray-$number" "$1"
        number=$((number + 1))
        shift
    done
    [ -z "$refs" ] || git bundle create -q "$file" $refs "^$base"
}

offer() {
    git update-ref "refs/outpost/$1" "$2"
    refs="$refs refs/outpost/$1"
}

# Make the new commits again without the paths, if `git add -f` or `git stash --all` has put any there.
purge() {
    new="$head $strays --not $base --remotes"
    [ -n "$(git rev-list -1 --full-history $new -- "$@")" ] || return 0
    for commit in $(git rev-list --reverse --topo-order $new); do
        git read-tree "$commit"
        git rm -rqf --cached --ignore-unmatch -- "$@"
        eval "purged_$commit=$(recommit "$commit" "$(git write-tree)" $(git rev-parse "$commit^@"))"
    done
}

purged() { eval "echo \${purged_$1:-$1}"; }

# recommit COMMIT TREE [PARENT...]: with its own author, dates and message.
recommit() {
    {
        echo "tree $2"
        commit=$1
        shift 2
        for parent; do echo "parent $(purged "$parent")"; done
        git cat-file commit "$commit" | tail -n +$(($# + 2))
    } | git hash-object -t commit -w --stdin
}

# A checkpoint is a commit of the files, with the agent's HEAD and the checkpoint before as its parents.
checkpoint() {
    base=$1 file=$2 before=$3
    shift 3
    snapshot "$@"
    if [ -n "$before" ]; then known="$before^{tree} $before^1"; else known="$base^{tree} $base"; fi
    [ "$(git rev-parse $known)" != "$(git rev-parse "$tree" "$head")" ] || exit 0
    commit=$(git commit-tree --no-gpg-sign -p "$head" ${before:+-p "$before"} -m Checkpoint "$tree")
    git update-ref refs/outpost/checkpoint "$commit"
    git bundle create -q "$file" refs/outpost/checkpoint "^$base" ${before:+"^$before"}
    echo "$commit"
}

restore() {
    for file in "$control"/checkpoint-*.bundle; do git bundle unbundle "$file" >/dev/null; done
    git update-ref refs/outpost/checkpoint "$1"
    git read-tree -u --reset "$1"
    git reset -q "$1^1"
}

git() { command git -c core.hooksPath=/dev/null -c core.fsmonitor=false "$@"; }
"$@"
