"""The options, which are the command's flags as keywords.

An editor shows the line below each, and `_docs` adds it to the docstrings of the functions that take it.
"""

import os
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from typing import Literal, TypedDict

from ._file_objects import Writable

Path = str | os.PathLike[str]


class Resources(TypedDict, total=False):
    device: str
    """Where to work: "auto" (default), "cpu", "gpu", "gpu:N", or several GPUs as "gpu:0,1" or "gpu:all"."""
    threads: int
    """How many threads work. Default: one for each core."""


class DecoderOptions(Resources, total=False):
    include: Path | Sequence[Path]
    """More folders in which the imports of a `.proto` file are looked for."""
    select: str | Sequence[str]
    """The dotted paths to decode. Default: all."""
    exclude: str | Sequence[str]
    """The dotted paths to leave out, of everything or of what `select` names."""
    as_: Mapping[str, str] | str | Sequence[str]
    """Paths with the types to give them, as in {"at": "timestamp[ms]"}. A `Decoder` takes only "message:NAME"."""
    unknown_fields: Literal["drop", "keep"]
    """With "keep", each message has a column `_unknown` with the bytes of the fields that the schema lacks."""
    envelope: str
    """What precedes each message: "confluent", "glue" (not for a `Decoder`), or "skip:N" for N bytes."""
    schema_id: int
    """The id in the Confluent envelope that `Decoder.encode` then writes."""
    confluent_indexes: Literal["declared", "normalized", "unsigned", "none"]
    """How the producer counted Confluent's message indexes. Default: "declared"."""
    on_error: Literal["fail", "skip", "null"]
    """What becomes of a bad row. Default: "fail". "null" adds a column `_malformed`."""
    enums: Literal["name", "number"]
    """Whether enums are their names (default) or their numbers."""
    defaults: Literal["declared", "none", "all"]
    """Which absent optional fields get a default and not null. Default: those that declare one."""
    maps: Literal["map", "list"]
    """Whether maps are maps (default), or lists of key and value."""
    time_unit: Literal["us", "ns", "struct"]
    """The type of `Timestamp` and `Duration`. Default: "us"."""
    max_recursion: int
    """How often a message type may occur on one path before it is kept as bytes. Default: 2."""
    any: Literal["struct", "json"]
    """Whether `Any` is its `type_url` and `value` (default), or is unpacked to JSON."""
    dialect: Literal["protobuf", "spark"]
    """Whose rules decide types and values. Default: "protobuf"."""
    option: Mapping[str, object]
    """The options of Spark's `from_protobuf`, under their own names, for the "spark" dialect."""
    spark_version: str
    """The Spark release that the "spark" dialect agrees with."""
    engine: Literal["auto", "compiled", "table"]
    """Whether the CPU runs code that is generated for the schema. Default: when that pays."""


class ScanOptions(DecoderOptions, total=False):
    framing: Literal["delimited", "single", "u32be", "u32le", "grpc", "tfrecord", "base64", "hex"]
    """How records are laid end to end. Default: "delimited", or "tfrecord" for `.tfrecord` files."""
    separator: bytes | str
    """The bytes that follow each record, or their hex digits."""
    input_compression: Literal["auto", "none", "gzip", "zlib", "zstd", "bz2", "xz", "lz4", "snappy"]
    """How each file is compressed. By default its first bytes tell, for all but "zlib"."""
    record_compression: Literal["gzip", "zlib", "zstd", "lz4", "snappy"]
    """How each record is compressed by itself."""
    input_format: Literal["parquet", "arrow", "avro", "jsonl", "csv"]
    """The format of tables whose first bytes and names do not tell it."""
    column: str
    """The name or dotted path of the column of tables that holds the records. For a topic, "key" or "value"."""
    column_encoding: Literal["raw", "base64", "hex"]
    """How that column spells its records. Default: "base64" in JSON lines and CSV, else "raw"."""
    headers_column: str
    """The column with Kafka's headers, where a row's schema id may be. Default: `headers`, if there is one."""
    registry: Path
    """The URL of a Confluent-compatible registry, or a folder of schemas that are named by their ids."""
    registry_option: Mapping[str, object] | Sequence[str]
    """The settings of the registry's client, such as "basic.auth.user.info"."""
    subject: str
    """The subject whose newest version gives the columns. Default: that of the first row's schema."""
    skip_other_types: bool
    """Whether rows whose envelopes name another message are left out. By default they are bad rows."""
    exclude_files: str | Sequence[str]
    """Globs of the files to pass over."""
    shard: tuple[int, int]
    """The part of the rows to read, as (index, count). Together the parts have each row once."""
    on_broken_file: Literal["fail", "salvage"]
    """With "salvage", the rows before a file's break are kept, and the next file is read."""
    max_bad_rows: int | str
    """The most bad rows of a run that succeeds: a count, or a share such as "0.5%"."""
    keep: str | Sequence[str]
    """The columns to put first: a table's own, `_file`, `_row`, `_schema_id`, a folder's key, or a topic's."""
    nest: str
    """The name of one struct column to put the decoded fields under."""
    preset: Literal["tf-example"]
    """In place of a schema, reads TensorFlow's examples as a list column for each feature."""
    explode: str
    """The path of the list whose elements become the rows. All else repeats."""
    explode_outer: str
    """As `explode`, and an empty list gives a row with a null."""
    pivot: Mapping[str, Sequence[str | int] | None] | str | Sequence[str]
    """The maps that become structs, each with its keys, or with None for those of the first 10,000 records."""
    where: str
    """The SQL expression that a row must make true."""
    flatten: bool
    """Whether the fields of structs become top-level columns, named as `a_b_c`."""
    max_message_size: int | str
    """The largest record to accept, in bytes or as text such as "1GiB". Default: 256 MiB."""
    memory_limit: int | str
    """The most memory that the call adds to the process, and again to each GPU. At least "256MiB"."""
    rejects: Path | Writable
    """The file that gets each bad row as a line of JSON, with its bytes."""
    limit: int
    """The most rows of result."""
    force: bool
    """Whether what is written replaces files that exist."""
    from_: Literal["earliest", "latest"] | str | datetime
    """Where a topic starts that has not been read before. Default: "earliest"."""
    until: Literal["end"]
    """Stops at the offsets that were a topic's last at the start. By default it waits for new records."""
    partitions: int | str | Iterable[int]
    """The partitions of each topic to read. Default: all."""
    kafka_option: Mapping[str, object] | Sequence[str]
    """Properties of librdkafka, such as "security.protocol"."""
    kafka_config: Path
    """A file of such properties, one a line."""


class WriterOptions(Resources, total=False):
    compression: Literal["snappy", "zstd", "none"]
    """How Parquet pages are compressed. Default: "snappy"."""
    encodings: Literal["compatible", "compact"]
    """With "compact", pages may also have deltas, which some readers lack."""
    row_group_rows: int
    """The most rows in a row group. Default: 1,048,576."""
    page_rows: int
    """The most rows in a page. Default: 20,000."""
    force: bool
    """Whether what is written replaces files that exist."""


class ConvertOptions(ScanOptions, WriterOptions, total=False):
    file_size: int | str
    """About how much goes in each file of a folder, in bytes or as text. Default: "512MB"."""
    append: bool
    """Whether a folder or a table is given only the inputs that it does not have yet."""
    partition_by: str | Sequence[str]
    """The keys of partitions: paths, or `year(T)`, `month(T)`, `day(T)`, `hour(T)` and `bucket(N,A)`."""
    catalog: str
    """The URL of the REST catalog of an `iceberg://` output."""
    catalog_option: Mapping[str, object] | Sequence[str]
    """Iceberg's catalog properties, such as "warehouse" and "token"."""


class StreamOptions(ConvertOptions, total=False):
    commit_every: float | str | timedelta
    """How long after its first record a commit begins, in seconds or as text such as "5m". Default: 60."""
    metrics: str
    """The "HOST:PORT" at which Prometheus metrics are served."""
    accept_loss: bool
    """Whether to go on when Kafka has deleted the records that come next, or their topic."""
