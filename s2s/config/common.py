"""Options that several commands share."""

from dataclasses import dataclass

from s2s.config.kinds import ENCODING, SWITCH, choice, integer, many
from s2s.config.options import Options, option, require


@dataclass(frozen=True)
class LogConfig(Options):
    """Logging."""

    quiet: bool = option(False, SWITCH, "print nothing but errors to the console", "-q")
    no_logfile: bool = option(False, SWITCH, "write no log file")
    loglevel: str = option("INFO", choice("INFO", "DEBUG"), "how much to log")


@dataclass(frozen=True)
class DeviceConfig(Options):
    """Hardware."""

    device_ids: tuple[int, ...] = option(
        (-1,), many(integer(-1024, 1024)), "the GPU to use; -1 takes any, except for word models, else the CPU"
    )
    use_cpu: bool = option(False, SWITCH, "run on the CPU even if there is a GPU")
    threads: int | None = option(None, integer(1, 1024), "CPU threads (default: the cores this process may use)")
    backend: str = option(
        "auto", choice("auto", "fused", "reference"), "auto is fused; reference is the slow, plain version"
    )
    precision: str = option(
        "auto",
        choice("auto", "fp32", "bf16", "fp16"),
        "precision of matrix products; auto is bf16 for training where the hardware is faster at it, else fp32",
    )
    no_cuda_graphs: bool = option(False, SWITCH, "launch GPU kernels one by one, which is slower")

    def __post_init__(self) -> None:
        require(
            self.use_cpu or (len(self.device_ids) == 1 and self.device_ids[0] >= -1),
            "--device-ids: only training runs on several devices",
            "name one GPU, or give -1",
        )


@dataclass(frozen=True)
class DiagnosisConfig(Options):
    """Diagnosis."""

    check_backend: bool = option(False, SWITCH, "first compare the model's results with the reference backend's")
    profile: int | None = option(None, integer(1), "profile this many steps, print the result and write a trace")


@dataclass(frozen=True)
class ReadConfig(Options):
    """Reading text."""

    encoding: str = option("utf-8", ENCODING, "the encoding of input files that are not in Unicode")
    allow_tabs: bool = option(
        False, SWITCH, "read tabs as spaces, even in a text that looks like a table", earlier=False
    )
