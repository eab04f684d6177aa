"""Leaving figures unrendered. Rendering takes most of the time of a short run, and few tests depend on it."""

import functools
import os

BLANK = "NSAI_TESTS_BLANK_FIGURES"  # a variable of the environment, so that it reaches forked processes too


@functools.cache
def allow_blank_figures():
    """From now on, while the variable is set, a figure is still built and logged, but as an image of one pixel."""
    from matplotlib.backends.backend_agg import FigureCanvasAgg

    render = FigureCanvasAgg.print_to_buffer

    def blank_if_asked(canvas):
        return (bytes(4), (1, 1)) if os.environ.get(BLANK) else render(canvas)

    FigureCanvasAgg.print_to_buffer = blank_if_asked
