# Reads strips of handwritten digits aloud, from their columns of pixels. README.md has its score.
num-layers: 1:1
num-embed: 32
rnn-cell-type: lnlstm
rnn-num-hidden: 128
rnn-attention-num-hidden: 64
rnn-decoder-state-init: avg
rnn-forget-bias: 1
layer-normalization: true

embed-dropout: 0.1  # on the source, this drops pixels
encoder-output-dropout: 0.1
rnn-decoder-hidden-dropout: 0.1

batch-size: 200
optimizer: adamw
weight-decay: 0.05
gradient-clipping-type: norm
initial-learning-rate: 0.006
learning-rate-warmup: 100
learning-rate-scheduler-type: linear
learning-rate-decay-length: 10e
weight-average-decay: 0.99

checkpoint-interval: 2.5e
optimized-metric: ser
keep-last-params: 1
