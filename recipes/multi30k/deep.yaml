# Six layer-normalised layers a side: a configuration for a GPU and a larger corpus.
encoder: rnn
decoder: rnn
num-layers: 6:6
rnn-num-hidden: 512
rnn-cell-type: lnlstm
rnn-residual-connections: true
rnn-attention-type: mlp
rnn-attention-in-upper-layers: true

rnn-dropout-inputs: 0.1
rnn-decoder-hidden-dropout: 0.2

batch-size: 4000
batch-type: word
optimizer: adam
initial-learning-rate: 0.0002
learning-rate-reduce-factor: 0.7
learning-rate-reduce-num-not-improved: 8
max-num-checkpoint-not-improved: 32
checkpoint-frequency: 4000
use-tensorboard: true
device-ids: -1
