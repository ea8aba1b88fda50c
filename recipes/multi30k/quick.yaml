# A usable Multi30k model in the fewest minutes. README.md has its scores.
tokenizer: bpe
subword-vocab-size: 6000
shared-vocab: true

num-layers: 1:1
num-embed: 256
rnn-cell-type: lstm
rnn-num-hidden: 256
rnn-decoder-state-init: avg
rnn-forget-bias: 1
layer-normalization: true
weight-tying: true
weight-tying-type: src_trg_softmax
weight-init-xavier-factor-type: in  # larger first embeddings, which learn sooner

embed-dropout: 0.15
rnn-decoder-hidden-dropout: 0.2

batch-size: 1000
gradient-clipping-type: norm
initial-learning-rate: 0.003
learning-rate-warmup: 200
weight-average-decay: 0.99

max-num-epochs: 3
checkpoint-interval: 0.5e
decode-and-evaluate: 500
