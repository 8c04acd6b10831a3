# shellcheck shell=sh
# Fills this folder with one package for each of Cargo, npm and pip, in the layouts that their registries document.
# Arguments: the URL that it is served at, and a folder of wheels.
set -eu
url=$1 wheels=$2

mkdir -p answer-1.0.0/src cargo/an/sw crates/answer/1.0.0
printf '[package]\nname = "answer"\nversion = "1.0.0"\nedition = "2021"\n' >answer-1.0.0/Cargo.toml
echo 'pub const ANSWER: u8 = 42;' >answer-1.0.0/src/lib.rs
tar czf crates/answer/1.0.0/download answer-1.0.0
jq -n --arg dl "$url/crates" '{$dl}' >cargo/config.json
jq -nc --arg cksum "$(sha256sum <crates/answer/1.0.0/download | cut -d' ' -f1)" \
    '{name: "answer", vers: "1.0.0", deps: [], features: {}, yanked: false, $cksum}' >cargo/an/sw/answer

mkdir package npm
echo '{"name": "answer", "version": "1.0.0"}' >package/package.json
echo 'module.exports = 42' >package/index.js
tar czf npm/answer-1.0.0.tgz package
jq --arg tarball "$url/npm/answer-1.0.0.tgz" --arg shasum "$(sha1sum <npm/answer-1.0.0.tgz | cut -d' ' -f1)" \
    '{name, "dist-tags": {latest: .version}, versions: {(.version): (. + {dist: {$tarball, $shasum}})}}' \
    package/package.json >npm/answer

cp -R "$wheels" wheels
for wheel in wheels/*.whl; do
    file=${wheel#*/}
    page=simple/$(echo "${file%%-*}" | tr A-Z_ a-z-)
    mkdir -p "$page"
    echo "<!DOCTYPE html><a href=\"$url/$wheel\">$file</a>" >"$page/index.html"
done
