# The best model that we have found for Multi30k. README.md has its scores.
tokenizer: bpe
subword-vocab-size: 6000
shared-vocab: true

num-layers: 1:1
num-embed: 256
rnn-cell-type: lstm
rnn-num-hidden: 320
rnn-attention-num-hidden: 192
rnn-decoder-state-init: avg
rnn-forget-bias: 1
layer-normalization: true
weight-tying: true
weight-tying-type: src_trg_softmax
output-projection: true

embed-dropout: 0.25
word-dropout: 0.05:0.1
encoder-output-dropout: 0.1
rnn-decoder-hidden-dropout: 0.25
output-dropout: 0.15
label-smoothing: 0.1

batch-size: 1200
optimizer: adamw
optimizer-params: beta2:0.98
weight-decay: 0.05
gradient-clipping-type: norm
initial-learning-rate: 0.004
learning-rate-warmup: 300
learning-rate-scheduler-type: linear
learning-rate-decay-length: 18e
weight-average-decay: 0.998

checkpoint-interval: 1e
decode-and-evaluate: -1
keep-last-params: 2
