"""Names of layers and parameters, independent of the wrappers that a model was saved in."""

# The attributes in which torch.compile and (Distributed)DataParallel hold the wrapped module.
_WRAPPER_ATTRIBUTES = ("_orig_mod", "module")


def strip_wrapper_names(name: str) -> str:
    """Return a dotted name without wrappers: `module.stem._orig_mod.conv` becomes `stem.conv`."""
    *parents, leaf = name.split(".")
    return ".".join([*(part for part in parents if part not in _WRAPPER_ATTRIBUTES), leaf])
