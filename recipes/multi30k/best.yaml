# The best model that we have found for Multi30k. README.md has its scores.
tokenizer: bpe
subword-vocab-size: 6000
shared-vocab: true

num-layers: 2:2
num-embed: 256
rnn-cell-type: lnlstm
rnn-num-hidden: 320
rnn-residual-connections: true
rnn-attention-num-hidden: 192
rnn-attention-in-upper-layers: true
rnn-decoder-state-init: avg
rnn-forget-bias: 1
layer-normalization: true
weight-tying: true
weight-tying-type: src_trg_softmax
output-projection: true
weight-init-xavier-factor-type: in

embed-dropout: 0.35
word-dropout: 0.05:0.1
rnn-dropout-inputs: 0.2
encoder-output-dropout: 0.1
rnn-decoder-hidden-dropout: 0.3
output-dropout: 0.15
label-smoothing: 0.1

batch-size: 3000
optimizer: adamw
optimizer-params: beta2:0.98
weight-decay: 0.15
gradient-clipping-type: norm
initial-learning-rate: 0.005
learning-rate-warmup: 300
learning-rate-scheduler-type: linear
learning-rate-decay-length: 50e
weight-average-decay: 0.998

checkpoint-interval: 2e
optimized-metric: bleu
decode-and-evaluate: -1
keep-last-params: 2
