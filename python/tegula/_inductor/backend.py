"""What `torch.compile(model, backend="tegula")` calls."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch._inductor import config
from torch._inductor.compile_fx import compile_fx
from torch._inductor.custom_graph_pass import CustomGraphPass
from torch.fx import Graph, GraphModule

from tegula._compiler.simulating import simulated_chip
from tegula._inductor.admission import admit_attention
from tegula._inductor.attention import replace_attention
from tegula._inductor.choices import Chooser, Settings
from tegula._inductor.losses import join_losses
from tegula._inductor.products import replace_products
from tegula._support import spelling

Rewrite = Callable[[Graph, Chooser], None]
_PREFIX = "tegula."
#: Inductor's hooks: one on the graph of both passes, and one on each pass's own.
_REWRITES: dict[str, Rewrite] = {
    "joint_custom_post_pass": replace_attention,
    "post_grad_custom_pre_pass": replace_products,
}


def _digest_of_sources() -> str:
    """Inductor's cached graphs hold the operators' arguments, and the shapes of their results."""
    package, digest = Path(__file__).parents[1], hashlib.sha256()
    for path in sorted([*package.glob("_inductor/*.py"), *package.glob("ops/*.py")]):
        digest.update(path.read_bytes())
    return digest.hexdigest()


_SOURCES = _digest_of_sources()


def _apply(rewrite: Rewrite, graph: Graph, settings: Settings) -> None:
    chooser = Chooser(settings)
    rewrite(graph, chooser)
    chooser.report()


class _Pass(CustomGraphPass):
    """It follows whatever passes the user has given Inductor for the same hook."""

    def __init__(self, rewrite: Rewrite, settings: Settings, earlier: Any) -> None:
        self._rewrite, self._settings = rewrite, settings
        self._earlier = earlier if isinstance(earlier, list | tuple) else [earlier] * bool(earlier)

    def __call__(self, graph: Graph) -> None:
        for each in self._earlier:
            each(graph)
        _apply(self._rewrite, graph, self._settings)

    def uuid(self) -> Any:
        """None keeps Inductor from its cache, whose graphs would leave nothing to explain."""
        earlier = [x.uuid() if isinstance(x, CustomGraphPass) else None for x in self._earlier]
        if self._settings.explain or None in earlier:
            return None
        return _SOURCES, self._settings.force, simulated_chip(), *earlier


def _settings(options: Mapping[str, Any]) -> Settings:
    names = [_PREFIX + field for field in Settings._fields]
    for name, value in options.items():
        if name not in names:
            meant = spelling.nearest(name, names)
            hint = f"did you mean {meant!r}?" if meant else f"it has {' and '.join(names)}"
            raise ValueError(f"the back end has no option {name!r}; {hint}")
        if not isinstance(value, bool):
            raise TypeError(f"the option {name!r} is True or False, not {value!r}")
    return Settings(*(options.get(name, False) for name in names))


def compile_graph(
    module: GraphModule,
    example_inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Any:
    """`mode`, and the options that do not start with "tegula.", are those of Inductor."""
    own = {name: x for name, x in (options or {}).items() if name.startswith(_PREFIX)}
    others = {name: x for name, x in (options or {}).items() if name not in own}
    settings = _settings(own)
    patches = dict(torch._TorchCompileInductorWrapper(mode, others, None).config)
    for hook, rewrite in _REWRITES.items():
        patches[hook] = _Pass(rewrite, settings, patches.get(hook, getattr(config, hook)))
    for each in module.modules():
        if isinstance(each, GraphModule):
            _apply(join_losses, each.graph, settings)
            _apply(admit_attention, each.graph, settings)
            each.recompile()
    return compile_fx(module, example_inputs, config_patches=patches)
