"""The elementary symmetric functions γ_r and their derivatives, safe from overflow and underflow.

Each item's polynomial is scaled to the chances of its categories at some ability, so that a
product of them is the distribution of a total. Conditional chances do not depend on that ability,
which is therefore moved towards any total whose chance would underflow.
"""

import math
from typing import NamedTuple

import numpy as np

from fissure.runtime.arrays import Bools, Floats, Ints
from fissure.runtime.kernel import inner_kernel, kernel, reduction_kernel

_LEAST_CHANCE = 1e-200  # whatever underflows beside this is far below its rounding error


class Strata(NamedTuple):
    """Sets of answered items with a total, sorted by pattern and then by total."""

    first_cell: Ints  # (n_items + 1,); item j owns the cells first_cell[j]:first_cell[j + 1]
    answered: Bools  # (n_patterns, n_items)
    patterns: Ints  # (n_strata,), rows of `answered`
    totals: Ints  # (n_strata,)


class _Items(NamedTuple):
    """The items for a person of one ability."""

    ability: float
    chances: Floats  # (n_items, n_categories)
    log_norms: Floats  # (n_items,), the logarithm of what each polynomial was divided by


class _Pattern(NamedTuple):
    """Scratch space for the answered items. Rows of the last three hold polynomials."""

    items: Ints
    reach: Ints  # reach[k] is the highest total of the first k items
    before: Floats  # before[k] is the product of the first k items
    after: Floats  # after[k] is the product of the others
    partial: Floats


@kernel
def condition(
    strata: Strata, deltas: Floats, counts: Floats, products: Floats
) -> tuple[Floats, Floats]:
    """Return log γ_r of each stratum, and its chance of each cell as (n_strata, n_cells).

    Unless `products` is empty, add to it the chances of each two cells of different items
    together, summed over the strata with the weights `counts`.
    """
    first_cell, answered, patterns, totals = strata
    n_items, n_cells = answered.shape[1], deltas.size
    log_sums, cell_chances = np.empty(totals.size), np.zeros((totals.size, n_cells))
    pattern = _Pattern(
        np.empty(n_items, np.int64),
        np.empty(n_items + 1, np.int64),
        np.empty((n_items + 1, n_cells + 1)),
        np.empty((n_items + 1, n_cells + 1)),
        np.empty((2, n_cells + 1)),
    )
    central = _items_at(first_cell, deltas, 0.0)
    stratum = 0
    while stratum < totals.size:
        first, items = stratum, central
        length = _list_items(pattern, first_cell, answered[patterns[first]])
        _multiply_out(pattern, length, items)
        by_total = pattern.before[length]
        if by_total[totals[first]] < _LEAST_CHANCE:
            items = _items_scoring(first_cell, deltas, pattern.items[:length], totals[first])
            _multiply_out(pattern, length, items)
        log_norm = 0.0
        for k in range(length):
            log_norm += items.log_norms[pattern.items[k]]
        while stratum == first or (
            stratum < totals.size
            and patterns[stratum] == patterns[first]
            and by_total[totals[stratum]] >= _LEAST_CHANCE
        ):
            total = totals[stratum]
            log_sums[stratum] = np.log(by_total[total]) + log_norm - total * items.ability
            _write_cell_chances(pattern, length, items, first_cell, total, cell_chances[stratum])
            stratum += 1
        if products.size:
            _fold_in_counts(pattern, length, items, totals[first:stratum], counts[first:stratum])
            _add_products(pattern, length, items, first_cell, products)
    return log_sums, cell_chances


@kernel
def _items_at(first_cell: Ints, deltas: Floats, ability: float) -> _Items:
    n_items, most = first_cell.size - 1, 0
    for item in range(n_items):
        most = max(most, first_cell[item + 1] - first_cell[item])
    chances, log_norms = np.zeros((n_items, most + 1)), np.empty(n_items)
    for item in range(n_items):
        top, largest, norm = first_cell[item + 1] - first_cell[item], 0.0, 0.0
        for c in range(1, top + 1):
            chances[item, c] = c * ability - deltas[first_cell[item] + c - 1]
            largest = max(largest, chances[item, c])
        for c in range(top + 1):
            chances[item, c] = math.exp(chances[item, c] - largest)
            norm += chances[item, c]
        for c in range(top + 1):
            chances[item, c] /= norm
        log_norms[item] = largest + math.log(norm)
    return _Items(ability, chances, log_norms)


@kernel
def _items_scoring(first_cell: Ints, deltas: Floats, answered: Ints, total: int) -> _Items:
    """Find, by bisection, an ability at which the expected total is about `total`."""
    width = 32.0
    for cell in range(deltas.size):
        width = max(width, 2.0 * abs(deltas[cell]) + 32.0)
    items = _items_at(first_cell, deltas, 0.0)
    for _ in range(60):
        excess = -1.0 * total
        for k in range(answered.size):
            for c in range(items.chances.shape[1]):
                excess += c * items.chances[answered[k], c]
        if abs(excess) < 0.5:
            break
        width /= 2.0
        items = _items_at(first_cell, deltas, items.ability - math.copysign(width, excess))
    return items


@inner_kernel
def _list_items(pattern: _Pattern, first_cell: Ints, answered: Bools) -> int:
    length = 0
    pattern.reach[0] = 0
    for item in range(answered.size):
        if answered[item]:
            top = first_cell[item + 1] - first_cell[item]
            pattern.items[length] = item
            pattern.reach[length + 1] = pattern.reach[length] + top
            length += 1
    return length


@inner_kernel
def _multiply_out(pattern: _Pattern, length: int, items: _Items) -> None:
    order, reach, before, after, _ = pattern
    before[0, 0] = after[length, 0] = 1.0
    for k in range(length):
        factor = items.chances[order[k], : reach[k + 1] - reach[k] + 1]
        _multiply(before[k, : reach[k] + 1], factor, before[k + 1, : reach[k + 1] + 1])
    for k in range(length - 1, 0, -1):
        factor = items.chances[order[k], : reach[k + 1] - reach[k] + 1]
        rest = after[k + 1, : reach[length] - reach[k + 1] + 1]
        _multiply(rest, factor, after[k, : reach[length] - reach[k] + 1])


@inner_kernel
def _write_cell_chances(
    pattern: _Pattern, length: int, items: _Items, first_cell: Ints, total: int, chances: Floats
) -> None:
    """A cell's chance is that of its category and of the other items making up the total."""
    order, reach, before, after, _ = pattern
    for k in range(length):
        earlier = before[k, : reach[k] + 1]
        later = after[k + 1, : reach[length] - reach[k + 1] + 1]
        for c in range(1, reach[k + 1] - reach[k] + 1):
            others = _coefficient(earlier, later, total - c) / before[length, total]
            chances[first_cell[order[k]] + c - 1] = items.chances[order[k], c] * others


@inner_kernel
def _fold_in_counts(
    pattern: _Pattern, length: int, items: _Items, totals: Ints, counts: Floats
) -> None:
    """Multiply each of `after` by Σ_r count_r x^(R − r) / γ_r, where R is the highest total.

    The coefficient of x^R in a product with one of them then sums over all the totals at once.
    """
    order, reach, before, after, _ = pattern
    highest = reach[length]
    for power in range(highest + 1):
        after[length, power] = 0.0
    for i in range(totals.size):
        after[length, highest - totals[i]] = counts[i] / before[length, totals[i]]
    for k in range(length - 1, 1, -1):
        factor = items.chances[order[k], : reach[k + 1] - reach[k] + 1]
        _multiply(after[k + 1, : highest + 1], factor, after[k, : highest + 1])


@inner_kernel
def _add_products(
    pattern: _Pattern, length: int, items: _Items, first_cell: Ints, products: Floats
) -> None:
    order, reach, before, after, partial = pattern
    highest = reach[length]
    for j in range(length - 1):
        top_j = reach[j + 1] - reach[j]
        others = before[j, : reach[j] + 1]  # the items before k, without j
        for k in range(j + 1, length):
            top_k = reach[k + 1] - reach[k]
            for both in range(2, top_j + top_k + 1):
                rest = _coefficient(others, after[k + 1, : highest + 1], highest - both)
                for c in range(max(1, both - top_k), min(top_j, both - 1) + 1):
                    joint = items.chances[order[j], c] * rest * items.chances[order[k], both - c]
                    one, other = first_cell[order[j]] + c - 1, first_cell[order[k]] + both - c - 1
                    products[one, other] += joint
                    products[other, one] += joint
            extended = partial[k % 2, : others.size + top_k]
            _multiply(others, items.chances[order[k], : top_k + 1], extended)
            others = extended


@inner_kernel
def _multiply(long: Floats, short: Floats, product: Floats) -> None:
    """Write as many coefficients of the product of two polynomials as `product` holds."""
    for power in range(product.size):
        product[power] = 0.0
    for shift in range(short.size):
        factor = short[shift]
        for power in range(min(long.size, product.size - shift)):
            product[power + shift] += factor * long[power]


@reduction_kernel
def _coefficient(first: Floats, second: Floats, power: int) -> float:
    """Return the coefficient of x^power in the product of two polynomials."""
    lowest, total = max(0, power - second.size + 1), 0.0
    for i in range(min(first.size - 1, power) - lowest + 1):
        # Unsigned positions need no check for counting from the end, so the loop vectorises.
        total += first[np.uint64(lowest + i)] * second[np.uint64(power - lowest - i)]
    return total
