"""The options of `optimize`."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypedDict

from graphopt.io.samples import SampleSource
from graphopt.ir.registry import Registry
from graphopt.manager import Instrument
from graphopt.manager.pipeline import PassLike
from graphopt.manager.target import TargetLike
from graphopt.optimizer.extension import PluginLike


class Options(TypedDict, total=False):
    target: TargetLike | None
    """What to optimize for: a name such as `"onnxruntime"`, a TOML file or a `Target`. By default `"portable"`."""
    allow_illegal: bool
    """Return a result even if the target does not support all of its nodes."""
    narrow_interface: bool
    """Make int64 inputs and outputs int32, and double ones float, if the target lacks those types."""
    assume_fits: bool
    """Convert int64 to int32 and double to float for the target, even without proof that the values fit."""
    passes: Iterable[PassLike] | None
    """Run these in place of the default pipeline."""
    skip: Iterable[str]
    """Names of passes and rules to leave out."""
    plugins: Iterable[PluginLike]
    """Passes and rules to run too, domains, `.py` files, or installed plugins by name. With `passes`, none runs."""
    registry: Registry | None
    """Where operators from outside the standard are defined, in place of the model's own registry."""
    keep_functions: Iterable[str]
    """Names of local functions that are not inlined."""
    before: Mapping[str, str]
    """Run a plugin's pass just before a named one, as in `{"my_pass": "simplify"}`."""
    after: Mapping[str, str]
    """Run a plugin's pass just after a named one."""
    pass_options: Mapping[str, Mapping[str, Any]]
    """Options by the name of their pass, as in `{"my_pass": {"limit": 3}}`."""
    opset: int | None
    """Convert to this opset first, and fuse into its operators. Attention fusion then assumes regular inputs."""
    force_opset: bool
    """Convert to `opset` even if onnxruntime has no kernel there for one of the operators."""
    input_shapes: Mapping[str, Sequence[int | str | None]] | None
    """Shapes by input name. A size is a number, a name, or None for a dynamic size that stays as it is."""
    dims: Mapping[str, int] | None
    """Sizes by the name of a dimension, such as `{"batch": 1}`."""
    dynamic_axes: Mapping[str, Mapping[int, str]] | None
    """Fixed axes to make dynamic again, such as `{"x": {0: "batch"}}`."""
    inputs: Sequence[str] | None
    """Cut the model to start at these values."""
    outputs: Sequence[str] | None
    """Cut the model to end at these values."""
    fp16: bool
    """Use float16 inside, wherever it is safe. The interface stays float32."""
    calibration: SampleSource | None
    """Sample feeds, for `fp16` and for passes that need data: a folder of them, or any iterable."""
    providers: Sequence[Any] | None
    """Where the samples run, as for a session. By default, on a GPU if there is one."""
    freeze_initializers: bool
    """Turn initializers that are also graph inputs into constants."""
    drop_unused_inputs: bool
    """Remove unused graph inputs."""
    size_budget: int | None
    """Bytes by which folding may grow the model; by default 1% of its weights, and at least 4 KiB."""
    densify: bool
    """Convert every sparse tensor to dense, ignoring the size budget."""
    sparsify: bool
    """Store mostly-zero weights as sparse tensors."""
    validate: bool
    """Prove or test each rewrite. A wrong one raises, and one that cannot be checked warns."""
    instruments: Iterable[Instrument]
    """Objects that watch each pass and each rewrite."""
