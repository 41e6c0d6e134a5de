"""Reads and writes Excel workbooks. Errors give a row's number on its worksheet as its line."""

import io
import posixpath
import re
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO
from xml.etree import ElementTree
from zipfile import ZipFile

import fastexcel
import numpy as np
import polars as pl

from gapless._base.errors import ProblemError, SettingError, unknown
from gapless._base.limits import require_at_most
from gapless._base.options import problem_option
from gapless._base.storage import damaged, open_archive
from gapless.sheets.cells import guarded
from gapless.sheets.sheet import (
    ROWS_SEARCHED,
    Columns,
    Header,
    Sheet,
    column_positions,
    find_header,
    missing_columns,
    picked,
)

MAX_UNPACKED_BYTES = 1_000_000_000
MAX_CELLS = 50_000_000
MAX_ROWS = 1_048_575  # Excel's own limits, less the header
MAX_CELL_LENGTH = 32_766

_ROWS_IN_MEMORY = 100_000  # more are written by way of a temporary file
_USE_CSV = "Use a .csv file."
_FILLED_CELL = rb'<(?:\w+:)?c [^<>]*?\br="%s"[^<>/]*>'
_COLUMN, _ROW = (re.compile(_FILLED_CELL % part) for part in (rb"([A-Z]{1,9})\d+", rb"[A-Z]+(\d+)"))
# A script cannot calculate. It stores 0 or nothing, and asks the spreadsheet to do so on opening.
_TO_BE_CALCULATED = re.compile(rb'fullCalcOnLoad="(?:1|true)"')
_FORMULA_OR_ERROR = re.compile(rb'<(?:\w+:)?f[ >/]| t="e"')
_NEVER_CALCULATED = (
    "a formula that was never calculated. Recalculate the workbook in a spreadsheet and save it, "
    "or write values in place of formulas."
)
_PLACE = re.compile(r"([A-Z]+)(\d+)")
_TEXT_COUNT = re.compile(rb'uniqueCount="(\d+)"')


def read_workbook(path: Path, columns: Columns, name: str | None) -> Sheet:
    """The worksheet with this `name`, or else the only one that has the `columns`."""
    with open_archive(path, MAX_UNPACKED_BYTES, _USE_CSV) as archive:
        for part in map(archive.read, archive.namelist()):
            _check_claims(path, part)
    try:
        book = fastexcel.read_excel(path)
        if name is not None and name not in book.sheet_names:
            raise SettingError(f"{path}: {unknown('sheet', name, book.sheet_names)}")
        header = _find_table(path, book, book.sheet_names if name is None else [name], columns)
        source = f"{path}, sheet {header.part!r}"
        cells = _cells(book, header.part)[header.line :]
    except (fastexcel.FastExcelError, pl.exceptions.PolarsError) as error:
        raise damaged(path, error) from error
    positions = column_positions(source, header, columns)
    cells = picked(dict(enumerate(cells)), header, positions)
    sheet = Sheet(source, cells, header.line + 1 + np.arange(len(cells)))
    read = {at: name for name in positions.keys() - sheet.extras().keys() for at in positions[name]}
    with open_archive(path, MAX_UNPACKED_BYTES, _USE_CSV) as archive:
        for line, column, fault in _cells_without_values(archive, header):
            if column in read:
                raise ProblemError(f"{source}, line {line}: the {read[column]} is {fault}")
    return sheet


def _cells_without_values(archive: ZipFile, header: Header) -> Iterator[tuple[int, int, str]]:
    """The line, the column and the fault of each cell that the reader would take as 0 or empty."""
    book = archive.read("xl/workbook.xml")
    content = archive.read(_worksheet_part(archive, book, header.part))
    if not _FORMULA_OR_ERROR.search(content):
        return
    stand_ins = ("", "0") if _TO_BE_CALCULATED.search(book) else ("",)
    origin = None  # the reader leaves out the empty columns on the left
    for line, column, cell in _listed_cells(content):
        value = cell.findtext("{*}v") or ""
        if line == header.line and origin is None and "".join(cell.itertext()):
            origin = column - next(at for at, title in enumerate(header.titles) if title)
        if line <= header.line or origin is None:
            continue
        is_empty_text = cell.get("t") == "str" and not value
        if cell.get("t") == "e":
            yield line, column - origin, f"{value!r}, a spreadsheet's error. Mend its formula."
        elif cell.find("{*}f") is not None and value in stand_ins and not is_empty_text:
            yield line, column - origin, _NEVER_CALCULATED


def _listed_cells(worksheet: bytes) -> Iterator[tuple[int, int, ElementTree.Element]]:
    for _, row in ElementTree.iterparse(io.BytesIO(worksheet)):
        if row.tag.rpartition("}")[2] == "row":
            places = ((_PLACE.fullmatch(cell.get("r", "")), cell) for cell in row)
            yield from ((int(at[2]), _column_number(at[1]), cell) for at, cell in places if at)
            row.clear()


def _worksheet_part(archive: ZipFile, book: bytes, name: str) -> str:
    sheets = ElementTree.fromstring(book).iterfind(".//{*}sheet")
    sheet = next(each for each in sheets if each.get("name") == name)
    link = next(value for key, value in sheet.attrib.items() if key.endswith("}id"))
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    target = next(each.attrib["Target"] for each in links if each.get("Id") == link)
    return posixpath.normpath(posixpath.join("/xl", target))[1:]


def _column_number(letters: str) -> int:
    return sum(26**i * (1 + ord(letter) - ord("A")) for i, letter in enumerate(letters[::-1]))


def write_workbook(frame: pl.DataFrame, file: BinaryIO) -> None:
    from xlsxwriter.exceptions import FileCreateError

    require_at_most(len(frame), MAX_ROWS, "rows for a worksheet", _USE_CSV)
    names = [name for name, kind in frame.schema.items() if kind == pl.String]
    for name in names:
        _check_text(frame[name])
    safe = frame.with_columns(guarded(pl.col(name), formulas=False).alias(name) for name in names)
    try:
        # Given the file itself, the writer would leave its archive open on a full disk.
        _write_rows(safe, packed := io.BytesIO())
    except FileCreateError as error:
        raise error.args[0] from None  # the OSError that it wraps
    file.write(packed.getbuffer())


def _check_text(cells: pl.Series) -> None:
    longest = cells.str.len_chars().to_numpy().max(initial=0)
    require_at_most(longest, MAX_CELL_LENGTH, "characters for a cell", _USE_CSV)
    # The writer copies such text into the file as markup.
    if len(markup := cells.filter(cells.str.starts_with("<r>") & cells.str.ends_with("</r>"))):
        raise ProblemError(f"A workbook cannot hold the name {markup[0]!r}. {_USE_CSV}")


def _write_rows(frame: pl.DataFrame, file: BinaryIO) -> None:
    import xlsxwriter

    where = "in_memory" if len(frame) <= _ROWS_IN_MEMORY else "constant_memory"
    with xlsxwriter.Workbook(file, {where: True}) as book:
        sheet = book.add_worksheet()
        # Left to itself, the writer takes some text for a formula or a link.
        sheet.add_write_handler(str, lambda sheet, *cell: sheet.write_string(*cell))
        sheet.freeze_panes(1, 0)
        sheet.write_row(0, 0, frame.columns, book.add_format({"bold": True}))
        for number, row in enumerate(frame.iter_rows(), start=1):
            sheet.write_row(number, 0, row)


def _check_claims(path: Path, part: bytes) -> None:
    """The reader makes room for all the texts claimed, and for the rectangle around the cells."""
    if (texts := _TEXT_COUNT.search(part)) and int(texts[1]) > len(part):
        raise damaged(path, f"it claims {int(texts[1]):,} texts, and holds fewer")
    if letters := {cell[1] for cell in _COLUMN.finditer(part)}:
        rows = max(int(cell[1]) for cell in _ROW.finditer(part))
        column = max(letters, key=lambda name: (len(name), name)).decode()
        remedy = "Delete the cells that lie far from the table."
        require_at_most(
            rows * _column_number(column),
            MAX_CELLS,
            f"cells up to {column}{rows} in {path}",
            remedy,
        )


def _find_table(
    path: Path, book: fastexcel.ExcelReader, names: list[str], columns: Columns
) -> Header:
    candidates = [
        Header(number, [title or "" for title in titles], name)
        for name in names
        for number, titles in enumerate(_load(book, name, "string", ROWS_SEARCHED).rows(), start=1)
    ]
    fitting = {header.part for header in candidates if not missing_columns(header, columns)}
    if len(fitting) > 1:
        raise ProblemError(
            f"{path} has a {columns.kind} on each of the sheets {', '.join(sorted(fitting))}. "
            "Save one in a file of its own or, for a problem, pick it with "
            f"{problem_option('sheet', 'NAME')}."
        )
    return find_header(str(path), candidates, columns)


def _cells(book: fastexcel.ExcelReader, name: str) -> pl.DataFrame:
    """Every cell as text, with a number in full: the reader's own text keeps nine decimals."""
    texts, numbers = _load(book, name, "string"), _load(book, name, "float")
    return pl.DataFrame(map(_in_full, texts, numbers))


def _in_full(text: pl.Series, number: pl.Series) -> pl.Series:
    rounded = (text.cast(pl.Float64, strict=False) != number).fill_null(False)
    return number.cast(pl.String).zip_with(rounded, text)


def _load(
    book: fastexcel.ExcelReader, name: str, kind: fastexcel.DType, rows: int | None = None
) -> pl.DataFrame:
    return book.load_sheet(name, header_row=None, skip_rows=0, n_rows=rows, dtypes=kind).to_polars()
