# A usable Multi30k model in the fewest minutes. README.md has its scores.
tokenizer: bpe
subword-vocab-size: 4000
shared-vocab: true

num-layers: 1:1
num-embed: 192
rnn-cell-type: lstm
rnn-num-hidden: 192
rnn-decoder-state-init: avg
rnn-forget-bias: 1
layer-normalization: true
weight-tying: true
weight-tying-type: src_trg_softmax

embed-dropout: 0.1
rnn-decoder-hidden-dropout: 0.1

batch-size: 700
optimizer-params: beta2:0.98
gradient-clipping-type: norm
initial-learning-rate: 0.006
learning-rate-warmup: 100
learning-rate-scheduler-type: linear
learning-rate-decay-length: 2e

checkpoint-interval: 0.5e
decode-and-evaluate: 200
