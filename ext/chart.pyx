# cython: boundscheck=False, wraparound=False, cdivision=True
"""Charts in braille: a cell holds two values side by side, at four heights. A value of None leaves a gap."""

from cpython.unicode cimport PyUnicode_4BYTE_KIND, PyUnicode_FromKindAndData
from libc.math cimport isnan
from libc.stdint cimport uint8_t
from libc.stdlib cimport calloc, free

cdef enum:
    BRAILLE = 0x2800
    # A cell has one ink: that of the heaviest thing in it.
    BACKDROP_WEIGHT = 0
    FILL_WEIGHT = 1
    DASH_WEIGHT = 2
    EDGE_WEIGHT = 3

cdef uint8_t DOTS[2][4]  # by column, then from the bottom up
DOTS[0][:] = [0x40, 0x04, 0x02, 0x01]
DOTS[1][:] = [0x80, 0x20, 0x10, 0x08]

cdef struct Cell:
    Py_UCS4 ink
    Py_UCS4 glyph  # shown in place of the dots
    uint8_t dots
    uint8_t weight


def greatest(list values not None):
    """The greatest value, and 0 if there is none above it."""
    cdef double top = 0
    for value in values:
        if value is not None and <double>value > top:
            top = value
    return top


def stacked(list lower not None, list upper not None):
    """The top of one series laid on another. It has a gap where the upper one has."""
    return [None if top is None else <double>top + <double>(base or 0) for base, top in zip(lower, upper)]


def averaged(list series not None):
    """The mean of several series, over those that have a value."""
    cdef double total
    cdef Py_ssize_t known
    if len(series) == 1:
        return series[0]
    means = []
    for values in zip(*series):
        total = known = 0
        for value in <tuple>values:
            if value is not None:
                total += <double>value
                known += 1
        means.append(total / known if known else None)
    return means


cdef class Chart:
    cdef Py_ssize_t width, height
    cdef double low, high
    cdef Cell *cells

    def __cinit__(self, Py_ssize_t width, Py_ssize_t height, double low, double high):
        self.width, self.height = max(width, 0), max(height, 0)
        self.low, self.high = low, high if high > low else low + 1
        self.cells = <Cell *>calloc(self.width * self.height + 1, sizeof(Cell))
        if self.cells == NULL:
            raise MemoryError()

    def __dealloc__(self):
        free(self.cells)

    cdef inline Py_ssize_t level(self, object value) except -2:
        """The row of dots that stands for a value, from the bottom; -1 for a gap."""
        if value is None or self.height == 0:
            return -1
        cdef double share = (<double>value - self.low) / (self.high - self.low)
        if isnan(share):
            return -1
        return <Py_ssize_t>(min(max(share, 0.0), 1.0) * (4 * self.height - 1) + 0.5)

    cdef inline void dot(self, Py_ssize_t x, Py_ssize_t y, Py_UCS4 ink, uint8_t weight) noexcept:
        cdef Cell *cell = self.cells + (self.height - 1 - y // 4) * self.width + x // 2
        cell.dots |= DOTS[x % 2][y % 4]
        if weight >= cell.weight:
            cell.ink, cell.weight = ink, weight

    def area(self, list values not None, Py_UCS4 edge, Py_UCS4 fill):
        """A line with every other dot under it lit."""
        cdef Py_ssize_t x, y
        for x in range(min(len(values), 2 * self.width)):
            for y in range(x % 2, self.level(values[x]), 2):
                self.dot(x, y, fill, FILL_WEIGHT)
        self.line(values, edge)

    def backdrop(self, list values not None, Py_UCS4 edge, Py_UCS4 fill):
        """A fainter area, which gives way to all else."""
        cdef Py_ssize_t x, y, top
        for x in range(min(len(values), 2 * self.width)):
            top = self.level(values[x])
            if top >= 0:
                self.dot(x, top, edge, DASH_WEIGHT)
            if x % 2 == 0:
                for y in range(2, top - 1, 4):
                    self.dot(x, y, fill, BACKDROP_WEIGHT)

    def solid(self, list values not None, Py_UCS4 ink):
        """An area with every dot lit, so that it stands out without colour too. It has no baseline."""
        cdef Py_ssize_t x, y, top
        for x in range(min(len(values), 2 * self.width)):
            top = self.level(values[x])
            for y in range(top + 1 if top > 0 else 0):
                self.dot(x, y, ink, EDGE_WEIGHT)

    def line(self, list values not None, Py_UCS4 ink, bint dashed=False):
        cdef Py_ssize_t x, y, top, before = -1
        for x in range(min(len(values), 2 * self.width)):
            top = self.level(values[x])
            if top >= 0 and dashed:
                if x % 2 == 0:
                    self.dot(x, top, ink, DASH_WEIGHT)
            elif top >= 0:
                self.dot(x, top, ink, EDGE_WEIGHT)
                if before >= 0:
                    # The riser goes in the higher column, which keeps it on the edge of an area.
                    for y in range(min(before, top) + 1, max(before, top)):
                        self.dot(x if top > before else x - 1, y, ink, EDGE_WEIGHT)
            before = top

    def rule(self, Py_ssize_t x, Py_UCS4 glyph, Py_UCS4 ink):
        """A vertical line in column x, behind every line and in front of the shading."""
        cdef Cell *cell
        cdef Py_ssize_t y
        if 0 <= x < self.width:
            for y in range(self.height):
                cell = self.cells + y * self.width + x
                if cell.weight < DASH_WEIGHT:
                    cell.glyph, cell.ink = glyph, ink

    def text(self):
        """The rows as lines of inked text."""
        cdef Py_UCS4 *out = <Py_UCS4 *>calloc((2 * self.width + 1) * self.height + 1, sizeof(Py_UCS4))
        if out == NULL:
            raise MemoryError()
        cdef Py_ssize_t x, y, length = 0
        cdef Py_UCS4 ink
        cdef Cell *cell = self.cells
        for y in range(self.height):
            ink = 0
            if y:
                out[length] = "\n"
                length += 1
            for x in range(self.width):
                if cell.ink and cell.ink != ink:
                    out[length] = ink = cell.ink
                    length += 1
                out[length] = cell.glyph if cell.glyph else <Py_UCS4>(BRAILLE + cell.dots if cell.dots else c" ")
                length += 1
                cell += 1
        try:
            return PyUnicode_FromKindAndData(PyUnicode_4BYTE_KIND, out, length)
        finally:
            free(out)
