"""A pytest plugin that checks every jaxtyping annotation in `interp` at run time."""

import inspect

import jaxtyping

CHECKER = "beartype.beartype(conf=beartype.BeartypeConf(is_pep484_tower=True))"
jaxtyped = jaxtyping.jaxtyped


def where_shaped(typechecker):
    """jaxtyping's hook wraps every function, which is slow. mypy covers those with no shape."""

    def decorate(defined):
        function = defined.__init__ if inspect.isclass(defined) else defined
        has_shapes = "jaxtyping." in repr(inspect.get_annotations(function))
        return jaxtyped(defined, typechecker=typechecker) if has_shapes else defined

    return decorate


jaxtyping.jaxtyped = where_shaped
jaxtyping.install_import_hook("interp", CHECKER)
