# shellcheck shell=sh
# Runs in a task when its draft is new or has a new base. Arguments: that base, and the name of the broker's index.
base=$1 index=$2

# A repository of the draft's own, for `git status` and build scripts. The broker never reads it.
git init --quiet --initial-branch=main --template= &&
    echo /sim-one/git/objects >.git/objects/info/alternates &&
    cp "/sim-one/git/$index" .git/index &&
    { [ ! -e /sim-one/git/shallow ] || cp /sim-one/git/shallow .git/; } &&
    git -c core.hooksPath=/dev/null reset --quiet --no-refresh "$base"

# bubblewrap 0.8 has no overlay, so each cached file gets a link, and new ones are written beside those.
if [ -d /sim-one/cargo ]; then
    mkdir -p "$CARGO_HOME/registry" && cp -Rsn /sim-one/cargo/. "$CARGO_HOME/registry"
fi
