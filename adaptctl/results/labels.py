"""Labels beside the points of a plot, which cover neither each other nor a labelled point."""

from itertools import product
from typing import Any
from unicodedata import east_asian_width

import numpy as np

from adaptctl.arrays import Floats

# Lengths are in points. Text is not measured, since an SVG is drawn in its viewer's font.
SIZE, LETTER, MARKER = 8, 5.2, 3.5
LEAST_SHARE = np.array([0.85, 0.72])  # of a figure that its one axes fills
DISTANCES = (6, 18, 32, 48)
DIRECTIONS = ((1, 1), (-1, -1), (1, -1), (-1, 1), (1, 0), (-1, 0), (0, 1), (0, -1))


def label_points(axes: Any, x: Floats, y: Floats, labels: dict[int, str]) -> None:
    """Each takes the nearest free place in turn, or is left out. Set the axes' limits first."""
    limits = np.array([axes.get_xlim(), axes.get_ylim()])
    room = 72 * LEAST_SHARE * axes.figure.get_size_inches()
    points = (np.column_stack([x, y]) - limits[:, 0]) / np.ptp(limits, axis=1) * room
    shown = [index for index in labels if np.isfinite(points[index]).all()]
    taken = [(points[index], np.full(2, MARKER)) for index in shown]  # centres and half sizes
    for index in shown:
        letters = sum(1 + (east_asian_width(letter) in "WF") for letter in labels[index])
        half = np.array([LETTER * (letters + 1), SIZE + 2]) / 2
        for distance, direction in product(DISTANCES, np.array(DIRECTIONS)):
            offset = distance * direction / np.hypot(*direction)
            centre = points[index] + offset + direction * half
            inside = (half <= centre).all() and (centre + half <= room).all()
            if inside and all((abs(centre - at) >= half + size).any() for at, size in taken):
                taken.append((centre, half))
                leader = {"arrowstyle": "-", "color": "#777777", "lw": 0.5, "shrinkA": 0}
                axes.annotate(
                    labels[index],
                    (x[index], y[index]),
                    offset,
                    textcoords="offset points",
                    fontsize=SIZE,
                    ha=("center", "left", "right")[direction[0]],
                    va=("center", "bottom", "top")[direction[1]],
                    bbox={"facecolor": "white", "edgecolor": "none", "pad": 0, "alpha": 0.7},
                    arrowprops=leader | {"relpos": (1 - direction) / 2},
                )
                break
