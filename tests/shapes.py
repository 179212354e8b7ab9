"""A pytest plugin that checks every jaxtyping annotation in `interp` at run time."""

import inspect

import jaxtyping

CHECKER = "beartype.beartype(conf=beartype.BeartypeConf(is_pep484_tower=True))"
jaxtyped = jaxtyping.jaxtyped


def where_shaped(typechecker):
    """Only annotations with shapes are checked. mypy covers the others, and the public functions
    must be free to refuse a wrong type in their own words."""

    def decorate(defined):
        function = defined.__init__ if inspect.isclass(defined) else defined
        annotations = inspect.get_annotations(function)
        shaped = {name: kind for name, kind in annotations.items() if "jaxtyping." in repr(kind)}
        if not shaped:
            return defined
        function.__annotations__ = shaped
        return jaxtyped(defined, typechecker=typechecker)

    return decorate


jaxtyping.jaxtyped = where_shaped
jaxtyping.install_import_hook("interp", CHECKER)
