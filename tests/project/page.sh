#!/usr/bin/env bash
# The HTML page works in a browser, and Graphviz draws the graph; in both, the user's strings stay text.
# Usage: page.sh COMMAND. It is skipped, with status 77, unless chromium and dot are installed.
set -euo pipefail
fulgurite=$1 here=$(cd "$(dirname "$0")" && pwd)
hash chromium dot || exit 77

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

cat >step.fg <<'END'
def step(x: "f32[256, 64]", y: "i64[256]", w1: "f32[128, 64] requires_grad", w2: "f32[10, 128] requires_grad"):
    check(all(lt(x, 9)), "</p><img id=intruder> \\N &amp;")
    hidden = tanh(linear(x, w1))
    loss = cross_entropy(linear(hidden, w2), y)
    return grad(loss, [w1, w2])
END

"$fulgurite" trace step.fg --stage fused --format dot | dot -Tsvg >graph.svg
grep -F '&lt;/p&gt;&lt;img id=intruder&gt; \\N &amp;amp;' graph.svg >/dev/null

{
    "$fulgurite" trace step.fg --format html
    echo "<script>$(cat "$here/page.js")</script>"
} >page.html

# The page needs no network, so the browser is given none. Its sandbox does not start in a container.
chromium --headless --no-sandbox --disable-gpu --disable-background-networking --disable-component-update \
    --host-resolver-rules='MAP * ~NOTFOUND' --user-data-dir="$scratch/profile" --window-size=1400,900 \
    --dump-dom "file://$scratch/page.html#captured:1" 2>/dev/null | grep -oP '(?<=<output>).*(?=</output>)' |
    tee /dev/stderr | grep -xE 'page: [1-9][0-9]* passed, 0 failed' >/dev/null
