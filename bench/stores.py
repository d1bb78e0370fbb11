"""Times a conversion from S3 to S3 against a plain parallel copy through the same server, and against local files.

python bench/stores.py --binary target/release/protolane --data target/bench --bucket NAME [--gigabytes 4]

The server and the credentials come from the usual AWS variables. It writes below a new prefix, and removes that again.
"""

from __future__ import annotations

import argparse
import os
import shutil
import tempfile
import uuid
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from pathlib import Path
from typing import Any

import boto3
from botocore.config import Config
from harness import MEMORY, Bench, median_seconds, peak_megabytes, print_header, print_row

PART_BYTES = 8 << 20
COPIERS = 16


@cache
def client_of(process: int) -> Any:
    """Each process has its own connections."""
    # By default, a URL would be signed in an older way, which MinIO refuses for listings.
    return boto3.session.Session().client("s3", config=Config(signature_version="s3v4"))


def s3() -> Any:
    return client_of(os.getpid())


def copy_part(bucket: str, source: str, target: str, upload: str, index: int) -> dict[str, object]:
    wanted = f"bytes={index * PART_BYTES}-{(index + 1) * PART_BYTES - 1}"
    part = s3().get_object(Bucket=bucket, Key=source, Range=wanted)["Body"].read()
    reply = s3().upload_part(Bucket=bucket, Key=target, UploadId=upload, PartNumber=index + 1, Body=part)
    return {"PartNumber": index + 1, "ETag": reply["ETag"]}


def copy(pool: ProcessPoolExecutor, bucket: str, source: str, target: str, size: int) -> None:
    """Every byte comes to this machine and goes back."""
    upload = s3().create_multipart_upload(Bucket=bucket, Key=target)["UploadId"]
    parts = list(pool.map(partial(copy_part, bucket, source, target, upload), range(-(-size // PART_BYTES))))
    s3().complete_multipart_upload(Bucket=bucket, Key=target, UploadId=upload, MultipartUpload={"Parts": parts})


def compare(bench: Bench, name: str, bucket: str, prefix: str, folder: Path) -> None:
    local = folder / "in.bin"
    with local.open("wb") as repeated:
        while repeated.tell() < bench.gigabytes * 1e9:
            with bench.records(name).open("rb") as once:
                shutil.copyfileobj(once, repeated)
    size, source, top = local.stat().st_size, f"{prefix}in.bin", f"s3://{bucket}/{prefix}"
    s3().upload_file(str(local), bucket, source)
    with ProcessPoolExecutor(COPIERS) as pool:
        copying = median_seconds(partial(copy, pool, bucket, source, f"{prefix}copy.bin", size), bench.runs)
    flags = [*bench.schema(name), "--device", "cpu", "--force", "-o"]
    on_files = median_seconds(partial(bench.run, "convert", local, *flags, folder / "out.parquet"), bench.runs)
    in_bucket = median_seconds(partial(bench.run, "convert", f"{top}in.bin", *flags, f"{top}out.parquet"), bench.runs)
    peaks = [
        peak_megabytes([bench.binary, "convert", *[f"{top}in.bin"] * copies, *flags, f"{top}out.parquet"])
        for copies in (1, 10)
    ]
    speeds = [size / 1e9 / seconds for seconds in (copying, on_files, in_bucket)]
    print_row([name, *speeds, max(copying, on_files) / in_bucket, *map(round, peaks)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=Path, required=True)
    parser.add_argument("--data", type=Path, required=True, help="where workloads are generated")
    parser.add_argument("--bucket", required=True, help="one that exists")
    parser.add_argument("--gigabytes", type=float, default=4, help="of input")
    parser.add_argument("--only", nargs="+", default=["flat", "wide"], metavar="WORKLOAD")
    args = parser.parse_args()
    bench, prefix = Bench(args.binary, args.data, args.gigabytes), f"protolane-bench-{uuid.uuid4()}/"
    bench.generate()
    columns = ["Plain copy", "Local files", "S3 to S3", "Share of the slower", "Peak MB", "Peak MB, 10 times the input"]
    print_header("S3 to S3, GB/s of input", ["Workload", *columns])
    try:
        for name in args.only:
            with tempfile.TemporaryDirectory(dir=MEMORY) as folder:
                compare(bench, name, args.bucket, prefix, Path(folder))
    finally:
        for key in ("in.bin", "copy.bin", "out.parquet"):
            s3().delete_object(Bucket=args.bucket, Key=prefix + key)


if __name__ == "__main__":
    main()
