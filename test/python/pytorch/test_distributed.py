import os
import subprocess
import sys
from pathlib import Path


def test_dtensors_fsdp_and_tensor_parallelism_on_two_ranks(fresh_compiler):
    folder = Path(__file__).parents[1]
    path = os.pathsep.join(filter(None, (str(folder), os.environ.get("PYTHONPATH"))))
    launcher = (
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        "--nproc-per-node=2",
    )
    command = [sys.executable, "-m", *launcher, "-m", "pytorch.two_ranks"]
    environment = os.environ | {"PYTHONPATH": path, "CUDA_VISIBLE_DEVICES": ""}
    result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=500)
    assert result.stdout.count("all right") == 2, result.stderr[-4000:]
