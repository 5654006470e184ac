"""A release's finished experiment, with every kind of system and every stored format.

To store that of the installed release: `python tests/stored_experiment.py ARCHIVE.tar.xz`.
"""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import yaml

import senone
from senone.nnet.model import NeuralModel

NETWORK = {"kind": "frame", "align_with": "tri", "width": 16, "layers": 2, "epochs": 2}
SEQUENCE = {"kind": "sequence", "width": 16, "layers": 3, "epochs": 2}
XVECTOR = {"kind": "xvector", "width": 8, "embedding": 8, "epochs": 1, "speeds": [1]}
XVECTOR |= {"features": {"bands": 20}, "disturb": {"copies": 0}, "backend": {"cohort": 3}}
SYSTEMS = {
    "mono": {"kind": "mono", "gaussians": 100},
    "tri": {"kind": "tri", "align_with": "mono", "gaussians": 150},
    "lda": {"kind": "lda", "align_with": "tri", "gaussians": 150, "dimensions": 16},
    "sat": {"kind": "sat", "align_with": "lda", "gaussians": 150, "dimensions": 16},
    "adapted": {"kind": "adapted", "align_with": "tri"},
    "dnn": NETWORK | {"align_with": "sat", "bottleneck": 8},
    "cnn1d": NETWORK | {"network": "cnn1d", "filters": 4},
    "cnn2d": NETWORK | {"network": "cnn2d", "filters": 2},
    "lstm": NETWORK | {"network": "lstm"},
    "blstm": NETWORK | {"network": "blstm"},
    "tdnn": NETWORK | {"network": "tdnn", "append": "ecapa"},
    "ml": SEQUENCE | {"loss": "ml"},
    "mmi": SEQUENCE | {"loss": "mmi", "align_with": "sat", "plain_bands": 0},
    "ecapa": XVECTOR,
    "xvector": XVECTOR | {"network": "tdnn"},
}
# Each was killed after its first checkpoint. unfinished.yaml adds them to the config.
UNFINISHED_SYSTEMS = {
    "unfinished_gmm": {"kind": "tri", "align_with": "mono", "gaussians": 150, "passes": 60},
    "unfinished_cnn": SYSTEMS["cnn2d"] | {"epochs": 4},
    "unfinished_xvector": XVECTOR | {"epochs": 6},
}
PROBE_AUDIO = senone.SHARE / "demo/corpus/test/man/bg/8744a.wav"


def get_model_path(name):
    file_name = "speaker" if "xvector" in name else "acoustic"
    return f"results/stored/{name}/model/{file_name}.safetensors"


def compute_outputs(directory):
    """Return each network's scores for seeded frames, and each speaker model's embedding."""
    outputs = {}
    for name, system in SYSTEMS.items():
        model_directory = directory / "results/stored" / name / "model"
        if system["kind"] == "xvector":
            (result,) = senone.embed(model_directory, PROBE_AUDIO)
            outputs[name] = result.embedding
        elif system["kind"] in ("frame", "sequence"):
            model = NeuralModel.load(model_directory / "acoustic.safetensors")
            config = model.network.config
            input_dim = config.input_transform.feature_dim + config.appended_dim
            frames = np.random.RandomState(0).randn(9, input_dim)
            outputs[name] = model.compute_log_likelihoods(frames.astype(np.float32))
    return outputs


def create_experiment(directory):
    subprocess.run([Path(sys.executable).with_name("senone"), "init", directory], check=True)
    corpus = directory / "demo/corpus"
    for set_name, speaker_count in ("train", 4), ("test", 1):
        for group in (corpus / set_name).iterdir():
            for speaker in sorted(group.iterdir())[speaker_count:]:
                shutil.rmtree(speaker)
    for speaker in corpus.glob("*/*/*"):
        for path in sorted(speaker.iterdir())[::2]:
            path.unlink()
    (directory / "demo/synthesise.py").unlink()
    config = yaml.safe_load((directory / "config.yaml").read_text())
    config |= {"name": "stored", "checkpoint_seconds": 0, "systems": SYSTEMS}
    config["corpus"]["held_out"] = 0.25
    (directory / "config.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
    config["systems"] = SYSTEMS | UNFINISHED_SYSTEMS
    (directory / "unfinished.yaml").write_text(yaml.safe_dump(config, sort_keys=False))

    snakemake = [sys.executable, "-m", "snakemake"]
    word_times = "results/stored/sat/align/utterances.tsv"
    subprocess.run([*snakemake, "experiment", word_times], cwd=directory, check=True)
    for name in UNFINISHED_SYSTEMS:
        command = [*snakemake, get_model_path(name), "--configfile", "unfinished.yaml"]
        run = subprocess.Popen(command, cwd=directory, start_new_session=True)
        while not (directory / "results/stored/checkpoints" / name).exists():
            assert run.poll() is None
            time.sleep(0.005)
        os.killpg(run.pid, signal.SIGKILL)
        run.wait()
    np.savez(directory / "outputs.npz", **compute_outputs(directory))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        create_experiment(Path(temporary_directory))
        # The POSIX format keeps nanoseconds, which the checkpoints' keys depend on.
        tar = ["tar", "--format=posix", "--exclude=.snakemake", "--exclude=logs", "--exclude=lock"]
        subprocess.run([*tar, "-cJf", sys.argv[1], "-C", temporary_directory, "."], check=True)
