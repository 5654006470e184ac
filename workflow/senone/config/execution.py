"""Settings that say where and how a training runs. None of them causes a rerun."""

from typing import Literal

from senone.config.base import Config, Role, config_class, declare_setting

Device = Literal["auto", "cpu", "cuda"]


@config_class
class ResourceConfig(Config):
    """What a training job first requests from a scheduler, instead of senone's estimates."""

    memory_mb: int | None = declare_setting(
        "The memory of the whole job, in MB.",
        default=None,
        key="mem_mb",
        role=Role.EXECUTION,
        omit_default=True,
        minimum=1,
    )
    # The config loader converts text to minutes.
    runtime: int | str | None = declare_setting(
        'The time limit: minutes, or text such as `12h`, `2d` or `"48:00:00"`.',
        default=None,
        role=Role.EXECUTION,
        omit_default=True,
        minimum=1,
    )
    thread_count: int | None = declare_setting(
        "The CPU cores, for all `devices` together.",
        default=None,
        key="threads",
        role=Role.EXECUTION,
        omit_default=True,
        minimum=1,
    )


@config_class
class DeviceConfig(Config):
    device: Device = declare_setting(
        "Where networks train. `auto` uses a GPU if one works, locally or on the cluster, and "
        "otherwise the CPU. `cuda` fails without a GPU.",
        default="auto",
        role=Role.EXECUTION,
    )


@config_class
class DistributedConfig(DeviceConfig):
    device_count: int = declare_setting(
        "The number of GPUs on one machine, or of CPU processes, that share each minibatch.",
        default=1,
        key="devices",
        role=Role.EXECUTION,
        minimum=1,
        maximum=16,
    )


@config_class
class TrainingStorageConfig(Config):
    scratch: bool | str = declare_setting(
        "Copy the archives to the node's local disk for training: true for $TMPDIR, or a "
        "directory.",
        default=False,
        role=Role.EXECUTION,
    )
    checkpoint_seconds: float = declare_setting(
        "The interval between a training's checkpoints. Networks also save after each epoch.",
        default=120.0,
        role=Role.EXECUTION,
        minimum=0,
    )


@config_class
class ExecutionConfig(DistributedConfig, TrainingStorageConfig):
    """All execution settings of one training job."""
