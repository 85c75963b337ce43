"""Which columns of a table are prices, and of what."""

import re
from itertools import permutations

import numpy as np
import pandas as pd

from sroml.core.errors import InputError, listing
from sroml.data.files.cells import key
from sroml.data.files.table import Table

# Names as `key` spells them, from the best price to the worst.
_ADJUSTED = {
    *"adjclose adjustedclose adjusted closeadj closeadjusted adjcloseprice adjustedcloseprice adjprice".split(),
    *"adjustedprice bereinigterschlusskurs adjschluss adjschlusskurs cierreajustado clotureajustee".split(),
}
_CLOSE = {
    *"close closelast closeprice closingprice pxlast schluss schlusskurs zamkniecie cloture cierre".split(),
    *"chiusura fechamento slot slotkoers 收盘 收盘价 終値".split(),
}
_PRICE = set(
    "price value last lastprice nav kurs preis zuletzt letzter dernier ultimo prix precio laatste".split()
)
_OTHER = {
    *"open high low volume vol bid ask change chg dividends stocksplits capitalgains openint vwap".split(),
    *"adjopen adjhigh adjlow adjvolume pxopen pxhigh pxlow pxvolume".split(),
    *"erster eroffnung eroffn hoch tief volumen stuecke stucke umsatz geld brief".split(),
    *"otwarcie najwyzszy najnizszy wolumen ouv ouverture plushaut plusbas variation".split(),
    *"apertura maximo minimo massimo abertura maxima minima var 开盘 始値 高値 安値".split(),
}
_FIELDS = _ADJUSTED | _CLOSE | _PRICE | _OTHER
_UNIT = re.compile(r"[(\[].*[)\]]|USD|EUR|GBP|CHF|JPY|\W+")


def price_columns(table: Table, column: str | None, name: str) -> tuple[list[int], list[str]]:
    """The price column of each asset, and the assets. A lone asset that the file leaves unnamed is `name`."""
    assets = _two_names(table)
    if assets is None and _is_one_asset(table):
        assets = {name: {place: table.names[place] for place in table.columns}}
    if assets is None:
        places = table.numeric_columns() if column is None else [table.find(column, "column")]
        if table.label_column is not None and len(places) > 1:
            raise _unclear(table.source, [table.names[place] for place in places])
        return places, [table.names[place] for place in places]
    return [_best(fields, column, table.source) for fields in assets.values()], list(assets)


def check_not_one_asset(prices: pd.DataFrame, source: str) -> None:
    """Refuse an open, high, low and close under names that we do not know: two cross between two others."""
    if not 4 <= prices.shape[1] <= 8 or len(rows := prices.dropna().to_numpy()) < 10:
        return
    below = (rows[:, :, None] <= rows[:, None]).all(axis=0)
    for low, one, other, high in permutations(range(len(below)), 4):
        inside = below[low, [one, other]].all() and below[[one, other], high].all()
        crossings = np.count_nonzero(np.diff(rows[:, one] > rows[:, other]))
        if inside and crossings > len(rows) / 5 and np.median(rows[:, high] - 1.1 * rows[:, low]) < 0:
            raise _unclear(source, list(prices.columns))


def _field(name: str) -> str:
    """A column's name without a unit, as in "Close (USD)", or a number, as in "4. close"."""
    return key(name) if key(name) in _FIELDS else key(re.sub(r"^\d\. |[(\[].*[)\]]$", "", name))


def _is_one_asset(table: Table) -> bool:
    """LOW, OPEN and NAV are tickers too, so it takes a name that no ticker has, or mostly names of fields."""
    fields = [_field(table.names[place]) for place in table.columns]
    known = [field for field in fields if field in _FIELDS]
    if set(known) & {*_ADJUSTED, *_CLOSE, "price", "volume"}:
        return True
    return len(known) > len(fields) / 2 and (len(known) > 1 or known[0] in _PRICE)


def _two_names(table: Table) -> dict[str, dict[int, str]] | None:
    """Each asset's fields, if all columns name both: in two rows, or joined as in AAPL.Close."""
    names = [table.names[place] for place in table.columns]
    candidates = []
    for heading in table.other_headings():
        second = [heading[place] for place in table.columns]
        candidates += [(names, second), (second, names)]
    known = "(?:adj(?:usted)?[ ._]?)?(?:" + "|".join(sorted(_FIELDS)) + ")"
    for pattern in (rf"(?P<asset>.+?)[ ._]+(?P<field>{known})", rf"(?P<field>{known})[ ._]+(?P<asset>.+)"):
        found = [match for name in names if (match := re.fullmatch(pattern, name, re.IGNORECASE))]
        if len(found) == len(names):
            candidates.append(([match["field"] for match in found], [match["asset"] for match in found]))
    for fields, assets in candidates:
        are_fields = sum(_field(field) in _FIELDS for field in fields) > len(fields) / 2
        priced = any(_field(field) in _FIELDS - _OTHER for field in fields)
        named = all(assets) and not any(map(_UNIT.fullmatch, assets))
        if are_fields and priced and named and not any(_field(asset) in _FIELDS - _OTHER for asset in assets):
            grouped: dict[str, dict[int, str]] = {}
            for place, field, asset in zip(table.columns, fields, assets, strict=True):
                grouped.setdefault(asset, {})[place] = field
            if len({frozenset(group.values()) for group in grouped.values()}) == 1:
                return grouped
    return None


def _best(fields: dict[int, str], column: str | None, source: str) -> int:
    if column is not None:
        found = [place for place, field in fields.items() if key(field) == key(column)]
        if len(found) != 1:
            raise InputError(
                f"column={column!r} matches {len(found)} columns of {source}, which has {listing(fields.values(), 20)}."
            )
        return found[0]
    keys = {place: _field(field) for place, field in fields.items()}
    # Beside columns that are all unknown, "Price" could be one asset among others.
    vouched = len(keys) == 1 or any(field in _OTHER for field in keys.values())
    for names in (_ADJUSTED, _CLOSE, _PRICE if vouched else set()):
        if len(found := [place for place, field in keys.items() if field in names]) == 1:
            return found[0]
        if found:
            break
    raise _unclear(source, list(fields.values()))


def _unclear(source: str, names: list[str]) -> InputError:
    return InputError(
        f"It is not clear which column of {source} is the price: it has {listing(names, 12)}. "
        "Name it with column=, or give column= a list if each is an asset."
    )
