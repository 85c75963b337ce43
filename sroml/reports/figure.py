"""A matplotlib figure that needs no pyplot. Import it late: matplotlib is slow to load."""

import io

from matplotlib.figure import Figure


def png(figure: Figure, dpi: int = 110) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=dpi)
    return buffer.getvalue()


class NotebookFigure(Figure):
    """Shows itself in a notebook, which a plain figure does only once pyplot has been set up."""

    def _repr_png_(self) -> bytes:
        return png(self)
