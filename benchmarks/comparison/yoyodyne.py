"""Yoyodyne's pointer-generator, at the sizes of s2s's attention members. Its other settings are its defaults."""

import json
from pathlib import Path

from .data import read_lines
from .processes import Runner
from .toolkit import install, same_torch

YOYODYNE = "yoyodyne==0.5.27"
# It is installed bare, after these. It also asks for torchvision, which it never uses, and which fails to import
# beside a CPU build of torch.
IMPORTED = "PyYAML jsonargparse[signatures]<5 lightning<3 maxwell numpy omegaconf rich torchmetrics<2 wandb<1"
EMBEDDING, HIDDEN, BATCH_ROWS = 64, 128, 32
PATIENCE = 10  # epochs


def train_and_predict(
    files: tuple[Path, Path, Path], work: Path, folder: Path, runner: Runner
) -> tuple[float, list[str]]:
    """From the files for training, validation and testing: the seconds until it stops improving, and its outputs."""
    environment = work / "yoyodyne-env"
    install("Yoyodyne", environment, [[same_torch(), *IMPORTED.split()], ["--no-deps", YOYODYNE]], runner)
    sizes = {"embedding_size": EMBEDDING, "hidden_size": HIDDEN // 2}  # in each direction, as in s2s
    encoder = {"class_path": "yoyodyne.models.modules.LSTMEncoder", "init_args": sizes}
    network = {"embedding_size": EMBEDDING, "decoder_hidden_size": HIDDEN}
    network_and_encoders = network | {"source_encoder": encoder, "features_encoder": True}
    best = {"monitor": "val_accuracy", "mode": "max"}
    stopping = {"class_path": "lightning.pytorch.callbacks.EarlyStopping", "init_args": best | {"patience": PATIENCE}}
    paths = dict(zip(("train", "val", "predict", "model_dir"), map(str, (*files, folder)), strict=True))
    settings = {
        "seed_everything": 1,
        "model": {"class_path": "yoyodyne.models.PointerGeneratorLSTMModel", "init_args": network_and_encoders},
        "data": paths | {"features_col": 3, "batch_size": BATCH_ROWS},
        "checkpoint": best | {"dirpath": str(folder), "filename": "best"},
        "prediction": {"path": str(folder / "yoyodyne.out")},
        "trainer": {
            "accelerator": "cpu",
            "max_epochs": 1000,
            "callbacks": [stopping],
            "enable_progress_bar": False,
            "logger": False,
        },
    }
    config, program = folder / "config.yaml", environment / "bin" / "yoyodyne"
    config.write_text(json.dumps(settings), encoding="utf-8")
    seconds = runner.run("yoyodyne-fit", [program, "fit", "--config", config]).seconds
    runner.run("yoyodyne-predict", [program, "predict", "--config", config, "--ckpt_path", folder / "best.ckpt"])
    return seconds, read_lines(folder / "yoyodyne.out")
