"""What the names in a document say of its nodes."""

import re

from reconciler.names import loosely, normalise

STANDARD_RECORDS = {
    ("rss", "channel"): "channels",
    ("channel", "item"): "items",
    ("RDF", "item"): "items",
    ("feed", "entry"): "entries",
    ("urlset", "url"): "urls",
    ("BkToCstmrStmt", "Stmt"): "statements",
    ("BkToCstmrAcctRpt", "Rpt"): "reports",
    ("BkToCstmrDbtCdtNtfctn", "Ntfctn"): "notifications",
    **{(holder, "Bal"): "balances" for holder in ("Stmt", "Rpt")},
    **{(holder, "Ntry"): "entries" for holder in ("Stmt", "Rpt", "Ntfctn")},
    ("NtryDtls", "TxDtls"): "transactions",
    **{(holder, "PmtInf"): "payments" for holder in ("CstmrCdtTrfInitn", "CstmrDrctDbtInitn")},
    **{(holder, "CdtTrfTxInf"): "transfers" for holder in ("PmtInf", "FIToFICstmrCdtTrf")},
    ("PmtInf", "DrctDbtTxInf"): "debits",
    ("OrgnlPmtInfAndSts", "TxInfAndSts"): "statuses",
    ("gpx", "wpt"): "waypoints",
    ("gpx", "rte"): "routes",
    ("rte", "rtept"): "route_points",
    ("gpx", "trk"): "tracks",
    ("trk", "trkseg"): "segments",
    ("trkseg", "trkpt"): "points",
    **{(holder, "Placemark"): "placemarks" for holder in ("Document", "Folder")},
    ("DataSet", "Series"): "series",
    **{(holder, "Obs"): "observations" for holder in ("DataSet", "Series")},
    ("TaxTotal", "TaxSubtotal"): "tax_subtotals",
}
"""The records of well-known XML formats under their holders, with names for their tables."""
SHAPES = ("coordinates", "bbox")
"""In GeoJSON, these lists are single values."""
LIST_WORDS = ("list", "collection", "array", "rowset")
RECORD_WORDS = {"line", "item", "entry", "row", "record"}
GENERIC = {
    *("data", "results", "result", "records", "record", "rows", "row", "items", "item", "features", "value", "values"),
    *("list", "hits", "edges", "nodes", "docs", "objects", "elements", "content", "payload", "response", "root"),
    *("document", "body", "d", "rcrd"),
}
"""These say less of a table than its files' names do."""
ABOUT_THE_DATA = {"meta", "metadata", "schema", "facets", "aggregations"}
_HEADERS = ("columns", "columnnames", "cols", "fields", "fieldnames", "header", "headers", "schema")
PAGING = {
    *("page", "pages", "perpage", "pagesize", "pagenumber", "currentpage", "lastpage", "totalpages", "limit", "offset"),
    *("next", "previous", "prev", "nextpage", "nextpagetoken", "prevpagetoken", "nexttoken", "cursor", "nextcursor"),
    *("hasmore", "hasnext", "totalcount", "totalresults", "totalitems", "totalrecords", "totalsize", "startat"),
    *("maxresults", "links", "pagination", "paging", "pageinfo", "etag", "took", "timedout", "shards", "maxscore"),
    *(
        "odatacontext",
        "odatanextlink",
        "odatacount",
        "incompleteresults",
        "rowcount",
        "success",
        "ok",
        "apiversion",
        "requestid",
    ),
}
"""Around the records, these are about the request."""
MAY_BE_PAGING = {
    *("count", "total", "status", "code", "message", "error", "errors", "warnings", "type", "kind", "object"),
    *("version", "lang", "done", "bbox", "crs"),
}
"""So are these, unless the document has other values of its own, as an order does."""
NAMING_ATTRIBUTES = {"name", "key", "k", "field", "column"}

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


def is_number(text: str) -> bool:
    return bool(_NUMBER.fullmatch(text))


def is_header(name: str) -> bool:
    return loosely(name).endswith(_HEADERS)


def is_date(text: str) -> bool:
    return bool(re.fullmatch(r"\d{4}-\d\d(-\d\d.*)?", text))


def snake_case(name: str) -> str:
    return normalise(re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})", "_", name))


def words_in(name: str) -> list[str]:
    return [word for word in snake_case(name).split("_") if word]


def is_plural_of(holder: str, name: str) -> bool:
    """`OrderLines` and `LineList` are both plurals of `Line`, and `lines` is one of `order_line`."""
    whole, one = loosely(holder), loosely(name)
    is_wrapper = whole in (f"arrayof{one}", f"listof{one}", f"listof{one}s")
    return is_wrapper or whole.endswith(_plurals_of(one)) or whole in _plurals_of("".join(words_in(name)[-1:]))


def _plurals_of(one: str) -> tuple[str, ...]:
    endings = ("s", "es", "en", "list", "slist", "set", "collection")
    return (*(one + ending for ending in endings), f"{one[:-1]}ies") if len(one) > 1 else ()
