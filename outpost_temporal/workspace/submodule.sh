# Works on the workspace's submodules. submodules.py and submodule_checkout.py call it.
#
#   submodule.sh checkout PARENT PATH NAME COPY COMMIT     (from the bare repository control/COPY)
#   submodule.sh inspect PATH KNOWN TOUCHED
#   submodule.sh follow PATH COMMIT
#   submodule.sh dirty PATH
#   submodule.sh undo PATH                                 (the files in control/submodule.paths)

. "$(dirname "$0")/common.sh"

section() { printf '\0%s\0' "$1"; }

# init COMMIT: make the git folder GIT_DIR, with the worker's config.
init() {
    rm -rf "$GIT_DIR"
    git init -q --template= --object-format="$([ ${#1} = 64 ] && echo sha256 || echo sha1)"
    git config core.bare false
    git config include.path "$control/gitconfig"
    printf '[core]\n' >>"$GIT_DIR/config" # A section after the include, so that the next setting overrules it.
    git config core.attributesFile "$control/attributes"
}

checkout() {
    cd "$1"
    path=./$2 name=$3 copy=$control/$4 commit=$5
    [ -d "$path" ] && [ ! -L "$path" ] || { echo "$path is not a folder" >&2 && exit 1; }
    (
        cd "$path"
        export GIT_DIR=.git
        init "$commit"
        echo "$copy/objects" >.git/objects/info/alternates
        if [ -f "$copy/shallow" ]; then cat "$copy/shallow" >.git/shallow; fi
        git --git-dir="$copy" for-each-ref --format='%(objectname) %(refname)' refs/heads refs/tags |
            sed 's| refs/heads/| refs/remotes/origin/|' >.git/packed-refs
        default=refs/remotes/origin/$(git --git-dir="$copy" symbolic-ref HEAD | cut -d/ -f3-)
        if git show-ref -q --verify "$default"; then git symbolic-ref refs/remotes/origin/HEAD "$default"; fi
        # `git fetch` and `git submodule update` work with no network. A push must not seem to.
        git remote add origin "$copy"
        git config remote.origin.pushurl /a-sandbox-cannot-push
        git config protocol.file.allow always
        git update-ref --no-deref HEAD "$commit"
        check_out
    )
    git --git-dir=.git config "submodule.$name.url" "$copy"
    git --git-dir=.git config "submodule.$name.active" true
}

# Prints nothing unless the folder is a repository. KNOWN is the commit that the worker left it at, or empty. Files are
# compared if HEAD has moved or TOUCHED is not empty, and then in a new git folder, as the agent's is not trusted.
inspect() {
    cd "./$1"
    head=$(git --git-dir=.git rev-parse -q --verify 'HEAD^{commit}' 2>/dev/null) || return 0
    section head && printf '%s\0' "$head"
    section aside
    git --git-dir=.git rev-list -1 --ignore-missing --branches refs/stash --not HEAD --remotes --tags $2 -- | tr '\n' '\0'
    objects=$(git --git-dir=.git rev-parse --path-format=absolute --git-path objects)
    export GIT_DIR="${control%/*}/output/submodule-$$" GIT_NO_REPLACE_OBJECTS=1
    trap 'rm -rf "$GIT_DIR"' EXIT
    init "$head"
    export GIT_WORK_TREE="$PWD" GIT_OBJECT_DIRECTORY="$objects"
    section tree && git ls-tree -r -z "$head"
    section changed
    [ "$head" != "$2" ] || [ -n "$3" ] || return 0
    git read-tree "$head"
    git update-index -q --ignore-submodules --refresh >/dev/null || :
    git diff-files -z --name-only --ignore-submodules
}

# Move a submodule to a commit, if it has that commit. Prints where it then is, and the links of that commit.
follow() {
    cd "./$1"
    export GIT_DIR=.git GIT_WORK_TREE=.
    head=$(git rev-parse -q --verify HEAD 2>/dev/null) || return 0
    if [ "$head" != "$2" ] && git checkout -q --detach --no-recurse-submodules "$2" 2>/dev/null; then head=$2; fi
    section head && printf '%s\0' "$head"
    section tree && git ls-tree -r -d -z "$head"
}

# The files that differ from HEAD and are not ignored. Prints nothing unless the folder is a repository.
dirty() {
    cd "./$1"
    export GIT_DIR=.git GIT_WORK_TREE=.
    git read-tree --reset HEAD 2>/dev/null || return 0
    section dirty && git ls-files -z --deduplicate --modified --others --exclude-standard
}

# Make files as HEAD has them. Those that it lacks are put in the index first, which has git remove them.
undo() {
    cd "./$1"
    export GIT_DIR=.git GIT_WORK_TREE=. GIT_LITERAL_PATHSPECS=1
    git update-index --add --remove --replace --info-only -z --stdin <"$control/submodule.paths"
    git restore -q --source=HEAD --staged --worktree --pathspec-from-file="$control/submodule.paths" --pathspec-file-nul
}

# The links in the agent's index.
staged() { section index && git --git-dir=.git ls-files -s -z; }

"$@"
