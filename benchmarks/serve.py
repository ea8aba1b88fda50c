"""The server's throughput with concurrent clients on loopback, against the batched command line's.

    python benchmarks/serve.py --model MODEL_FOLDER --input SOURCE_FILE

Each client sends one line, waits for its answer and sends the next. Every answer is held against the
command line's output for that line. Loading the model is left out of both figures.
"""

import argparse
import http.client
import json
import re
import statistics
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

TARGET = 0.7


def command_line(model: str, path: str) -> tuple[float, list[str]]:
    command = [sys.executable, "-m", "s2s.translate", "-m", model, "-i", path]
    result = subprocess.run(command, capture_output=True, encoding="utf-8", check=True)
    return float(re.findall(r"sent/sec: (\S+)", result.stderr)[0]), result.stdout.split("\n")[:-1]


def served(model: str, lines: list[str], clients: int) -> tuple[float, list[str]]:
    command = [sys.executable, "-m", "s2s.serve", "-m", model, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, encoding="utf-8") as server:
        try:
            assert server.stderr
            port = next(int(found[1]) for line in server.stderr if (found := re.search(r"127.0.0.1:(\d+)", line)))
            threading.Thread(target=server.stderr.read, daemon=True).start()
            client = threading.local()

            def ask(line: str) -> str:
                if not hasattr(client, "connection"):
                    client.connection = http.client.HTTPConnection("127.0.0.1", port, timeout=600)
                client.connection.request("POST", "/translate", json.dumps({"text": line}).encode())
                return json.load(client.connection.getresponse())["translations"][0]["text"]

            ask("")  # returns once the server is up
            with ThreadPoolExecutor(clients) as pool:
                started = time.perf_counter()
                answers = list(pool.map(ask, lines))
                return len(lines) / (time.perf_counter() - started), answers
        finally:
            server.terminate()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", required=True)
    parser.add_argument("--input", required=True)
    parser.add_argument("--clients", type=int, default=16)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    lines = Path(options.input).read_text(encoding="utf-8").rstrip("\n").split("\n")
    speeds: dict[str, list[float]] = {"command line": [], "server": []}
    mismatches = 0
    for _ in range(options.rounds):
        speed, expected = command_line(options.model, options.input)
        speeds["command line"].append(speed)
        speed, answers = served(options.model, lines, options.clients)
        speeds["server"].append(speed)
        mismatches += sum(answer != output for answer, output in zip(answers, expected, strict=True))
    for name, values in speeds.items():
        print(f"{name:12} {statistics.median(values):6.1f} sentences/s ({min(values):.1f} to {max(values):.1f})")
    ratio = statistics.median(speeds["server"]) / statistics.median(speeds["command line"])
    print(f"server / command line: {ratio:.2f} (target: {TARGET})")
    print(f"answers that differ from the command line's: {mismatches} of {len(lines) * options.rounds}")


if __name__ == "__main__":
    main()
