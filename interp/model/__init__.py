"""Loading a model and running it."""

from importlib.metadata import version

from interp.errors import InputError

if not version("transformer-lens").startswith("3."):
    raise InputError(
        f"TransformerLens {version('transformer-lens')} is installed, and interp needs version 3, "
        'since 4 has no HookedTransformer. Run `pip install "transformer-lens>=3.9,<4"`.'
    )
