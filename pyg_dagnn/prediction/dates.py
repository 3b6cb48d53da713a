"""Dates and durations in text, as days."""

import re
from datetime import datetime

import numpy as np
import pandas as pd

ISO = 'ISO8601'
FORMATS = [
    *(f'%d{mark}%m{mark}{year}' for mark in './-' for year in ('%Y', '%y')),
    *(f'%m{mark}%d{mark}{year}' for mark in '/-' for year in ('%Y', '%y')),
    *('%d %b %Y', '%d %B %Y', '%d-%b-%Y', '%d-%b-%y', '%b %d, %Y', '%B %d, %Y'),
]
_FIELDS = {
    '%d': r'\d\d?',
    '%m': r'\d\d?',
    '%y': r'\d\d',
    '%Y': r'\d{4}',
    '%b': '[A-Za-z]{3}',
    '%B': '[A-Za-z]{3,9}',
}
_ISO_START = r'\d{4}([-/.])\d\d?($|\1\d)'
_DURATION = r'-?\d+ days?(,? [-+]?\d+:\d\d:\d\d(\.\d+)?)?|\d+:\d\d:\d\d(\.\d+)?'
_EPOCH = datetime(1970, 1, 1)


def formats_of(texts: pd.Series, strays: float) -> list[str]:
    """The formats that fit, but for at most this share of cells that are no dates.

    Each gives other days than the ones before it.
    """
    found: dict[bytes, str] = {}
    for format in ISO, *FORMATS:
        if _has_shape(texts[:200], format).mean() < 0.5:  # most end here, and soon
            continue
        shaped = _has_shape(texts, format)
        values = days(texts[shaped], format)
        if 1 - shaped.mean() <= strays and not np.isnan(values).any():
            found.setdefault(values.tobytes(), format)
    return list(found.values())


def days(texts: pd.Series, format: str) -> np.ndarray:
    """Since 1970, or NaN. ISO's form, which typed dates take, is always read."""
    exact = _iso_days(texts.where(_has_shape(texts, ISO)))
    if format == ISO:
        return exact
    dates = texts.str.extract(_pattern(format), expand=False)  # a time may follow
    return np.where(np.isnan(exact), _parsed(dates, format), np.floor(exact))


def durations(texts: pd.Series) -> np.ndarray:
    """In days, or NaN."""
    spans = pd.to_timedelta(
        texts.where(texts.str.fullmatch(_DURATION)), errors='coerce'
    )
    return spans.dt.total_seconds().to_numpy(float) / 86400


def _has_shape(texts: pd.Series, format: str) -> pd.Series:
    if format == ISO:
        return texts.str.match(_ISO_START).astype(bool)
    return texts.str.extract(_pattern(format), expand=False).notna()


def _pattern(format: str) -> str:
    """The whole date, and no part of a longer number."""
    fields = re.sub('%.', lambda field: _FIELDS[field[0]], format.replace('.', r'\.'))
    return rf'(?<![\w./-])({fields})(?![\d/]|\.\d)'


def _iso_days(texts: pd.Series) -> np.ndarray:
    moments = pd.to_datetime(texts, format=ISO, errors='coerce', utc=True)
    ticks = moments.dt.tz_localize(None).to_numpy('datetime64[us]')
    values = (ticks - np.datetime64(_EPOCH)) / np.timedelta64(1, 'D')
    far = np.isnan(values) & texts.notna().to_numpy()  # pandas 2 ends in the year 2262
    if far.any():
        values[far] = _parsed(texts[far].str[:10], '%Y-%m-%d')
    return values


def _parsed(dates: pd.Series, format: str) -> np.ndarray:
    def day(text: str) -> float:
        try:
            return (datetime.strptime(text, format) - _EPOCH).days
        except ValueError:
            return np.nan

    known = {text: day(text) for text in dates.dropna().unique()}
    return np.array([known.get(text, np.nan) for text in dates], float)
