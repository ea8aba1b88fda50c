#!/usr/bin/env bash
# Trains a model to read strips of handwritten digits, and tests it on images that it has not seen.
source "$(dirname "$0")/../common.sh"
[ $# -ge 1 ] || fail "usage: $0 OUTDIR [flags of s2s.train]"
out=$1 data=$1/data
shift

"$PYTHON" "$root/recipes/digits/strips.py" "$data" ${STRIPS:-}
s2s train --config "$root/recipes/digits/digits.yaml" --output "$out" \
    --source-root "$data" --pairs "$data/train.tsv" --validation-pairs "$data/dev.tsv" "$@"
cut -f 1 "$data/test.tsv" | s2s translate --models "$out" --source-root "$data" --output "$out/test.out" --no-logfile
cut -f 2 "$data/test.tsv" | s2s evaluate --sacrebleu --metrics accuracy wer --references - --hypotheses "$out/test.out" |
    sed -e 's/^Accuracy.* = /Strips wholly right: /' -e 's/^WER.* = /Digit error rate: /'
