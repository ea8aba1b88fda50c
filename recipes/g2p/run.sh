#!/usr/bin/env bash
# Trains on one language of SIGMORPHON 2020 task 1 and prints the test error rates. README.md has the details.
source "$(dirname "$0")/../common.sh"
[ $# -ge 2 ] || fail "usage: $0 LANGUAGE OUTDIR [--ensemble N] [flags of s2s.train]"
language=$1 out=$2
shift 2
take_ensemble "$@"

names=() files=()
for part in train dev test; do
    names+=("$part/${language}_$part.tsv")
    if [ -n "${G2P:-}" ]; then files+=("$G2P/${language}_$part.tsv"); else files+=("$out/data/$part/${language}_$part.tsv"); fi
done
if [ -z "${G2P:-}" ]; then
    url=https://raw.githubusercontent.com/sigmorphon/2020/3d9bb3658b6a964ccd127e2a6781665262516bf6/task1/data
    "$PYTHON" "$root/recipes/fetch.py" "${G2P_URL:-$url}" "$root/recipes/g2p/checksums.txt" "$out/data" "${names[@]}"
fi
need G2P "${files[@]}"

train_models "$out" --config "$root/recipes/g2p/g2p.yaml" --pairs-header no --pairs-quoting none \
    --pairs "${files[0]}" --validation-pairs "${files[1]}"
cut -f 1 "${files[2]}" | s2s translate --models "${models[@]}" --beam-size 5 --output "$out/test.out" --no-logfile
report_pronunciations "${files[2]}" "$out/test.out"
