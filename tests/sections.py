"""A built-in study's tables and plots, from its results as they are saved."""

import interp


def tables_of(study, results):
    return interp.Study.built_in(study).parts(results, interp.Table)


def plots_of(study, results):
    return interp.Study.built_in(study).parts(results, interp.Plot)
