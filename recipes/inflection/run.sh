#!/usr/bin/env bash
# Trains on one language and size of CoNLL-SIGMORPHON 2018 task 1 and prints test accuracy. README.md has the details.
source "$(dirname "$0")/../common.sh"
[ $# -ge 3 ] || fail "usage: $0 LANGUAGE low|medium|high OUTDIR [--ensemble N] [flags of s2s.train]"
language=$1 size=$2 out=$3
shift 3
take_ensemble "$@"

names=("$language-train-$size" "$language-dev" "$language-test")
if [ -n "${INFLECTION:-}" ]; then
    data=$INFLECTION
else
    checksums=$root/recipes/inflection/checksums.txt
    group=$(awk -F '[ /]+' -v name="${names[0]}" '$3 == name { print $2 }' "$checksums")
    [ -n "$group" ] || fail "error: the task has no file ${names[0]}; $checksums lists its languages and sizes"
    url=https://raw.githubusercontent.com/sigmorphon/conll2018/490e2e0693241f708670d9d1c56803b754fab7cd/task1
    "$PYTHON" "$root/recipes/fetch.py" "${INFLECTION_URL:-$url}" "$checksums" "$out/data" "${names[@]/#/$group/}"
    data=$out/data/$group
fi
train=$data/${names[0]} dev=$data/${names[1]} test=$data/${names[2]}
need INFLECTION "$train" "$dev" "$test"

train_models "$out" --preset inflection --pairs "$train" --validation-pairs "$dev"

# The task scores each row by itself, so the references are given without their sources.
cut -f 1,3 "$test" | s2s translate --models "${models[@]}" --beam-size 5 --output "$out/test.out" --no-logfile
cut -f 2 "$test" | s2s evaluate --sacrebleu --metrics accuracy cer --references - --hypotheses "$out/test.out" |
    sed -e 's/^Accuracy.* = /Accuracy: /' -e 's/^CER.* = /Character error rate: /'
