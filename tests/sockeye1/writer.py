"""Writes a folder in Sockeye 1's format, and computes its log-probabilities in NumPy, without s2s.

The model has two lnglstm layers a side with residuals, reversed input and MLP attention.
"""

import json
import struct

import numpy as np

H, E, TOKENS = 6, 4, ["<pad>", "<unk>", "<s>", "</s>", "a", "b", "c", "e\u0301"]
CONFIG = """!RecurrentConfig
config_data: !DataConfig
  data_statistics: !DataStatistics
    buckets:
    - !!python/tuple [10, 10]
    length_ratio_mean: 1.0
    length_ratio_std: 1e-01
    max_observed_len_source: 6
  max_seq_len_source: 10
  source_with_eos: true
config_decoder: !RecurrentDecoderConfig
  attention_config: !AttentionConfig {config_coverage: null, num_hidden: 6, type: mlp}
  max_seq_len_source: 10
  rnn_config: &id001 !RNNConfig {cell_type: lnglstm, num_hidden: 6, num_layers: 2, residual: true}
config_embed_source: !EmbeddingConfig {factor_configs: null, num_embed: 4, vocab_size: 8}
config_embed_target: !EmbeddingConfig {factor_configs: null, num_embed: 4, vocab_size: 8}
config_encoder: !RecurrentEncoderConfig
  conv_config: null
  reverse_input: true
  rnn_config: *id001
config_length_task: null
num_pointers: 0
vocab_source_size: 8
vocab_target_size: 8
"""
CELLS = {
    "encoder_birnn_forward_l0_": (E, H // 2),
    "encoder_birnn_reverse_l0_": (E, H // 2),
    "encoder_rnn_l0_": (H, H),
    "decoder_rnn_l0_": (E + H, H),
    "decoder_rnn_l1_": (H, H),
}


def random_arrays(seed=0):
    shapes = {"source_embed_weight": (8, E), "target_embed_weight": (8, E)}
    shapes |= {f"decoder_rnn_att_{name}_weight": (rows, H) for name, rows in (("e2h", H), ("q2h", H), ("h2s", 1))}
    linears = {"target_output": (8, H), "decoder_rnn_hidden": (H, 2 * H)}
    linears |= {f"decoder_rnn_enc2decinit_{k}": (H, H) for k in range(4)}
    for prefix, (inputs, size) in CELLS.items():
        linears |= {prefix + "i2h": (4 * size, inputs), prefix + "h2h": (4 * size, size)}
        shapes |= {f"{prefix}{block}_{part}": (size,) for block in "ifcos" for part in ("scale", "shift")}
    for name, shape in linears.items():
        shapes |= {f"{name}_weight": shape, f"{name}_bias": shape[:1]}
    rng = np.random.default_rng(seed)
    return {name: rng.normal(0, 0.6, shape).astype(np.float32) for name, shape in shapes.items()}


def pack(arrays):
    data = struct.pack("<QQQ", 0x112, 0, len(arrays))
    for array in arrays.values():
        code = ["float32", "float64", "float16"].index(array.dtype.name)
        data += (
            struct.pack(f"<IiI{array.ndim}qiii", 0xF993FAC9, 0, array.ndim, *array.shape, 1, 0, code) + array.tobytes()
        )
    data += struct.pack("<Q", len(arrays))
    for name in (f"arg:{name}".encode() for name in arrays):
        data += struct.pack("<Q", len(name)) + name
    return data


def write_folder(folder, arrays, config=CONFIG):
    folder.mkdir()
    (folder / "config").write_text(config)
    (folder / "version").write_text("1.18.115")
    for side in ("src", "trg"):
        (folder / f"vocab.{side}.0.json").write_text(json.dumps({token: k for k, token in enumerate(TOKENS)}))
    (folder / "params.00001").write_bytes(pack(arrays))
    (folder / "params.best").symlink_to("params.00001")
    return folder


def logprob(arrays, source, target, with_eos=True):
    p = {name: array.astype(np.float64) for name, array in arrays.items()}

    def linear(name, x):
        return x @ p[f"{name}_weight"].T + p.get(f"{name}_bias", 0)

    def norm(name, x):
        return p[f"{name}_shift"] * (x - x.mean()) / np.sqrt(x.var() + 1e-6) + p[f"{name}_scale"]

    def sigmoid(x):
        return 1 / (1 + np.exp(-x))

    def cell(prefix, x, h, c):
        blocks = np.split(linear(prefix + "i2h", x) + linear(prefix + "h2h", h), 4)
        i, f, g, o = (norm(prefix + name, block) for name, block in zip("ifco", blocks, strict=True))
        c = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
        return sigmoid(o) * np.tanh(norm(prefix + "s", c)), c

    def layer(prefix, xs):
        state = (np.zeros(CELLS[prefix][1]),) * 2
        return np.array([(state := cell(prefix, x, *state))[0] for x in xs])

    source_ids, labels = ([TOKENS.index(word) for word in text.split()] for text in (source, target + " </s>"))
    x = p["source_embed_weight"][source_ids + [3] * with_eos][::-1]
    x = np.hstack([layer("encoder_birnn_forward_l0_", x), layer("encoder_birnn_reverse_l0_", x[::-1])[::-1]])
    memory = x + layer("encoder_rnn_l0_", x)
    h0, c0, h1, c1 = (np.tanh(linear(f"decoder_rnn_enc2decinit_{k}", memory[-1])) for k in range(4))
    fed, total = np.zeros(H), 0.0
    for previous, label in zip([2, *labels], labels, strict=False):
        h0, c0 = cell("decoder_rnn_l0_", np.concatenate([p["target_embed_weight"][previous], fed]), h0, c0)
        h1, c1 = cell("decoder_rnn_l1_", h0, h1, c1)
        hidden = np.tanh(linear("decoder_rnn_att_e2h", memory) + linear("decoder_rnn_att_q2h", h0 + h1))
        weights = np.exp(linear("decoder_rnn_att_h2s", hidden)[:, 0])
        fed = np.tanh(linear("decoder_rnn_hidden", np.concatenate([h0 + h1, weights @ memory / weights.sum()])))
        logits = linear("target_output", fed)
        total += logits[label] - np.log(np.exp(logits).sum())
    return total
