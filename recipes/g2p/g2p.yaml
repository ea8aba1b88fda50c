# Spelling to pronunciation from a few thousand words, in any script. README.md has its scores.
tokenizer: char:word
unicode-normalization: nfd:none  # accents and the parts of Korean syllables become symbols of their own

num-layers: 2:1
num-embed: 64
rnn-cell-type: lnlstm
rnn-num-hidden: 256
rnn-residual-connections: true
rnn-attention-num-hidden: 128
rnn-decoder-state-init: avg
rnn-forget-bias: 1
layer-normalization: true
weight-init-xavier-factor-type: in

embed-dropout: 0.2
encoder-output-dropout: 0.2
rnn-decoder-hidden-dropout: 0.3
output-dropout: 0.1
label-smoothing: 0.1

batch-size: 400
optimizer: adamw
optimizer-params: beta2:0.98
weight-decay: 0.1
gradient-clipping-type: norm
initial-learning-rate: 0.005
learning-rate-warmup: 100
learning-rate-scheduler-type: linear
learning-rate-decay-length: 30e
weight-average-decay: 0.995

checkpoint-interval: 3e
optimized-metric: ser
decode-and-evaluate: -1
keep-last-params: 1
