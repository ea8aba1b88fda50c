#!/usr/bin/env bash
# Trains on Multi30k, translates test2016 and prints BLEU. README.md has the details.
source "$(dirname "$0")/../common.sh"
[ $# -ge 2 ] || fail "usage: $0 CONFIG OUTDIR [--french] [--raw] [--ensemble N] [flags of s2s.train]"
config=$1 out=$2 language=de form=tok others=()
shift 2
for argument; do
    case $argument in
        --french) language=fr ;;
        --raw) form=raw ;;
        *) others+=("$argument") ;;
    esac
done
take_ensemble ${others[@]+"${others[@]}"}

if [ $form = tok ]; then pattern=tok/%s.lc.norm.tok.%s tokenize=none; else pattern=raw/%s.%s.gz tokenize=13a; fi
names=()
for part in train val test_2016_flickr; do
    names+=("$(printf "$pattern" $part en)" "$(printf "$pattern" $part $language)")
done
data=${MULTI30K:-$out/data}
if [ -z "${MULTI30K:-}" ]; then
    url=https://raw.githubusercontent.com/multi30k/dataset/a3d2e0d26b56f3846f66a952536ffed4e401d05a/data/task1
    "$PYTHON" "$root/recipes/fetch.py" "${MULTI30K_URL:-$url}" "$root/recipes/multi30k/checksums.txt" "$data" "${names[@]}"
fi
files=()
for name in "${names[@]}"; do files+=("$data/$name"); done
need MULTI30K "${files[@]}"

train_models "$out" --config "$config" --bleu-tokenize $tokenize \
    --source "${files[0]}" --target "${files[1]}" \
    --validation-source "${files[2]}" --validation-target "${files[3]}"
s2s translate --models "${models[@]}" --beam-size 5 --input "${files[4]}" --output "$out/test2016.$language" --no-logfile
s2s evaluate --sacrebleu --metrics bleu --tokenize $tokenize --references "${files[5]}" --hypotheses "$out/test2016.$language"
