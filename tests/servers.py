"""Fixtures for Kafka, MinIO, an Iceberg REST catalog and Spark. `scripts/servers install` installs them.

Each starts when a test first asks for it, and serves the whole session. A test that needs one skips without it.

| Fixture | What it is |
|---|---|
| `kafka` | The broker: `address`, `secure_address`, `secure_properties()` |
| `new_topic` | `new_topic(partitions=1, config={})` gives a `Topic` |
| `minio` | The S3 server. `s3` in stores.py is a new bucket in it. |
| `catalog` | The catalog: `url`. It also sets the variables that lead protolane to MinIO. |
| `iceberg` | PyIceberg's client for the catalog |
| `namespace` | The name of a new namespace in the catalog |
| `spark` | `sql(query)` and `arrow(query)`. With `spark_lake`, it has the catalog's tables as `lake.NAMESPACE.TABLE`. |

`kafka` and `catalog` have `kill()`, `start()` and `restart()`, which keep their ports and data. One that a test leaves
dead is started for the next.
"""

import contextlib
import itertools
import shutil
import time

import pytest
from lake.catalog import Catalog
from lake.install import NotInstalled, class_path
from lake.kafka import Kafka
from lake.minio import REGION, Minio, s3_variables
from spark_process import Spark

NUMBERS = itertools.count()
PATIENCE_SECONDS = 120


def wait_until(condition, what="the condition"):
    """Gives the first true result of `condition()`."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (result := condition()):
        assert time.monotonic() < deadline, f"waited in vain for {what}"
        time.sleep(0.05)
    return result


@contextlib.contextmanager
def running(kind, folder, *args):
    try:
        server = kind(folder, *args)
    except NotInstalled as error:
        pytest.skip(str(error))
    with server:
        yield server
    shutil.rmtree(folder)


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    with running(Minio, tmp_path_factory.mktemp("minio")) as server:
        yield server


@pytest.fixture(scope="session")
def session_kafka(tmp_path_factory):
    pytest.importorskip("confluent_kafka")
    with running(Kafka, tmp_path_factory.mktemp("kafka")) as server:
        yield server


@pytest.fixture(scope="session")
def session_catalog(tmp_path_factory, minio):
    with running(Catalog, tmp_path_factory.mktemp("catalog"), minio) as server:
        yield server


@pytest.fixture
def kafka(session_kafka):
    session_kafka.start()
    return session_kafka


@pytest.fixture
def catalog(session_catalog, no_cloud, monkeypatch):
    session_catalog.start()
    for name, value in (s3_variables(session_catalog.minio.port) | {"AWS_REGION": REGION}).items():
        monkeypatch.setenv(name, value)
    return session_catalog


@pytest.fixture
def iceberg(catalog):
    rest = pytest.importorskip("pyiceberg.catalog.rest")
    return rest.RestCatalog("lake", uri=catalog.url, **catalog.minio.iceberg_properties())


@pytest.fixture
def namespace(iceberg):
    name = f"namespace{next(NUMBERS)}"
    iceberg.create_namespace(name)
    return name


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    pytest.importorskip("pyspark")
    try:
        jars = class_path("spark")
    except NotInstalled as error:
        pytest.skip(str(error))
    with contextlib.closing(Spark(tmp_path_factory.mktemp("spark"), jars)) as session:
        yield session


@pytest.fixture
def spark_lake(spark, catalog):
    spark.use_catalog(catalog)
    return spark


class Topic:
    """A new topic, whose partitions all have a leader. `url` is what protolane takes.

    `replicas` has the ids of each partition's brokers, its leader first.
    """

    def __init__(self, kafka, partitions=1, config=None, name=None, replicas=None):
        from confluent_kafka.admin import AdminClient, NewTopic

        self.kafka, self.name = kafka, name or f"topic{next(NUMBERS)}"
        self.url = f"kafka://{kafka.address}/{self.name}"
        self.admin = AdminClient(self.client_properties())
        places = {"replica_assignment": replicas} if replicas else {"replication_factor": 1}
        wanted = NewTopic(self.name, partitions, config=config or {}, **places)
        self.admin.create_topics([wanted])[self.name].result()
        self.partitions = partitions
        wait_until(self.is_served, "the new topic")

    def client_properties(self):
        return {"bootstrap.servers": self.kafka.address, "log_level": 0, "reconnect.backoff.max.ms": 500}

    def is_served(self):
        from confluent_kafka import KafkaException

        with contextlib.suppress(KafkaException):
            return self.end_offsets()

    def end_offsets(self):
        from confluent_kafka import TopicPartition
        from confluent_kafka.admin import AdminClient, OffsetSpec

        # A client from before a restart of the broker would be refused for its old leader epoch.
        admin = AdminClient(self.client_properties())
        partitions = [TopicPartition(self.name, index) for index in range(self.partitions)]
        answers = admin.list_offsets(dict.fromkeys(partitions, OffsetSpec.latest()), request_timeout=30)
        return [answers[partition].result().offset for partition in partitions]

    def producer(self, properties=None):
        """An idempotent `confluent_kafka.Producer`."""
        from confluent_kafka import Producer

        return Producer({**self.client_properties(), "enable.idempotence": True, **(properties or {})})

    def produce(self, values, partition=0, **fields):
        """Sends the values and gives their offsets. `fields` may be `key`, `headers` and `timestamp`."""
        producer, reports = self.producer(), []
        for value in values:
            while len(producer) > 50_000:
                producer.poll(0.05)
            producer.produce(self.name, value, partition=partition, on_delivery=lambda *r: reports.append(r), **fields)
        assert producer.flush(PATIENCE_SECONDS) == 0
        assert not [error for error, _ in reports if error]
        return [message.offset() for _, message in reports]


@pytest.fixture
def new_topic(kafka):
    return lambda *args, **options: Topic(kafka, *args, **options)
