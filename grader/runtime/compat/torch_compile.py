"""Makes `torch.compile` run eagerly, since the sandbox cannot start a C++ compiler."""

from functools import partial
from typing import Any


def patch_compile(torch: Any) -> None:
    """Make `torch.compile` return a function unchanged, and wrap a module in torch's own `OptimizedModule`.

    A module's wrapper is visible: it has `_orig_mod`, which prefixes the keys of its state dict. A function's is not,
    and would only cost the import of `torch._dynamo`, which takes seconds.
    """
    compile_model = torch.compile
    module_class = torch.nn.Module

    def compile_eagerly(model: Any = None, *, disable: bool = False, **_options: object) -> Any:
        if model is None:
            return partial(compile_eagerly, disable=disable)
        if isinstance(model, module_class):
            return compile_model(model, backend="eager", disable=disable)
        return model

    torch.compile = compile_eagerly


def force_eager_execution(dynamo: Any) -> None:
    """Stop the module `torch._dynamo` from compiling, also for an `OptimizedModule` that comes from a pickle."""
    dynamo.set_stance("force_eager")
    dynamo.decorators._set_stance = lambda stance: stance  # so that a submission's `set_stance` has no effect
