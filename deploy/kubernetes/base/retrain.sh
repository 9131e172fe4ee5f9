#!/bin/sh
# retrain.sh FOLDER [FLAG OF `train` ...]: trains on what SPLITREC_STORE holds, and publishes the result in the folder.
set -eu
models=$1 work=$(mktemp -d)
shift
trap 'rm -rf "$work"' EXIT

splitrec export --out "$work/events.jsonl.gz" --items "$work/items.jsonl" --model "$models"
# `train` refuses an items file in which no item has a title or a category.
if grep -qE '"title": "[^"]|"categories": \["' "$work/items.jsonl"; then
  set -- --items "$work/items.jsonl" "$@"
fi
splitrec train "$work/events.jsonl.gz" --config "$(dirname "$0")/settings.toml" --out "$work/bundle" "$@"
splitrec publish "$work/bundle" --to "$models"
