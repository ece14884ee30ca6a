# Turns the workspace's files into commits. clone.py and trees.py, among others, say what each action is for.
#
#   save.sh NAME BASE ACTION [ARGUMENT...]
#
# The agent controls its clone's config, which can name programs and change how files are stored. So these actions
# use a git folder of their own, output/NAME, with the worker's config and a copy of the agent's refs and index.
# Long inputs are in the files control/NAME.*. Lists are separated by NUL bytes.

. "${0%/*}/common.sh"
input=$control/$1 own=${control%/*}/output/$1 base=$2
shift 2
clone=$PWD/.git

use_own_git_dir() {
    export GIT_DIR="$own" GIT_WORK_TREE="$PWD" GIT_OBJECT_DIRECTORY="$clone/objects" GIT_NO_REPLACE_OBJECTS=1
}

# Start a section of the output. No entry of a section is empty, so an empty one marks its start.
section() { printf '\0%s\0' "$1"; }

inspect() {
    if [ -L .git ] || [ ! -d .git/objects ]; then restart_clone; fi
    [ -e .git/HEAD ] || echo "$base" >.git/HEAD
    [ -e .git/refs ] || mkdir .git/refs
    grep -qsx ../../../objects .git/objects/info/alternates || {
        mkdir -p .git/objects/info && echo ../../../objects >>.git/objects/info/alternates
    }
    new_git_dir "$own" "$base"
    for name in .git/HEAD .git/*_HEAD .git/refs .git/packed-refs .git/logs .git/index .git/sharedindex.*; do
        [ ! -e "$name" ] || cp -RPf "$name" "$own"
    done
    if [ -f .git/info/exclude ]; then cp -f .git/info/exclude "$own/info"; fi
    sparse=$([ ! -f .git/info/sparse-checkout ] || git --git-dir=.git config --bool core.sparseCheckout || :)
    use_own_git_dir
    head=$(git rev-parse -q --verify 'HEAD^{commit}' || echo "$base")
    [ -f "$own/index" ] && git ls-files -u >/dev/null 2>&1 || { rm -f "$own/index" && git read-tree "$head"; }

    section head && printf '%s\0' "$head"
    section index && git diff-index --cached -z --no-renames --ignore-submodules=none "$base"
    section filters && { git config -z --name-only --get-regexp '^filter\..*\.(clean|process)$' || :; }
    section submodules && { git config -z -f .gitmodules --get-regexp '^submodule\..*\.path$' 2>/dev/null || :; }
    section sparse && if [ "$sparse" = true ]; then git ls-files -zt; fi
    section state
    for name in MERGE_HEAD rebase-merge rebase-apply CHERRY_PICK_HEAD REVERT_HEAD sequencer BISECT_START restarted; do
        [ ! -e ".git/$name" ] || printf '%s\0' "$name"
    done
}

# The agent has removed or broken its .git. Whatever is left of it is put aside, and its files are still saved.
restart_clone() {
    [ ! -e .git ] && [ ! -L .git ] || mv .git "$own.broken.$$"
    new_git_dir .git "$base"
    git --git-dir=.git update-ref HEAD "$base"
    : >.git/restarted
}

ignored() {
    use_own_git_dir
    git check-ignore --no-index -v -z --stdin <"$input.paths" || [ $? = 1 ]
}

# Build a tree in a new index, so that no flag or timestamp in the agent's can hide a change.
build() {
    use_own_git_dir
    export GIT_INDEX_FILE="$own/new-index"
    git read-tree "$base"
    git update-index -z --index-info <"$input.entries"
    git -c core.safecrlf=false update-index --add --replace -z --stdin <"$input.paths"
    tree=$(git write-tree)
    section tree && printf '%s\0' "$tree"
    section diff && git diff-tree -r -z --no-renames --ignore-submodules=none "$base" "$tree"
    section attributes && attributes
}

attributes() {
    use_own_git_dir
    GIT_INDEX_FILE="$own/new-index" git check-attr -z --stdin filter conflict-marker-size <"$input.paths"
}

# conversions TREE: the attributes, in that tree, that make a file's stored form unreadable without them.
conversions() {
    use_own_git_dir
    export GIT_INDEX_FILE="$own/new-index"
    git read-tree "$1"
    git check-attr --cached -z --stdin filter working-tree-encoding <"$input.paths"
}

# bundle FILE HEAD TREE EARLIER [PATH...]: EARLIER is the head of an earlier save, or empty. No commit gets the paths.
bundle() {
    use_own_git_dir
    export GIT_INDEX_FILE="$own/new-index" GIT_LITERAL_PATHSPECS=1
    file=$1 head=$2 tree=$3 earlier=$4 refs=
    shift 4
    # A clone that was wound back has undone commits, which takes a new commit on top of them.
    if git merge-base --is-ancestor "$head" "${earlier:-$base}"; then head=${earlier:-$base}; fi
    merging=$(cat "$own/MERGE_HEAD" "$own/CHERRY_PICK_HEAD" 2>/dev/null || :)
    elsewhere=$(commit_worktrees)
    strays=$(strays)
    [ $# = 0 ] || purge "$@"

    head=$(purged "$head")
    parents=$(for parent in $merging; do purged "$parent"; done)
    if [ -n "$earlier" ]; then
        git merge-base --is-ancestor "$earlier" "$head" || parents="$parents $earlier"
    else # Git would refuse to merge a history that the agent began anew.
        git merge-base "$base" "$head" >/dev/null || parents="$parents $base"
    fi
    if [ -n "$parents" ] || [ "$tree" != "$(git rev-parse "$head^{tree}")" ]; then
        head=$(git commit-tree --no-gpg-sign $(printf ' -p %s' "$head" $parents) -F "$input.message" "$tree")
    fi
    [ "$head" = "$base" ] || offer head "$head"

    number=1
    set -- $(for stray in $strays; do purged "$stray"; done)
    while [ $# != 0 ]; do
        if [ $number = 20 ] && [ $# != 1 ]; then # One commit keeps all the rest, as its parents.
            set -- "$(git commit-tree --no-gpg-sign $(printf ' -p %s' "$@") -m 'Keep further work' "$1^{tree}")"
        fi
        offer "stray-$number" "$1"
        number=$((number + 1))
        shift
    done
    [ -z "$refs" ] || git bundle create -q "$file" $refs "^$base"
}

# The commits that the clone began with, as `git rev-list --stdin` takes them to leave them out.
known() {
    echo "^$base"
    [ ! -f "$control/git/packed-refs" ] || sed -n 's/^\([0-9a-f]*\) .*/^\1/p' "$control/git/packed-refs"
}

# Commit what is uncommitted in each worktree that the agent has added outside the workspace, and print the commits.
commit_worktrees() {
    workspace=$(pwd -P)
    for record in "$clone"/worktrees/*; do
        [ -f "$record/gitdir" ] || continue
        folder=$(cd "$record" && cd "$(dirname "$(cat gitdir)")" 2>/dev/null && pwd -P) || continue
        case $folder in "$workspace"/*) continue ;; esac
        [ ! -f "$folder/.git" ] || commit_worktree "$record" "$folder"
    done
}

commit_worktree() (
    cd "$2"
    export GIT_WORK_TREE="$2" GIT_INDEX_FILE="$own/worktree-index"
    parent=$(git rev-parse -q --verify "$(sed 's/^ref: //' "$1/HEAD")^{commit}" || echo "$base")
    cp -p "$1/index" "$GIT_INDEX_FILE" || git read-tree "$parent"
    git -c core.safecrlf=false add -A
    tree=$(git write-tree)
    [ "$tree" = "$(git rev-parse "$parent^{tree}")" ] ||
        git commit-tree --no-gpg-sign -p "$parent" -m 'Keep what was uncommitted in a worktree' "$tree"
)

# The tips of new commits that will not be on the branch: other branches, tags, other worktrees and stashes.
strays() {
    {
        git for-each-ref --format='%(objectname)' refs/heads refs/tags
        cat .git/worktrees/*/HEAD 2>/dev/null | grep -v '^ref:' || :
        for commit in $elsewhere; do echo "$commit"; done
        known
        printf '^%s\n' "$head" $merging $earlier
    } | git rev-list --ignore-missing --parents --stdin >"$own/new-commits"
    for commit in $(cut -d' ' -f1 "$own/new-commits"); do
        grep -q " $commit" "$own/new-commits" || echo "$commit"
    done
    git rev-list -g refs/stash -- 2>/dev/null || :
}

offer() {
    git update-ref "refs/outpost/$1" "$2"
    refs="$refs refs/outpost/$1"
}

# Make the new commits again without the paths, if `git add -f` or `git stash --all` has put any there.
purge() {
    { printf '%s\n' "$head" $merging $strays && known; } >"$own/range"
    [ -n "$(git rev-list -1 --full-history --ignore-missing --stdin -- "$@" <"$own/range")" ] || return 0
    for commit in $(git rev-list --reverse --topo-order --ignore-missing --stdin <"$own/range"); do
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

# checkpoint FILE HEAD TREE BEFORE: a commit of the files, with the agent's HEAD and the checkpoint before as parents.
# Its message has what `side_work` prints, and those commits are further parents.
checkpoint() {
    use_own_git_dir
    file=$1 head=$2 tree=$3 before=$4
    side=$(side_work)
    message=$(printf 'Checkpoint\n\n%s' "$side")
    if [ -n "$before" ]; then last="$before^{tree} $before^1"; else last="$base^{tree} $base"; fi
    if [ "$(git rev-parse $last)" = "$(git rev-parse "$tree" "$head")" ]; then
        [ "$side" != "$([ -z "$before" ] || message_body "$before")" ] || exit 0
    fi
    parents=$(echo "$side" | sed -n 's/^\([0-9a-f]*\) .*/-p \1/p')
    commit=$(echo "$message" | git commit-tree --no-gpg-sign -p "$head" ${before:+-p "$before"} $parents "$tree")
    git update-ref refs/outpost/checkpoint "$commit"
    git bundle create -q "$file" refs/outpost/checkpoint "^$base" ${before:+"^$before"}
    git --git-dir=.git update-ref refs/outpost/checkpoint "$commit" # Keeps the agent's `git gc` from removing it.
    echo "$commit"
}

# What the agent has in git beside HEAD, as lines of a commit and a name: its other branches, its stashes from the
# oldest on, and what it is merging. With any of that, the first line has the name of its present branch.
side_work() {
    branch=$(git symbolic-ref -q HEAD || echo detached)
    lines=$(
        git for-each-ref --format='%(objectname) %(refname)' refs/heads | while read -r commit name; do
            [ "$name" = "$branch" ] || grep -qsxF "$commit $name" "$control/git/packed-refs" || echo "$commit $name"
        done
        git rev-list -g refs/stash -- 2>/dev/null | sed 's/$/ stash/;1!G;h;$!d'
        for name in MERGE_HEAD CHERRY_PICK_HEAD REVERT_HEAD; do
            [ ! -f "$own/$name" ] || sed -n "s/^[0-9a-f]\{40,\}\$/& $name/p" "$own/$name"
        done
    )
    [ -z "$lines" ] || printf 'HEAD %s\n%s\n' "$branch" "$lines"
}

message_body() { git cat-file commit "$1" | sed '1,/^Checkpoint$/d;/^$/d'; }

# patch BYTES GIT-ARGUMENT...: the start of a diff.
patch() {
    use_own_git_dir
    bytes=$1
    shift
    { git "$@" || echo $? >"$own/failed"; } | head -c "$bytes"
    [ ! -f "$own/failed" ] || [ "$(cat "$own/failed")" = 141 ] # That is SIGPIPE, from `head`.
}

# restore CHECKPOINT: only for a fresh clone, whose config is still the worker's.
restore() {
    for file in "$control"/checkpoint-*.bundle; do git bundle unbundle "$file" >/dev/null; done
    git update-ref refs/outpost/checkpoint "$1"
    git read-tree -u --reset "$1"
    message_body "$1" | while read -r commit name; do
        case $commit:$name in
            HEAD:detached) git update-ref --no-deref HEAD "$1^1" ;;
            HEAD:*) git symbolic-ref HEAD "$name" ;;
            *:stash) git update-ref --create-reflog -m Restored refs/stash "$commit" ;;
            *:refs/*) git update-ref "$name" "$commit" ;;
            *) echo "$commit" >>".git/$name" ;;
        esac
    done
    git update-ref HEAD "$1^1"
}

# reset TREE COMMIT [HEAD]: the files are TREE now. Change only those that differ in COMMIT, and move the agent's HEAD
# there, or to HEAD.
reset() {
    use_own_git_dir
    (
        export GIT_INDEX_FILE="$own/new-index" GIT_LITERAL_PATHSPECS=1
        git diff-tree -r -z --name-only --no-renames --ignore-submodules --diff-filter=D "$1" "$2" >"$own/extra"
        [ ! -s "$own/extra" ] || git rm -qf --pathspec-from-file="$own/extra" --pathspec-file-nul
        git read-tree "$2"
        git diff-tree -r -z --name-only --no-renames --ignore-submodules --diff-filter=d "$1" "$2" |
            git checkout-index -f -z --stdin
    )
    git read-tree --reset --no-sparse-checkout "$2"
    rm -f .git/index .git/index.lock .git/ORIG_HEAD && cp -p "$own/index" .git/index
    git --git-dir=.git update-ref -m 'outpost: saved' HEAD "${3:-$2}"
}

# Copy the state of the agent's git: its refs, config, ignore rules and so on, but no objects.
remember() {
    rm -rf "$own.draft" && mkdir "$own.draft"
    each_of_state copy_to_draft
    mv "$own.draft" "$own.remembered"
}

# Put back what `remember` copied, if anything. If this is cut short, it can run again.
recall() {
    [ -d "$own.remembered" ] || return 0
    if [ ! -L .git ] && [ -d .git/objects ]; then
        each_of_state rm -rf
        cp -RPp "$own.remembered/." .git
    fi
    mv "$own.remembered" "$own.draft" && rm -rf "$own.draft"
}

copy_to_draft() { cp -RPp "$1" "$own.draft"; }

each_of_state() {
    for entry in .git/*; do
        case ${entry#.git/} in objects | lfs | modules) ;; *) "$@" "$entry" ;; esac
    done
}

"$@"
