"""Which columns of a table are prices, and of what."""

import dataclasses
import re
from itertools import permutations

import numpy as np
import pandas as pd

from sroml.core.errors import InputError, listing
from sroml.data.files.cells import key
from sroml.data.files.table import Table


def _names(*lines: str) -> set[str]:
    return {key(name) for line in lines for name in line.split()}


# From the best price to the worst, and then what comes with a price.
_ADJUSTED = _names(
    "adj_close adjusted_close adjusted close_adj close_adjusted adj_close_price adjusted_close_price",
    "adj_price adjusted_price bereinigter_schlusskurs adj_schluss cierre_ajustado clôture_ajustée",
)
_CLOSE = _names(
    "close close/last close_price closing_price px_last schluss schlusskurs zamknięcie clôture cierre",
    "chiusura fechamento slotkoers 收盘 收盘价 終値 day-ahead_price",
)
_PRICE = _names("price value last last_price nav kurs preis zuletzt letzter dernier último prix precio")
_OTHER = _names(
    "open high low volume vol bid ask change chg dividends stock_splits capital_gains open_int vwap",
    "adj_open adj_high adj_low adj_volume px_open px_high px_low px_volume",
    "erster eröffnung eröffn hoch tief volumen stuecke stücke umsatz geld brief",
    "otwarcie najwyższy najniższy wolumen ouv ouverture plus_haut plus_bas variation",
    "apertura máximo mínimo massimo abertura máxima mínima var 开盘 始値 高値 安値",
)
_FIELDS = _ADJUSTED | _CLOSE | _PRICE | _OTHER
# What names an asset, best first. Tickers change and are reused, so lasting identifiers come before them.
_IDENTIFIERS = (
    "permno", "lpermno", "gvkey", "permaticker", "permid", "figi", "compositefigi", "shareclassfigi", "bbgid",
    "conid", "secid", "securityid", "instrumentid", "assetid", "isin", "sedol", "cusip", "wkn",
    "ticker", "tic", "symbol", "asset",
)  # fmt: skip
_OF_ISSUERS = ["permco", "lpermco", "cik", "iid", "ncusip"]  # numbers, but neither assets nor prices
_SOUNDS_ADJUSTED = re.compile(r"(?<!un)adj|ajust|aggiust|bereinig|total ?return", re.IGNORECASE)
_UNIT = re.compile(r"[(\[].*[)\]]|USD|EUR|GBP|CHF|JPY|\W+")


def with_assets(table: Table, asset: str | None) -> Table:
    """The table with the columns that name each row's asset marked, if it has any."""
    places = {key(table.names[place]): place for place in table.columns}
    labels = [places[name] for name in _IDENTIFIERS if name in places]
    filled = [place for place in labels if any(table.cells[:, place])]
    if asset is None and not filled:
        return table
    chosen = [filled[0] if asset is None else table.find(asset, "asset")]
    if chosen == [places.get("gvkey")] and "iid" in places:  # Compustat numbers each firm's issues
        chosen.append(places["iid"])
    others = {*labels, *(places[name] for name in _OF_ISSUERS if name in places)} - {*chosen}
    return dataclasses.replace(table, label_columns=tuple(chosen), other_labels=tuple(others))


def price_columns(table: Table, column: str | None, name: str) -> tuple[list[int], list[str]]:
    """The price column of each asset, and the assets. A lone asset that the file leaves unnamed is `name`."""
    assets = _two_names(table)
    if assets is None and _is_one_asset(table):
        assets = {name: {place: table.names[place] for place in table.columns}}
    if assets is None:
        places = table.numeric_columns() if column is None else [table.find(column, "column")]
        if table.label_columns and len(places) > 1:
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
    """Each asset's fields, if all columns name both: joined as in AAPL.Close, or in two rows."""
    names = [table.names[place] for place in table.columns]
    known = "(?:adj(?:usted)?[ ._]?)?(?:" + "|".join(sorted(_FIELDS - _PRICE)) + ")"
    for pattern in (rf"(?P<asset>.+?)[ ._]+(?P<field>{known})", rf"(?P<field>{known})[ ._]+(?P<asset>.+)"):
        found = [match for name in names if (match := re.fullmatch(pattern, name, re.IGNORECASE))]
        fields, assets = ([match[part] for match in found] for part in ("field", "asset"))
        if len(found) == len(names) and not _is_one_asset(table) and _are_pairs(fields, assets):
            return _grouped(table.columns, fields, assets)
    for heading in table.other_headings():
        second = [heading[place] for place in table.columns]
        for fields, assets in ((names, second), (second, names)):
            grouped = _grouped(table.columns, fields, assets)
            # A row of units or remarks would not give each of its names the same fields.
            if _are_pairs(fields, assets) and len({frozenset(own.values()) for own in grouped.values()}) == 1:
                return grouped
    return None


def _are_pairs(fields: list[str], assets: list[str]) -> bool:
    prices, keys = _FIELDS - _OTHER, list(map(_field, fields))
    are_fields = sum(name in _FIELDS for name in keys) > len(keys) / 2 and not prices.isdisjoint(keys)
    are_assets = all(assets) and not any(map(_UNIT.fullmatch, assets))
    return are_fields and are_assets and (prices - {"nav"}).isdisjoint(map(_field, assets))  # NAV is a ticker


def _grouped(places: list[int], fields: list[str], assets: list[str]) -> dict[str, dict[int, str]]:
    grouped: dict[str, dict[int, str]] = {}
    for place, field, asset in zip(places, fields, assets, strict=True):
        grouped.setdefault(asset, {})[place] = field
    return grouped


def _best(fields: dict[int, str], column: str | None, source: str) -> int:
    if column is not None:
        found = [place for place, field in fields.items() if key(field) == key(column)]
        if len(found) != 1:
            raise InputError(
                f"column={column!r} matches {len(found)} columns of {source}, "
                f"which has {listing(fields.values(), 20)}."
            )
        return found[0]
    keys = {place: _field(field) for place, field in fields.items()}
    # Beside columns that are all unknown, "Price" could be one asset among others.
    vouched = len(keys) == 1 or any(field in _OTHER for field in keys.values())
    doubtful = any(keys[at] not in _FIELDS and _SOUNDS_ADJUSTED.search(fields[at]) for at in fields)
    plain = [] if doubtful else [_CLOSE, _PRICE if vouched else set()]
    for names in (_ADJUSTED, *plain):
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
